"""What the community model knows of a survey, gathered into units, and the features made from that."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats import context
from calldensity.stats.cells import largeness
from calldensity.stats.context import CONTEXTS, HINTED, KINDS, RIVALS
from calldensity.stats.listeners import UNWEIGHED, Weighed

_USUALLY_SINGLE = 0.3
_FEW_HINTS, _USUALLY_HINTED, _USUAL_GRADE = 8, 0.4, 0.8
_ALL_LISTED = 2.5  # how far under the detections the faint levels reach, in strength
SMALL_SURVEY = 10_000  # windows, of which a sample is a good part
_FEW_YESES = 3
_TOP_RANK = 1.2
_WEAK = 0.5  # the strength under which a detection was nearly missed


class Outcome(IntEnum):
    """What became of a clip.

    The known ones may have been chosen for their answer. They are facts about their own windows, and teach
    the model nothing.
    """

    YES = 0
    NO = 1
    UNSURE = 2
    KNOWN_YES = 3
    KNOWN_NO = 4
    WAITING = 5


@dataclass(frozen=True)
class Counted:
    """One species' windows and clips. A window's `kind` is as in `context`.

    Attributes
    ----------
    windows
        (blocks,): all analysed windows.
    block, kind, count
        The windows of every kind but 0, which is unlisted and far from any detection.
    clip_block, clip_kind, outcome
        The clips.
    weighed
        Those of the yes, no and unsure clips whose listeners may have erred.
    """

    windows: Ints
    block: Ints
    kind: Ints
    count: Ints
    clip_block: Ints
    clip_kind: Ints
    outcome: Ints
    weighed: Weighed = UNWEIGHED

    @property
    def plain(self) -> Ints:
        """(blocks,): the windows of kind 0."""
        return self.windows - np.bincount(self.block, self.count, len(self.windows)).astype(np.int64)


@dataclass(frozen=True)
class SurveyLayout:
    """What all species share.

    Attributes
    ----------
    group, chorus
        (blocks,): each block's group, and its detections of any species for each window.
    place, period
        (groups,): where and when each group is.
    strength
        (levels,): see `context.strengths`.
    sampled
        Whether each species has a random sample of its own. That can bound what the classifier misses, so
        the prior need not.
    """

    group: Ints
    chorus: Floats
    place: Ints
    period: Ints
    strength: Floats
    sampled: bool = False

    @property
    def listed(self) -> float:
        """How far the faint scores are listed: 0 if none is, and 1 if all are."""
        return float(min(-self.strength.min() / _ALL_LISTED, 1))

    @cached_property
    def liveliness(self) -> Floats:
        """(blocks,): the chorus, on a scale with a mean of 0 and a spread of about 1."""
        return _standard(np.log(self.chorus + self.chorus.mean() / 4 + 1e-12))

    @cached_property
    def place_liveliness(self) -> Floats:
        place = self.place[self.group]
        return _standard(np.bincount(place, self.liveliness) / np.bincount(place))


def _standard(values: Floats) -> Floats:
    return np.asarray(((values - values.mean()) / max(values.std(), 0.3)).clip(-2.5, 2.5))


class Species:
    """One species' blocks, gathered into *units*, and their windows into *rows*.

    A block with a clip is a unit of its own. The others share a unit with those of their group that look
    alike, so the work grows with the groups and not with the audio. A row is a unit's windows of one kind.
    A place has two *parts*: its blocks with a detection, and its *dark* blocks, which have none.

    Attributes
    ----------
    suggestion
        (units,): the log-odds of a call that a block's detections suggest by themselves.
    active, found
        (places,): the blocks with detections that hold a call, if any does; and the chance that any does.
    overlooked
        The places that show the species in just one block, for each that shows it in none.
    singles
        (places,): the share of the active blocks with detections that have just one.
    """

    def __init__(self, counted: Counted, layout: SurveyLayout) -> None:
        self.layout = layout
        summary = _summarise(counted, layout)
        unit = _gather(counted, layout, summary)
        self.unit_of_block = unit.astype(np.int32)
        recorded = counted.windows > 0
        self.copies = np.bincount(unit, recorded).astype(np.int64)
        self.summary: dict[str, Floats] = {
            name: np.bincount(unit, values * recorded) / self.copies.clip(min=1)
            for name, values in summary.items()
        }
        self.group = np.zeros(len(self.copies), np.int64)
        self.group[unit] = layout.group
        self.place = layout.place[self.group]

        keys = np.concatenate(
            [np.arange(len(self.copies)) * KINDS, unit[counted.block] * KINDS + counted.kind]
        )
        plain = np.bincount(unit, counted.plain)
        keys, row = np.unique(keys, return_inverse=True)
        windows = np.bincount(row, np.concatenate([plain, counted.count])).astype(np.int64)
        self._keys, self.windows = keys[windows > 0], windows[windows > 0]
        self.unit, self.kind = np.divmod(self._keys, KINDS)
        self.clip_row = self.row_of(counted.clip_block, counted.clip_kind)
        self.outcome, self.weighed = counted.outcome, counted.weighed
        self.large = largeness(self.windows.sum(), SMALL_SURVEY)
        self.detected = self.summary["detections"] > 0
        self.suggestion = self.summary["suggestion"]
        grade = (self.kind // HINTED - context.FORMERLY).clip(min=0)
        found = self.windows * layout.strength[context.level_of(self.kind)].clip(min=0)
        self.hinted, self._usual_grade = grade.any(), found @ grade / (found.sum() + 1)
        # Features that also single out the best detections are the likelier to know the calls.
        self._agreement = self.hinted * (found @ (grade > 0) + 1) / (found.sum() + 3)
        self.places = int(layout.place.max()) + 1
        self.part = self.place + self.places * ~self.detected
        # First guesses, which the fit refines.
        self.active, self.found, self.overlooked = self.by_place(self.suggested), np.zeros(self.places), 0.1
        self.singles = np.full(self.places, _USUALLY_SINGLE)

    @property
    def suggested(self) -> Floats:
        return np.asarray(special.expit(self.suggestion) * self.detected)

    def row_of(self, block: Ints, kind: Ints) -> Ints:
        return np.searchsorted(self._keys, self.unit_of_block[block] * np.int64(KINDS) + kind)

    def clips(self, *outcomes: Outcome) -> Ints:
        """(rows,): the clips with any of these outcomes."""
        return np.bincount(self.clip_row[np.isin(self.outcome, outcomes)], minlength=len(self.windows))

    def certain(self, *outcomes: Outcome) -> Ints:
        """(rows,): those of them that are taken at their word."""
        doubted = self.weighed.among(np.isin(self.outcome, outcomes)).clip
        return self.clips(*outcomes) - np.bincount(self.clip_row[doubted], minlength=len(self.windows))

    @property
    def unheard(self) -> Ints:
        """(rows,): the windows without an answer."""
        return self.windows - self.clips(*set(Outcome) - {Outcome.WAITING})

    @property
    def heard_at_all(self) -> bool:
        return bool(np.isin(self.outcome, [Outcome.YES, Outcome.KNOWN_YES]).any())

    def by_place(self, values: Floats | Bools | float) -> Floats:
        """A value of each unit's blocks, added up for each place."""
        return np.bincount(self.place, values * self.copies, self.places).astype(np.float64)

    def part_features(self) -> dict[str, Floats]:
        mass, blocks = self.by_place(self.suggested), self.by_place(1.0)
        best = np.full(self.places, -4.0)
        np.maximum.at(best, self.place[self.detected], self.suggestion[self.detected])
        faint = self.by_place(self.summary["faint"]) / blocks.clip(min=1)
        widespread = special.logit(((1 - np.exp(-mass)).sum() + 0.5) / (self.places + 1)) + 1
        detected = {
            "detected": 1,
            "mass": np.log1p(mass / 0.5),
            "best": best.clip(max=4),
            "range": widespread,
        }
        dark = {
            "dark": 1,
            "dark, sampled": self.layout.sampled,
            "dark, overlooked": np.log(self.overlooked),
            "dark, found": np.log1p(self.found / (1 - self.found) * (1 + 1 / self.overlooked)),
            "dark, faint": faint - faint.mean(),
            "dark, chorus": self.layout.place_liveliness,
            "dark, hints": np.log((self.by_place(np.exp(self.summary["hints"])) + 1) / (blocks + 1))
            * self._agreement,
        }
        none = np.zeros(self.places)
        return {name: np.append(none + value, none) for name, value in detected.items()} | {
            name: np.append(none, none + value) for name, value in dark.items()
        }

    def unit_features(self) -> dict[str, Floats]:
        s, detected = self.summary, self.detected * 1.0
        dark, blocks = 1 - detected, self.by_place(1.0)[self.place].clip(min=1)
        others = self.by_place(self.suggested)[self.place] - self.suggested * (self.copies > 0)
        noise = self.by_place(detected - self.suggested)[self.place]
        return {
            "dark": dark,
            "dark, sampled": dark * self.layout.sampled,
            "dark, effort": dark * np.log(blocks),
            "dark, activity": dark * np.log(self.active[self.place] + 0.5),
            "dark, singles": dark * np.log(self.singles / _USUALLY_SINGLE)[self.place],
            "dark, length": dark * s["length"],
            "dark, chorus": dark * s["chorus"],
            "dark, faint": dark * s["faint"],
            "dark, best faint": dark * s["best faint"],
            "dark, hints": dark * s["hints"],
            "dark, hints agree": dark * s["hints"] * self._agreement,
            "hints": detected * s["hints"],
            "season": self._season(),
            "length": s["length"] - np.average(s["length"], weights=self.copies + 1e-9),
            "detected": detected,
            "number": np.log(s["detections"].clip(min=1)),
            "clustered": s["clustered"],
            "best": s["best"],
            "beaten": s["beaten"],
            "activity": detected * np.log1p(others.clip(min=0)),
            "noise": detected * np.log1p(noise),
        }

    def row_features(self, rows: Ints | slice = slice(None)) -> dict[str, Floats]:
        unit, (hint, level, close, rival) = self.unit[rows], _split(self.kind[rows])
        grade = (hint - context.FORMERLY).clip(min=0)
        strength, s = self.layout.strength[level], self.summary
        found, faint = (strength > 0) * 1.0, (strength < 0) * 1.0
        missed, among = 1 - found, (strength <= 0) * self.detected[unit] * 1.0
        # Counted from the usual missed call's, so that good hints move calls and do not add to them.
        missed_here = missed * self.hinted
        hinted, graded = missed_here * ((grade > 0) - _USUALLY_HINTED), missed_here * (grade - _USUAL_GRADE)
        # One curve through all levels: where the lower detections hold few calls, fewer still were missed.
        curve, faintest = np.full(len(unit), self.layout.sampled * 1.0), self.layout.strength.min()
        listed = self.layout.listed  # a table that is cut says little of how the curve goes on
        # In a large survey, a rate too low to be heard would far outweigh a rare species' found calls. Until
        # the scores have led to some yeses, it may.
        yeses = np.count_nonzero(self.outcome == Outcome.YES)
        large = self.large * yeses / (yeses + _FEW_YESES)
        rank = context.normal_ranks(np.append(faintest - 0.7, self.layout.strength[1:]))[level]
        return {
            "curve": curve,
            "curve, rank": curve * rank,
            "curve, faint": curve * listed,
            # Without a sample it turns about the top scores, so that noes there still count against presence.
            "curve, faint, rank": (rank - _TOP_RANK * (1 - curve)) * listed,
            "curve, faint, found": found * listed,
            "curve, faint, large": (rank - _TOP_RANK).clip(min=-2, max=0) * listed * large,
            "missed, large": missed * curve * large,
            "missed": missed,
            "missed, sampled": missed * self.layout.sampled,
            "missed, length": missed * s["length"][unit],
            "missed, far, length": missed * (close == context.FAR) * s["length"][unit],
            "missed, among detections": among,
            "missed, weak": among * np.log1p(2 * s["weak"])[unit],
            "missed, place": among * self._weakness()[self.place[unit]],
            "missed, number": among * np.log(s["detections"].clip(min=1))[unit],
            "missed, clustered": among * (s["clustered"][unit] > 0),
            "missed, loudness": among * (s["loudness"][unit] - 1),
            "missed, chorus": missed * s["chorus"][unit],
            "missed, some way": missed * (close >= context.SOME_WAY),
            "missed, near": missed * (close >= context.NEAR),
            "missed, beside": missed * (close >= context.BESIDE),
            "missed, between": missed * (close >= context.BETWEEN),
            "missed, formerly hinted": missed * (hint == context.FORMERLY),
            "missed, hinted": hinted,
            "missed, grade": graded,
            "missed, hints agree": (hinted + graded) * self._agreement,
            "found, grade": found * (grade - self._usual_grade),
            "faint": faint,
            "faint, strength": faint * (strength + 2),
            "faint, upper": faint * (strength + 1.5).clip(min=0),
            "faint, recording": missed * s["faint"][unit],
            "found": found,
            "found, strength": found * strength,
            "found, upper": found * (strength - 2).clip(min=0),
            "found, near": found * (close >= context.NEAR),
            "found, beside": found * (close >= context.BESIDE),
            "found, leading": (rival == context.LEADING) * 1.0,
            "found, beaten": (rival == context.BEATEN) * 1.0,
        }

    def _weakness(self) -> Floats:
        """(places,): how much more than usual the likely calls pile up at the cut-off, as a far bird's do."""
        weak, all = (self.by_place(self.suggested**2 * self.summary[name]) for name in ("weak", "detections"))
        usual = (weak.sum() + 1) / (all.sum() + 5)
        return np.asarray(np.log((weak + 8 * usual) / (all + 8) / 0.2))

    def _season(self) -> Floats:
        """How much more active each unit's place is in its period than at other times, by the scores."""
        period = self.layout.period[self.group]
        if not period.any():
            return np.zeros(len(period))

        def total(index: Ints, values: Floats) -> Floats:
            return np.asarray(np.bincount(index, values * self.copies)[index])

        mass = self.suggested**2
        usual = (self.by_place(mass) / self.by_place(1.0).clip(min=1))[self.place]
        everywhere = (total(period, mass) - mass + 0.3) / (total(period, usual) + 0.3)
        here = (total(self.group, mass) - mass + 1) / (total(self.group, usual) * everywhere + 1)
        return np.asarray(np.log((everywhere * here).clip(min=1e-3)))


