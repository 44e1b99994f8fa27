"""From sampler runs to one set of draws: a second try where needed, and each reading of the unsure clips."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import nutpie

from calldensity.arrays import Floats, Ints
from calldensity.bayes.diagnostics import Diagnostics
from calldensity.bayes.settings import Chains, Sampling

# The share of the unsure clips that are calls. Nothing in the data tells which is right, so each is
# sampled apart, where the scores cannot vote for one, and the draws are pooled.
UNSURE_READINGS = (0.0, 0.5, 1.0)


def run_nuts(model: Any, settings: Sampling, rng: np.random.Generator, **options: Any) -> Any:
    options |= {
        name: getattr(settings, name) for name in ("draws", "tune", "chains", "target_accept", "cores")
    }
    seed = int(rng.integers(2**63))
    # A blocking call would swallow Ctrl-C and return the unfinished chains.
    sampler = nutpie.sample(
        model, seed=seed, progress_bar=settings.progress, save_warmup=False, blocking=False, **options
    )
    try:
        return sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise


def checked_run(sample: Callable[[Sampling], Chains], settings: Sampling) -> tuple[Chains, Diagnostics]:
    chains = sample(settings)
    diagnostics = Diagnostics.of(chains)
    if diagnostics.faults and settings.retry and settings.chains > 1:
        del chains
        chains = sample(settings.more_careful(diverged=diagnostics.divergences > 0))
        diagnostics = Diagnostics.of(chains, retried=True)
    return chains, diagnostics


def pooled(runs: Sequence[Chains], rng: np.random.Generator) -> tuple[Chains, Ints]:
    """Chains as long as the shortest run, with an equal share of draws from each; and each draw's run."""
    if len(runs) == 1:
        return runs[0], np.zeros(runs[0].points.shape[:2], dtype=np.int64)
    chains, draws = len(runs[0].points), min(run.points.shape[1] for run in runs)
    source = rng.permuted(np.tile(np.arange(draws) % len(runs), (chains, 1)), axis=1)

    def pick(arrays: list[Floats]) -> Floats:
        picked = arrays[0][:, :draws].copy()
        for number, array in enumerate(arrays):
            picked[source == number] = array[:, :draws][source == number]
        return picked

    statistics = {name: pick([run.statistics[name] for run in runs]) for name in runs[0].statistics}
    return Chains(pick([run.points for run in runs]), statistics), source
