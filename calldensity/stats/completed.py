"""What completed data show: fits pooled by Rubin's rules, and the power of a study to find a trend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.model.survey import Factor, Survey
from calldensity.stats.model.terms import Counted
from calldensity.stats.planning import Pretence, Rehearsal, reviewed_calls

_MOST_BLOCKS, _FEWEST_BLOCKS = 50_000, 20  # that a simulated review holds in all, and of a site in a year
_FULLY_HEARD = 2000  # simulated studies in which nothing is left to estimate


class Pooled(NamedTuple):
    """`removable` is the share of an interval's width that hearing every window would remove."""

    estimate: Floats
    std_error: Floats
    df: Floats
    removable: Floats

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = special.stdtrit(self.df, (1 + level) / 2) * self.std_error
        return self.estimate - half, self.estimate + half


def pooled(estimates: Floats, variances: Floats, df: Floats | float = np.inf) -> Pooled:
    """Rubin's rules over the first axis. `df` is that of one fit, and is lowered as Barnard and Rubin do.

    >>> [round(float(own), 2) for own in pooled(np.array([1.0, 2, 3]), np.ones(3))]
    [2.0, 1.53, 6.12, 0.35]
    """
    m, within, df = len(estimates), variances.mean(axis=0), np.minimum(df, 1e9)
    between = estimates.var(axis=0, ddof=1) * (1 + 1 / m)
    share = between / np.maximum(within + between, 1e-300)
    observed = np.maximum((df + 1) / (df + 3) * df * (1 - share), 1)
    df = 1 / (share**2 / (m - 1) + 1 / observed)
    return Pooled(estimates.mean(axis=0), np.sqrt(within + between), df, 1 - np.sqrt(1 - share))


class Pilot(NamedTuple):
    """One species of a fit with context, the `strength` of each score level, and each site's blocks."""

    fit: Posterior
    number: int
    counted: Counted
    strength: Floats
    sites: Sequence[Ints]


