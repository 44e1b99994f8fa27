"""Markov chains for a study with several groups. All chains move at once; arrays are (rows, chains)."""

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.curve.labels import Labels, curves_given
from calldensity.stats.curve.prior import Prior
from calldensity.stats.curve.state import SCALE_DOUBT, Effects, Occupancy, Shared
from calldensity.stats.curve.terms import Term


def _softplus(logit: Floats) -> Floats:
    """Minus the log chance of a no. Single precision is several times quicker, and ample."""
    return np.asarray(np.maximum(logit, 0) + np.log(1 + np.exp(-np.abs(logit), dtype=np.float32)))


class Sampler:
    """The curve is drawn exactly given the rest, and the rest by Metropolis steps given the curve."""

    def __init__(
        self,
        labels: Labels,
        windows: Ints,
        shared: list[Shared],
        terms: list[Term],
        levels: list[Ints],
        information: Floats,
        prior: Prior,
        rng: np.random.Generator,
    ) -> None:
        self.labels, self.windows, self.shared, self.prior, self.rng = labels, windows, shared, prior, rng
        self.chains = labels.yes.shape[1]
        self.information = information[:, None]
        self.effects = [Effects(term, labels, self.information, rng) for term in terms]
        self.occupancy = [Occupancy(level, labels) for level in levels]
        self.patterns = np.array([part.pattern[labels.group, labels.cell] for part in shared]).T
        self.weights = np.array([rng.normal(part.mean, part.spread / 2, self.chains) for part in shared])
        self.curve = np.zeros((len(windows), self.chains))
        self.logit = self.patterns @ self.weights + sum(e.on_rows(e.values) for e in self.effects)
        self.yes = labels.yes.astype(np.float64)
        self.counted = np.ones(labels.yes.shape, dtype=np.bool_)
        self.heard = labels.heard[:, None] * np.ones(self.chains)
        self.move_curve()

    def move_curve(self) -> None:
        offset = self.logit - self.curve[self.labels.cell]
        chains = np.arange(self.chains)
        self.curve = curves_given(
            self.labels, self.windows, offset, self.counted, chains, self.prior, self.rng
        )
        self.logit = offset + self.curve[self.labels.cell]
        self.fit = self._fit(self.logit)

    def move_groups(self) -> None:
        for effects in self.effects:
            self._move_effects(effects)
            self._move_scale(effects)
        for which in range(len(self.shared)):
            self._move_weight(which)
        for occupancy in self.occupancy:
            self._move_occupancy(occupancy)

    def level_error(self) -> float:
        """The standard error with which the labels fix the overall log-odds, all else being known."""
        chance = special.expit(self.logit)
        return float((1 + (self.heard * chance * (1 - chance)).sum() / self.chains) ** -0.5)

    def _fit(self, logit: Floats) -> Floats:
        return self.yes * logit - self.heard * _softplus(logit)

    def _accepted(self, gain: Floats) -> Bools:
        return gain > -self.rng.standard_exponential(gain.shape)

    def _step(self, precision: Floats) -> Floats:
        return self.rng.uniform(-3.8, 3.8, precision.shape) / np.sqrt(precision)

    def _try_on_chains(self, change: Floats, prior_gain: Floats) -> Bools:
        fit = self._fit(self.logit + change)
        accepted = self._accepted((fit - self.fit).sum(axis=0) + prior_gain)
        self.logit += change * accepted
        self.fit += (fit - self.fit) * accepted
        return accepted

    def _move_effects(self, e: Effects) -> None:
        step = self._step(e.precision())
        change = e.on_rows(step)
        gain = self._fit(self.logit + change) - self.fit
        prior_gain = e.log_prior(e.values + step, e.scale) - e.log_prior(e.values, e.scale)
        accepted = self._accepted(e.total(gain) + prior_gain)
        e.values += step * accepted
        self.logit += change * accepted[e.index]
        self.fit += gain * accepted[e.index]

    def _move_scale(self, e: Effects) -> None:
        """Twice: alone, which suits well-known effects, and with the effects, which suits the others."""
        factor = np.exp(self._step(np.full(self.chains, len(e.keys) + SCALE_DOUBT**-2)))
        gain = (e.log_prior(e.values, e.scale * factor) - e.log_prior(e.values, e.scale)).sum(axis=0)
        gain += (
            e.log_scale_prior(e.scale * factor) - e.log_scale_prior(e.scale) - len(e.keys) * np.log(factor)
        )
        e.scale = np.where(self._accepted(gain), e.scale * factor, e.scale)

        factor = np.exp(self._step(np.full(self.chains, e.information.sum() * e.term.spread**2 / 2 + 3)))
        gain = e.log_scale_prior(e.scale * factor) - e.log_scale_prior(e.scale)
        factor[~self._try_on_chains(e.on_rows(e.values * (factor - 1)), gain)] = 1
        e.values *= factor
        e.scale *= factor

    def _move_weight(self, which: int) -> None:
        """The rival term gives way as the weight moves, or neither could move far."""
        part, pattern, weight = self.shared[which], self.patterns[:, which, None], self.weights[which]
        e = self.effects[part.rival]
        give = e.total(self.information * pattern * e.shape) / e.precision()
        net = pattern - e.on_rows(give)
        step = self._step((self.information * net * pattern).sum(axis=0) + part.spread**-2)
        gain = (e.log_prior(e.values - give * step, e.scale) - e.log_prior(e.values, e.scale)).sum(axis=0)
        gain -= step * (weight - part.mean + step / 2) / part.spread**2
        step *= self._try_on_chains(net * step, gain)
        weight += step
        e.values -= give * step

    def _move_occupancy(self, o: Occupancy) -> None:
        elsewhere = np.ones_like(self.counted)
        for other in self.occupancy:
            if other is not o:
                elsewhere &= other.present[other.index]
        heard = self.labels.heard[:, None]
        silence = o.total(heard * elsewhere * _softplus(self.logit))
        chance = special.expit(special.logit(o.share) - silence)
        o.present = o.proven | (self.rng.random(chance.shape) < chance)
        # The share occupied has a Beta(2, 1) prior, capped so that an unheard group is never certain.
        count = o.present.sum(axis=0)
        share = self.rng.beta(2 + count, 1 + len(o.keys) - count)
        o.share = np.minimum(share, self.prior.most_occupied)
        self.counted = elsewhere & o.present[o.index]
        self.heard = (heard * self.counted).astype(np.float64)
        self.fit = self._fit(self.logit)
