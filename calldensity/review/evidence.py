"""What any model may see of a review: each species' clips as arrays, counted into the form that it takes.

Every model reads the answers by one rule. A clip on which no listener was sure is unsure. The others count
as labelled, until listeners share enough clips to show how often each errs. From then on a yes or a no is
*weighed*: it is evidence by its listener's rates, and no proof.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.census import Census
from calldensity.review.labels import ADOPTED, Label, latest
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.scores.groups import PERIODS
from calldensity.stats.bins import cell_of
from calldensity.stats.cells import CellCounts, Doubts, carried_worth, positions
from calldensity.stats.community import Counted, Outcome, SurveyLayout
from calldensity.stats.listeners import BANDS, UNWEIGHED, Errors, Weighed, fit_errors

MAX_PAIRS = 500_000
LEAST_SHARED = 20  # clips with a yes or no from two listeners


class Hearing(NamedTuple):
    """A review's listeners and their errors. `pattern` is -1 for each clip that is not weighed."""

    names: list[str]
    shared: Ints
    errors: Errors
    pattern: Ints


_HEARINGS: WeakKeyDictionary[Review, Hearing | None] = WeakKeyDictionary()


def hearing_of(review: Review) -> Hearing | None:
    """None unless listeners share enough clips. The same answers always give the same rates."""
    if review not in _HEARINGS:
        _HEARINGS[review] = _hearing(review)
    return _HEARINGS[review]


