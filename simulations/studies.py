"""Whole studies with a known effect: do pooled mixed models hold it, and does `plan` foresee the power?"""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, save
from scipy import special
from survey_worlds import WINDOW, Survey

import calldensity as cd
from calldensity.stats.completed import trend_fit

MIXED_MODEL = """
data <- read.csv("data.csv")
fits <- lapply(split(data, data[c("trial", "source", ".imp")], drop = TRUE), function(one) {
  formula <- cbind(calls, windows - calls) ~ treated + windy + (1 | site) + (1 | site:windy)
  found <- coef(summary(suppressMessages(lme4::glmer(formula, one, binomial, nAGQ = 0))))[-1, ]
  data.frame(one[1:2, c("trial", "source", ".imp")], term = c("treated", "windy"), estimate = found[, 1],
             std_error = found[, 2])
})
write.csv(do.call(rbind, fits), "fits.csv", row.names = FALSE)
"""


@dataclass(frozen=True)
class Study:
    """One species, with one recording a day. Half the sites are treated, and half the days windy.

    `loudness` is the mean logit of a call, and `wind` what wind adds to that of other sounds.
    """

    sites: int = 20
    days: int = 10
    years: int = 1
    length: int = 100
    density: float = 0.03
    occupancy: float = 1.0
    loudness: float = -1.5
    wind: float = 0.0
    treatment: float = 1.0
    change: float = 0.0
    clips: int = 200

    def survey(self, rng):
        shape = self.sites, self.years, self.days, self.length
        site, year, day = np.indices(shape[:3])[..., None]

        def normal(spread, axes):
            return rng.normal(0, spread, shape[:axes] + (1,) * (4 - axes))

        density = self.density * np.exp(normal(0.7, 1) + normal(0.3, 2)) * self.treatment ** (site % 2)
        density *= (rng.random(self.sites) < self.occupancy)[site] * (1 + self.change) ** (
            year / max(self.years - 1, 1)
        )
        singing = rng.random(site.shape) < (share := np.minimum(2 * density**0.5, 1))
        calls = singing & (rng.random(shape) < density / share.clip(min=1e-9))
        noise = -6 + normal(0.3, 1) + normal(0.3, 3) + self.wind * (day % 2) + rng.gumbel(0, 0.6, shape)
        song = self.loudness + normal(0.4, 1) + normal(0.8, 3) + rng.normal(0, 1.2, shape)
        files = pd.DataFrame({"site": site.ravel(), "survey": year.ravel(), "windy": day.ravel() % 2})
        files = files.assign(treated=files["site"] % 2, site=files["site"].map("s{:03}".format))
        files["file"] = files["site"] + files.index.map("/{}.wav".format)
        windows = files.merge(pd.DataFrame({"start": WINDOW * np.arange(self.length)}), how="cross")
        scores = special.expit(np.where(calls, np.maximum(song, noise), noise)).ravel().round(5)
        return Survey(windows, pd.DataFrame({"bird": scores}), pd.DataFrame({"bird": calls.ravel()}), 0.1, 0)

    def estimate(self, survey, by, rng):
        """A year's clips are spent on one budget, in two rounds."""
        half = self.clips * self.years // 2
        review = survey.answer(cd.draw(survey.read(), budget=half, by=by, rng=rng))
        return cd.estimate(
            survey.answer(cd.draw_more(review, budget=half, rng=rng)), by=by, draws=200, rng=rng
        )


PILOTS = 4
POWER = {
    "common and clear": Study(sites=15, years=2, density=0.05, loudness=-0.5, change=-0.35, clips=100),
    "patchy and faint": Study(sites=24, years=2, days=8, occupancy=0.6, loudness=-2.5, change=-0.6),
    "scarce, for four years": Study(sites=12, years=4, days=15, density=0.005, change=-0.55, clips=60),
}


