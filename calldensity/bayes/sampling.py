"""A regression's draws, which come in runs, and how they are judged."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from calldensity.advice import option
from calldensity.arrays import Floats, Mapper, Singles
from calldensity.choices import check_whole, check_within
from calldensity.stats.draws import MOST_R_HAT, split_r_hat
from calldensity.stats.model.effects import Joint
from calldensity.stats.model.predicting import Batch, Posterior
from calldensity.stats.model.sampling import Approximation
from calldensity.stats.model.terms import Piece, mean_ranks

STRATA = 8
INDEPENDENT = "independent"
LEAST_ESS = 400
_MOST_CHAINS_R_HAT = 1.01
# Saved fits may also hold the worst figures of thousands of parameters that no table reports.
_MOST_OTHER_R_HAT, _LEAST_OTHER_ESS = 1.05, 100


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How the posterior is drawn from.

    Parameters
    ----------
    draws, chains
        There are `draws` in each chain: by default 1,000, and down to 200 for many species and groups.
    retry
        If the approximation has not come to rest, go on with it, up to three times.
    nuts
        Sample `pymc_model` with PyMC's NUTS, which approximates nothing and takes a hundred times as long.
    tune, target_accept, cores, progress
        For NUTS: the draws that each chain discards; its acceptance rate, which nearer to 1 cures
        divergences; the chains to run at once; and whether to show PyMC's progress bar.
    """

    draws: int | None = None
    chains: int = 4
    retry: bool = True
    nuts: bool = False
    tune: int = 500
    target_accept: float = 0.88
    cores: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_whole(20, 100_000, draws=self.draws, tune=self.tune)
        check_whole(1, 64, chains=self.chains)
        check_whole(1, 1024, cores=self.cores)
        check_within(0, 1, ends=False, target_accept=self.target_accept)


class Own(NamedTuple):
    """One species' (coefficients, draws), its (places, parts, draws), and each of its pieces' draws."""

    coefficients: Floats
    places: Singles | None
    batches: Iterable[tuple[Piece, Iterable[Batch]]]


class Lot(NamedTuple):
    """Some draws: of each spread in doubt, of the survey's (coefficients, draws), and of each species."""

    spreads: dict[str, Floats]
    shared: Floats
    species: Callable[[int], Own]


