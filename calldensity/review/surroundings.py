"""What a review keeps of the context: every window counted by its score level and context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Array, Floats, Ints, count_keys, places, run_heads
from calldensity.review.hints import Hinted, Lessons, find_hints
from calldensity.scores import Scores, Stretch, position_of, window_at
from calldensity.stats import context
from calldensity.stats.cells import cell_of, edge_counter
from calldensity.stats.context import CONTEXTS, HINTED, KINDS, RIVALS
from calldensity.workers import side_by_side

_FEWEST_BLOCKS = 10


class Kinds(NamedTuple):
    """How many windows of each block are of each kind. Kind 0 is left out, and the types are narrow."""

    block: Ints
    kind: Ints
    windows: Ints

    @classmethod
    def of(cls, keys: Ints, kinds: int, windows: Floats | Ints) -> "Kinds":
        """From keys that are ``block * kinds + kind``."""
        narrow: tuple[Array, ...] = (
            (keys // kinds).astype(np.int32),
            (keys % kinds).astype(np.int16),
            windows.astype(np.int32),
        )
        return cls(*narrow)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """Windows by kind, as `stats.context` has it, on score levels that all species share.

    Attributes
    ----------
    edges, least
        The upper edges of the levels, and the score that a detection exceeds.
    clip_kind
        The kind of each of the review's clips, in their order.
    lessons
        If the scores had features: the round of each clip that taught them, negative for a no; else 0.
    """

    edges: Floats
    least: float
    kinds: Mapping[str, Kinds]
    clip_kind: Ints
    lessons: Ints | None = None

    def strength(self) -> Floats:
        levels = len(self.edges) + 2
        rows = np.sum(
            [np.bincount(context.level_of(k.kind), k.windows, levels) for k in self.kinds.values()], axis=0
        )
        return context.strengths(rows, 1 + int(np.searchsorted(self.edges, self.least, side="right")))

    def counts_as(self, other: "Surroundings") -> bool:
        """Whether both were counted from the same scores and features, those of other species too."""
        same = (np.array_equal(own, other.kinds[name]) for name, own in self.kinds.items())
        return np.array_equal(self.edges, other.edges) and all(same)

    def found_again(self, scores: Scores, clips: pd.DataFrame) -> "Detections":
        """The detections from which these were counted. `clips` are the review's."""
        taught = None if self.lessons is None else clips.assign(lesson=self.lessons)
        detections = Detections(scores, list(self.kinds), taught)
        if not self.counts_as(detections.surroundings(clips[:0])):
            raise ValueError(
                f"The scores of other species{', or the features,' * (taught is not None)} have changed "
                "since this review was drawn, and with them each window's context. Restore them, or draw a "
                "further round and estimate again."
            )
        return detections


def shows_context(scores: Scores) -> bool:
    """Whether a window's neighbours and recording say anything of it, in some part of the survey."""
    if "shows context" not in scores.derived:
        # The first site may be silent, so later stretches are tried too, ever further apart.
        stretches = scores.stretches() if len(scores.blocks) >= _FEWEST_BLOCKS else []
        tried = (stretch() for number, stretch in enumerate(stretches, 1) if number.bit_count() == 1)
        scores.derived["shows context"] = any(_in_runs(scores, stretch) for stretch in tried)
    return bool(scores.derived["shows context"])


def _in_runs(scores: Scores, stretch: Stretch) -> bool:
    effort, species = scores.effort(), len(scores.species)
    site = pd.factorize(scores.blocks.get("site", np.zeros(len(scores.blocks))), use_na_sentinel=False)[0]
    first, last = window_at(np.array([stretch.position.min(), stretch.position.max()]))[0]
    read = (first <= effort.recording) & (effort.recording <= last)
    windows = np.bincount(site[effort.block[read]], effort.size[read], site.max() + 1)
    share = context.DETECTED_SHARE * windows.sum() * species / len(stretch.score)
    found = np.flatnonzero(stretch.score > (np.quantile(stretch.score, 1 - share) if share < 1 else -np.inf))
    part = site[stretch.block[found]] * species + np.searchsorted(stretch.ends, found, side="right") - 1
    sizes = windows.repeat(species).astype(np.float64)
    return context.come_in_runs(stretch.position[found], part, sizes, _step(scores))


def _step(scores: Scores) -> int:
    """The windows from one to the next that shares no audio with it."""
    return int(np.ceil(scores.window / scores.hop - 0.01)) if scores.window / scores.hop > 1 else 1


