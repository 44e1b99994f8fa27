"""Drawing clips at random: the first round, and further ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from calldensity.arrays import Bools, Ints, Seed
from calldensity.choices import Design
from calldensity.review.census import Census
from calldensity.review.clips import check_budget, clip_table, stack_clips
from calldensity.review.designs import Allotment, curve_allotment, paper_allotment
from calldensity.review.options import Names, as_names, check_choice, scores_of, species_in, species_to_draw
from calldensity.review.origin import Origin
from calldensity.review.review import Review, Round
from calldensity.review.sample import Sample, member_of
from calldensity.scores import Groups, Scores, group_blocks
from calldensity.stats.allocation import first_round, next_round
from calldensity.stats.bins import log_shares, uniform_shares
from calldensity.stats.strata import sample_strata

PAPER_BINS = 4
MAX_BINS = 100


def draw(
    scores: Scores,
    n: int = 200,
    *,
    species: Names = None,
    by: Names = None,
    design: Design = "auto",
    bins: int | None = None,
    rng: Seed = None,
) -> Review:
    """Draw clips to listen to.

    Parameters
    ----------
    scores
        From `read_scores`.
    n
        Clips for each species, in all across the `by` groups. With fewer windows, all are drawn.
    species
        One name, several, or "all". It can be left out for up to ten species.
    by
        The columns that estimates are wanted for, such as "site". Clips are spread over their groups.
    design
        "auto" puts clips where they say most. "log" is the design of Navine et al. (2024): equal numbers
        from bins that hold 1/2, 1/4, ... of the scores, with each group's own bins. "uniform" is the same
        with bins of equal size. In all three, windows under a cut-off are a stratum of their own.
    bins
        The number of bins for "log" and "uniform"; 4 unless told.
    rng
        A seed. The same scores and seed draw the same clips, whatever the order of the rows.

    Examples
    --------
    >>> import calldensity as cd
    >>> scores = cd.read_scores(pd.DataFrame({"score": np.random.default_rng(0).normal(size=1000)}))
    >>> cd.draw(scores, 20, rng=1).sheet().shape
    (20, 6)
    """
    check_choice("design", design, get_args(Design))
    if bins is not None and design == "auto":
        raise ValueError("bins= belongs to the paper's designs: add design='log' or design='uniform'.")
    bins = PAPER_BINS if bins is None else bins
    if bins not in range(1, MAX_BINS + 1):
        raise ValueError(f"bins must be a whole number from 1 to {MAX_BINS}; got {bins!r}.")
    names, by, generator = species_to_draw(scores, species), as_names(by), np.random.default_rng(rng)
    check_budget(n, len(names))
    groups = group_blocks(scores.blocks, by)
    if design != "auto" and len(groups.keys) > n:
        raise ValueError(f"n={n} cannot give each of {len(groups.keys)} groups a clip: use design='auto'.")
    shares = (uniform_shares if design == "uniform" else log_shares)(bins)

    censuses, chance, clips = {}, {}, []
    for name in names:
        census = censuses[name] = Census.take(scores, name, shares, None if design == "auto" else groups)
        windows = census.by_group(groups)
        if design == "auto":
            expected = first_round(census.merge(windows, census.curve_edges).astype(np.int64), n)
            allotment = curve_allotment(census, windows, expected, generator)
        else:
            allotment = paper_allotment(census, windows, n, first=True)
        chance[name] = allotment.chance
        clips.append(_take(scores, name, census, groups, allotment, None, generator))
    return Review(
        blocks=scores.blocks,
        censuses=censuses,
        rounds=(Round(design, by, chance),),
        drawn=stack_clips(clips),
        answers=(),
        window=scores.window,
        origin=Origin(scores.source, None if scores.audio_root is None else str(scores.audio_root)),
        scores=scores,
        _groups={by: groups},
    )


def draw_more(
    review: Review,
    n: int,
    *,
    species: Names = None,
    by: Names = None,
    groups: Sequence[object] | None = None,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Review:
    """The review with n new clips for each species, where they most reduce the uncertainty.

    A review drawn by one of the paper's designs goes on in that design, unless `by` or `groups` is given.

    Parameters
    ----------
    by
        Narrow the estimates of these groups; `[]` for the whole study. By default, as first drawn.
    groups
        Only some of those groups, such as `["north", "south"]`; tuples if `by` has several columns.
    scores
        The scores, if they cannot be found again where the review last saw them.
    """
    names, generator = species_in(review, species), np.random.default_rng(rng)
    check_budget(n, len(names))
    scores, first = scores_of(review, scores), review.rounds[0]
    design = first.design if by is None and groups is None else "auto"
    aim = first.by if by is None else as_names(by)
    samples = [Sample.of(review, name) for name in names]
    spread = tuple(dict.fromkeys(c for sample in samples for c in sample.with_design(aim)))
    spread = spread if design == "auto" else first.by
    strata = review.groups(spread)
    wanted = _wanted(review.groups(aim), groups)[review.groups(aim).codes[member_of(strata)]]

    chance, clips = {}, [review.drawn]
    for sample in samples:
        census = sample.census
        room = census.by_group(strata) - sample.count(strata, sample.random)
        if not (room if design != "auto" else room[wanted]).any():
            continue
        if design == "auto":
            expected = next_round(sample.evidence(strata), n, wanted if aim else None, generator)
            allotment = curve_allotment(census, room, expected, generator)
        else:
            allotment = paper_allotment(census, room, n, first=False)
        chance[sample.species] = allotment.chance
        clips.append(_take(scores, sample.species, census, strata, allotment, sample, generator))
    if not chance:
        where = "" if groups is None else " in these groups"
        raise ValueError(f"Every window of {', '.join(map(repr, names))}{where} has been drawn already.")
    rounds = (*review.rounds, Round(design, spread, chance))
    return replace(review, rounds=rounds, drawn=stack_clips(clips), scores=scores)


def _wanted(groups: Groups, chosen: Sequence[object] | None) -> Bools:
    if chosen is None:
        return np.ones(len(groups.keys), dtype=bool)
    chosen = list(chosen) if is_list_like(chosen) else [chosen]
    if groups.keys.columns.empty or not chosen:
        raise ValueError("groups= names one or more groups of `by`, as in by='site', groups=['north'].")
    keys = [tuple(row) for row in groups.keys.astype(str).to_numpy()]
    wanted = np.zeros(len(keys), dtype=bool)
    for group in chosen:
        key = tuple(map(str, group if isinstance(group, tuple | list) else [group]))
        if key not in keys:
            raise ValueError(f"There is no group {group!r}. They begin: {[', '.join(k) for k in keys[:8]]}.")
        wanted[keys.index(key)] = True
    return wanted


def _take(
    scores: Scores,
    species: str,
    census: Census,
    groups: Groups,
    allotment: Allotment,
    earlier: Sample | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """New clips, shuffled: uniform within each stratum, among the windows not yet in the sample."""
    stratum, take = allotment.stratum.ravel(), allotment.take
    spare: Ints = np.zeros_like(take)
    if earlier is not None:
        # Drawing extra, one for each earlier clip, leaves enough once repeats are thrown out.
        used = np.bincount(stratum, earlier.count(groups, earlier.random).ravel(), len(take))
        spare = np.where(take > 0, used, 0).astype(np.int64)
    part, rank = sample_strata(census.by_group(groups).ravel(), stratum, take + spare, rng)
    group, cell = np.divmod(part, census.cells)
    block, rank = census.find_blocks(groups, group, cell, rank)
    windows = scores.locate(species, census.edges, block, cell, rank)
    round = 1 if earlier is None else len(earlier.review.rounds) + 1
    clips = clip_table(species, block, windows, round=round, random=True)
    keep = np.arange(len(clips))
    if earlier is not None:
        drawn = earlier.review.drawn
        keep = keep[~clips["clip"].isin(drawn.loc[drawn["random"], "clip"]).to_numpy()]
        of = stratum[part[keep]]
        keep = keep[np.arange(len(keep)) - np.searchsorted(of, of) < take[of]]
    return clips.take(rng.permutation(keep))
