"""A generated winter of duty-cycled HARP files, and the song season that comes back from it.

    python examples/humpback_season.py OUT

Two recorders each take 75 s every twelve hours. One fails for a fortnight, and the other stops in mid-season.
The audio takes about 380 MB. A simulated listener answers the review from the planted truth.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import calldensity as cd
from calldensity.audio import write_xwav
from calldensity.detectors import detect, get

RATE = 4000
RECORD_S = 75
# The first Monday of song and the Monday after the last.
SEASONS = {"bay": ("2023-12-04", "2024-04-08"), "reef": ("2023-12-25", "2024-04-29")}
RECORDED = {
    "bay": [("2023-10-30", "2024-01-22"), ("2024-02-05", "2024-05-13")],
    "reef": [("2023-10-30", "2024-03-11")],
}


def record(rng: np.random.Generator, *, song: bool) -> np.ndarray:
    """Noise. Song is a dozen upsweeps, loud or faint. Now and then one stray tone fools the detector."""
    samples = rng.standard_normal(RECORD_S * RATE)
    time = np.arange(RATE) / RATE
    level = np.exp(rng.normal(-0.5, 0.5))
    for second in range(2, 72, 6) if song else rng.integers(70, size=int(rng.random() < 0.04)):
        phase = 2 * np.pi * rng.uniform(200, 450) * (time + 0.15 * song * time**2)
        unit = sum(np.sin(harmonic * phase) / harmonic for harmonic in (1, 2, 3))
        samples[second * RATE : (second + 1) * RATE] += level * unit
    return 0.01 * samples


def write_winter(folder: Path, rng: np.random.Generator) -> pd.DataFrame:
    """Write a file a week for each site, and return whether each record holds song."""
    truth = []
    for site, spells in RECORDED.items():
        (folder / site).mkdir(parents=True, exist_ok=True)
        first, last = map(pd.Timestamp, SEASONS[site])
        for monday in (day for spell in spells for day in pd.date_range(*spell, freq="7D", inclusive="left")):
            times = pd.date_range(monday, periods=14, freq="12h", tz="UTC")
            progress = (monday - first) / (last - first)
            share = 0.3 + 0.6 * np.sin(np.pi * progress) if 0 <= progress < 1 else 0
            songs = rng.permutation(len(times)) < round(share * len(times))
            file = f"{site}/{site}_{monday:%y%m%d_%H%M%S}.x.wav"
            write_xwav(
                folder / file, {t: record(rng, song=s) for t, s in zip(times, songs, strict=True)}, RATE
            )
            truth += [(site, monday, file, float(RECORD_S * i), song) for i, song in enumerate(songs)]
    return pd.DataFrame(truth, columns=["site", "week", "file", "start", "song"])


def main(out: Path) -> "cd.Occurrence":
    truth = write_winter(out / "audio", np.random.default_rng(0))
    print(detect(get("gpl"), out / "audio", out / "scores", progress=True))

    scores = cd.read_scores(out / "scores", site="folder", timezone="UTC")
    review = cd.draw(scores, 200, by="site", rng=1)
    sheet = review.sheet().merge(truth, on=["file", "start"])
    review = review.with_labels(sheet.assign(label=sheet["song"]))
    print(cd.evaluate(review, by="site"), end="\n\n")

    result = cd.occurrence(review, by="site", rng=1)
    result.weekly().to_csv(out / "weekly.csv", index=False)
    print(result, end="\n\n")
    for site, weeks in truth[truth["song"]].groupby("site")["week"]:
        print(f"Planted at {site}: {weeks.min():%Y-%m-%d} to {weeks.max() + pd.Timedelta(days=6):%Y-%m-%d}")
    return result


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
