"""The regression that bayes_effects.py compares with: a logistic mixed model of counts, taken as exact."""

import numpy as np
import pandas as pd
from scipy import optimize, special

Z_90 = special.ndtri(0.95)


def mixed_logistic(hits, windows, covariate, factors):
    """The covariate's log odds ratio and its 90% Wald interval, with a random intercept for each factor.

    The standard deviations maximise the Laplace approximation, with the coefficients integrated out.
    """
    blocks = [pd.get_dummies(factor).to_numpy(float) for factor in factors]
    design = np.column_stack([np.ones(len(hits)), covariate, *blocks])
    sizes = [block.shape[1] for block in blocks]
    effects = np.zeros(design.shape[1])
    effects[0] = special.logit(hits.sum() / windows.sum())

    def mode(log_spreads):
        precision = np.concatenate([[1e-4, 1e-4], np.repeat(np.exp(-2 * log_spreads), sizes)])
        for _ in range(100):
            chance = special.expit(design @ effects)
            curvature = (design.T * windows * chance * (1 - chance)) @ design + np.diag(precision)
            step = np.linalg.solve(curvature, design.T @ (hits - windows * chance) - precision * effects)
            effects[:] += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-7:
                break
        log_odds = design @ effects
        fit = hits @ log_odds - windows @ np.logaddexp(0, log_odds) - precision @ effects**2 / 2
        return (np.linalg.slogdet(curvature)[1] - np.log(precision).sum()) / 2 - fit, curvature

    start, bounds = np.full(len(sizes), -0.7), [(-5, 2)] * len(sizes)
    best = optimize.minimize(lambda x: mode(x)[0], start, bounds=bounds, options={"eps": 1e-4, "ftol": 1e-8})
    error = np.sqrt(np.linalg.inv(mode(best.x)[1])[1, 1])
    return effects[1], effects[1] - Z_90 * error, effects[1] + Z_90 * error
