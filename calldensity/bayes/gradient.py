"""The PyMC model's log density and gradient, written out for Numba in coordinates that are easy to sample.

PyTensor takes minutes to compile that model, again for every size of study. This compiles once, in seconds,
and runs several times faster. A test holds the two equal, so change both together.

The coordinates differ from the model's in two ways, and the model stays the same:

- The tied parameters are replaced by each cell's share of the windows and log odds of a call, which is what
  the counts and the answers measure. That change keeps volumes.
- The others are sampled one after another, each as the standard normal residual that it would have if the
  likelihood were normal: given those before it, and its scale as it is now. So a value that its data fix well
  is sampled nearly as it is, one that they leave open as a multiple of its scale, and neither makes a funnel.
"""

from dataclasses import dataclass
from functools import cached_property
from math import exp, expm1, log, log1p, sqrt
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, sparse, special
from scipy.sparse.linalg import splu

from calldensity.arrays import Bools, Floats, Ints
from calldensity.bayes.model import (
    MOST_LOG_BOUTS,
    TAILS,
    Model,
    Shares,
    Sparse,
    clip_log_odds,
    in_parts,
)

_LEAST_LOG_MISFIT, _KNOT_STEP, _KNOTS = -14.0, 0.05, 400
_STEP = 1e-5
_PROBES, _NEGLIGIBLE = 150, 0.5


class Rows(NamedTuple):
    """A sparse matrix. Unsigned indices spare Numba its check for negative ones."""

    starts: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    entries: Floats

    @classmethod
    def of(cls, matrix: Sparse) -> "Rows":
        return cls(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)


class Sums(NamedTuple):
    """The way to the predictors, as in `Model`, but from the parameters times their scales."""

    normal: Floats
    heavy: Floats
    scale: NDArray[np.uint32]
    log_scale: Floats
    scale_sums: Rows
    constant: Floats
    sums: Rows


class Observed(NamedTuple):
    """The counts, and the clips in sets that are alike. Comments give each array's axes."""

    windows: Floats  # species, group, cell
    size: Floats  # species, group
    cells: Ints  # species
    cut: Ints  # species
    tilts: Floats  # species, tilt, cell
    site: Ints  # group
    proven: Bools  # species, site: whether it is known to be present
    anchored: bool
    least_misfit: float
    normaliser: Floats  # power, knot: the counts' terms that depend on the misfit alone, as a spline
    first_set: Ints  # species and group, and one more
    set_cell: Ints
    sets: Floats  # set, (weight, exp(offset), likelihood with a call, and without, steepness)


