"""V2: the error of logarithmic and of uniform bins as the classifier improves."""

import matplotlib.pyplot as plt
import pandas as pd
from common import densities, paper_world, parser, run_options, save

from calldensity.simulations import simulate

AUCS = [0.58, 0.66, 0.74, 0.82, 0.9, 0.94, 0.98]
DENSITIES = [0.01, 0.1, 0.5]


def main():
    args = parser(__doc__, trials=1000).parse_args()
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.3))
    tables = []
    for axis, density in zip(axes, DENSITIES, strict=True):
        worlds = {auc: paper_world(density, auc=auc) for auc in AUCS}
        result = simulate(
            list(worlds.values()), method="beta", design=["log", "uniform"], **run_options(args)
        )
        table = densities(result)
        table.insert(1, "auc", table["world"].map({world.name: auc for auc, world in worlds.items()}))
        for design, rows in table.groupby("design"):
            axis.errorbar(rows["auc"], rows["rmse"], rows["rmse_se"], fmt="o-", label=f"{design} bins")
        axis.set(xlabel="ROC-AUC", title=f"Synthetic, density {density:g}", ylim=(0, None))
        tables.append(table)
    axes[0].set_ylabel("RMSE, 4 bins of 50 clips")
    axes[0].legend(loc="lower left")
    save(args, "v2_binning", pd.concat(tables), figure)


if __name__ == "__main__":
    main()
