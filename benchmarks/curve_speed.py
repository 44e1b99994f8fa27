"""Time the default estimator beside 40,000 scalar Beta draws.

That many calls of scipy.stats.beta.rvs are what Google's implementation of Navine et al. (2024) spends on one
study-wide estimate.

    python benchmarks/curve_speed.py
"""

import time
import timeit
from functools import partial

import numpy as np
from scipy import special, stats
from threadpoolctl import threadpool_limits

from calldensity.stats.allocation import first_round, round_randomly
from calldensity.stats.bins import cell_of
from calldensity.stats.cells import CellCounts
from calldensity.stats.curve import cell_edges, fit_curve

STUDIES = {  # sites, weeks, windows of each site-week, clips, timed repeats
    "one group": (1, 1, 200_000, 200, 20),
    "40 sites": (40, 1, 5000, 200, 5),
    "40 sites, 2,000 clips": (40, 1, 5000, 2000, 3),
    "2,000 site-weeks": (50, 40, 500, 400, 1),
}


def reviewed_study(sites: int, weeks: int, size: int, clips: int, rng: np.random.Generator) -> CellCounts:
    factors = np.column_stack(np.divmod(np.arange(sites * weeks), weeks))
    density = special.expit(rng.normal(-2.5, 1, sites)[factors[:, 0]] + np.sin(factors[:, 1] / 6))
    group = np.repeat(np.arange(len(factors)), size)
    label = rng.random(len(group)) < density[group]
    score = rng.standard_normal(len(group)) + 2.4 * label
    cell = cell_of(score, cell_edges(*np.unique(score, return_counts=True), 0))
    windows, calls = np.zeros((2, len(factors), cell.max() + 1), dtype=np.int64)
    np.add.at(windows, (group, cell), 1)
    np.add.at(calls, (group, cell), label)
    expected = first_round(windows, clips)
    heard = round_randomly(expected, rng)
    yes, none = rng.hypergeometric(calls, windows - calls, heard), np.zeros_like(windows)
    return CellCounts(windows, yes, heard - yes, none, none, none, expected / windows.clip(min=1), factors)


def seconds(call, repeats: int) -> float:
    return float(np.median(timeit.repeat(call, timer=time.process_time, number=1, repeat=repeats)))


def main() -> None:
    rng = np.random.default_rng(0)
    reference = seconds(lambda: [stats.beta.rvs(2.1, 48.1, random_state=rng) for _ in range(40_000)], 3)
    print(f"{'':24}{'CPU seconds':>12}{'ratio':>8}")
    print(f"{'40,000 Beta draws':24}{reference:12.3f}{1:8.2f}")
    for name, (*study, repeats) in STUDIES.items():
        taken = seconds(partial(fit_curve, reviewed_study(*study, rng), rng=rng), repeats)
        print(f"{name:24}{taken:12.3f}{taken / reference:8.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
