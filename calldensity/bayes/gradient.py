"""The PyMC model's log density and gradient, written out for Numba in coordinates that are easy to sample.

PyTensor takes minutes to compile that model, again for every size of study. This compiles once, in seconds,
and runs several times faster. A test holds the two equal, so change both together. Its loops do little
each, so that the compiler vectorises them. It will not where an array was unpacked from another.

The coordinates differ from the model's in two ways, and the model stays the same:

- The tied parameters are replaced by each cell's share of the windows and log odds of a call, which is what
  the counts and the answers measure. That change keeps volumes.
- The others are sampled one after another, each as the standard normal residual that it would have if the
  likelihood were normal: given those before it, and its scale as it is now. So a value that its data fix well
  is sampled nearly as it is, one that they leave open as a multiple of its scale, and neither makes a funnel.
"""

from dataclasses import dataclass
from functools import cached_property
from math import exp, factorial, log, sqrt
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
    """The counts, and the clips in sets that are alike. Comments give each array's axes.

    A *pair* is a species and a group, and a *place* a species and a site. Pairs come last, so that the loops
    over them are long and the processor can take several at a time.
    """

    windows: Floats  # cell, pair: 0 where they are not counted
    counted: Floats  # cell, pair
    tilts: Floats  # tilt, cell, pair
    size: Floats  # pair
    place: NDArray[np.uint32]  # pair
    cells: Ints  # species
    cut: Ints  # species
    proven: Bools  # place: whether the species is known to be there
    anchored: bool
    least_misfit: float
    normaliser: Floats  # power, knot: the counts' terms that depend on the misfit alone, as a spline
    set_places: NDArray[np.uint32]  # (cell, pair), set
    sets: Floats  # (weight, offset, steepness, likelihood with a call, and without), set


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
        sets = np.array([weight, keys[:, 1], keys[:, 3], np.exp(np.where(yes, 0, keys[:, 2])), ~yes])

        windows, times = np.unique(counts.windows[model.counted], return_counts=True)
        knots = _LEAST_LOG_MISFIT + _KNOT_STEP * np.arange(_KNOTS + 1)
        firm = 1 / (np.exp(knots[:, None]) + model.least_misfit)
        terms = (special.gammaln(windows + firm) - special.gammaln(firm) + firm * np.log(firm)) @ times
        tables = [counts.windows * model.counted, model.counted, *model.tilts.swapaxes(0, 1)[:, :, None]]
        tables = [table.reshape(model.size.size, -1).T for table in np.broadcast_arrays(*tables)]
        by_pair = np.array(tables, np.float64, order="C")
        place = (model.at.presence - model.at.presence.min())[:, model.site].astype(np.uint32).ravel()
        return Observed(
            *(by_pair[0], by_pair[1], by_pair[2:], model.size.ravel(), place, counts.cells, 1 * counts.cut),
            *(proven(model).ravel(), model.anchored, model.least_misfit),
            np.ascontiguousarray(interpolate.CubicSpline(knots, terms).c),
            *(np.array([cell, pair], np.uint32), sets),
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


_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp"}}
_compiled, _inlined = numba.njit(**_OPTIONS), numba.njit(**_OPTIONS, forceinline=True)


@_compiled
def unwhitened(z: Floats, frame: Frame, sums: Sums) -> tuple[Floats, Floats, Floats, Floats]:
    """The parameters times their scales, the scales' inverses, and in `order` their widths and centres."""
    starts, columns, entries = frame.factor
    point, width, centre = np.zeros(len(z)), np.empty(len(z)), np.empty(len(z))
    for first, last in ((frame.split, len(z)), (0, frame.split)):
        inverse = _times(sums.scale_sums, point, sums.log_scale)
        for at in range(len(inverse)):
            inverse[at] = exp(-inverse[at])
        for row in range(first, last):
            width[row] = inverse[sums.scale[frame.order[row]]]
        for row in range(np.uint32(first), np.uint32(last)):
            width[row] = 1 / sqrt(frame.information[row] + frame.firmness[row] * width[row] ** 2)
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
        _likelihood(vectors[draw], data, present[draw].reshape(-1))


@_compiled
def _likelihood(given: Floats, data: Observed, present: Floats) -> tuple[float, Floats]:
    """The log density of the data and the tied parameters, and its gradient in the predictors.

    `present` is filled with the chance that the species is there, in each place.
    """
    (width, pairs), every, places = data.windows.shape, len(data.cells), len(data.proven)
    groups, sites, slope = pairs // every, places // every, np.zeros(len(given))
    usual_at = 4 * pairs + every * 2 * width
    width_at = usual_at + every * (1 + width)
    presence_at = width_at + every * (1 + width)
    bouts_at = presence_at + places

    misfit = exp(given[-1])
    firm, knot = 1 / (misfit + data.least_misfit), (given[-1] - _LEAST_LOG_MISFIT) / _KNOT_STEP
    if not 0 <= knot < _KNOTS:
        return -np.inf, slope
    past, spline = (knot - int(knot)) * _KNOT_STEP, data.normaliser[:, int(knot)]
    total = spline[3] + past * (spline[2] + past * (spline[1] + past * spline[0]))
    slope[-1] = spline[2] + past * (2 * spline[1] + 3 * past * spline[0])

    # In a typical group, each cell's chance of a call, calls and other sounds. Gradients are in logarithms.
    chance, call, other = np.zeros((every, width)), np.zeros((every, width)), np.zeros((every, width))
    ties, shares, aspects = np.empty((every, 1 + width)), np.empty((2, width, pairs)), np.empty((4, pairs))
    log_bouts, presence = np.empty(places), given[presence_at:bouts_at]
    for species in range(every):
        cells, first, at = data.cells[species], data.cut[species], 4 * pairs + species * 2 * width
        for cell in range(cells):
            odds, share = exp(given[at + width + cell]) if cell >= first else 0.0, exp(given[at + cell])
            chance[species, cell], other[species, cell] = odds / (1 + odds), share / (1 + odds)
            call[species, cell] = share * chance[species, cell]
            ties[species, 1 + cell] = log(other[species, cell])
        call[species, 0] += exp(given[at + width]) * call[species].sum() * first
        ties[species, 0] = log(call[species].sum() / other[species].sum())
        intercept = ties[species, 0] * data.anchored
        for tie in range(1 + cells):
            place = species * (1 + width) + tie
            precision = exp(-given[width_at + place])
            z = (ties[species, tie] - given[usual_at + place]) * precision
            total -= z * z / 2 + given[width_at + place]
            slope[usual_at + place], slope[width_at + place] = z * precision, z * z - 1
            ties[species, tie] = -z * precision  # from here on, the gradient
        for place in range(species * sites, (species + 1) * sites):
            log_bouts[place] = given[bouts_at + place] + intercept
        for pair in range(species * groups, (species + 1) * groups):
            for aspect in range(4):
                aspects[aspect, pair] = given[4 * pair + aspect]
            aspects[0, pair] += intercept
            for cell in range(width):
                shares[0, cell, pair], shares[1, cell, pair] = call[species, cell], other[species, cell]

    some, d_some = np.empty(places), np.empty(places)  # the chance of any bout, and its logarithm's slope
    for place in range(places):
        bouts = _exp(min(log_bouts[place], MOST_LOG_BOUTS))
        some[place] = 1 - _exp(-bouts) if bouts > 1e-4 else bouts * (1 - bouts / 2)
        d_some[place] = bouts * (1 - some[place]) / some[place]
    odds_of_call, here = np.empty(pairs), np.empty(pairs)
    for pair in range(pairs):
        odds_of_call[pair] = _exp(aspects[0, pair]) / some[data.place[pair]]
    _tilt(shares, aspects, data.tilts)
    fits, d_shares = _counts(shares, odds_of_call, firm, data)
    _answers(shares, odds_of_call, data, fits[0], d_shares)

    gain = np.zeros(places)  # what presence adds to the log likelihood
    for pair in range(pairs):
        total += fits[1, pair]
        gain[data.place[pair]] += fits[0, pair] - fits[1, pair]
    d_presence, d_bouts = slope[presence_at:bouts_at], slope[bouts_at:-1]
    total += _absence(presence, some, gain, data.proven, present, d_presence, d_bouts)
    d_aspects, d_firm = np.zeros((4, pairs)), 0.0
    for pair in range(pairs):
        here[pair] = present[data.place[pair]]
    _untilt(shares, odds_of_call, here, data.tilts, d_shares, d_aspects)
    for pair in range(pairs):
        d_firm += here[pair] * fits[2, pair] + (1 - here[pair]) * fits[3, pair]
        d_bouts[data.place[pair]] -= d_aspects[0, pair]
        for aspect in range(4):
            slope[4 * pair + aspect] = d_aspects[aspect, pair]
    for place in range(places):
        d_bouts[place] *= d_some[place]
    slope[-1] -= d_firm * firm * firm * misfit

    for species in range(every):
        cells, first, at = data.cells[species], data.cut[species], 4 * pairs + species * 2 * width
        start, stop = species * groups, (species + 1) * groups
        d_intercept = d_aspects[0, start:stop].sum() + d_bouts[species * sites : (species + 1) * sites].sum()
        d_intercept = ties[species, 0] + d_intercept * data.anchored
        all_calls, all_others, d_missed = call[species].sum(), other[species].sum(), 0.0
        for cell in range(cells):
            to_call = d_shares[0, cell, start:stop].sum() + d_intercept * call[species, cell] / all_calls
            to_other = d_shares[1, cell, start:stop].sum() - d_intercept * other[species, cell] / all_others
            to_other += ties[species, 1 + cell]
            if cell < first:
                slope[at], slope[at + width] = to_other, to_call
                d_missed = to_call / call[species, 1:].sum()
            else:
                to_call += call[species, cell] * d_missed
                slope[at + cell] = to_call + to_other
                slope[at + width + cell] = to_call - chance[species, cell] * (to_call + to_other)
    return total, slope


@_compiled
def _tilt(shares: Floats, aspects: Floats, tilts: Floats) -> None:
    """Turns a typical group's calls and other sounds, (2, cells, pairs), into each pair's own shares."""
    _, width, pairs = shares.shape
    totals = np.zeros((2, pairs))
    for cell in range(width):
        for pair in range(pairs):
            shares[0, cell, pair] *= _exp(aspects[3, pair] * tilts[2, cell, pair])
            totals[0, pair] += shares[0, cell, pair]
        for pair in range(pairs):
            tilt = aspects[1, pair] * tilts[0, cell, pair] + aspects[2, pair] * tilts[1, cell, pair]
            shares[1, cell, pair] *= _exp(tilt)
            totals[1, pair] += shares[1, cell, pair]
    for kind in range(2):
        for cell in range(width):
            for pair in range(pairs):
                shares[kind, cell, pair] = shares[kind, cell, pair] / totals[kind, pair] + 1e-100


@_compiled
def _untilt(
    shares: Floats, odds: Floats, here: Floats, tilts: Floats, d_shares: Floats, d_aspects: Floats
) -> None:
    """Carries the slopes that `_counts` describes back to the aspects and to a typical group's shares."""
    _, width, pairs = shares.shape
    totals = np.zeros((3, pairs))
    for kind in range(3):
        for cell in range(width):
            for pair in range(pairs):
                d_shares[kind, cell, pair] *= 1 - here[pair] if kind == 2 else here[pair]
                totals[kind, pair] += d_shares[kind, cell, pair]
    for pair in range(pairs):
        d_aspects[0, pair] = (totals[0, pair] - odds[pair] * totals[1, pair]) / (1 + odds[pair])
        totals[1, pair] += totals[2, pair]
    for cell in range(width):
        for pair in range(pairs):
            d_shares[0, cell, pair] -= shares[0, cell, pair] * totals[0, pair]
        for pair in range(pairs):
            d_shares[1, cell, pair] += d_shares[2, cell, pair] - shares[1, cell, pair] * totals[1, pair]
        for tilt, kind in enumerate((1, 1, 0)):
            for pair in range(pairs):
                d_aspects[1 + tilt, pair] += d_shares[kind, cell, pair] * tilts[tilt, cell, pair]


@_compiled
def _counts(shares: Floats, odds: Floats, firm: float, data: Observed) -> tuple[Floats, Floats]:
    """The negative binomial's terms that hold the mean.

    Returns (4, pairs): the log likelihood with the species and without, then the slopes of both in `firm`.
    And (3, cells, pairs): the slopes in the log means of the calls, the other sounds, and those alone.
    """
    _, width, pairs = shares.shape
    fits, d_shares = np.zeros((4, pairs)), np.zeros((3, width, pairs))
    mean, d_mean, rest = np.empty(pairs), np.empty(pairs), np.empty(pairs)
    for pair in range(pairs):
        rest[pair] = data.size[pair] / (1 + odds[pair])
    for cell in range(data.cut.min(), width):
        calls, others = shares[0, cell], shares[1, cell]
        for pair in range(pairs):
            mean[pair] = rest[pair] * (odds[pair] * calls[pair] + others[pair])
        _negative_binomial(data.windows[cell], data.counted[cell], mean, firm, fits[0], fits[2], d_mean)
        for pair in range(pairs):
            d_shares[1, cell, pair] = d_mean[pair] * others[pair] / (odds[pair] * calls[pair] + others[pair])
            d_shares[0, cell, pair] = d_mean[pair] - d_shares[1, cell, pair]
        if not data.proven.all():
            for pair in range(pairs):
                mean[pair] = data.size[pair] * others[pair]
            alone = fits[1], fits[3], d_shares[2, cell]
            _negative_binomial(data.windows[cell], data.counted[cell], mean, firm, *alone)
    return fits, d_shares


@_compiled
def _negative_binomial(
    count: Floats, counted: Floats, mean: Floats, firm: float, fit: Floats, d_firm: Floats, d_mean: Floats
) -> None:
    for pair in range(len(count)):
        fit[pair] += count[pair] * _log(mean[pair])
    for pair in range(len(count)):
        log_sum, both = _log(firm + mean[pair]), count[pair] + counted[pair] * firm
        ratio = both / (firm + mean[pair])
        fit[pair] -= both * log_sum
        d_firm[pair] -= counted[pair] * log_sum + ratio
        d_mean[pair] = count[pair] - mean[pair] * ratio


@_compiled
def _answers(shares: Floats, odds: Floats, data: Observed, fit: Floats, d_shares: Floats) -> None:
    """Adds to the log likelihood with the species, and to its slopes."""
    cell, pair, sets = data.set_places[0], data.set_places[1], data.sets
    value, pull = np.empty(len(cell)), np.empty(len(cell))
    for one in range(len(cell)):
        pull[one] = odds[pair[one]] * shares[0, cell[one], pair[one]] / shares[1, cell[one], pair[one]]
    for one in range(len(cell)):
        pull[one] = sets[2, one] * _log(pull[one]) + sets[1, one]
    for one in range(len(cell)):
        own = _exp(pull[one])
        heard = own * sets[3, one] + sets[4, one]
        inverse = 1 / (heard * (1 + own))
        value[one] = heard * heard * inverse
        pull[one] = sets[0, one] * sets[2, one] * own * (sets[3, one] - sets[4, one]) * inverse
    for one in range(len(cell)):
        value[one] = sets[0, one] * _log(value[one])
    for one in range(len(cell)):
        fit[pair[one]] += value[one]
        d_shares[0, cell[one], pair[one]] += pull[one]
        d_shares[1, cell[one], pair[one]] -= pull[one]


@_compiled
def _absence(
    presence: Floats,
    some: Floats,
    gain: Floats,
    proven: Bools,
    present: Floats,
    d_presence: Floats,
    d_some: Floats,
) -> float:
    """Sums over the species' calling in each place or not, and fills in the last three."""
    total, odds, silent = 0.0, np.empty(len(some)), np.empty(len(some))
    for place in range(len(some)):
        odds[place] = _exp(presence[place])
        silent[place] = 1 + odds[place] * (1 - some[place])  # in proportion, as `odds * some` is to calling
    for place in range(len(some)):
        after = _log(odds[place] * some[place] / silent[place]) + gain[place]
        calls, lesser = proven[place] | (after > 0), 0.0 if proven[place] else _exp(-abs(after))
        present[place] = (1.0 if calls else lesser) / (1 + lesser)
        total += after * calls + _log((1 + lesser) * silent[place] / (1 + odds[place]))
    for place in range(len(some)):
        d_some[place] = (present[place] * (1 + odds[place]) - odds[place] * some[place]) / silent[place]
        d_presence[place] = d_some[place] / (1 + odds[place])
    return total


# Numba calls the C library's exp and log for one number at a time, which keeps their whole loop to that pace.
_EXP_SERIES = tuple(1 / factorial(power) for power in range(11, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(15, 0, -2))
_FRACTION_BITS, _ROOT_HALF = 52, int(np.float64(sqrt(0.5)).view(np.int64))


@_inlined
def _exp(x: float) -> float:
    x = min(max(x, -700.0), 700.0)
    twos = np.rint(x / log(2))
    rest, value = x - twos * log(2), 0.0
    for term in _EXP_SERIES:
        value = value * rest + term
    return value * np.int64((np.int32(twos) + 1023) << _FRACTION_BITS).view(np.float64)


@_inlined
def _log(x: float) -> float:
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF) >> _FRACTION_BITS
    rest = np.int64(bits - (twos << _FRACTION_BITS)).view(np.float64)
    ratio, value = (rest - 1) / (rest + 1), 0.0
    for term in _LOG_SERIES:
        value = value * (ratio * ratio) + term
    return value * ratio + np.int32(twos) * log(2)
