"""How much listening a question needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from calldensity.advice import call, option
from calldensity.arrays import Floats, Ints, Seed
from calldensity.choices import Names, as_names, check_level, check_type, check_whole
from calldensity.display import Plotted, Printout, figure, percent, plural
from calldensity.estimates.power import PowerPlan, from_figures, from_pilot, plan_power
from calldensity.estimates.presence import SETTLED
from calldensity.estimates.result import Estimate
from calldensity.review.answering import answered_community
from calldensity.review.budgeting import waiting_clips
from calldensity.review.clips import check_budget
from calldensity.review.drawing import undrawn
from calldensity.review.evidence import Evidence
from calldensity.review.modelling import Modelled
from calldensity.review.options import scores_of, species_in, species_to_draw
from calldensity.review.review import Review
from calldensity.scores import Scores
from calldensity.stats.counting import adder
from calldensity.stats.design import DRAWS
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.planning import Pretence, Rehearsal, simulated_width, smallest_heard
from calldensity.stats.strata import first_round
from calldensity.workers import progress_bar, repeatable

TERMS = {"confirmed": "pairs confirmed", "unsettled": "pairs unsettled", "relative_width": "relative width"}
_BUDGETS, _DENSITIES = (50, 100, 200, 400, 800), (0.001, 0.01, 0.1)
_TYPICAL_GROUPS = 15
_AUC, _POWER, _VARIATION = 0.9, 0.8, 0.3
_TRIALS, _SURVEYS, _STUDIES = 20, 5, 30
_SHARE = 1e-9, 1 - 1e-9
_RANGES = {"density": _SHARE, "power": _SHARE, "auc": (0.5, _SHARE[1]), "occupancy": (0.001, 1)}
_RANGES |= {"variation": (0, 3), "windows": (1, 1e6)}
Numbers: TypeAlias = float | Sequence[float] | None
_MOST_ROUNDS = 50
_STANDING_DRAWS = 600  # fewer cannot tell a probability of 0.03 from one of 0.07


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Plotted):
    """Expected results for several budgets and assumed densities."""

    by: tuple[str, ...]
    auc: float
    level: float
    power: float
    _table: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """One row for each species, budget (`clips`) and assumed `density`.

        Returns
        -------
        DataFrame
            `width` is the expected width of the interval, with its Monte Carlo error. `smallest_density` is
            the least that this budget would tell from zero, by hearing a call; it does not depend on
            `density`.
        """
        return self._table.copy()

    def clips_for(self, width: float) -> pd.DataFrame:
        """The budget that gives an interval this wide, at each assumed density.

        Parameters
        ----------
        width
            From one end of the interval to the other, as a density.

        Returns
        -------
        DataFrame
            Between the simulated budgets it is interpolated. Beyond them, it is `extrapolated` by the rule
            that width falls with the square root of the budget.
        """
        if not 0 < width < 1:
            raise ValueError(
                f"width is a share of the windows, between 0 and 1, such as 0.05; got {width!r}."
            )
        rows = []
        for (species, density), part in self._table.groupby(["species", "density"]):
            clips = part["clips"].to_numpy(np.float64)[::-1]
            widths = np.maximum.accumulate(part["width"].to_numpy()[::-1]).clip(min=1e-12)
            nearest = np.clip(width, widths[0], widths[-1])
            needed = (
                np.exp(np.interp(np.log(nearest), np.log(widths), np.log(clips))) * (nearest / width) ** 2
            )
            needed = min(np.ceil(round(needed, 6)), part["windows"].iloc[0])
            rows.append((species, density, width, int(needed), bool(nearest != width)))
        return pd.DataFrame(rows, columns=["species", "density", "width", "clips", "extrapolated"])

    def printout(self) -> Printout:
        wide = self._table.pivot(
            index=["species", "clips", "smallest_density"], columns="density", values="width"
        )
        table = wide.rename(columns=lambda density: f"width at {density:g}").map(figure)
        table = table.rename_axis(columns=None).reset_index()
        table["told from zero"] = table.pop("smallest_density").map(figure)
        whose = f"a typical {' and '.join(self.by)}" if self.by else "the whole study"
        notes = [
            f"Widths are of the {percent(self.level)} interval for {whose}, at each assumed density. "
            f"Told from zero is the least density that yields a call {percent(self.power)} of the time.",
            f"Both assume a ROC-AUC of {self.auc:g} and no unsure answers. A worse one needs more clips.",
        ]
        return Printout("Listening plan", table, notes)


@dataclass(frozen=True, eq=False, repr=False)
class SurveyPlan(Plotted):
    """What further answers on one budget are expected to settle."""

    by: tuple[str, ...]
    level: float
    pairs: int
    answered: int
    waiting: int
    _trials: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """One row for each number of further `answers` and each `term`: the trials' median, `low` and `high`.

        Returns
        -------
        DataFrame
            One real survey should fall between those with the probability `level`. A pair is a species in a
            group. `confirmed` counts the pairs with a yes, and `unsettled` those without one whose
            probability is over 0.05. `width` is that of a typical confirmed pair's interval, and
            `relative_width` the same as a multiple of its estimate.
        """
        long = self._trials.melt("answers", var_name="term")
        keys = [long["answers"], long["term"]]
        # The roots of counts and widths are near enough to normal for Student's prediction interval.
        roots = (long["value"] ** 0.5).groupby(keys, sort=False).agg(["mean", "std", "count"])
        half = special.stdtrit(roots["count"] - 1, (1 + self.level) / 2) * (1 + 1 / roots["count"]) ** 0.5
        half = (half * roots["std"]).fillna(0)
        table = long["value"].groupby(keys, sort=False).median().to_frame("estimate")
        low, high = ((roots["mean"] + side * half).clip(lower=0) ** 2 for side in (-1, 1))
        table = table.assign(low=low.round(9), high=high.round(9)).reset_index()
        confirmed, counts = table["term"] == "confirmed", table["term"].isin(["confirmed", "unsettled"])
        table.loc[confirmed, "low"] = table["low"].clip(lower=table["estimate"][0])
        table.loc[counts, ["low", "high"]] = table[["low", "high"]].clip(upper=self.pairs).round()
        return table.sort_values("answers", kind="stable", ignore_index=True)

    def printout(self) -> Printout:
        tidy = self.tidy()
        table = pd.DataFrame({"further answers": [f"{count:,}" for count in tidy["answers"].unique()]})
        for term, name in TERMS.items():
            show = "{:,.0f}".format if term in ("confirmed", "unsettled") else figure
            rows = tidy.loc[tidy["term"] == term, ["estimate", "low", "high"]].to_numpy().tolist()
            table[name] = [
                show(middle) + (f" ({show(low)} to {show(high)})" if low < high else "")
                for middle, low, high in rows
            ]
        trials = int(self._trials["answers"].value_counts().max())
        where = f"in a {' and '.join(self.by)}" if self.by else "in the study"
        notes = [
            f"There are {self.pairs:,} pairs of a species {where}. Confirmed ones have a yes; unsettled ones "
            f"have none, and a probability over {SETTLED:g}. The width is that of a typical confirmed pair's "
            f"{percent(self.level)} interval, as a multiple of its density.",
            f"Each row is one round. Brackets are {percent(self.level)} ranges, from {trials} simulated "
            "surveys in which every answer is right and none is unsure.",
            "The simulated calls follow the model's fit to the answers so far. Early in a survey that can be "
            "well off, also beyond the brackets: plan again after each round."
            if self.answered
            else "Nobody has listened yet, so this rests on what classifiers usually miss, and is a rough "
            "guide. Plan again after the first round.",
        ]
        if self.waiting:
            notes.append(
                f"The {plural(self.waiting, 'clip')} not yet heard count in every row but the first."
            )
        return Printout("Listening plan on one budget", table, notes)


@repeatable()
def plan(
    scores: Scores | Review | Estimate | None = None,
    clips: Numbers = None,
    *,
    budget: int | None = None,
    rounds: int | None = None,
    sites: Numbers = None,
    days: Numbers = None,
    years: Numbers = None,
    change: Numbers = None,
    variation: float | None = None,
    windows: float | None = None,
    species: Names = None,
    by: Names = None,
    density: Numbers = None,
    occupancy: float | None = None,
    auc: float | None = None,
    level: float = 0.9,
    power: float | None = None,
    trials: int | None = None,
    rng: Seed = None,
) -> Plan | SurveyPlan | PowerPlan:
    """What listening or a field season would buy, found by simulating the default design and model.

    Parameters
    ----------
    scores
        From `read_scores`; with `budget`, a review too. For power, a pilot's estimate or nothing.
    clips
        The numbers of clips to try, for each species. For power they are each year's: the pilot's, or 200.
    budget, rounds
        Further answers in all, as in `draw`, and the equal rounds in which they are spent: 4 unless told,
        or 1 for a review.
    sites, days, years, change
        For power, one value or several of each: the sites, the days that each records in a year, the years,
        and the change in density from the first to the last. -0.3 is a fall of 30%.
    variation
        For power: the standard deviation of a site's log density between years, 0.3 unless told.
    windows
        For power: those that a site records in a day. As in the pilot, or 1,200.
    species
        Names, or "all".
    by
        The groups, such as "site". A review's are by default those that it was drawn by.
    density, occupancy, auc
        What to assume where there is no pilot: the density, which for power is the mean where the species
        lives; the share of sites where it does; and the classifier's ROC-AUC, 0.9 unless told.
    level
        The probability that each interval holds.
    power
        How often a call must be heard for a density to count as told from zero: 0.8 unless told.
    trials
        Simulated reviews for each row: 5 with `budget`, 30 for power, and otherwise 20 or fewer.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    Plan, SurveyPlan or PowerPlan
        With `change`, a PowerPlan: the chance of detecting it. With `budget`, a SurveyPlan: the species that
        would be confirmed, and left unsettled. Otherwise a Plan: each species' interval's width.
    """
    asked = {"sites": sites, "days": days, "years": years, "change": change}
    numbers = asked | {"clips": clips, "density": density, "occupancy": occupancy, "auc": auc, "power": power}
    numbers |= {"budget": budget, "rounds": rounds, "variation": variation, "windows": windows}
    given = {name: _numbers(name, value) for name, value in numbers.items()}
    check_level(level)
    check_whole(2, trials=trials)

    def uses(kind: str, *used: str) -> None:
        if unused := [
            name for name, values in (given | {"by": as_names(by)}).items() if values and name not in used
        ]:
            raise ValueError(f"A plan {kind} has no use for {option(*unused)}. Leave that out.")

    generator, auc = np.random.default_rng(rng), auc or _AUC
    if any(given[name] for name in asked) or not isinstance(scores, Scores | Review):
        hint = "other plans take a review, or scores from read_scores"
        check_type(scores, Estimate | None, "a pilot's estimate or nothing, for power", hint)
        needed = [*asked, *["density", "occupancy"] * (scores is None)]
        if missing := [name for name in needed if not given[name]]:
            raise ValueError(
                f"To find the power{' without a pilot' * (scores is None)}, give {option(*missing)}."
            )
        uses("of power", *needed, "clips", "variation", "windows", *["auc"] * (scores is None))
        yearly = _VARIATION if variation is None else variation
        if isinstance(scores, Estimate):
            found = from_pilot(scores, species, windows, yearly, generator)
        elif len(given["density"]) == 1 and occupancy:
            found = from_figures(given["density"][0], occupancy, auc, windows, yearly)
        else:
            raise ValueError(f"Power takes one {option('density')} at a time.")
        return plan_power(*found, given, level, trials or _STUDIES, generator)
    if budget is not None:
        uses("on one budget", "budget", "rounds", "by")
        return _plan_survey(scores, budget, rounds, species, by, level, trials or _SURVEYS, generator)
    if isinstance(scores, Review) or rounds is not None:
        raise ValueError(
            f"Say how many further answers to plan for, as in {call('plan', 'review', budget=500)}."
        )
    uses("of widths", "clips", "density", "auc", "power", "by")
    for count in given["clips"]:
        check_budget(count, 1, "clips")
    tried = given["clips"] or _BUDGETS, given["density"] or _DENSITIES
    return _plan_widths(
        scores, *tried, species, by, auc, level, power or _POWER, trials or _TRIALS, generator
    )


def _numbers(name: str, given: Numbers) -> list[Any]:
    """An option's distinct values, in order."""
    values, (least, most) = np.unique(() if given is None else given), _RANGES.get(name, (-np.inf, np.inf))
    if values.dtype.kind not in "iuf" or not ((least <= values) & (values <= most)).all():
        span = f" between {least:.1g} and {most:.1g}" * (name in _RANGES)
        raise ValueError(f"{option(name)} takes numbers{span}; got {given!r}.")
    return list(values.tolist())


