"""What `plan` foresees of a survey on one budget, beside what the listening then gives."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from survey_worlds import WORLDS, occitanie

import calldensity as cd

ROUNDS = 4
RESULTS = Path(__file__).parent / "results" / "survey_plan.csv"


def compared(survey, rng):
    share, options = survey.budget // ROUNDS, {"species": list(survey.calls), "by": "site", "rng": rng}
    scores = survey.read()
    review = survey.answer(cd.draw(scores, budget=share, **options))
    plans = {
        "before listening": cd.plan(scores, budget=survey.budget, **options),
        "after one round": cd.plan(review, budget=survey.budget - share, rounds=ROUNDS - 1, rng=rng),
    }
    for _ in range(ROUNDS - 1):
        review = survey.answer(cd.draw_more(review, budget=share, rng=rng))
    fit = cd.estimate(review, by="site", rng=rng)
    presence = fit.presence()
    heard = fit.tidy()[presence["heard"] > 0]
    real = {
        "confirmed": len(heard),
        "unsettled": (presence["clips_to_settle"] > 0).sum(),
        "relative_width": ((heard["conf_high"] - heard["conf_low"]) / heard["estimate"]).median(),
    }
    ends = {when: plan.tidy().groupby("term").last().loc[list(real)] for when, plan in plans.items()}
    return pd.concat({when: end.assign(real=real) for when, end in ends.items()}, names=["planned"])


def main():
    surveys = {"ordinary": WORLDS["ordinary"].survey(0)}
    if data := os.environ.get("CALLDENSITY_DATA"):
        surveys["Occitanie"] = occitanie(Path(data) / "occitanie")
    rng = np.random.default_rng(0)
    table = pd.concat({name: compared(survey, rng) for name, survey in surveys.items()}, names=["survey"])
    print(table.round(2).to_string())
    table.round(2).to_csv(RESULTS)


if __name__ == "__main__":
    main()