def _inside(zone: Ints, first: Ints, stop: Ints) -> Ints:
    """How many whole numbers of each range lie in a zone, as `context.zones` gives it.

    >>> _inside(np.array([2, 5, 8, 9]), np.array([0, 3]), np.array([3, 10])).tolist()
    [1, 3]
    """
    bounds = np.append(0, zone)
    before = np.append(0, np.cumsum(np.diff(bounds) * (np.arange(len(zone)) & 1)))
    passed = np.searchsorted(zone, ends := np.array([first, stop]), side="right")
    below = before[passed] + (passed & 1) * (ends - bounds[passed])
    return np.asarray(below[1] - below[0])


class _Count:
    """One pass over the scores, which finds each species' detections and counts its windows by kind.

    `found` has each species' detected positions, ascending, and their `context.rivalry`.
    """

    def __init__(self, scores: Scores, species: Sequence[str]) -> None:
        self.species, self.effort, self.step = tuple(species), scores.effort(), _step(scores)
        values, counts = map(np.concatenate, zip(*map(scores.tally, species), strict=True))
        values, which = np.unique(values, return_inverse=True)
        windows = int(self.effort.size.sum()) * len(species)
        self.edges, self.least = context.level_edges(values, np.bincount(which, counts), windows)
        self._edges_below = edge_counter(self.edges, int(counts.sum()))
        self._first = position_of(self.effort.recording, self.effort.first)
        self._stop = self._first + self.effort.size
        self._names = {number: name for number, name in enumerate(scores.species) if name in species}
        nothing = tuple(np.empty(0, dtype) for dtype in ("i8", "i1", "i4", "i2", "i4"))
        parts = {name: [nothing] for name in species}
        for counted in side_by_side(lambda stretch: self._read(stretch()), scores.stretches()):
            for name, part in counted.items():
                parts[name].append(part)
        self.found, self.kinds = {}, {}
        self.hints: dict[object, dict[str, Hinted]] = {}  # the last that were found
        for name in species:
            position, rival, *kinds = map(np.concatenate, zip(*parts.pop(name), strict=True))
            self.found[name], self.kinds[name] = (position, rival), Kinds(*kinds)

    def _read(self, stretch: Stretch) -> dict[str, tuple[Array, ...]]:
        """Each species' share of `found` and `kinds`."""
        detected = np.flatnonzero(stretch.score > self.least)
        rival = context.rivalry(stretch.position[detected], stretch.score[detected]).astype(np.int8)
        ends, cuts, parts = stretch.ends, np.searchsorted(detected, stretch.ends), {}
        for number, name in self._names.items():
            rows, found = (slice(*bounds[number : number + 2]) for bounds in (ends, cuts))
            if rows.stop > rows.start:
                columns = stretch.position[rows], stretch.block[rows], stretch.score[rows]
                parts[name] = self._count(detected[found] - rows.start, rival[found], *columns)
        return parts

    def _count(
        self, own: Ints, rival: Array, position: Ints, block: Array, score: Floats
    ) -> tuple[Array, ...]:
        """One species' rows, of which `own` are detections. Its unlisted windows are counted by zone."""
        found, close = position[own], np.zeros(len(position), np.int8)
        zones = context.zones(found, self.step)
        zones_of_rows = [np.searchsorted(position, zone) for zone in zones]
        for zone in zones_of_rows:
            close += (np.arange(len(zone) + 1, dtype=np.int8) & 1).repeat(
                np.diff(zone, prepend=0, append=len(close))
            )
        close[own] = context.closeness(found, found, self.step)
        kind = self._edges_below(score) * CONTEXTS + (CONTEXTS + close * RIVALS)
        kind[own] += rival

        # The spans of effort within reach of a detection, and their unlisted windows in each zone.
        lowest = np.searchsorted(self._stop, zones[0][::2], side="right")
        reached = np.searchsorted(self._first, zones[0][1::2]) - lowest
        span = lowest.repeat(reached) + places(reached)
        span = span[run_heads(span)]
        ranges = np.array([self._first[span], self._stop[span]])
        rows = np.searchsorted(position, ranges)
        within = [_inside(a, *ranges) - _inside(b, *rows) for a, b in zip(zones, zones_of_rows, strict=True)]
        unlisted = -np.diff(within, axis=0, append=0)
        closeness, which = np.nonzero(unlisted)

        kinds, least = (len(self.edges) + 2) * CONTEXTS, int(block.min())
        keys, count = count_keys(np.multiply(block - least, kinds, dtype=np.int64) + kind)
        keys = np.append(
            keys + least * kinds, self.effort.block[span[which]] * kinds + (1 + closeness) * RIVALS
        )
        keys, which_key = np.unique(keys, return_inverse=True)
        count = np.bincount(which_key, np.append(count, unlisted[closeness, which]))
        return found, rival, *Kinds.of(keys, kinds, count)


