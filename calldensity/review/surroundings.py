"""What a review keeps of the context: every window counted by its score level and context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calldensity.arrays import Floats, Ints
from calldensity.scores import Scores, Stretch
from calldensity.stats import context
from calldensity.stats.bins import cell_of
from calldensity.stats.context import CONTEXTS, RIVALS

# A window's position is its recording in the high bits, and its number there in the low ones.
_INDEX_BITS = 37
_MIDDLE = 2 ** (_INDEX_BITS - 1)
_FEWEST_BLOCKS = 10
_SHOWS_CONTEXT: WeakKeyDictionary[Scores, bool] = WeakKeyDictionary()


class Kinds(NamedTuple):
    """How many windows of each block are of each kind. Kind 0 is left out, and the types are narrow."""

    block: Ints
    kind: Ints
    windows: Ints


@dataclass(frozen=True, eq=False)
class Surroundings:
    """A window's kind is ``level * CONTEXTS + context``, on score levels that all species share.

    Attributes
    ----------
    edges, least
        The upper edges of the levels, and the score that a detection exceeds.
    detections
        (blocks,): of all species that were scored, reviewed or not.
    clip_kind
        The kind of each of the review's clips, in their order.
    """

    edges: Floats
    least: float
    detections: Ints
    kinds: Mapping[str, Kinds]
    clip_kind: Ints

    def strength(self) -> Floats:
        levels = len(self.edges) + 2
        rows = np.sum(
            [np.bincount(k.kind // CONTEXTS, k.windows, levels) for k in self.kinds.values()], axis=0
        )
        return context.strengths(rows, 1 + int(np.searchsorted(self.edges, self.least, side="right")))


def position_of(recording: Ints, index: Ints) -> Ints:
    return np.asarray((recording.astype(np.int64) << _INDEX_BITS) + _MIDDLE + index)


def window_at(position: Ints) -> tuple[Ints, Ints]:
    return position >> _INDEX_BITS, (position & (2 * _MIDDLE - 1)) - _MIDDLE


def shows_context(scores: Scores) -> bool:
    """Whether a window's neighbours and recording say anything of it, in some part of the survey."""
    if scores not in _SHOWS_CONTEXT:
        # The first site may be silent, so later stretches are tried too, ever further apart.
        stretches = scores.stretches() if len(scores.blocks) >= _FEWEST_BLOCKS else iter(())
        tried = (stretch for number, stretch in enumerate(stretches, 1) if number.bit_count() == 1)
        _SHOWS_CONTEXT[scores] = any(len(stretch.score) and _in_runs(scores, stretch) for stretch in tried)
    return _SHOWS_CONTEXT[scores]


def _in_runs(scores: Scores, stretch: Stretch) -> bool:
    effort, species = scores.effort(), len(scores.species)
    site = pd.factorize(scores.blocks.get("site", np.zeros(len(scores.blocks))), use_na_sentinel=False)[0]
    read = (stretch.recording.min() <= effort.recording) & (effort.recording <= stretch.recording.max())
    windows = np.bincount(site[effort.block[read]], effort.size[read], site.max() + 1)
    share = context.DETECTED_SHARE * windows.sum() * species / len(stretch.score)
    found = stretch.score > (np.quantile(stretch.score, 1 - share) if share < 1 else -np.inf)
    part = site[stretch.block[found]] * species + stretch.species[found]
    position = position_of(stretch.recording[found], stretch.index[found])
    return context.come_in_runs(position, part, windows.repeat(species).astype(np.float64), _step(scores))


def _step(scores: Scores) -> int:
    """The windows from one to the next that shares no audio with it."""
    return int(np.ceil(scores.window / scores.hop - 0.01)) if scores.window / scores.hop > 1 else 1