class Population(NamedTuple):
    """One species at sites like those of a study.

    Attributes
    ----------
    densities
        A sample of sites, empty ones included.
    windows, daily
        A site's windows in a day, and the squared coefficient of variation of its calling between days.
    yearly
        The standard deviation of the logarithm of its calling between years, apart from the trend.
    scores
        Recordings to copy or, without context, how (other windows and calls, cells) share the score cells.
    """

    densities: Floats
    windows: float
    daily: float
    yearly: float
    scores: Pilot | Floats

    def factors(self, sites: int, days: int, years: int, change: Floats, rng: np.random.Generator) -> Floats:
        """(studies, sites, years): what multiplies a site's usual calling, with a `change` for each study."""
        shape, trend = (len(change), sites, years), (1 + change[:, None, None]) ** np.linspace(0, 1, years)
        by_year = rng.lognormal(-(self.yearly**2) / 2, self.yearly, shape)
        return trend * by_year * rng.gamma(steadiness := days / max(self.daily, 1e-6), 1 / steadiness, shape)

    def calls(self, factors: Floats, days: int, rng: np.random.Generator) -> Ints:
        rate = rng.choice(self.densities, (*factors.shape[:-1], 1)) * factors
        return np.asarray(rng.binomial(round(days * self.windows), rate.clip(max=1)))

    def reviewed(self, factors: Floats, days: int, clips: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """One study's true calls in each site and year, and draws of them after hearing so many clips."""
        groups, pilot, windows = np.arange(factors.size), self.scores, round(days * self.windows)
        site, year = np.divmod(groups, factors.shape[1])
        study = Survey([], site, [Factor("year", year, True)])
        if not isinstance(pilot, Pilot):
            calls = self.calls(factors, days, rng).ravel()
            yes = rng.multinomial(calls, pilot[1])
            cells = yes + rng.multinomial(windows - calls, pilot[0])
            return calls, reviewed_calls(study, cells, yes / cells.clip(min=1), groups, clips, rng)
        # A site sounds alike from year to year, so each copies the recordings of one in the pilot.
        pools = [pilot.sites[number] for number in rng.integers(len(pilot.sites), size=len(factors))]
        blocks = round(windows / pilot.counted.windows[np.concatenate(pilot.sites)].mean())
        size = int(np.clip(blocks, 1, max(_MOST_BLOCKS // len(groups), _FEWEST_BLOCKS)))
        world = Pretence.drawn(*pilot[:3], rng, anew=True).resampled(pools, factors, size, rng)
        rehearsal = Rehearsal(study, pilot.strength, groups.repeat(size), groups, rng)
        *_, fit = rehearsal.rounds([world], [0], [clips // 2, clips - clips // 2])
        return world.by_block.reshape(-1, size).sum(axis=1), fit.calls(0).totals


def daily_variation(counts: Floats, chance: Floats, site: Ints) -> float:
    """`Population.daily`, from each day's (days, cells) windows and the chance of a call in them.

    A day's expected calls vary by the luck of its scores too, and follow its true calls only in part.
    """
    size, expected, square = (own.sum(axis=1) for own in (counts, counts * chance, counts * chance**2))
    share = size / np.bincount(site, size)[site]
    usual, usual_square = (np.bincount(site, own)[site] * share for own in (expected, square))
    by_luck = usual_square - usual**2 / size
    excess = (expected - usual) ** 2 - by_luck * (1 - share)
    # Each site counts by its calls, and not by their square, which would leave it all to the loudest.
    weight = 1 / (1 + by_luck)
    return float(max(weight @ excess, 0) / max(weight @ (by_luck**2 * (1 - share)), 1e-300))


def trend_fit(calls: Ints) -> tuple[Floats, Floats, int]:
    """The slope, variance and degrees of freedom of sqrt(calls) ~ year + site, for (..., sites, years).

    On the root scale neither the loudest sites nor the doubt about empty ones outweigh the rest.
    """
    (sites, years), values = calls.shape[-2:], np.sqrt(calls)
    values, year = values - values.mean(axis=-1, keepdims=True), np.arange(years) - (years - 1) / 2
    slope, df = (values @ year).mean(axis=-1) / (year @ year), sites * (years - 1) - 1
    residual = ((values - slope[..., None, None] * year) ** 2).sum(axis=(-2, -1))
    return slope, residual / df / (sites * year @ year), df


def _score(slope: Floats, error: Floats, df: Floats | int) -> Floats:
    """The t statistic as a normal one."""
    t = slope / np.maximum(error, 1e-12)
    return np.asarray(-np.sign(t) * special.ndtri(special.stdtr(df, -np.abs(t)).clip(min=1e-300)))


def trend_power(
    population: Population,
    study: tuple[int, int, int, int],
    changes: Floats,
    level: float,
    trials: int,
    rng: np.random.Generator,
) -> list[tuple[float, float, float]]:
    """For each change: the power, that with every window heard, and the `removable` share of the interval.

    `study` is its sites, days, years and clips a year. Studies that are heard in full cost little, so many
    are run. A few `trials` with the real model then show how much of their evidence the listening keeps.
    """
    (sites, days, years, clips), rows = study, []
    for factors in population.factors(sites, days, years, np.resize(changes, trials), rng):
        calls, drawn = population.reviewed(factors, days, clips * years, rng)
        fit = pooled(*trend_fit(drawn.reshape(-1, sites, years)))
        slope, variance, df = trend_fit(calls.reshape(sites, years))
        rows.append((_score(slope, variance**0.5, df), _score(*fit[:3]), fit.removable))
    full, heard, removable = np.array(rows).T
    kept = full @ heard / max(full @ full, 1e-12)
    spread, bar = (heard - kept * full) @ (heard - kept * full) / (trials - 1), special.ndtri((1 + level) / 2)
    found = []
    for change in changes:
        factors = population.factors(sites, days, years, np.full(_FULLY_HEARD, change), rng)
        slope, variance, df = trend_fit(population.calls(factors, days, rng))
        score = _score(slope, variance**0.5, df) * np.sign(change)
        power = special.ndtr((kept * score - bar) / max(spread**0.5, 1e-9)).mean()
        found.append((float(power), float((score > bar).mean()), float(removable.mean())))
    return found
