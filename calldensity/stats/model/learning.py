"""Priors from fully labelled surveys: the same model is fitted to each, and what they share is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from calldensity.arrays import Floats, Mapper
from calldensity.stats.model.effects import Message
from calldensity.stats.model.priors import Prior, Priors
from calldensity.stats.model.sampling import THOROUGH, approximate
from calldensity.stats.model.survey import Survey

_TIERS = ("species", "site", "group")
_DOUBT = 0.7  # while learning, each survey may revise the spreads further than in an estimate
_START_WORTH = 1.5  # the surveys that the starting priors count for
_FURTHEST = 2.0  # spreads
_ROUNDS = 200


def taught(survey: Survey, priors: Priors, rng: np.random.Generator, each: Mapper) -> tuple[Message, Floats]:
    """What a survey says of each part's intercept, and its (parts, tiers) spreads, NaN where it has none."""
    parts, table = list(survey.table(priors)), survey.table(priors)
    state = approximate(survey, replace(priors, doubt=_DOUBT), THOROUGH, rng, each)[0][1]
    design, (mean, covariance) = state.joint.design, state.joint.survey
    own = [design.span("Intercept", part).start for part in survey.parts]
    if survey.pairs == 1:
        (mean,), (covariance,) = state.joint.branches[0].marginals(state.joint.survey)[0]
        own = list(range(len(mean)))
    # The posterior, with the prior divided out and the effects that were folded into it added back.
    survey_spread = np.array([table[part].survey for part in survey.parts])
    spread = np.array(
        [design.spreads[f"{'group' if survey.pairs == 1 else 'survey'}: {p}"] for p in survey.parts]
    )
    known = np.linalg.inv(covariance[np.ix_(own, own)])
    curvature, axes = np.linalg.eigh((known - np.diag(spread**-2.0)) * np.outer(spread, spread))
    slope = (mean[own] - [table[part].mean for part in survey.parts]) / spread
    # A slope without any curvature would claim a value infinitely far away.
    precision = (
        (axes * np.maximum(curvature, np.abs(slope @ axes) / _FURTHEST)) @ axes.T / np.outer(spread, spread)
    )
    shift = precision @ mean[own] + slope / spread
    blur = np.linalg.inv(np.eye(len(own)) + precision * (spread**2 - survey_spread**2).clip(min=0))
    place = np.eye(len(parts))[:, [parts.index(part) for part in survey.parts]]
    several = len(survey.species) > 1 and survey.site.max() > 0
    spreads = [
        [design.spreads.get(f"{tier}: {part}", np.nan) if several else np.nan for tier in _TIERS]
        for part in parts
    ]
    return Message(place @ blur @ shift, place @ blur @ precision @ place.T), np.array(spreads)


def learn(
    surveys: Sequence[Survey],
    weights: Sequence[float],
    start: Priors,
    rng: np.random.Generator,
    each: Mapper = map,
) -> Mapping[str, Prior]:
    """A table of priors, for surveys that all have context or all have none.

    Each intercept's mean and its spread among surveys are the likeliest under what every survey says of all
    intercepts together. The other spreads are the mean of the surveys' own.
    """
    return from_lessons(
        [taught(survey, start, rng, each) for survey in surveys], weights, surveys[0].table(start)
    )


def from_lessons(
    lessons: Sequence[tuple[Message, Floats]], weights: Sequence[float], start: Mapping[str, Prior]
) -> Mapping[str, Prior]:
    first, weight = np.array(list(start.values())), np.array(weights)
    mean, variance, total = first[:, 0], first[:, 1] ** 2, weight.sum() + _START_WORTH
    for _ in range(_ROUNDS):
        covariances = np.array([np.linalg.inv(own.precision + np.diag(1 / variance)) for own, _ in lessons])
        means = np.array(
            [c @ (own.shift + mean / variance) for c, (own, _) in zip(covariances, lessons, strict=True)]
        )
        mean = (weight @ means + _START_WORTH * first[:, 0]) / total
        squares = weight @ ((means - mean) ** 2 + covariances.diagonal(axis1=1, axis2=2))
        variance = (squares + _START_WORTH * first[:, 1] ** 2) / total
    spreads = np.array([first[:, 2:], *(own for _, own in lessons)])
    counted = np.append(_START_WORTH, weight)[:, None, None] * np.isfinite(spreads)
    spreads = (np.nan_to_num(spreads) * counted).sum(axis=0) / counted.sum(axis=0)
    # A new survey differs from the true mean, which is itself known from few surveys.
    rows = np.column_stack([mean, np.sqrt(variance * (1 + 1 / total)), spreads])
    return {part: Prior(*row.round(2).tolist()) for part, row in zip(start, rows, strict=True)}