class Frame(NamedTuple):
    """A normal likelihood for each parameter in `order`, given those after it.

    Its precision is `information`, and its mean times that is `pull` less `factor` times the parameters. The
    prior adds `firmness` over the scale squared to the precision. The scales' parameters start at `split`.
    """

    order: NDArray[np.uint32]
    split: int
    information: Floats
    firmness: Floats
    pull: Floats
    factor: Rows


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior under one reading of the answers. In `points`, the tied parameters are the sampler's."""

    model: Model
    reading: int

    @cached_property
    def sums(self) -> Sums:
        model = self.model
        mean, width, heavy = model.prior.T
        constant, sums = model.constant + model.sums @ mean, model.sums @ sparse.diags_array(width)
        kinds = model.untied * (1 - heavy), heavy.copy(), model.scale.astype(np.uint32)
        return Sums(*kinds, model.log_scale, Rows.of(model.scale_sums), constant, Rows.of(sums))

    @cached_property
    def observed(self) -> Observed:
        model, counts, clips = self.model, self.model.counts, self.model.counts.clips
        keys = np.column_stack([clips.place, clips.offset, clips.odds[:, self.reading], clips.steepness])
        keys, which = np.unique(keys, axis=0, return_inverse=True)
        pair, cell = np.divmod(keys[:, 0].astype(np.int64), counts.windows.shape[2])
        yes, weight = np.isposinf(keys[:, 2]), np.bincount(which.ravel(), clips.weight)
        sets = np.column_stack(
            [weight, np.exp(keys[:, 1]), np.exp(np.where(yes, 0, keys[:, 2])), ~yes, keys[:, 3]]
        )

        windows, times = np.unique(counts.windows[model.counted], return_counts=True)
        knots = _LEAST_LOG_MISFIT + _KNOT_STEP * np.arange(_KNOTS + 1)
        firm = 1 / (np.exp(knots[:, None]) + model.least_misfit)
        terms = (special.gammaln(windows + firm) - special.gammaln(firm) + firm * np.log(firm)) @ times
        return Observed(
            counts.windows.astype(np.float64),
            *(model.size, counts.cells, 1 * counts.cut, model.tilts),
            *(model.site, proven(model), model.anchored, model.least_misfit),
            np.ascontiguousarray(interpolate.CubicSpline(knots, terms).c),
            *(np.searchsorted(pair, np.arange(model.size.size + 1)), cell, sets),
        )

    def natural(self, points: Floats) -> tuple[Floats, Floats]:
        """The model's parameters and each species' chance of being at each site."""
        model, natural = self.model, points.copy()
        present, tied = np.ones((len(points), *model.at.presence.shape)), model.ties >= 0
        for span in in_parts(model, len(points)):
            vectors = np.ascontiguousarray(model.constant + model.values(points[span]) @ model.sums.T)
            given = model.sections(vectors)
            natural[span, model.ties[tied]] = self._typical(given.cells)[2][:, tied]
            if model.sites is not None:
                _presence(vectors, self.observed, present[span])
        return natural, present

    def _typical(self, cells: Floats) -> tuple[Floats, Floats, Floats]:
        """A typical group's calls and other sounds in each cell, and the tied parameters that they imply."""
        share, curve, used = cells[..., 0, :], cells[..., 1, :], self.model.counts.used
        others = np.exp(share) * np.where(self.model.floor, 1, special.expit(-curve))
        calls = self.model.with_missed(np, others * np.exp(curve), cells)
        intercept = np.log(calls.sum(axis=-1) / (others * used).sum(axis=-1))
        return calls, others * used, np.concatenate([intercept[..., None], np.log(others)], axis=-1)

    def _curvature(self, points: Floats) -> Sparse:
        """The Fisher information about the predictors, averaged over some points."""
        model, at, clips = self.model, self.model.at, self.model.counts.clips
        (species, groups, _), of_cells = at.aspects.shape, at.cells.reshape(len(at.cells), -1)
        of_sites = np.stack([at.presence, at.log_bouts], axis=-1)[:, model.site]
        places = np.concatenate([at.aspects, of_sites, np.repeat(of_cells[:, None], groups, axis=1)], axis=-1)
        # One nudge moves the same predictor of every species and group, since they do not interact.
        nudges = np.zeros((1 + places.shape[2], len(model.constant)))
        nudges[1 + np.arange(places.shape[2]), places] = _STEP
        local, own = np.zeros((*places.shape, places.shape[2])), 0.0
        vectors = model.constant + model.values(points) @ model.sums.T
        for vector, present in zip(vectors, self.natural(points)[1], strict=True):
            given, moved = model.sections(vector), model.sections(vector + nudges)
            calls, others, tied = self._typical(moved.cells)
            shares = model.tilted(np, moved, tied[..., 0], calls, others)
            here, firm = present[:, model.site, None], model.firmness(np, given)
            chance = special.expit(clip_log_odds(model.counts, Shares._make(part[0] for part in shares)))
            answers = model.counts.add_up(clips.weight * clips.steepness**2 * chance * (1 - chance))
            usual = special.expit(shares.calling[0])
            told = (usual * (1 - usual) - present * (1 - present)).clip(min=0) / np.bincount(model.site)
            rows = [(shares.calls / shares.others, here * answers)]
            rows.append((np.exp(shares.calling)[..., model.site, None], told[:, model.site, None]))
            for share, weight in ((shares.calls + shares.others, here), (shares.alone, 1 - here)):
                mean = share[0] * model.size[..., None]
                rows.append((share, weight * model.counted * mean * firm / (mean + firm)))
            for measure, weight in rows:
                slope = np.moveaxis(np.log(measure[1:] / measure[0]) / _STEP * np.sqrt(weight), 0, -2)
                local += slope @ slope.mT
            slope = np.moveaxis((tied[-of_cells.shape[1] :] - tied[0]) / _STEP, 0, -2)
            slope = np.concatenate([slope, np.tile(-np.eye(tied.shape[-1]), (species, 1, 1))], axis=-2)
            slope *= (np.exp(-given.log_width) * (model.ties >= 0))[:, None]
            own += slope @ slope.mT
        diagonal = np.zeros(len(model.constant))
        diagonal[at.log_width] = 1
        diagonal[at.log_misfit] = (model.counts.windows[model.counted] > 20).sum() / 10
        blocks = _placed(local, places, len(diagonal))
        blocks = blocks + _placed(own, np.hstack([of_cells, at.usual]), len(diagonal))
        curvature: Any = blocks / len(points) + sparse.diags_array(diagonal)
        return sparse.csr_array(curvature)

    def frame(self, points: Floats, rng: np.random.Generator) -> Frame:
        """Coordinates in which the posterior is about a standard normal, from some draws of it."""
        model, diagonal = self.model, sparse.diags_array
        scale = model.standard_deviations(points)[:, model.scale]
        centre, usual = (points * scale).mean(axis=0), np.exp(np.log(scale).mean(axis=0))
        of_heavy = ((TAILS + 1) / (TAILS + points**2)).mean(axis=0)
        firmness = np.where(model.prior[:, 2], of_heavy, model.untied).astype(np.float64)
        direct, to_log_scale = model.sums @ diagonal(model.prior[:, 1]), model.scale_sums[model.scale]
        precision = direct.T @ self._curvature(points) @ direct + diagonal(firmness / usual**2 + 1e-6)
        # Those with the fewest neighbours go first, which keeps the factor sparse.
        of_scale = abs(to_log_scale).sum(axis=0) > 0
        order = np.lexsort((abs(precision).sign().sum(axis=0), of_scale))
        spread = _factor(precision, order, rng)[1]
        # A value tells of its scale as far as the data fix it.
        fixed = (1 - firmness * (spread / usual) ** 2).clip(min=0)
        factor, spread = _factor(
            precision + to_log_scale.T @ diagonal(2 * fixed**2) @ to_log_scale, order, rng
        )

        # Entries that together add little to a parameter's precision are not worth their time.
        root, below = factor.diagonal(), sparse.coo_array(sparse.tril(factor, -1))
        row, column = below.col, order[below.row]
        kept = (below.data * spread[column]) ** 2 * np.bincount(column)[column] > _NEGLIGIBLE
        matrix = sparse.csr_array(((below.data * root[row])[kept], (row[kept], column[kept])), factor.shape)
        information = (root**2 - (firmness / usual**2)[order]).clip(min=0)
        pull, split = root**2 * centre[order] + matrix @ centre, int((~of_scale).sum())
        return Frame(order.astype(np.uint32), split, information, firmness[order], pull, Rows.of(matrix))


