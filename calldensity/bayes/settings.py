"""How long to sample, and what a run returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calldensity.arrays import Floats

_LIMITS = {"draws": (20, 100_000), "tune": (20, 100_000), "chains": (1, 64)}
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "n_steps": "n_steps",
    "depth": "tree_depth",
}


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Settings of the NUTS sampler.

    Attributes
    ----------
    draws, tune, chains
        Each chain keeps `draws` draws after `tune` that it discards.
    target_accept
        Nearer to 1 takes smaller steps, which is slower and cures divergences.
    retry
        If the chains do not converge, sample once more: twice the draws, and smaller steps if any diverged.
    cores
        Chains to run at once; by default, as many as there are cores.
    progress
        Show a progress bar.
    """

    draws: int = 1000
    tune: int = 200
    chains: int = 4
    target_accept: float = 0.88
    retry: bool = True
    cores: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        for name, (least, most) in (_LIMITS | ({} if self.cores is None else {"cores": (1, 1024)})).items():
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or not least <= value <= most:
                raise ValueError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}.")
        if not 0 < self.target_accept < 1:
            raise ValueError(
                f"target_accept must lie between 0 and 1, such as 0.95; got {self.target_accept!r}."
            )

    def more_careful(self, *, diverged: bool) -> "Sampling":
        draws, tune = (min(2 * getattr(self, name), _LIMITS[name][1]) for name in ("draws", "tune"))
        accept = 1 - (1 - self.target_accept) / 5 if diverged else self.target_accept
        return replace(self, draws=draws, tune=tune, target_accept=accept, retry=False)


@dataclass(frozen=True, eq=False)
class Chains:
    """`points` is (chains, draws, parameters), and each of the sampler's statistics (chains, draws)."""

    points: Floats
    statistics: dict[str, NDArray[Any]]

    @classmethod
    def of(cls, points: Floats, trace: Any) -> "Chains":
        return cls(points, {name: trace.sample_stats[own].to_numpy() for own, name in _STATISTICS.items()})
