"""One species' clips as arrays, counted into the form that the estimators take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.census import Census
from calldensity.review.labels import Label
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.stats.bins import cell_of
from calldensity.stats.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Sample:
    """The clips of one species. A clip not yet heard has the label ""."""

    review: Review
    species: str
    block: Ints
    cell: Ints
    start: Floats
    round: Ints
    random: Bools
    label: NDArray[np.str_]

    @classmethod
    def of(cls, review: Review, species: str) -> "Sample":
        clips = review.drawn
        if len(review.species) > 1:
            clips = clips[clips["species"] == species]
        cell = cell_of(clips["score"].to_numpy(), review.censuses[species].edges)
        label = np.array([review.labels.get(clip, "") for clip in clips["clip"].tolist()], dtype="U6")
        block, start, round, random = (clips[c].to_numpy() for c in ("block", "start", "round", "random"))
        return cls(review, species, block, cell, start, round, random, label)

    @property
    def census(self) -> Census:
        return self.review.censuses[self.species]

    def with_unsure_as(self, label: Label) -> "Sample":
        return replace(self, label=np.where(self.label == "unsure", label, self.label))

    def with_design(self, by: Sequence[str]) -> tuple[str, ...]:
        """`by`, after every column that clips were drawn by: leaving one out would bias an estimate."""
        drawn_by = (name for round in self.review.rounds_of(self.species) for name in round.by)
        return tuple(dict.fromkeys([*drawn_by, *by]))

    def count(self, groups: Groups, which: Bools) -> Ints:
        """Some of the clips, counted by group and cell."""
        shape = len(groups.keys), self.census.cells
        flat = np.ravel_multi_index((groups.codes[self.block[which]], self.cell[which]), shape)
        return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)

    def evidence(self, groups: Groups) -> Evidence:
        """Counts in the default model's cells. `groups` must split the groups of every round."""
        census = self.census

        def merged(by_cell: Ints) -> Ints:
            return census.merge(by_cell, census.curve_edges).astype(np.int64)

        def answers(kind: Bools, label: Label) -> Ints:
            return merged(self.count(groups, kind & (self.label == label)))

        windows = census.by_group(groups)
        chance = self.review.inclusion(self.species, member_of(groups)[:, None], np.arange(census.cells))
        return Evidence(
            windows=merged(windows),
            yes=answers(self.random, "yes"),
            no=answers(self.random, "no"),
            unsure=answers(self.random, "unsure"),
            chosen_yes=answers(~self.random, "yes"),
            chosen_no=answers(~self.random, "no"),
            inclusion=census.merge(windows * chance, census.curve_edges) / merged(windows).clip(min=1),
            factors=groups.factors,
        )


def member_of(groups: Groups) -> Ints:
    """One block of each group, through which to look up whatever the whole group shares."""
    member = np.zeros(len(groups.keys), dtype=np.int64)
    member[groups.codes] = np.arange(len(groups.codes))
    return member
