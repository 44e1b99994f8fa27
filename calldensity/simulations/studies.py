"""Generated studies, with sites, periods and covariates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from calldensity.arrays import Bools, Floats, Seed
from calldensity.simulations.checks import check_counts, check_shares, check_size, check_spreads
from calldensity.simulations.classifier import Classifier
from calldensity.simulations.world import GENERATED, World, in_files


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What one unit of a covariate does.

    Attributes
    ----------
    odds_ratio
        Multiplies the odds that a window holds a call.
    background, loudness
        Added to the scores of non-calls and of calls, in standard deviations of the background.
    """

    odds_ratio: float = 1.0
    background: float = 0.0
    loudness: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.odds_ratio < np.inf:
            raise ValueError(f"odds_ratio must be a positive number; got {self.odds_ratio!r}.")


NO_EFFECT = Effect()
VARIED = Classifier(background_sd=0.3, loudness_sd=0.4)


def study(
    sites: int = 40,
    windows: int = 3000,
    density: float = 0.1,
    *,
    site_sd: float = 1.0,
    empty: float = 0.0,
    effort_sd: float = 0.0,
    visits: int = 1,
    visit_sd: float = 0.5,
    bout: float = 1.0,
    treatment: Effect = NO_EFFECT,
    elevation: Effect = NO_EFFECT,
    classifier: Classifier = VARIED,
    name: str = "study",
    rng: Seed = None,
) -> World:
    """Sites that differ in calling and in how they sound.

    The covariates are `site`, `treatment` (every other site is "treated", the rest "control"),
    `elevation` (mean 0 and standard deviation 1 over the sites) and, with several visits, `visit`.

    Parameters
    ----------
    sites, windows
        The number of sites, and the windows of a typical site on each visit.
    density
        The density of a typical occupied control site at the mean elevation.
    site_sd
        The standard deviation of logit(density) between sites.
    empty
        The share of sites with no calls.
    effort_sd
        The standard deviation of log(windows) between sites.
    visits, visit_sd
        The periods, such as weeks, in which every site is recorded. Logit(density) has this standard
        deviation between visits, and half as much again for each site on each visit.
    bout
        The mean number of windows for which calling or silence lasts before it is decided anew.
    treatment, elevation
        What each covariate does to calling and to scores.
    classifier
        By default ROC-AUC 0.95 within a typical site, with backgrounds and calls that vary between sites.

    Examples
    --------
    >>> world = study(4, 600, empty=0.5, treatment=Effect(odds_ratio=2), rng=1)
    >>> int((world.truth("site")["density"] == 0).sum())
    2
    """
    check_counts(sites=sites, windows=windows, visits=visits)
    check_shares(density=density, empty=empty)
    check_spreads(site_sd=site_sd, effort_sd=effort_sd, visit_sd=visit_sd)
    check_size(sites * visits * windows)
    generator = np.random.default_rng(rng)
    treated, height = np.arange(sites) % 2, generator.standard_normal(sites)
    height = ((height - height.mean()) / (height.std() or 1)).round(3)
    logit = special.logit(density) + generator.normal(0, site_sd, sites)
    logit += np.log(treatment.odds_ratio) * treated + np.log(elevation.odds_ratio) * height
    logit[generator.permutation(sites) < round(empty * sites)] = -np.inf
    by_visit = generator.normal(0, visit_sd, visits) + generator.normal(0, visit_sd / 2, (sites, visits))
    logits = logit[:, None] + by_visit * (visits > 1)

    sizes = np.ceil(windows * generator.lognormal(0, effort_sd, sites)).astype(np.int64)
    check_size(int(sizes.sum()) * visits)
    site, visit = np.divmod(np.repeat(np.arange(sites * visits), sizes.repeat(visits)), visits)
    table = pd.DataFrame(
        {
            "site": _numbered("site", sites)[site],
            "treatment": pd.Categorical.from_codes(treated[site], pd.Index(["control", "treated"])),
            "elevation": height[site],
            **({"visit": _numbered("visit", visits)[visit]} if visits > 1 else {}),
        }
    )
    table = in_files(table)
    table["label"] = _calls(special.expit(logits)[site, visit], table, bout, generator)
    background = treatment.background * treated + elevation.background * height
    loudness = treatment.loudness * treated + elevation.loudness * height
    table = classifier.score(table, background=background[site], loudness=loudness[site], rng=generator)
    return World(table, name, GENERATED)


def before_after(
    days: int = 40,
    hours: int = 12,
    windows: int = 120,
    density: float = 0.1,
    *,
    after: Effect = NO_EFFECT,
    day_sd: float = 0.5,
    hour_sd: float = 0.5,
    bout: float = 6.0,
    classifier: Classifier = VARIED,
    name: str = "before and after",
    rng: Seed = None,
) -> World:
    """One recorder before and after a change: the question that Allen et al. (2021) put to humpback song.

    The covariates are `period` ("before" for the first half of the days, then "after"), `day` and
    `hour_of_day`. The classifier's differences between sites apply between days.

    Parameters
    ----------
    days, hours, windows
        The days in all, the hours recorded on each, and the windows in each hour.
    density
        The density in a typical hour before the change.
    after
        What the change does to calling and to scores.
    day_sd, hour_sd
        The standard deviations of logit(density) between days, and between hours of the day.
    bout
        The mean number of windows for which calling or silence lasts before it is decided anew.
    """
    check_counts(days=days, hours=hours, windows=windows)
    check_shares(density=density)
    check_spreads(day_sd=day_sd, hour_sd=hour_sd)
    check_size(days * hours * windows)
    generator = np.random.default_rng(rng)
    day, hour = np.divmod(np.arange(days * hours).repeat(windows), hours)
    later = (day >= days // 2).astype(np.float64)
    logit = generator.normal(0, day_sd, days)[day] + generator.normal(0, hour_sd, hours)[hour]
    chance = special.expit(special.logit(density) + np.log(after.odds_ratio) * later + logit)
    period = pd.Categorical.from_codes(later.astype(np.int64), pd.Index(["before", "after"]))
    columns = {
        "site": _numbered("day", days)[day],
        "period": period,
        "hour_of_day": _numbered("hour", hours)[hour],
    }
    table = in_files(pd.DataFrame(columns))
    table["label"] = _calls(chance, table, bout, generator)
    table = classifier.score(
        table, background=after.background * later, loudness=after.loudness * later, rng=generator
    )
    return World(table.rename(columns={"site": "day"}), name, GENERATED)


def _numbered(word: str, count: int) -> "pd.Categorical[str]":
    return pd.Categorical([f"{word}{number:0{len(str(count))}}" for number in range(1, count + 1)])


def _calls(chance: Floats, table: pd.DataFrame, bout: float, rng: np.random.Generator) -> Bools:
    """Each window repeats the last or is decided anew, so bouts leave the expected density as it is."""
    if not 1 <= bout < np.inf:
        raise ValueError(f"bout must be a number of windows, at least 1; got {bout!r}.")
    anew = (rng.random(len(chance)) < 1 / bout) | (table["start"].to_numpy() == 0)
    decided = np.maximum.accumulate(np.where(anew, np.arange(len(chance)), 0))
    calls: Bools = (rng.random(len(chance)) < chance)[decided]
    return calls
