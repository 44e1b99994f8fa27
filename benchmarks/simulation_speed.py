"""1,000 trials of the paper's design on 100,000 windows, beside the bare Beta draws that they need."""

import time

import numpy as np

from calldensity.simulations import simulate, synthetic
from calldensity.simulations.shortcut import DRAWS

TRIALS, WINDOWS, REPEATS = 1000, 100_000, 5
windows = synthetic(WINDOWS, 0.1, rng=0)


def harness():
    """From the table of windows to the tidy result, in one process."""
    simulate(windows, method="beta", trials=TRIALS, workers=1, progress=False, rng=0).tidy()


def bare_draws():
    """One call, with the yes counts of a typical trial."""
    yes = np.array([0, 3, 7, 26])
    np.random.default_rng(0).beta(yes + 0.1, 50 - yes + 0.1, (TRIALS, DRAWS, 4))


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


if __name__ == "__main__":
    ours, bare = np.median([(seconds(harness), seconds(bare_draws)) for _ in range(REPEATS)], axis=0)
    print(f"{TRIALS:,} trials on {WINDOWS:,} windows: {ours:.2f} s of CPU")
    print(f"{TRIALS:,} x {DRAWS:,} x 4 Beta draws: {bare:.2f} s")
    print(f"ratio {ours / bare:.2f} (target: at most 3)")
