"""What a regression says of itself: its methods, and its cautions."""

from collections.abc import Mapping
from importlib.metadata import version

import numpy as np

from calldensity.bayes.model import Model
from calldensity.bayes.record import COMMUNITY, About
from calldensity.display import plural, some_of
from calldensity.estimates.fits import Tally
from calldensity.estimates.wording import review_sentences, waiting_caution
from calldensity.review.review import Review

_FEW_CALLS, _FEW_LEVELS, _FEW_SPECIES = 10, 5, 5


def about(
    review: Review, tallies: Mapping[str, Tally], formula: str, method: str, level: float, described: str
) -> About:
    """With the cautions that the answers call for, whatever was fitted to them."""
    notes, heard = waiting_caution(tallies), {name: int(tally.heard.sum()) for name, tally in tallies.items()}
    if (yes := sum(heard.values())) < _FEW_CALLS:
        notes.append(
            f"The fit rests on {plural(yes, 'clip')} answered yes, and so mostly on its priors. Draw more."
        )
    elif silent := [name for name, count in heard.items() if not count]:
        names = some_of(silent)
        notes.append(f"No clip was answered yes for {names}. Their effects are borrowed from the community.")
    if 1 < len(tallies) < _FEW_SPECIES:
        notes.append(f"With {len(tallies)} species, how much they differ comes mostly from its prior.")
    text = " ".join([*review_sentences(review, tallies, method == "regression"), described])
    name = COMMUNITY if len(tallies) > 1 else next(iter(tallies))
    return About(name, formula, method, level, float(review.window), text, notes)


def describe_regression(model: Model, nuts: bool) -> str:
    priors, grouping, survey = model.modelled.priors, model.grouping, model.modelled.survey
    unit = "recordings and their windows" if survey.has_context else "windows"
    sentences = [
        f"The scores and answers of {plural(len(grouping.keys), 'group')} of recordings were fitted with a "
        f"hierarchical Bayesian model of {unit}, with missed calls and false detections (calldensity "
        f"{version('calldensity')}). The formula {grouping.formula.text} acted on "
        f"{'presence, on ' * model.absence}calling, and on the scores of calls and of noise. Effects on "
        f"calling are in log-odds of call density{', where the species is present' * model.absence}."
    ]
    if references := grouping.matrix.references():
        levels = " and ".join(f"{level} for {name}" for name, level in references.items())
        sentences.append(f"The reference level was {levels}.")
    if grouping.formula.first_year:
        sentences.append(f"Years were counted from {grouping.formula.first_year}.")
    if terms := grouping.terms:
        kind = "terms" if any(np.ndim(term.value) for term in terms) else "intercepts"
        sentences.append(f"The random {kind} were {', '.join(term.name for term in terms)}.")
    if model.several:
        sentences.append("Each species' coefficients were normal around the community's.")
    if grouping.formula.covariates:
        own = "".join(f", Normal({mean:g}, {sd:g}) for {name}" for name, (mean, sd) in priors.effects.items())
        presence = f" and Normal(0, {priors.presence_effect:g}) on presence" * model.absence
        among = f", and their standard deviations among species had a median of {priors.species_spread:g}"
        sentences.append(
            f"Standardised effects had Normal(0, {priors.effect:g}) priors on calling{presence}{own}"
            f"{among * model.several}."
        )
    spread = f" Random terms' standard deviations had a median of {priors.spread}." if priors.spread else ""
    sentences.append(
        f"The {'other ' * bool(grouping.formula.covariates)}priors were {priors.source}.{spread}"
    )
    if not nuts:
        sentences.append("The posterior was found by expectation propagation.")
    elif any((sample.label == "unsure").any() or sample.rates is not None for sample in model.samples):
        sentences.append("Answers in doubt had their middle reading.")
    return " ".join(sentences)


def design_cautions(model: Model) -> list[str]:
    notes, grouping, uneven = [], model.grouping, model.modelled.uneven
    if unused := sum(int(((sample.label != "") & ~model.taught(sample)).sum()) for sample in model.samples):
        notes.append(f"{plural(unused, 'clip')} from elsewhere: no sample, so no part of the coefficients.")
    if grouping.added:
        added = " + ".join(f"(1 | {name})" for name in grouping.added)
        notes.append(
            f"{added} was added to the formula: windows that share such a column are not independent."
        )
    if uneven:
        notes.append(
            f"The answered clips bunch by {' and '.join(uneven)}, as on a sheet that was sorted "
            "and not finished. The model lets the parts that nobody reached differ from the rest."
        )
    if grouping.formula.covariates and grouping.saturated:
        notes.append(
            "Nothing is replicated, so the effects describe these recordings, not other places or times. To "
            "generalise, name what was repeated, as in (1 | site) or (1 | date)."
        )
    year = grouping.formula.year
    if (
        year in grouping.matrix.terms
        and (year,) not in grouping.formula.random
        and grouping.keys[year].nunique() > 2
    ):
        notes.append(
            "Good and bad years that all sites share count as trend here. To ask whether the trend is more "
            f"than those, add (1 | {year})."
        )
    for term in grouping.terms:
        if len(term.levels) < _FEW_LEVELS:
            notes.append(f"With {len(term.levels)} levels, sd({term.name}) comes mostly from its prior.")
    return notes
