"""Priors for the default model, learned from surveys in which every call is annotated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.annotations import Annotations, match_recordings, overlaps
from calldensity.arrays import Seed
from calldensity.display import plural
from calldensity.review.drawing import undrawn
from calldensity.review.surroundings import Detections
from calldensity.scores import Scores, folded, position_of
from calldensity.simulations.datasets import every_window
from calldensity.stats.cells import cell_of
from calldensity.stats.model import terms
from calldensity.stats.model.learning import learn
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.survey import Survey
from calldensity.workers import repeatable, side_by_side

# Labels are read of so many blocks of all species, and of so many windows of one species' score level. More
# would only teach the model's own misfit.
_MOST_BLOCKS, _MOST_OF_A_LEVEL = 15_000, 300


@repeatable()
def learn_priors(
    surveys: Sequence[tuple[Scores, Annotations]],
    *,
    weights: Sequence[float] | None = None,
    start: Priors | None = None,
    rng: Seed = None,
) -> Priors:
    """Fit the default model to fully annotated surveys, and return what they share as priors for a new one.

    Do not include the survey that is then estimated: its labels would count twice.

    Parameters
    ----------
    surveys
        Pairs from `read_scores` and `read_annotations`. Every scored recording must have been gone through,
        and one without an annotation counts as silent. The species are those of the scores that the
        annotations name.
    weights
        How many surveys each counts for; 1 unless told.
    start
        The priors to build on, which count for one and a half surveys. By default the learned ones.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    Priors
        For `estimate`.
    """
    start, generator = start or Priors(), np.random.default_rng(rng)
    weights = [1.0] * len(surveys) if weights is None else list(weights)
    if not surveys or len(weights) != len(surveys) or not all(0 < weight < np.inf for weight in weights):
        raise ValueError("Give one or more pairs of scores and annotations, and a positive weight for each.")
    sides = zip(*(fully_heard(*survey, generator) for survey in surveys), strict=True)
    with_context, without = (learn(side, weights, start, generator, side_by_side) for side in sides)
    source = f"learned from {plural(len(surveys), 'annotated survey')}, on top of those {start.source}"
    return replace(start, source=source, with_context=with_context, without_context=without)


def fully_heard(scores: Scores, annotations: Annotations, rng: np.random.Generator) -> tuple[Survey, Survey]:
    """A survey with every window answered: with context, and without."""
    calls = annotations.calls.assign(species=annotations.calls["species"].map(folded))
    files = match_recordings(annotations.recordings, [str(file) for file in scores.blocks["file"].unique()])
    names = [name for name in scores.species if folded(name) in set(calls["species"])]
    if not names or not files:
        raise ValueError("The annotations name none of the scores' species, or none of their recordings.")
    calls, review = calls.assign(file=calls["file"].map(files)).dropna(subset="file"), undrawn(scores, names)
    groups = review.groups(["site"] if "site" in review.blocks else [])
    detections = Detections(scores, names)
    surroundings = detections.surroundings(review.drawn)
    counted, plain = [], []
    for name, census in review.censuses.items():
        windows = every_window(scores, name)
        said = np.where(
            overlaps(windows, calls[calls["species"] == folded(name)]), terms.CERTAIN, -terms.CERTAIN
        )
        recording, number = scores.number(windows["file"], windows["start"])
        block, score = scores.effort().block_of(recording, number), windows["score"].to_numpy()
        level = cell_of(score, census.curve_edges)
        answers = terms.Answers(groups.codes[block], level, said[:, None], np.ones(len(said)))
        order = rng.permutation(len(level))
        turn = pd.Series(order).groupby([answers.block[order], level[order]]).cumcount().to_numpy()
        sizes = census.on_curve(census.by_group(groups))
        some = order[turn < max(_MOST_OF_A_LEVEL // len(sizes), 5)]
        plain.append(terms.without_context(sizes, terms.Answers._make(column[some] for column in answers)))
        read = (rng.random(len(census.windows)) * len(census.windows) * len(names) < _MOST_BLOCKS)[block]
        answers = answers._replace(
            block=block, kind=detections.kind(name, position_of(recording, number), score)
        )
        answers = terms.Answers._make(column[read] for column in answers)
        counted.append(terms.Counted(census.windows, *surroundings.kinds[name], answers))
    site = np.arange(len(groups.keys))
    species = terms.with_context(counted, groups.codes, surroundings.strength())
    return Survey(species, site), Survey(plain, site)
