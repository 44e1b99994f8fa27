"""NUTS, by nutpie: pilot runs find the posterior's shape, chains sample it, and diagnostics judge them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import nutpie
from numpy.typing import NDArray
from nutpie.compiled_pyfunc import from_pyfunc
from scipy import fft, special

from calldensity.arrays import Floats, Ints
from calldensity.bayes.gradient import Whitening, from_curvature, log_density, unchanged, whitened_log_density
from calldensity.bayes.model import Inputs, centre, independent_blocks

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


MOST_R_HAT, LEAST_ESS = 1.01, 400
_PARAMETERS_AT_ONCE = 256


class ConvergenceWarning(UserWarning):
    """The chains did not converge, so a fit's figures cannot be trusted."""


@dataclass(frozen=True)
class Diagnostics:
    """The largest R-hat and the smallest bulk effective sample size of any parameter, and the divergences."""

    r_hat: float
    ess: float
    divergences: int
    chains: int
    draws: int
    retried: bool = False

    @classmethod
    def of(cls, run: Chains, *, retried: bool = False) -> "Diagnostics":
        chains, draws, size = run.points.shape
        parts = np.array_split(run.points, -(-size // _PARAMETERS_AT_ONCE), axis=2)
        r_hats, sizes = np.concatenate([convergence(part) for part in parts], axis=1)
        return cls(
            float(r_hats.max()),
            float(sizes.min()),
            int(run.statistics["diverging"].sum()),
            chains,
            draws,
            retried,
        )

    @classmethod
    def worst(cls, each: list["Diagnostics"]) -> "Diagnostics":
        r_hat, ess = np.max([one.r_hat for one in each]), np.min([one.ess for one in each])
        divergences, draws = sum(one.divergences for one in each), min(one.draws for one in each)
        return cls(
            float(r_hat), float(ess), divergences, each[0].chains, draws, any(one.retried for one in each)
        )

    @property
    def faults(self) -> list[str]:
        """Written so that NaN is a fault."""
        checks = {
            f"R-hat reaches {self.r_hat:.4f}, over {MOST_R_HAT}": self.r_hat <= MOST_R_HAT,
            f"the effective sample size falls to {self.ess:.0f}, under {LEAST_ESS}": self.ess >= LEAST_ESS,
            f"{self.divergences:,} of the draws diverged": not self.divergences,
            "one chain cannot show convergence": self.chains > 1,
        }
        return [fault for fault, passed in checks.items() if not passed]

    def verdict(self) -> str:
        """What the checks of the sampler found, in a sentence."""
        if self.faults:
            return (
                f"NOT CONVERGED: {'; '.join(self.faults)}. Do not report these figures. Simplify the "
                f"formula, or sample for longer: draws={4 * max(self.draws, 500)} and target_accept=0.99."
            )
        return (
            f"NUTS (nutpie) ran {self.chains} chains of {self.draws:,} draws with no divergence; the "
            f"largest R-hat was {self.r_hat:.3f} and the smallest effective sample size {self.ess:,.0f}."
        )


def convergence(draws: Floats) -> Floats:
    """Rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021), in two rows.

    `draws` is (chains, draws, parameters). ArviZ gives the same one parameter at a time, which for thousands
    takes longer than the sampling.
    """
    halves = _halves(draws)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    return np.array([np.maximum(_plain_r_hat(scores), _plain_r_hat(folded)), _effective_size(scores)])


def _effective_size(scores: Floats) -> Floats:
    """By Geyer's initial monotone sequence."""
    _, chains, length = scores.shape
    spectrum = fft.rfft(scores - scores.mean(axis=2, keepdims=True), 2 * length)
    covariance = fft.irfft((np.abs(spectrum) ** 2).mean(axis=1))[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + scores.mean(axis=2).var(axis=1, ddof=1, keepdims=True)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1
    pairs = correlation[:, : length // 2 * 2].reshape(len(scores), -1, 2).sum(axis=2)
    time = 2 * np.minimum.accumulate(pairs.clip(min=0), axis=1).sum(axis=1) - 1
    return np.asarray(chains * length / time.clip(min=1 / np.log10(chains * length)))


def _halves(draws: Floats) -> Floats:
    """(parameters, half chains, draws)"""
    half = draws.shape[1] // 2
    return np.ascontiguousarray(np.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1))


def _normal_scores(halves: Floats) -> Floats:
    flat = halves.reshape(len(halves), -1)
    quantiles = special.ndtri((np.arange(flat.shape[1]) + 0.625) / (flat.shape[1] + 0.25))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, flat.argsort(axis=1), quantiles, axis=1)
    return scores.reshape(halves.shape)


def _plain_r_hat(halves: Floats) -> Floats:
    length = halves.shape[2]
    ratio = halves.mean(axis=2).var(axis=1, ddof=1) / halves.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt((length - 1) / length + ratio))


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


_PILOT = Sampling(draws=40, tune=110, chains=1, target_accept=0.8, cores=1)
_PILOTS, _PILOT_DEPTH, _DEPTH = 2, 5, 8
_CURVATURE_POINTS = 20
_MOST_NUMBERS = 250_000_000
# Chains start further apart than the posterior is wide, or R-hat could not tell that they had failed to mix.
_PILOT_START, _CHAIN_START = 0.5, 3.0


@dataclass(frozen=True, eq=False)
class RegressionSampler:
    """Samples the model, given the clips' weights of yes and of no by group and cell."""

    inputs: Inputs
    yes: Floats
    no: Floats

    def sample(self, settings: Sampling, rng: np.random.Generator) -> Chains:
        frame, start = unchanged(centre(self.inputs)), _PILOT_START
        if (numbers := len(frame.centre) * settings.chains * settings.draws) > _MOST_NUMBERS:
            raise ValueError(
                f"{settings.chains} chains of {settings.draws:,} draws of this model would fill "
                f"{8e-9 * numbers:.1f} GB, and the limit is {8e-9 * _MOST_NUMBERS:.1f}. Take fewer draws."
            )
        for _ in range(_PILOTS):
            points = self._run(frame, _PILOT, start, _PILOT_DEPTH, rng).points[0]
            chosen = np.ascontiguousarray(points[:: len(points) // _CURVATURE_POINTS])
            frame = from_curvature(self._gradient, chosen, independent_blocks(self.inputs))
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
