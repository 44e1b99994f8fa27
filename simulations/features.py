"""One species from 200 clips, with and without features of the user's own."""

import numpy as np
import pandas as pd
from common import data, parser, save
from scipy import stats
from survey_worlds import WINDOW, Survey, World, occitanie

import calldensity as cd

ROUNDS, FEWEST_CALLS, WIDTH = (120, 80), 25, 128


def embeddings(survey, strength, rng):
    """Each species' calls lie in a direction of their own, among what its site and recording sound like."""
    values = rng.normal(size=(len(survey.windows), WIDTH))
    for column in ("site", "file"):
        code = pd.factorize(survey.windows[column])[0]
        values += rng.normal(size=(code.max() + 1, 8))[code] @ rng.normal(0, 0.25, (8, WIDTH))
    directions = rng.normal(0, WIDTH**-0.5, (survey.calls.shape[1], WIDTH))
    # A call that the classifier scored low is fainter here too.
    loudness = survey.calls * np.where(survey.scores[survey.calls.columns] >= survey.cut_off, 1.5, 1)
    values += (loudness.to_numpy() * rng.gamma(4, strength / 4, loudness.shape)) @ directions
    return survey.windows[["file", "start"]].join(pd.DataFrame(values, dtype="float32"))


def second_classifier(survey, strength, rng):
    """Its errors are its own, and it too is misled by whole recordings."""
    file = pd.factorize(survey.windows["file"])[0]
    noise = 0.85 * rng.normal(size=survey.calls.shape) + rng.normal(0, 0.5, (file.max() + 1, 1))[file]
    return long_table(survey.windows, survey.calls * strength + noise)


def long_table(windows, scores):
    table = (
        windows[["file", "start"]]
        .join(scores)
        .melt(["file", "start"], var_name="species", value_name="score")
    )
    return table.assign(end=table["start"] + WINDOW)


def cases(rng):
    real, generated = occitanie(data("occitanie")), World(species=6, unlearnt=0.34).survey(0)
    for name, survey in (("Occitanie", real), ("generated", generated)):
        yield (
            name,
            survey,
            {
                "none": None,
                "second classifier, ROC-AUC 0.92": second_classifier(survey, 2, rng),
                "second classifier, useless": second_classifier(survey, 0, rng),
                "embeddings": embeddings(survey, 3, rng),
                "embeddings, useless": embeddings(survey, 0, rng),
            },
        )
    calls, good, poor = (
        pd.read_csv(data("high-sierra") / f"{name}.csv.gz", index_col=0).reset_index(drop=True)
        for name in ("labels", "scores_convnext", "scores_eat_weak")
    )
    windows = pd.DataFrame({"site": "all", "file": calls.index // 12, "start": calls.index % 12 * WINDOW})
    windows["file"] = windows["file"].astype(str) + ".wav"
    for name, first, second in (("good", good, poor), ("poor", poor, good)):
        sources = {"none": None, "the other classifier": long_table(windows, second)}
        yield f"High Sierra, {name} classifier", Survey(windows, first, calls > 0, 0, 0), sources


def measure(survey, scores, species, trials, rng):
    truth, rows = survey.calls[species].mean(), []
    for _ in range(trials):
        review = survey.answer(cd.draw(scores, ROUNDS[0], species=species, rng=rng))
        for clips in ROUNDS[1:]:
            review = survey.answer(cd.draw_more(review, clips, rng=rng))
        rows.append(cd.estimate(review, rng=rng).tidy().head(1))
    tidy = pd.concat(rows)
    return {
        "bias": tidy["estimate"].mean() / truth,
        "rmse": np.sqrt(((tidy["estimate"] - truth) ** 2).mean()),
        "width": (tidy["conf_high"] - tidy["conf_low"]).mean(),
        "coverage": ((tidy["conf_low"] <= truth) & (truth <= tidy["conf_high"])).mean(),
    }


def main():
    args, rng, rows = parser(__doc__, 4).parse_args(), np.random.default_rng(0), []
    for name, survey, sources in cases(rng):
        common = survey.calls.columns[survey.calls.sum() >= FEWEST_CALLS]
        for source, features in sources.items():
            scores = survey.read(features=features)
            for species in common[:: 1 + len(common) // 10]:
                measured = measure(survey, scores, species, args.trials, rng)
                rows.append({"survey": name, "features": source, "species": species, **measured})
    table = pd.DataFrame(rows)
    save(args, "features", table)
    table = table.set_index(["features", "survey", "species"])
    table[["rmse", "width"]] /= table.loc["none", ["rmse", "width"]]
    means = dict.fromkeys(["bias", "rmse", "width"], stats.gmean) | {"coverage": "mean"}
    print(table.groupby(["survey", "features"], sort=False).agg(means).round(2).to_string())


if __name__ == "__main__":
    main()