def _hearing(review: Review) -> Hearing | None:
    own = [answer for answer in review.answers if not answer.listener.startswith(ADOPTED)]
    if len(names := sorted({answer.listener for answer in own})) < 2:
        return None
    standing, number = latest(own), {name: place for place, name in enumerate(names)}
    said, first = np.zeros((len(review.drawn), len(names)), np.int8), np.zeros(len(review.drawn), np.int64)
    for row, clip in enumerate(review.drawn["clip"].tolist()):
        for name, answer in reversed(standing.get(clip, {}).items()):
            said[row, number[name]] = (answer.label == "yes") - (answer.label == "no")
            # Listeners may have been given different sites, and an unsure clip is unlike the others.
            first[row] = 2 * number[name] + (answer.label == "unsure")
    said[~review.informative] = 0
    hearings = np.count_nonzero(said, axis=1)
    if (hearings > 1).sum() < LEAST_SHARED:
        return None
    species, band, score = np.zeros_like(first), np.zeros_like(first), review.drawn["score"].to_numpy()
    for place, (name, census) in enumerate(review.censuses.items()):
        rows, windows = review.rows_of(name), census.by_group(review.groups(()))[0]
        species[rows] = place
        band[rows] = np.digitize(positions(windows), BANDS)[cell_of(score[rows], census.edges)]
    used, population = hearings > 0, first * (len(BANDS) + 1) + band
    errors = fit_errors(said[used], species[used], population[used], np.random.default_rng(0))
    pattern = np.full(len(used), -1)
    pattern[used] = errors.pattern
    return Hearing(names, np.count_nonzero(said[hearings > 1], axis=0), errors, pattern)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The clips of one species. A clip not yet heard has the label ""."""

    review: Review
    species: str
    block: Ints
    cell: Ints
    start: Floats
    round: Ints
    random: Bools
    informative: Bools
    kind: Ints | None
    label: NDArray[np.str_]
    carried: Floats
    weighed: Weighed
    rates: Floats | None  # if any clip is weighed: (2, draws) of the listeners' miss and false-yes rates

    @classmethod
    def of(cls, review: Review, species: str) -> "Evidence":
        rows = review.rows_of(species)
        clips = review.drawn if len(review.species) == 1 else review.drawn.take(rows)
        cell = cell_of(clips["score"].to_numpy(), review.censuses[species].edges)
        label = np.array([review.labels.get(clip, "") for clip in clips["clip"].tolist()], dtype="U6")
        block, start, round, random = (clips[c].to_numpy() for c in ("block", "start", "round", "random"))
        kind = None if review.surroundings is None else review.surroundings.clip_kind[rows]
        informative, carried = review.informative[rows], review.carried[rows]
        weighed, rates = UNWEIGHED, None
        if (hearing := hearing_of(review)) and ((pattern := hearing.pattern[rows]) >= 0).any():
            weighed = Weighed(np.arange(len(rows)), pattern, hearing.errors.odds).among(pattern >= 0)
            rates = hearing.errors.mean_rates(hearing.errors.species == review.species.index(species))
        arrays = block, cell, start, round, random, informative, kind, label, carried
        return cls(review, species, *arrays, weighed, rates)

    def counted(self) -> Counted:
        """The windows and clips by kind, for the community model."""
        assert self.review.surroundings is not None
        assert self.kind is not None
        outcome = np.full(len(self.label), Outcome.WAITING)
        outcome[self.ignorable & (self.label == "unsure")] = Outcome.UNSURE
        outcome[self.label == "yes"] = np.where(self.ignorable, Outcome.YES, Outcome.KNOWN_YES)[
            self.label == "yes"
        ]
        outcome[self.label == "no"] = np.where(self.ignorable, Outcome.NO, Outcome.KNOWN_NO)[
            self.label == "no"
        ]
        block, kind, count = self.review.surroundings.kinds[self.species]
        weighed = self.weighed.among(self.ignorable)
        return Counted(self.census.windows, block, kind, count, self.block, self.kind, outcome, weighed)

    @property
    def census(self) -> Census:
        return self.review.censuses[self.species]

    def in_rounds(self, *designs: str) -> Bools:
        of_design = np.array([round.design in designs for round in self.review.rounds], dtype=np.bool_)
        return np.asarray(of_design[self.round - 1] & self.informative & ~self.random)

    @property
    def borrowed(self) -> Bools:
        """The clips from elsewhere of which it is known how they were chosen."""
        return self.in_rounds("by_score", "carried", "checklists")

    @property
    def ignorable(self) -> Bools:
        """The clips that a model can take at face value: what they were chosen by, it sees too."""
        return self.informative & ~self.in_rounds("carried")

    def weights(self) -> Floats:
        """The windows that each answered random clip stands for, carried ones included, and 0 for others.

        Where several samples cover the same recordings, each counts by its share of the clips there.
        """
        review, chance, own = self.review, self.carried.copy(), self.random & (self.label != "")
        chance[own] = review.inclusion(self.species, self.block[own], self.cell[own])
        used = (chance > 0) & (self.label != "")
        part = review.instalments().codes[self.block]
        sample = part * (len(review.rounds) + 1) + np.where(self.random, 0, self.round)
        share = np.bincount(sample, used)[sample] / np.bincount(part, used)[part].clip(min=1)
        return np.asarray(np.divide(share, chance, out=np.zeros(len(used)), where=used))

    def check_reached(self, purpose: str) -> None:
        """Refuse, for what cannot extrapolate, a review with added recordings that no draw has reached."""
        groups = self.review.instalments()
        windows = np.bincount(groups.codes, self.census.windows)
        reached = np.bincount(groups.codes[self.block], self.weights(), len(windows)) > 0
        if reached.any() and windows[~reached].any():
            raise ValueError(
                f"{windows[~reached].sum():,.0f} windows were added to this review, and no random clip of "
                f"{self.species!r} among them has been heard. {purpose} needs some: use draw_more."
            )

    def with_unsure_as(self, label: Label) -> "Evidence":
        unsure = self.label == "unsure"
        return replace(self, label=np.where(unsure, label, self.label), weighed=self.weighed.among(~unsure))

    def with_design(self, by: Sequence[str]) -> tuple[str, ...]:
        """`by`, after every column that clips were drawn by: leaving one out would bias an estimate."""
        numbers = np.unique(self.round[self.picked_by_score | self.borrowed])
        rounds = [
            *self.review.rounds_of(self.species),
            *(self.review.rounds[number - 1] for number in numbers),
        ]
        drawn_by = (name for round in rounds for name in round.by)
        return tuple(dict.fromkeys([*drawn_by, *by]))

    @property
    def picked_by_score(self) -> Bools:
        """The clips picked for their own score alone. Those of a budget were picked for their context too."""
        return self.in_rounds("top", "borderline")

    @property
    def picked_by_context(self) -> bool:
        """Whether it takes the community model to say how its clips differ from the other windows."""
        picked = self.review.on_budget or bool((self.ignorable & ~self.random).any())
        return picked and self.review.default_method == "community"

    def count(self, groups: Groups, which: Bools) -> Ints:
        """Some of the clips, counted by group and cell."""
        shape = len(groups.keys), self.census.cells
        flat = np.ravel_multi_index((groups.codes[self.block[which]], self.cell[which]), shape)
        return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)

    def cells(self, groups: Groups) -> CellCounts:
        """Counts in the default model's cells. `groups` must split the groups of every round."""
        census = self.census

        def merged(by_cell: Ints) -> Ints:
            return census.merge(by_cell, census.curve_edges).astype(np.int64)

        def answers(kind: Bools, label: Label) -> Ints:
            return merged(self.count(groups, kind & (self.label == label)))

        picked = self.picked_by_score | self.borrowed
        windows = census.by_group(groups)
        chance = self.review.inclusion(self.species, member_of(groups)[:, None], np.arange(census.cells))
        return CellCounts(
            windows=merged(windows),
            yes=answers(self.random | picked, "yes"),
            no=answers(self.random | picked, "no"),
            unsure=answers(self.random | self.borrowed, "unsure"),
            chosen_yes=answers(~self.random & ~picked, "yes"),
            chosen_no=answers(~self.random & ~picked, "no"),
            inclusion=census.merge(windows * chance, census.curve_edges) / merged(windows).clip(min=1),
            factors=groups.factors,
            picked_yes=answers(picked, "yes"),
            picked_no=answers(picked, "no"),
            worth=self._worth(groups, self.random | picked),
            doubts=self._doubts(groups, picked),
        )

    def _doubts(self, groups: Groups, picked: Bools) -> Doubts | None:
        # A disputed clip that was picked is left out, as an unsure one is.
        weighed = self.weighed.among(self.random | self.borrowed | picked & (self.label != "unsure"))
        if not len(weighed.clip):
            return None
        label = np.select([self.label == "yes", self.label == "no"], [0, 1], 2)
        cell = self.census.bin_of_cell(self.census.curve_edges)[self.cell]
        shape = 3, 2, len(groups.keys), len(self.census.curve_edges) + 2
        place = np.ravel_multi_index((label, picked & (label < 2), groups.codes[self.block], cell), shape)
        place, clips, odds = weighed.gathered(place)
        label, chosen, group, cell = np.unravel_index(place, shape)
        return Doubts(label, chosen, group, cell, clips, odds)

    def worth(self) -> Floats:
        """How many answers each clip counts for. Those drawn by other scores are no fair sample of a cell."""
        census, weighted = self.census, self.in_rounds("carried") & (self.label != "")
        cell, worth = census.bin_of_cell(census.curve_edges)[self.cell], np.ones(len(self.cell))
        for number in np.unique(self.round[weighted]):
            own = weighted & (self.round == number)
            windows = census.merge(census.by_group(self.review.groups(()))[0], census.curve_edges)
            worth[own] = carried_worth(self.carried[own], cell[own], windows.astype(np.int64))
        return worth

    def _worth(self, groups: Groups, taught: Bools) -> Floats | None:
        """`CellCounts.worth`."""
        if not (self.in_rounds("carried") & (self.label != "")).any():
            return None
        census, worth = self.census, self.worth()
        cell = census.bin_of_cell(census.curve_edges)[self.cell]
        shape, means = (len(groups.keys), len(census.curve_edges) + 2), []
        place = np.ravel_multi_index((groups.codes[self.block], cell), shape)
        for label in ("yes", "no", "unsure"):
            which = taught & (self.label == label)
            total, count = (np.bincount(place, w * which, shape[0] * shape[1]) for w in (worth, 1))
            means.append(np.where(count > 0, total / count.clip(min=1), 1).reshape(shape))
        return np.array(means)


