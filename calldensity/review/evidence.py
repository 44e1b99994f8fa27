"""What any method may see of a review: each species' clips as arrays.

Every model reads the answers by one rule. A clip on which no listener was sure is unsure. The others count
as labelled, until listeners share enough clips to show how often each errs. From then on a yes or a no is
*weighed*: it is evidence by its listener's rates, and no proof.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calldensity.advice import call
from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.census import Census
from calldensity.review.labels import ADOPTED, Label, latest
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.stats.cells import carried_worth, cell_of, positions
from calldensity.stats.listeners import BANDS, UNWEIGHED, Errors, Weighed, fit_errors

LEAST_SHARED = 20  # clips with a yes or no from two listeners


class Hearing(NamedTuple):
    """A review's listeners and their errors. `pattern` is -1 for each clip that is not weighed."""

    names: list[str]
    shared: Ints
    errors: Errors
    pattern: Ints


def hearing_of(review: Review) -> Hearing | None:
    """None unless listeners share enough clips. The same answers always give the same rates."""
    return review.derived(_hearing)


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
        block, start, round, random = (clips[c].to_numpy() for c in ("block", "start", "round", "random"))
        kind = None if review.surroundings is None else review.surroundings.clip_kind[rows]
        informative, label, carried = review.informative[rows], review.said[rows], review.carried[rows]
        weighed, rates = UNWEIGHED, None
        if (hearing := hearing_of(review)) and ((pattern := hearing.pattern[rows]) >= 0).any():
            weighed = Weighed(np.arange(len(rows)), pattern, hearing.errors.odds).among(pattern >= 0)
            rates = hearing.errors.mean_rates(hearing.errors.species == review.species.index(species))
        arrays = block, cell, start, round, random, informative, kind, label, carried
        return cls(review, species, *arrays, weighed, rates)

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
                f"{self.species!r} among them has been heard. {purpose} needs some: use {call('draw_more')}."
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

    def count(self, groups: Groups, which: Bools) -> Ints:
        """Some of the clips, counted by group and cell."""
        shape = len(groups.keys), self.census.cells
        flat = np.ravel_multi_index((groups.codes[self.block[which]], self.cell[which]), shape)
        return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)

    def worth(self) -> Floats:
        """How many answers each clip counts for. Those drawn by other scores are no fair sample of a cell."""
        census, weighted = self.census, self.in_rounds("carried") & (self.label != "")
        cell, worth = census.bin_of_cell(census.curve_edges)[self.cell], np.ones(len(self.cell))
        for number in np.unique(self.round[weighted]):
            own = weighted & (self.round == number)
            windows = census.on_curve(census.by_group(self.review.groups(()))[0])
            worth[own] = carried_worth(self.carried[own], cell[own], windows)
        return worth
