"""Drawing clips: the first round, further ones, and top and borderline scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from calldensity.advice import option
from calldensity.arrays import Bools, Floats, Ints, Seed
from calldensity.choices import DesignName, Names, as_names, check_choice, check_whole
from calldensity.review.answering import answered_community, answered_part
from calldensity.review.budgeting import Guide, aimed_at, budget_round, dates_round
from calldensity.review.census import Census
from calldensity.review.clips import check_budget, clip_table, no_clips
from calldensity.review.evidence import Evidence
from calldensity.review.options import scores_of, species_in, species_to_draw
from calldensity.review.origin import Origin
from calldensity.review.review import Review
from calldensity.review.state import Round
from calldensity.review.surroundings import shows_context
from calldensity.scores import Groups, Scores, group_blocks
from calldensity.stats.cells import log_shares, uniform_shares
from calldensity.stats.strata import (
    borderline_range,
    equal_shares,
    first_round,
    next_round,
    round_randomly,
    sample_strata,
    spread_evenly,
)
from calldensity.workers import progress_bar, repeatable

CLIPS = 200
PAPER_BINS = 4
MAX_BINS = 100


@dataclass(frozen=True)
class Allotment:
    """Clips to take from each stratum. `stratum` and `chance` are (groups, cells)."""

    stratum: Ints
    take: Ints
    chance: Floats


@repeatable()
def draw(
    scores: Scores,
    n: int | None = None,
    *,
    budget: int | None = None,
    species: Names = None,
    by: Names = None,
    design: DesignName = "auto",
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
        200 unless this or `budget` is given.
    budget
        Answers in all, shared among the species and groups: the design for a survey of which species are
        where. Some windows are asked about every species, and cost three answers. The clips go furthest if
        a quarter of the listening is spent here, and the rest in rounds of `draw_more`.
    species
        One name, several, or "all". It can be left out for up to ten species, or with `budget`.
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

    Returns
    -------
    Review
        The clips, unanswered. `save` it, then `listen` or fill in its `sheet`.

    Examples
    --------
    >>> import calldensity as cd
    >>> scores = cd.read_scores(pd.DataFrame({"score": np.random.default_rng(0).normal(size=1000)}))
    >>> cd.draw(scores, 20, rng=1).sheet().shape
    (20, 6)
    """
    check_choice("design", design, get_args(DesignName))
    if bins is not None and design == "auto":
        raise ValueError(
            f"{option('bins')} belongs to the paper's designs: add {option(design='log')} or "
            f"{option(design='uniform')}."
        )
    bins = PAPER_BINS if bins is None else bins
    check_whole(1, MAX_BINS, bins=bins)
    if budget is not None and design != "auto":
        raise ValueError(
            f"{option(design=design)} takes {option('n')}, the clips for each species, in place of "
            f"{option('budget')}."
        )
    names = species_to_draw(scores, species if budget is None else as_names(species) or "all")
    by, generator = as_names(by), np.random.default_rng(rng)
    n = _check_size(CLIPS if n is None and budget is None else n, budget, len(names))
    groups = group_blocks(scores.blocks, by)
    if design != "auto" and len(groups.keys) > n:
        raise ValueError(
            f"{option(n=n)} cannot give each of {len(groups.keys)} groups a clip: use "
            f"{option(design='auto')}."
        )
    shares = (uniform_shares if design == "uniform" else log_shares)(bins)

    review = undrawn(scores, names, shares, None if design == "auto" else groups)
    if budget is not None:
        return budget_round(review, scores, budget, names, by, _wanted(groups, None), generator)
    if design == "auto" and (scores.features is not None or shows_context(scores)):
        review = review.surrounded(scores)
    return _random_round(review, scores, n, names, design, by, _wanted(groups, None), generator)


def undrawn(
    scores: Scores, names: Sequence[str], shares: Floats | None = None, binned: Groups | None = None
) -> Review:
    """A review with no round yet. `shares` and `binned` are as in `Census.take`."""
    shares = log_shares(PAPER_BINS) if shares is None else shares
    censuses: dict[str, Census] = {}
    with progress_bar("Counting scores", len(names)) as bar:
        for name in names:
            like = censuses.get(names[0])
            censuses[name] = Census.take(scores, name, shares, binned, like)
            bar.update()
    audio = None if scores.audio_root is None else str(scores.audio_root)
    origin = Origin(
        scores.source, audio, notes=scores.notes, classifier=scores.classifier, scientific=scores.scientific
    )
    return Review(scores.blocks, censuses, (), no_clips(), (), scores.window, origin, scores, scores.hop)


