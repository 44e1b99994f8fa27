"""The regression of a whole community, from one budget.

    python simulations/bayes_community.py PART

effects    generated communities: the coverage and error of effects on calling and on presence.
occitanie  the real survey: the time of a fit, its saved size, and the coverage. Needs CALLDENSITY_DATA.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from bayes_worlds import Treated, reviewed
from common import data
from survey_worlds import occitanie

from calldensity import bayes

FORMULA, TERM = "~ treatment + (1 | site)", "treatment[treated]"
BRIEF = bayes.Sampling(draws=120)
WORLDS = {
    "ordinary": Treated(),
    "gusts": Treated(effect=0, wind=3.5),
    "steady noise": Treated(effect=0, hum=1.5),
    "fainter calls": Treated(effect=0, fainter=1),
    "territories": Treated(territories=True),
    "territories, gusts": Treated(effect=-0.5, wind=3.5, territories=True),
    "presence": Treated(presence=1.0),
    "presence alone, gusts": Treated(effect=0, presence=-1.0, wind=3.5),
}


def holds(table, truth):
    return (table["conf_low"] - 1e-9 <= truth) & (truth <= table["conf_high"] + 1e-9)


def at_sites(fit, survey):
    """The coverage where a species is present, and what `predict` gives for the busiest tenth of those."""
    truth = survey.calls.groupby(survey.windows["site"]).mean().unstack()
    truth = truth[truth > 0]
    table, predicted = (
        own.astype({"site": str}).set_index(["species", "site"]).reindex(truth.index)
        for own in (fit.densities("site"), fit.predict(fit.groups, unnamed="average"))
    )
    busiest = table["estimate"] >= table["estimate"].quantile(0.9)
    ratio = (predicted["estimate"] / truth)[busiest].median()
    return {"site_coverage": holds(table, truth).mean(), "busiest_predicted_over_true": ratio}


def from_labels(survey):
    """The mean effect that every label shows where the species are. It holds the luck of the sites."""
    density = survey.calls.groupby([survey.windows["treatment"], survey.windows["site"]]).mean()
    usual = np.log(density[density > 0]).groupby("treatment").mean()
    return (usual.loc["treated"] - usual.loc["control"]).mean()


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
        presence = fit.tidy(presence=True).iloc[1]
        yield {
            "world": name,
            "community_coverage": held["community"],
            "community_bias": error["community"],
            "labels_bias": from_labels(survey) - truth["community"],
            "counts_bias": np.log(listed.loc["treated"] / listed.loc["control"]).mean() - truth["community"],
            "species_coverage": held[1:].mean(),
            "species_rmse": np.sqrt((error[1:] ** 2).mean()),
            "presence_coverage": holds(presence, WORLDS[name].presence),
            "presence_bias": presence["estimate"] - WORLDS[name].presence,
            "converged": fit.converged,
        } | at_sites(fit, survey)


def real(seeds):
    survey = occitanie(data("occitanie"))
    habitats = pd.read_csv(data("occitanie") / "windows.csv.gz")[["site", "habitat"]].drop_duplicates()
    for seed in seeds:
        review, start = reviewed(survey, seed).with_covariates(habitats), time.process_time()
        fit = bayes.fit(review, "~ habitat + (1 | site)", species="all", rng=seed)
        row = {"world": "Occitanie", "cpu_s": time.process_time() - start, "converged": fit.converged}
        with tempfile.TemporaryDirectory() as folder:
            fit.save(path := Path(folder) / "fit.nc")
            yield row | {"saved_mb": path.stat().st_size / 1e6} | at_sites(fit, survey)


if __name__ == "__main__":
    parts = {"effects": effects, "occitanie": real}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trials", type=int, default=10, help="communities of each kind, or reviews")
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
