"""What enters the model: each species' blocks by group and class, and their windows by kind.

A *block* is a recording, or its part within one hour. Its *class* says how much its scores speak for the
species. With context off, every window is a block of its own, and its class is its score level.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from calldensity.arrays import Array, Bools, Floats, Ints, Singles
from calldensity.stats import context
from calldensity.stats.context import CONTEXTS, HINTED, KINDS, RIVALS
from calldensity.stats.counting import adder

# The parts of the model. Each has a value for every species in every group.
OF_BLOCKS = (
    *("presence", "activity", "missed"),
    *("loudness", "loudness_spread", "loudness_bend", "loudness_twist"),
    *("noise", "noise_spread", "noise_bend", "noise_twist"),
    *("scarcity", "mimic"),
)
# A species' own ranks are evenly spread whatever its calls, so with context off these waves bend both kinds
# of score alike, and leave only the differences between groups to the counts.
OF_RANKS = tuple(f"ranks_{wave}" for wave in range(1, 7))
# With context off, these waves let the answers at some levels depart from the mixture's smooth curve.
OF_SURPRISE = tuple(f"surprise_{wave}" for wave in range(1, 5))
OF_CONTEXT = ("bouts", "sharpness", "chorus")
OF_WINDOWS = (
    *("calling", "rank", "own_rank", "detected", "strength"),
    *("near", "detected_near", "block_class", "beaten", "length", "hint"),
)
CERTAIN = 20.0  # the log-odds of an answer that is taken at its word
_CLASS_SHARES = np.array([0.7, 0.45, 0.25, 0.12, 0.05, 0.015])  # of the blocks with a listed score
_CLOSER = 1.6  # what a detection counts for in its block's class, for each step nearer to another
_BEATEN = 0.2  # what a score counts for in its block's class, if another species wins the window
_USUAL_LENGTH = 20  # windows in a block
# A bout fills less of a longer block, which tells most on the windows that are far from any detection.
_THINNED = np.array([1, 0.7, 0.45, 0.25, 0.25])
_GROUPS_AT_ONCE = 128
_LIKELY_YES = 0.5


class Answers(NamedTuple):
    """One species' answered clips.

    Attributes
    ----------
    odds
        (clips, versions): the log of how much likelier the answer is if the clip holds a call. It is
        ±`CERTAIN` for a plain yes or no. Versions differ where that is itself in doubt.
    worth
        How many answers each counts for. It is 0 for a clip that may have been chosen for its answer. To
        take such a yes out of the unheard windows would add a call to those that the model expects among
        them anyway, so these answers only bound the count of their group.
    """

    block: Ints
    kind: Ints
    odds: Floats
    worth: Floats

    def split(self, group: Ints, groups: int) -> tuple["Answers", Ints]:
        """Those that teach the model, and the (groups, 2) yeses and noes of the others."""
        cell = (group * 2 + (self.odds[:, 0] < 0))[self.worth == 0]
        taught = Answers._make(column[self.worth > 0] for column in self)
        return taught, np.bincount(cell, minlength=groups * 2).reshape(groups, 2)


class Counted(NamedTuple):
    """One species: the (blocks,) analysed `windows`, and the `size` of each kind but 0 in each `block`."""

    windows: Ints
    block: Ints
    kind: Ints
    size: Ints
    answers: Answers

    def entries(self) -> tuple[Ints, Ints, Ints]:
        """The block, kind and count of all windows."""
        plain = self.windows - np.bincount(self.block, self.size, len(self.windows)).astype(np.int64)
        some = np.flatnonzero(plain)
        return np.append(some, self.block), np.append(0 * some, self.kind), np.append(plain[some], self.size)


class Rows(NamedTuple):
    """Windows that the model cannot tell apart: of one unit and kind, and answered alike or not at all."""

    unit: Ints
    kind: Ints
    windows: Ints
    odds: Array

    def where(self, kept: Bools | Ints | slice) -> "Rows":
        return Rows._make(column[kept] for column in self)

    def joined(self, other: "Rows") -> "Rows":
        rows = Rows._make(map(np.concatenate, zip(self, other, strict=True)))
        return rows.where(np.argsort(rows.unit, kind="stable"))


class Units(NamedTuple):
    """Blocks that the model cannot tell apart. One with an answer is a unit of its own."""

    group: Ints
    grade: Ints  # the class
    blocks: Ints
    worth: Array  # of its answers
    chorus: Array  # how many more of the other species are detected than in the group's other blocks


@dataclass(frozen=True, eq=False)
class Piece:
    """One species in a few neighbouring groups, which is as much as the arrays of draws hold at once.

    Attributes
    ----------
    cuts, reference
        (classes - 1,): the log-odds of the survey's blocks lying under each class, less `reference`, which
        is those of a block without a detection.
    counts
        (groups, classes): the blocks.
    heard, open
        The windows that teach the model, and those in which a call is not yet certain or ruled out.
    calls
        The windows known to hold a call.
    facts
        (groups, 2): how many of the open windows are known to hold a call, and to hold none.
    traits
        (kinds, window parts), and two more columns for what `block_class` and `length` multiply.
    """

    first: int
    parts: tuple[str, ...]
    cuts: Singles
    reference: float
    counts: Singles
    units: Units
    heard: Rows
    open: Rows
    calls: Rows
    facts: Ints
    terms: "WindowTerms | None"

    @property
    def groups(self) -> slice:
        return slice(self.first, self.first + len(self.counts))

    @cached_property
    def heard_calls(self) -> Ints:
        return np.bincount(self.units.group[self.calls.unit], self.calls.windows, len(self.counts)).astype(
            np.int64
        )

    @cached_property
    def bounds(self) -> tuple[Ints, Ints]:
        """(groups,): the fewest and the most calls that the answers allow."""
        unknown = np.bincount(self.units.group[self.open.unit], self.open.windows, len(self.counts))
        most = self.heard_calls + unknown.astype(np.int64) - self.facts[:, 1]
        return self.heard_calls + self.facts[:, 0], most

    @cached_property
    def taught(self) -> Ints:
        """The units with a `heard` row."""
        return np.unique(self.heard.unit)

    @cached_property
    def heard_sum(self) -> "sparse.csr_array[np.float32]":
        """What adds up the heard rows of each taught unit."""
        return adder(np.searchsorted(self.taught, self.heard.unit), len(self.taught), self.heard.windows)

    @cached_property
    def taught_sums(self) -> tuple["sparse.csr_array[np.float32]", ...]:
        """What adds up the taught units of each class of a group, and of each group."""
        groups, classes = self.counts.shape
        group, grade, _, worth, _ = (column[self.taught] for column in self.units)
        return adder(group * classes + grade, groups * classes, worth), adder(group, groups, worth)

    def detected(self, rows: Rows) -> Bools:
        if self.terms is None:
            return np.zeros(len(rows.kind), bool)
        return self.terms.strength[context.level_of(rows.kind)] > 0

    @cached_property
    def heard_design(self) -> "sparse.csr_array[np.float32]":
        return self.design(self.heard)

    @cached_property
    def heard_pulls(self) -> tuple[Ints, "sparse.csr_array[np.float32]", "sparse.csr_array[np.float32]"]:
        """Each heard row's place among the taught units, and what adds up its pull by value and by group."""
        unit = self.heard.unit
        weight = (self.heard.windows * self.units.worth[unit]).astype(np.float32)
        by_group = adder(self.units.group[unit], len(self.counts), weight)
        return np.searchsorted(self.taught, unit), (self.heard_design.T * weight).tocsr(), by_group

    def design(self, rows: Rows) -> "sparse.csr_array[np.float32]":
        """What takes the (groups x parts) values to the log-odds of a call in these rows."""
        assert self.terms is not None
        values = self.terms.of(rows.kind, self.units.grade[rows.unit], rows.unit)
        row, column = np.nonzero(values)
        place = self.units.group[rows.unit[row]] * len(self.parts) + len(OF_BLOCKS + OF_CONTEXT) + column
        shape = len(rows.unit), len(self.counts) * len(self.parts)
        return sparse.csr_array((values[row, column].astype(np.float32), (row, place)), shape=shape)

    def level(self, kind: Ints) -> Ints:
        return kind if self.terms is None else context.level_of(kind)


