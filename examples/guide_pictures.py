"""Draw the pictures of the manual's guides, from generated surveys.

python examples/guide_pictures.py docs/images
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from generated import answered, birdnet_survey, frog_recordings
from scipy.special import expit

import calldensity as cd

SPECIES = ["Brown Creeper", "Hermit Thrush", "Pacific Wren", "Pine Siskin", "Sooty Grouse", "Varied Thrush"]


def scored(windows: pd.DataFrame, density: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    label = rng.random(len(windows)) < density
    return windows.assign(label=label, score=expit(rng.normal(np.where(label, 0, -4), 1.3)))


def species(rng: np.random.Generator) -> cd.Estimate:
    sites = [f"plot {number}" for number in range(1, 9)]
    names = ["species", "site", "start"]
    windows = pd.MultiIndex.from_product([SPECIES, sites, range(0, 3000, 3)], names=names).to_frame(
        index=False
    )
    pairs = len(SPECIES) * len(sites)
    density = (rng.random(pairs) < 0.6) * 10 ** rng.uniform(-2.7, -0.6, pairs)
    truth = scored(windows.assign(file=windows["site"] + ".wav"), density.repeat(1000), rng)

    def answer(review: cd.Review) -> cd.Review:
        return review.with_labels(review.sheet().drop(columns="label").merge(truth.drop(columns="score")))

    scores = cd.read_scores(truth.drop(columns="label"), window=3)
    review = answer(cd.draw(scores, budget=150, by="site", rng=1))
    return cd.estimate(answer(cd.draw_more(review, budget=150, rng=2)), by="site", rng=1)


def season(rng: np.random.Generator) -> cd.Occurrence:
    time = pd.date_range("2023-10-30", "2024-05-26 23:00", freq="h", tz="UTC")
    windows = pd.DataFrame({"file": time.strftime("%Y%m%d_%H.wav"), "start": 0, "end": 75, "time": time})
    progress = np.linspace(-0.25, 1.25, len(time)).clip(0, 1)
    truth = scored(windows.assign(species="Humpback song"), 0.6 * np.sin(np.pi * progress), rng)
    scores = cd.read_scores(truth.drop(columns="label"), timezone="UTC")
    return cd.occurrence(answered(cd.draw(scores, 300, rng=1), truth), rng=1)


def change(rng: np.random.Generator) -> cd.Comparison:
    time = pd.date_range("2024-04-01", periods=3 * 2016, freq="5min", tz="UTC")
    windows = pd.DataFrame({"file": time.strftime("%Y%m%d_%H%M.wav"), "start": 0, "end": 3, "time": time})
    truth = scored(windows.assign(species="Barred Owl"), np.repeat([0.1, 0.1, 0.2], 2016), rng)
    scores = cd.read_scores(truth.drop(columns="label"), timezone="UTC")
    return cd.compare(cd.estimate(answered(cd.draw(scores, 150, by="week", rng=1), truth), by="week", rng=1))


def main(out: Path, scratch: Path) -> None:
    truth = birdnet_survey(scratch / "owls")
    files = {"source": scratch / "owls/results", "recordings": scratch / "owls/recordings.csv"}
    owls = cd.read_scores(**files, site="folder", timezone="UTC")
    rare = answered(cd.draw_top(cd.draw(owls, 60, by="site", rng=1), 5, rng=1), truth)
    checked = pd.concat(owls.rows("Barred Owl")).sample(150, random_state=1)[["file", "start"]].merge(truth)
    validated = answered(cd.draw_more(cd.adopt_labels(owls, checked, chosen="by_score"), 40, rng=1), truth)

    peeps = frog_recordings(scratch / "frogs")
    detector = cd.detectors.get("energy", band=(2500, 3100), window=2, species="Spring Peeper")
    cd.detectors.detect(detector, scratch / "frogs", scratch / "scores", workers=1)
    frogs = answered(cd.draw(cd.read_scores(scratch / "scores"), 150, rng=1), peeps)

    pictures = {
        "species": species(np.random.default_rng(0)).plot(),
        "season": season(np.random.default_rng(0)).plot(),
        "rare": cd.estimate(rare, by="site", rng=1).plot(),
        "change": change(np.random.default_rng(0)).plot(),
        "validated": cd.estimate(validated, rng=1).plot("calibration"),
        "detector": cd.estimate(frogs, rng=1).plot("scores"),
    }
    for name, axes in pictures.items():
        np.ravel(axes)[0].figure.savefig(out / f"{name}.png", dpi=110)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
