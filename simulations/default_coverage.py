"""Coverage of the curve on hard cases, beside the paper's method."""

import time

import matplotlib.pyplot as plt
import pandas as pd
from common import COLOURS, parser, save
from hard_cases import SECTIONS

from calldensity.simulations import Settings, simulate, summarise

NAME = "default_coverage"


def occupied_only(table):
    """An interval that reaches zero always covers an empty site, which would flatter the densities."""
    return table.assign(
        **{name: table[f"occupied_{name}"].fillna(table[name]) for name in ("coverage", "coverage_se")}
    )


def measure(section, case, args):
    """A case's terms, pooled over its worlds, with the coverage in the worst of them."""
    trials = max(1, round(args.trials * case.share / len(case.worlds)))
    runs = [Settings(**case.choices, method=None if args.default else "curve")]
    if case.paper and not (args.default or args.case):
        runs.append(case.paper_settings())
    began = time.perf_counter()
    results = [simulate(case.worlds, s, trials=trials, workers=args.workers, rng=args.seed) for s in runs]
    outcomes = pd.concat([result.trials for result in results], ignore_index=True)
    table = summarise(outcomes, ["method", "term"])
    by_world = occupied_only(summarise(outcomes, ["method", "term", "world"]))
    table = table.merge(
        by_world.groupby(["method", "term"], as_index=False).agg(worst_world=("coverage", "min"))
    )
    print(f"{case.name} ({time.perf_counter() - began:.0f} s)")
    shown = occupied_only(table)[["method", "term", "trials", "coverage", "worst_world", "bias", "width"]]
    print(shown.round(3).to_string(index=False), end="\n\n", flush=True)
    labels = {"section": section, "case": case.name, "source": case.worlds[0].source}
    return pd.DataFrame({**labels, **table})


def plot(table):
    density = table[table["term"] == "density"]
    cases = {case: row for row, case in enumerate(density["case"].unique())}
    default = table["method"] == "curve"
    panels = {
        "Density, where there are calls": {
            "default": (table["term"] == "density") & default,
            "paper": (table["term"] == "density") & ~default,
        },
        "From the same fit (default)": {
            term: (table["term"] == term) & default for term in ("difference", "precision", "roc_auc")
        },
    }
    figure, axes = plt.subplots(1, 2, figsize=(9, 1 + 0.2 * len(cases)), sharey=True, width_ratios=[3, 2])
    colours = iter(COLOURS)
    for axis, (title, series) in zip(axes, panels.items(), strict=True):
        for at, (label, chosen) in enumerate(series.items()):
            rows = table[chosen]
            height = rows["case"].map(cases).astype(float) + 0.25 * (at - (len(series) - 1) / 2)
            axis.errorbar(
                rows["coverage"],
                height,
                xerr=rows["coverage_se"],
                fmt="osD"[at],
                color=next(colours),
                label=label,
            )
        axis.axvline(0.9, color="grey", linestyle=":")
        for first in density.drop_duplicates("section")["case"][1:]:
            axis.axhline(cases[first] - 0.5, color="lightgrey", linewidth=0.8)
        axis.set(xlabel="coverage of the 90% interval", xlim=(min(0.5, axis.get_xlim()[0]), 1.01))
        axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, title=title, columnspacing=1)
    axes[0].set(yticks=list(cases.values()), yticklabels=list(cases), ylim=(len(cases) - 0.5, -0.5))
    return figure


def main():
    options = parser(__doc__, trials=100)
    options.add_argument(
        "--only", action="append", choices=SECTIONS, help="redo this section of the saved table"
    )
    options.add_argument("--case", action="append", help="only cases whose names hold this; saves nothing")
    options.add_argument(
        "--default", action="store_true", help="the method that estimate chooses there; saves nothing"
    )
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    if args.case or args.default:
        for section in args.only or SECTIONS:
            for case in SECTIONS[section]():
                if any(word in case.name for word in args.case or [""]):
                    measure(section, case, args)
        return
    parts = {}
    if args.only and (saved := args.out / f"{NAME}.csv").exists():
        parts = dict(iter(pd.read_csv(saved).groupby("section")))
    for section in args.only or SECTIONS:
        parts[section] = pd.concat(measure(section, case, args) for case in SECTIONS[section]())
        table = pd.concat([parts[name] for name in SECTIONS if name in parts], ignore_index=True)
        save(args, NAME, table, plot(occupied_only(table)))


if __name__ == "__main__":
    main()