class Detections:
    """Where each species is detected. It tells the kind of any window.

    With `taught`, some clips and the `lesson` of each, the scores' features give hints too.
    """

    def __init__(self, scores: Scores, species: Sequence[str], taught: pd.DataFrame | None = None) -> None:
        # Each round needs the same count again, so the last is kept with its scores.
        if "count" not in scores.derived or scores.derived["count"].species != tuple(species):
            scores.derived["count"] = _Count(scores, species)
        self._count: _Count = scores.derived["count"]
        self.scores, self.effort = scores, self._count.effort
        self._taught = None if taught is None else taught[taught["lesson"] != 0]
        self.hints = {} if self._taught is None else self._find_hints(self._taught)

    def found(self, species: str) -> Ints:
        return self._count.found[species][0]

    def kind(self, species: str, position: Ints, score: Floats) -> Ints:
        """The kinds of windows at these positions, which have these scores."""
        hint = self.hints[species].at(position) if self.hints else 0
        return self._plain_kind(species, position, score) + hint * HINTED

    def _plain_kind(self, species: str, position: Ints, score: Floats) -> Ints:
        count = self._count
        found, rivals = count.found[species]
        rival = np.where(score > count.least, np.append(rivals, 0)[np.searchsorted(found, position)], 0)
        close = context.closeness(found, position, count.step)
        return np.asarray(cell_of(score, count.edges) * CONTEXTS + close * RIVALS + rival)

    def surroundings(self, clips: pd.DataFrame) -> Surroundings:
        position, kind = self.positions(clips), np.zeros(len(clips), np.int64)
        for name, rows in clips.groupby("species").indices.items():
            kind[rows] = self.kind(str(name), position[rows], clips["score"].to_numpy()[rows])
        count = self._count
        if self._taught is None:
            return Surroundings(count.edges, count.least, count.kinds, kind)
        lessons = (
            self._taught.set_index("clip")["lesson"].reindex(clips["clip"], fill_value=0).to_numpy(np.int64)
        )
        kinds = {name: self.hinted_kinds(name) for name in count.species}
        return Surroundings(count.edges, count.least, kinds, kind, lessons)

    def _find_hints(self, taught: pd.DataFrame) -> dict[str, Hinted]:
        if self.scores.features is None:
            raise ValueError(
                "This review's clips were chosen with the help of features, and these scores have none. "
                f"Read them with {option('features')}, as before."
            )
        taught = taught.take(np.argsort(self.positions(taught), kind="stable"))
        count, key = self._count, tuple(zip(taught["clip"].tolist(), taught["lesson"].tolist(), strict=True))
        if key not in count.hints:
            position, lesson = self.positions(taught), taught["lesson"].to_numpy(np.int64)
            own = {name: (taught["species"] == name).to_numpy() for name in count.species}
            lessons = {name: Lessons(position[rows], lesson[rows]) for name, rows in own.items()}
            found = {name: self.found(name) for name in count.species}
            count.hints = {key: find_hints(self.scores, found, lessons)}
        return count.hints[key]

    def hinted_kinds(self, species: str) -> Kinds:
        """The count, with each window that has a hint moved to its own kind."""
        (position, hint), plain = self.hints[species], self._count.kinds[species]
        windows = self.scores.at(species, *window_at(position))
        moved = windows["block"].to_numpy(np.int64) * KINDS
        moved += self._plain_kind(species, position, windows["score"].to_numpy())
        keys = np.concatenate(
            [plain.block.astype(np.int64) * KINDS + plain.kind, moved, moved + hint * HINTED]
        )
        keys, which = np.unique(keys, return_inverse=True)
        count = np.bincount(which, np.append(plain.windows, np.repeat([-1, 1], len(moved))), len(keys))
        return Kinds.of(keys[count > 0], KINDS, count[count > 0])

    def positions(self, windows: pd.DataFrame) -> Ints:
        """Of windows with a `file` and a `start`."""
        if windows.empty:
            return np.empty(0, np.int64)
        code = windows.groupby(["file", "start"], observed=True, sort=False).ngroup().to_numpy()
        distinct = windows.take(np.unique(code, return_index=True)[1])
        return np.asarray(position_of(*self.scores.number(distinct["file"], distinct["start"]))[code])
