"""Whether the chains can be believed."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from calldensity.arrays import Floats
from calldensity.bayes.settings import Chains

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
