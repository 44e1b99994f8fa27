"""The randomly drawn answers, as the samplers see them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import interpolate, sparse, special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.curve.path import GRID, NEVER, draw_curves
from calldensity.stats.curve.prior import Prior
from calldensity.stats.evidence import Evidence

_KNOTS = np.linspace(GRID[0], GRID[-1], 33)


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


def settle_unsure(evidence: Evidence, versions: int, rng: np.random.Generator) -> Labels:
    """Read the unsure answers as no in a third of the versions, as yes in a third, and as a mix in the rest.

    Nothing in the data tells which reading is right, so the interval has to span them all.
    """
    heard = evidence.yes + evidence.no + evidence.unsure
    group, cell = np.nonzero(heard)
    share = (3 * (np.arange(versions) + 0.5) / versions - 1).clip(0, 1)
    yes = evidence.yes[group, cell, None] + rng.binomial(evidence.unsure[group, cell, None], share)
    proven = np.tile(evidence.chosen_yes.any(axis=1, keepdims=True), versions)
    np.logical_or.at(proven, group, yes > 0)
    return Labels(group, cell, heard[group, cell], yes, proven)


def summing(index: Ints, size: int) -> "sparse.csr_array[np.float64]":
    """The matrix that adds up the rows which share an index."""
    return sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))), shape=(size, len(index)))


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
    by_cell = summing(labels.cell, len(windows))
    # The likelihood is smooth, so it is worked out at a few knots and interpolated.
    cost = np.log1p(np.exp(offset)[:, :, None] * np.exp(_KNOTS))
    cost *= (labels.heard[:, None] * counted)[:, :, None]
    versions = offset.shape[1]
    cost = (by_cell @ cost.reshape(len(cost), versions * len(_KNOTS))).reshape(-1, len(_KNOTS)) @ _spline()
    log_likelihood = (by_cell @ labels.yes)[:, :, None] * GRID - cost.reshape(len(windows), versions, -1)
    curves, log_evidence = draw_curves(log_likelihood, windows, source, prior, rng)
    absent = special.expit(special.logit(prior.absent) - log_evidence) * ~labels.proven.any(axis=0)
    curves[:, rng.random(len(source)) < absent[source]] = NEVER
    return curves
