"""V4: the error against the number of logarithmic bins, and against the clips in each."""

import matplotlib.pyplot as plt
from common import densities, paper_world, parser, run_options, save

from calldensity.simulations import Settings, simulate

BINS = [1, 2, 3, 4, 5, 6, 8, 10]
CLIPS_A_BIN = [10, 25, 50, 100, 200]
DENSITIES = [0.01, 0.1, 0.5]


def main():
    args = parser(__doc__, trials=600).parse_args()
    designs = [(bins, 50) for bins in BINS] + [(4, clips) for clips in CLIPS_A_BIN]
    settings = [Settings(method="beta", bins=bins, clips=bins * clips) for bins, clips in designs]
    table = densities(simulate([paper_world(d) for d in DENSITIES], settings, **run_options(args)))
    table.insert(3, "clips_a_bin", table["clips"] // table["bins"])

    figure, axes = plt.subplots(1, 2, figsize=(8, 3.3), sharey=True)
    for _, rows in table.sort_values("clips").groupby("world"):
        label = f"density {rows['truth'].iloc[0]:g}"
        for axis, varied, fixed in zip(
            axes, ("bins", "clips_a_bin"), ("clips_a_bin == 50", "bins == 4"), strict=True
        ):
            part = rows.query(fixed)
            axis.errorbar(part[varied], part["rmse"], part["rmse_se"], fmt="o-", label=label)
    axes[0].set(xlabel="bins, of 50 clips each", ylabel="RMSE", ylim=(0, None))
    axes[1].set(xlabel="clips in each of 4 bins")
    axes[1].legend()
    figure.suptitle("Synthetic, ROC-AUC 0.89", fontsize=10)
    save(args, "v4_effort", table, figure)


if __name__ == "__main__":
    main()
