"""From a user's features to *hints*: for each species, the windows that the features rank highest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints, Singles, places, run_heads
from calldensity.scores import Features, Scores, position_of
from calldensity.scores.paths import match_files
from calldensity.stats import context
from calldensity.stats.counting import adder
from calldensity.stats.probe import Probes, Whitener, project

_SAMPLE = 16_000  # windows that show how the features are distributed
_COVERED = 0.99


class Hinted(NamedTuple):
    """One species' windows with a hint, ascending."""

    position: Ints
    hint: Ints

    def at(self, position: Ints) -> Ints:
        hint, (own, place) = np.zeros(len(position), np.int64), _among(self.position, position)
        hint[own] = self.hint[place]
        return hint


class Lessons(NamedTuple):
    """One species' heard windows, ascending. `round` is that of each one's draw, and negative for a no."""

    position: Ints
    round: Ints


class _Ranked(NamedTuple):
    """Windows with a high value, which may repeat, and those that only an earlier round ranked high."""

    position: Ints
    value: Floats
    formerly: Ints


def find_hints(
    scores: Scores, found: Mapping[str, Ints], lessons: Mapping[str, Lessons]
) -> dict[str, Hinted]:
    """The hints of each species, whose detections are at the positions `found`."""
    assert scores.features is not None
    windows = int(scores.effort().size.sum())
    if isinstance(scores.features, Scores):
        ranked = _by_other_classifier(scores, scores.features, list(found))
    else:
        ranked = _by_probes(scores, scores.features, found, lessons)
    hints = {}
    for name, (position, value, formerly) in ranked:
        order = np.lexsort((-value, position))
        order = order[run_heads(position[order])]
        position, value = position[order], value[order]
        hint = context.hints(value, np.isin(position, found[name]), windows)
        position, first = np.unique(np.append(position[hint > 0], formerly), return_index=True)
        hints[name] = Hinted(position, np.append(hint[hint > 0], formerly * 0 + context.FORMERLY)[first])
    return hints


def _overlaps(scores: Scores, theirs: pd.DataFrame) -> tuple[Ints, Ints]:
    """Pairs of their row and the position of our window: the same one, or those that share half of either."""
    start = theirs["start"].to_numpy(np.float64)
    end = theirs["end"].to_numpy(np.float64) if "end" in theirs else start + scores.window
    recording, index = scores.number(theirs["file"], start)
    longer = end - start > scores.window + 0.06
    row = np.flatnonzero((recording >= 0) & ~longer)
    position = position_of(recording[row], index[row])
    rest = np.flatnonzero(((recording < 0) | longer) & np.isfinite(end + scores.window + scores.hop))
    half = np.minimum(end[rest] - start[rest], scores.window) / 2
    first = np.ceil((start[rest] + half - scores.window) / scores.hop - 1e-6).clip(min=0)
    count = (np.floor((end[rest] - half) / scores.hop + 1e-6) + 1 - first).clip(0, 1000).astype(np.int64)
    if not len(rest := rest.repeat(count)):
        return row, position
    recording, index = scores.number(
        theirs["file"].take(rest), (first.repeat(count) + places(count)) * scores.hop
    )
    ours = recording >= 0
    return np.append(row, rest[ours]), np.append(position, position_of(recording[ours], index[ours]))


def _by_other_classifier(scores: Scores, other: Scores, species: list[str]) -> Iterator[tuple[str, _Ranked]]:
    none, matched = np.empty(0, np.int64), False
    for name in species:
        parts = [(none, np.empty(0))]
        theirs = other.namesake(name, species)
        for rows in other.rows(theirs) if theirs else ():
            row, position = _overlaps(scores, rows)
            parts.append((position, rows["score"].to_numpy(np.float64)[row]))
            matched |= bool(len(row))
        position, value = map(np.concatenate, zip(*parts, strict=True))
        yield name, _Ranked(position, value, none)
    if not matched:
        raise ValueError(
            f"The classifier given as features has no score for {', '.join(species[:3])} in these "
            f"recordings. Its species begin {list(other.species[:3])}, and its files "
            f"{other.blocks['file'].unique().tolist()[:2]}. Both must be named as in the scores."
        )


class _FirstPass(NamedTuple):
    """What the probes are learnt from."""

    pairs: list[tuple[Ints, Ints]]  # the `_overlaps` of each batch
    sampled: Ints
    sample: Singles
    detected: Floats  # (species, features and a count): the sums over each one's detections
    heard: Floats  # the same for each heard window


