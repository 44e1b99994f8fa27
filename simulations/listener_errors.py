"""Coverage when two listeners make mistakes: 600 clips, some of them heard by both."""

import numpy as np
import pandas as pd
from common import densities, high_sierra, parser, save

import calldensity as cd
from calldensity.simulations import Listener, study

CLIPS = 600
SPECIES = "whcspa", "rocwre", "herthr"
CASES = {
    "always agree": Listener(),
    "miss a fifth": Listener(miss=0.2),
    "accept 3%": Listener(false_yes=0.03),
    "both": Listener(miss=0.2, false_yes=0.03),
    "a tenth unsure": Listener(unsure=0.1),
}


def hearings(world, listener, by, rng):
    """The review after one listener, and after a second has heard a random quarter or what it asks for."""
    review = cd.draw(world.scores, CLIPS, by=by, rng=rng)
    sheet = review.sheet()
    review = review.with_labels(listener.fill(world, sheet, rng=rng), listener="first")
    yield "nothing", review
    again = {"a quarter": sheet.head(CLIPS // 4), "as asked": review.sheet(second="second")}
    for name, clips in again.items():
        if name == "as asked" or not (by or listener.unsure):
            yield name, review.with_labels(listener.fill(world, clips, rng=rng), listener="second")


def trial(world, cases, by, seed):
    for case in cases:
        rng, truth = np.random.default_rng(seed), world.truth(by)["density"]
        for again, review in hearings(world, CASES[case], by, rng):
            rows = densities(cd.estimate(review, by=by, rng=rng))
            yield rows[["method", "estimate"]].assign(
                case=case,
                heard_again=again,
                world=np.where(truth > 0, world.name, "empty sites"),
                truth=truth,
                answers=len(review.answers),
                width=rows["conf_high"] - rows["conf_low"],
                coverage=truth.between(rows["conf_low"], rows["conf_high"]),
            )


def real(count):
    worlds = high_sierra()
    for seed in range(count):
        yield from trial(worlds[SPECIES[seed % len(SPECIES)]], CASES, (), seed)


def sites(count):
    for seed in range(count // 6):
        world = study(12, 2000, 0.08, empty=0.3, bout=12, rng=seed).named("occupied sites")
        yield from trial(world, ["both"], "site", seed)


def common(count):
    world = high_sierra()[SPECIES[0]]
    for seed in range(count):
        yield from trial(world, ["miss a fifth"], (), seed)


if __name__ == "__main__":
    options = parser(__doc__, trials=120)
    options.add_argument("part", choices=["real", "sites", "common"])
    args = options.parse_args()
    rows = pd.concat({"real": real, "sites": sites, "common": common}[args.part](args.trials))
    cases = rows.groupby(["case", "heard_again", "world", "method"], sort=False)
    table = cases.mean().assign(intervals=cases.size()).reset_index()
    save(args, f"listener_errors_{args.part}", table)
    print(table.to_string(index=False))
    print(rows.groupby(["case", "heard_again"], sort=False)["coverage"].mean().unstack())