def _tally(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys and their counts, without sorting if they lie close together."""
    if np.ptp(keys) > 2 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys - keys.min())
    return np.flatnonzero(counts) + keys.min(), counts[counts > 0]


class Detections:
    """Where each species is detected, from one pass over the scores. It tells the kind of any window."""

    def __init__(self, scores: Scores, species: Sequence[str]) -> None:
        self.scores, self.effort = scores, scores.effort()
        self._step = _step(scores)
        values, counts = map(np.concatenate, zip(*map(scores.tally, species), strict=True))
        values, which = np.unique(values, return_inverse=True)
        windows = int(self.effort.size.sum()) * len(species)
        self.edges, self.least = context.level_edges(values, np.bincount(which, counts), windows)
        self.by_block = np.zeros(len(scores.blocks), np.int64)
        nothing = tuple(np.empty(0, dtype) for dtype in ("i8", "i1", "i4", "i2", "i4"))
        parts = {name: [nothing] for name in species}
        for stretch in scores.stretches():
            self._read(stretch, parts)
        self._found, self.kinds = {}, {}
        for name in species:
            position, rival, *kinds = map(np.concatenate, zip(*parts.pop(name), strict=True))
            self._found[name], self.kinds[name] = (position, rival), Kinds(*kinds)

    def kind(self, species: str, position: Ints, score: Floats) -> Ints:
        """The kinds of windows at these positions, which have these scores."""
        found, rivals = self._found[species]
        rival = np.where(score > self.least, np.append(rivals, 0)[np.searchsorted(found, position)], 0)
        return self._kind(found, position, score, rival)

    def surroundings(self, clips: pd.DataFrame) -> Surroundings:
        position, kind = self.positions(clips), np.zeros(len(clips), np.int64)
        for name, rows in clips.groupby("species").indices.items():
            kind[rows] = self.kind(str(name), position[rows], clips["score"].to_numpy()[rows])
        return Surroundings(self.edges, self.least, self.by_block, self.kinds, kind)

    def positions(self, windows: pd.DataFrame) -> Ints:
        """Of windows with a `file` and a `start`."""
        if windows.empty:
            return np.empty(0, np.int64)
        code = windows.groupby(["file", "start"], observed=True, sort=False).ngroup().to_numpy()
        distinct = windows.take(np.unique(code, return_index=True)[1])
        return np.asarray(position_of(*self.scores.number(distinct["file"], distinct["start"]))[code])

    def _kind(self, found: Ints, position: Ints, score: Floats, rival: Ints) -> Ints:
        close = context.closeness(found, position, self._step)
        return cell_of(score, self.edges) * CONTEXTS + close * RIVALS + rival

    def _read(self, stretch: Stretch, parts: Mapping[str, list[tuple[NDArray[Any], ...]]]) -> None:
        position, detected = position_of(stretch.recording, stretch.index), stretch.score > self.least
        rival = context.rivalry(position, stretch.score, detected)
        self.by_block += np.bincount(stretch.block[detected], minlength=len(self.by_block))
        order = np.argsort(position, kind="stable")  # quick, as most rows are in order already
        order = order[np.argsort(stretch.species[order].astype(np.int16), kind="stable")]
        first, last = stretch.recording.min(initial=2**31), stretch.recording.max(initial=0)
        windows = self.effort.size[(self.effort.recording >= first) & (self.effort.recording <= last)].sum()
        ends = np.searchsorted(stretch.species[order], np.arange(len(self.scores.species) + 1))
        kinds = (len(self.edges) + 2) * CONTEXTS
        for number, name in enumerate(self.scores.species):
            rows = order[ends[number] : ends[number + 1]]
            if name not in parts or not len(rows):
                continue
            at, own = position[rows], detected[rows]
            around = context.surroundings(at[own], self._step) if len(rows) < windows else at[:0]
            around = around[np.append(at, -1)[np.searchsorted(at, around)] != around]
            block = self.effort.block_of(*window_at(around))
            unlisted = context.closeness(at[own], around[block >= 0], self._step) * RIVALS
            kind = self._kind(at[own], at, stretch.score[rows], rival[rows])
            block = np.concatenate([stretch.block[rows], block[block >= 0]]).astype(np.int64)
            keys, count = _tally(block * kinds + np.concatenate([kind, unlisted]))
            counted = (
                (keys // kinds).astype(np.int32),
                (keys % kinds).astype(np.int16),
                count.astype(np.int32),
            )
            parts[name].append((at[own], rival[rows[own]].astype(np.int8), *counted))
