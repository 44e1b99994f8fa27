"""What the experiments share: the real data, the options, and saving a table with its figure."""

import argparse
import os
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from calldensity.simulations import World, synthetic

WINDOWS = 100_000
HIGH_SIERRA = "real calls of High Sierra (BirdSet HSN) and real scores (UncertainBird)"
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]

plt.switch_backend("agg")
plt.rcParams.update(
    {
        "axes.prop_cycle": plt.cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "legend.frameon": False,
        "lines.markersize": 4,
    }
)


def parser(description, trials):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--trials", type=int, default=trials)
    options.add_argument("--workers", type=int, help="processes; all cores unless told")
    options.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return options


def run_options(args):
    return {"trials": args.trials, "workers": args.workers, "rng": 0}


def data(name):
    if "CALLDENSITY_DATA" not in os.environ:
        raise SystemExit(f"Set CALLDENSITY_DATA to the folder that holds {name}/ (see docs/simulations.md).")
    return Path(os.environ["CALLDENSITY_DATA"]) / name


def paper_world(density, **quality):
    name = f"synthetic, density {density:g}" + "".join(f", {k} {v:g}" for k, v in quality.items())
    return World(synthetic(WINDOWS, density, **quality, rng=0), name, "the paper's synthetic generator")


def high_sierra(classifier="convnext"):
    """A world for each species. The commoner ones have a `site`: one of 12 groups of like soundscapes."""
    names = ("labels", "groups", f"scores_{classifier}")
    labels, groups, scores = (
        pd.read_csv(data("high-sierra") / f"{n}.csv.gz", index_col="row") for n in names
    )
    worlds = {}
    for species in labels:
        windows = pd.DataFrame({"score": scores[species], "label": labels[species]})
        if species in groups:
            windows["site"] = groups[species].map("group{:02}".format)
        worlds[species] = World(windows, species, HIGH_SIERRA)
    return worlds


def densities(result, **options):
    table = result.tidy(**options)
    return table[table["term"] == "density"].reset_index(drop=True)


def save(args, name, table, figure=None):
    args.out.mkdir(parents=True, exist_ok=True)
    table.dropna(axis="columns", how="all").to_csv(args.out / f"{name}.csv", index=False, float_format="%.4g")
    if figure is not None:
        figure.savefig(args.out / f"{name}.png", dpi=100)
        plt.close(figure)
    print(f"Wrote {args.out / name}")
