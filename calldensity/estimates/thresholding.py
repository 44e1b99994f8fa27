"""Precision and recall against score, from the same draws as the density."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.estimates.display import Printed, Printout, figure, percent, spans
from calldensity.estimates.fits import Calibration, keyed
from calldensity.estimates.result import Estimate
from calldensity.review.options import Names

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target


@dataclass(frozen=True, eq=False, repr=False)
class Thresholds(Printed):
    """Precision and recall of "score > threshold", and the threshold for a wanted precision."""

    estimate: Estimate
    precision: float
    _curve: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        """One row for each species, group and threshold.

        `detections` are the windows above it, and `p_reached` the probability that their precision is at
        least the wanted one. The first threshold lies just under the lowest listed score.
        """
        return self._curve.copy()

    def choose(self, *, assured: bool = False) -> pd.DataFrame:
        """Each group's lowest threshold whose estimated precision reaches the wanted one, or NaN.

        With `assured`, the low end of the precision's interval must reach it.
        """
        keys = ["species", *self.estimate.by]
        reached = self._curve[self._curve["precision_low" if assured else "precision"] >= self.precision]
        # A group with no listed window has no row in the curve.
        groups = pd.DataFrame({"species": list(self.estimate.fits)}).merge(self.estimate.keys, how="cross")
        return groups.merge(reached.drop_duplicates(keys), how="left", on=keys)

    def plot(
        self, against: Literal["score", "recall"] | None = None, *, species: Names = None, ax: "Target" = None
    ) -> "Drawn":
        """Draw both against the score, a panel a group, or all groups' precision against their recall.

        By default the first, up to 24 groups. The options and the result are those of `Estimate.plot`.
        """
        from calldensity.views.plots.thresholds import plot_thresholds

        return plot_thresholds(self, against, species, ax)

    def printout(self) -> Printout:
        chosen, estimate = self.choose(), self.estimate
        table = chosen[["species", *estimate.by]].copy()
        table["score above"] = ["none" if np.isnan(t) else f"{t:.6g}" for t in chosen["threshold"]]
        for name in ("precision", "recall"):
            ends = spans(chosen[f"{name}_low"], chosen[f"{name}_high"])
            table[name] = [
                f"{figure(p)} ({e})" if p == p else "" for p, e in zip(chosen[name], ends, strict=True)
            ]
        table["assured above"] = [
            "none" if np.isnan(t) else f"{t:.6g}" for t in self.choose(assured=True)["threshold"]
        ]
        notes = [
            f"Brackets are {percent(estimate.level)} intervals. At the assured threshold, the low end "
            f"reaches {self.precision:g} too. Recall counts the calls in unlisted windows as missed.",
            "A look-alike that scores as high as the calls can defeat both: hear some detections first.",
            "A count of detections is not a call density: its errors differ between sites and seasons.",
        ]
        return Printout(f"Thresholds for a precision of {self.precision:g}", table, notes)


def thresholds(estimate: Estimate, *, precision: float = 0.9) -> Thresholds:
    """Precision and recall at each score cell's edge, for the study or for each group of the estimate.

    Parameters
    ----------
    estimate
        From `estimate(review)` or `estimate(review, by=...)`, with the default method.
    precision
        The wanted share of detections that hold a call.
    """
    if not isinstance(estimate, Estimate):
        raise TypeError(
            f"thresholds takes an Estimate, not a {type(estimate).__name__}: call estimate first."
        )
    if not 0 < precision <= 1:
        raise ValueError(f"precision must lie between 0 and 1, such as 0.9; got {precision!r}.")
    parts = []
    for species in estimate.fits:
        calibration = estimate.calibration(species, "Choosing thresholds")
        for group in range(len(estimate.keys)):
            columns = _curve(calibration, group, precision, estimate.level)
            parts.append(
                keyed(species, estimate.keys.take([group]), {**columns, "conf_level": estimate.level})
            )
    return Thresholds(estimate, precision, pd.concat(parts, ignore_index=True))


def _curve(calibration: Calibration, group: int, wanted: float, level: float) -> dict[str, Floats]:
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
    return columns | {"p_reached": (precision >= wanted).mean(axis=0)}
