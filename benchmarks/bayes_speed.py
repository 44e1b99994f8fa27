"""The regression's time for 40 sites and 400 clips, and with ten times the windows."""

import argparse
import time

import numpy as np

import calldensity as cd
from calldensity import bayes
from calldensity.simulations import Effect, Listener, study

FORMULA = "~ treatment + (1 | site)"


def review_of(windows, seed):
    world = study(40, windows, site_sd=0.5, treatment=Effect(odds_ratio=2), rng=seed)
    return Listener().answer(world, cd.draw(world.scores, 400, by="site", rng=seed))


def timed(call):
    wall, cpu = time.perf_counter(), time.process_time()
    result = call()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    def default_fit(review):
        return timed(lambda: bayes.fit(review, FORMULA, rng=0))

    review = review_of(3000, 0)
    _, first, cpu = default_fit(review)
    print(f"first fit: {first:.1f} s ({cpu:.1f} s of CPU)")
    runs = [
        [default_fit(review_of(size, seed))[1:] for size in (3000, 30_000)] for seed in range(args.repeats)
    ]
    small, large = np.median(runs, axis=0)
    print(f"120,000 windows: {small[0]:.1f} s ({small[1]:.1f} s of CPU)")
    print(f"1,200,000 windows: {large[0] / small[0]:.2f} times that ({large[1] / small[1]:.2f} by CPU)")


if __name__ == "__main__":
    main()
