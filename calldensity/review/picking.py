"""Clips that are picked, not drawn at random. They can prove presence, but never set a rate."""

from dataclasses import replace

import numpy as np

from calldensity.arrays import Seed
from calldensity.review.clips import check_budget, clip_table, stack_clips
from calldensity.review.options import Names, as_names, scores_of, species_in
from calldensity.review.review import Review, Round
from calldensity.scores import Scores


def draw_top(
    review: Review,
    k: int = 5,
    *,
    species: Names = None,
    by: Names = None,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Review:
    """The review with each group's k highest-scoring windows added, to confirm a rare presence.

    A yes among them proves that the species is in its group. They never count as a random sample.

    Parameters
    ----------
    by
        The groups, such as "site"; `[]` for the whole study. By default, as first drawn.
    scores
        The scores, if they cannot be found again where the review last saw them.
    """
    names, generator = species_in(review, species), np.random.default_rng(rng)
    by = review.rounds[0].by if by is None else as_names(by)
    groups = review.groups(by)
    check_budget(k, len(names) * len(groups.keys), "k")
    scores = scores_of(review, scores)
    clips = [review.drawn]
    for name in names:
        top = scores.top(name, groups.codes, k)
        top = top.take(generator.permutation(len(top)))
        clips.append(
            clip_table(name, top["block"].to_numpy(), top, round=len(review.rounds) + 1, random=False)
        )
    rounds = (*review.rounds, Round("top", by, {}))
    return replace(review, rounds=rounds, drawn=stack_clips(clips), scores=scores)
