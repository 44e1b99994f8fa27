"""Trials, by the calls that a user makes: draw, listen, estimate, perhaps draw more."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from calldensity.arrays import Floats, Ints
from calldensity.estimates.comparing import compare
from calldensity.estimates.estimating import QUICK, estimate
from calldensity.estimates.result import Estimate
from calldensity.estimates.thresholds import thresholds
from calldensity.review import Review, draw, draw_more
from calldensity.simulations.settings import Settings
from calldensity.simulations.world import World


class Intervals(NamedTuple):
    """One term of one trial: a number, or one for each group, pair or threshold."""

    term: str
    group: ArrayLike
    truth: ArrayLike
    estimate: ArrayLike
    conf_low: ArrayLike
    conf_high: ArrayLike


def run_trials(world: World, seed: int, task: tuple[Settings, range]) -> pd.DataFrame:
    """One row an interval. `refusal` is the message with which the method declined to give one, if it did.

    A trial's seed is made of the run's, the world's name and its number, so no split can change it.
    """
    name = int.from_bytes(hashlib.blake2b(world.name.encode(), digest_size=8).digest())
    trials, parts = Trials(world, task[0]), list[tuple[Any, ...]]()
    # Threads would add up a matrix product in another order.
    with threadpool_limits(1):
        for number in task[1]:
            intervals, *about = trials.run(np.random.default_rng([seed, name, number]))
            parts += [(number, *part, *about) for part in intervals]
    columns = zip(*(np.broadcast_arrays(*map(np.atleast_1d, part)) for part in parts), strict=True)
    names = ("trial", *Intervals._fields, "reviewed", "refusal")
    return pd.DataFrame(dict(zip(names, map(np.concatenate, columns), strict=True)))


def group_names(keys: pd.DataFrame) -> list[str]:
    return [", ".join(row) for row in keys.astype(str).to_numpy().tolist()]


class Trials:
    """The trials of one world under one choice of settings."""

    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.settings = world, settings.for_world(world)
        self.groups = world.groups(settings.groups)
        self.names = pd.Index(group_names(self.groups.keys))
        self.density = world.truth(settings.groups)["density"].to_numpy()
        self.order = None if settings.sort_by is None else world.groups(settings.sort_by).codes

    def run(self, rng: np.random.Generator) -> tuple[list[Intervals], int, str]:
        world, s = self.world, self.settings
        assert s.design is not None
        review = draw(world.scores, s.clips, by=s.draw_by, design=s.design, bins=s.bins, rng=rng)
        for round in range(1, s.rounds + 1):
            review = self._listen(review, rng)
            last = round == s.rounds or len(review.drawn) == len(world.windows)
            if last or s.stop_width or s.stop_relative:
                try:
                    fit = estimate(
                        review, by=s.by, method=s.method, level=s.level, prior=s.prior, draws=QUICK, rng=rng
                    )
                except ValueError as error:
                    nothing = Intervals("density", "", np.nan, np.nan, np.nan, np.nan)
                    return [nothing], len(review.labels), str(error)
                tidy = fit.tidy()
                if last or self._narrow_enough(tidy[tidy["term"] == "density"]):
                    break
            review = draw_more(review, s.more or s.clips, rng=rng)
        return list(self._intervals(fit, tidy)), len(review.labels), ""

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

    def _intervals(self, fit: Estimate, tidy: pd.DataFrame) -> Iterator[Intervals]:
        rows = tidy[tidy["term"] == "density"]
        group = self._place(rows[list(fit.by)])
        yield Intervals("density", self.names[group], self.density[group], *_numbers(rows))
        if not fit.by and np.isfinite(self.world.auc):
            yield Intervals("roc_auc", "", self.world.auc, *_numbers(tidy[tidy["term"] == "roc_auc"]))
        if self.settings.compare:
            yield from self._comparisons(fit)
        if self.settings.precision is not None:
            yield from self._thresholds(fit, self.settings.precision)

    def _comparisons(self, fit: Estimate) -> Iterator[Intervals]:
        for term, rows in compare(fit).tidy().groupby("term"):
            group, reference = self._place(rows[list(fit.by)]), self._place(rows[["reference"]])
            top, bottom = self.density[group], self.density[reference]
            with np.errstate(divide="ignore", invalid="ignore"):
                truth = top - bottom if term == "difference" else top / bottom
            yield Intervals(
                str(term), self.names[group] + " against " + self.names[reference], truth, *_numbers(rows)
            )

    def _thresholds(self, fit: Estimate, wanted: float) -> Iterator[Intervals]:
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
            numbers = rows[[measure, f"{measure}_low", f"{measure}_high"]].to_numpy(np.float64).T
            yield Intervals(term, self.names[group].to_numpy(str), truth, *numbers)

    def _rates(self, group: int, threshold: float) -> dict[str, float]:
        own = self.groups.codes == group
        calls, said = self.world.label[own], self.world.score[own] > threshold
        return {"precision": calls[said].mean(), "recall": said[calls].mean() if calls.any() else np.nan}


def _numbers(rows: pd.DataFrame) -> Floats:
    return np.array([rows[name].to_numpy(np.float64) for name in ("estimate", "conf_low", "conf_high")])
