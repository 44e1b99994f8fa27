"""The regression of a whole community, from one budget.

    python simulations/bayes_community.py PART

effects    generated communities: coverage, and error beside separate fits. The chains are short.
time       one fit of all species beside one of each, with the default chains.
few        how often default fits converge with 62 clips a species. Needs CALLDENSITY_DATA.
occitanie  the real survey: how often a site's density is covered. Needs CALLDENSITY_DATA.
"""

import argparse
import contextlib
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from bayes_worlds import Treated, reviewed
from common import data, high_sierra
from survey_worlds import occitanie

import calldensity as cd
from calldensity import bayes
from calldensity.simulations import Listener

FORMULA, TERM = "~ treatment + (1 | site)", "treatment[treated]"
BRIEF, DEFAULT = bayes.Sampling(draws=250, tune=40, chains=1, retry=False), bayes.Sampling(cores=1)
SEPARATELY = 1  # the communities of each kind whose species are also fitted one by one
WORLDS = {
    "ordinary": Treated(),
    "gusts": Treated(effect=0, wind=3.5),
    "steady noise": Treated(effect=0, hum=1.5),
    "fainter calls": Treated(effect=0, fainter=1),
    "territories": Treated(territories=True),
    "territories, gusts": Treated(effect=-0.5, wind=3.5, territories=True),
}


def holds(table, truth):
    return (table["conf_low"] - 1e-9 <= truth) & (truth <= table["conf_high"] + 1e-9)


def site_coverage(fit, survey):
    truth = survey.calls.groupby(survey.windows["site"]).mean().unstack()
    table = fit.densities("site").astype({"site": str}).set_index(["species", "site"]).reindex(truth.index)
    return holds(table, truth)[truth > 0].mean()


def each_species(review, formula, sampling, seed):
    for name in review.species:
        with contextlib.suppress(ValueError):  # no clip of it was a yes
            yield bayes.fit(review, formula, species=name, sampling=sampling, rng=seed)


def community(name, seed):
    seed += 1000 * list(WORLDS).index(name) + 20_000
    survey, truth = WORLDS[name].survey(seed)
    return survey, truth, reviewed(survey, seed)


def effects(seeds):
    for seed, name in ((seed, name) for seed in seeds for name in WORLDS):
        survey, truth, review = community(name, seed)
        fit = bayes.fit(review, FORMULA, species="all", sampling=BRIEF, rng=seed)
        table = fit.tidy().query("term == @TERM").set_index("species")
        error, held = table["estimate"] - truth, holds(table, truth)
        listed = (survey.scores >= survey.cut_off).groupby(survey.windows["treatment"]).sum() + 0.5
        row = {
            "world": name,
            "community_coverage": held["community"],
            "community_bias": error["community"],
            "counts_bias": np.log(listed.loc["treated"] / listed.loc["control"]).mean() - truth["community"],
            "species_coverage": held[1:].mean(),
            "species_rmse": np.sqrt((error[1:] ** 2).mean()),
            "no_presence_effect_held": holds(fit.tidy(presence=True), 0)[1],
            "site_coverage": site_coverage(fit, survey),
        }
        if seed < SEPARATELY:
            alone = pd.concat(one.tidy() for one in each_species(review, FORMULA, BRIEF, seed))
            alone = alone.query("term == @TERM").set_index("species")
            own = truth[alone.index]
            row["rmse_ratio"] = np.linalg.norm(error[own.index]) / np.linalg.norm(alone["estimate"] - own)
            row["separate_coverage"] = holds(alone, own).mean()
        yield row


def timing(_):
    for name in ("ordinary", "gusts", "territories"):
        review, start = community(name, 1)[2], time.process_time()
        fit = bayes.fit(review, FORMULA, species="all", sampling=DEFAULT, rng=0)
        middle = time.process_time()
        alone = [one.converged for one in each_species(review, FORMULA, DEFAULT, 0)]
        seconds = {"together_s": middle - start, "one_by_one_s": time.process_time() - middle}
        yield {"world": name, "converged": fit.converged, "alone_converged": np.mean(alone), **seconds}


def real_survey():
    survey = occitanie(data("occitanie"))
    return survey, pd.read_csv(data("occitanie") / "windows.csv.gz")[["site", "habitat"]].drop_duplicates()


def few(_):
    def rows(name, fits):
        start = time.process_time()
        for fit in fits:
            seconds, start = time.process_time() - start, time.process_time()
            yield {
                "world": name,
                "converged": fit.converged,
                "retried": fit.diagnostics.retried,
                "cpu_s": seconds,
            }

    for world in (world for world in high_sierra().values() if "site" in world.windows):
        review = Listener().answer(world, cd.draw(world.scores, 62, by="site", rng=2))
        yield from rows("High Sierra", each_species(review, "~ 1 + (1 | site)", DEFAULT, 2))
    survey, habitats = real_survey()
    for name, one, formula in (
        ("generated", WORLDS["gusts"].survey(2)[0], FORMULA),
        ("Occitanie", survey, "~ habitat + (1 | site)"),
    ):
        names = one.calls.sum().nlargest(20).index.tolist()
        review = one.answer(cd.draw(one.read(), 62, species=names, by="site", rng=2))
        review = review.with_covariates(habitats) if one is survey else review
        yield from rows(name, each_species(review, formula, DEFAULT, 2))


def real(_):
    survey, habitats = real_survey()
    for seed, sampling in enumerate([BRIEF, BRIEF, BRIEF, DEFAULT]):
        review, start = reviewed(survey, seed).with_covariates(habitats), time.process_time()
        fit = bayes.fit(review, "~ habitat + (1 | site)", species="all", sampling=sampling, rng=seed)
        yield {
            "world": "default chains" if sampling.retry else "short chains",
            "site_coverage": site_coverage(fit, survey),
            "converged": fit.converged,
            "cpu_s": time.process_time() - start,
        }


if __name__ == "__main__":
    parts = {"effects": effects, "time": timing, "few": few, "occitanie": real}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trials", type=int, default=10, help="communities of each kind, for effects")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args, found = parser.parse_args(), []
    warnings.simplefilter("ignore", bayes.ConvergenceWarning)
    for row in parts[args.part](range(args.first, args.first + args.trials)):
        found.append(row)
        print(*(f"{value:.2f}" if isinstance(value, float) else value for value in row.values()), flush=True)
    fits = pd.DataFrame(found).set_index("world").astype(float).groupby("world", sort=False)
    table = fits.mean().assign(fits=fits.size())
    table.to_csv(args.out / f"bayes_community_{args.part}.csv", float_format="%.3g")
    print(table.T.round(3).to_string())
