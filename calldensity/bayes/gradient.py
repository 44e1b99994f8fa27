"""The PyMC model's log density and gradient, written out for Numba in whitened coordinates.

PyTensor takes minutes to compile that model, again for every size of study. This compiles once, in seconds,
and runs several times faster. A test holds the two equal, so change both together.
"""

from collections.abc import Callable
from math import cosh, exp, log, log1p, sinh, sqrt
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from calldensity.arrays import Floats, Ints
from calldensity.bayes.model import Inputs

_STEP = 1e-5
_LEAST_CURVATURE = 0.2


class Whitening(NamedTuple):
    """point = centre + M w, where M is a sparse matrix, and w is z with its `shared` part times `root`."""

    centre: Floats
    shared: Ints
    root: Floats
    row_starts: NDArray[np.uint32]  # unsigned, which spares Numba its check for negative indices
    columns: NDArray[np.uint32]
    entries: Floats

    @classmethod
    def of(
        cls, centre: Floats, shared: Ints, root: Floats, matrix: "sparse.csr_array[np.float64]"
    ) -> "Whitening":
        starts, columns = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        return cls(centre, shared, np.ascontiguousarray(root), starts, columns, matrix.data)

    def points(self, whitened: Floats) -> Floats:
        """(draws, parameters), from the same shape in whitened coordinates."""
        turned = whitened.copy()
        turned[:, self.shared] = whitened[:, self.shared] @ self.root.T
        matrix = sparse.csr_array(
            (self.entries, self.columns, self.row_starts), shape=(len(self.centre),) * 2
        )
        return np.asarray(self.centre + (matrix @ turned.T).T)


def unchanged(centre: Floats) -> Whitening:
    identity = sparse.csr_array(sparse.eye_array(len(centre)))
    return Whitening.of(centre, np.empty(0, dtype=np.int64), np.empty((0, 0)), identity)


def from_curvature(gradient: Callable[[Floats], Floats], points: Floats, blocks: Ints) -> Whitening:
    """Whiten by the Hessian of the log density, averaged over some posterior draws.

    `blocks` is (blocks, size): the places of parameters that depend on no other block once the rest are
    fixed, as each level of one random term does. That keeps the cost linear in the number of blocks.
    """
    size = points.shape[1]
    shared = np.setdiff1d(np.arange(size), blocks)
    before = [gradient(point) for point in points]

    def curvature(places: Ints) -> Floats:
        step = np.bincount(places, minlength=size) * _STEP
        changes = [start - gradient(point + step) for point, start in zip(points, before, strict=True)]
        return np.asarray(np.mean(changes, axis=0) / _STEP)

    local_root = _inverse_root(np.stack([curvature(places)[blocks] for places in blocks.T], axis=-1))
    own = _placed(local_root, blocks, size)
    columns = sparse.csr_array(
        sparse.vstack([sparse.csr_array(curvature(at[None])[None]) for at in shared]).T
    )
    following = own @ (own.T @ columns)
    root = _inverse_root((columns[shared] - columns.T @ following).toarray())
    select = sparse.csr_array(sparse.eye_array(size))[shared]
    matrix = sparse.csr_array(own + (select.T - following) @ select)
    return Whitening.of(points.mean(axis=0), shared, root, matrix)


def _inverse_root(curvature: Floats) -> Floats:
    """Symmetric, so that a whitened coordinate stays near its parameter and NUTS can rescale it."""
    values, vectors = np.linalg.eigh((curvature + curvature.mT) / 2)
    return np.asarray(vectors / np.sqrt(np.abs(values).clip(min=_LEAST_CURVATURE))[..., None, :] @ vectors.mT)


def _placed(matrices: Floats, blocks: Ints, size: int) -> "sparse.csr_array[np.float64]":
    rows, columns = np.broadcast_arrays(blocks[:, :, None], blocks[:, None, :])
    return sparse.csr_array((matrices.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size))


_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


