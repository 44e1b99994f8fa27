"""One round of active learning against as many random labels, on the HARP excerpts.

In each fold, a first model learns from random excerpts and scores all of the training deployments. A small
random review of those scores places each deployment's borderline range. Then new models learn from all of
these labels and a further round, either borderline or random. The annotations stand in for the listener.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from common import options, publish, run_jobs, score, summary
from excerpts import FOLDS, SECONDS, annotations

import calldensity as cd
from calldensity.detectors import train

FIRST, PILOT, ROUND = 200, 60, 120
EPOCHS, BATCH = 12, 16


def one_round(work: Path, folder: Path, seed: int, fold: int) -> pd.DataFrame:
    shutil.rmtree(folder, ignore_errors=True)
    audio, rng = work / "audio/real", np.random.default_rng([seed, fold])
    pool = (
        annotations().query("fold != @fold")[["name", "deployment", "label"]].rename(columns={"name": "file"})
    )
    pool = pool.assign(start=0.0, end=SECONDS).set_index("file", drop=False).rename_axis(None)

    def answered(review: cd.Review) -> cd.Review:
        sheet = review.sheet()
        return review.with_labels(sheet.assign(label=(pool.loc[sheet["file"], "label"] == "Mn").to_numpy()))

    def trained(name: str, sources: list) -> Path:
        settings = {"audio": audio, "negatives": "Other", "validation": [], "epochs": EPOCHS, "batch": BATCH}
        return train(sources, folder / name, species="Mn", deployments=pool, rng=seed, **settings).folder

    first = pool.sample(FIRST, random_state=rng)
    models = {"first": trained("first", [first])}
    rest = pool.drop(first.index)
    scores = pd.concat(
        score(audio / str(part), weights=models["first"]) for part in range(FOLDS) if part != fold
    )
    scored = cd.read_scores(rest.drop(columns="label").assign(species="Mn", score=scores[rest.index]))
    pilot = answered(cd.draw(scored, PILOT, by="deployment", rng=rng))
    active = answered(cd.draw_borderline(pilot, ROUND, rng=rng))
    added = {
        "borderline": pool.loc[active.clips().query("not random")["file"]],
        "random": rest.drop(pilot.clips()["file"]).sample(ROUND, random_state=rng),
    }
    models["borderline"] = trained("borderline", [first, active])
    models["random"] = trained("random", [first, pilot, added["random"]])
    parts = {name: score(audio / str(fold), weights=model) for name, model in models.items()}
    table = pd.concat(parts, names=["model", "name"]).rename("score").reset_index()
    others = {name: (rows["label"] != "Mn").mean() for name, rows in (added | {"first": first}).items()}
    return table.assign(seed=seed, share_other=table["model"].map(others))


def main() -> None:
    given = options(__doc__)
    jobs = [(seed, fold) for seed in range(given.seeds) for fold in range(FOLDS)]
    rows = run_jobs(one_round, jobs, given.work, given.workers)
    rows = rows.merge(annotations()[["name", "deployment", "call", "fold"]])
    models = dict(list(rows.groupby("model", sort=False)))
    publish(
        [
            {
                "labels": model,
                "share_other": part.drop_duplicates(["seed", "fold"])["share_other"].mean(),
                **summary(part, models["random"]),
            }
            for model, part in models.items()
        ],
        given.out / "active_learning.csv",
    )


if __name__ == "__main__":
    main()
