"""How far the default figures of 30 species at 20 sites move between two seeds."""

import numpy as np
from survey_worlds import World

import calldensity as cd

survey = World(species=30, sites=20).survey(0)
review = survey.answer(cd.draw(survey.read(), budget=1000, species="all", by="site", rng=0))
review = survey.answer(cd.draw_more(review, budget=2000, rng=1))
fits = [cd.estimate(review, by="site", rng=seed) for seed in (0, 1)]
heard = fits[0].presence()["heard"] > 0
one, other = (fit.tidy().loc[heard, ["conf_low", "conf_high"]].to_numpy() for fit in fits)
moved = np.abs(one - other).max(axis=1) / np.diff(one + other).ravel().clip(min=1e-12) * 2
gap = (fits[0].presence()["probability"] - fits[1].presence()["probability"]).abs()
print(f"heard pairs whose ends both move by under a tenth of the width: {(moved < 0.1).mean():.0%}")
print(
    f"P(present) moves by under 0.03: {(gap < 0.03).mean():.0%}, of the unheard "
    f"{(gap[~heard] < 0.03).mean():.0%}"
)
print(
    f"largest R-hat {max(fit.checks()['r_hat'].max() for fit in fits):.3f}, draws "
    f"{fits[0].checks()['ess'][0]}"
)
