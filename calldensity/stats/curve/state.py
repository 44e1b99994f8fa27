"""The groups' parameters as the Markov chains hold them. The last axis of every array is the chain."""

from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.stats.curve.labels import Labels, Totals
from calldensity.stats.curve.terms import TAILS, Term

SCALE_DOUBT = 0.4  # the prior standard deviation of a term's log scale


@dataclass(frozen=True)
class Shared:
    """A (groups, cells) pattern of log-odds with one normal coefficient for the whole study."""

    pattern: Floats
    mean: float
    spread: float
    rival: int  # the term that could explain the same labels


class Effects:
    """The effects of one term that touch a label, and their common scale."""

    def __init__(self, term: Term, labels: Labels, information: Floats, rng: np.random.Generator) -> None:
        chains = labels.yes.shape[1]
        key = term.level[labels.group] * term.bands + term.band[labels.cell]
        self.term = term
        self.keys, self.index = np.unique(key, return_inverse=True)
        self.total = Totals(self.index, len(self.keys))
        self.shape = term.shape[labels.cell, None]
        self.information = self.total(information * self.shape**2)
        self.scale: Floats = term.spread * np.exp(SCALE_DOUBT / 2 * rng.standard_normal(chains))
        self.values = rng.standard_normal((len(self.keys), chains)) / np.sqrt(self.precision())

    def precision(self) -> Floats:
        return self.information + self.scale**-2

    def on_rows(self, values: Floats) -> Floats:
        return values[self.index] * self.shape

    def log_prior(self, values: Floats, scale: Floats) -> Floats:
        return -(TAILS + 1) / 2 * np.log(1 + values**2 / (TAILS * scale**2), dtype=np.float32)

    def log_scale_prior(self, scale: Floats) -> Floats:
        return -((np.log(scale / self.term.spread) / SCALE_DOUBT) ** 2) / 2


class Occupancy:
    """Whether the species is present at each level of one grouping that has a label or a proof."""

    def __init__(self, level: Ints, labels: Labels) -> None:
        proven = Totals(level, level.max() + 1)(labels.proven) > 0
        self.level = level
        self.keys = np.union1d(level[labels.group], np.flatnonzero(proven.any(axis=1)))
        self.index = np.searchsorted(self.keys, level[labels.group])
        self.total = Totals(self.index, len(self.keys))
        self.proven = proven[self.keys]
        self.present = np.ones_like(self.proven)
        self.share = np.full(labels.yes.shape[1], 0.7)
