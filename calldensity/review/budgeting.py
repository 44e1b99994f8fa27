"""Rounds of listening on one budget for all species."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.clips import MAX_CLIPS, clip_table, stack_clips
from calldensity.review.evidence import Community, member_of
from calldensity.review.review import Review, Round
from calldensity.review.surroundings import Detections
from calldensity.scores import Effort, Groups, Scores, position_of, window_at
from calldensity.stats.allocation import fill, round_randomly
from calldensity.stats.community import fit_community
from calldensity.stats.community.budget import CHECKLIST, Spending, spend
from calldensity.stats.community.fit import BRIEF
from calldensity.stats.strata import sample_strata
from calldensity.workers import progress_bar


def budget_round(
    review: Review,
    scores: Scores,
    budget: int,
    species: Sequence[str],
    by: tuple[str, ...],
    wanted: Bools,
    rng: np.random.Generator,
) -> Review:
    """The review with clips that cost at most `budget` answers, in the `wanted` groups of `by`."""
    with progress_bar("Choosing clips", BRIEF.turns + len(species) + 2) as bar:
        detections, review = review.detections(scores), review.surrounded(scores)
        groups, evidence = review.groups(by), Community.of(review, by)
        bar.update()
        fit = fit_community(evidence.counted, evidence.layout, BRIEF, rng, bar.update)
        aim = np.where(wanted, np.arange(len(wanted)), -1)[groups.codes[member_of(evidence.groups)]]
        spending = spend(fit, evidence.counted, [review.species.index(s) for s in species], aim, budget, rng)
        del fit
        bar.update()
        effort, cost = detections.effort, min(len(species), CHECKLIST)
        sizes = np.bincount(groups.codes[effort.block], effort.size, len(wanted)).astype(np.int64) * wanted
        if budget >= cost * sizes.sum():
            spending = Spending({}, np.empty(0, np.int64), int(sizes.sum()))
        _check_size(review, spending, len(species))
        random, chance = _random_windows(effort, groups, sizes, spending.random, rng)
        earlier = detections.positions(review.drawn)
        asked, times = np.unique(earlier, return_counts=True)
        full = np.append(random, asked[times >= len(species)])
        checklists = _pick(*_windows_in(effort, spending.checklists), spending.checklists, full, rng)
        parts, number = [], len(review.rounds) + 1
        for name in species:
            own = np.concatenate([earlier[review.rows_of(name)], random, checklists])
            singles = _singles(detections, name, spending.singles.get(review.species.index(name)), own, rng)
            position = np.concatenate([random, checklists, singles])
            windows = scores.at(name, *window_at(position))
            clips = clip_table(name, windows["block"].to_numpy(), windows, round=number, random=False)
            clips["random"] = np.arange(len(clips)) < len(random)
            parts.append(clips.take(rng.permutation(len(clips))))
            bar.update()
    drawn = stack_clips([review.drawn, *parts])
    if len(drawn) == len(review.drawn):
        raise ValueError("Every window that could be asked about has been drawn already.")
    chances = {
        name: np.broadcast_to(chance[:, None], (len(chance), review.censuses[name].cells))
        for name in species
        if chance.any()
    }
    rounds = (*review.rounds, Round("budget", by, chances))
    return replace(review, rounds=rounds, drawn=drawn, surroundings=detections.surroundings(drawn))


def _check_size(review: Review, spending: Spending, species: int) -> None:
    rows = len(review.drawn) + (spending.random + len(spending.checklists)) * species
    if rows > MAX_CLIPS:
        raise ValueError(
            f"With {species} species to each checklist, the review would have {rows:,} rows, more than the "
            f"{MAX_CLIPS:,} that it can hold. Lower the budget, or name fewer species."
        )


def _random_windows(
    effort: Effort, groups: Groups, sizes: Ints, clips: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Positions drawn at random, by the square root of each group's size, and the chance in each group."""
    expected = fill(np.sqrt(sizes), sizes, clips)
    take = round_randomly(expected[:, None], rng)[:, 0]
    span, rank = sample_strata(effort.size, groups.codes[effort.block], take, rng)
    return position_of(effort.recording[span], effort.first[span] + rank), expected / sizes.clip(min=1)


def _windows_in(effort: Effort, blocks: Ints) -> tuple[Ints, Ints]:
    """The position and block of every window in some blocks."""
    span = np.flatnonzero(np.isin(effort.block, blocks))
    size = effort.size[span]
    first = position_of(effort.recording[span], effort.first[span]) - (size.cumsum() - size)
    return np.repeat(first, size) + np.arange(size.sum()), np.repeat(effort.block[span], size)


def _singles(
    detections: Detections,
    species: str,
    wanted: tuple[Ints, Ints] | None,
    taken: Ints,
    rng: np.random.Generator,
) -> Ints:
    """The positions of windows of the wanted blocks and kinds."""
    if wanted is None or not len(wanted[0]):
        return np.empty(0, np.int64)
    position, block = _windows_in(detections.effort, wanted[0])
    kind = detections.kind(
        species, position, detections.scores.at(species, *window_at(position))["score"].to_numpy()
    )
    return _pick(position, block << 16 | kind, wanted[0] << 16 | wanted[1], taken, rng)


def _pick(position: Ints, key: Ints, wanted: Ints, taken: Ints, rng: np.random.Generator) -> Ints:
    """For each wanted key, a different one of the positions that have it, while any is not yet taken."""
    free = rng.permutation(np.flatnonzero(np.isin(key, wanted) & ~np.isin(position, taken)))
    turn = pd.Series(key[free]).groupby(key[free]).cumcount().to_numpy()
    keys, counts = np.unique(wanted, return_counts=True)
    return np.asarray(position[free[turn < counts[np.searchsorted(keys, key[free])]]])