def _first_pass(scores: Scores, features: Features, found: Mapping[str, Ints], heard: Ints) -> _FirstPass:
    windows = int(scores.effort().size.sum())
    owner = np.repeat(np.arange(len(found)), list(map(len, found.values())))
    detected, which = np.unique(np.concatenate(list(found.values())), return_inverse=True)
    owners = (adder(owner, len(found)) @ adder(which, len(detected)).T).tocsc()
    pairs, sample, sampled = [], [], []
    sums, of_heard = (np.zeros((len(rows), features.width + 1)) for rows in (found, heard))
    for theirs, values in features.batches():
        row, position = _overlaps(scores, theirs)
        pairs.append((row, position))
        # A hash of the position, so that the sample does not depend on the order of the rows.
        lucky = pd.util.hash_array(position) < np.float64(2.0**64 * _SAMPLE / windows)
        sample.append(values[row[lucky]])
        sampled.append(position[lucky])
        own, place = _among(detected, position)
        sums += np.asarray(owners[:, place] @ _with_ones(values[row[own]]))
        own, place = _among(heard, position)
        np.add.at(of_heard, place, _with_ones(values[row[own]]))
    covered = len(np.unique(np.concatenate([position for _, position in pairs])))
    if covered < _COVERED * windows:
        raise ValueError(
            f"{features.title} has features for {covered:,} of the {windows:,} analysed windows, and needs "
            f"them for all. Name each by its file and start, as in {scores.blocks['file'].iloc[0]!r} at 0 s."
        )
    return _FirstPass(pairs, np.concatenate(sampled), np.concatenate(sample), sums, of_heard)


def _by_probes(
    scores: Scores, features: Features, found: Mapping[str, Ints], lessons: Mapping[str, Lessons]
) -> Iterator[tuple[str, _Ranked]]:
    """Two passes: one to learn a direction for each species and round, and one to rank every window."""
    heard = np.unique(np.concatenate([own.position for own in lessons.values()]))
    first = _first_pass(scores, features, found, heard)
    whiten, limits = Whitener.of(first.sample), {}
    probes = [
        Probes.learn(whiten, detected, first.heard[np.searchsorted(heard, own.position)], own.round)
        for detected, own in zip(first.detected, map(lessons.__getitem__, found), strict=True)
    ]
    for name, usual in zip(found, project(first.sample, probes), strict=True):
        # The newest probe keeps some more, since its grades are then cut by exact ranks.
        shares = context.HINTED_SHARES[0] * np.append(np.ones(usual.shape[1] - 1), 1.5)
        limits[name] = context.limits(usual[~np.isin(first.sampled, found[name])], shares)
    ranked: dict[str, list[_Ranked]] = {name: [] for name in found}
    for (row, position), (_, values) in zip(first.pairs, features.batches(), strict=True):
        for name, probe, value in zip(found, probes, project(values[row], probes), strict=True):
            own, place = _among(lessons[name].position, position)
            value[own] = probe.held_out[place]
            own, _ = _among(found[name], position)
            value[own] -= probe.own_part(values[row[own]])
            high = value > limits[name]
            newest, earlier = high[:, -1], high[:, :-1].any(axis=1)
            ranked[name].append(_Ranked(position[newest], value[newest, -1], position[earlier]))
    for name, parts in ranked.items():
        yield name, _Ranked(*map(np.concatenate, zip(*parts, strict=True)))


def _among(known: Ints, position: Ints) -> tuple[Ints, Ints]:
    """Which positions are among the ascending known ones, and where."""
    place = np.searchsorted(known, position)
    own = np.flatnonzero(np.append(known, -1)[place] == position)
    return own, place[own]


def _with_ones(values: Singles) -> Floats:
    return np.pad(values.astype(np.float64), ((0, 0), (0, 1)), constant_values=1)


@dataclass(frozen=True, eq=False)
class FeatureSums:
    """A fingerprint of the features of each block's recording, which rows in another order also have.

    `read` is what it was taken from, so that unchanged files are read only once.
    """

    by_block: Floats
    read: object = None

    @classmethod
    def of(
        cls, scores: Scores, species: Sequence[str], last: "FeatureSums | None" = None
    ) -> "FeatureSums | None":
        if (features := scores.features) is None:
            return None
        paths = features.source if isinstance(features, Features) else ()
        read = scores, [path.stat().st_mtime_ns for path in paths] if isinstance(paths, list) else ()
        if last and last.read == read:
            return last
        # The weights tell a value in one window from the same value in another.
        parts = [
            (size * (2 + np.cos(rows["start"]))).groupby(rows["file"].astype(str)).sum()
            for rows, size in _sizes(features, species)
        ]
        sums = pd.concat(parts or [pd.Series([], dtype=float)]).groupby(level=0).sum()
        code, files = pd.factorize(scores.blocks["file"].astype(str))
        place = match_files(files.tolist(), sums.index.tolist(), skip_shared=True)
        return cls(np.append(sums, 0.0)[place][code], read)

    def agree(self, by_block: Floats) -> bool:
        """Within the rounding of a network that is run again."""
        return np.allclose(self.by_block, by_block, rtol=1e-5, atol=0)


def _sizes(features: Features | Scores, species: Sequence[str]) -> Iterator[tuple[pd.DataFrame, Floats]]:
    if isinstance(features, Features):
        for rows, values in features.batches():
            yield rows, np.abs(values).sum(axis=1, dtype=np.float64)
        return
    for name in filter(None, (features.namesake(name, species) for name in species)):
        yield from ((rows, np.abs(rows["score"].to_numpy(np.float64))) for rows in features.rows(name))