def proven(model: Model) -> Bools:
    """(species, sites): where a yes is taken at its word. Everywhere, if the model has no absence."""
    counts = model.counts
    heard = (counts.add_up(np.isposinf(counts.clips.odds[:, 0])) + counts.known_yes).sum(axis=2)
    return np.array([np.bincount(model.site, own) > 0 for own in heard]) | (model.sites is None)


def _placed(matrices: Floats | float, places: Ints, size: int) -> Sparse:
    entries, rows, columns = np.broadcast_arrays(matrices, places[..., :, None], places[..., None, :])
    return sparse.csr_array((entries.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size))


def _factor(
    precision: Sparse, order: Ints, rng: np.random.Generator
) -> tuple["sparse.csc_array[np.float64]", Floats]:
    """The Cholesky factor in the given order, and the parameters' standard deviations."""
    ordered = sparse.csc_array(sparse.csr_array(precision)[order][:, order])
    parts = splu(ordered, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    factor = sparse.csc_array(parts.L @ sparse.diags_array(np.sqrt(np.abs(parts.U.diagonal()))))
    spread = np.empty(len(order))
    spread[order] = np.sqrt(
        (parts.solve(factor @ rng.standard_normal((len(order), _PROBES))) ** 2).mean(axis=1)
    )
    return factor, spread


_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


@_compiled
def unwhitened(z: Floats, frame: Frame, sums: Sums) -> tuple[Floats, Floats, Floats, Floats]:
    """The parameters times their scales, the scales' inverses, and in `order` their widths and centres."""
    starts, columns, entries = frame.factor
    point, (width, centre) = np.zeros(len(z)), np.empty((2, len(z)))
    for first, last in ((frame.split, len(z)), (0, frame.split)):
        inverse = _times(sums.scale_sums, point, sums.log_scale)
        for at in range(len(inverse)):
            inverse[at] = exp(-inverse[at])
        for row in range(first, last):
            own = inverse[sums.scale[frame.order[row]]]
            width[row] = 1 / sqrt(frame.information[row] + frame.firmness[row] * own * own)
        for row in range(last - 1, first - 1, -1):
            pull = frame.pull[row]
            for at in range(starts[row], starts[row + 1]):
                pull -= entries[at] * point[columns[at]]
            centre[row] = pull * (width[row] * width[row])
            point[frame.order[row]] = centre[row] + z[row] * width[row]
    return point, inverse, width, centre


@_compiled
def log_density(z: Floats, frame: Frame, sums: Sums, data: Observed) -> tuple[float, Floats]:
    """Up to a constant. d_x is the gradient in x."""
    point, inverse, width, centre = unwhitened(z, frame, sums)
    total, d_given = _likelihood(_times(sums.sums, point, sums.constant), data, np.empty(data.proven.shape))
    d_point, d_z, d_log_scale = np.zeros(len(z)), np.empty(len(z)), np.zeros(len(inverse))
    _add_transposed(sums.sums, d_given, d_point)

    starts, columns, entries = frame.factor
    volume = tails = 1.0  # products, since logarithms are slow
    for row in range(len(z)):
        if row == frame.split:
            _add_transposed(sums.scale_sums, d_log_scale, d_point)
        own = frame.order[row]
        narrow = inverse[sums.scale[own]]
        raw, relative = point[own] * narrow, width[row] * narrow
        tail = 1 + sums.heavy[own] * raw * raw / TAILS
        d_raw = -raw * (sums.normal[own] + sums.heavy[own] * (1 + 1 / TAILS) / tail)
        total, volume, tails = total - sums.normal[own] * raw * raw / 2, volume * relative, tails * tail
        if volume < 1e-200 or tails > 1e200:
            total, volume, tails = total + log(volume) - (TAILS + 1) / 2 * log(tails), 1.0, 1.0
        slope = d_point[own] + d_raw * narrow
        d_z[row], loose = slope * width[row], frame.firmness[row] * relative * relative
        d_log_scale[sums.scale[own]] += (
            loose * (slope * 2 * centre[row] + d_z[row] * z[row] + 1) - d_raw * raw - 1
        )
        slope *= width[row] * width[row]
        for at in range(starts[row], starts[row + 1]):
            d_point[columns[at]] -= entries[at] * slope
    return total + log(volume) - (TAILS + 1) / 2 * log(tails), d_z


@_compiled
def _times(matrix: Rows, vector: Floats, constant: Floats) -> Floats:
    starts, columns, entries = matrix
    product = np.empty(len(constant))
    for row in range(len(constant)):
        value = constant[row]
        for at in range(starts[row], starts[row + 1]):
            value += entries[at] * vector[columns[at]]
        product[row] = value
    return product


@_compiled
def _add_transposed(matrix: Rows, vector: Floats, total: Floats) -> None:
    starts, columns, entries = matrix
    for row in range(len(vector)):
        value = vector[row]
        for at in range(starts[row], starts[row + 1]):
            total[columns[at]] += entries[at] * value


@_compiled
def _presence(vectors: Floats, data: Observed, present: Floats) -> None:
    for draw in range(len(vectors)):
        _likelihood(vectors[draw], data, present[draw])


@_compiled
def _likelihood(given: Floats, data: Observed, present: Floats) -> tuple[float, Floats]:
    """The log density of the data and the tied parameters, and its gradient in the predictors.

    `present` is filled with each species' chance of being at each site.
    """
    windows, tilts, sets = data.windows, data.tilts, data.sets
    (every, groups, width), sites = windows.shape, data.proven.shape[1]
    cells_at = every * groups * 4
    usual_at = cells_at + every * 2 * width
    width_at = usual_at + every * (1 + width)
    presence_at = width_at + every * (1 + width)
    bouts_at, slope = presence_at + every * sites, np.zeros(len(given))

    misfit = exp(given[-1])
    firm, knot = 1 / (misfit + data.least_misfit), (given[-1] - _LEAST_LOG_MISFIT) / _KNOT_STEP
    if not 0 <= knot < _KNOTS:
        return -np.inf, slope
    past, spline = (knot - int(knot)) * _KNOT_STEP, data.normaliser[:, int(knot)]
    total = spline[3] + past * (spline[2] + past * (spline[1] + past * spline[0]))
    slope[-1], d_firm = spline[2] + past * (2 * spline[1] + 3 * past * spline[0]), 0.0

    # In a typical group, each cell's chance of a call, calls and other sounds. Gradients are in logarithms.
    chance, call, other, d_call, d_other = np.empty((5, width))
    calls, others, d_calls, d_others, d_alone = np.zeros((5, groups, width))
    density, ties = np.empty(groups), np.empty(1 + width)
    gain, d_gain = np.empty((2, sites))  # what presence adds to the log likelihood, and to its slope in firm
    bouts, some = np.empty((2, sites))  # those expected, and the chance of any
    for species in range(every):
        cells, first, at = data.cells[species], data.cut[species], cells_at + species * 2 * width
        above = all_others = 0.0
        for cell in range(cells):
            odds, share = exp(given[at + width + cell]) if cell >= first else 0.0, exp(given[at + cell])
            chance[cell], other[cell] = odds / (1 + odds), share / (1 + odds)
            call[cell], ties[1 + cell] = share * chance[cell], log(other[cell])
            above, all_others = above + call[cell], all_others + other[cell]
        missed = exp(given[at + width]) * above * first
        all_calls, call[0] = above + missed, call[0] + missed
        ties[0] = log(all_calls / all_others)
        intercept = ties[0] * data.anchored
        for tie in range(1 + cells):
            place = species * (1 + width) + tie
            precision = exp(-given[width_at + place])
            z = (ties[tie] - given[usual_at + place]) * precision
            total -= z * z / 2 + given[width_at + place]
            slope[usual_at + place], slope[width_at + place] = z * precision, z * z - 1
            ties[tie] = -z * precision  # from here on, the gradient

        for site in range(sites):
            gain[site] = d_gain[site] = 0.0
            bouts[site] = exp(min(given[bouts_at + species * sites + site] + intercept, MOST_LOG_BOUTS))
            some[site] = -expm1(-bouts[site]) if bouts[site] < 40 else 1.0
        for group in range(groups):
            pair, size, site = species * groups + group, data.size[species, group], data.site[group]
            background, tail, loudness = given[4 * pair + 1], given[4 * pair + 2], given[4 * pair + 3]
            of_calls = of_others = 0.0
            for cell in range(cells):
                tilt = background * tilts[species, 0, cell] + tail * tilts[species, 1, cell]
                others[group, cell] = other[cell] * exp(tilt)
                calls[group, cell] = call[cell] * exp(loudness * tilts[species, 2, cell])
                of_calls, of_others = of_calls + calls[group, cell], of_others + others[group, cell]
            odds = exp(given[4 * pair] + intercept) / some[site]
            rest, fit, d_fit = 1 / (1 + odds), 0.0, 0.0
            density[group] = odds * rest
            for cell in range(cells):
                calls[group, cell] /= of_calls
                others[group, cell] /= of_others
                d_calls[group, cell] = d_others[group, cell] = d_alone[group, cell] = 0.0
            for cell in range(first, cells if size else 0):
                count, with_call = windows[species, group, cell], size * density[group] * calls[group, cell]
                mean = with_call + size * rest * others[group, cell]
                value, d_mean, d_shape = _negative_binomial(count, mean, firm)
                fit, d_fit = fit + value, d_fit + d_shape
                d_calls[group, cell] = d_mean * with_call / mean
                d_others[group, cell] = d_mean - d_calls[group, cell]
                if not data.proven[species, site]:
                    value, d_mean, d_shape = _negative_binomial(count, size * others[group, cell], firm)
                    total, d_firm, d_alone[group, cell] = total + value, d_firm + d_shape, d_mean
                    fit, d_fit = fit - value, d_fit - d_shape
            product = 1.0
            for one in range(data.first_set[pair], data.first_set[pair + 1]):
                cell, weight = data.set_cell[one], sets[one, 0]
                with_call, without = odds * calls[group, cell], others[group, cell]
                if sets[one, 4] != 1:
                    with_call, without = exp(sets[one, 4] * log(with_call / without)), 1.0
                with_call *= sets[one, 1]
                either, heard = with_call + without, with_call * sets[one, 2] + without * sets[one, 3]
                inverse = 1 / (heard * either)
                if weight == 1 and 1e-100 < product < 1e100:
                    product *= heard * heard * inverse
                else:
                    fit += weight * log(heard * heard * inverse)
                pull = weight * sets[one, 4] * with_call * (sets[one, 2] * either - heard) * inverse
                d_calls[group, cell] += pull
                d_others[group, cell] -= pull
            gain[site], d_gain[site] = gain[site] + fit + log(product), d_gain[site] + d_fit

        for site in range(sites):
            place, here = species * sites + site, 1.0
            odds = exp(given[presence_at + place])
            silent = 1 + odds * (1 - some[site])  # in proportion, as `odds * some` is to calling
            after = log(odds * some[site] / silent) + gain[site]
            if not data.proven[species, site]:
                odds_after = exp(-abs(after))
                here = (1.0 if after > 0 else odds_after) / (1 + odds_after)
                after = max(after, 0.0) + log1p(odds_after)
            total, d_firm = total + after + log(silent / (1 + odds)), d_firm + here * d_gain[site]
            surprise = (here * (1 + odds) - odds * some[site]) / silent
            present[species, site], slope[presence_at + place] = here, surprise / (1 + odds)
            slope[bouts_at + place] = surprise  # in log(some), for now

        for cell in range(cells):
            d_call[cell] = d_other[cell] = 0.0
        for group in range(groups):
            pair, here = species * groups + group, present[species, data.site[group]]
            of_calls = of_others = of_alone = d_background = d_tail = d_loudness = 0.0
            for cell in range(cells):
                of_calls += here * d_calls[group, cell]
                of_others += here * d_others[group, cell]
                of_alone += (1 - here) * d_alone[group, cell]
            for cell in range(cells):
                to_call = here * d_calls[group, cell] - calls[group, cell] * of_calls
                to_other = here * d_others[group, cell] + (1 - here) * d_alone[group, cell]
                to_other -= others[group, cell] * (of_others + of_alone)
                d_call[cell], d_other[cell] = d_call[cell] + to_call, d_other[cell] + to_other
                d_background += to_other * tilts[species, 0, cell]
                d_tail += to_other * tilts[species, 1, cell]
                d_loudness += to_call * tilts[species, 2, cell]
            slope[4 * pair] = of_calls - density[group] * (of_calls + of_others)
            slope[4 * pair + 1], slope[4 * pair + 2], slope[4 * pair + 3] = d_background, d_tail, d_loudness
            ties[0] += slope[4 * pair] * data.anchored
            slope[bouts_at + species * sites + data.site[group]] -= slope[4 * pair]
        for site in range(sites):
            place = bouts_at + species * sites + site
            slope[place] *= bouts[site] * (1 - some[site]) / some[site]
            ties[0] += slope[place] * data.anchored
        d_missed = (d_call[0] + ties[0] * missed / all_calls) * first
        for cell in range(cells):
            to_other = d_other[cell] - ties[0] * other[cell] / all_others + ties[1 + cell]
            if cell < first:
                slope[at], slope[at + width] = to_other, d_missed
            else:
                to_call = d_call[cell] + call[cell] * (ties[0] / all_calls + d_missed / above)
                slope[at + cell] = to_call + to_other
                slope[at + width + cell] = to_call - chance[cell] * (to_call + to_other)
    slope[-1] -= d_firm * firm * firm * misfit
    return total, slope


@_compiled
def _negative_binomial(count: float, mean: float, firm: float) -> tuple[float, float, float]:
    """The terms of the log likelihood that hold the mean, and their slopes in its logarithm and in `firm`."""
    log_sum, ratio = log(firm + mean), (count + firm) / (firm + mean)
    value = (count * log(mean) if count else 0.0) - (count + firm) * log_sum
    return value, count - mean * ratio, -log_sum - ratio
