"""The chance of a piece's counts and answers, given the values of its parts, with every state summed out.

For one species in one group, with the equations of docs/equations.md:

    present     ~ Bernoulli(expit(presence))
    share       = expit(activity - depth * exp(scarcity) - reference)
    crowding    = log(-log(1 - share) / share)
    active[b]   ~ Bernoulli(present * share), whose odds the other species' chorus in the block multiplies
    class[b]    ~ noise's distribution or, if active and not expit(missed), a wider one at loudness + crowding
    call[b, w]  ~ Bernoulli(active[b] * expit(window[b, w] + crowding + exp(bouts) * busy[b]))
    window[b, w] = 1 + exp(sharpness) * (terms[b, w] . parts - 1)

An absent species' classes are drawn as if it were present, with the chance expit(mimic).

Values are (groups, parts, draws), in single precision.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from calldensity.arrays import Singles
from calldensity.stats.model.terms import CERTAIN, OF_BLOCKS, OF_RANKS, OF_SURPRISE, Piece

PRESENCE, ACTIVITY, MISSED, LOUDNESS, NOISE, BOUTS = 0, 1, 2, slice(3, 7), slice(7, 11), len(OF_BLOCKS)
SURPRISE, SHARPNESS, CHORUS, CALLING = range(len(OF_BLOCKS), len(OF_BLOCKS) + 4)
RANKS, DEPARTURES = slice(SHARPNESS + 1, -len(OF_SURPRISE)), slice(-len(OF_SURPRISE), None)
# How busy an active block is: the three-point quadrature of a normal effect.
NODE_STEP, NODE_SHARES = np.float32(3**0.5), np.array([1 / 6, 2 / 3, 1 / 6], np.float32)[:, None, None]
SCARCITY, MIMIC = 11, 12
_DEPTH = 1.5  # the log of the blocks with a detection in a group, in the surveys that the priors come from
_PIVOT = 1.0  # the log-odds that `sharpness` leaves as they are
_TINY = np.float32(1e-12)


class Constants(NamedTuple):
    """The counts' `dispersion`, the version of the answers' odds, and what multiplies `presence`."""

    dispersion: float
    version: int = 0
    steepness: float = 1.0


def odds(log_odds: Singles) -> Singles:
    """Bounded, so that products of them stay within single precision."""
    bounded: Singles = log_odds.clip(-25, 25)
    np.exp(bounded, out=bounded)
    return bounded


def expit(log_odds: Singles) -> Singles:
    return np.asarray(1 / (1 + odds(-log_odds)))


def log1p(values: Singles) -> Singles:
    """NumPy's own is four times as slow in single precision, as are its `expm1` and SciPy's `expit`."""
    rounded = 1 + values
    return np.log(rounded) + (values - (rounded - 1)) / rounded


def depth(piece: Piece) -> Singles:
    """(groups,): what multiplies scarcity. The more audio, the rarer a visitor that it shows."""
    return np.asarray((np.log1p(piece.counts.sum(axis=1)) - piece.reference) / _DEPTH).clip(min=1)


def _log_sum(one: Singles, other: Singles | float) -> Singles:
    return np.maximum(one, other) + np.log(1 + odds(-np.abs(one - other)))


@cache
def _waves(classes: int) -> Singles:
    """(classes, waves): cosines over the classes, of one half-period, two, and so on."""
    angles = np.pi * np.outer((np.arange(classes) + 0.5) / classes, 1 + np.arange(len(OF_RANKS)))
    return np.asarray(np.cos(angles), np.float32)


class Classes:
    """A logistic distribution with a place and a spread, cut into classes and bent by two waves."""

    def __init__(self, values: Singles, cuts: Singles, shift: float, bent: Singles | float) -> None:
        self.steps = cuts[:, None] * odds(-values[:, None, 1])
        under = odds(self.steps + (np.float32(shift) - values[:, None, 0]))
        self.above = 1 / (1 + under)
        self.plain = np.empty((len(values), len(cuts) + 1, values.shape[2]), np.float32)
        self.plain[:, 0], self.plain[:, -1] = under[:, 0] * self.above[:, 0], self.above[:, -1]
        self.plain[:, 1:-1] = (under[:, 1:] - under[:, :-1]) * self.above[:, 1:] * self.above[:, :-1]
        self.plain += _TINY
        self.waves = _waves(len(cuts) + 1)[:, 1:3]
        self.chance = self.plain * odds(self.waves @ values[:, 2:] + bent)
        self.chance /= self.chance.sum(axis=1, keepdims=True)

    def gradient(self, by_log_chance: Singles) -> tuple[Singles, Singles]:
        """By the four values, and by what else bends it."""
        pull = by_log_chance - self.chance * by_log_chance.sum(axis=1, keepdims=True)
        per_chance = pull / self.plain
        by_cut = self.above * (1 - self.above) * (per_chance[:, 1:] - per_chance[:, :-1])
        place, spread = by_cut.sum(axis=1, keepdims=True), (by_cut * self.steps).sum(axis=1, keepdims=True)
        return np.concatenate([place, spread, self.waves.T @ pull], axis=1), pull


class Density:
    """The log-likelihood of each group and draw, its gradient, and the chances of the states behind it."""

    def __init__(self, piece: Piece, values: Singles, constants: Constants) -> None:
        self.piece, self.values, self.constants = piece, values, constants
        # A heavy tail, so that a site can have a rare visitor.
        self.scarcity = odds(values[:, SCARCITY]) * depth(piece)[:, None]
        self.shape = np.float32(constants.dispersion / piece.counts.shape[1])
        bent = _waves(len(piece.cuts) + 1) @ self.values[:, RANKS] if piece.terms is None else 0.0
        loudness = values[:, LOUDNESS].copy()
        active = odds(values[:, ACTIVITY] - self.scarcity - np.float32(piece.reference))
        self.activity = (active / (1 + active))[:, None]
        if piece.terms is not None:
            # Where bouts fall at random and most blocks hold one, more calling means more in each.
            self.crowding = np.log(log1p(active) / self.activity[:, 0])
            loudness[:, 0] += self.crowding
            # Calls spread wider than noise. Otherwise the counts could take the strongest blocks for noise.
            loudness[:, 1] = values[:, NOISE][:, 1] + odds(loudness[:, 1])
        self.calls = Classes(loudness, piece.cuts, 0, bent)
        self.noise = Classes(values[:, NOISE], piece.cuts, piece.reference, bent)
        self.missed = expit(values[:, None, MISSED])
        self.masked = self.activity * self.missed * self.noise.chance
        self.found = self.activity * (1 - self.missed) * self.calls.chance
        silent = (1 - self.activity + _TINY) * self.noise.chance
        self.total, self.sharpness = self.found + self.masked + silent, odds(values[:, None, SHARPNESS])
        # Whether a block of each class is active. Its opposite is kept too, as it can be near 0.
        self.active, self.silent = (self.found + self.masked) / self.total, silent / self.total
        if piece.terms is None:
            self._recalibrate()
        if_present, if_noise = self._counts(self.total), self._counts(self.noise.chance)
        # Where the species is absent, another sound may give just the scores that it would.
        mimic = self.values[:, MIMIC]
        self.mimicked = expit(mimic + if_present - if_noise)
        if_absent = _log_sum(mimic + if_present, if_noise) - _log_sum(mimic, 0)
        if len(piece.taught):
            if_present += piece.taught_sums[1] @ self._answers()
        if_absent[piece.bounds[0] > 0] = -np.inf
        self.presence = values[:, PRESENCE] * np.float32(constants.steepness)
        self.present = expit(self.presence + if_present - if_absent)
        self.log = _log_sum(self.presence + if_present, if_absent) - _log_sum(self.presence, 0)

    def _recalibrate(self) -> None:
        """With no windows under the blocks, only these parts let the answers differ from the mixture."""
        self.sharpened = self.sharpness * np.log((self.active + _TINY**2) / (self.silent + _TINY**2))
        self.waves = _waves(len(self.piece.cuts) + 1)[:, : len(OF_SURPRISE)]
        surprise = self.values[:, None, SURPRISE] + self.waves @ self.values[:, DEPARTURES]
        chance = odds(self.sharpened + surprise)
        self.active, self.silent = chance / (1 + chance), 1 / (1 + chance)

    def _counts(self, chance: Singles) -> Singles:
        """Negative binomial, less a constant. Written so that millions of blocks cost no precision."""
        counts, shape = self.piece.counts[:, :, None], self.shape
        expected = (counts.sum(axis=1, keepdims=True) + _TINY) * chance / shape + _TINY
        return np.asarray(-(counts * log1p(1 / expected) + shape * log1p(expected)).sum(axis=1))

    def _answers(self) -> Singles:
        """(taught units, draws): the log of how much likelier their answers are if the species is present."""
        piece, (self.taught_active, silent) = self.piece, self.before_answers(self.piece.taught)
        said = piece.heard.odds[:, self.constants.version, None].astype(np.float32)
        if piece.terms is None:
            if_active = (piece.heard_sum @ said)[None]
        else:
            self.odds = self.window_odds(piece.heard_design @ self.flat, piece.heard.unit)
            self.open = np.flatnonzero(said > -CERTAIN)  # most answers are a plain no, which leaves no odds
            self.told = self.odds[:, self.open] * np.exp(said[self.open])
            change = -log1p(self.odds)
            change[:, self.open] += log1p(self.told)
            if_active = np.stack([piece.heard_sum @ row for row in change]) + np.log(NODE_SHARES)
        highest = np.maximum(if_active.max(axis=0), 0)
        self.heard_active = odds(if_active - highest) * self.taught_active
        total = self.heard_active.sum(axis=0) + odds(-highest) * silent + 1e-35
        self.heard_active /= total
        return np.asarray(highest + np.log(total))

    @cached_property
    def flat(self) -> Singles:
        return self.values.reshape(-1, self.values.shape[2])

    def before_answers(self, units: np.ndarray | slice) -> tuple[Singles, Singles]:
        """(units, draws): the chances that a block is active, and silent, but for its own answers."""
        group, grade, _, _, chorus = (column[units] for column in self.piece.units)
        active, silent = self.active[group, grade], self.silent[group, grade]
        if self.piece.terms is None:
            return active, silent
        active *= odds(self.values[group, CHORUS] * chorus[:, None])
        total = active + silent
        return active / total, silent / total

    def window_odds(self, log_odds: Singles, unit: np.ndarray) -> Singles:
        """(nodes, rows, draws): the odds of a call in an active block, from the sum of a window's terms."""
        group = self.piece.units.group[unit]
        step = odds(NODE_STEP * odds(self.values[:, BOUTS]))[group]
        nodes = np.empty((3, *log_odds.shape), np.float32)
        nodes[1] = odds((log_odds - _PIVOT) * self.sharpness[group, 0] + (_PIVOT + self.crowding)[group])
        np.divide(nodes[1], step, out=nodes[0])
        np.multiply(nodes[1], step, out=nodes[2])
        return nodes

    def gradient(self) -> Singles:
        piece, present, gradient = self.piece, self.present[:, None], np.zeros_like(self.values)
        only_noise = (1 - present) * (1 - self.mimicked[:, None])
        by_all = self._pull(self.total) * (1 - only_noise)
        by_found, by_masked = (by_all * state / self.total for state in (self.found, self.masked))
        if len(piece.taught):
            by_unit = self.heard_active.sum(axis=0) - self.taught_active
            told = (piece.taught_sums[0] @ by_unit).reshape(by_all.shape) * present
            if piece.terms is None:
                gradient[:, SURPRISE] = told.sum(axis=1)
                gradient[:, DEPARTURES] = self.waves.T @ told
                gradient[:, SHARPNESS] = (told * self.sharpened).sum(axis=1)
                told *= self.sharpness
            else:
                gradient = self._window_gradient()
                gradient[:, CHORUS] = piece.taught_sums[1] @ (
                    by_unit * piece.units.chorus[piece.taught, None]
                )
                gradient *= present
            told /= self.found + self.masked + _TINY**2
            by_found, by_masked = by_found + told * self.found, by_masked + told * self.masked
        gradient[:, MIMIC] = (1 - self.present) * (self.mimicked - expit(self.values[:, MIMIC]))
        found, masked = by_found.sum(axis=1), by_masked.sum(axis=1)
        gradient[:, PRESENCE] = (self.present - expit(self.presence)) * self.constants.steepness
        gradient[:, ACTIVITY] = found + masked - self.activity[:, 0] * by_all.sum(axis=1)
        gradient[:, MISSED] = masked - self.missed[:, 0] * (found + masked)
        gradient[:, LOUDNESS], of_calls = self.calls.gradient(by_found)
        by_noise = by_all - by_found + only_noise * self._pull(self.noise.chance)
        gradient[:, NOISE], of_noise = self.noise.gradient(by_noise)
        if piece.terms is None:
            gradient[:, RANKS] = _waves(len(piece.cuts) + 1).T @ (of_calls + of_noise)
        else:
            gradient[:, NOISE][:, 1] += gradient[:, LOUDNESS][:, 1]
            gradient[:, LOUDNESS][:, 1] *= odds(self.values[:, LOUDNESS][:, 1])
            by_crowding = gradient[:, LOUDNESS][:, 0] + gradient[:, CALLING] / self.sharpness[:, 0]
            gradient[:, ACTIVITY] += by_crowding * (odds(-self.crowding) - 1 + self.activity[:, 0])
        gradient[:, SCARCITY] = -gradient[:, ACTIVITY] * self.scarcity
        return gradient

    def _pull(self, chance: Singles) -> Singles:
        """The derivative of `_counts` by the logarithm of each class's chance."""
        counts, shape = self.piece.counts[:, :, None], self.shape
        expected = counts.sum(axis=1, keepdims=True) * chance
        return np.asarray(shape * (counts - expected) / (shape + expected))

    def _window_gradient(self) -> Singles:
        unit, by_value, by_group = self.piece.heard_pulls
        surprise = -self.odds / (1 + self.odds)
        surprise[:, self.open] += self.told / (1 + self.told)
        surprise *= self.heard_active[:, unit]
        by_row = surprise.sum(axis=0)
        gradient = (by_value @ by_row).reshape(self.values.shape) * self.sharpness
        gradient[:, SHARPNESS] = (gradient * self.values).sum(axis=1) - _PIVOT * self.sharpness[:, 0] * (
            by_group @ by_row
        )
        by_step = by_group @ (surprise[-1] - surprise[0])
        gradient[:, BOUTS] = by_step * NODE_STEP * odds(self.values[:, BOUTS])
        return np.asarray(gradient)