@_compiled
def whitened_log_density(
    z: Floats, frame: Whitening, data: Inputs, yes: Floats, no: Floats
) -> tuple[float, Floats]:
    turned, point, d_turned = z.copy(), frame.centre.copy(), np.zeros(len(z))
    shared, d_shared = np.zeros(len(frame.shared)), np.zeros(len(frame.shared))
    for row in range(len(shared)):
        shared[row] = z[frame.shared[row]]
    for row in range(len(shared)):
        value = 0.0
        for column in range(len(shared)):
            value += frame.root[row, column] * shared[column]
        turned[frame.shared[row]] = value
    for row in range(len(z)):
        value = 0.0
        for at in range(frame.row_starts[row], frame.row_starts[row + 1]):
            value += frame.entries[at] * turned[frame.columns[at]]
        point[row] += value
    total, gradient = log_density(point, data, yes, no)
    for row in range(len(z)):
        value = gradient[row]
        for at in range(frame.row_starts[row], frame.row_starts[row + 1]):
            d_turned[frame.columns[at]] += frame.entries[at] * value
    for row in range(len(shared)):
        value = d_turned[frame.shared[row]]
        for column in range(len(shared)):
            d_shared[column] += frame.root[row, column] * value
    for row in range(len(shared)):
        d_turned[frame.shared[row]] = d_shared[row]
    return total, d_turned


