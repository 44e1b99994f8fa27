"""The regression's time with ten times the windows, and against PyMC's own sampler on the same model.

Every fit is of 40 sites and 400 clips. --skip-pymc leaves out the part that takes minutes.
"""

import argparse
import time
import warnings

import numpy as np

import calldensity as cd
from calldensity import bayes
from calldensity.bayes.sampling import convergence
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
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--skip-pymc", action="store_true")
    args = parser.parse_args()

    def default_fit(review):
        return timed(lambda: bayes.fit(review, FORMULA, sampling=bayes.Sampling(cores=args.cores), rng=0))

    review = review_of(3000, 0)
    fit, first, cpu = default_fit(review)
    print(f"first fit, with any compiling: {first:.1f} s ({cpu:.1f} s of CPU)")
    runs = [
        [default_fit(review_of(size, seed))[1:] for size in (3000, 30_000)] for seed in range(args.repeats)
    ]
    small, large = np.median(runs, axis=0)
    print(f"120,000 windows: {small[0]:.1f} s ({small[1]:.1f} s of CPU)")
    print(f"1,200,000 windows: {large[0] / small[0]:.2f} times that ({large[1] / small[1]:.2f} by CPU)")
    if args.skip_pymc:
        return

    import pymc as pm

    options = {"draws": 500, "tune": 500, "chains": 2, "cores": args.cores, "progressbar": False}
    with fit.model, warnings.catch_warnings(action="ignore"):
        trace, seconds, _ = timed(lambda: pm.sample(nuts_sampler="pymc", random_seed=0, **options))
    draws = trace.posterior["coefficient"].to_numpy()
    ours, theirs = fit.tidy().loc[1], draws[..., 1]
    speeds = ours["ess"] / first, convergence(draws)[1, 1] / seconds
    print(f"PyMC's NUTS, 2 chains of 500, with any compiling: {seconds:.0f} s")
    print(f"effective draws of the effect a second: {speeds[0]:.0f} against {speeds[1]:.1f}")
    print(f"the effect: {ours['estimate']:.3f} (SD {ours['std_error']:.3f})", end=" ")
    print(f"against {np.median(theirs):.3f} (SD {theirs.std():.3f})")


if __name__ == "__main__":
    main()