def _plan_widths(
    scores: Scores,
    budgets: Sequence[int],
    densities: Sequence[float],
    species: Names,
    by: Names,
    auc: float,
    level: float,
    power: float,
    trials: int,
    generator: np.random.Generator,
) -> Plan:
    names = species_to_draw(scores, species)
    review, rows = undrawn(scores, names), []
    groups = review.groups(as_names(by))
    trials = max(2, round(trials / len(groups.keys) ** 0.5))
    with progress_bar("Simulating", len(names) * len(budgets) * len(densities)) as bar:
        for name, census in review.censuses.items():
            model = Modelled.of(review, as_names(by), context=False, samples=[Evidence.of(review, name)])
            windows = census.on_curve(census.by_group(groups))
            for budget in budgets:
                smallest = _typical_smallest(windows[windows.any(axis=1)], budget, auc, power)
                for assumed in densities:
                    part_of = model.groups.within(groups)
                    setting = model.survey, part_of, budget, assumed, auc, level, generator
                    widths = np.array([simulated_width(*setting) for _ in range(trials)])
                    error = widths.std(ddof=1) / trials**0.5
                    rows.append((name, budget, assumed, widths.mean(), error, smallest, windows.sum()))
                    bar.update()
    columns = ["species", "clips", "density", "width", "width_error", "smallest_density", "windows"]
    return Plan(as_names(by), auc, level, power, pd.DataFrame(rows, columns=columns))


