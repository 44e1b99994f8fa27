"""The chance that a study of some size detects a change, from a pilot or from stated figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from calldensity.advice import option
from calldensity.choices import Names
from calldensity.display import Plotted, Printout, chance, percent, some_of
from calldensity.estimates.fits import add_up
from calldensity.estimates.result import Estimate
from calldensity.review.answering import answered_community
from calldensity.review.modelling import Modelled
from calldensity.review.options import choose_species
from calldensity.stats.completed import Pilot, Population, daily_variation, trend_power
from calldensity.workers import progress_bar

CHOICES = ("sites", "days", "years", "clips", "change")
_LIMITS = {"sites": (2, 2000), "days": (1, 366), "years": (2, 50), "clips": (1, 100_000)}
_MOST_SITE_YEARS = 1_000_000  # in all trials together, where a small study counts as 200
# Without a pilot: an hour of 3 s windows a day, and how calling varies between days and between sites.
_WINDOWS, _DAILY, _AMONG_SITES, _CLIPS = 1200, 1.0, 1.0, 200
_AT_RANDOM = "The clips are drawn at random. Where calls come in bouts, rounds on one budget do better."


@dataclass(frozen=True, eq=False, repr=False)
class PowerPlan(Plotted):
    """The chance of detecting a change in call density, for each size of study."""

    level: float
    notes: tuple[str, ...]
    _table: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """A row for each species, `sites`, `days`, `years`, `clips` and `change`, whose `term` is "power".

        Returns
        -------
        DataFrame
            `estimate` is the power, and `all_heard` what it would be if every window were heard. `removable`
            is the share of the trend's interval that more listening could remove.
        """
        return self._table.copy()

    @property
    def varied(self) -> list[str]:
        """The two choices with the most values, and then any other that has several."""
        counts = self._table.groupby("species")[list(CHOICES)].nunique().max()
        order = counts.sort_values(ascending=False, kind="stable").index.tolist()
        return order[: max(2, (counts > 1).sum())]

    def printout(self) -> Printout:
        tidy = self._table
        table = tidy[["species", *CHOICES]].assign(change=tidy["change"].map("{:+.0%}".format))
        table["power"], table["if all were heard"] = (
            tidy[name].map(chance) for name in ("estimate", "all_heard")
        )
        note = (
            f"Power is the chance that the trend's {percent(self.level)} interval lies on the right side of "
            "zero, with the same sites every year. Days and clips are for each year, and the change is "
            "over all the years. Where the last column is much higher, listen more; where it is low too, "
            "add sites or years."
        )
        return Printout("Power to detect a change", table, [note, *self.notes])


def from_pilot(
    pilot: Estimate, species: Names, windows: float | None, yearly: float, rng: np.random.Generator
) -> tuple[dict[str, tuple[Population, int]], list[str]]:
    """Each species' population and its answers in the pilot, with notes on what was taken from it."""
    names, review = choose_species(list(pilot.fits), species), pilot.review
    calibrations = {
        name: pilot.calibration(name, "Power") for name in names if pilot.tallies[name].heard.any()
    }
    if review is None or not calibrations:
        raise ValueError(
            f"No call of {some_of(names)} was heard in this pilot. Listen more, or plan without it, from "
            f"{option('density')} and {option('occupancy')}."
        )
    groups = next(iter(calibrations.values())).groups
    if "site" not in groups.keys or groups.keys["site"].nunique() < 2:
        raise ValueError(f"Power needs a pilot of two sites or more: read the scores with {option('site')}.")
    dated = "time" in review.blocks and review.blocks["time"].notna().all()
    days, site = review.groups(("site", "date" if dated else "file")), pd.factorize(groups.keys["site"])[0]
    recorded = np.bincount(days.codes, review.censuses[names[0]].windows)
    site_of_day, found = site[days.within(groups)][recorded > 0], {}
    if np.bincount(site_of_day).max() < 2:
        raise ValueError("Power needs to know how calling varies: from a pilot with two days at a site.")
    windows = windows or float(recorded[recorded > 0].mean())
    if surroundings := review.surroundings if pilot.question.method == "community" else None:
        samples = list(answered_community(review).values())
        model = Modelled.of(review, pilot.by, context=True, priors=pilot.question.priors, samples=samples)
        fit, strength = model.fit(1, rng), surroundings.strength()
        blocks = np.flatnonzero(review.censuses[names[0]].windows)
        pools = [own.to_numpy() for _, own in pd.Series(blocks).groupby(site[groups.codes[blocks]])]
    for name, own in calibrations.items():
        census, tally = review.censuses[name], pilot.tallies[name]
        size, calls = (add_up(part.T, site).T for part in (own.windows, own.windows * own.probability))
        counts = census.merge(census.by_group(days)[recorded > 0], own.edges)
        daily = daily_variation(counts, (calls / size.clip(min=1))[site_of_day], site_of_day)
        drawn = add_up(np.array([own.group_cell_calls(g).sum(axis=1) for g in range(len(site))]).T, site)
        densities = (drawn / size.sum(axis=1).clip(min=1))[:, size.any(axis=1)].ravel()
        shares, number = (
            np.array([size - calls, calls]).sum(axis=1).clip(min=1e-9),
            review.species.index(name),
        )
        scores = shares / shares.sum(axis=1, keepdims=True)
        if surroundings:
            scores = Pilot(fit, number, model.counted[number], strength, pools)
        clips = int((tally.reviewed + tally.picked).sum())
        found[name] = Population(densities, windows, daily, yearly, scores), clips
    notes = [
        f"Sites, scores and the variation between days are as in the pilot. A day has {windows:,.0f} windows"
        + ("." if dated else ": the pilot has no dates, so each of its recordings counts as one."),
        "The clips are spent on one budget, in two rounds." if surroundings else _AT_RANDOM,
    ]
    if unheard := [name for name in names if name not in found]:
        notes.append(f"Left out, as never heard in the pilot: {some_of(unheard)}.")
    return found, notes


