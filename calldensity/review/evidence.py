"""What any model may see of a review: each species' clips as arrays, counted into the form that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.census import Census
from calldensity.review.labels import Label
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.scores.groups import PERIODS
from calldensity.stats.bins import cell_of
from calldensity.stats.cells import CellCounts, carried_worth
from calldensity.stats.community import Counted, Layout, Outcome

MAX_PAIRS = 500_000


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

    @classmethod
    def of(cls, review: Review, species: str) -> "Evidence":
        rows = review.rows_of(species)
        clips = review.drawn if len(review.species) == 1 else review.drawn.take(rows)
        cell = cell_of(clips["score"].to_numpy(), review.censuses[species].edges)
        label = np.array([review.labels.get(clip, "") for clip in clips["clip"].tolist()], dtype="U6")
        block, start, round, random = (clips[c].to_numpy() for c in ("block", "start", "round", "random"))
        kind = None if review.surroundings is None else review.surroundings.clip_kind[rows]
        informative, carried = review.informative[rows], review.carried[rows]
        return cls(review, species, block, cell, start, round, random, informative, kind, label, carried)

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
        return Counted(self.census.windows, block, kind, count, self.block, self.kind, outcome)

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
        return replace(self, label=np.where(self.label == "unsure", label, self.label))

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
        )

    def _worth(self, groups: Groups, taught: Bools) -> Floats | None:
        """`CellCounts.worth`. Clips drawn by other scores are no fair sample of these scores' cells."""
        census, weighted = self.census, self.in_rounds("carried") & (self.label != "")
        if not weighted.any():
            return None
        cell, worth = census.bin_of_cell(census.curve_edges)[self.cell], np.ones(len(self.cell))
        windows = census.merge(census.by_group(self.review.groups(()))[0], census.curve_edges).astype(
            np.int64
        )
        for number in np.unique(self.round[weighted]):
            own = weighted & (self.round == number)
            worth[own] = carried_worth(self.carried[own], cell[own], windows)
        shape, means = (len(groups.keys), len(windows)), []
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
    layout: Layout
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
        sampled = any(round.design == "auto" for round in review.rounds[:1])
        chorus = review.surroundings.detections / counted[0].windows.clip(min=1)
        return cls(
            groups,
            places,
            Layout(groups.codes, chorus, place, period, review.surroundings.strength(), sampled),
            counted,
        )


def member_of(groups: Groups) -> Ints:
    """One block of each group, through which to look up whatever the whole group shares."""
    member = np.zeros(len(groups.keys), dtype=np.int64)
    member[groups.codes] = np.arange(len(groups.codes))
    return member
