"""Exact draws of the curve: the log-odds of a call in each score cell.

The curve climbs the rank scale in straight stretches and now and then bends. On a grid of levels and slopes
that is a hidden Markov chain, so one pass down the cells sums over every possible curve and one pass up
draws from them. Nothing is approximated by a normal distribution, which matters when few clips are a yes.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from calldensity.arrays import Floats, Ints
from calldensity.stats import cells
from calldensity.stats.curve.prior import Prior

Singles = NDArray[np.float32]  # half the memory traffic, where that is the cost

_GRAIN = 0.1
GRID = np.arange(-159, 61) * _GRAIN
_LEVELS = GRID[::3]


@dataclass(frozen=True)
class _Chain:
    """A state is a slope and a level, numbered ``slope * levels + level``."""

    start: Floats  # (states,)
    turn: Singles  # (slopes, next slopes)
    lower: Ints  # (states,): a step ends between two levels, and takes one at random
    upper: Ints
    upper_share: Singles  # (slopes,)
    step: "sparse.csr_array[np.float32]"  # (states, next states)
    departure: Singles  # (ordinary or wide, levels, grid)


@cache
def _chain(prior: Prior) -> _Chain:
    slopes, spacing = len(prior.slopes), _LEVELS[1] - _LEVELS[0]
    chance = special.expit(_LEVELS)
    level = chance**prior.lean * np.sqrt((1 + chance / prior.common) * (1 - chance))
    level *= 1 - (1 - prior.negligible_weight) / (1 + (chance / prior.negligible) ** 2)
    start = np.outer(prior.first_slope, level)
    turn = prior.bends * cells.STEP * np.tile(prior.later_slope, (slopes, 1)) / sum(prior.later_slope)
    turn += prior.drifts * cells.STEP / 2 * (np.eye(slopes, k=1) + np.eye(slopes, k=-1))
    turn += np.diag(1 - turn.sum(axis=1))
    whole, upper_share = np.divmod(np.array(prior.slopes) * cells.STEP / spacing, 1)
    reach = np.arange(len(_LEVELS)) + whole.astype(np.int64)[:, None]
    first = len(_LEVELS) * np.arange(slopes)[:, None]
    lower, upper = ((first + (reach + more).clip(0, len(_LEVELS) - 1)).ravel() for more in (0, 1))
    share, stay = upper_share.repeat(len(_LEVELS))[:, None], np.eye(start.size)
    spread = np.array([prior.cell_spread, prior.wide_spread])[:, None, None]
    departure = (1 + ((GRID - _LEVELS[:, None]) / spread) ** 2 / 4) ** -2.5
    departure /= departure.sum(axis=2, keepdims=True)
    departure[1] *= special.expit(GRID) ** prior.wide_lean
    return _Chain(
        start.ravel() / start.sum(),
        turn.astype(np.float32),
        lower,
        upper,
        upper_share.astype(np.float32),
        sparse.csr_array((share * stay[upper] + (1 - share) * stay[lower]).astype(np.float32)),
        departure.astype(np.float32),
    )


def draw_curves(
    log_likelihood: Floats, windows: Ints, source: Ints, prior: Prior, rng: np.random.Generator
) -> Floats:
    """Draw (cells, draws) curves from their posterior, given that the species is present.

    Parameters
    ----------
    log_likelihood
        (cells, versions, grid): of each cell's labels at each log-odds in `GRID`, for several versions of
        the data.
    windows
        (cells,): the windows in each cell.
    source
        (draws,): the version that each draw is for.
    """
    chain = _chain(prior)
    node = np.rint((cells.positions(windows) - cells.BOTTOM) / cells.STEP).astype(np.int64)
    node = np.minimum(node, node[windows > 0].max(initial=0))
    kind = (cells.are_wide(windows) & (windows > 0)).astype(np.int64)
    peak = log_likelihood.max(axis=2, keepdims=True)
    likelihood = np.exp(np.maximum(log_likelihood - peak, -50, dtype=np.float32))
    support = np.ones((node.max() + 1, len(_LEVELS), likelihood.shape[1]))
    for cell, at in enumerate(node):
        support[at] *= chain.departure[kind[cell]] @ likelihood[cell].T
    levels = _draw_levels(chain, support, source, rng)
    return _draw_departures(chain, kind, likelihood, levels[node], source, rng)


def _draw_levels(chain: _Chain, support: Floats, source: Ints, rng: np.random.Generator) -> Ints:
    """The curve's (nodes, draws) levels, from each node's (levels, versions) support among the labels."""
    nodes, levels, versions = support.shape
    slopes = len(chain.turn)
    # The chance of the labels further up, on leaving a node in each state and on arriving there.
    leaving = [np.ones((slopes * levels, versions), dtype=np.float32)]
    arriving = []
    for here in support[::-1]:
        ahead = (chain.turn @ leaving[-1].reshape(slopes, -1)).reshape(slopes, levels, versions)
        scale = (ahead[slopes // 2] * here).max(axis=0)
        ahead *= (here / scale).astype(np.float32)
        ahead += 1e-25
        arriving.append(ahead.reshape(-1, versions))
        leaving.append(chain.step @ arriving[-1])
    leaving.pop()

    first = arriving.pop().T * chain.start
    slope, level = np.divmod(_pick(first, source, rng), levels)
    drawn = [level]
    running = np.tri(slopes, dtype=np.float32)
    for luck in rng.random((nodes - 1, 2, len(source)), dtype=np.float32):
        onward = leaving.pop().reshape(slopes, -1)
        total = running @ (chain.turn.T.take(slope, axis=1) * onward.take(level * versions + source, axis=1))
        slope = (total[:-1] < luck[0] * total[-1]).sum(axis=0)
        state = slope * levels + level
        upper = chain.upper.take(state)
        rising = chain.upper_share.take(slope) * arriving.pop().take(upper * versions + source)
        rises = luck[1] * onward.take(state * versions + source) < rising
        level = np.where(rises, upper, chain.lower.take(state)) - slope * levels
        drawn.append(level)
    return np.array(drawn)


def _draw_departures(
    chain: _Chain, kind: Ints, likelihood: Singles, levels: Ints, source: Ints, rng: np.random.Generator
) -> Floats:
    """Each cell's own log-odds, given the curve's level there. Draws that agree share the arithmetic."""
    shape = (*likelihood.shape[:2], len(_LEVELS))
    key = np.ravel_multi_index((np.arange(len(kind))[:, None], source, levels), shape)
    used = np.zeros(np.prod(shape), dtype=np.bool_)
    used[key] = True
    cell, version, level = np.unravel_index(np.flatnonzero(used), shape)
    weights = chain.departure[kind[cell], level] * likelihood[cell, version]
    picked = _pick(weights, (np.cumsum(used) - 1)[key], rng)
    return GRID[picked] + rng.uniform(-_GRAIN / 2, _GRAIN / 2, key.shape)


def _pick(weights: Floats | Singles, rows: Ints, rng: np.random.Generator) -> Ints:
    """For each of `rows`, a column drawn in proportion to that row's weights, by bisection."""
    columns = weights.shape[1]
    running = weights.cumsum(axis=1).ravel()
    found, last = rows * columns, rows * columns + columns - 1
    target = running.take(last) * rng.random(rows.shape, dtype=np.float32)
    for stride in 2 ** np.arange(columns.bit_length())[::-1]:
        found += stride * (running.take(np.minimum(found + (stride - 1), last)) < target)
    return np.asarray(found - rows * columns)
