"""How much listening a question needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd

from calldensity.arrays import Ints, Seed
from calldensity.choices import BUDGETS, DENSITIES
from calldensity.estimates.display import Printed, Printout, figure, percent, plural
from calldensity.estimates.presence import SETTLED
from calldensity.review.answering import answered_community
from calldensity.review.budgeting import waiting_clips
from calldensity.review.clips import check_budget
from calldensity.review.drawing import undrawn
from calldensity.review.evidence import Evidence
from calldensity.review.modelling import Modelled
from calldensity.review.options import Names, as_names, scores_of, species_in, species_to_draw
from calldensity.review.review import Review
from calldensity.scores import Scores
from calldensity.stats.allocation import first_round
from calldensity.stats.intervals import check_level
from calldensity.stats.planning import Rehearsal, Standing, simulated_width, smallest_heard
from calldensity.workers import progress_bar

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target

TERMS = {"confirmed": "pairs confirmed", "unsettled": "pairs unsettled", "relative_width": "relative width"}
_TYPICAL_GROUPS = 15
_AUC, _POWER = 0.9, 0.8
_MOST_ROUNDS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Printed):
    """Expected results for several budgets and assumed densities."""

    by: tuple[str, ...]
    auc: float
    level: float
    power: float
    _table: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """One row for each species, budget (`clips`) and assumed `density`.

        `width` is the expected width of the interval, with its Monte Carlo error. `smallest_density` is
        the least that this budget would tell from zero, by hearing a call; it does not depend on `density`.
        """
        return self._table.copy()

    def clips_for(self, width: float) -> pd.DataFrame:
        """The budget that gives an interval this wide, at each assumed density.

        Between the simulated budgets it is interpolated. Beyond them, it is `extrapolated` by the rule that
        width falls with the square root of the budget.

        Parameters
        ----------
        width
            From one end of the interval to the other, as a density.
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

    def plot(self, *, species: Names = None, ax: "Target" = None) -> "Drawn":
        """Draw the width against the budget. The options and the result are those of `Estimate.plot`."""
        from calldensity.views.plots.tradeoffs import plot_budget

        return plot_budget(self, species, ax)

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
class SurveyPlan(Printed):
    """What further answers on one budget are expected to settle."""

    by: tuple[str, ...]
    level: float
    pairs: int
    answered: int
    waiting: int
    _trials: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """One row for each number of further `answers` and each `term`: the trials' median, `low` and `high`.

        A pair is a species in a group. `confirmed` counts the pairs with a yes, and `unsettled` those without
        one whose probability is over 0.05. `width` is that of a typical confirmed pair's interval, and
        `relative_width` the same as a multiple of its estimate.
        """
        long = self._trials.melt("answers", var_name="term").groupby(["answers", "term"], sort=False)["value"]
        table = long.agg(estimate="median", low="min", high="max").reset_index()
        return table.sort_values("answers", kind="stable", ignore_index=True)

    def plot(self, *, ax: "Target" = None) -> "Drawn":
        """Draw each term against the answers. `ax` and the result are as in `Estimate.plot`."""
        from calldensity.views.plots.tradeoffs import plot_survey_plan

        return plot_survey_plan(self, ax)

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
            f"Each row is one round. Brackets span {trials} simulated surveys, in which every answer is "
            "right and none is unsure.",
            "The simulated calls follow the model's fit to the answers so far. Early in a survey that can be "
            "well off, also beyond the brackets: plan again after each round."
            if self.answered
            else "Nobody has listened yet, so this rests on what classifiers usually miss, and is a rough "
            "guide: the truth can be twice or half the pairs confirmed, and any number unsettled. Plan again "
            "after the first round.",
        ]
        if self.waiting:
            notes.append(
                f"The {plural(self.waiting, 'clip')} not yet heard count in every row but the first."
            )
        return Printout("Listening plan on one budget", table, notes)


