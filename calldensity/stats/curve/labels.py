"""The randomly drawn answers, as the samplers see them."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, sparse

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.curve.path import GRID, draw_curves
from calldensity.stats.curve.prior import Prior
from calldensity.stats.evidence import Evidence

_KNOTS = np.linspace(GRID[0], GRID[-1], 29)
_FAINT_PER_SURE = (0.03, 100)


@dataclass(frozen=True)
class Labels:
    """One row for each group and cell with an answer, in several versions that settle the unsure ones.

    Attributes
    ----------
    group, cell, heard
        (rows,)
    yes
        (rows, versions)
    proven
        (groups, versions): whether any clip of the group, however it was picked, is a yes.
    """

    group: Ints
    cell: Ints
    heard: Ints
    yes: Ints
    proven: Bools


def sure_labels(evidence: Evidence) -> Labels:
    """One version, in which only a sure yes is a call."""
    heard = evidence.yes + evidence.no + evidence.unsure
    group, cell = np.nonzero(heard)
    proven = (evidence.yes + evidence.chosen_yes).sum(axis=1, keepdims=True) > 0
    return Labels(group, cell, heard[group, cell], evidence.yes[group, cell, None], proven)


def settle_unsure(evidence: Evidence, sure: Floats, rng: np.random.Generator) -> Labels:
    """Decide which unsure answers are calls, once for each column of `sure`, the cells' rates of a sure yes.

    An unsure answer is a faint call, or a clip that was hard to judge whatever it held. Faint calls turn up
    where sure ones do, and the others anywhere. The labels cannot say how many faint calls go with each sure
    one, so the versions span every ratio from none to a hundred.
    """
    labels, versions = sure_labels(evidence), sure.shape[1]
    unsure, heard = evidence.unsure.sum(axis=0), (evidence.yes + evidence.no + evidence.unsure).sum(axis=0)
    ratio = np.zeros(versions)
    ratio[versions // 4 :] = np.geomspace(*_FAINT_PER_SURE, versions - versions // 4)
    faint, called = ratio * sure, np.zeros_like(sure)
    for _ in range(50):  # expectation-maximisation of the rate at which other clips are hard to judge
        hard = (unsure @ (1 - called) + 0.01) / (heard @ (1 - sure) - unsure @ called).clip(min=1)
        called = faint / (faint + hard * (1 - sure) + 1e-12)
    yes = labels.yes + rng.binomial(evidence.unsure[labels.group, labels.cell, None], called[labels.cell])
    proven = labels.proven.repeat(versions, axis=1)
    np.logical_or.at(proven, labels.group, yes > 0)
    return replace(labels, yes=yes, proven=proven)


class Totals:
    """Adds up the rows that share an index."""

    def __init__(self, index: Ints, size: int) -> None:
        rows = len(index)
        ones = np.ones(rows, dtype=np.float32)  # so that sums keep the precision of their rows
        self._matrix = sparse.csr_array((ones, (index, np.arange(rows))), shape=(size, rows))

    def __call__(self, rows: NDArray[Any]) -> Floats:
        return np.asarray(self._matrix @ rows)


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
    by_cell = Totals(labels.cell, len(windows))
    # The likelihood is smooth, so it is worked out at a few knots and interpolated.
    cost = np.exp(offset.clip(-40, 40), dtype=np.float32)[:, :, None] * np.exp(_KNOTS, dtype=np.float32)
    cost = np.log(1 + cost)
    cost *= (labels.heard[:, None] * counted).astype(np.float32)[:, :, None]
    versions = offset.shape[1]
    cost = by_cell(cost.reshape(len(cost), versions * len(_KNOTS))).reshape(-1, len(_KNOTS)) @ _spline()
    log_likelihood = by_cell(labels.yes)[:, :, None] * GRID - cost.reshape(len(windows), versions, -1)
    return draw_curves(log_likelihood, windows, source, prior, rng)