@_compiled
def log_density(point: Floats, data: Inputs, yes: Floats, no: Floats) -> tuple[float, Floats]:
    """Up to a constant. `yes` and `no` are the clips' weights by group and cell; d_x is the gradient in x."""
    (groups, cells), terms, effects = data.windows.shape, data.design.shape[1], data.covariates.shape[1]
    slopes_at, offsets_at = terms, terms + cells - 1
    effects_at = offsets_at + cells
    spreads_at = effects_at + 3 * effects
    levels_at = spreads_at + 4 * len(data.level_of)
    total, gradient = 0.0, np.zeros(len(point))

    for at in range(terms):
        z = (point[at] - data.prior_mean[at]) / data.prior_sd[at]
        total -= z * z / 2
        gradient[at] = -z / data.prior_sd[at]
    for at in range(slopes_at, effects_at):
        total -= point[at] ** 2 / 2
        gradient[at] = -point[at]
    for at in range(effects_at, spreads_at):
        width = data.tails * data.score_effect_scale[(at - effects_at) % 3] ** 2
        total -= (data.tails + 1) / 2 * log1p(point[at] ** 2 / width)
        gradient[at] = -(data.tails + 1) * point[at] / (width + point[at] ** 2)
    spread = np.zeros(levels_at - spreads_at)
    for at in range(len(spread)):
        spread[at] = exp(point[spreads_at + at])
        z = (point[spreads_at + at] - log(data.typical_spread[at % 4])) / data.spread_spread
        total -= z * z / 2
        gradient[spreads_at + at] = -z / data.spread_spread
    misfit = exp(point[-1]) if data.misfit_spread else data.typical_misfit

    levels = len(data.term_of)
    shrink, random, d_random = np.zeros((levels, 4)), np.zeros((levels, 4)), np.zeros((levels, 4))
    for level in range(levels):
        for aspect in range(4):
            scale = spread[4 * data.term_of[level] + aspect]
            shrink[level, aspect] = 1 / sqrt(1 + scale * scale * data.information[level, aspect])
            random[level, aspect] = point[levels_at + 4 * level + aspect] * scale * shrink[level, aspect]

    angle, curve, base = np.zeros(cells - 1), np.zeros(cells), np.zeros((2, cells))
    for step in range(cells - 1):
        angle[step] = data.typical_slope
        for other in range(step + 1):
            angle[step] += data.slope_root[step, other] * point[slopes_at + other]
        slope = sinh(angle[step])
        for cell in range(cells):
            curve[cell] += data.rises[cell, step] * slope
    for cell in range(cells):
        curve[cell] += data.height
        pooled = data.log_share[cell] + data.free_cell[cell] * point[offsets_at + cell]
        base[0, cell] = pooled - _softplus(curve[cell])
        base[1, cell] = base[0, cell] + curve[cell]

    aspects, d_aspects, d_base = np.zeros((groups, 4)), np.zeros((groups, 4)), np.zeros((2, cells))
    for group in range(groups):
        for at in range(terms):
            aspects[group, 0] += data.design[group, at] * point[at]
        for at in range(3 * effects):
            aspects[group, 1 + at % 3] += data.covariates[group, at // 3] * point[effects_at + at]
        for term in range(len(data.level_of)):
            for aspect in range(4):
                aspects[group, aspect] += random[data.level_of[term, group], aspect]

    likelihood, d_misfit = _likelihood(data, yes, no, aspects, base, misfit, d_aspects, d_base)

    for group in range(groups):
        for at in range(terms):
            gradient[at] += data.design[group, at] * d_aspects[group, 0]
        for at in range(3 * effects):
            gradient[effects_at + at] += data.covariates[group, at // 3] * d_aspects[group, 1 + at % 3]
        for term in range(len(data.level_of)):
            for aspect in range(4):
                d_random[data.level_of[term, group], aspect] += d_aspects[group, aspect]
    d_slope = np.zeros(cells - 1)
    for cell in range(cells):
        d_pooled = d_base[0, cell] + d_base[1, cell]
        gradient[offsets_at + cell] += data.free_cell[cell] * d_pooled
        d_curve = d_base[1, cell] - d_pooled / (1 + exp(-curve[cell]))
        for step in range(cells - 1):
            d_slope[step] += data.rises[cell, step] * d_curve
    for step in range(cells - 1):
        d_angle = d_slope[step] * cosh(angle[step])
        for other in range(step + 1):
            gradient[slopes_at + other] += data.slope_root[step, other] * d_angle
    for level in range(levels):
        shrinks = 1.0
        for aspect in range(4):
            at, own, share = (
                levels_at + 4 * level + aspect,
                4 * data.term_of[level] + aspect,
                shrink[level, aspect],
            )
            z, pull = point[at] * share, d_random[level, aspect]
            total -= z * z / 2
            shrinks *= share
            gradient[at] = (pull * spread[own] - z) * share
            gradient[spreads_at + own] += (z * z - 1) * (1 - share**2) + pull * random[
                level, aspect
            ] * share**2
        total += log(shrinks)
    if data.misfit_spread:
        z = (point[-1] - log(data.typical_misfit)) / data.misfit_spread
        total -= z * z / 2
        gradient[-1] = d_misfit * misfit - z / data.misfit_spread
    return total + likelihood, gradient


@_compiled
def _likelihood(
    data: Inputs,
    yes: Floats,
    no: Floats,
    aspects: Floats,
    base: Floats,
    misfit: float,
    d_aspects: Floats,
    d_base: Floats,
) -> tuple[float, float]:
    """The log likelihood and its gradient in `misfit`. The other gradients go into the last two arrays."""
    windows, position, tail = data.windows, data.position, data.tail
    groups, cells = windows.shape
    total, d_misfit = 0.0, 0.0
    calls, others, d_calls, d_others = np.zeros(cells), np.zeros(cells), np.zeros(cells), np.zeros(cells)
    for group in range(groups):
        all_calls = all_others = 0.0
        for cell in range(cells):
            tilt = aspects[group, 1] * position[cell] + aspects[group, 2] * tail[cell]
            others[cell] = exp(base[0, cell] + tilt)
            calls[cell] = exp(base[1, cell] + aspects[group, 3] * position[cell])
            all_calls += calls[cell]
            all_others += others[cell]
        odds = exp(aspects[group, 0])
        density, rest = odds / (1 + odds), 1 / (1 + odds)
        trust = 1 / (1 + data.size[group] * (data.least_misfit + misfit))
        fit, d_density, d_rest = -data.saturated[group], 0.0, 0.0
        for cell in range(cells):
            call, other = calls[cell] * (density / all_calls), others[cell] * (rest / all_others)
            fit += windows[group, cell] * log(call + other)
            if yes[group, cell]:
                total += yes[group, cell] * log(call / (call + other))
            if no[group, cell]:
                total += no[group, cell] * log(other / (call + other))
            pull = (windows[group, cell] * trust - yes[group, cell] - no[group, cell]) / (call + other)
            d_calls[cell], d_others[cell] = pull * call + yes[group, cell], pull * other + no[group, cell]
            d_density += d_calls[cell]
            d_rest += d_others[cell]
        d_background = d_tail = d_loudness = 0.0
        for cell in range(cells):
            d_call = d_calls[cell] - calls[cell] * (d_density / all_calls)
            d_other = d_others[cell] - others[cell] * (d_rest / all_others)
            d_base[0, cell] += d_other
            d_base[1, cell] += d_call
            d_background += d_other * position[cell]
            d_tail += d_other * tail[cell]
            d_loudness += d_call * position[cell]
        d_aspects[group, 0], d_aspects[group, 1] = d_density * rest - d_rest * density, d_background
        d_aspects[group, 2], d_aspects[group, 3] = d_tail, d_loudness
        total += fit * trust + (cells - 1) / 2 * log(trust)
        d_misfit -= data.size[group] * trust * (fit * trust + (cells - 1) / 2)
    return total, d_misfit


@_compiled
def _softplus(x: float) -> float:
    return max(x, 0.0) + log1p(exp(-abs(x)))
