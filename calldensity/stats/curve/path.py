"""Exact draws of the curve: the log-odds of a call in each score cell.

The curve starts at the lowest scores or at an onset, climbs the rank scale in straight stretches and now and
then bends. On a grid of levels and slopes that is a hidden Markov chain, so one pass down the cells sums over
every possible curve and one pass up draws from them. Nothing is approximated by a normal distribution, which
matters when few clips are a yes.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import interpolate, sparse, special

from calldensity.arrays import Bools, Floats, Ints, Singles
from calldensity.stats import cells
from calldensity.stats.cells import CellCounts
from calldensity.stats.counting import adder
from calldensity.stats.curve.prior import Prior

_GRAIN = 0.1
GRID = np.arange(-159, 61) * _GRAIN
_LEVELS = GRID[::3]
_NODES = np.arange(cells.BOTTOM, 8, cells.STEP)


@dataclass(frozen=True)
class _Chain:
    """A state is a slope and a level, numbered ``slope * levels + level``."""

    begins: Floats  # (nodes,): the chance that the curve starts there
    start: Singles  # (at the lowest scores or further up, states)
    turn: Singles  # (slopes, next slopes)
    ceiling: Singles  # (levels,): the chance of levelling off, in place of that turn
    flat: int  # the slope that it then has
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
    onset = (1 - chance) / (1 + (prior.negligible / chance) ** 2)
    start = np.array([np.outer(prior.first_slope, level).ravel(), np.outer(prior.later_slope, onset).ravel()])
    turn = prior.bends * cells.STEP * np.tile(prior.later_slope, (slopes, 1)) / sum(prior.later_slope)
    turn += prior.drifts * cells.STEP / 2 * (np.eye(slopes, k=1) + np.eye(slopes, k=-1))
    turn += np.diag(1 - turn.sum(axis=1))
    whole, upper_share = np.divmod(np.array(prior.slopes) * cells.STEP / spacing, 1)
    reach = np.arange(len(_LEVELS)) + whole.astype(np.int64)[:, None]
    first = len(_LEVELS) * np.arange(slopes)[:, None]
    lower, upper = ((first + (reach + more).clip(0, len(_LEVELS) - 1)).ravel() for more in (0, 1))
    share, stay = upper_share.repeat(len(_LEVELS))[:, None], np.eye(start.shape[1])
    spread = np.array([prior.cell_spread, prior.wide_spread])[:, None, None]
    departure = (1 + ((GRID - _LEVELS[:, None]) / spread) ** 2 / 4) ** -2.5
    departure /= departure.sum(axis=2, keepdims=True)
    departure[1] *= special.expit(GRID) ** prior.wide_lean
    begins = np.exp(-0.5 * ((_NODES[1:] - prior.onset[0]) / prior.onset[1]) ** 2)
    return _Chain(
        np.append(1 - prior.no_floor, prior.no_floor * begins / begins.sum()),
        (start / start.sum(axis=1, keepdims=True)).astype(np.float32),
        turn.astype(np.float32),
        (prior.ceilings * cells.STEP * ((chance > 0.5) & (chance < 0.95))).astype(np.float32),
        prior.slopes.index(0),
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
    kind = (cells.are_wide(windows) & (windows > 0)).astype(np.int64)
    node = np.rint((cells.positions(windows) - cells.BOTTOM) / cells.STEP).astype(np.int64)
    node = np.minimum(node, node[windows > 0].max(initial=0))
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
    arriving, silent = [], []
    for here in support[::-1]:
        ahead = (chain.turn @ leaving[-1].reshape(slopes, -1)).reshape(slopes, levels, versions)
        ahead += chain.ceiling[:, None] * (leaving[-1].reshape(ahead.shape)[chain.flat] - ahead)
        scale = (ahead[slopes // 2] * here).max(axis=0)
        ahead *= (here / scale).astype(np.float32)
        ahead += 1e-25
        silent.append(np.log(here[0] / scale + 1e-300))
        arriving.append(ahead.reshape(-1, versions))
        leaving.append(chain.step @ arriving[-1])
    leaving.pop()

    onset, first = _draw_onsets(chain, arriving[::-1], np.array(silent[::-1]), source, rng)
    arriving.pop()
    slope, level = start = np.divmod(first, levels)
    drawn = [level]
    running = np.tri(slopes, dtype=np.float32)
    for at, luck in enumerate(rng.random((nodes - 1, 2, len(source)), dtype=np.float32), 1):
        onward = leaving.pop().reshape(slopes, -1)
        ceiling = chain.ceiling.take(level)
        turn = chain.turn.T.take(slope, axis=1) * (1 - ceiling)
        turn[chain.flat] += ceiling
        total = running @ (turn * onward.take(level * versions + source, axis=1))
        slope = (total[:-1] < luck[0] * total[-1]).sum(axis=0)
        state = slope * levels + level
        upper = chain.upper.take(state)
        rising = chain.upper_share.take(slope) * arriving.pop().take(upper * versions + source)
        rises = luck[1] * onward.take(state * versions + source) < rising
        level = np.where(rises, upper, chain.lower.take(state)) - slope * levels
        slope, level = np.where(onset < at, (slope, level), start)
        drawn.append(level)
    return np.where(onset <= np.arange(nodes)[:, None], drawn, 0)


def _draw_onsets(
    chain: _Chain, arriving: list[Singles], silent: Floats, source: Ints, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """The node at which each curve starts, and its state there. Until then it lies at the lowest level.

    `silent` is (nodes, versions): the log support for that level, on the scale of `arriving`.
    """
    nodes, versions = silent.shape
    start = chain.start[np.minimum(np.arange(nodes), 1)]
    support = np.log([first @ ahead for first, ahead in zip(start, arriving, strict=True)], dtype=np.float64)
    support[1:] += silent[:-1].cumsum(axis=0)
    onset = _pick((special.softmax(support, axis=0).T + 1e-300) * chain.begins[:nodes], source, rng)
    pairs, pair = np.unique(onset * versions + source, return_inverse=True)
    weights = [
        start[key // versions] * arriving[key // versions][:, key % versions] for key in pairs.tolist()
    ]
    return onset, _pick(np.array(weights), pair, rng)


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


_KNOTS = np.linspace(GRID[0], GRID[-1], 29)
_FAINT_PER_SURE = (0.03, 100)


@dataclass(frozen=True)
class Doubted:
    """Sets of clips that may or may not hold a call: their `row`, number, worth and (sets, versions) odds."""

    row: Ints
    clips: Ints
    worth: Floats
    odds: Floats
    by_row: "sparse.csr_array[np.float32]"

    def gain(self, logit: Floats) -> Floats:
        """(rows, versions, ...): their log likelihood at the rows' log-odds, over what it is as noes."""
        odds = self.odds.reshape(self.odds.shape + (1,) * (logit.ndim - 2))
        gain = np.log1p(np.exp(np.minimum(logit[self.row] + odds, 80, dtype=np.float32)))
        total = self.by_row @ (self.worth[:, None] * gain.reshape(len(gain), -1))
        return np.asarray(total).reshape(logit.shape)

    def chance(self, unheard: Floats, version: Ints, sets: Ints | slice = slice(None)) -> Floats:
        """(sets, draws): the chance of a call, from that of an unheard window like them."""
        call = unheard * np.exp(self.odds[sets][:, version].clip(-30, 30))
        return np.asarray(call / (call + (1 - unheard)))


