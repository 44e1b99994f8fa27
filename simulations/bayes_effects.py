"""Do the regression's intervals hold, and does it mistake a change in scores for a change in calling?

    python simulations/bayes_effects.py

The first two fits of each experiment have the default draws, and the others fewer.
Each fit is appended to results/bayes_fits.csv as it ends, and a second run goes
on from there. Delete that file to start afresh. The High Sierra groups need CALLDENSITY_DATA.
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
from scipy import special

import calldensity as cd
from calldensity import bayes
from calldensity.simulations import Effect, Listener, World, before_after, study, synthetic

CLIPS, IN_FULL = 400, 2
BRIEF = bayes.Sampling(draws=120)
COLUMNS = (
    *("experiment", "replicate", "converged", "retried", "cpu_s", "truth"),
    *(f"{fit}{part}" for fit in ("bayes", "labels", "threshold") for part in ("", "_low", "_high")),
    *("species", "rmse", "curve_rmse", "coverage", "curve_coverage"),
)


def fitted(world, formula, by, rng, sampling, review=None):
    review = review or Listener().answer(world, cd.draw(world.scores, CLIPS, by=by, rng=rng))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        fit = bayes.fit(review, formula, sampling=sampling, rng=rng)
    checks = {"converged": float(fit.converged), "retried": float(fit.diagnostics.retried)}
    return review, fit, checks | ({} if sampling.draws else {"cpu_s": time.process_time() - start})


def interval(fit, term):
    row = fit.tidy().set_index("term").loc[term]
    return {"bayes": row["estimate"], "bayes_low": row["conf_low"], "bayes_high": row["conf_high"]}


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


def sites(effect, _, rng, sampling, keep=None):
    world = study(40, 3000, 0.1, site_sd=0.5, treatment=effect, rng=rng)
    heard = world.cut(keep=keep) if keep else world
    _, fit, row = fitted(heard, "~ treatment + (1 | site)", "site", rng, sampling)
    return row | {"truth": np.log(effect.odds_ratio)} | compared(world, fit, "treatment", "treated", ["site"])


def periods(_, rng, sampling):
    world = before_after(40, 6, 240, 0.1, after=Effect(odds_ratio=2), rng=rng)
    formula = "~ T(period, ref='before') + (1 | day) + (1 | hour_of_day)"
    _, fit, row = fitted(world, formula, "period", rng, sampling)
    return row | {"truth": np.log(2)} | compared(world, fit, "period", "after", ["day", "hour_of_day"])


def cut_density(replicate, rng, sampling):
    density, auc = [(0.1, 0.886), (0.03, 0.95), (0.01, 0.98), (0.2, 0.8)][replicate % 4]
    world = World(synthetic(50_000, density, auc=auc, rng=rng)).cut(keep=0.03)
    review = Listener().answer(world, cd.draw(world.scores, 300, rng=rng))
    _, fit, row = fitted(world, "~ 1", None, rng, sampling, review)
    return row | {"truth": np.log(density)} | {k: np.log(v) for k, v in interval(fit, "density").items()}


def listeners(_, rng, sampling):
    """Two listeners miss a fifth of the calls and accept 3% of the rest. Both hear a quarter of the clips."""
    listener = Listener(miss=0.2, false_yes=0.03)
    world = study(20, 3000, 0.05, site_sd=0.3, treatment=Effect(odds_ratio=3), rng=rng)
    review = cd.draw(world.scores, 600, by="site", rng=rng)
    for name, sheet in (("first", review.sheet()), ("second", review.sheet().head(150))):
        review = review.with_labels(listener.fill(world, sheet, rng=rng), listener=name)
    _, fit, row = fitted(world, "~ treatment + (1 | site)", "site", rng, sampling, review)
    whole = fit.densities([]).iloc[0]
    row["coverage"] = float(whole["conf_low"] <= world.density <= whole["conf_high"])
    return row | {"truth": np.log(3)} | interval(fit, "treatment[treated]")


def slopes(_, rng, sampling):
    """A trend over four visits, of 0.3 a visit, with a standard deviation of 0.3 among 20 sites."""
    site, visit = np.repeat(np.arange(20), 2400), np.tile(np.repeat(np.arange(4), 600), 20)
    log_odds = rng.normal(-2.2, 0.5, 20)[site] + rng.normal(0.3, 0.3, 20)[site] * (visit - 1.5)
    label = rng.random(len(site)) < special.expit(log_odds)
    score = rng.normal(np.where(label, rng.normal(2.3, 0.4, 20)[site], rng.normal(0, 0.3, 20)[site]))
    world = World(pd.DataFrame({"site": site.astype(str), "visit": visit, "label": label, "score": score}))
    _, fit, row = fitted(world, "~ visit + (1 + visit | site)", "site", rng, sampling)
    low, high = list(interval(fit, "sd(visit | site)").values())[1:]
    return row | {"truth": 0.3, "coverage": float(low < 0.3 < high)} | interval(fit, "visit")


@cache
def grouped_worlds():
    return [world for world in high_sierra().values() if "site" in world.windows]


def real_groups(replicate, rng, sampling):
    world = grouped_worlds()[replicate % len(grouped_worlds())]
    review, fit, row = fitted(world, "~ 1 + (1 | site)", "site", rng, sampling)
    truth = world.truth("site")["density"]
    for name, table in (
        ("", fit.densities("site")),
        ("curve_", cd.estimate(review, by="site", rng=rng).tidy()),
    ):
        row[f"{name}rmse"] = np.sqrt(((table["estimate"] - truth) ** 2).mean())
        row[f"{name}coverage"] = truth.between(table["conf_low"], table["conf_high"]).mean()
    return row | {"species": world.name}


EXPERIMENTS = {
    "odds_ratio_2": (200, partial(sites, Effect(odds_ratio=2))),
    "louder_background": (50, partial(sites, Effect(background=0.8))),
    "fainter_calls": (50, partial(sites, Effect(loudness=-1))),
    "before_after": (6, periods),
    "high_sierra": (9, real_groups),
    "cut_density": (100, cut_density),
    "cut_odds_ratio_2": (50, partial(sites, Effect(odds_ratio=2), keep=0.03)),
    "listeners": (60, listeners),
    "slopes": (30, slopes),
}


def summary(fits):
    rows = []
    for name, part in fits.groupby("experiment", sort=False):
        row = {"experiment": name, "fits": len(part), **part[["converged", "retried"]].mean()}
        row["median_cpu_s"] = part["cpu_s"].median()
        if name == "high_sierra":
            squares = (part[["rmse", "curve_rmse"]] ** 2).groupby(part["species"]).mean()
            row["rmse_ratio"] = np.exp(np.log(squares["rmse"] / squares["curve_rmse"]).mean() / 2)
            row["pooled_rmse_ratio"] = np.sqrt(squares["rmse"].mean() / squares["curve_rmse"].mean())
            row |= part[["coverage", "curve_coverage"]].mean().to_dict()
        else:
            row["other_coverage"] = part["coverage"].mean()
            for fit, prefix in (("bayes", ""), ("labels", "labels_"), ("threshold", "threshold_")):
                if part[fit].isna().all():
                    continue
                row[f"{prefix}coverage"] = (
                    part["truth"].between(part[f"{fit}_low"], part[f"{fit}_high"]).mean()
                )
                row[f"{prefix}bias"] = (part[fit] - part["truth"]).mean()
                row[f"{prefix}rmse"] = np.sqrt(((part[fit] - part["truth"]) ** 2).mean())
            row["bias_error"] = (part["bayes"] - part["truth"]).sem()
            widths = [(part[f"{fit}_high"] - part[f"{fit}_low"]).mean() for fit in ("bayes", "labels")]
            row["width_ratio"] = widths[0] / widths[1]
        rows.append(row)
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="*", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--share", type=float, default=1, help="of the replicates, for a shorter run")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    log = args.out / "bayes_fits.csv"
    if not log.exists():
        pd.DataFrame(columns=COLUMNS).to_csv(log, index=False)
    done = set(pd.read_csv(log)[["experiment", "replicate"]].itertuples(index=False, name=None))
    jobs = [
        (name, replicate)
        for name in args.only
        for replicate in range(int(np.ceil(args.share * EXPERIMENTS[name][0])))
    ]
    # Interleaved, so that a run cut short has some of each.
    for name, replicate in sorted(jobs, key=lambda job: job[1] / EXPERIMENTS[job[0]][0]):
        if (name, replicate) not in done:
            rng = np.random.default_rng([list(EXPERIMENTS).index(name), replicate])
            sampling = bayes.Sampling() if replicate < IN_FULL else BRIEF
            row = {
                "experiment": name,
                "replicate": replicate,
                **EXPERIMENTS[name][1](replicate, rng, sampling),
            }
            pd.DataFrame([row], columns=COLUMNS).to_csv(
                log, mode="a", header=False, index=False, float_format="%.6g"
            )
            print(name, replicate, flush=True)
    table = summary(pd.read_csv(log))
    table.to_csv(args.out / "bayes_effects.csv", index=False, float_format="%.3g")
    print(table.set_index("experiment").T.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
