"""Generated worlds: the paper's scores, a classifier with real faults, and studies of sites."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
from scipy import special

from calldensity.arrays import Bools, Floats, Ints, Seed
from calldensity.choices import PAPER_NOISE, NoiseShape, check_choice, check_whole, check_within
from calldensity.simulations.world import GENERATED, World, check_size, in_files

_WIND_LIFT = 3.0


def separation(auc: float) -> float:
    """The gap between two unit normals that gives a ROC-AUC."""
    check_within(0, 1, ends=False, auc=auc)
    return float(np.sqrt(2) * special.ndtri(auc))


def synthetic(
    n: int, density: float, *, noise: float = PAPER_NOISE, auc: float | None = None, rng: Seed = None
) -> pd.DataFrame:
    """The synthetic windows of Navine et al. (2024): score = (1 - noise) * label + noise * N(0.5, 1).

    Parameters
    ----------
    n
        The number of windows.
    density
        The share of them that hold a call, to the nearest window.
    noise
        The noise ratio: 0 is a perfect classifier and 1 a useless one. The default gives a ROC-AUC of 0.886.
    auc
        The ROC-AUC, from 0.5 to 1, in place of the noise ratio.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    DataFrame
        A row for each window, with its `score` and true `label`.

    Examples
    --------
    >>> windows = synthetic(1000, 0.1, auc=0.95, rng=1)
    >>> list(windows), int(windows["label"].sum())
    (['score', 'label'], 100)
    """
    check_whole(n=n)
    check_size(n)
    check_within(0, 1, density=density, noise=noise)
    if auc is not None:
        if noise != PAPER_NOISE:
            raise ValueError("Give noise or auc, not both: each sets the other.")
        check_within(0.5, 1, auc=auc)
        noise = 0.0 if auc == 1 else 1 / (1 + separation(auc))
    generator = np.random.default_rng(rng)
    label = generator.permutation(n) < round(n * density)
    return pd.DataFrame({"score": (1 - noise) * label + noise * generator.normal(0.5, 1, n), "label": label})


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """How windows are scored. Scores are in standard deviations of the background, which centres on 0.

    Attributes
    ----------
    auc
        The ROC-AUC that it would have with normal noise and none of the faults below.
    shape
        The noise: "normal", "heavy" (Student's t, 3 degrees of freedom) or "skewed" (Gumbel).
    call_spread
        The spread of the calls' scores, as a multiple of the background's.
    missed
        The share of calls that score like background.
    background_sd, loudness_sd
        How much the non-calls' and the calls' mean scores differ between sites.
    quieter
        How much lower calls score at troubled sites.
    look_alike
        The share of non-calls at troubled sites that hold another species, which scores like a call.
    wind
        The share of recordings at troubled sites in which every score is 3 higher.
    troubled
        The share of sites that are troubled, rounded up.
    """

    auc: float = 0.95
    shape: NoiseShape = "normal"
    call_spread: float = 1.0
    missed: float = 0.0
    background_sd: float = 0.0
    loudness_sd: float = 0.0
    quieter: float = 0.0
    look_alike: float = 0.0
    wind: float = 0.0
    troubled: float = 0.25

    def __post_init__(self) -> None:
        separation(self.auc)
        check_choice("shape", self.shape, get_args(NoiseShape))
        check_within(
            0, 1, missed=self.missed, look_alike=self.look_alike, wind=self.wind, troubled=self.troubled
        )
        check_within(0, np.inf, call_spread=self.call_spread, quieter=self.quieter)
        check_within(0, np.inf, background_sd=self.background_sd, loudness_sd=self.loudness_sd)

    def score(
        self,
        windows: pd.DataFrame,
        *,
        background: Floats | float = 0.0,
        loudness: Floats | float = 0.0,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Windows with `file`, `label` and perhaps `site`, given a `score` and a `look_alike` column.

        `background` is added to the scores of non-calls, and `loudness` to those of calls.
        """
        generator, size = np.random.default_rng(rng), len(windows)
        label: Bools = windows["label"].to_numpy(bool)
        site = _codes(windows["site"]) if "site" in windows else np.zeros(size, np.int64)
        file, sites = _codes(windows["file"]), int(site.max()) + 1
        troubled = (generator.permutation(sites) < self.troubled * sites)[site]
        quiet = background + generator.normal(0, self.background_sd, sites)[site]
        loud = separation(self.auc) + loudness + generator.normal(0, self.loudness_sd, sites)[site]

        luck = generator.random(size)
        look_alike = ~label & troubled & (luck < self.look_alike)
        stands_out = look_alike | (label & (luck >= self.missed))
        windy = troubled & (generator.random(file.max() + 1) < self.wind)[file]
        noise = self._noise(size, generator)
        score = np.where(stands_out, loud - self.quieter * troubled + self.call_spread * noise, quiet + noise)
        return windows.assign(score=score + _WIND_LIFT * windy, look_alike=look_alike)

    def _noise(self, size: int, rng: np.random.Generator) -> Floats:
        """Noise of mean 0 and variance 1."""
        if self.shape == "heavy":
            return rng.standard_t(3, size) / 3**0.5
        if self.shape == "skewed":
            return (rng.gumbel(size=size) - np.euler_gamma) * (6**0.5 / np.pi)
        return rng.standard_normal(size)


def _codes(column: "pd.Series[str]") -> Ints:
    return pd.factorize(column, sort=True)[0].astype(np.int64)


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
        check_within(0, np.inf, ends=False, odds_ratio=self.odds_ratio)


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
    name
        The world's name in results.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    World
        For `simulate`.

    Examples
    --------
    >>> world = study(4, 600, empty=0.5, treatment=Effect(odds_ratio=2), rng=1)
    >>> int((world.truth("site")["density"] == 0).sum())
    2
    """
    check_whole(sites=sites, windows=windows, visits=visits)
    check_within(0, 1, density=density, empty=empty)
    check_within(0, np.inf, site_sd=site_sd, effort_sd=effort_sd, visit_sd=visit_sd)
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
    bout, classifier, name, rng
        As in `study`.

    Returns
    -------
    World
        For `simulate`.
    """
    check_whole(days=days, hours=hours, windows=windows)
    check_within(0, 1, density=density)
    check_within(0, np.inf, day_sd=day_sd, hour_sd=hour_sd)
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
    check_within(1, np.inf, bout=bout)
    anew = (rng.random(len(chance)) < 1 / bout) | (table["start"].to_numpy() == 0)
    decided = np.maximum.accumulate(np.where(anew, np.arange(len(chance)), 0))
    calls: Bools = (rng.random(len(chance)) < chance)[decided]
    return calls
