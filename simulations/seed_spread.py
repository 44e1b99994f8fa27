"""How far figures move with the seed: the largest value over the smallest.

A figure that moves by one window or less counts as repeating, since calls are whole numbers. Probabilities
are given as the largest gap.
"""

import pandas as pd
from common import densities, parser, save
from survey_worlds import World

import calldensity as cd
from calldensity.simulations import Listener, study

DENSITIES = ["estimate", "conf_low", "conf_high", "upper_bound", "detectable"]


def one_species(sites, density, by, **draw):
    world = study(sites, 5000, density, bout=12, rng=1)
    return Listener().answer(world, cd.draw(world.scores, by=by, rng=0, **draw))


def whole_survey():
    survey = World(species=30, sites=20).survey(0)
    review = survey.answer(cd.draw(survey.read(), budget=1000, species="all", by="site", rng=0))
    return survey.answer(cd.draw_more(review, budget=2000, rng=1))


def cases():
    for method, draw in (("curve", {"n": 200}), ("community", {"budget": 200})):
        for by in (None, "site"):
            for density in (1e-7, 0.002, 0.01):
                yield one_species(4, density, by, **draw), {"method": method, "by": by}
        yield one_species(12, 0.03, "site", **draw), {"method": method, "by": "site"}
    survey = whole_survey()
    yield survey, {"method": "community", "by": "site"}
    yield survey, {"method": "community", "by": "site", "draws": 10_000}


def spread(review, options, seeds):
    figures = []
    for seed in range(seeds):
        fit = cd.estimate(review, rng=seed, **options)
        figures.append(densities(fit)[DENSITIES[:3]].join(fit.presence()).select_dtypes("number"))
    pairs = pd.concat(figures).groupby(level=0)
    most, least = pairs.max(), pairs.min()
    gap, ratio = most - least, most / least
    moved = ratio[DENSITIES].where(gap[DENSITIES].mul(most["windows"], axis=0) > 1.01, 1)
    moved = moved.where(least[DENSITIES] > 0)
    return options | {
        "pairs": len(most),
        "yes": most["heard"].sum(),
        **moved.max(),
        "within_a_tenth": (moved <= 1.1).sum().sum() / moved.count().sum(),
        "probability": gap["probability"].max(),
        "clips_to_settle": ratio["clips_to_settle"][least["probability"] > 0.1].max(),
    }


if __name__ == "__main__":
    args = parser(__doc__, trials=5).parse_args()
    table = pd.DataFrame([spread(*case, args.trials) for case in cases()])
    save(args, "seed_spread", table)
    print(table.round(3).to_string(index=False))
