"""Exact draws of the curve: the log-odds of a call in each score cell.

The curve climbs the rank scale in straight stretches and now and then bends. On a grid of levels and slopes
that is a hidden Markov chain, so one pass down the cells sums over every possible curve and one pass up
draws from them. Nothing is approximated by a normal distribution, which matters when few clips are a yes.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.curve import cells
from calldensity.stats.curve.prior import Prior

_GRAIN = 0.1
GRID = np.arange(-170, 71) * _GRAIN
_LEVELS = GRID[::3]
NEVER = -60.0  # the log-odds of a call where the species is absent


@dataclass(frozen=True)
class _Chain:
    start: Floats  # (slopes, levels)
    turn: Floats  # (slopes, next slopes)
    lower: Ints  # (slopes, levels): a step ends between two levels, and takes one at random
    upper: Ints
    upper_share: Floats  # (slopes,)
    departure: Floats  # (ordinary or wide, levels, grid)


@cache
def _chain(prior: Prior) -> _Chain:
    slopes, spacing = len(prior.slopes), _LEVELS[1] - _LEVELS[0]
    level = np.diff(special.expit(_LEVELS + spacing / 2) ** prior.floor, prepend=0)
    level = level / np.sqrt(special.expit(-_LEVELS))
    start = np.outer(prior.first_slope, level)
    turn = prior.bends * cells.STEP * np.tile(prior.later_slope, (slopes, 1)) / sum(prior.later_slope)
    turn += prior.drifts * cells.STEP / 2 * (np.eye(slopes, k=1) + np.eye(slopes, k=-1))
    turn += np.diag(1 - turn.sum(axis=1))
    whole, upper_share = np.divmod(np.array(prior.slopes) * cells.STEP / spacing, 1)
    lower = np.arange(len(_LEVELS)) + whole.astype(np.int64)[:, None]
    spread = np.array([prior.cell_spread, prior.wide_spread])[:, None, None]
    departure = (1 + ((GRID - _LEVELS[:, None]) / spread) ** 2 / 4) ** -2.5
    return _Chain(
        start / start.sum(),
        turn,
        lower.clip(0, len(_LEVELS) - 1),
        (lower + 1).clip(0, len(_LEVELS) - 1),
        upper_share,
        departure / departure.sum(axis=2, keepdims=True),
    )


def draw_curves(
    log_likelihood: Floats, windows: Ints, source: Ints, prior: Prior, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw curves from their posterior, given that the species is present.

    Parameters
    ----------
    log_likelihood
        (cells, versions, grid): of each cell's labels at each log-odds in `GRID`, for several versions of
        the data.
    windows
        (cells,): the windows in each cell.
    source
        (draws,): the version that each draw is for.

    Returns
    -------
    curves
        (cells, draws) log-odds.
    log_evidence
        (versions,): the log chance of the labels over all curves.
    """
    chain = _chain(prior)
    node = np.rint((cells.positions(windows) - cells.BOTTOM) / cells.STEP).astype(np.int64)
    node = np.minimum(node, node[windows > 0].max(initial=0))
    kind = cells.are_wide(windows).astype(np.int64)
    peak = log_likelihood.max(axis=2, keepdims=True)
    likelihood = np.exp(np.maximum(log_likelihood - peak, -80))
    support = np.ones((node.max() + 1, len(_LEVELS), likelihood.shape[1]))
    for cell, at in enumerate(node):
        support[at] *= chain.departure[kind[cell]] @ likelihood[cell].T
    levels, log_evidence = _draw_levels(chain, support, source, rng)
    curves = _draw_departures(chain, kind, likelihood, levels[node], source, rng)
    return curves, log_evidence + peak.sum(axis=0)[:, 0]


def _draw_levels(
    chain: _Chain, support: Floats, source: Ints, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    nodes, levels, versions = support.shape
    slopes = len(chain.turn)
    offset = levels * np.arange(slopes)[:, None]
    lower, upper = (chain.lower + offset).ravel(), (chain.upper + offset).ravel()
    share = chain.upper_share.repeat(levels)[:, None]

    # onward[k] is the chance of the labels above node k, on leaving it with each slope from each level.
    onward = np.ones((nodes, slopes * levels, versions))
    climb = np.empty_like(onward)
    log_evidence = np.zeros(versions)
    for k in range(nodes - 1, -1, -1):
        arriving = (chain.turn @ onward[k].reshape(slopes, -1)).reshape(slopes, levels, versions)
        scale = (arriving[slopes // 2] * support[k]).max(axis=0)
        arriving *= support[k] / scale
        log_evidence += np.log(scale)
        flat = arriving.reshape(-1, versions)
        if k:
            np.multiply(flat[upper], share, out=climb[k - 1])
            onward[k - 1] = climb[k - 1] + flat[lower] * (1 - share)

    first = (flat * chain.start.reshape(-1, 1)).T
    slope, level = np.divmod(_pick(first, source, rng), levels)
    drawn = np.empty((nodes, len(source)), dtype=np.int64)
    drawn[0] = level
    luck = rng.random((nodes, 2, len(source)))
    running = np.tri(slopes)
    for k in range(nodes - 1):
        column = level * versions + source
        ahead = onward[k].reshape(slopes, -1)
        total = running @ (chain.turn.T.take(slope, axis=1) * ahead.take(column, axis=1))
        slope = (total[:-1] < luck[k, 0] * total[-1]).sum(axis=0)
        state = slope * levels * versions + column
        rises = luck[k, 1] * ahead.take(state) < climb[k].take(state)
        state = slope * levels + level
        level = drawn[k + 1] = np.where(rises, chain.upper.take(state), chain.lower.take(state))
    return drawn, log_evidence + np.log(first.sum(axis=1))


def _draw_departures(
    chain: _Chain, kind: Ints, likelihood: Floats, levels: Ints, source: Ints, rng: np.random.Generator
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


def _pick(weights: Floats, rows: Ints, rng: np.random.Generator) -> Ints:
    """For each of `rows`, a column drawn in proportion to that row's weights."""
    running = np.cumsum(weights / weights.sum(axis=1, keepdims=True))
    found = np.searchsorted(running, rows + rng.random(rows.shape))
    return (found - rows * weights.shape[1]).clip(0, weights.shape[1] - 1)
