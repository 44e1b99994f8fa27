"""One species from 200 clips of a real survey: what the windows' context adds to their own scores."""

import numpy as np
import pandas as pd
from common import data, parser, save
from scipy import stats
from survey_worlds import occitanie

import calldensity as cd

CLIPS, FEWEST_CALLS = 200, 25
# The rounds of listening, the design, the method, and how many times the trials each gets.
USERS = {
    "paper": ((CLIPS,), "log", "beta", 8),
    "score alone": ((CLIPS,), "auto", "curve", 2),
    "context": ((CLIPS,), "auto", None, 1),
    "context, three rounds": ((80, 60, 60), "auto", None, 1),
}


def fit_once(survey, scores, species, user, rng):
    rounds, design, method, _ = USERS[user]
    review = survey.answer(cd.draw(scores, rounds[0], species=species, design=design, rng=rng))
    for clips in rounds[1:]:
        review = survey.answer(cd.draw_more(review, clips, rng=rng))
    return cd.estimate(review, method=method, rng=rng)


def as_detector(survey, fit, species):
    """How well the raw score and the model's probability rank the windows that were not heard."""
    heard = fit.review.clips()[["file", "start"]].assign(heard=True)
    table = cd.probabilities(fit).merge(survey.windows.assign(label=survey.calls[species]))
    table = table[table.merge(heard, how="left")["heard"].isna().to_numpy()]
    found = {}
    for name, score in (("score", table["score"].fillna(0)), ("probability", table["probability"])):
        judged = cd.evaluate(pd.DataFrame({"score": score, "label": table["label"]})).tidy()
        found |= {f"{name}_{measure}": judged[measure].item() for measure in ("roc_auc", "average_precision")}
    return found


def main():
    args = parser(__doc__, 12).parse_args()
    survey, rows = occitanie(data("occitanie")), []
    scores = survey.read()
    for number, species in enumerate(survey.calls.columns[survey.calls.sum() >= FEWEST_CALLS]):
        truth, rng = survey.calls[species].mean(), np.random.default_rng(number)
        for user, (*_, times) in USERS.items():
            fits = [fit_once(survey, scores, species, user, rng) for _ in range(args.trials * times)]
            tidy = pd.concat([fit.tidy().head(1) for fit in fits])
            measures = {
                "rmse": np.sqrt(((tidy["estimate"] - truth) ** 2).mean()),
                "width": (tidy["conf_high"] - tidy["conf_low"]).mean(),
                "coverage": ((tidy["conf_low"] <= truth) & (truth <= tidy["conf_high"])).mean(),
            }
            ranked = as_detector(survey, fits[0], species) if user == "context" else {}
            rows.append({"species": species, "user": user, "density": truth, **measures, **ranked})
    table = pd.DataFrame(rows)
    save(args, "context", table)
    ratios = table.set_index(["user", "species"])[["rmse", "width"]]
    ratios = ratios.div(ratios.loc["paper"], level="species").groupby("user").agg(stats.gmean)
    print(ratios.join(table.groupby("user")["coverage"].mean()).round(2))
    print(table.filter(regex="roc_auc|precision").mean().round(2).to_string())


if __name__ == "__main__":
    main()
