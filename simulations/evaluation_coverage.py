"""Coverage of `evaluate`'s intervals on High Sierra's real scores, from a random table and from a review."""

import pandas as pd
from common import high_sierra, parser, save

import calldensity as cd
from calldensity.simulations import Listener

SPECIES = "whcspa", "rocwre", "herthr", "mouchi"
FIGURES = "average_precision", "roc_auc", "prevalence"


def trials(world, count):
    truth = cd.evaluate(world.windows[["score", "label"]]).tidy().iloc[0]
    for number in range(count):
        samples = {
            "1,000 random windows": world.windows.sample(1000, random_state=number)[["score", "label"]],
            "a review of 200 clips": Listener().answer(world, cd.draw(world.scores, 200, rng=number)),
        }
        for name, sample in samples.items():
            row = cd.evaluate(sample).tidy().iloc[0]
            if row["yes"]:
                held = {f: row[f"{f}_low"] <= truth[f] <= row[f"{f}_high"] for f in FIGURES}
                yield {"sample": name, "species": world.name, "yes": row["yes"], **held}


if __name__ == "__main__":
    args, worlds = parser(__doc__, trials=100).parse_args(), high_sierra()
    rows = pd.DataFrame([row for name in SPECIES for row in trials(worlds[name], args.trials)])
    cases = rows.groupby(["sample", "species"])
    table = cases.mean().assign(trials=cases.size()).reset_index()
    save(args, "evaluation_coverage", table)
    print(table.to_string(index=False))
