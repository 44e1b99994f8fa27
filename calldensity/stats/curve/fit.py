"""Fit the curve model and count the calls."""

from dataclasses import dataclass, field, replace

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.stats.counting import binomial
from calldensity.stats.curve import prior as priors
from calldensity.stats.curve.checks import Checks, check_against_labels, effective_draws
from calldensity.stats.curve.posterior import CHAINS, Posterior, draw_posterior
from calldensity.stats.evidence import Evidence

MAX_GROUPS = 25_000
_ENOUGH_DRAWS = 100
_MORE_EFFORT = 4


@dataclass(frozen=True)
class CurveFit:
    """Posterior draws of the number of windows that hold a call. Heard windows count as they were labelled.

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
    _evidence: Evidence = field(repr=False)
    _posterior: Posterior = field(repr=False)

    def group_cell_calls(self, group: int) -> Ints:
        """(draws, cells): one group's calls, the same draws as in `calls` and `cell_calls`."""
        group = range(self.calls.shape[1])[group]
        return _count_calls(self._evidence, self._posterior, group)[0]


def fit_curve(evidence: Evidence, *, draws: int = 1000, rng: np.random.Generator) -> CurveFit:
    """Estimate how many windows of each group and score cell hold a call.

    If the chains of a grouped fit disagree they are run again for longer. If the fit disagrees with the
    weighted mean of the labels it is replaced by one in which cells and groups borrow little from each other.

    Parameters
    ----------
    evidence
        Windows and answers by group and cell, for at most 25,000 groups.
    draws
        The number of posterior draws.
    rng
        The source of randomness.

    Examples
    --------
    >>> windows, none = np.array([[0, 900, 100]]), np.zeros((1, 3), dtype=int)
    >>> yes = np.array([[0, 3, 60]])
    >>> everything_heard = Evidence(windows, yes, windows - yes, none, none, none, none + 1.0, none[:, :0])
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

    actions, effort = [], 1
    fit = _fit(evidence, draws, priors.DEFAULT, effort, rng)
    if fit.checks.effective_draws < min(_ENOUGH_DRAWS, draws / 10):
        effort = _MORE_EFFORT
        actions.append(f"The chains mixed slowly, so they were run {effort} times as long.")
        fit = _fit(evidence, draws, priors.DEFAULT, effort, rng)
    if not fit.checks.agrees:
        actions.append(
            "The first fit disagreed with the weighted mean of the labels, so it was replaced by one in "
            "which score cells and groups rest mainly on their own labels."
        )
        fit = _fit(evidence, draws, priors.LOOSE, _MORE_EFFORT, rng)
    return replace(fit, checks=replace(fit.checks, action=" ".join(actions)))


def _fit(
    evidence: Evidence, draws: int, prior: priors.Prior, effort: int, rng: np.random.Generator
) -> CurveFit:
    posterior = draw_posterior(evidence, draws, prior, effort, rng)
    groups, cells = evidence.windows.shape
    calls = np.empty((draws, groups), dtype=np.int64)
    cell_calls = np.zeros((draws, cells), dtype=np.int64)
    probability = np.empty((groups, cells))
    for group in range(groups):
        counts, probability[group] = _count_calls(evidence, posterior, group)
        calls[:, group] = counts.sum(axis=1)
        cell_calls += counts
    effective = effective_draws(calls.sum(axis=1).astype(np.float64), CHAINS) if groups > 1 else float(draws)
    checks = check_against_labels(posterior.labels, evidence, probability, effective)
    return CurveFit(calls, cell_calls, probability, checks, evidence, posterior)


def _count_calls(e: Evidence, posterior: Posterior, group: int) -> tuple[Ints, Floats]:
    """One group's (draws, cells) calls and its (cells,) mean chance of a call."""
    chance, labels = posterior.chance(group), posterior.labels
    unheard = e.windows[group] - e.yes[group] - e.no[group] - e.unsure[group]
    counts = binomial(unheard, chance, posterior.stream(0, group))
    # Chosen clips may have been picked for their answer, so they only bound the count.
    np.maximum(counts, e.chosen_yes[group, :, None], out=counts)
    np.minimum(counts, (unheard - e.chosen_no[group])[:, None], out=counts)
    rows = slice(*np.searchsorted(labels.group, [group, group + 1]))
    counts[labels.cell[rows]] += labels.yes[rows][:, posterior.version]
    return counts.T, chance.mean(axis=1)
