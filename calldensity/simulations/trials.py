"""Trials, by the calls that a user makes: draw, listen, estimate, perhaps draw more."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from calldensity.arrays import Ints
from calldensity.display import group_names
from calldensity.estimates.comparing import compare
from calldensity.estimates.estimating import estimate
from calldensity.estimates.result import Estimate
from calldensity.estimates.thresholds import thresholds
from calldensity.review import Review, draw, draw_more
from calldensity.simulations.settings import Settings
from calldensity.simulations.world import World

Interval = tuple[object, ...]  # its term, group and truth, and then its numbers
_DRAWS = 300  # enough for figures that nobody quotes
_NUMBERS = ["estimate", "conf_low", "conf_high"]
_COLUMNS = ["trial", "term", "group", "truth", *_NUMBERS, "reviewed", "method", "refusal"]


def run_trials(world: World, seed: int, task: tuple[Settings, range]) -> pd.DataFrame:
    """One row an interval. `refusal` is the message with which the method declined to give one, if it did.

    A trial's seed is made of the run's, the world's name and its number, so no split can change it.
    """
    name = int.from_bytes(hashlib.blake2b(world.name.encode(), digest_size=8).digest())
    trials, rows = Trials(world, task[0]), []
    # Threads would add up a matrix product in another order.
    with threadpool_limits(1):
        for number in task[1]:
            intervals, review, refusal = trials.run(np.random.default_rng([seed, name, number]))
            about = len(review.labels), task[0].method or review.default_method, refusal
            rows += [(number, *interval, *about) for interval in intervals]
    return pd.DataFrame(rows, columns=_COLUMNS)


class Trials:
    """The trials of one world under one choice of settings."""

    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.settings = world, settings
        self.groups = world.groups(settings.groups)
        self.names = pd.Index(group_names(self.groups.keys))
        self.density = world.truth(settings.groups)["density"].to_numpy()
        self.order = None if settings.sort_by is None else world.groups(settings.sort_by).codes

    def run(self, rng: np.random.Generator) -> tuple[list[Interval], Review, str]:
        world, s = self.world, self.settings
        assert s.design is not None
        review = draw(world.scores, s.clips, by=s.draw_by, design=s.design, bins=s.bins, rng=rng)
        for round in range(1, s.rounds + 1):
            review = self._listen(review, rng)
            last = round == s.rounds or len(review.drawn) == len(world.windows)
            if last or s.stop_width or s.stop_relative:
                try:
                    fit = estimate(
                        review, by=s.by, method=s.method, level=s.level, prior=s.prior, draws=_DRAWS, rng=rng
                    )
                except ValueError as error:
                    return [("density", "", *[np.nan] * 4)], review, str(error)
                tidy = fit.tidy()
                if last or self._narrow_enough(tidy[tidy["term"] == "density"]):
                    break
            review = draw_more(review, s.more or s.clips, rng=rng)
        return list(self._intervals(fit, tidy)), review, ""

    def _listen(self, review: Review, rng: np.random.Generator) -> Review:
        sheet = review.sheet()
        if self.order is not None:
            sheet = sheet.take(np.argsort(self.order[self.world.rows(sheet)], kind="stable"))
        heard = sheet.head(max(1, round(self.settings.answered * len(sheet))))
        return review.with_labels(self.settings.listener.fill(self.world, heard, rng=rng))

    def _narrow_enough(self, rows: pd.DataFrame) -> bool:
        wanted = np.maximum(self.settings.stop_width, self.settings.stop_relative * rows["estimate"])
        return bool((rows["conf_high"] - rows["conf_low"] <= wanted).all())

    def _place(self, keys: pd.DataFrame) -> Ints:
        """Match groups by name, so that the truth never depends on the order of an estimate's rows."""
        return np.array([self.names.get_loc(name) for name in group_names(keys)], dtype=np.int64)

    def _intervals(self, fit: Estimate, tidy: pd.DataFrame) -> Iterator[Interval]:
        rows = tidy[tidy["term"] == "density"]
        group = self._place(rows[list(fit.by)])
        yield from _each("density", self.names[group], self.density[group], rows[_NUMBERS])
        if not fit.by and np.isfinite(self.world.auc):
            yield from _each("roc_auc", [""], [self.world.auc], tidy.loc[tidy["term"] == "roc_auc", _NUMBERS])
        if self.settings.compare:
            yield from self._comparisons(fit)
        if self.settings.precision is not None:
            yield from self._thresholds(fit, self.settings.precision)

    def _comparisons(self, fit: Estimate) -> Iterator[Interval]:
        for term, rows in compare(fit).tidy().groupby("term"):
            group, reference = self._place(rows[list(fit.by)]), self._place(rows[["reference"]])
            top, bottom = self.density[group], self.density[reference]
            with np.errstate(divide="ignore", invalid="ignore"):
                truth = top - bottom if term == "difference" else top / bottom
            yield from _each(
                term, self.names[group] + " against " + self.names[reference], truth, rows[_NUMBERS]
            )

    def _thresholds(self, fit: Estimate, wanted: float) -> Iterator[Interval]:
        """Every threshold's precision and recall, and the precision at the two that are recommended."""
        result = thresholds(fit, precision=wanted)
        tables = {
            "precision": result.tidy(),
            "recall": result.tidy(),
            "chosen_precision": result.choose(),
            # The promise here is one-sided: the true precision is at least the wanted one.
            "assured_precision": result.choose(assured=True).assign(precision_low=wanted, precision_high=1.0),
        }
        for term, table in tables.items():
            rows, measure = table[table["threshold"].notna()], term.rpartition("_")[2]
            group = self._place(rows[list(fit.by)])
            truth = [self._rates(g, cut)[measure] for g, cut in zip(group, rows["threshold"], strict=True)]
            yield from _each(
                term, self.names[group], truth, rows[[measure, f"{measure}_low", f"{measure}_high"]]
            )

    def _rates(self, group: int, threshold: float) -> dict[str, float]:
        own = self.groups.codes == group
        calls, said = self.world.label[own], self.world.score[own] > threshold
        return {"precision": calls[said].mean(), "recall": said[calls].mean() if calls.any() else np.nan}


def _each(
    term: object, groups: Iterable[str], truth: Iterable[float], numbers: pd.DataFrame
) -> list[Interval]:
    return [(term, *row) for row in zip(groups, truth, *numbers.to_numpy(np.float64).T, strict=True)]