@dataclass(frozen=True)
class Labels:
    """One row for each group and cell with an answer, in several versions that settle the unsure ones.

    Attributes
    ----------
    group, cell, heard
        (rows,)
    yes, calls
        (rows, versions). `heard` and `yes` count each answer by its worth, and `calls` counts it once.
    proven
        (groups, versions): whether any clip of the group, however it was picked, is a yes.
    doubted
        Where listeners may have erred, the clips that count in `heard` and prove nothing.
    """

    group: Ints
    cell: Ints
    heard: Ints | Floats
    yes: Ints | Floats
    proven: Bools
    calls: Ints
    doubted: Doubted | None = None

    def repeated(self, copies: int) -> "Labels":
        """With each version several times."""
        arrays = {name: getattr(self, name).repeat(copies, axis=1) for name in ("yes", "proven", "calls")}
        doubted = self.doubted and replace(self.doubted, odds=self.doubted.odds.repeat(copies, axis=1))
        return replace(self, **arrays, doubted=doubted)


def sure_labels(evidence: CellCounts) -> Labels:
    """Only a sure yes is a call. There is one version, or one for each of the listeners' error rates."""
    answers, sure = np.array([evidence.yes, evidence.no, evidence.unsure]), evidence.certain()[0]
    group, cell = np.nonzero(answers.sum(axis=0))
    proven = (sure + evidence.chosen_yes).sum(axis=1, keepdims=True) > 0
    worth = np.ones_like(answers) if evidence.worth is None else evidence.worth
    heard, yes = (answers * worth).sum(axis=0)[group, cell], (sure * worth[0])[group, cell, None]
    labels = Labels(group, cell, heard, yes, proven, sure[group, cell, None])
    if (d := evidence.doubts) is None:
        return labels
    row = np.searchsorted(group * sure.shape[1] + cell, d.group * sure.shape[1] + d.cell)
    doubted = Doubted(
        row, d.clips, 1.0 * d.clips * worth[d.label, d.group, d.cell], d.odds, adder(row, len(cell))
    )
    return replace(labels.repeated(d.odds.shape[1]), doubted=doubted)


