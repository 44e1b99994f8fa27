"""What a fit's draws say of its effects: whether a term matters as a whole, and what listening could add."""

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints

_AMONG_GROUPS = 0.3  # a usual variance of groups' log-odds, which only sets their weights


def joint_test(draws: Floats) -> tuple[float, float]:
    """The squared Mahalanobis distance of zero from (draws, terms), and the posterior's share beyond it.

    That share is a normal posterior's, or the draws' own where their tails are heavier.

    >>> draws = np.random.default_rng(0).normal([2, 0], 1, (100_000, 2))
    >>> np.round(joint_test(draws), 1).tolist()
    [4.0, 0.1]
    """
    away = np.vstack([draws, 0 * draws[:1]]) - draws.mean(axis=0)
    distance = (away * np.linalg.solve(np.atleast_2d(np.cov(draws.T)), away.T).T).sum(axis=1)
    share = max(special.chdtrc(draws.shape[1], distance[-1]), (distance[:-1] >= distance[-1]).mean())
    return float(distance[-1]), float(share)


def from_all_labels(density: Floats, windows: Ints, matrix: Floats) -> Floats:
    """(2, draws, terms): least-squares effects on calling and on presence, were each draw the truth.

    `density` is (draws, species, groups), and the species share their effects.
    """
    calls = np.nan_to_num(density) * windows
    some, log_odds = calls > 0, np.log((calls + 0.5) / (windows - calls + 0.5).clip(min=0.5))
    usual = (log_odds * some).sum(axis=0) / some.sum(axis=0).clip(min=1)
    weight = (some / (1 / (calls + 0.5) + _AMONG_GROUPS)).mean(axis=0)
    pulls = (weight, weight * some * (log_odds - usual)), (windows > 0, some)
    return np.array(
        [pull.sum(axis=1) @ matrix @ np.linalg.pinv(matrix.T * w.sum(axis=0) @ matrix) for w, pull in pulls]
    )


def removable(coefficients: Floats, known: Floats) -> Floats:
    """(terms,): the share of each interval that would go if the (figures, draws, terms) were known.

    What they explain of a coefficient's draws, by least squares, is the variance that they would remove.
    """
    shares = []
    for own, figures in zip(coefficients.T, known.T, strict=True):
        figures = np.column_stack([np.ones(len(own)), figures])
        fitted, _, rank, _ = np.linalg.lstsq(figures, own)
        shares.append(1 - (own - figures @ fitted).std(ddof=rank) / own.std(ddof=1))
    return np.array(shares, np.float64).clip(0, 1)
