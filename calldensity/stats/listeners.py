"""How often each listener errs, learnt from the clips that several heard, and what an answer then weighs.

Given what a clip holds, listeners err independently. Clips of like score form populations with their own
share of calls, which tells a miss from a false yes (Hui and Walter 1980).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.counting import adder

# Doubtful answers are fitted in a few versions, at these normal scores, which have a normal's full variance.
_MIDDLES = special.ndtri((np.arange(8) + 0.5) / 8)
READINGS = _MIDDLES / _MIDDLES.std()
BANDS = 0.5, 1.3, 2.0, 2.7, 3.4  # on the rank scale, between the populations
_LOGITS = np.arange(-10, -0.2, 0.15)
_RATES = special.expit(_LOGITS)
# Beta priors: of the usual miss rate, the usual false-yes rate, and a population's share of calls. High
# scores are often all calls, and a prior that doubts it takes a listener's misses there for true noes.
_USUAL, _SHARE = ((0.7, 2.0), (0.05, 15.0)), (0.4, 0.2)
# In log-odds: how listeners differ from the usual, and one listener's species from each other.
_LISTENER_SPREAD, _SPECIES_SPREAD = 0.7, 0.5
_CHAINS, _WARM_UP, _KEPT, _THINNING = 25, 50, 16, 4


class Weighed(NamedTuple):
    """Clips whose answers are evidence, and no proof: their numbers, and their rows of `Errors.odds`."""

    clip: Ints
    pattern: Ints
    odds: Floats

    def among(self, clips: Bools) -> "Weighed":
        return self._replace(clip=self.clip[clips[self.clip]], pattern=self.pattern[clips[self.clip]])


UNWEIGHED = Weighed(np.empty(0, np.int64), np.empty(0, np.int64), np.zeros((1, len(READINGS))))


@dataclass(frozen=True)
class Errors:
    """The posterior of the error rates. A *pair* is a listener and a species that they answered on.

    Attributes
    ----------
    listener, species, answers
        (pairs,)
    miss, false_yes
        (pairs, draws): the chance of a no to a call, and of a yes to a window without one.
    pattern
        (clips,): each clip's row of `odds`.
    odds
        (patterns, versions): the log of how much likelier the clip's answers are if it holds a call. The
        versions are draws at the `READINGS`, from the fewest calls to the most.
    """

    listener: Ints
    species: Ints
    answers: Ints
    miss: Floats
    false_yes: Floats
    pattern: Ints
    odds: Floats

    def mean_rates(self, pairs: Bools) -> Floats:
        """(2, draws): the miss and false-yes rates over the answers of some pairs."""
        rates = np.array([self.miss[pairs], self.false_yes[pairs]])
        return np.asarray(np.average(rates, axis=1, weights=self.answers[pairs]))


def fit_errors(said: NDArray[np.int8], species: Ints, population: Ints, rng: np.random.Generator) -> Errors:
    """Sample the error rates by Gibbs steps.

    Parameters
    ----------
    said
        (clips, listeners): 1 for yes, -1 for no, and 0 for neither. Every clip has a yes or a no. Which
        clips were heard again may depend on the earlier answers.
    species, population
        (clips,): the species asked about, and the clips of that species that are alike before any answer.
    """
    table = np.column_stack([species, population, said]).astype(np.int32)
    table, kind, clips = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    stratum = np.unique(table[:, :2], axis=0, return_inverse=True)[1].ravel()
    row, by = np.nonzero(table[:, 2:])
    pairs, pair = np.unique(np.column_stack([by, table[row, 0]]), axis=0, return_inverse=True)
    yes, no = (
        sparse.csr_array((1.0 * (table[row, by + 2] == word), (row, pair.ravel())), (len(table), len(pairs)))
        for word in (1, -1)
    )
    yes_of, no_of, by_stratum = yes.T.tocsr(), no.T.tocsr(), adder(stratum, stratum.max() + 1)

    def weigh(miss: Floats, false_yes: Floats) -> Floats:
        return np.asarray(yes @ np.log((1 - miss) / false_yes) + no @ np.log(miss / (1 - false_yes)))

    rates, kept = _Rates(pairs[:, 0]), []
    calls = np.tile((clips * (table[:, 2:].sum(axis=1) > 0))[:, None], _CHAINS)
    for sweep in range(-_WARM_UP, _KEPT * _THINNING):
        others = clips[:, None] - calls
        miss, false_yes = rates.draw(
            np.stack([no_of @ calls, yes_of @ others], axis=1),
            np.stack([yes_of @ calls, no_of @ others], axis=1),
            rng,
        )
        share = rng.beta(_SHARE[0] + by_stratum @ calls, _SHARE[1] + by_stratum @ others)
        calls = rng.binomial(
            clips[:, None], special.expit(special.logit(share)[stratum] + weigh(miss, false_yes))
        )
        if sweep >= 0 and sweep % _THINNING == 0:
            kept.append((miss, false_yes))
    miss, false_yes = np.concatenate(kept, axis=-1)
    answers = np.asarray((yes_of + no_of) @ clips).astype(np.int64)
    # A few versions must stand for all draws, so they are spread by their effect on the density.
    order = np.argsort((yes_of @ clips) @ miss - (no_of @ clips) @ false_yes, kind="stable")
    chosen = order[(special.ndtr(READINGS) * len(order)).astype(np.int64)]
    _, first, pattern = np.unique(np.delete(table, 1, axis=1), axis=0, return_index=True, return_inverse=True)
    odds = weigh(miss[:, chosen], false_yes[:, chosen])[first]
    return Errors(pairs[:, 0], pairs[:, 1], answers, miss, false_yes, pattern.ravel()[kind.ravel()], odds)


class _Rates:
    """Exact draws, on a grid, of the usual rate, each listener's, and each pair's, given the errors made."""

    def __init__(self, listener: Ints) -> None:
        self.listener = np.unique(listener, return_inverse=True)[1]
        self.by_listener = np.eye(self.listener.max() + 1)[self.listener].T
        self.prior = np.array([_RATES**a * (1 - _RATES) ** b for a, b in _USUAL])[:, None]
        spread = np.array([_LISTENER_SPREAD, _SPECIES_SPREAD])[:, None, None]
        near = np.exp(-0.5 * ((_LOGITS[:, None] - _LOGITS) / spread) ** 2) + 1e-12
        self.listeners, self.species = near / near.sum(axis=2, keepdims=True)

    def draw(self, wrong: Floats, right: Floats, rng: np.random.Generator) -> Floats:
        """(miss or false yes, pairs, chains) rates, from (pairs, miss or false yes, chains) answers."""
        of_pair = _scaled(np.stack([wrong, right], axis=-1) @ np.log([_RATES, 1 - _RATES]))
        of_listener = _scaled(np.tensordot(self.by_listener, np.log(of_pair @ self.species.T), 1))
        usual = _choose(self.prior * _scaled(np.log(of_listener @ self.listeners.T).sum(axis=0)), rng)
        listener = _choose(self.listeners[usual] * of_listener, rng)
        return np.asarray(
            _RATES[_choose(self.species[listener[self.listener]] * of_pair, rng)].swapaxes(0, 1)
        )


def _scaled(log_likelihood: Floats) -> Floats:
    return np.asarray(np.exp((log_likelihood - log_likelihood.max(axis=-1, keepdims=True)).clip(min=-60)))


def _choose(weights: Floats, rng: np.random.Generator) -> Ints:
    running = weights.cumsum(axis=-1)
    return np.asarray((running < running[..., -1:] * rng.random((*weights.shape[:-1], 1))).sum(axis=-1))
