"""NUTS, by nutpie: pilot runs find the posterior's shape, chains sample it, and diagnostics judge them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np
import nutpie
from numpy.typing import NDArray
from nutpie.compiled_pyfunc import from_pyfunc
from scipy import fft, special

from calldensity.arrays import Bools, Floats
from calldensity.bayes.gradient import Frame, Posterior, log_density, unwhitened
from calldensity.bayes.model import Model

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
        Each chain keeps `draws` draws after `tune` that it discards. Where doubtful answers have several
        readings, each has half as many to discard.
    target_accept
        Nearer to 1 takes smaller steps, which is slower and cures divergences.
    retry
        If the chains have not converged, run them again, up to 10 times in all or 60 for a small model, and
        keep an even share of each run's draws. A chain that diverged is run afresh with smaller steps.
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


@dataclass(frozen=True, eq=False)
class Chains:
    """`points` is (chains, draws, parameters), and each of the sampler's statistics (chains, draws).

    `given` has whatever else belongs to each draw.
    """

    points: Floats
    statistics: dict[str, NDArray[Any]]
    given: dict[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, points: Floats, trace: Any) -> "Chains":
        return cls(points, {name: trace.sample_stats[own].to_numpy() for own, name in _STATISTICS.items()})

    @property
    def diverged(self) -> Bools:
        """(chains,)"""
        return np.asarray(self.statistics["diverging"].any(axis=1))

    def followed_by(self, later: "Chains", runs: int) -> "Chains":
        """Chains of the same length, in which `later` has the share of one in so many runs."""
        length = self.points.shape[1]
        new, old = (
            np.arange(count) * length // max(count, 1) for count in (length // runs, length - length // runs)
        )
        return self._joined(later, lambda first, second: np.hstack([first[:, old], second[:, new]]))

    def mended_by(self, fresh: "Chains") -> "Chains":
        """With `fresh` in place of the chains that diverged."""
        return self._joined(fresh, lambda first, second: np.vstack([first[~self.diverged], second]))

    def _joined(self, other: "Chains", join: Callable[[Any, Any], NDArray[Any]]) -> "Chains":
        pairs = (self.statistics, other.statistics), (self.given, other.given)
        others = ({name: join(first[name], second[name]) for name in first} for first, second in pairs)
        return Chains(join(self.points, other.points), *others)


MOST_R_HAT, LEAST_ESS = 1.01, 400
# For the thousands of parameters of a community that no table reports, the worst of which is worse by chance.
_MOST_OTHER_R_HAT, _LEAST_OTHER_ESS = 1.05, 100
_MOST_RUNS, _RUNS_TIMES_PARAMETERS = (10, 60), 25_000  # a small model is quick to run
_MOST_ACCEPT = 0.999
_PARAMETERS_AT_ONCE = 256


class ConvergenceWarning(UserWarning):
    """The chains did not converge, so a fit's figures cannot be trusted."""