@dataclass(frozen=True, eq=False)
class Community:
    """All species of a review on one budget, in groups that split those asked for.

    A species is present or not at a *place*: a site if the recordings have one. Whatever varies within a
    place, such as the week, makes a *period*.
    """

    groups: Groups
    places: tuple[str, ...]
    layout: SurveyLayout
    counted: list[Counted]

    @classmethod
    def of(cls, review: Review, by: Sequence[str], samples: Sequence[Evidence] | None = None) -> "Community":
        assert review.surroundings is not None
        columns = list(dict.fromkeys([*(name for round in review.rounds for name in round.by), *by]))
        places = tuple(name for name in columns if name not in PERIODS)
        if "site" in review.blocks and review.blocks["site"].notna().all():
            places = ("site",)
        size = len(review.groups(places).keys)
        periods = [name for name in columns if len(review.groups((*places, name)).keys) > size]
        groups = review.groups((*places, *periods))
        if len(groups.keys) * len(review.species) > MAX_PAIRS:
            raise ValueError(
                f"{len(review.species):,} species in {len(groups.keys):,} groups are more than the "
                f"{MAX_PAIRS:,} pairs that one fit can hold. Use coarser groups, such as weeks."
            )
        place, period = (review.groups(names).codes[member_of(groups)] for names in (places, periods))
        counted = [sample.counted() for sample in samples or (Evidence.of(review, s) for s in review.species)]
        designs = [round.design for round in review.rounds if round.design not in ("by_score", "adopted")]
        sampled = designs[:1] == ["auto"]
        chorus = review.surroundings.detections / counted[0].windows.clip(min=1)
        return cls(
            groups,
            places,
            SurveyLayout(groups.codes, chorus, place, period, review.surroundings.strength(), sampled),
            counted,
        )


def member_of(groups: Groups) -> Ints:
    """One block of each group, through which to look up whatever the whole group shares."""
    member = np.zeros(len(groups.keys), dtype=np.int64)
    member[groups.codes] = np.arange(len(groups.codes))
    return member
