"""Hamiltonian Monte Carlo for several chains at once. Arrays are (parameters, chains)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import optimize

from calldensity.arrays import Floats, Ints, Singles

Density: TypeAlias = Callable[[Singles], tuple[Floats, Singles]]  # the log density and its gradient
_ACCEPTANCE = 0.8
_NUDGE = 0.05
_AT_ONCE = 200_000


@dataclass(frozen=True)
class Metric:
    """The shape of the posterior: in full for the first parameters, and one spread for each of the others."""

    root: Singles
    spread: Singles

    @classmethod
    def at(cls, density: Density, point: Singles, dense: int, colour: Ints) -> "Metric":
        """From the curvature at a mode, which is taken to be at least a standard normal's.

        Parameters after the first `dense` have a `colour`. Those of one colour must not interact, so one
        nudge measures them all; a negative one is not measured.
        """
        direction = np.concatenate([np.arange(dense), dense + colour])
        curvature, full = np.ones(len(point), np.float32), np.empty((dense, dense))
        directions = np.arange(direction.max() + 1)
        for which in np.array_split(
            directions, min(len(directions), 1 + len(directions) * len(point) // _AT_ONCE)
        ):
            moved = direction[:, None] == which
            nudge = moved * np.float32(_NUDGE)
            bend = (density(point[:, None] - nudge)[1] - density(point[:, None] + nudge)[1]) / (2 * _NUDGE)
            curvature[moved.any(axis=1)] = bend[moved]
            full[which[which < dense]] = bend[:dense, which < dense].T
        values, vectors = np.linalg.eigh((full + full.T) / 2)
        root = vectors / np.sqrt(values.clip(min=1))
        return cls(root.astype(np.float32), curvature[:, None].clip(min=1) ** -0.5)

    def move(self, momentum: Singles) -> Singles:
        moved = momentum * self.spread
        moved[: len(self.root)] = self.root @ momentum[: len(self.root)]
        return moved

    def push(self, gradient: Singles) -> Singles:
        pushed = gradient * self.spread
        pushed[: len(self.root)] = self.root.T @ gradient[: len(self.root)]
        return pushed


def find_mode(density: Density, start: Singles, free: int) -> Singles:
    """The most probable point, moving only the first `free` parameters."""
    point = start.copy()

    def cost(values: Floats) -> tuple[float, Floats]:
        point[:free] = values
        height, slope = density(point[:, None])
        return -float(height[0]), -slope[:free, 0].astype(np.float64)

    options = {"maxiter": 80, "ftol": 1e-5, "maxcor": 6}
    found = optimize.minimize(
        cost, start[:free].astype(np.float64), jac=True, method="L-BFGS-B", options=options
    )  # type: ignore[call-overload]
    point[:free] = found.x
    return point


@dataclass(frozen=True)
class Chains:
    """Where each chain stands, and the size of its steps."""

    density: Density
    metric: Metric
    point: Singles
    size: Floats

    @classmethod
    def at(cls, density: Density, metric: Metric, start: Singles) -> "Chains":
        return cls(density, metric, start, np.full(start.shape[1], 0.1))

    def run(
        self,
        warm_up: int,
        kept: int,
        leaps: int,
        rng: np.random.Generator,
        tick: Callable[[], object] = lambda: None,
    ) -> tuple[Singles, "Chains"]:
        """(parameters, kept * chains) draws, and the chains after them. Draw i is from ``i % chains``."""
        point, size, metric, chains = self.point, self.size.copy(), self.metric, len(self.size)
        height, slope = self.density(point)
        draws = np.empty((len(point), kept, chains), np.float32)
        for turn in range(-warm_up, kept):
            step = (size * rng.uniform(0.6, 1.3, chains)).astype(np.float32)
            momentum = rng.standard_normal(point.shape, dtype=np.float32)
            energy = _kinetic(momentum) - height
            new, new_height, new_slope = point, height, slope
            # A path that flies off overflows, and is then rejected.
            with np.errstate(all="ignore"):
                for leap in range(leaps):
                    momentum += (step if leap else step / 2) * metric.push(new_slope)
                    new = new + step * metric.move(momentum)
                    new_height, new_slope = self.density(new)
                momentum += step / 2 * metric.push(new_slope)
                chance = np.nan_to_num(np.exp(np.minimum(energy - _kinetic(momentum) + new_height, 0)))
            taken = rng.random(chains) < chance
            point, slope = np.where(taken, new, point), np.where(taken, new_slope, slope)
            height = np.where(taken, new_height, height)
            if turn < 0:
                # Chains learn from each other, but one that is stuck must be able to slow down alone.
                size *= np.exp((chance + chance.mean() - 2 * _ACCEPTANCE) * (0.15 - 0.5 * turn / warm_up))
            else:
                draws[:, turn] = point
            tick()
        return draws.reshape(len(point), -1), replace(self, point=point, size=size)


def _kinetic(momentum: Singles) -> Floats:
    return np.asarray(np.square(momentum).sum(axis=0, dtype=np.float64) / 2)