@repeatable()
def draw_more(
    review: Review,
    n: int | None = None,
    *,
    budget: int | None = None,
    species: Names = None,
    by: Names = None,
    groups: Sequence[object] | None = None,
    aim: str | None = None,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Review:
    """The review with new clips, where they most reduce the uncertainty.

    A review drawn by one of the paper's designs goes on in that design, unless `by` or `groups` is given.

    Parameters
    ----------
    review
        From `draw` or `load_review`.
    n
        New clips for each species.
    budget
        In place of `n`: answers in all, shared among the species and groups by all the answers so far.
    species
        Only some of the review's species.
    by
        Narrow the estimates of these groups; `[]` for the whole study. By default, as first drawn.
    groups
        Only some of those groups, such as `["north", "south"]`; tuples if `by` has several columns.
    aim
        What the round is for, if not both to confirm species and to measure them: "presence"; "density";
        "dates", each group's first and last calls of a season; or the effects of a formula's columns, as in
        "~ habitat + elevation".
    scores
        The scores, if they cannot be found again where the review last saw them.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    Review
        A new one, with the old clips and answers too. Save it to the same folder.
    """
    names, generator = species_in(review, species), np.random.default_rng(rng)
    n = _check_size(n, budget, len(names))
    scores, first = scores_of(review, scores), review.rounds[0]
    design = first.design if first.design in ("log", "uniform") and by is None and groups is None else "auto"
    target = review.by if by is None else as_names(by)
    aimed = _wanted(review.groups(target), groups)
    if aim == "dates":
        return dates_round(review, scores, n, names, target, aimed, generator, shared=budget is not None)
    if aim is not None:
        target, aimed, goal = aimed_at(review, aim, target, aimed)
        return budget_round(review, scores, budget or n * len(names), names, target, aimed, generator, goal)
    if budget is not None:
        return budget_round(review, scores, budget, names, target, aimed, generator)
    if design == "auto" and scores.features is not None:
        review = review.surrounded(scores)
    review = _random_round(review, scores, n, names, design, target, aimed, generator)
    if review.surroundings is None and first.design in ("by_score", "adopted") and shows_context(scores):
        # Only now does it have a sample that can bound what the classifier misses.
        return review.surrounded(scores)
    return review


def _random_round(
    review: Review,
    scores: Scores,
    n: int,
    species: Sequence[str],
    design: DesignName,
    by: tuple[str, ...],
    wanted: Bools,
    rng: np.random.Generator,
) -> Review:
    """The review with n more clips for each species, in the `wanted` groups of `by`."""
    samples = [Evidence.of(review, name) for name in species]
    spread = tuple(dict.fromkeys(c for sample in samples for c in sample.with_design(by)))
    spread = review.rounds[0].by if review.rounds and design != "auto" else spread
    guide = Guide(review, scores, spread, rng)
    evenly = design == "auto" and review.surroundings is not None
    if evenly and review.rounds and "site" in guide.model.groups.keys:
        spread = tuple(dict.fromkeys([*spread, "site"]))
    strata = review.groups(spread)
    aimed = wanted[strata.within(review.groups(by))]

    chance, clips = {}, []
    for sample in samples:
        name, census = sample.species, sample.census
        windows = census.by_group(strata)
        room = windows - sample.count(strata, sample.random)
        if not room[aimed].any():
            continue
        picked = guide.to_pick(name, n, by, wanted) if design == "auto" else 0
        if design != "auto":
            allotment = paper_allotment(census, room, n, first=not review.rounds)
        elif not review.rounds:
            allotment = curve_allotment(census, room, first_round(census.on_curve(windows), n - picked), rng)
        else:
            answered = sample.informative & (sample.label != "")
            chosen = answered & (sample.picked_by_score | sample.borrowed)
            heard, by_score = (
                census.on_curve(sample.count(strata, own))
                for own in (answered & sample.random | chosen, chosen)
            )
            sizes, known = census.on_curve(windows), guide.chance_by_cell(name, strata)
            expected = next_round(sizes, heard, by_score, known, n - picked, aimed if by else None)
            allotment = curve_allotment(census, room, expected, rng)
        chance[name] = allotment.chance
        random = _take(scores, sample, strata, allotment, rng, evenly=evenly)
        clips.append(guide.filled(random, name, n, by, wanted) if picked else random)
    if not chance:
        where = "" if wanted.all() else " in these groups"
        raise ValueError(f"Every window of {', '.join(map(repr, species))}{where} has been drawn already.")
    return review.with_round(Round(design, spread, chance), clips, scores)


def draw_top(
    review: Review,
    k: int = 5,
    *,
    species: Names = None,
    by: Names = None,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Review:
    """The review with each group's k highest-scoring windows that it lacks, to confirm a rare presence.

    A yes among them proves that the species is in its group, and a no counts against it. The default
    methods and the regression learn from them, but the paper's take only clips drawn at random.

    Parameters
    ----------
    review
        From `draw` or `load_review`.
    k
        The clips for each species and group.
    by
        The groups, such as "site"; `[]` for the whole study. By default, as first drawn.
    species, scores, rng
        As in `draw_more`.

    Returns
    -------
    Review
        A new one, with the old clips and answers too. Save it to the same folder.
    """
    names, generator = species_in(review, species), np.random.default_rng(rng)
    by = review.by if by is None else as_names(by)
    groups = review.groups(by)
    check_budget(k, len(names) * len(groups.keys), "k")
    scores = scores_of(review, scores)
    clips = []
    for name in names:
        earlier = review.clips_of(name)[review.choice_known()[review.rows_of(name)]]
        top = scores.top(
            name, groups.codes, k + np.bincount(groups.codes[earlier["block"]], minlength=1).max()
        )
        top = clip_table(name, top["block"].to_numpy(), top, round=len(review.rounds) + 1, random=False)
        top = top[~top["clip"].isin(earlier["clip"])].sort_values("score", ascending=False, kind="stable")
        top = top.groupby(groups.codes[top["block"]]).head(k)
        clips.append(top.take(generator.permutation(len(top))))
    if not any(map(len, clips)):
        raise ValueError(f"Every listed window of {', '.join(map(repr, names))} has been drawn already.")
    return review.with_round(Round("top", by, {}), clips, scores)


@repeatable()
def draw_borderline(
    review: Review,
    n: int = 100,
    *,
    species: Names = None,
    by: Names = None,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Review:
    """The review with n clips to train on, from each group's score range where about half are calls.

    This is a round of Allen et al.'s active learning. The ranges come from the review's answered random
    clips. Once the new clips are answered, `detectors.train` takes the yeses as calls and the noes as hard
    negatives. The default methods learn from them, but they never count as a random sample.

    Parameters
    ----------
    review
        From `draw` or `load_review`.
    n
        Clips for each species, shared equally among the groups. A group whose scores never reach an even
        chance gives those that come closest, usually its highest.
    species, by, scores, rng
        As in `draw_top`.

    Returns
    -------
    Review
        A new one, with the old clips and answers too.
    """
    names, generator = species_in(review, species), np.random.default_rng(rng)
    by = review.by if by is None else as_names(by)
    check_budget(n, len(names))
    scores, groups, clips = scores_of(review, scores), review.groups(by), []
    samples = answered_community(review) if review.on_budget else {s: answered_part(review, s) for s in names}
    guide = Guide(review, scores, by, generator)
    for name in names:
        sample, census = samples[name], review.censuses[name]
        room = census.on_curve(census.by_group(groups) - sample.count(groups, np.ones_like(sample.random)))
        room[:, 0] = 0  # an unlisted window is no candidate
        if not room.any():
            raise ValueError(f"Every listed window of {name!r} has been drawn already.")
        allotment = borderline_allotment(census, room, guide.chance_by_cell(name, groups), n, generator)
        clips.append(_take(scores, sample, groups, allotment, generator, random=False))
    return review.with_round(Round("borderline", by, {}), clips, scores)


def _check_size(n: int | None, budget: int | None, species: int) -> int:
    if budget is not None and n is None:
        check_budget(budget, 1, "budget")
        return budget
    if n is None or budget is not None:
        raise ValueError(
            f"Give one of {option('n')}, the clips for each species, and {option('budget')}, the answers in "
            "all."
        )
    check_budget(n, species)
    return n


def _wanted(groups: Groups, chosen: Sequence[object] | None) -> Bools:
    if chosen is None:
        return np.ones(len(groups.keys), dtype=bool)
    chosen = list(chosen) if is_list_like(chosen) else [chosen]
    if groups.keys.columns.empty or not chosen:
        raise ValueError(
            f"{option('groups')} names one or more groups, as in {option(by='site', groups=['north'])}."
        )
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
    sample: Evidence,
    groups: Groups,
    allotment: Allotment,
    rng: np.random.Generator,
    *,
    random: bool = True,
    evenly: bool = False,
) -> pd.DataFrame:
    """New clips, shuffled: uniform within each stratum. `random` ones may land on clips that were picked.

    `evenly` spreads them over the recordings with the same chances. Calls come in bouts, so two clips of one
    recording say less than two of different ones.
    """
    review, census, taken = sample.review, sample.census, sample.random | (not random)
    counts = census.counts
    order = np.lexsort((counts.row, groups.codes[counts.row])) if evenly else slice(None)
    block, cell, sizes = counts.row[order].astype(np.int64), counts.col[order], counts.data[order]
    keys = np.sort(sample.block[taken] * census.cells + sample.cell[taken])
    used = np.diff(np.searchsorted(keys, block * census.cells + cell + np.array([[0], [1]])), axis=0)[0]
    stratum, take = allotment.stratum[groups.codes[block], cell], allotment.take
    if evenly:
        stratum = np.arange(len(sizes))
        take = spread_evenly(allotment.chance[groups.codes[block], cell] * (sizes - used), rng)
    # Drawing extra, one for each earlier clip, leaves enough once repeats are thrown out.
    spare = np.bincount(stratum, used, len(take)).astype(np.int64) * (take > 0)
    part, rank = sample_strata(sizes, stratum, take + spare, rng)
    windows = scores.locate(sample.species, census.edges, block[part], cell[part].astype(np.int64), rank)
    clips = clip_table(sample.species, block[part], windows, round=len(review.rounds) + 1, random=random)
    new = np.flatnonzero(
        ~clips["clip"].isin(review.drawn["clip"].take(review.rows_of(sample.species)[taken]))
    )
    of = stratum[part[new]]
    return clips.take(rng.permutation(new[np.arange(len(new)) - np.searchsorted(of, of) < take[of]]))


def paper_allotment(census: Census, room: Ints, n: int, *, first: bool) -> Allotment:
    """Equal shares for the groups, then equal shares for each group's bins and its unlisted windows."""
    bins = np.array([census.bin_of_cell(edges) for edges in census.own_edges])
    width = int(bins.max()) + 1
    stratum = np.arange(len(bins))[:, None] * width + bins
    sizes = np.bincount(stratum.ravel(), room.ravel(), len(bins) * width).astype(np.int64)
    by_group = sizes.reshape(-1, width)
    shares = equal_shares(by_group.sum(axis=1), n)
    take = np.concatenate([equal_shares(row, share) for row, share in zip(by_group, shares, strict=True)])
    if first and (take[sizes > 0] == 0).any():
        needed = len(bins) * np.count_nonzero(by_group, axis=1).max()
        raise ValueError(
            f"{option(n=n)} leaves some bins without a clip: this design needs at least {needed}. "
            f"Draw more clips, use fewer bins or groups, or use {option(design='auto')}."
        )
    return Allotment(stratum, take, (take / sizes.clip(min=1))[stratum])


def curve_allotment(census: Census, room: Ints, expected: Floats, rng: np.random.Generator) -> Allotment:
    """Whole clips from the numbers expected in each group and cell of the default model."""
    sizes = census.merge(room, census.curve_edges)
    expected = _within(expected, sizes)
    stratum = np.arange(len(sizes))[:, None] * sizes.shape[1] + census.bin_of_cell(census.curve_edges)
    # A stratum that earlier rounds used up would otherwise have had its cell's usual chance in this one.
    aimed = expected.any(axis=1, keepdims=True) | ~sizes.any(axis=1, keepdims=True)
    open_room = (sizes * aimed).sum(axis=0)
    usual = np.where(
        open_room > 0, expected.sum(axis=0) / open_room.clip(min=1), expected.sum() / sizes.sum()
    )
    chance = np.where(sizes > 0, expected / sizes.clip(min=1), usual * aimed)
    return Allotment(stratum, round_randomly(expected, rng).ravel(), chance.ravel()[stratum])


def borderline_allotment(
    census: Census, room: Ints, chance: Floats, n: int, rng: np.random.Generator
) -> Allotment:
    """Equal shares for the groups' borderline ranges. All other windows are a last stratum, with no clip."""
    order, take = rng.permutation(len(room)), np.zeros(len(room) + 1, np.int64)
    take[order] = equal_shares(room.sum(axis=1)[order], n)  # so that the odd clips go to any group
    ranges = np.array([borderline_range(*group) for group in zip(chance, room, take.tolist(), strict=False)])
    inside = ranges[:, census.bin_of_cell(census.curve_edges)]
    return Allotment(np.where(inside, np.arange(len(room))[:, None], len(room)), take, np.zeros(inside.shape))


def _within(expected: Floats, room: Floats) -> Floats:
    """Clips drawn but not yet heard use up room, so move what no longer fits to where it does."""
    total = min(expected.sum(), room.sum())
    expected = np.minimum(expected, room)
    while total - expected.sum() > 1e-9:
        pull = np.where(expected < room, expected + 1e-9 * room, 0)
        expected = np.minimum(expected + pull * (total - expected.sum()) / pull.sum(), room)
    return expected