@dataclass(frozen=True)
class Diagnostics:
    """The largest R-hat and the smallest bulk effective sample size of any parameter, and the divergences.

    With several species they are of the parameters behind `tidy()`, and `others` has both for the rest.
    """

    r_hat: float
    ess: float
    divergences: int
    chains: int
    draws: int
    retried: bool = False
    others: Sequence[float] = ()

    @classmethod
    def of(cls, run: Chains, main: Bools | bool = True) -> "Diagnostics":
        chains, draws, size = run.points.shape
        parts = np.array_split(run.points, -(-size // _PARAMETERS_AT_ONCE), axis=2)
        r_hats, sizes = np.concatenate([convergence(part) for part in parts], axis=1)
        chosen, divergences = np.broadcast_to(main, size), int(run.statistics["diverging"].sum())
        (r_hat, ess), *others = (
            [float(r_hats[at].max()), float(sizes[at].min())] for at in (chosen, ~chosen) if at.any()
        )
        return cls(r_hat, ess, divergences, chains, draws, others=tuple(*others))

    @property
    def faults(self) -> list[str]:
        """Written so that NaN is a fault."""
        checks, limits = {}, [(MOST_R_HAT, LEAST_ESS), (_MOST_OTHER_R_HAT, _LEAST_OTHER_ESS)]
        for (r_hat, ess), (most, least) in zip(
            filter(None, [(self.r_hat, self.ess), self.others]), limits, strict=False
        ):
            checks[f"R-hat reaches {r_hat:.4f}, over {most}"] = r_hat <= most
            checks[f"the effective sample size falls to {ess:.0f}, under {least}"] = ess >= least
        checks |= {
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
        others = (
            " for the coefficients and standard deviations, and {:.3f} and {:,.0f} for all other parameters"
        )
        return (
            f"NUTS (nutpie) ran {self.chains} chains of {self.draws:,} draws with no divergence; the "
            f"largest R-hat was {self.r_hat:.3f} and the smallest effective sample size {self.ess:,.0f}"
            f"{others.format(*self.others) if self.others else ''}."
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


def checked_run(
    sample: Callable[[Sampling], Chains], settings: Sampling, main: Bools | bool = True
) -> tuple[Chains, Diagnostics]:
    """Sample until the chains have converged, if `settings` allow that and keep enough draws for it."""
    chains = latest = sample(settings)
    diagnostics = Diagnostics.of(chains, main)
    hopeful = settings.retry and settings.chains > 1 and settings.chains * settings.draws >= LEAST_ESS
    most = np.clip(_RUNS_TIMES_PARAMETERS // chains.points.shape[2], *_MOST_RUNS)
    runs = int(not diagnostics.divergences)  # those that `chains` is made of, once none has diverged
    for _ in range(1, most * hopeful):
        if not diagnostics.faults:
            break
        if diverged := int(latest.diverged.sum()):
            accept = min(1 - (1 - settings.target_accept) / 3, _MOST_ACCEPT)
            settings = replace(settings, target_accept=max(accept, settings.target_accept))
            latest = latest.mended_by(sample(replace(settings, chains=diverged)))
        else:
            latest = sample(settings)
        if not latest.diverged.any():
            runs += 1
            chains = chains.followed_by(latest, runs)
            diagnostics = Diagnostics.of(chains, main)
        diagnostics = replace(diagnostics, retried=True)
    return chains, diagnostics


_PILOTS = [
    Sampling(draws=draws, tune=tune, chains=1, target_accept=0.8, cores=1)
    for tune, draws in ((25, 20), (30, 60))
]
_PILOT_DEPTH, _DEPTH = 5, 8
_PILOT_POINTS, _RUN_POINTS = 20, 100  # at which the curvature is measured
_MOST_NUMBERS = 250_000_000
# Chains start further apart than the posterior is wide, or R-hat could not tell that they had failed to mix.
_PILOT_START, _CHAIN_START = 0.5, 2.5


class Sampler:
    """Runs a model's chains. A later run takes its coordinates from the one before, which saw more of the
    posterior than the pilots did.

    Nothing in the data tells which reading of doubtful answers is right. So each is sampled apart, where the
    scores cannot vote for one, and has an equal share of every chain.
    """

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._posteriors = [Posterior(model, number) for number in range(model.counts.clips.odds.shape[1])]
        self._seen: dict[int, Floats] = {}

    def run(self, settings: Sampling) -> Chains:
        model, rng, size = self._model, self._rng, len(self._model.scale)
        if (numbers := size * settings.chains * settings.draws) > _MOST_NUMBERS:
            raise ValueError(
                f"{settings.chains} chains of {settings.draws:,} draws of this model would fill "
                f"{8e-9 * numbers:.1f} GB, and the limit is {8e-9 * _MOST_NUMBERS:.1f}. Take fewer draws."
            )
        shape = settings.chains, settings.draws
        reading = np.tile(rng.permutation(np.arange(shape[1]) % len(self._posteriors)), (shape[0], 1))
        points, present = np.empty((*shape, size)), np.empty((*shape, *model.at.presence.shape))
        statistics: dict[str, NDArray[Any]] = {}
        if len(self._posteriors) > 1:
            settings = replace(settings, tune=max(settings.tune // 2, 20))
        for number, posterior in enumerate(self._posteriors):
            own, frame = reading[0] == number, self._frame(number)
            draws = int(own.sum())
            run = _run(posterior, frame, replace(settings, draws=max(draws, 20)), _CHAIN_START, _DEPTH, rng)
            self._seen[number] = _evenly(run.points, _RUN_POINTS)
            for chain, drawn in enumerate(run.points):
                points[chain, own], present[chain, own] = posterior.natural(drawn[:draws])
            for name, values in run.statistics.items():
                statistics.setdefault(name, np.empty(shape, values.dtype))[:, own] = values[:, :draws]
        return Chains(points, statistics, {"reading": reading, "present": present})

    def _frame(self, reading: int) -> Frame:
        posterior, rng = self._posteriors[reading], self._rng
        if reading in self._seen:
            return posterior.frame(self._seen[reading], rng)
        frame = posterior.frame(self._seen[0][::5] if reading else self._model.centre()[None], rng)
        for pilot in _PILOTS[reading > 0 :]:
            points = _run(posterior, frame, pilot, _PILOT_START, _PILOT_DEPTH, rng).points
            frame = posterior.frame(_evenly(points, _PILOT_POINTS), rng)
        return frame


def _evenly(chains: Floats, about: int) -> Floats:
    points = chains.reshape(-1, chains.shape[2])
    return points[:: max(len(points) // about, 1)].copy()


def _run(
    posterior: Posterior, frame: Frame, settings: Sampling, start: float, depth: int, rng: np.random.Generator
) -> Chains:
    size, data = len(frame.order), (frame, posterior.sums, posterior.observed)
    # Compiled here, not in each chain's thread, and called without working out the types again.
    density = log_density.compile(tuple(map(numba.typeof, (frame.pull, *data))))
    model = from_pyfunc(
        size,
        lambda: lambda z: density(z, *data),
        lambda *_: lambda z: {"z": z},
        [np.dtype("float64")],
        [(size,)],
        ["z"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-start, start, size),
    )
    trace = run_nuts(model, settings, rng, maxdepth=depth)
    points = trace.posterior["z"].to_numpy()
    move = unwhitened.compile(tuple(map(numba.typeof, (frame.pull, *data[:2]))))
    for z in (z for chain in points for z in chain):
        point, inverse, *_ = move(z, *data[:2])
        z[:] = point * inverse[posterior.model.scale]
    return Chains.of(points, trace)
