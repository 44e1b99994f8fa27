"""One trial through the public calls: draw, listen, estimate, perhaps draw more."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.estimates.comparing import compare
from calldensity.estimates.estimating import estimate
from calldensity.estimates.result import Estimate
from calldensity.estimates.thresholding import thresholds
from calldensity.review import Review, draw, draw_more
from calldensity.simulations.outcomes import Intervals, Outcome, group_names, refused
from calldensity.simulations.settings import Settings
from calldensity.simulations.world import World


class PublicTrials:
    """Trials of any settings, by the calls that a user makes."""

    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.settings = world, settings
        self.groups = world.groups(settings.groups)
        self.names = pd.Index(group_names(self.groups.keys))
        self.density = world.truth(settings.groups)["density"].to_numpy()
        self.order = None if settings.sort_by is None else world.groups(settings.sort_by).codes

    def run(self, trials: Sequence[int], rngs: Sequence[np.random.Generator]) -> Iterator[Outcome]:
        return map(self._one, trials, rngs)

    def _one(self, trial: int, rng: np.random.Generator) -> Outcome:
        world, s = self.world, self.settings
        assert s.design is not None
        review = draw(world.scores, s.clips, by=s.draw_by, design=s.design, bins=s.bins, rng=rng)
        for round in range(1, s.rounds + 1):
            review = self._listen(review, rng)
            last = round == s.rounds or len(review.drawn) == len(world.windows)
            if last or s.stop_width or s.stop_relative:
                try:
                    fit = estimate(review, by=s.by, method=s.method, level=s.level, prior=s.prior, rng=rng)
                except ValueError as error:
                    return refused(trial, len(review.labels), str(error))
                tidy = fit.tidy()
                if last or self._narrow_enough(tidy[tidy["term"] == "density"]):
                    break
            review = draw_more(review, s.more or s.clips, rng=rng)
        return Outcome(trial, len(review.labels), list(self._intervals(fit, tidy)))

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
        scores, call_scores, calls = self._ranked[group]
        detections, found = (
            len(s) - np.searchsorted(s, threshold, side="right") for s in (scores, call_scores)
        )
        return {"precision": float(found / detections), "recall": float(found / calls) if calls else np.nan}

    @cached_property
    def _ranked(self) -> list[tuple[Floats, Floats, int]]:
        """Each group's listed scores and listed calls' scores, ascending, and its number of calls."""
        table = pd.DataFrame({"score": self.world.score, "label": self.world.label}).groupby(
            self.groups.codes
        )
        return [
            (
                np.sort(rows["score"].dropna()),
                np.sort(rows["score"][rows["label"]].dropna()),
                rows["label"].sum(),
            )
            for _, rows in table
        ]


def _numbers(rows: pd.DataFrame) -> Floats:
    return np.array([rows[name].to_numpy(np.float64) for name in ("estimate", "conf_low", "conf_high")])
