"""How much listening a question needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.arrays import Ints, Seed
from calldensity.choices import BUDGETS, DENSITIES
from calldensity.estimates.display import Printed, Printout, figure, percent
from calldensity.review.census import Census
from calldensity.review.clips import check_budget
from calldensity.review.options import Names, as_names, species_to_draw
from calldensity.scores import Scores, group_blocks
from calldensity.stats.allocation import first_round
from calldensity.stats.intervals import check_level
from calldensity.stats.planning import simulated_width, smallest_heard

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target

_TYPICAL_GROUPS = 15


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
        from calldensity.views.plots.budget import plot_budget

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


def plan(
    scores: Scores,
    clips: int | Sequence[int] = BUDGETS,
    *,
    species: Names = None,
    by: Names = None,
    density: float | Sequence[float] = DENSITIES,
    auc: float = 0.9,
    level: float = 0.9,
    power: float = 0.8,
    trials: int = 20,
    rng: Seed = None,
) -> Plan:
    """Before anyone listens: the interval width for a budget, and the least density told from zero.

    It simulates the default design and method on these scores' counts. `Plan.clips_for` turns a wanted
    width into a budget.

    Parameters
    ----------
    clips
        The budgets to try, for each species.
    density, auc
        What to assume of the species and the classifier. A pilot review's estimates are a good choice.
    power
        How often a call must be heard for a density to count as told from zero.
    trials
        Simulated reviews for each budget and density. With many groups, fewer are needed and run.
    """
    names = species_to_draw(scores, species)
    check_level(level)
    budgets, densities = np.unique(clips).tolist(), np.unique(density).tolist()
    for name, values, least in (("density", densities, 0), ("auc", [auc], 0.4999), ("power", [power], 0)):
        if not values or not all(least < value < 1 for value in values):
            raise ValueError(f"{name} must lie between {least:.1g} and 1; got {values}.")
    for budget in budgets or [0]:
        check_budget(budget, 1, "clips")
    if trials < 2:
        raise ValueError(f"trials must be at least 2; got {trials!r}.")
    groups, generator = group_blocks(scores.blocks, as_names(by)), np.random.default_rng(rng)
    trials = max(2, round(trials / len(groups.keys) ** 0.5))
    rows = []
    for name in names:
        census = Census.take(scores, name, np.empty(0), None)
        windows = census.merge(census.by_group(groups), census.curve_edges).astype(np.int64)
        factors, windows = groups.factors[windows.any(axis=1)], windows[windows.any(axis=1)]
        for budget in budgets:
            smallest = _typical_smallest(windows, budget, auc, power)
            for assumed in densities:
                setting = windows, factors, budget, assumed, auc, level, generator
                widths = np.array([simulated_width(*setting) for _ in range(trials)])
                error = widths.std(ddof=1) / trials**0.5
                rows.append((name, budget, assumed, widths.mean(), error, smallest, windows.sum()))
    columns = ["species", "clips", "density", "width", "width_error", "smallest_density", "windows"]
    return Plan(as_names(by), auc, level, power, pd.DataFrame(rows, columns=columns))


def _typical_smallest(windows: Ints, budget: int, auc: float, power: float) -> float:
    clips = first_round(windows, budget)
    spread = np.unique(np.linspace(0, len(windows) - 1, _TYPICAL_GROUPS).round().astype(np.int64))
    found = [smallest_heard(windows[g], clips[g], auc, power) for g in np.argsort(clips.sum(axis=1))[spread]]
    # NaN sorts last, as it should: no density is high enough.
    return float(np.sort(found)[len(found) // 2])
