"""The answers needed to reach the conclusions about occupancy that labelling every window would give.

One species at 100 sites of 12 recordings, and three covariates. A conclusion is the side of zero on which an
effect's 90% interval lies, if either. They are reached when all three are right at a step and ever after.
"""

import numpy as np
import pandas as pd
from common import parser, save
from scipy import optimize, special, stats
from survey_worlds import WINDOW, Survey

import calldensity as cd
from calldensity import bayes

SITES, RECORDINGS, LENGTH = 100, 12, 20
EFFECTS = {"canopy": 1.2, "elevation": -0.8, "water": 0.0}
FORMULA = f"~ {' + '.join(EFFECTS)}"
STEPS = (10, 20, 35, 60, 100, 160)
TOP_STEPS = (*STEPS, 250, 400, 700, SITES * RECORDINGS)


def generated(rng):
    """Sites differ in how much the bird sings, how near it is, and how often other sounds pass for it."""
    shape, covariates = (SITES, RECORDINGS, LENGTH), rng.normal(size=(SITES, len(EFFECTS)))

    def normal(spread, axes):
        return rng.normal(0, spread, shape[:axes] + (1,) * (3 - axes))

    present = rng.random(SITES) < special.expit(covariates @ list(EFFECTS.values()))
    singing = present[:, None, None] & (rng.random((*shape[:2], 1)) < special.expit(normal(0.7, 1) - 0.7))
    calls = singing & (rng.random(shape) < 0.25)
    noise = -6.3 + normal(0.6, 1) + normal(0.5, 2) + rng.gumbel(0, 0.7, shape)
    song = -1.5 + normal(1, 1) + normal(0.8, 2) + normal(1.1, 3)
    sites = pd.DataFrame(covariates, columns=list(EFFECTS)).assign(site=[f"s{n:03}" for n in range(SITES)])
    files = sites.take(sites.index.repeat(RECORDINGS)).reset_index(drop=True)
    files["file"] = files["site"] + files.index.map("/{}.wav".format)
    windows = files.merge(pd.DataFrame({"start": WINDOW * np.arange(LENGTH)}), how="cross")
    scores = special.expit(np.where(calls, np.maximum(song, noise), noise)).ravel().round(5)
    survey = Survey(windows, pd.DataFrame({"bird": scores}), pd.DataFrame({"bird": calls.ravel()}), 0.01, 0)
    return survey, np.column_stack([np.ones(SITES), covariates])


def sides(low, high):
    return (np.asarray(low) > 0) * 1 - (np.asarray(high) < 0)


def concluded(detected, design):
    """By the usual occupancy model, with a weak normal prior so that it fits a few detections too."""
    count = detected.reshape(SITES, RECORDINGS).sum(axis=1)

    def loss(values):
        occupied, seen = special.expit(design @ values[1:]), special.expit(values[0])
        chance = occupied * stats.binom.pmf(count, RECORDINGS, seen) + (1 - occupied) * (count == 0)
        return values @ values / 18 - np.log(chance + 1e-300).sum()

    best = optimize.minimize(loss, np.zeros(design.shape[1] + 1)).x
    curvature = optimize.approx_fprime(best, lambda at: optimize.approx_fprime(at, loss, 1e-4), 1e-4)
    half = special.ndtri(0.95) * np.linalg.inv(curvature).diagonal() ** 0.5
    return sides(best - half, best + half)[2:]


def needed(steps, right):
    lasting = np.logical_and.accumulate(right[::-1])[::-1]
    return steps[lasting.argmax()] if lasting.any() else np.inf


def trial(rng):
    survey, design = generated(rng)
    calls, scores = (own["bird"].to_numpy().reshape(-1, LENGTH) for own in (survey.calls, survey.scores))
    wanted = concluded(calls.any(axis=1), design)
    # The usual way: each recording's best clip, from the highest score down, and a yes is a detection.
    yes, turn = calls[np.arange(len(calls)), scores.argmax(axis=1)], (-scores.max(axis=1)).argsort().argsort()
    top = [(concluded(yes & (turn < step), design) == wanted).all() for step in TOP_STEPS]
    review, ours = cd.draw(survey.read(), budget=STEPS[0], by="site", rng=rng), []
    for more in np.diff(STEPS, prepend=STEPS[0]).tolist():
        review = survey.answer(cd.draw_more(review, budget=more, aim=FORMULA, rng=rng) if more else review)
        if len(set(review.labels.values())) < 2:  # a regression needs a yes and a no
            ours.append(False)
            continue
        fit = bayes.fit(review, FORMULA, rng=rng).tidy(presence=True).set_index("term").loc[list(EFFECTS)]
        ours.append((sides(fit["conf_low"], fit["conf_high"]) == wanted).all())
    return {"ours": needed(STEPS, ours), "top_scores": needed(TOP_STEPS, top)}


def main():
    args, rows = parser(__doc__, trials=12).parse_args(), []
    for seed in range(args.trials):
        rows.append({"seed": seed} | trial(np.random.default_rng(seed)))
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    print(table[["ours", "top_scores"]].median())
    save(args, "occupancy", table)


if __name__ == "__main__":
    main()