class WindowTerms(NamedTuple):
    """What the chance of a call in an active block depends on. Arrays are by level, class and unit."""

    names: tuple[str, ...]
    strength: Floats
    rank: Floats
    own_rank: Floats
    class_rank: Floats
    length: Floats
    reference: float

    def of(self, kind: Ints, grade: Ints, unit: Ints) -> Floats:
        level, (close, rival) = context.level_of(kind), np.divmod(kind % CONTEXTS, RIVALS)
        detected = self.strength[level] > 0
        # Where few blocks have a detection and little else is listed, a false one seldom falls in an active
        # block. Its strength and neighbours then speak through the block's class alone.
        rare = (1 - self.rank[self.strength <= 0].max().clip(0, 1)) * (1 - np.exp(-self.reference))
        terms = {
            "calling": np.ones(len(kind)),
            "rank": self.rank[level],
            "own_rank": self.own_rank[level] - self.rank[level],
            "detected": detected * rare,
            "strength": np.log1p(self.strength[level].clip(min=0)) * (1 - rare),
            "near": ~detected * close.clip(max=context.BESIDE) / 2,
            "detected_near": detected * (close - 2) / 2 * (1 - rare),
            "block_class": ~detected * self.class_rank[grade],
            "beaten": rival == context.BEATEN,
            "length": ~detected * _THINNED[close] * self.length[unit],
            "hint": (kind // HINTED - context.FORMERLY).clip(min=0) / 2,
        }
        return np.column_stack([terms[name] for name in self.names])


@dataclass(frozen=True, eq=False)
class Species:
    """All pieces of one species, and its (groups, levels) `windows`.

    `unit` is that of each block, among all `units`, and is empty with context off.
    """

    pieces: list[Piece]
    windows: Ints
    unit: Ints

    @cached_property
    def units(self) -> Units:
        own = (piece.units._replace(group=piece.units.group + piece.first) for piece in self.pieces)
        return Units(*map(np.concatenate, zip(*own, strict=True)))

    @cached_property
    def open(self) -> Rows:
        starts = np.cumsum([0, *(len(piece.units.group) for piece in self.pieces)])
        own = (
            p.open._replace(unit=p.open.unit + start) for p, start in zip(self.pieces, starts, strict=False)
        )
        return Rows(*map(np.concatenate, zip(*own, strict=True)))

    @property
    def yeses(self) -> Ints:
        """(groups,): the windows that were answered yes, or more likely yes than no."""
        likely = self.open.where(self.open.odds.min(axis=1) > _LIKELY_YES)
        doubted = np.bincount(self.units.group[likely.unit], likely.windows, len(self.windows))
        return np.asarray(np.concatenate([piece.bounds[0] for piece in self.pieces]) + doubted, np.int64)

    def by_cell(self, chance: Floats) -> Floats:
        """(groups, levels): the calls, given the chance of one in each open row."""
        level, levels = self.pieces[0].level, self.windows.shape[1]
        cells = [self.units.group[self.open.unit] * levels + level(self.open.kind)]
        cells += [(p.units.group[p.calls.unit] + p.first) * levels + level(p.calls.kind) for p in self.pieces]
        calls = np.concatenate([chance * self.open.windows, *(piece.calls.windows for piece in self.pieces)])
        return (
            np.bincount(np.concatenate(cells), calls, self.windows.size)
            .reshape(-1, levels)
            .astype(np.float64)
        )

    def row_of(self, block: Ints, kind: Ints) -> Ints:
        """The open row of some windows. It means nothing for a window whose answer is certain."""
        keys = self.open.unit * KINDS + self.open.kind
        order = np.append(np.argsort(keys, kind="stable"), 0)
        return np.asarray(order[np.searchsorted(keys[order[:-1]], self.unit[block] * np.int64(KINDS) + kind)])


def mean_ranks(counts: Ints | Floats) -> Floats:
    """The mean normal score of the things in each of some ascending classes.

    >>> mean_ranks(np.array([50, 50])).round(2)
    array([-0.8,  0.8])
    """
    share = (counts + 0.01) / (counts + 0.01).sum()
    height = np.exp(-(special.ndtri(share.cumsum()[:-1]) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(-np.diff(height, prepend=0, append=0) / share)


def _cuts(counts: Ints | Floats) -> Floats:
    under = (counts + 0.5).cumsum()
    return np.asarray(np.log(under[:-1] / (under[-1] - under[:-1])))


def with_context(counted: Sequence[Counted], group: Ints, strength: Floats) -> list[Species]:
    """All species of a survey, in classes that they share. `strength` is that of each score level."""
    groups, recorded = int(group.max()) + 1, counted[0].windows > 0
    support = np.array([_support(own, strength) for own in counted], np.float32)
    listed = support[support > 0]
    edges = np.unique(np.quantile(listed, 1 - _CLASS_SHARES, method="lower")) if len(listed) else listed
    edges = np.append([0.0] * bool(len(listed) < recorded.sum() * len(counted)), edges)
    grades = np.searchsorted(edges, support).astype(np.int8)
    pooled = np.bincount(grades[:, recorded].ravel(), minlength=len(edges) + 1)
    detected = np.array([_detected(own, strength) for own in counted])
    voices = detected.sum(axis=0)
    reference = max(float(_cuts(np.array([pooled.sum() - voices.sum(), voices.sum()]))[0]), 0)
    # Other species tell which blocks were a good time to call. The site's effects tell which groups are rich.
    chorus = np.log1p(voices) * (len(counted) > 1)
    chorus -= (np.bincount(group, chorus * recorded) / np.bincount(group, recorded).clip(min=1))[group]

    def by_level(own: Counted) -> Ints:
        block, kind, count = own.entries()
        cell = group[block] * len(strength) + context.level_of(kind)
        return np.bincount(cell, count, groups * len(strength)).reshape(groups, -1).astype(np.int64)

    windows = [by_level(own) for own in counted]
    rank, hinted = (
        mean_ranks(np.sum(windows, axis=(0, 1))),
        any((own.kind >= HINTED).any() for own in counted),
    )
    beaten = any((own.kind % RIVALS == context.BEATEN).any() for own in counted)
    unused = {"own_rank": len(counted) == 1, "hint": not hinted, "beaten": not beaten}
    names = tuple(name for name in OF_WINDOWS if not unused.get(name))
    class_rank, species = np.linspace(0, 2, len(pooled)), []
    for whole, grade, levels, found in zip(counted, grades, windows, detected, strict=True):
        answers, facts = whole.answers.split(group[whole.answers.block], groups)
        own = whole._replace(answers=answers)
        apart = _apart(own.answers, np.where(found, 2, chorus > 0))
        key = (group * len(pooled) + grade) * (apart.max() + 1) + apart
        _, block, unit = np.unique(key, True, True)
        blocks = np.bincount(unit, recorded).astype(np.int64)
        others = (np.bincount(unit, chorus * recorded * ~found) / blocks.clip(min=1)).astype(np.float32)
        units = Units(group[block], grade[block].astype(np.int64), blocks, blocks * 1.0, others)
        length = np.log(np.bincount(unit, own.windows).clip(min=1) / blocks.clip(min=1) / _USUAL_LENGTH)
        terms = WindowTerms(
            names, strength, rank, mean_ranks(levels.sum(axis=0)), class_rank, length, reference
        )
        block, kind, count = own.entries()
        rows = _rows(unit[block], kind, count, unit[own.answers.block], own.answers)
        rows = rows[0]._replace(windows=rows[0].windows // blocks[rows[0].unit]), *rows[1:]
        pieces = _pieces(facts, _cuts(pooled) - reference, reference, units, rows, terms)
        species.append(Species(pieces, levels, unit.astype(np.int32)))
    return species


def _detected(own: Counted, strength: Floats) -> Bools:
    """(blocks,): whether each has a detection."""
    return np.bincount(own.block[strength[context.level_of(own.kind)] > 0], minlength=len(own.windows)) > 0


def _apart(answers: Answers, sort: Ints) -> Ints:
    """(blocks,): what else keeps blocks in different units: their sort, of three, and their answers."""
    apart = np.zeros(len(sort), np.int64)
    # Most answers are the only one in their block, and like ones can share a unit.
    lone = np.bincount(answers.block)[answers.block] == 1
    alike = np.unique(_alike(answers) * KINDS + answers.kind, return_inverse=True)[1]
    apart[answers.block] = 1 + np.where(lone, len(apart) + alike, answers.block)
    return 3 * apart + sort


def _alike(answers: Answers) -> Ints:
    """A number that clips share if they were answered alike."""
    return np.unique(answers.odds @ np.cos(np.arange(answers.odds.shape[1])), return_inverse=True)[1]


def _support(own: Counted, strength: Floats) -> Floats:
    """(blocks,): how rare its listed scores are among those of all species, summed."""
    level, grade = context.level_of(own.kind), own.kind // HINTED - context.FORMERLY
    close, rival = np.divmod(own.kind % CONTEXTS, RIVALS)
    rarity = np.exp(np.where(strength > 0, 0.85, 1.25) * strength)[level] * (level > 0)
    rarity *= np.where(rival == context.BEATEN, _BEATEN, 1) * _CLOSER ** (close * (strength[level] > 0))
    rarity += (grade > 1) * 3.0 ** (grade - 3)
    return np.asarray(np.bincount(own.block, own.size * rarity, len(own.windows)), np.float64)


def without_context(windows: Ints, answers: Answers) -> Species:
    """One species' (groups, levels) windows. An answer's `block` is its group, and its `kind` a level."""
    pooled, (answers, facts) = windows.sum(axis=0), answers.split(answers.block, len(windows))
    used = np.flatnonzero(pooled) if np.count_nonzero(pooled) > 1 else np.arange(len(pooled))
    cuts = _cuts(pooled[used])
    reference = max(float(cuts[0]), float(special.logit(1 - context.DETECTED_SHARE)))
    # Windows that were answered alike share a unit, as do those that were not heard.
    group, level = np.nonzero(windows)
    heard = np.bincount(answers.block * windows.shape[1] + answers.kind, minlength=windows.size)
    left = windows[group, level] - heard.reshape(windows.shape)[group, level]
    said = np.column_stack([answers.block, answers.kind, answers.odds])
    _, first, which, clips = np.unique(said, True, True, True, axis=0)
    columns = (
        np.append(group, answers.block[first]),
        np.append(level, answers.kind[first]),
        np.append(left, clips),
        np.append(0.0 * left, np.bincount(which.ravel(), answers.worth, len(first))),
        np.vstack([np.zeros((len(left), answers.odds.shape[1])), answers.odds[first]]),
    )
    order = np.argsort(columns[0], kind="stable")
    group, level, blocks, worth, odds = (column[order] for column in columns)
    rows = Rows(np.arange(len(group)), level, blocks, odds)
    certain = np.abs(odds[:, 0]) >= CERTAIN
    each = rows._replace(windows=np.ones_like(blocks)).where(worth > 0)
    split = each, rows.where(~certain & (blocks > 0)), rows.where(certain & (odds[:, 0] > 0))
    units = Units(group, np.searchsorted(used, level), blocks, worth, 0 * worth)
    return Species(
        _pieces(facts, cuts - reference, reference, units, split, None), windows, np.empty(0, np.int64)
    )


def _rows(unit: Ints, kind: Ints, count: Ints, clip_unit: Ints, answers: Answers) -> tuple[Rows, Rows, Rows]:
    """A piece's `heard`, `open` and `calls`, in the order of the units."""
    keys, which = np.unique(np.append(unit * KINDS + kind, clip_unit * KINDS + answers.kind), False, True)
    left = np.bincount(which, np.append(count, np.full(len(clip_unit), -1))).astype(np.int64)
    unheard = Rows(*np.divmod(keys, KINDS), left, np.zeros((len(keys), answers.odds.shape[1]))).where(
        left > 0
    )
    alike = _alike(answers)
    said = which[len(unit) :] * (alike.max(initial=0) + 1) + alike
    _, first, clips = np.unique(said, return_index=True, return_counts=True)
    rows = Rows(clip_unit[first], answers.kind[first], clips, answers.odds[first])
    certain = np.abs(rows.odds[:, 0]) >= CERTAIN
    return rows, unheard.joined(rows.where(~certain)), rows.where(certain & (rows.odds[:, 0] > 0))


def _pieces(
    facts: Ints, cuts: Floats, reference: float, units: Units, rows: Sequence[Rows], terms: WindowTerms | None
) -> list[Piece]:
    groups, classes, pieces = len(facts), len(cuts) + 1, []
    counts = np.bincount(units.group * classes + units.grade, units.blocks, groups * classes)
    parts = (
        (*OF_BLOCKS, "surprise", "sharpness", *OF_RANKS, *OF_SURPRISE)
        if terms is None
        else (*OF_BLOCKS, *OF_CONTEXT, *terms.names)
    )
    size = -(-groups // -(-groups // _GROUPS_AT_ONCE))
    for first in range(0, groups, size):
        low, high = np.searchsorted(units.group, [first, first + size])
        own = Units._make(column[low:high] for column in units)
        spans = (part.where(slice(*np.searchsorted(part.unit, [low, high]))) for part in rows)
        heard, open, calls = (span._replace(unit=span.unit - low) for span in spans)
        pieces.append(
            Piece(
                first,
                parts,
                cuts.astype(np.float32),
                reference,
                counts.reshape(groups, classes)[first : first + size].astype(np.float32),
                own._replace(group=own.group - first),
                heard,
                open,
                calls,
                facts[first : first + size],
                terms and terms._replace(length=terms.length[low:high]),
            )
        )
    return pieces
