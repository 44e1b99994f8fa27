"""S5: the paper's strategies for sites (its Table 2), and the parts of a site's shift (its Table 3)."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import data, high_sierra, parser, run_options, save

from calldensity.simulations import Classifier, Settings, World, hawaii, simulate, summarise
from calldensity.stats.cells import cell_of, edges_at, log_shares

STRATEGIES = {"beta": 0, "bin_rate": 1, "mixture": 2, "ensemble": 3}


def hawaiian_cases():
    """The paper's three species and budgets. Its account of wind at the petrel's sites is built in."""
    dataset = hawaii(data("hawaii"))
    yield from ((dataset.world(species, rng=seed), 200) for seed, species in enumerate(("hawama", "omao")))
    petrel = dataset.world("hawpet1", rng=2)
    wind = 2.5 * petrel.windows["site"].isin(["S03", "S04"]).to_numpy()
    windy = Classifier(auc=0.9).score(petrel.windows, background=wind, loudness=wind, rng=2)
    yield World(windy, "hawpet1", petrel.source), 800


def trials_of(world, clips, args):
    """Strategy 0 has 200 clips at every site, as in the paper; the others share one study-wide review."""
    budgets = dict.fromkeys(STRATEGIES, clips) | {"beta": 200 * len(world.truth("site"))}
    settings = [Settings(method=method, by="site", clips=n) for method, n in budgets.items()]
    trials = simulate(world, settings, **run_options(args)).trials
    return trials.assign(strategy=trials["method"].map(STRATEGIES))


def split_shift(world, site):
    """A site's share of each bin, less the study's, as the sum of three exact parts."""
    bins = cell_of(world.score, edges_at(*np.unique(world.score, return_counts=True), log_shares(4))) - 1
    here = (world.windows["site"] == site).to_numpy()

    def shares(among):
        return np.bincount(bins[among], minlength=4) / among.sum()

    table = pd.DataFrame({"world": world.name, "source": world.source, "site": site, "bin": range(1, 5)})
    for place, among in (("study", np.ones_like(here)), ("site", here)):
        for kind, of in (("all", among), ("calls", among & world.label), ("others", among & ~world.label)):
            table[f"{place}_{kind}"] = shares(of)
    density = world.label[here].mean()
    return table.assign(
        shift=table["site_all"] - table["study_all"],
        from_density=(density - world.density) * (table["study_calls"] - table["study_others"]),
        from_calls=density * (table["site_calls"] - table["study_calls"]),
        from_others=(1 - density) * (table["site_others"] - table["study_others"]),
    )


def plot_sites(sites):
    figure, axes = plt.subplots(2, 4, figsize=(10, 5.6), sharex=True, sharey=True)
    titles = ("High Sierra groups: real scores", "Hawaii: SYNTHETIC scores")
    for row, title, (_, of_source) in zip(axes, titles, sites.groupby("source", sort=False), strict=True):
        for axis, (strategy, rows) in zip(row, of_source.groupby("strategy"), strict=True):
            axis.plot([0, 1], [0, 1], ":", color="grey")
            axis.plot(rows["truth"], rows["truth"] + rows["bias"], "o", alpha=0.6)
            axis.set_title(f"Strategy {strategy}: RMSE {(rows['rmse'] ** 2).mean() ** 0.5:.3f}")
        row[0].set_ylabel(f"{title}\nmean estimate")
    figure.supxlabel("true density of a species at a site", fontsize=9)
    return figure


def plot_shifts(shifts):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True)
    kinds = ("real scores", "SYNTHETIC scores")
    for axis, kind, ((world, site), rows) in zip(
        axes, kinds, shifts.groupby(["world", "site"], sort=False), strict=True
    ):
        for at, part in enumerate(("density", "calls", "others")):
            label = {"density": "more calling", "calls": "calls' scores", "others": "non-calls' scores"}[part]
            axis.bar(rows["bin"] + (at - 1) / 4, rows[f"from_{part}"], 1 / 4, label=f"from {label}")
        axis.plot(rows["bin"], rows["shift"], "kD", label="whole shift")
        axis.axhline(0, color="grey", linewidth=0.5)
        axis.set(title=f"{world} at {site} ({kind})", xlabel="the study's bin", xticks=rows["bin"])
    axes[0].set_ylabel("site's share of the bin, less the study's")
    axes[1].legend(loc="upper left")
    return figure


def main():
    args = parser(__doc__, trials=50).parse_args()
    cases = [(world, 200) for world in high_sierra().values() if "site" in world.windows]
    cases += hawaiian_cases()
    trials = pd.concat((trials_of(world, clips, args) for world, clips in cases), ignore_index=True)
    sites = summarise(trials, ["source", "world", "strategy", "group"])
    columns = ["source", "world", "strategy", "group", "truth", "bias", "bias_se", "rmse", "coverage"]
    sites["source"] = sites["source"].str.replace(r" \(.*?\)", "", regex=True)
    save(args, "s5_sites", sites[columns], plot_sites(sites))
    save(args, "s5_strategies", summarise(trials, ["source", "strategy"]))

    # As in the paper, the shift is split where strategy 2 overstates an occupied site most.
    worlds = {world.name: world for world, _ in cases}
    occupied = sites[(sites["strategy"] == 2) & (sites["truth"] > 0.1)]
    worst = occupied.loc[occupied.groupby("source", sort=False)["bias"].idxmax()]
    shifts = pd.concat(split_shift(worlds[row.world], row.group) for row in worst.itertuples())
    save(args, "s5_shift", shifts, plot_shifts(shifts))


if __name__ == "__main__":
    main()
