"""What an estimate says of the scores: precision and recall at each threshold, and each window's chance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from calldensity.advice import call
from calldensity.choices import Names
from calldensity.display import Printed, Printout, bracketed, percent
from calldensity.estimates.community import check_modelled
from calldensity.estimates.fits import Calibration, keyed
from calldensity.estimates.result import Estimate
from calldensity.review.census import windows_of
from calldensity.review.options import scores_of
from calldensity.scores import Scores
from calldensity.stats.cells import cell_of

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target

_ASSURED_RISK = 0.2  # as a share of the chance that an interval misses


@dataclass(frozen=True, eq=False, repr=False)
class Thresholds(Printed):
    """Precision and recall of "score > threshold", and the threshold for a wanted precision."""

    estimate: Estimate
    precision: float
    _curve: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """One row for each species, group and threshold.

        Returns
        -------
        DataFrame
            `detections` are the windows above it, and `p_reached` the probability that their precision is at
            least the wanted one. The first threshold lies just under the lowest listed score.
        """
        return self._curve.copy()

    def choose(self, *, assured: bool = False) -> pd.DataFrame:
        """Each group's lowest threshold whose estimated precision reaches the wanted one, or NaN.

        Parameters
        ----------
        assured
            The low end of the precision's interval must reach it. Of many thresholds, the first to do so is
            often merely lucky, so the one given is the lowest with a `p_reached` of 0.98 (for 90% intervals),
            or failing that the surest.

        Returns
        -------
        DataFrame
            A row of `tidy()` for each species and group.
        """
        keys = ["species", *self.estimate.by]
        reached = self._curve[self._curve["precision_low" if assured else "precision"] >= self.precision]
        if assured:
            surest = reached.groupby(keys, dropna=False, observed=True)["p_reached"].transform("max")
            sure = 1 - _ASSURED_RISK * (1 - self.estimate.level)
            reached = reached[reached["p_reached"] >= surest.clip(upper=sure)]
        # A group with no listed window has no row in the curve.
        groups = pd.DataFrame({"species": list(self.estimate.fits)}).merge(self.estimate.keys, how="cross")
        return groups.merge(reached.drop_duplicates(keys), how="left", on=keys)

    def plot(
        self, against: Literal["score", "recall"] | None = None, *, species: Names = None, ax: "Target" = None
    ) -> "Drawn":
        """Draw both against the score, a panel a group, or all groups' precision against their recall.

        By default the first, up to 24 groups.

        Parameters
        ----------
        against
            "score" or "recall".
        species, ax
            As in `Estimate.plot`.

        Returns
        -------
        Axes
            Or an array of them.
        """
        from calldensity.views.plots.tradeoffs import plot_thresholds

        return plot_thresholds(self, against, species, ax)

    def printout(self) -> Printout:
        chosen, estimate = self.choose(), self.estimate
        table = chosen[["species", *estimate.by]].copy()
        table["score above"] = _above(chosen)
        for name in ("precision", "recall"):
            table[name] = bracketed(chosen, name, missing="")
        table["assured above"] = _above(self.choose(assured=True))
        notes = [
            f"Brackets are {percent(estimate.level)} intervals. At the assured threshold, the low end "
            f"reaches {self.precision:g} too. Recall counts the calls in unlisted windows as missed.",
            "A count of detections is not a call density: its errors differ between sites and seasons.",
        ]
        return Printout(f"Thresholds for a precision of {self.precision:g}", table, notes)


def _above(chosen: pd.DataFrame) -> list[str]:
    return ["none" if np.isnan(threshold) else f"{threshold:.6g}" for threshold in chosen["threshold"]]


def thresholds(estimate: Estimate, *, precision: float = 0.9) -> Thresholds:
    """Precision and recall at each score cell's edge, for the study or for each group of the estimate.

    Parameters
    ----------
    estimate
        From `estimate(review)` or `estimate(review, by=...)`, with the default method.
    precision
        The wanted share of detections that hold a call.

    Returns
    -------
    Thresholds
        `choose()` gives each group's threshold, and `tidy()` the whole curve.
    """
    check_modelled(estimate, "Choosing thresholds")
    if not 0 < precision <= 1:
        raise ValueError(f"precision must lie between 0 and 1, such as 0.9; got {precision!r}.")
    parts = []
    for species in estimate.fits:
        calibration = estimate.calibration(species, "Choosing thresholds")
        for group in range(len(estimate.keys)):
            columns = _curve(calibration, group, precision, estimate.level)
            parts.append(keyed(species, estimate.keys.take([group]), columns))
    return Thresholds(estimate, precision, pd.concat(parts, ignore_index=True))


def _curve(calibration: Calibration, group: int, wanted: float, level: float) -> dict[str, Any]:
    windows, calls = calibration.of_group(group)
    detections = windows[:0:-1].cumsum()[::-1]
    found, kept = calls[:, :0:-1].cumsum(axis=1)[:, ::-1], windows[1:] > 0
    precision = found[:, kept] / detections[kept]
    present = calls.any(axis=1)
    # Recall has a meaning only in the draws that hold a call.
    recall = found[present][:, kept] / calls[present].sum(axis=1, keepdims=True)
    columns = {"threshold": calibration.thresholds[kept], "detections": detections[kept]}
    quantiles = [0.5, (1 - level) / 2, (1 + level) / 2]
    for name, draws in (("precision", precision), ("recall", recall)):
        ends = np.quantile(draws, quantiles, axis=0) if len(draws) else np.full((3, kept.sum()), np.nan)
        columns |= dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))
    return columns | {"p_reached": (precision >= wanted).mean(axis=0), "conf_level": level}


MAX_WINDOWS_IN_MEMORY = 20_000_000


def probabilities(estimate: Estimate, *, scores: Scores | None = None) -> pd.DataFrame:
    """Every window with the probability that it holds a call, unlisted windows (score NaN) included.

    Windows of one score cell and group share a probability, or on one budget those of like context.
    Those heard as yes have 1, and as no 0.
    For more than 20 million windows, use `probability_chunks` or `calldensity probabilities`.

    Parameters
    ----------
    estimate
        With the default method. Estimate by site to let the calibration differ between sites.
    scores
        The scores, if they cannot be found again where the review last saw them.

    Returns
    -------
    DataFrame
        A row for each species and window, with its `score` and `probability`.
    """
    check_modelled(estimate, "Calibrating windows")
    windows = sum(tally.windows.sum() for tally in estimate.tallies.values())
    if windows > MAX_WINDOWS_IN_MEMORY:
        raise ValueError(
            f"{windows:,} windows are more than the {MAX_WINDOWS_IN_MEMORY:,} that one table can hold. "
            f"Take them in parts, with {call('probability_chunks', 'estimate')}."
        )
    table = pd.concat(probability_chunks(estimate, scores=scores))
    return table.sort_values(["species", "file", "start"], ignore_index=True)


def probability_chunks(estimate: Estimate, *, scores: Scores | None = None) -> Iterator[pd.DataFrame]:
    """The rows of `probabilities`, a part at a time and in no set order.

    Parameters
    ----------
    estimate, scores
        As in `probabilities`.

    Returns
    -------
    Iterator of DataFrame
        Parts that together hold every window once.
    """
    calibrations = {name: estimate.calibration(name, "Calibrating windows") for name in estimate.fits}
    review = estimate.its_review
    scores, clips = scores_of(review, scores), review.clips()
    detections = None
    if estimate.question.method == "community" and review.surroundings is not None:
        detections = review.surroundings.found_again(scores, review.drawn)
    for species, calibration in calibrations.items():
        heard = clips[(clips["species"] == species) & clips["label"].isin(["yes", "no"])]
        known = pd.MultiIndex.from_frame(heard[["block", "start"]])
        is_yes = (heard["label"] == "yes").to_numpy()
        for rows in windows_of(scores, species):
            group, score = calibration.groups.codes[rows["block"].to_numpy()], rows["score"].to_numpy()
            chance = calibration.probability[group, cell_of(score, calibration.edges)]
            if detections is not None and calibration.by_kind is not None:
                kind = detections.kind(species, detections.positions(rows), score)
                chance = calibration.by_kind(rows["block"].to_numpy(), kind)
            answer = known.get_indexer(pd.MultiIndex.from_frame(rows[["block", "start"]]))
            chance[answer >= 0] = is_yes[answer[answer >= 0]]
            table = rows[["file", "start", "end", "score"]].astype({"file": str}).assign(probability=chance)
            table.insert(0, "species", species)
            yield table
