"""Figure 1: the threshold whose detection rate is nearest to the density depends on the density."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import densities, paper_world, parser, run_options, save

from calldensity.simulations import simulate, synthetic

THRESHOLDS = np.array([0.5, 0.65, 0.8, 0.95, 1.1, 1.25])
DENSITIES = [0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5]
WINDOWS = 10_000


def threshold_errors(density, trials, rng):
    rates = [
        (synthetic(WINDOWS, density, rng=rng)["score"].to_numpy()[:, None] > THRESHOLDS).mean(axis=0)
        for _ in range(trials)
    ]
    squares = (np.array(rates) - density) ** 2
    rmse = squares.mean(axis=0) ** 0.5
    rmse_se = squares.std(axis=0, ddof=1) / trials**0.5 / (2 * rmse)
    columns = {"threshold": THRESHOLDS, "rmse": rmse, "rmse_se": rmse_se, "best": rmse == rmse.min()}
    return pd.DataFrame({"density": density, **columns})


def main():
    args = parser(__doc__, trials=200).parse_args()
    rng = np.random.default_rng(0)
    table = pd.concat(threshold_errors(density, args.trials, rng) for density in DENSITIES)
    reviewed = densities(simulate([paper_world(d) for d in DENSITIES], method="beta", **run_options(args)))
    table["rmse_of_200_clips"] = np.repeat(reviewed["rmse"].to_numpy(), len(THRESHOLDS))

    figure, axis = plt.subplots(figsize=(7, 3.8))
    for threshold, rows in table.groupby("threshold"):
        (line,) = axis.plot(rows["density"], rows["rmse"], ".-", label=f"score > {threshold:g}")
        best = rows[rows["best"]]
        axis.plot(best["density"], best["rmse"], "^", color=line.get_color(), markersize=9)
    axis.plot(DENSITIES, reviewed["rmse"], "k--", label="200 clips, no threshold")
    axis.set(xscale="log", yscale="log", xlabel="true density", ylabel="RMSE")
    axis.set_title("Detection rate as a density (synthetic, ROC-AUC 0.89)\nTriangles mark the best threshold")
    figure.legend(loc="outside right center")
    save(args, "figure1_thresholds", table, figure)


if __name__ == "__main__":
    main()
