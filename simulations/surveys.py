"""A whole survey on one budget, beside common practice with as many answers.

Common practice hears each species' top scores at each site until the first yes, and then counts the scores
over a threshold. It is credited with the best of four thresholds, chosen after the fact.
A real survey is estimated with priors that were learned without it.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
from survey_worlds import REAL, WORLDS, Survey, real

import calldensity as cd

ROUNDS = 4
THRESHOLDS = (0.1, 0.25, 0.5, 0.8)
RESULTS = Path(__file__).parent / "results" / "surveys.csv"


def by_pair(survey: Survey, table: pd.DataFrame) -> pd.Series:
    """The mean of each species' column in each group."""
    means = table.groupby([survey.windows[name] for name in survey.by]).mean()
    return means.rename_axis(columns="species").stack()


def practice(survey: Survey) -> pd.Series:
    """Whether each pair is confirmed, when all pairs take turns until the budget is spent."""
    keys, queues = [*survey.by, "species"], []
    for species, call in survey.calls.items():
        rows = survey.windows[list(survey.by)].assign(
            species=species, score=survey.scores[species], call=call
        )
        queues.append(rows[rows["score"] >= survey.cut_off])
    queue = pd.concat(queues, ignore_index=True).sort_values("score", ascending=False, kind="stable")
    queue = queue[queue.groupby(keys)["call"].cumsum() == queue["call"].astype(int)]
    turn = queue.groupby(keys).cumcount().to_numpy()
    return queue.take(np.argsort(turn, kind="stable")[: survey.budget]).groupby(keys)["call"].any()


def trial(survey: Survey, seed: int, priors: cd.Priors) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each pair of a species and a group, and one for each group."""
    rng, share, by = np.random.default_rng(seed), survey.budget // ROUNDS, list(survey.by)
    review = survey.answer(cd.draw(survey.read(), budget=share, species=list(survey.calls), by=by, rng=rng))
    for _ in range(ROUNDS - 1):
        review = survey.answer(cd.draw_more(review, budget=share, rng=rng))
    fit = cd.estimate(review, by=by, priors=priors, rng=rng)
    pairs = fit.tidy().join(fit.presence()[["probability", "heard"]]).set_index([*by, "species"])
    pairs["truth"] = by_pair(survey, survey.calls)
    pairs["confirmed"] = practice(survey).reindex(pairs.index, fill_value=False)
    for threshold in THRESHOLDS:
        over = by_pair(survey, survey.scores >= max(threshold, survey.cut_off))
        pairs[f"over {threshold}"] = over.reindex(pairs.index) * pairs["confirmed"]
    counted = pairs.assign(truth=pairs["truth"] > 0).groupby(by)[["truth", "confirmed"]].sum()
    return pairs, cd.richness(fit).tidy().set_index(by).join(counted)


def measures(pairs: pd.DataFrame, groups: pd.DataFrame) -> dict[str, float]:
    present, unheard = pairs[pairs["truth"] > 0], pairs[pairs["heard"] == 0]
    heard = present[present["heard"] > 0]

    def rmse(estimate, truth):
        return np.sqrt(np.mean((estimate - truth) ** 2))

    def root_error(column):
        return rmse(np.sqrt(pairs[column]), np.sqrt(pairs["truth"]))

    def coverage(rows):
        return rows["truth"].between(rows["conf_low"] - 1e-9, rows["conf_high"] + 1e-9).mean()

    return {
        "present": len(present),
        "confirmed": len(heard) / len(present),
        "practice_confirmed": present["confirmed"].mean(),
        "unheard_said": unheard["probability"].mean(),
        "unheard_present": (unheard["truth"] > 0).mean(),
        "error_ratio": root_error("estimate") / min(root_error(f"over {t}") for t in THRESHOLDS),
        "coverage": coverage(present),
        "too_high": (present["truth"] < present["conf_low"] - 1e-9).mean(),
        "heard_coverage": coverage(heard),
        "upper_ratio": (present["conf_high"] / present["truth"]).median(),
        "richness_error": rmse(groups["estimate"], groups["truth"]),
        "practice_richness_error": rmse(groups["confirmed"], groups["truth"]),
        "richness_coverage": coverage(groups),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "worlds", nargs="*", help="Only those whose names hold these words; nothing is saved."
    )
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    makers = {name: world.survey for name, world in WORLDS.items()}
    if data := os.environ.get("CALLDENSITY_DATA"):
        makers = {name: lambda _, name=name: real(Path(data), name) for name in REAL} | makers
    held_out = json.loads((RESULTS.parent / "held_out_priors.json").read_text())
    rows = {}
    for name, make in makers.items():
        if not args.worlds or any(word in name for word in args.worlds):
            trials = args.trials * (3 if name == "one scarce species" else 1)
            priors = cd.Priors(**held_out.get(name.split(",")[0], {}))
            results = [trial(make(seed), seed, priors) for seed in range(args.seed, args.seed + trials)]
            rows[name] = measures(*map(pd.concat, zip(*results, strict=True)))
            print(f"{name:36}", *(f"{value:6.3g}" for value in rows[name].values()), flush=True)
    table = pd.DataFrame(rows).T.rename_axis("survey").round(3)
    print("Columns:", ", ".join(table))
    if not args.worlds:
        table.to_csv(RESULTS)


if __name__ == "__main__":
    main()