def mixed_models(trials, rng):
    """Treatment doubles the calling. Wind does nothing to it, but brings many false detections."""
    study, by, parts = Study(wind=2.0, treatment=2.0, clips=300), ["treated", "site", "windy"], []
    for trial in range(trials):
        survey = study.survey(rng)
        parts.append(
            study.estimate(survey, by, rng).completed(10).assign(trial=trial, source="completed data")
        )
        for source, calls in (("every label", survey.calls), ("detections", survey.scores >= survey.cut_off)):
            counts = (
                calls["bird"].groupby([survey.windows[name] for name in by]).agg(windows="size", calls="sum")
            )
            parts.append(counts.reset_index().assign(trial=trial, source=source, **{".imp": 1}))
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(parts).to_csv(Path(folder, "data.csv"), index=False)
        Path(folder, "fit.R").write_text(MIXED_MODEL)
        subprocess.run([os.environ.get("CALLDENSITY_RSCRIPT", "Rscript"), "fit.R"], cwd=folder, check=True)
        fits = pd.read_csv(Path(folder, "fits.csv"))
    fits = pd.concat([fits, fits[fits["source"] != "completed data"].assign(**{".imp": 2})])
    pooled = pd.concat(
        {key: cd.pool_fits(own) for key, own in fits.groupby(["source", "trial"])},
        names=["source", "trial", None],
    )
    truth = pooled["term"].map({"treated": np.log(study.treatment), "windy": 0.0})
    pooled = pooled.assign(truth=truth, covered=truth.between(pooled["conf_low"], pooled["conf_high"]))
    return (
        pooled.groupby(["source", "term"])[["truth", "estimate", "covered", "removable"]].mean().reset_index()
    )


def trend(one):
    slope, variance, df = trend_fit(one.pivot(index="site", columns="survey", values="calls").to_numpy())
    return {"term": ["year"], "estimate": [slope], "std_error": [variance**0.5], "df": [df]}


def power(study, trials, rng):
    """The mean of some pilots' plans, beside the share of whole studies that find the fall."""
    pilot, plans = replace(study, years=1), []
    for _ in range(PILOTS):
        review = pilot.estimate(pilot.survey(rng), "site", rng).review
        times = [time.process_time()]
        fit = cd.estimate(review, by="site", rng=rng)
        times.append(time.process_time())
        asked = {name: getattr(study, name) for name in ("sites", "days", "years", "change", "clips")}
        plan = cd.plan(fit, **asked, rng=rng).tidy().iloc[0]
        plans.append([plan["estimate"], plan["all_heard"], (time.process_time() - times[1]) / np.ptp(times)])
    found = []
    for _ in range(trials):
        survey = study.survey(rng)
        completed = study.estimate(survey, ["site", "survey"], rng).completed(20)
        full = (
            survey.windows.assign(calls=survey.calls["bird"])
            .groupby(["site", "survey"], as_index=False)["calls"]
            .sum()
        )
        full = pd.concat([full.assign(**{".imp": number}) for number in (1, 2)])
        found.append([cd.pool_fits(data, trend)["conf_high"][0] < 0 for data in (completed, full)])
    names = ["planned", "planned_all_heard", "time_in_estimates", "found", "found_all_heard"]
    ends = {"least_planned": np.min(plans, axis=0)[0], "most_planned": np.max(plans, axis=0)[0]}
    return dict(zip(names, [*np.mean(plans, axis=0), *np.mean(found, axis=0)], strict=True)) | ends


def main():
    options = parser(__doc__, trials=30)
    options.add_argument("part", choices=["pooling", "power"])
    args, rng = options.parse_args(), np.random.default_rng(0)
    if args.part == "pooling":
        table = mixed_models(args.trials, rng)
    else:
        rows = []
        for name, study in POWER.items():
            rows.append({"world": name} | power(study, args.trials, rng))
            print(pd.Series(rows[-1]).to_string(), flush=True)
        table = pd.DataFrame(rows)
    print(table.round(2).to_string())
    save(args, f"studies_{args.part}", table)


if __name__ == "__main__":
    main()
