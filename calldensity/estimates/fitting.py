"""From a review and a question to each species' fit, by whichever method is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from calldensity.arrays import Floats
from calldensity.estimates.fits import Fit, Request
from calldensity.estimates.models import fit_by_model
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.answering import answered_community, answered_part
from calldensity.review.evidence import Evidence
from calldensity.review.labels import Label
from calldensity.review.review import Review


def fitted(
    review: Review, question: Request, names: Sequence[str], seed: int
) -> tuple[dict[str, Fit], Mapping[str, Evidence], Callable[[Sequence[str], Label], dict[str, Floats]]]:
    """The fits, the clips that they rest on, and what gives the densities with unsure clips settled."""
    context, generator = question.method == "community", np.random.default_rng(seed)
    alone = [] if context and review.on_budget else names  # these need answers of their own
    samples = {name: answered_part(review, name) for name in alone}
    samples = answered_community(review) if context else samples
    seeds = {name: int(generator.integers(2**63)) for name in names}
    return _fit(question, samples, seeds), samples, partial(_refit, question, samples, seeds)


def _refit(
    question: Request,
    samples: Mapping[str, Evidence],
    seeds: Mapping[str, int],
    species: Sequence[str],
    unsure: Label,
) -> dict[str, Floats]:
    settled = {name: sample.with_unsure_as(unsure) for name, sample in samples.items()}
    if question.modelled:  # one seed serves all species
        seeds = dict.fromkeys(species, next(iter(seeds.values())))
    fits = _fit(question, settled, {name: seeds[name] for name in species})
    return {name: fit.density for name, fit in fits.items()}


def _fit(question: Request, samples: Mapping[str, Evidence], seeds: Mapping[str, int]) -> dict[str, Fit]:
    """The fits of the species that have a seed."""
    by, rngs = (*question.by, *question.average_over), {n: np.random.default_rng(s) for n, s in seeds.items()}
    if question.modelled:
        fits = fit_by_model(question, samples, list(rngs), next(iter(rngs.values())))
    else:
        fits = {
            name: fit_by_paper(samples[name], by, question.method, question.prior, rng, question.draws or 0)
            for name, rng in rngs.items()
        }
    if not question.average_over:
        return fits
    return {name: _average(question, samples[name], fit, rngs[name]) for name, fit in fits.items()}


def _average(question: Request, sample: Evidence, fit: Fit, rng: np.random.Generator) -> Fit:
    if question.method == "beta" and not question.by:
        study = fit_by_paper(sample, (), question.method, question.prior, rng, question.draws or 0)
        fit = replace(fit, auc=study.auc, auc_draws=study.auc_draws[: len(fit.draws)])
    review, over = sample.review, question.average_over
    member = review.groups((*question.by, *over)).member
    part_of, notes = review.groups(question.by).codes[member], fit.notes
    # Levels that belong to one group each, like sites within a treatment, are not meant to match.
    groups_per_level = np.bincount(review.groups(over).codes[member])
    if groups_per_level.max() > 1 and groups_per_level.min() <= part_of.max():
        notes += (
            f"Not every group has every {' and '.join(over)}, and each is averaged over its "
            "own. To compare like with like, filter the scores to what they share before drawing.",
        )
    return replace(fit.combined(part_of, np.ones(len(part_of))), notes=notes)