@overload
def plan(
    scores: Scores,
    clips: int | Sequence[int] = ...,
    *,
    species: Names = ...,
    by: Names = ...,
    density: float | Sequence[float] = ...,
    auc: float = ...,
    level: float = ...,
    power: float = ...,
    trials: int | None = ...,
    rng: Seed = ...,
) -> Plan: ...
@overload
def plan(
    scores: Scores | Review,
    *,
    budget: int,
    rounds: int | None = ...,
    species: Names = ...,
    by: Names = ...,
    level: float = ...,
    trials: int | None = ...,
    rng: Seed = ...,
) -> SurveyPlan: ...
def plan(
    scores: Scores | Review,
    clips: int | Sequence[int] = BUDGETS,
    *,
    budget: int | None = None,
    rounds: int | None = None,
    species: Names = None,
    by: Names = None,
    density: float | Sequence[float] = DENSITIES,
    auc: float = _AUC,
    level: float = 0.9,
    power: float = _POWER,
    trials: int | None = None,
    rng: Seed = None,
) -> Plan | SurveyPlan:
    """What listening would buy, found by simulating the default design and method on these scores.

    With `budget`: how many species would be confirmed in their groups, and how many left unsettled.
    Otherwise, for each species: the interval's width, and the least density told from zero.

    Parameters
    ----------
    scores
        From `read_scores`. With `budget`, it can be a review, whose answers so far then shape the plan.
    clips
        The numbers of clips to try, for each species.
    budget, rounds
        Further answers in all, as in `draw`, and the equal rounds in which they are spent: 4 unless told,
        or 1 for a review.
    species
        Names, or "all".
    by
        The groups, such as "site". A review's are by default those that it was drawn by.
    density, auc
        What to assume of the species and the classifier. A pilot review's estimates are a good choice.
    level
        The probability that each interval holds.
    power
        How often a call must be heard for a density to count as told from zero.
    trials
        Simulated surveys: 5 unless told, each as slow as drawing its rounds. Without `budget`, 20 reviews for
        each number of clips and density, and fewer with many groups.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    Plan or SurveyPlan
        The second with `budget`, and otherwise the first.
    """
    if budget is not None:
        given = (clips, BUDGETS), (density, DENSITIES), (auc, _AUC), (power, _POWER)
        if not all(np.array_equal(*pair) for pair in given):
            raise ValueError("With budget=, a plan assumes nothing: leave out clips, density, auc and power.")
        return _plan_survey(scores, budget, rounds, species, by, level, 5 if trials is None else trials, rng)
    if isinstance(scores, Review) or rounds is not None:
        raise ValueError("Say how many further answers to plan for, as in plan(review, budget=500).")
    names, trials = species_to_draw(scores, species), 20 if trials is None else trials
    check_level(level)
    budgets, densities = np.unique(clips).tolist(), np.unique(density).tolist()
    for name, values, least in (("density", densities, 0), ("auc", [auc], 0.4999), ("power", [power], 0)):
        if not values or not all(least < value < 1 for value in values):
            raise ValueError(f"{name} must lie between {least:.1g} and 1; got {values}.")
    for budget in budgets or [0]:
        check_budget(budget, 1, "clips")
    _check_trials(trials)
    review, generator, rows = undrawn(scores, names), np.random.default_rng(rng), []
    groups = review.groups(as_names(by))
    trials = max(2, round(trials / len(groups.keys) ** 0.5))
    with progress_bar("Simulating", len(names) * len(budgets) * len(densities)) as bar:
        for name, census in review.censuses.items():
            model = Modelled.of(review, as_names(by), context=False, samples=[Evidence.of(review, name)])
            windows = census.merge(census.by_group(groups), census.curve_edges).astype(np.int64)
            for budget in budgets:
                smallest = _typical_smallest(windows[windows.any(axis=1)], budget, auc, power)
                for assumed in densities:
                    setting = model.survey, model.part_of(groups), budget, assumed, auc, level, generator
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


def _check_trials(trials: int) -> None:
    if trials < 2:
        raise ValueError(f"trials must be at least 2; got {trials!r}.")


def _plan_survey(
    source: Scores | Review,
    budget: int,
    rounds: int | None,
    species: Names,
    by: Names,
    level: float,
    trials: int,
    rng: Seed,
) -> SurveyPlan:
    check_budget(budget, 1, "budget")
    check_level(level)
    _check_trials(trials)
    rounds = min(budget, 1 if isinstance(source, Review) else 4) if rounds is None else rounds
    if rounds not in range(1, min(budget, _MOST_ROUNDS) + 1):
        raise ValueError(
            f"rounds must be a whole number from 1 to {min(budget, _MOST_ROUNDS)}; got {rounds!r}."
        )
    if isinstance(source, Review):
        review, names = source, species_in(source, species)
        by = review.by if by is None else as_names(by)
    else:
        names, by = species_to_draw(source, as_names(species) or "all"), as_names(by)
        review = undrawn(source, names)
    if review.surroundings is None:
        review = review.surrounded(scores_of(review))
    samples = list(answered_community(review).values()) if review.labels else None
    model, groups = Modelled.of(review, by, context=True, samples=samples), review.groups(by)
    waiting = {review.species.index(name): waiting_clips(review, name) for name in names}
    setting = model.part_of(groups), model.priors, level, SETTLED, np.random.default_rng(rng), model.each
    rehearsal = Rehearsal(model.survey, model.counted, waiting, *setting)
    budgets = np.diff(np.linspace(0, budget, rounds + 1).round().astype(np.int64)).tolist()
    with progress_bar("Simulating", trials * rounds) as bar:
        rows = [(spent, *standing) for spent, standing in rehearsal.standings(trials, budgets, bar.update)]
    table = pd.DataFrame(rows, columns=["answers", *Standing._fields])
    pairs, answered = len(names) * len(groups.keys), len(review.labels)
    return SurveyPlan(by, level, pairs, answered, len(review.drawn) - answered, table)
