"""Fit the curve model and count the calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.cells import CellCounts, largeness, positions
from calldensity.stats.checks import TOLERATED_ERRORS, Checks, effective_draws
from calldensity.stats.counting import adder, binomial
from calldensity.stats.curve import prior as priors
from calldensity.stats.curve.groups import (
    SCALE_DOUBT,
    TAILS,
    Sampler,
    Shared,
    Term,
    departures,
    groupings,
    score_hints,
    tilt_shape,
)
from calldensity.stats.curve.path import Labels, curves_given, settle_unsure, sure_labels
from calldensity.stats.curve.prior import Prior
from calldensity.stats.listeners import VERSIONS
from calldensity.stats.ranking import cell_auc

CHAINS = 2 * VERSIONS  # two chains read the answers alike, so that their agreement can be checked
_WARM_UP = 14
_SWEEPS_PER_CURVE = 5
_STUDENT = special.stdtrit(TAILS, (np.arange(4096) + 0.5) / 4096)  # quicker to look up than to draw
_TOP = 1.75  # on the rank scale: the highest 4% of the scores
_PILOT_DRAWS = 600
_HEARD_FIRST = 0.15  # of each no, under silence
_HEAVIEST = 40  # times the mean weight


@dataclass(frozen=True)
class _Draws:
    """(keys, draws) values for the sorted keys that labels touch, and the prior's parameter for others."""

    keys: Ints
    values: Floats
    parameter: Floats

    def fill(self, first_key: int, fresh: Floats) -> Floats:
        start, stop = np.searchsorted(self.keys, [first_key, first_key + len(fresh)])
        fresh[self.keys[start:stop] - first_key] = self.values[start:stop]
        return fresh


@dataclass(frozen=True)
class CurveDraws:
    """The draws, kept small: effects that no label touches are redrawn on demand, the same each time."""

    curve: Floats  # (cells, draws)
    labels: Labels
    version: Ints  # (draws,): which reading of the answers
    weight: Floats  # (draws,): all assume the species, so the mean is the chance that it is in the study
    seed: int
    shared: list[tuple[Floats, Floats]] = field(default_factory=list)
    effects: list[tuple[Term, _Draws]] = field(default_factory=list)
    occupancy: list[tuple[Ints, _Draws]] = field(default_factory=list)

    def chance(self, group: int) -> Floats:
        """(cells, draws): the chance that an unheard window of the group holds a call."""
        draws = len(self.version)
        # Each departure is a pattern over the cells times a row of draws, so one product adds them all.
        patterns = [pattern[group, :, None] for pattern, _ in self.shared]
        rows = [weight[None] for _, weight in self.shared]
        for number, (term, known) in enumerate(self.effects):
            level = int(term.level[group])
            quantile = self.stream(1, number, level).integers(len(_STUDENT), size=(term.bands, draws))
            patterns.append(term.patterns)
            rows.append(known.fill(level * term.bands, _STUDENT.take(quantile) * known.parameter))
        logit = self.curve + np.hstack(patterns) @ np.vstack(rows) if rows else self.curve
        present = np.ones(draws)
        for number, (levels, known) in enumerate(self.occupancy):
            level = int(levels[group])
            fresh = self.stream(2, number, level).random((1, draws)) < known.parameter
            present *= known.fill(level, fresh.astype(np.float64))[0]
        return np.asarray(present / (1 + np.exp(np.minimum(-logit, 80, dtype=np.float32))))

    def stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])