def settle_unsure(evidence: CellCounts, sure: Floats, rng: np.random.Generator) -> Labels:
    """Decide which unsure answers are calls, once for each column of `sure`, the cells' rates of a sure yes.

    An unsure answer is a faint call, or a clip that was hard to judge whatever it held. Faint calls turn up
    where sure ones do, and the others anywhere. The labels cannot say how many faint calls go with each sure
    one, so the versions span every ratio from none to a hundred.
    """
    labels, versions, undecided = sure_labels(evidence), sure.shape[1], evidence.certain()[2]
    labels = labels.repeated(versions // labels.yes.shape[1])
    unsure, heard = undecided.sum(axis=0), (evidence.yes + evidence.no + evidence.unsure).sum(axis=0)
    ratio = np.zeros(versions)
    ratio[versions // 4 :] = np.geomspace(*_FAINT_PER_SURE, versions - versions // 4)
    faint, called = ratio * sure, np.zeros_like(sure)
    for _ in range(50):  # expectation-maximisation of the rate at which other clips are hard to judge
        hard = (unsure @ (1 - called) + 0.01) / (heard @ (1 - sure) - unsure @ called).clip(min=1)
        called = faint / (faint + hard * (1 - sure) + 1e-12)
    more = rng.binomial(undecided[labels.group, labels.cell, None], called[labels.cell])
    worth = 1 if evidence.worth is None else evidence.worth[2, labels.group, labels.cell, None]
    proven = labels.proven.copy()
    np.logical_or.at(proven, labels.group, more > 0)
    return replace(labels, yes=labels.yes + more * worth, proven=proven, calls=labels.calls + more)


@cache
def _spline() -> Floats:
    return np.asarray(interpolate.CubicSpline(_KNOTS, np.eye(len(_KNOTS)))(GRID).T, dtype=np.float64)


def curves_given(
    labels: Labels,
    windows: Ints,
    offset: Floats,
    counted: Bools,
    source: Ints,
    prior: Prior,
    rng: np.random.Generator,
) -> Floats:
    """(cells, draws) log-odds of the shared curve, given each row's offset from it.

    `offset` and `counted` are (rows, versions); rows of groups without the species are not counted.
    """
    by_cell = adder(labels.cell, len(windows))
    # The likelihood is smooth, so it is worked out at a few knots and interpolated.
    cost = np.exp(offset.clip(-40, 40), dtype=np.float32)[:, :, None] * np.exp(_KNOTS, dtype=np.float32)
    cost = np.log(1 + cost)
    cost *= (labels.heard[:, None] * counted).astype(np.float32)[:, :, None]
    if labels.doubted:
        cost = cost - labels.doubted.gain(offset.clip(-40, 40)[:, :, None] + _KNOTS) * counted[:, :, None]
    versions = offset.shape[1]
    cost = (by_cell @ cost.reshape(len(cost), versions * len(_KNOTS))).reshape(-1, len(_KNOTS)) @ _spline()
    log_likelihood = np.asarray(by_cell @ labels.yes)[:, :, None] * GRID - cost.reshape(
        len(windows), versions, -1
    )
    return draw_curves(log_likelihood, windows, source, prior, rng)
