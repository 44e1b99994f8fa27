"""The paper's vectorised statistics against a loop of scalar SciPy draws."""

import timeit

import numpy as np
from scipy import stats

import calldensity as cd
from calldensity.stats import paper

YES, NO = np.array([0, 2, 6, 27]), np.array([49, 43, 41, 22])
WEIGHTS = np.array([0.5, 0.25, 0.125, 0.125])
RNG = np.random.default_rng(0)


def seconds(call, repeat):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def scalar_loop():
    bins = list(zip(WEIGHTS, YES + 0.1, NO + 0.1, strict=True))
    return [sum(weight * stats.beta.rvs(a, b) for weight, a, b in bins) for _ in range(10_000)]


if __name__ == "__main__":
    loop = seconds(scalar_loop, 3)
    ours = seconds(lambda: paper.density(paper.draw_rates(YES, NO, draws=10_000, rng=RNG), WEIGHTS), 20)
    print(f"10,000 draws: loop {loop:.2f} s, vectorised {1000 * ours:.1f} ms, {loop / ours:.0f} times faster")
    whole = seconds(lambda: cd.estimate_from_counts(YES, NO, WEIGHTS, rng=0).tidy(), 10)
    print(f"estimate_from_counts with 20,000 draws, ROC-AUC and tidy(): {1000 * whole:.1f} ms")
    rates, shares = paper.draw_rates(YES, NO, draws=2000, rng=RNG), RNG.dirichlet(40 * WEIGHTS, 1000)
    sites = seconds(lambda: paper.mixture(rates, WEIGHTS, shares), 3)
    print(f"strategy 2, 1,000 sites x 2,000 draws: {sites:.2f} s")
