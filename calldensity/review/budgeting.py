"""Clips that are picked for a question: rounds on one budget or for dates, and part of one species' round."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Bools, Floats, Ints
from calldensity.choices import check_choice
from calldensity.review.clips import MAX_CLIPS, clip_id, clip_table, stack_clips
from calldensity.review.evidence import Evidence
from calldensity.review.modelling import Modelled
from calldensity.review.review import Review
from calldensity.review.state import Round
from calldensity.review.surroundings import Detections
from calldensity.scores import Effort, Groups, Scores, position_of, window_at
from calldensity.scores.groups import column_of
from calldensity.stats.cells import cell_of, cells_under, largeness
from calldensity.stats.context import FORMERLY
from calldensity.stats.design import CHECKLIST, Aim, Spending, spend
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.model.sampling import BRIEF
from calldensity.stats.season import quiet_month, true_shares
from calldensity.stats.strata import equal_shares, fill, round_randomly, sample_strata
from calldensity.workers import progress_bar

_PICKED_SHARE = 0.4
_SPARES = (0, 30, 300, 3000)  # more are asked for each time, since the model's first choices may be taken
_BOTH = Aim()
_SMALL_SURVEY = 10_000  # windows, of which a sample is a good part
_SCARCE = 0.015  # the share of detections under which a random sample seldom meets a bout


class Guide:
    """A brief fit to the answers so far. It knows the context if the review has its surroundings."""

    def __init__(
        self,
        review: Review,
        scores: Scores,
        by: Sequence[str],
        rng: np.random.Generator,
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self.review, self.scores, self.by, self.rng, self.tick = review, scores, by, rng, tick

    @cached_property
    def detections(self) -> Detections:
        return self.review.detections(self.scores)

    @cached_property
    def model(self) -> Modelled:
        return Modelled.of(self.review, self.by, context=self.review.default_method == "community")

    @cached_property
    def posterior(self) -> Posterior:
        return self.model.sketch(self.rng, self.tick)

    def spend(
        self, species: Sequence[str], by: Sequence[str], wanted: Bools, budget: int, aim: Aim
    ) -> Spending:
        """Share a budget among these species, in the `wanted` groups of `by`."""
        group, review = self.model.groups.within(self.review.groups(by)), self.review
        aim = aim._replace(group=np.where(wanted[group], group, -1))
        waiting = {review.species.index(name): waiting_clips(review, name) for name in species}
        return spend(self.posterior, self.model.counted, waiting, aim, budget, self.rng, self.model.each)

    def to_pick(self, species: str, n: int, by: Sequence[str], wanted: Bools) -> int:
        """The part of a round of n clips that a random sample would spend on windows that tell nothing.

        That is where features point to missed calls, or where a large survey has few detections.
        """
        review = self.review
        windows = review.censuses[species].windows[wanted[review.groups(by).codes]].sum()
        if 4 * n > windows or review.default_method != "community":
            return 0
        detections = self.detections
        found, total = len(detections.found(species)), detections.effort.size.sum()
        scarce = max(1 - found / total / _SCARCE, 0) * largeness(total, _SMALL_SURVEY)
        return int(_PICKED_SHARE * n if detections.hints else min(_PICKED_SHARE * n * scarce, 4 * found))

    def filled(
        self, random: pd.DataFrame, species: str, n: int, by: Sequence[str], wanted: Bools
    ) -> pd.DataFrame:
        """A round's random clips with picked ones, n new in all, in an order that does not tell which."""
        review, detections, rng = self.review, self.detections, self.rng
        earlier = review.drawn.take(review.rows_of(species))
        taken = np.union1d(detections.positions(earlier), detections.positions(random))
        clips = n - (len(taken) - len(earlier))
        picked = _hinted(detections, species, wanted[review.groups(by).codes], clips // 2, taken, rng)
        for spare in _SPARES:
            if (left := clips - len(picked)) > 0:
                (chosen,) = self.spend(
                    [species], by, wanted, left + spare, Aim(anywhere=False)
                ).singles.values()
                free = _singles(detections, species, chosen, np.append(taken, picked), rng)
                picked = np.append(picked, rng.permutation(free)[:left])
        rows = detections.scores.at(species, *window_at(picked))
        more = clip_table(species, rows["block"].to_numpy(), rows, round=len(review.rounds) + 1, random=False)
        return stack_clips([random, more]).take(rng.permutation(len(random) + len(more)))

    def chance_by_cell(self, name: str, strata: Groups) -> Floats:
        """(strata, curve cells): the mean chance of a call in the windows that are not yet heard."""
        number, edges = self.review.species.index(name), self.review.censuses[name].curve_edges
        species = self.model.survey.species[number]
        rows, shape = species.open, (len(strata.keys), species.windows.shape[1])
        stratum = self.model.groups.within(strata)[species.units.group[rows.unit]]
        key = stratum * shape[1] + species.pieces[0].level(rows.kind)
        calls, windows = (
            np.bincount(key, rows.windows * weight, shape[0] * shape[1]).reshape(shape)
            for weight in (self.posterior.calls(number).chance, 1)
        )
        # A stratum's few windows in a level borrow from that level elsewhere.
        chance = (calls + calls.sum(axis=0) / windows.sum(axis=0).clip(min=1)) / (windows + 1)
        surroundings = self.review.surroundings if self.model.counted else None
        return np.asarray(chance[:, cells_under(edges, surroundings.edges)] if surroundings else chance)


def waiting_clips(review: Review, species: str) -> tuple[Ints, Ints]:
    """The blocks and kinds of the clips that are drawn and not yet heard."""
    sample = Evidence.of(review, species)
    assert sample.kind is not None
    return sample.block[sample.label == ""], sample.kind[sample.label == ""]


def aimed_at(
    review: Review, aim: str, by: tuple[str, ...], wanted: Bools
) -> tuple[tuple[str, ...], Bools, Aim]:
    """The columns, wanted groups and `Aim` of a round for presence, densities or a formula's effects."""
    if not str(aim).lstrip().startswith("~"):
        check_choice("aim", aim, ["presence", "density", "dates", "~ a formula"])
        return by, wanted, Aim("presence" if aim == "presence" else "density")
    # Random terms and the names of functions are left out: only the covariates' spread matters here.
    fixed = re.sub(r"\([^()|]*\|[^()]*\)|'[^']*'|\"[^\"]*\"|\w+\s*=", "", aim)
    columns = [name.strip("`") for name in re.findall(r"`[^`]+`|\b[^\W\d][\w.]*\b(?!\s*\()", fixed)]
    if not columns:
        raise ValueError(f"The formula {aim!r} has no covariate whose effect a round could aim at.")
    finer = tuple(dict.fromkeys([*by, *{"site"}.intersection(review.blocks)]))
    finer += tuple(
        c
        for c in dict.fromkeys(columns)
        if len(review.groups([*finer, c]).keys) > len(review.groups(finer).keys)
    )
    member = review.groups(finer).member
    values = pd.DataFrame({name: column_of(review.blocks, name).to_numpy()[member] for name in columns})
    matrix = pd.get_dummies(values, columns=list(values.select_dtypes(exclude="number"))).to_numpy(np.float64)
    matrix = np.nan_to_num(matrix - np.nanmean(matrix, axis=0))
    # A group's leverage says how much of the effects rests on it.
    leverage = (matrix * np.linalg.pinv(matrix).T).sum(axis=1) + 1 / len(matrix)
    return finer, wanted[review.groups(by).codes[member]], Aim("effects", weight=leverage)


def budget_round(
    review: Review,
    scores: Scores,
    budget: int,
    species: Sequence[str],
    by: tuple[str, ...],
    wanted: Bools,
    rng: np.random.Generator,
    aim: Aim = _BOTH,
) -> Review:
    """The review with clips that cost at most `budget` answers, in the `wanted` groups of `by`."""
    with progress_bar("Choosing clips", BRIEF.turns + len(species) + 3) as bar:
        review = review.surrounded(scores)
        # With this round the review is on one budget, and so has context.
        guide = Guide(
            replace(review, rounds=(*review.rounds, Round("budget", by, {}))), scores, by, rng, bar.update
        )
        groups = review.groups(by)
        bar.update()
        detections, spending = guide.detections, guide.spend(species, by, wanted, budget, aim)
        del guide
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


def _hinted(
    detections: Detections, species: str, blocks: Bools, clips: int, taken: Ints, rng: np.random.Generator
) -> Ints:
    """Undetected windows of these blocks, equally many of each grade of hint, to show its worth."""
    if not detections.hints:
        return np.empty(0, np.int64)
    position, hint = detections.hints[species]
    free = (hint > FORMERLY) & ~np.isin(position, np.append(detections.found(species), taken))
    free &= blocks[detections.effort.block_of(*window_at(position))]
    take = equal_shares(np.bincount(hint[free], minlength=1), clips)
    return np.asarray(position[free][sample_strata(np.ones(free.sum(), np.int64), hint[free], take, rng)[0]])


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


_CANDIDATES_A_DAY = 8
_MOST_WINDOWS = 0.25  # the share that can count as detections, where every window has a score
_BIN_SHARES = np.array([1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.04])  # of the detections, above each edge
_NOTE = "A round took the days most likely to hold a season's first or last call."


def dates_round(
    review: Review,
    scores: Scores,
    n: int,
    species: Sequence[str],
    by: tuple[str, ...],
    wanted: Bools,
    rng: np.random.Generator,
    *,
    shared: bool,
) -> Review:
    """The review with n more clips for each species or, if they are `shared`, in all."""
    found = pd.concat([_candidates(review, scores, name, by) for name in species], ignore_index=True)
    found = found[wanted[found["group"]] & (found["worth"] > 0)].sort_values("worth", ascending=False)
    if found.empty:
        raise ValueError("No window is left that could move a first or last date.")
    found = found.head(n) if shared else found.groupby("species").head(n)
    clips = [
        clip_table(str(name), own["block"].to_numpy(), own, round=len(review.rounds) + 1, random=False)
        for name, own in found.sample(frac=1, random_state=rng).groupby("species")
    ]
    return review.with_round(Round("top", (*by, "date"), {}, note=_NOTE), clips, scores)


def _candidates(review: Review, scores: Scores, species: str, by: tuple[str, ...]) -> pd.DataFrame:
    """Each day's best windows, `worth` the chance of being the best call of a first or last day."""
    days = review.groups(["date"])
    day_of, dates = days.codes, pd.DatetimeIndex(days.keys["date"])
    group_of, edges = review.groups(by).codes, _edges(review, scores, species)
    shape = group_of.max() + 1, len(dates), len(edges) + 2

    def counted(block: Array, cell: Array, windows: Array | int = 1) -> Floats:
        counts = np.zeros(shape)
        np.add.at(counts, (group_of[block], day_of[block], cell), windows)
        return counts

    census, drawn = scores.count(species, edges).tocoo(), review.clips_of(species)
    windows, said = counted(census.row, census.col, census.data), drawn["label"]
    yes, no = (
        counted(heard["block"].to_numpy(), cell_of(heard["score"].to_numpy(), edges))
        for heard in (drawn[said == "yes"], drawn[said == "no"])
    )
    # Cells 0 and 1 are no detections, but a yes in them shows the season all the same.
    unheard, yes[..., 2] = (windows - yes - no)[..., 2:], yes[..., :3].sum(axis=2)
    gaps = np.diff(dates.to_numpy(), prepend=dates.to_numpy()[0]) / np.timedelta64(1, "D")
    share = true_shares(unheard, yes[..., 2:], no[..., 2:], windows.sum(axis=2), gaps)
    silent = np.where(yes[..., 2:].any(axis=2), 0, ((1 - share) ** unheard).prod(axis=2))

    # The chance of no call on any earlier day of the season's year, or on any later one.
    outermost, calls = np.zeros(shape[:2]), (share * unheard + yes[..., 2:]).sum(axis=2)
    for group, own in enumerate(silent):
        month = quiet_month(dates.day_of_year.to_numpy(), calls[group])
        year = dates.year.to_numpy() - (dates.month.to_numpy() < month)
        for season in np.split(np.arange(len(own)), np.flatnonzero(np.diff(year)) + 1):
            for order in (season, season[::-1]):
                outermost[group, order] += np.append(1, own[order].cumprod()[:-1])

    top = scores.top(species, group_of * len(dates) + day_of, _CANDIDATES_A_DAY)
    top = top[top["score"] > edges[0]].reset_index(drop=True)
    group, day = group_of[top["block"]], day_of[top["block"]]
    ids = pd.Series([clip_id(species, *at) for at in zip(top["file"], top["start"], strict=True)], dtype=str)
    true = share[group, day, cell_of(top["score"].to_numpy(), edges) - 2] * (ids.map(review.labels) != "no")
    none_better = (1 - true).groupby([group, day]).cumprod().groupby([group, day]).shift(fill_value=1)
    open_ = ~ids.isin(drawn["clip"]) & ~yes[group, day].any(axis=1)
    top["worth"] = true * none_better * outermost[group, day] * open_
    return pd.DataFrame(top.assign(species=species, group=group))


def _edges(review: Review, scores: Scores, species: str) -> Floats:
    """The lower edges of the detections' score bins."""
    values, counts = scores.tally(species)
    most = min(counts.sum(), _MOST_WINDOWS * review.censuses[species].windows.sum())
    return np.unique(
        np.append(-np.inf, values)[
            np.searchsorted(counts.cumsum(), counts.sum() - most * _BIN_SHARES, side="right")
        ]
    )