def draw_posterior(
    evidence: CellCounts, draws: int, prior: Prior, effort: int, rng: np.random.Generator
) -> CurveDraws:
    """Exact draws for one group. For several, weighted ones under silence, or chains as long as `effort`."""
    clips = int((evidence.yes + evidence.no + evidence.unsure).sum())
    prior = prior.after(
        clips,
        largeness(evidence.windows.sum()),
        any_yes=bool(evidence.yes.any() or evidence.chosen_yes.any()),
    )
    windows, labels = evidence.windows.sum(axis=0), sure_labels(evidence)
    if evidence.certain()[2].any():
        sure = special.expit(_one_curve(labels, windows, VERSIONS, prior, rng).curve)
        labels = settle_unsure(evidence, sure, rng)
    if len(evidence.windows) == 1:
        return _one_curve(labels, windows, draws, prior, rng)
    if _silent(evidence):
        return _under_silence(evidence, labels, draws, prior, rng)
    shared, terms, information = _departures(evidence, labels, prior)
    # Without any yes, absence is a matter for the whole study; see `_possible`.
    occupied = groupings(evidence.factors) if labels.proven.any() or evidence.yes.any() else []
    labels = labels.repeated(CHAINS // labels.yes.shape[1])
    sampler = Sampler(labels, windows, shared, terms, occupied, information, prior, rng)
    kept: list[list[Floats]] = []
    for sweep in range(-_WARM_UP * effort, -(-draws // CHAINS) * effort):
        sampler.move_groups()
        if sweep % _SWEEPS_PER_CURVE == 0:
            sampler.move_curve()
        if sweep >= 0 and sweep % effort == 0:
            state = [sampler.curve, sampler.weights]
            state += [array for e in sampler.effects for array in (e.values, e.scale)]
            state += [array.astype(np.float64) for o in sampler.occupancy for array in (o.present, o.share)]
            kept.append([array.copy() for array in state])
    stacked = (np.concatenate(arrays, axis=-1)[..., :draws] for arrays in zip(*kept, strict=True))
    curve, weights = next(stacked), next(stacked)
    version = np.arange(draws) % CHAINS
    curve += prior.misfit * sampler.level_error() * rng.standard_normal(draws)
    pooled = _one_curve(sampler.labels, windows, draws, prior, rng).curve if labels.doubted else curve
    return CurveDraws(
        curve,
        sampler.labels,
        version,
        _possible(sampler.labels, version, pooled, prior),
        int(rng.integers(2**63)),
        [(part.pattern, weight) for part, weight in zip(sampler.shared, weights, strict=True)],
        [(e.term, _Draws(e.keys, next(stacked), next(stacked))) for e in sampler.effects],
        [(o.level, _Draws(o.keys, next(stacked), next(stacked))) for o in sampler.occupancy],
    )


def _leaning_to_the_top(posterior: CurveDraws, evidence: CellCounts, prior: Prior) -> CurveDraws:
    """In a large study, a floor too low to be heard can hold a hundred times a rare species' found calls.

    Few classifiers miss so many, so such draws count for less. Without a yes, this one may be of no help.
    """
    windows = evidence.windows.sum(axis=0)
    if not evidence.yes.any() or not (large := largeness(windows.sum())):
        return posterior
    calls, top = windows[:, None] * special.expit(posterior.curve), positions(windows) > _TOP
    found = calls[top].sum(axis=0) + 1
    missed = calls[~top].sum(axis=0) / found / prior.many_missed
    large /= 1 + (found.mean() / windows.sum() / prior.rare) ** 2
    weight = (prior.missed_weight + (1 - prior.missed_weight) / (1 + missed**2)) ** large
    return replace(posterior, weight=posterior.weight * weight / np.average(weight, weights=posterior.weight))


def _one_curve(
    labels: Labels, windows: Ints, draws: int, prior: Prior, rng: np.random.Generator
) -> CurveDraws:
    version = np.arange(draws) % labels.yes.shape[1]
    offset, counted = np.zeros(labels.yes.shape), np.ones(labels.yes.shape, dtype=np.bool_)
    curve = curves_given(labels, windows, offset, counted, version, prior, rng)
    possible = _possible(labels, version, curve, prior)
    return CurveDraws(curve, labels, version, possible, int(rng.integers(2**63)))


def _possible(labels: Labels, version: Ints, curve: Floats, prior: Prior) -> Floats:
    """Without a yes, a fixed share of the draws has no call at all.

    No amount of silence tells an absent species from one too rare to have been met. If this share grew with
    the listening, the upper bound would fall faster than the listening justifies. A yes that may be false
    leaves as much of that share as the chance that no heard clip holds a call allows.
    """
    proven: Bools = labels.proven.sum(axis=0)[version] > 0
    absent = prior.absent
    if d := labels.doubted:
        call = d.chance(special.expit(curve[labels.cell[d.row]]), version)
        silent = np.exp(d.clips @ np.log1p(-call.clip(max=1 - 1e-12))).mean()
        absent = absent * silent / (1 - absent + absent * silent)
    return np.where(proven, 1, 1 - absent)


def _under_silence(
    evidence: CellCounts, labels: Labels, draws: int, prior: Prior, rng: np.random.Generator
) -> CurveDraws:
    """Noes say little of how groups differ, so draw that from the prior and weight it by their chance.

    The curve has already heard a part of each no, or most draws would have too many calls to matter.
    """
    shared, terms, _ = _departures(evidence, labels, prior)
    part = replace(labels, heard=_HEARD_FIRST * labels.heard.astype(np.float64))
    alike = _one_curve(part, evidence.windows.sum(axis=0), draws, prior, rng)
    gain = np.bincount(labels.cell, part.heard, len(alike.curve)) @ np.logaddexp(0, alike.curve)
    scales = [term.spread * rng.lognormal(0, SCALE_DOUBT, draws) for term in terms]
    untouched = np.empty(0, np.int64), np.empty((0, draws))
    drawn = replace(
        alike,
        labels=labels,
        shared=[(s.pattern, rng.normal(s.mean, s.spread, draws)) for s in shared],
        effects=[(term, _Draws(*untouched, scale)) for term, scale in zip(terms, scales, strict=True)],
    )
    information = np.zeros(draws)
    for group in np.unique(labels.group).tolist():
        rows = labels.group == group
        chance = drawn.chance(group)[labels.cell[rows]].clip(max=1 - 1e-12)
        gain += labels.heard[rows] @ np.log1p(-chance)
        information += labels.heard[rows] @ (chance * (1 - chance))
    # A high curve that every group falls far under is rare, and would outweigh thousands of other draws.
    share = np.minimum(special.softmax(gain), _HEAVIEST / draws)
    share /= share.sum()
    misfit = prior.misfit * (1 + share @ information) ** -0.5 * rng.standard_normal(draws)
    return replace(drawn, curve=drawn.curve + misfit, weight=drawn.weight * share * draws)


def _departures(
    evidence: CellCounts, labels: Labels, prior: Prior
) -> tuple[list[Shared], list[Term], Floats]:
    """The ways in which groups differ, and roughly how much each row of labels says."""
    windows = evidence.windows.sum(axis=0)
    # The pilot sets the hints, and so is part of the model, which must not depend on the user's seed.
    pilot = _one_curve(labels, windows, _PILOT_DRAWS, prior, np.random.default_rng(0)).curve
    pilot = special.expit(pilot).mean(axis=1)
    information = 0.7 * labels.heard * (pilot * (1 - pilot))[labels.cell]
    tilt = tilt_shape(windows, adder(labels.cell, len(windows)) @ information)
    everywhere = np.ones(evidence.windows.shape)
    shared = [
        Shared(everywhere, 0, prior.level_spread, 0),
        Shared(everywhere * tilt, 0, prior.tilt_spread, 1),
    ]
    hints = score_hints(evidence.windows, pilot)
    shared += [Shared(h, w, prior.hint_spread, 0) for h, w in zip(hints, prior.hint_weights, strict=True)]
    return shared, departures(groupings(evidence.factors), windows, tilt, prior), information


MAX_GROUPS = 25_000
DRAWS = 1000
_ENOUGH_DRAWS = 100
_MORE_EFFORT = 4
_SMALL = 0.4  # the share of the totals over zero that count as small
_SURPLUS, _SURPLUS_IN_ALL = 32, 256  # for one group, and summed over several


@dataclass(frozen=True)
class CurveFit:
    """Posterior draws of the number of windows that hold a call. Heard windows count as their answers say.

    Attributes
    ----------
    calls
        (draws, groups)
    cell_calls
        (draws, cells), summed over the groups.
    probability
        (groups, cells): the posterior mean chance that an unheard window holds a call.
    checks
        The fit's checks on itself.
    """

    calls: Ints
    cell_calls: Ints
    probability: Floats
    checks: Checks
    _evidence: CellCounts = field(repr=False)
    _posterior: CurveDraws = field(repr=False)
    _kept: Sequence[Ints] = field(repr=False)  # for each group, its draws as in `_evenly`

    @property
    def auc(self) -> Floats:
        """(draws,): the study's ROC-AUC. NaN without calls or non-calls."""
        return cell_auc(self.cell_calls, self._evidence.windows.sum(axis=0))

    def group_cell_calls(self, group: int) -> Ints:
        """(draws, cells): one group's calls, the same draws as in `calls` and `cell_calls`."""
        group = range(self.calls.shape[1])[group]
        return _take(_count_calls(self._evidence, self._posterior, group)[0], self._kept[group])


def fit_curve(
    evidence: CellCounts,
    *,
    draws: int = DRAWS,
    steady: Ints | None = None,
    time: float = 1,
    rng: np.random.Generator,
) -> CurveFit:
    """Estimate how many windows of each group and score cell hold a call.

    If the chains of a grouped fit disagree they are run again for longer. If the fit disagrees with the
    weighted mean of the labels it is replaced by one in which cells and groups borrow little from each other.

    Parameters
    ----------
    evidence
        Windows and answers by group and cell, for at most 25,000 groups.
    draws
        The number of posterior draws.
    steady
        (groups,): the total that each group is part of, if those totals should repeat between seeds. With few
        yeses the tails are long, so more draws are made, and evenly spaced ranks of each total are kept.
    time
        The share of a few seconds that a grouped fit may spend on those further draws.
    rng
        The source of randomness.

    Examples
    --------
    >>> windows, none = np.array([[0, 900, 100]]), np.zeros((1, 3), dtype=int)
    >>> yes = np.array([[0, 3, 60]])
    >>> everything_heard = CellCounts(windows, yes, windows - yes, none, none, none, none + 1.0, none[:, :0])
    >>> np.unique(fit_curve(everything_heard, rng=np.random.default_rng(0)).calls)
    array([63])
    """
    if len(evidence.windows) > MAX_GROUPS:
        raise ValueError(
            f"{len(evidence.windows):,} groups are more than the {MAX_GROUPS:,} that one estimate can hold. "
            "Use coarser groups, such as weeks in place of dates, or estimate part of the study at a time."
        )
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}.")
    random = evidence.yes + evidence.no + evidence.unsure
    if (random + evidence.chosen_yes + evidence.chosen_no > evidence.windows).any():
        raise ValueError("A cell has more answers than windows. Count both from the same scores.")

    actions, effort, surplus = [], 1, 1 if steady is None else _surplus(evidence, steady, time)
    surplus = -(-surplus * min(draws, DRAWS) // draws)
    part_of = np.zeros(len(evidence.windows), np.int64) if steady is None or surplus == 1 else steady
    fitted = partial(_fit, evidence, draws, surplus, part_of)
    fit = fitted(priors.DEFAULT, effort, rng)
    if fit.checks.effective_draws < min(_ENOUGH_DRAWS, draws / 10):
        effort = _MORE_EFFORT
        actions.append(f"The draws were too much alike, so the sampler was run {effort} times as long.")
        fit = fitted(priors.DEFAULT, effort, rng)
    if not fit.checks.agrees:
        actions.append(
            "The first fit disagreed with the weighted mean of the labels, so it was replaced by one in "
            "which score cells and groups rest mainly on their own labels."
        )
        fit = fitted(priors.LOOSE, _MORE_EFFORT, rng)
    return replace(fit, checks=replace(fit.checks, action=" ".join(actions)))


def _surplus(e: CellCounts, total_of: Ints, time: float) -> int:
    """How many times more draws are made than kept. Under silence they are needed most, and cost least."""
    groups, yeses = len(e.windows), int(np.bincount(total_of, e.yes.sum(axis=1)).min())
    needed = 3 * _SURPLUS if _silent(e) else -(-3 * _SURPLUS // (2 * yeses + 4))
    if groups == 1:
        return min(needed, _SURPLUS)
    # A fit takes as long as if it had ten more groups.
    affordable = time * _SURPLUS_IN_ALL / (groups / 2 if _silent(e) else groups + 10)
    return max(min(needed, int(affordable)), 1)


def _silent(e: CellCounts) -> bool:
    return not (e.yes.any() or e.chosen_yes.any() or e.unsure.any() or e.doubts)


def _fit(
    evidence: CellCounts,
    wanted: int,
    surplus: int,
    part_of: Ints,
    prior: priors.Prior,
    effort: int,
    rng: np.random.Generator,
) -> CurveFit:
    draws = wanted * (max(surplus, effort) if _silent(evidence) else surplus)
    posterior = _leaning_to_the_top(draw_posterior(evidence, draws, prior, effort, rng), evidence, prior)
    groups, cells = evidence.windows.shape
    calls = np.empty((draws, groups), dtype=np.int64)
    cell_calls = np.zeros((wanted, cells), dtype=np.int64)
    probability, kept = np.empty((groups, cells)), np.empty((part_of.max() + 1, wanted), dtype=np.int64)
    joint = rng.permutation(_evenly(rng.permutation(draws), posterior.weight, wanted))
    for total in range(len(kept)):
        summed = np.zeros((draws, cells), dtype=np.int64)
        members = np.flatnonzero(part_of == total)
        for group in members.tolist():
            counts, probability[group] = _count_calls(evidence, posterior, group)
            calls[:, group] = counts.sum(axis=1)
            summed += counts
        # Each total has its own evenly spaced draws. They stand in the order of a joint sample's, so that
        # the totals rise and fall together as they should.
        order = _ranked(summed, posterior.weight, evidence.windows[members], probability[members])
        rank = np.append(np.argsort(order), -1)
        kept[total, np.argsort(rank[joint])] = _evenly(order, posterior.weight, wanted)
        cell_calls += _take(summed, kept[total])
    effective = effective_draws(calls.sum(axis=1).astype(np.float64), CHAINS) if groups > 1 else float(draws)
    effective = min(effective, posterior.weight.sum() ** 2 / (posterior.weight**2).sum(), wanted)
    checks = _check_against_labels(posterior.labels, evidence, probability, float(effective))
    own = [kept[total] for total in part_of.tolist()]
    calls = np.column_stack([_take(*pair) for pair in zip(calls.T, own, strict=True)])
    return CurveFit(calls, cell_calls, probability, checks, evidence, posterior, own)


def _ranked(calls: Ints, weight: Floats, windows: Ints, probability: Floats) -> Ints:
    """The (draws, cells) calls in the order of their totals.

    Where there may be no call, what matters about the small totals is how long a search for one would take.
    """
    total, size = calls.sum(axis=1), windows.sum(axis=0)
    if total.all() or not total.any():
        return np.argsort(total, kind="stable")
    order = np.argsort(-(windows * probability).sum(axis=0) / size.clip(min=1), kind="stable")
    calls, size, some = calls[:, order], size[order], total > 0
    cell = (calls > 0).argmax(axis=1)
    spared = size[cell] / (1 + 1 / calls[np.arange(len(calls)), cell].clip(min=1)) - size.cumsum()[cell]
    small = np.quantile(total[some], _SMALL, weights=weight[some] + 1e-300, method="inverted_cdf")
    return np.lexsort((spared, some * np.maximum(total, small)))


def _evenly(order: Ints, weight: Floats, wanted: int) -> Ints:
    """Evenly spaced draws, in their order. Those without the species come first, as -1."""
    running = np.append(0, weight[order].cumsum())
    steps = (np.arange(wanted) + 0.5 - wanted) * len(order) / wanted
    return np.asarray(np.append(-1, order)[np.searchsorted(running - running[-1], steps)])


def _take(calls: Ints, kept: Ints) -> Ints:
    return np.asarray((calls[kept].T * (kept >= 0)).T)


def _count_calls(e: CellCounts, posterior: CurveDraws, group: int) -> tuple[Ints, Floats]:
    """One group's (draws, cells) calls and its (cells,) mean chance of a call."""
    chance, labels = posterior.chance(group), posterior.labels
    unheard = e.windows[group] - e.yes[group] - e.no[group] - e.unsure[group]
    counts = binomial(unheard, chance, posterior.stream(0, group))
    # Chosen clips may have been picked for their answer, so they only bound the count.
    np.maximum(counts, e.chosen_yes[group, :, None], out=counts)
    np.minimum(counts, (unheard - e.chosen_no[group])[:, None], out=counts)
    rows = slice(*np.searchsorted(labels.group, [group, group + 1]))
    counts[labels.cell[rows]] += labels.calls[rows][:, posterior.version]
    if d := labels.doubted:
        sets = np.flatnonzero(labels.group[d.row] == group)
        cell = labels.cell[d.row[sets]]
        call = d.chance(chance[cell], posterior.version, sets)
        np.add.at(counts, cell, binomial(d.clips[sets], call, posterior.stream(3, group)))
    return counts.T, chance @ posterior.weight / len(posterior.weight)


def _check_against_labels(labels: Labels, evidence: CellCounts, probability: Floats, draws: float) -> Checks:
    """Compare the fitted chances with the labels, both weighted by the design."""
    picked_yes, picked_no = (
        np.broadcast_to(picked, probability.shape)[labels.group, labels.cell]
        for picked in (evidence.picked_yes, evidence.picked_no)
    )
    answered = (evidence.yes + evidence.no + evidence.unsure)[labels.group, labels.cell]
    inclusion, heard = evidence.inclusion, answered - picked_yes - picked_no
    rows = (inclusion[labels.group, labels.cell] > 0) & (heard > 0)
    if not rows.any():
        return Checks(draws, np.nan, np.nan, agrees=True)
    where = labels.group[rows], labels.cell[rows]
    yes = labels.calls.mean(axis=1) - picked_yes
    if (d := labels.doubted) and (sets := evidence.doubts):
        call = d.chance(probability[sets.group, sets.cell, None], np.arange(d.odds.shape[1])).mean(axis=1)
        yes += d.by_row @ (d.clips * np.where(sets.picked, sets.label == 0, call))
    count, chance, yes = heard[rows], probability[where], yes[rows]
    weight = 1 / inclusion[where]
    weight /= weight @ count
    seen = weight**2 @ (yes * (1 - chance) ** 2 + (count - yes) * chance**2)
    expected = weight**2 @ (count * chance * (1 - chance))
    # The error is the larger of what the labels show and what the model expects: either alone can be zero.
    error = np.sqrt(max(seen, expected))
    gap = abs(weight @ (yes - count * chance))
    return Checks(draws, float(weight @ yes), float(error), bool(gap <= TOLERATED_ERRORS * error + 1e-12))