def _split(kind: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The hint, level, closeness and rival."""
    return kind // HINTED, context.level_of(kind), *np.divmod(kind % CONTEXTS, RIVALS)


def _summarise(counted: Counted, layout: SurveyLayout) -> dict[str, Floats]:
    """What each block's own scores say."""
    hint, level, close, rival = _split(counted.kind)
    strength, blocks = layout.strength[level], len(counted.windows)
    found = strength > 0

    def total(values: Floats | Bools) -> Floats:
        return np.bincount(counted.block, values * counted.count, blocks).astype(np.float64)

    def highest(values: Floats) -> Floats:
        best = np.zeros(blocks)
        np.maximum.at(best, counted.block, values)
        return best

    detections, size = total(found), counted.windows.clip(min=1)
    height = (level > 0) * (strength.clip(max=0) + 3).clip(min=0)
    faint, best_faint = np.zeros(blocks), np.zeros(blocks)
    if (layout.strength < 0).any():
        faint, best_faint = total(height) / size, highest(height)
        faint, best_faint = faint - np.median(faint), best_faint - np.median(best_faint)
    # Each grade of hint is about four times rarer than the last, and weighs as much more.
    hints = total((hint > context.FORMERLY) * 4.0 ** (hint - context.FORMERLY))
    summary = {
        "hints": np.log((hints + _FEW_HINTS) / (hints.sum() / size.sum() * size + _FEW_HINTS)),
        "detections": detections,
        "clustered": np.log1p(total(found & (close >= context.NEAR))),
        "weak": total(found * (1 - strength / _WEAK).clip(min=0)),
        "best": highest(strength * found),
        "loudness": total(strength * found) / detections.clip(min=1),
        "beaten": total(rival == context.BEATEN) / detections.clip(min=1),
        "faint": faint,
        "best faint": best_faint,
        "length": np.log(size / 60),
        "chorus": layout.liveliness,
    }
    # A rough log-odds that a block with detections holds a call, from which places are compared.
    number = np.log(detections.clip(min=1))
    summary["suggestion"] = -2 + number + summary["clustered"] + summary["best"] - 4 * summary["beaten"]
    return summary


def _gather(counted: Counted, layout: SurveyLayout, summary: dict[str, Floats]) -> Ints:
    """The unit of each block."""
    detected = summary["detections"] > 0
    looks = (
        detected * np.ceil(np.log2(summary["detections"].clip(min=1)) + 1),
        detected * summary["suggestion"].clip(-4, 5) / 0.75,
        detected * summary["beaten"] * 2,
        ~detected * summary["chorus"],
        ~detected * summary["best faint"],
        summary["faint"] * 2,
        summary["length"],
        summary["hints"],
    )
    key = layout.group.astype(np.int64) * 2 + (counted.windows > 0)
    for look in looks:
        key = key * 32 + (np.rint(look).astype(np.int64) + 16).clip(0, 31)
    key[counted.clip_block] = -1 - counted.clip_block
    return np.unique(key, return_inverse=True)[1]