def from_figures(
    density: float, occupancy: float, auc: float, windows: float | None, yearly: float
) -> tuple[dict[str, tuple[Population, int]], list[str]]:
    """As `from_pilot`, for calls and other windows that score as two normals."""
    usual = np.exp(
        _AMONG_SITES * special.ndtri((np.arange(held := max(round(1000 * occupancy), 1)) + 0.5) / held)
    )
    densities = np.append((density * usual / usual.mean()).clip(max=1), np.zeros(1000 - held))
    edges = np.concatenate([[-np.inf], np.arange(-1.5, 5, 0.3), [np.inf]])
    scores = np.diff(special.ndtr(edges - [[0], [2**0.5 * special.ndtri(auc)]]))
    population = Population(densities, windows or _WINDOWS, _DAILY, yearly, scores)
    note = (
        f"It assumes a mean density of {density:g} at the {percent(occupancy)} of sites that hold the "
        f"species, a ROC-AUC of {auc:g}, and {population.windows:,.0f} windows a day. A pilot would replace "
        "all of these."
    )
    return {"assumed": (population, _CLIPS)}, [note, _AT_RANDOM]


def plan_power(
    populations: Mapping[str, tuple[Population, int]],
    notes: Sequence[str],
    asked: Mapping[str, list[float]],
    level: float,
    trials: int,
    rng: np.random.Generator,
) -> PowerPlan:
    """`asked` has the values to try of each of the `CHOICES`."""
    for name, (least, most) in _LIMITS.items():
        if any(value not in range(least, most + 1) for value in asked[name]):
            raise ValueError(
                f"{option(name)} takes whole numbers from {least} to {most:,}; got {asked[name]}."
            )
    if not all(-1 < change <= 10 and change for change in asked["change"]):
        raise ValueError(
            f"{option('change')} is a share of the density, other than 0 and over -1: {option(change=-0.3)} "
            f"is a fall of 30%. Got {asked['change']}."
        )
    sizes = [[int(value) for value in asked[name]] for name in _LIMITS]
    studies = [
        (n, study)
        for n, (_, clips) in populations.items()
        for study in product(*sizes[:3], sizes[3] or [clips])
    ]
    if trials * sum(max(sites * years, 200) for _, (sites, _, years, _) in studies) > _MOST_SITE_YEARS:
        raise ValueError(
            f"These {len(studies):,} studies are too much to simulate. Try fewer values or species."
        )
    rows, changes = [], np.array(asked["change"], np.float64)
    with progress_bar("Simulating", len(studies)) as bar:
        for name, (sites, days, years, clips) in studies:
            study = sites, days, years, clips
            found = trend_power(populations[name][0], study, changes, level, trials, rng)
            rows += [
                (name, *study, change, "power", *own) for change, own in zip(changes, found, strict=True)
            ]
            bar.update()
    table = pd.DataFrame(rows, columns=["species", *CHOICES, "term", "estimate", "all_heard", "removable"])
    yearly = (
        "A site's calling is assumed to vary between years by "
        f"{next(iter(populations.values()))[0].yearly:g} on the log scale ({option('variation')}). Good and "
        "bad years that all sites share would pass for change."
    )
    return PowerPlan(level, (*notes, yearly), table)