def runs(
    states: Sequence[tuple[Approximation, Approximation]],
    draws: int,
    rng: np.random.Generator,
    each: Mapper,
    tick: Callable[[], object],
) -> Iterator[Lot]:
    """`STRATA` runs from an earlier turn of the approximation, and as many from the last.

    The approximation holds each spread at its likeliest value, which with few sites would make an effect too
    sure. So each run has spreads of its own, from one of as many equal slices of their log-normal posteriors.
    """
    middles, size = mean_ranks(np.ones(STRATA)), -(-draws // (2 * STRATA))
    tries = Posterior(states, draws, 0).tries
    slices = {name: rng.permutation(STRATA) for name in states[0][0].prior.doubts}
    for half in (0, 1):
        for version, state in enumerate(pair[half] for pair in states):
            joint, design = state.joint, state.joint.design
            found = joint.tallies()
            doubts = {
                name: (2 * max(known, 0) + design.doubts[name] ** -2) ** -0.5
                for name, (_, known) in joint.tallied(found).items()
            }
            for run in range(version, STRATA, len(states)):
                middle, spreads = {}, {}
                for name, doubt in doubts.items():
                    within = special.ndtri((slices[name][run] + rng.random(size)) / STRATA)
                    middle[name] = design.spreads[name] * np.exp(doubt * middles[slices[name][run]])
                    spreads[name] = design.spreads[name] * np.exp(doubt * within)
                own = replace(state, joint=Joint(design.with_spreads(middle), state.evidence, found, each))
                posterior = Posterior([(own, own)], size, int(rng.integers(2**63)), tries)
                yield Lot(spreads, posterior.shared(), partial(_own, posterior))
                tick()


def _own(posterior: Posterior, number: int) -> Own:
    [(_, coefficients, places)] = posterior.effects(number)
    return Own(coefficients, places, ((rows.piece, own) for rows, own in posterior.batches(number)))


class ConvergenceWarning(UserWarning):
    """The fit did not converge, so its figures cannot be trusted."""


@dataclass(frozen=True)
class Diagnostics:
    """The largest R-hat and the smallest effective sample size of what `tidy()` reports, and the divergences.

    Independent draws come from two turns of the approximation, and R-hat then compares those.
    """

    r_hat: float
    ess: float
    divergences: int
    chains: int
    draws: int
    retried: bool = False
    others: Sequence[float] = ()
    sampler: str = "NUTS (nutpie)"

    @property
    def faults(self) -> list[str]:
        """Written so that NaN is a fault."""
        chained, passed = self.sampler != INDEPENDENT, {}
        # Few draws give a high R-hat by chance alone.
        limits = [(_MOST_CHAINS_R_HAT if chained else MOST_R_HAT + 10 / self.ess, LEAST_ESS)]
        limits.append((_MOST_OTHER_R_HAT, _LEAST_OTHER_ESS))
        for (r_hat, ess), (most, least) in zip(
            filter(None, [(self.r_hat, self.ess), self.others]), limits, strict=False
        ):
            passed[f"R-hat reaches {r_hat:.4f}, over {most:.2f}"] = r_hat <= most
            passed[f"the effective sample size falls to {ess:.0f}, under {least}"] = ess >= least
        passed[f"{self.divergences:,} of the draws diverged"] = not self.divergences
        passed["one chain cannot show convergence"] = self.chains > 1 or not chained
        return [fault for fault, good in passed.items() if not good]

    def verdict(self) -> str:
        """What the checks of the draws found, in a sentence.

        Returns
        -------
        str
            Plain text.
        """
        if self.faults:
            remedy = f"take more draws, as with {option(draws=4 * max(self.draws, 250))}"
            if self.sampler == INDEPENDENT and self.ess >= LEAST_ESS:
                remedy = "answer more clips"
            remedy += f" and {option(target_accept=0.99)}" * bool(self.divergences)
            return (
                f"NOT CONVERGED: {'; '.join(self.faults)}. Do not report these figures. Simplify the "
                f"formula, or {remedy}."
            )
        if self.sampler == INDEPENDENT:
            return (
                f"There were {self.ess:,.0f} independent draws, and the largest R-hat was {self.r_hat:.3f}."
            )
        return (
            f"{self.sampler} ran {self.chains} chains of {self.draws:,} draws with no divergence; the "
            f"largest R-hat was {self.r_hat:.3f} and the smallest effective sample size {self.ess:,.0f}."
        )


def convergence(draws: Floats, sampler: str) -> Floats:
    """The R-hat and the effective sample size of (chains, draws, parameters), in two rows."""
    if sampler != INDEPENDENT:
        ours = xr.Dataset({"draws": (("chain", "draw", "parameter"), draws)})
        return np.array([figure(ours)["draws"] for figure in (arviz().rhat, arviz().ess)])
    columns = draws.reshape(-1, draws.shape[2]).T
    # That R-hat takes roots, so squared ranks make it one of ranks.
    ranks = np.sort(columns, axis=1)
    squares = (np.searchsorted(order, own)[:, None] ** 2.0 for order, own in zip(ranks, columns, strict=True))
    return np.array([[split_r_hat(own.astype(np.float64)), len(own)] for own in squares]).T


def arviz() -> Any:
    with warnings.catch_warnings():
        # ArviZ 0.23 announces its next version on import. This package works with both.
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        return import_module("arviz")


def pymc() -> Any:
    if not find_spec("pymc"):
        raise ImportError(
            'This needs PyMC. Run: pip install "calldensity[bayes]". Intel Macs have none from pip.'
        )
    arviz()  # which PyMC would import, with a warning
    return import_module("pymc")
