"""Do the regression's intervals hold, and does it mistake a change in scores for a change in calling?

    python simulations/bayes_effects.py

Each fit is appended to results/bayes_fits.csv as it ends, and a second run goes on from there. Delete that
file to start afresh. The High Sierra groups need CALLDENSITY_DATA.
"""

import argparse
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from bayes_baseline import mixed_logistic
from common import high_sierra

import calldensity as cd
from calldensity import bayes
from calldensity.simulations import Effect, Listener, before_after, study

CLIPS = 400
COLUMNS = (
    *("experiment", "replicate", "r_hat", "ess", "divergences", "retried", "cpu_s", "truth"),
    *(f"{fit}{part}" for fit in ("bayes", "labels", "threshold") for part in ("", "_low", "_high")),
    *("species", "rmse", "curve_rmse", "coverage", "curve_coverage"),
)


def fitted(world, formula, by, rng, cores):
    review = Listener().answer(world, cd.draw(world.scores, CLIPS, by=by, rng=rng))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        fit = bayes.fit(review, formula, sampling=bayes.Sampling(cores=cores), rng=rng)
    checks = {name: getattr(fit.diagnostics, name) for name in ("r_hat", "ess", "divergences", "retried")}
    return review, fit, checks | {"cpu_s": time.process_time() - start}


def compared(world, fit, covariate, level, factors):
    """The effect from the review, from every true label, and from the windows over a threshold.

    The threshold is a favourable one, which no user could know: it passes as many windows as hold a call.
    """
    windows = world.windows.assign(over=world.score > np.quantile(world.score, 1 - world.density))
    counts = windows.groupby([covariate, *factors], observed=True).agg(
        labels=("label", "sum"), threshold=("over", "sum"), windows=("label", "size")
    )
    counts = counts.reset_index()
    random = [counts[name] for name in factors] + [counts.index] * (len(factors) > 1)
    effects = {"bayes": fit.tidy().loc[1, ["estimate", "conf_low", "conf_high"]]}
    for name in ("labels", "threshold"):
        exposed = (counts[covariate] == level).to_numpy(float)
        effects[name] = mixed_logistic(counts[name].to_numpy(), counts["windows"].to_numpy(), exposed, random)
    parts = ("", "_low", "_high")
    return {name + part: value for name in effects for part, value in zip(parts, effects[name], strict=True)}


def sites(effect, _, rng, cores):
    world = study(40, 3000, 0.1, site_sd=0.5, treatment=effect, rng=rng)
    _, fit, row = fitted(world, "~ treatment + (1 | site)", "site", rng, cores)
    return row | {"truth": np.log(effect.odds_ratio)} | compared(world, fit, "treatment", "treated", ["site"])


def periods(_, rng, cores):
    world = before_after(40, 6, 240, 0.1, after=Effect(odds_ratio=2), rng=rng)
    formula = "~ T(period, ref='before') + (1 | day) + (1 | hour_of_day)"
    _, fit, row = fitted(world, formula, "period", rng, cores)
    return row | {"truth": np.log(2)} | compared(world, fit, "period", "after", ["day", "hour_of_day"])


@cache
def grouped_worlds():
    return [world for world in high_sierra().values() if "site" in world.windows]


def real_groups(replicate, rng, cores):
    world = grouped_worlds()[replicate % len(grouped_worlds())]
    review, fit, row = fitted(world, "~ 1 + (1 | site)", "site", rng, cores)
    truth = world.truth("site")["density"]
    for name, table in (
        ("", fit.densities("site")),
        ("curve_", cd.estimate(review, by="site", rng=rng).tidy()),
    ):
        row[f"{name}rmse"] = np.sqrt(((table["estimate"] - truth) ** 2).mean())
        row[f"{name}coverage"] = truth.between(table["conf_low"], table["conf_high"]).mean()
    return row | {"species": world.name}


EXPERIMENTS = {
    "odds_ratio_2": (50, partial(sites, Effect(odds_ratio=2))),
    "louder_background": (50, partial(sites, Effect(background=0.8))),
    "fainter_calls": (50, partial(sites, Effect(loudness=-1))),
    "before_after": (20, periods),
    "high_sierra": (16, real_groups),
}


def summary(fits):
    rows = []
    for name, part in fits.groupby("experiment", sort=False):
        sampled = (part["r_hat"] <= 1.01) & (part["divergences"] == 0)
        row = {
            "experiment": name,
            "fits": len(part),
            "converged": sampled.mean(),
            "retried": part["retried"].mean(),
        }
        row["median_cpu_s"] = part["cpu_s"].median()
        if name == "high_sierra":
            squares = (part[["rmse", "curve_rmse"]] ** 2).groupby(part["species"]).mean()
            row["rmse_ratio"] = np.exp(np.log(squares["rmse"] / squares["curve_rmse"]).mean() / 2)
            row["pooled_rmse_ratio"] = np.sqrt(squares["rmse"].mean() / squares["curve_rmse"].mean())
            row |= part[["coverage", "curve_coverage"]].mean().to_dict()
        else:
            for fit, prefix in (("bayes", ""), ("labels", "labels_"), ("threshold", "threshold_")):
                row[f"{prefix}coverage"] = (
                    part["truth"].between(part[f"{fit}_low"], part[f"{fit}_high"]).mean()
                )
                row[f"{prefix}bias"] = (part[fit] - part["truth"]).mean()
            row["bias_error"] = part["bayes"].sem()
            widths = [(part[f"{fit}_high"] - part[f"{fit}_low"]).mean() for fit in ("bayes", "labels")]
            row["width_ratio"] = widths[0] / widths[1]
        rows.append(row)
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="*", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--cores", type=int)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    log = args.out / "bayes_fits.csv"
    if not log.exists():
        pd.DataFrame(columns=COLUMNS).to_csv(log, index=False)
    done = set(pd.read_csv(log)[["experiment", "replicate"]].itertuples(index=False, name=None))
    jobs = [(name, replicate) for name in args.only for replicate in range(EXPERIMENTS[name][0])]
    # Interleaved, so that a run cut short has some of each.
    for name, replicate in sorted(jobs, key=lambda job: job[1] / EXPERIMENTS[job[0]][0]):
        if (name, replicate) not in done:
            rng = np.random.default_rng([list(EXPERIMENTS).index(name), replicate])
            row = {
                "experiment": name,
                "replicate": replicate,
                **EXPERIMENTS[name][1](replicate, rng, args.cores),
            }
            pd.DataFrame([row], columns=COLUMNS).to_csv(
                log, mode="a", header=False, index=False, float_format="%.6g"
            )
            print(name, replicate, f"{row['cpu_s']:.0f} s", flush=True)
    table = summary(pd.read_csv(log))
    table.to_csv(args.out / "bayes_effects.csv", index=False, float_format="%.3g")
    print(table.set_index("experiment").T.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
