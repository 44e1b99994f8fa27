"""What a regression says of its data and its model."""

from importlib.metadata import version

import numpy as np

from calldensity.bayes.counts import Counts
from calldensity.bayes.groups import Grouping
from calldensity.bayes.priors import Priors
from calldensity.estimates.display import plural
from calldensity.review.sample import Sample

_FEW_CALLS, _FEW_LEVELS = 10, 5


def describe_review(sample: Sample) -> str:
    length = f"{sample.review.window:g} s " if np.isfinite(sample.review.window) else ""
    yes, no, unsure = ((sample.label[sample.random] == label).sum() for label in ("yes", "no", "unsure"))
    return (
        f"Call density is the share of analysed {length}windows that hold some part of a call. "
        f"Of {sample.census.counts.sum():,} windows, {yes + no + unsure:,} drawn at random "
        f"were heard: {yes:,} yes, {no:,} no and {unsure:,} unsure."
    )


def describe_regression(grouping: Grouping, counts: Counts, priors: Priors) -> str:
    groups, cells = counts.windows.shape
    sentences = [
        f"Logit(density) followed the formula in {plural(groups, 'group')} of recordings. Each group's "
        f"counts in {cells} score cells were an overdispersed mixture of calls and non-calls, whose scores "
        "could each shift with the group and the covariates, and each answer followed the chance of a call "
        f"in its group and cell (calldensity {version('calldensity')})."
    ]
    if grouping.terms:
        sentences.append(f"The random intercepts were {', '.join(term.name for term in grouping.terms)}.")
    own = "".join(f", Normal({mean:g}, {sd:g}) for {name}" for name, (mean, sd) in priors.effects.items())
    sentences.append(
        f"Priors were Normal({priors.intercept[0]:g}, {priors.intercept[1]:g}) for logit(density) at the "
        f"covariates' means{own}, Normal(0, {priors.effect:g}) for {'other ' * bool(own)}standardised "
        f"effects, and log-normal with median {priors.spread:g} for standard deviations."
    )
    if (counts.label == "unsure").any():
        sentences.append(
            "Draws were pooled from fits that read the unsure clips as no, as yes and as half of each."
        )
    return " ".join(sentences)


def describe_per_bin(prior: float) -> str:
    return (
        f"Each score bin's call rate had a Beta({prior:g}, {prior:g}) prior, as in Navine et al. (2024), and "
        f"unsure clips were left out (calldensity {version('calldensity')})."
    )


def review_cautions(sample: Sample) -> list[str]:
    notes = []
    if waiting := int((sample.label == "").sum()):
        notes.append(f"{plural(waiting, 'clip')} not yet heard: left out, not counted as no.")
    if picked := int((~sample.random & (sample.label != "")).sum()):
        notes.append(
            f"{plural(picked, 'clip')} not drawn at random: no sample, so no part of the coefficients."
        )
    if (yes := int((sample.label[sample.random] == "yes").sum())) < _FEW_CALLS:
        notes.append(
            f"The fit rests on {plural(yes, 'clip')} answered yes, and so mostly on its priors. Draw more."
        )
    return notes


def design_cautions(grouping: Grouping, has_covariates: bool) -> list[str]:
    notes = []
    if grouping.added:
        added = " + ".join(f"(1 | {name})" for name in grouping.added)
        notes.append(
            f"{added} was added to the formula: windows that share such a column are not independent."
        )
    if grouping.uneven:
        notes.append(
            f"The answered clips bunch by {' and '.join(grouping.uneven)}, as on a sheet that was sorted "
            "and not finished. The model lets the parts that nobody reached differ from the rest."
        )
    if has_covariates and not grouping.terms:
        notes.append(
            "Nothing is replicated, so the effects describe these recordings, not other places or times. To "
            "generalise, name what was repeated, as in (1 | site) or (1 | date)."
        )
    for term in grouping.terms:
        if len(term.levels) < _FEW_LEVELS:
            notes.append(f"With {len(term.levels)} levels, sd({term.name}) comes mostly from its prior.")
    return notes