def _typical_smallest(windows: Ints, budget: int, auc: float, power: float) -> float:
    clips = first_round(windows, budget)
    spread = np.unique(np.linspace(0, len(windows) - 1, _TYPICAL_GROUPS).round().astype(np.int64))
    found = [smallest_heard(windows[g], clips[g], auc, power) for g in np.argsort(clips.sum(axis=1))[spread]]
    # NaN sorts last, as it should: no density is high enough.
    return float(np.sort(found)[len(found) // 2])


def _plan_survey(
    source: Scores | Review,
    budget: int,
    rounds: int | None,
    species: Names,
    by: Names,
    level: float,
    trials: int,
    rng: np.random.Generator,
) -> SurveyPlan:
    check_budget(budget, 1, "budget")
    rounds = min(budget, 1 if isinstance(source, Review) else 4) if rounds is None else rounds
    check_whole(1, min(budget, _MOST_ROUNDS), rounds=rounds)
    if isinstance(source, Review):
        review, names = source, species_in(source, species)
        by = review.by if by is None else as_names(by)
    else:
        names, by = species_to_draw(source, as_names(species) or "all"), as_names(by)
        review = undrawn(source, names)
    review = review if review.surroundings else review.surrounded(scores_of(review))
    assert review.surroundings is not None
    samples = list(answered_community(review).values()) if review.labels else None
    model, groups = Modelled.of(review, by, context=True, samples=samples), review.groups(by)
    wanted, answered = [review.species.index(name) for name in names], len(review.labels)
    strength, aim = review.surroundings.strength(), model.groups.within(groups)
    rehearsal = Rehearsal(model.survey, strength, model.groups.codes, aim, rng, model.each)
    spent, waiting = np.linspace(0, budget, rounds + 1).round().astype(np.int64), len(review.drawn) - answered
    with progress_bar("Simulating", trials * rounds) as bar:
        now = model.fit(DRAWS, rng)
        rows = [(0, *_standing(now, rehearsal, wanted, level))]
        for _ in range(trials):
            worlds = [Pretence.drawn(now, number, own, rng) for number, own in enumerate(model.counted)]
            for number, name in zip(wanted, names, strict=True):
                worlds[number] = worlds[number].hearing(*waiting_clips(review, name), spent[:0], rng)
            fits = rehearsal.rounds(worlds, wanted, np.diff(spent).tolist(), None if waiting else now)
            for answers, fit in zip(spent[1:], fits, strict=True):
                rows.append((answers, *_standing(fit, rehearsal, wanted, level)))
                bar.update()
    table = pd.DataFrame(rows, columns=["answers", "confirmed", "unsettled", "width", "relative_width"])
    return SurveyPlan(by, level, len(names) * len(groups.keys), answered, waiting, table)


def _standing(fit: Posterior, rehearsal: Rehearsal, wanted: list[int], level: float) -> tuple[Any, ...]:
    """The terms of `SurveyPlan.tidy`."""
    fit, by_group = replace(fit, asked=_STANDING_DRAWS), adder(rehearsal.aim, rehearsal.aim.max() + 1)

    def figures(number: int) -> Floats:
        species, calls = fit.survey.species[number], by_group @ fit.calls(number).totals.T
        ends = np.quantile(calls, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1)
        counts = (by_group @ own for own in (species.yeses, species.windows.sum(axis=1)))
        return np.array([*counts, (calls > 0).mean(axis=1), *ends])

    heard, windows, probability, low, middle, high = np.hstack([*rehearsal.each(figures, wanted)])
    yes, middle = heard > 0, middle.clip(min=1)
    widths = [np.median((high - low)[yes] / of[yes]) if yes.any() else np.nan for of in (windows, middle)]
    return yes.sum(), (~yes & (probability > SETTLED)).sum(), *widths
