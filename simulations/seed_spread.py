"""How far figures move with the seed: the largest value over the smallest, in the worst group."""

import pandas as pd
from common import densities, parser, save

import calldensity as cd
from calldensity.simulations import Listener, study

CASES = [("curve", density, None) for density in (1e-7, 0.002, 0.01)]
CASES += [("curve", density, "site") for density in (1e-7, 0.01, 0.1)]
CASES += [("community", 1e-7, None), ("community", 0.01, None)]


def spread(method, density, by, seeds):
    world = study(4, 5000, density, bout=12, rng=1)
    draw = cd.draw(world.scores, 200, by=by, rng=0)
    if method == "community" and draw.surroundings is None:
        draw = cd.draw(world.scores, budget=200, by=by, rng=0)
    review, figures = Listener().answer(world, draw), []
    for seed in range(seeds):
        fit = cd.estimate(review, by=by, method=method, rng=seed)
        presence = fit.presence()[["upper_bound", "detectable", "probability", "clips_to_settle"]]
        figures.append(densities(fit)[["estimate", "conf_low", "conf_high"]].join(presence))
    groups = pd.concat(figures).groupby(level=0)
    case = {"method": method, "by": by or "", "yes": fit.presence()["heard"].sum()}
    return case | (groups.max() / groups.min()).max().to_dict()


if __name__ == "__main__":
    args = parser(__doc__, trials=10).parse_args()
    table = pd.DataFrame([spread(*case, args.trials) for case in CASES])
    save(args, "seed_spread", table)
    print(table.round(2).to_string(index=False))
