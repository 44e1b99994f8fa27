"""Joining the rounds of two reviews of the same scores.

Rounds that were drawn side by side give a window the same chance as if one had followed the other, so the
second review's simply come after the first's. A round is known by its clips: one that brings none is no news.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.review.options import scores_of
from calldensity.review.state import INSTALMENT, ReviewState, Round, State
from calldensity.scores import Scores
from calldensity.stats.cells import cell_of

_DIFFERENT = "It holds a different review, drawn from other scores or with another seed or settings."


def join_copies(review: State, other: State, scores: Scores | None) -> State:
    """Two states that one review has reached. The answers of both are left for the caller to reconcile."""

    def beginning(state: ReviewState) -> object:
        first = state.drawn[state.drawn["random"] & (state.drawn["round"] == 1)]
        return (
            {name: census.fingerprint for name, census in state.censuses.items()},
            (state.rounds[0].design, state.rounds[0].by, len(state.blocks)),
            set(zip(first["clip"], first["block"], strict=True)),
        )

    other_features = review.features and other.features and not review.features.agree(other.features.by_block)
    if beginning(review) != beginning(other) or other_features:
        raise ValueError(_DIFFERENT)
    earlier, later = sorted([other, review], key=lambda state: len(state.rounds))
    return join(later, earlier, scores)


def join(review: State, other: ReviewState, scores: Scores | None) -> State:
    """`review` with the rounds and covariates that only `other` has. Their blocks must be the same."""
    brought = _standing(other) > _standing(review).reindex(other.drawn["clip"], fill_value=-1).to_numpy()
    numbers = np.unique(other.drawn["round"].to_numpy()[brought]).tolist()
    used = {name for number in numbers for name in other.rounds[number - 1].by}
    extra = other.blocks.columns.difference(review.blocks.columns, sort=False)
    extra = extra[[name in used or not str(name).startswith(INSTALMENT) for name in extra]]
    joined = replace(review, blocks=pd.concat([review.blocks, other.blocks[extra]], axis="columns"))
    if not numbers:
        return joined
    if review.times is not None and other.times is not None:
        joined = replace(joined, saved_times=review.times.combine_first(other.times))
    joined = _on_cells_of(joined, other)
    other = _on_cells_of(other, joined)
    for number in numbers:
        round, clips = other.rounds[number - 1], other.drawn[other.drawn["round"] == number]
        if not np.array_equal(joined.groups(round.by).codes, other.groups(round.by).codes):
            raise ValueError(_DIFFERENT)
        round = _as_drawn_next(round, clips, replace(other, rounds=other.rounds[: number - 1]), joined)
        joined = joined.with_clips(round, [clips.assign(round=len(joined.rounds) + 1)])
    ours, theirs = review.surroundings, other.surroundings
    if ours and theirs and ours.lessons is None and theirs.lessons is None and ours.counts_as(theirs):
        kind = pd.Series(np.append(ours.clip_kind, theirs.clip_kind))
        kind = kind.groupby(np.append(review.drawn["clip"], other.drawn["clip"])).first()
        return replace(
            joined, surroundings=replace(ours, clip_kind=np.asarray(kind[joined.drawn["clip"]], np.int64))
        )
    if not (ours or theirs):
        return joined
    # Features teach each copy something else, so the context is counted again, from the answers of both.
    taught = replace(joined, answers=(*review.answers, *other.answers), surroundings=ours or theirs)
    taught = replace(taught, features=review.features or other.features)
    return replace(taught.surrounded(scores_of(review, scores)), answers=review.answers)


def _standing(review: ReviewState) -> "pd.Series[int]":
    """By clip: 2 in the random sample, 1 if chosen in another known way, and else 0."""
    rank: Ints = review.drawn["random"].to_numpy(np.int64) + review.choice_known()
    return pd.Series(rank, review.drawn["clip"])


def _on_cells_of(review: State, other: ReviewState) -> State:
    """The review with its chances in the other's score cells, where those are finer."""
    finer = {}
    for name, census in review.censuses.items():
        theirs = other.censuses[name]
        if not np.isin(theirs.edges, census.edges).all():
            if not np.isin(census.edges, theirs.edges).all():
                raise ValueError(_DIFFERENT)
            finer[name] = replace(census, edges=theirs.edges, listed=theirs.listed)
    cells = {name: census.bin_of_cell(review.censuses[name].edges) for name, census in finer.items()}
    rounds = (
        replace(
            round, chance={name: one[:, cells.get(name, slice(None))] for name, one in round.chance.items()}
        )
        for round in review.rounds
    )
    return replace(review, censuses={**review.censuses, **finer}, rounds=tuple(rounds))


def _as_drawn_next(round: Round, clips: pd.DataFrame, there: ReviewState, here: ReviewState) -> Round:
    """With one seed, two copies land on the same windows more often than by chance, and so draw fewer."""
    chance, sample = dict(round.chance), here.drawn["clip"][here.drawn["random"]]
    for name, own in clips[clips["random"]].groupby("species"):
        name = str(name)
        where = own["block"].to_numpy(), cell_of(own["score"].to_numpy(), here.censuses[name].edges)
        free, was_free = (1 - state.inclusion(name, *where) for state in (here, there))
        expected, new = (free / was_free.clip(min=1e-9)).clip(max=1).sum(), (~own["clip"].isin(sample)).sum()
        if new < expected:
            chance[name] = chance[name] * new / expected
    return replace(round, chance=chance)
