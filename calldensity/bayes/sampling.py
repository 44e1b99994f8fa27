"""NUTS, by nutpie: short pilot runs find the posterior's shape, then the chains sample it."""

from dataclasses import dataclass

import numpy as np
from nutpie.compiled_pyfunc import from_pyfunc

from calldensity.arrays import Floats
from calldensity.bayes import parameters
from calldensity.bayes.gradient import log_density, whitened_log_density
from calldensity.bayes.inputs import Inputs
from calldensity.bayes.runs import run_nuts
from calldensity.bayes.settings import Chains, Sampling
from calldensity.bayes.whitening import Whitening, from_curvature, unchanged

_PILOT = Sampling(draws=40, tune=110, chains=1, target_accept=0.8, cores=1)
_PILOTS, _PILOT_DEPTH, _DEPTH = 2, 5, 8
_CURVATURE_POINTS = 20
_MOST_NUMBERS = 250_000_000
# Chains start further apart than the posterior is wide, or R-hat could not tell that they had failed to mix.
_PILOT_START, _CHAIN_START = 0.5, 3.0


@dataclass(frozen=True, eq=False)
class Posterior:
    """The model, given the clips' weights of yes and of no by group and cell."""

    inputs: Inputs
    yes: Floats
    no: Floats

    def sample(self, settings: Sampling, rng: np.random.Generator) -> Chains:
        frame, start = unchanged(parameters.centre(self.inputs)), _PILOT_START
        if (numbers := len(frame.centre) * settings.chains * settings.draws) > _MOST_NUMBERS:
            raise ValueError(
                f"{settings.chains} chains of {settings.draws:,} draws of this model would fill "
                f"{8e-9 * numbers:.1f} GB, and the limit is {8e-9 * _MOST_NUMBERS:.1f}. Take fewer draws."
            )
        for _ in range(_PILOTS):
            points = self._run(frame, _PILOT, start, _PILOT_DEPTH, rng).points[0]
            chosen = np.ascontiguousarray(points[:: len(points) // _CURVATURE_POINTS])
            frame = from_curvature(self._gradient, chosen, parameters.independent_blocks(self.inputs))
        return self._run(frame, settings, _CHAIN_START, _DEPTH, rng)

    def _gradient(self, point: Floats) -> Floats:
        return np.asarray(log_density(point, self.inputs, self.yes, self.no)[1])

    def _run(
        self, frame: Whitening, settings: Sampling, start: float, depth: int, rng: np.random.Generator
    ) -> Chains:
        size, data = len(frame.centre), (frame, self.inputs, self.yes, self.no)
        whitened_log_density(np.zeros(size), *data)  # compiles here, not in each chain's thread
        model = from_pyfunc(
            size,
            lambda: lambda z: whitened_log_density(z, *data),
            lambda *_: lambda z: {"z": z},
            [np.dtype("float64")],
            [(size,)],
            ["z"],
            make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-start, start, size),
        )
        trace = run_nuts(model, settings, rng, maxdepth=depth)
        points = np.stack([frame.points(chain) for chain in trace.posterior["z"].to_numpy()])
        return Chains.of(points, trace)
