"""V3: one review's bootstrap distribution against the truth, on real High Sierra scores.

As in the paper: a common, a less common and a rare species (800 clips), and the common one at two sites.
"""

import matplotlib.pyplot as plt
import pandas as pd
from common import COLOURS, densities, high_sierra, parser, run_options, save

import calldensity as cd
from calldensity.simulations import Listener, World, simulate


def cases():
    worlds = high_sierra()
    common = worlds["whcspa"]
    yield from ((common, 200), (worlds["gcrfin"], 200), (worlds["mouchi"], 800))
    for site in common.truth("site").nlargest(2, "windows")["site"]:
        yield World(common.windows[common.windows["site"] == site], f"whcspa, {site}", common.source), 200


def main():
    args = parser(__doc__, trials=1000).parse_args()
    figure, axes = plt.subplots(1, 5, figsize=(11, 2.9))
    rows = []
    for seed, (axis, (world, clips)) in enumerate(zip(axes, cases(), strict=True)):
        review = Listener().answer(world, cd.draw(world.scores, clips, design="log", rng=seed))
        fit = cd.estimate(review, method="beta", rng=seed)
        one = fit.tidy().loc[0, ["estimate", "conf_low", "conf_high"]]
        repeated = densities(simulate(world, method="beta", clips=clips, **run_options(args))).iloc[0]
        rows.append({**repeated, **one.add_prefix("shown_")})

        axis.hist(fit.draws["density"].to_numpy().ravel(), bins=60, color="lightgrey")
        axis.axvline(world.density, color=COLOURS[2], linewidth=2, label="truth")
        axis.axvline(one["estimate"], color=COLOURS[1], linestyle=":", label="estimate")
        axis.axvline(one["conf_low"], color=COLOURS[1], linewidth=1, label="90% interval")
        axis.axvline(one["conf_high"], color=COLOURS[1], linewidth=1)
        title = f"{world.name}, {clips} clips\nholds in {repeated['coverage']:.0%} of reviews"
        axis.set(title=title, xlabel="density", yticks=[])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle("High Sierra: real calls, real scores", fontsize=10)
    save(args, "v3_distributions", pd.DataFrame(rows), figure)


if __name__ == "__main__":
    main()
