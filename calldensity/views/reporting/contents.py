"""The report's tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.estimates.display import figure, percent, spans
from calldensity.estimates.result import Estimate


def whole_study(estimate: Estimate) -> Estimate | None:
    """The groups added up, draw by draw. Only the default method fits them as parts of one whole."""
    question = estimate.question
    if not question.modelled or question.average_over:
        return None
    if not estimate.by:
        return estimate
    fits, tallies = {}, {}
    for name, fit in estimate.fits.items():
        tally = estimate.tallies[name]
        fits[name] = fit.combined(np.zeros(len(estimate.keys), np.int64), tally.windows)
        counts = ("windows", "yes", "no", "unsure", "picked_yes", "picked")
        tallies[name] = replace(
            tally, **{count: getattr(tally, count).sum(keepdims=True) for count in counts}
        )
    keys = pd.DataFrame(index=[0])
    return replace(estimate, question=replace(question, by=()), keys=keys, fits=fits, tallies=tallies)


def study_table(study: Estimate) -> pd.DataFrame:
    tidy, table = study.tidy(), pd.DataFrame({"species": list(study.fits)})
    for term, name in (("density", "density"), ("roc_auc", "classifier's ROC-AUC")):
        rows = tidy[tidy["term"] == term]
        ends = zip(rows["estimate"], spans(rows["conf_low"], rows["conf_high"]), strict=True)
        table[f"{name} ({percent(study.level)} interval)"] = [
            "unknown" if np.isnan(point) else f"{figure(point)} ({span})" for point, span in ends
        ]
    return table


def checks_table(estimate: Estimate) -> pd.DataFrame | None:
    if not estimate.question.modelled:
        return None
    checks = estimate.checks()
    means = zip(checks["weighted_mean"], checks["weighted_mean_error"], strict=True)
    return pd.DataFrame(
        {
            "species": checks["species"],
            "weighted mean of the labels": [f"{figure(mean)} ± {figure(error)}" for mean, error in means],
            "model agrees": np.where(checks["agrees"], "yes", "NO"),
            "effective draws": [f"{draws:,.0f}" for draws in checks["effective_draws"]],
            "action taken": checks["action"].replace("", "none needed"),
        }
    )


def effort_table(estimate: Estimate) -> pd.DataFrame:
    """Each group's recordings, dates and windows, and how its random clips were answered."""
    recorded: dict[str, object] = {}
    if (review := estimate.review) is not None:
        blocks = review.blocks.groupby(review.groups(estimate.by).codes)
        recorded["recordings"] = blocks["file"].nunique().to_numpy()
        if "time" in review.blocks:
            for name, times in (("from", blocks["time"].min()), ("to", blocks["time"].max())):
                recorded[name] = times.dt.strftime("%Y-%m-%d").fillna("").to_numpy()
    parts = []
    for species, tally in estimate.tallies.items():
        counts = {name: getattr(tally, name) for name in ["windows"] * bool(review) + ["yes", "no", "unsure"]}
        keys = estimate.keys.astype(str).assign(species=species)[["species", *estimate.by]]
        parts.append(pd.concat([keys, pd.DataFrame(recorded | counts)], axis="columns"))
    table = pd.concat(parts).map(lambda cell: cell if isinstance(cell, str) else f"{cell:,}")
    return table if len(parts) > 1 else table.iloc[:, 1:]


def call(estimate: Estimate) -> str:
    """The options behind the estimate, as Python."""
    question = estimate.question
    options: dict[str, object] = {"by": list(question.by), "average_over": list(question.average_over)}
    if estimate.review is not None:
        options["species"] = list(estimate.fits) if len(estimate.fits) < len(estimate.review.species) else []
        options["method"] = question.method
    options |= {"prior": None if question.modelled else question.prior, "level": estimate.level}
    start = "estimate(review" if estimate.review else "estimate_from_counts(yes, no, weights"
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    return f"calldensity.{start}{given}{'' if estimate.seed is None else f', rng={estimate.seed}'})"
