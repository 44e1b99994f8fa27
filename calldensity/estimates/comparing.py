"""Differences and ratios between groups, draw by draw, so that their shared calibration cancels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.estimates.display import Printed, Printout, chance, figure, percent, spans
from calldensity.estimates.result import Estimate
from calldensity.review.evidence import member_of
from calldensity.review.options import Names
from calldensity.stats.intervals import check_level, equal_tailed, ratio_quantiles

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target

MAX_PAIRS = 25_000


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printed):
    """Pairs of an estimate's groups, which differ in `column` alone."""

    estimate: Estimate
    column: str
    group: Ints
    reference: Ints

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """A `difference` row (group - reference) and a `ratio` row (group / reference) for each pair.

        `p_greater` is the probability that the group's density is the higher. A ratio is infinite where the
        reference may hold no calls.
        """
        estimate = self.estimate
        level = estimate.level if level is None else level
        check_level(level)
        pairs = estimate.keys.take(self.group).reset_index(drop=True)
        pairs["reference"] = estimate.keys[self.column].take(self.reference).reset_index(drop=True)
        parts = []
        for species, fit in estimate.fits.items():
            top, bottom = fit.draws[:, self.group], fit.draws[:, self.reference]
            gap = top - bottom
            middle = np.median(gap, axis=0)
            terms = {"difference": (middle, *equal_tailed(gap, middle, level))}
            terms["ratio"] = ratio_quantiles(top, bottom, level)
            recorded = np.where(np.isnan(middle), np.nan, 0)
            rows = [
                pairs.assign(
                    term=term,
                    method=estimate.question.method,
                    estimate=point + recorded,
                    std_error=gap.std(axis=0) if term == "difference" else np.nan,
                    conf_low=low + recorded,
                    conf_high=high + recorded,
                    conf_level=level,
                    p_greater=(gap > 0).mean(axis=0) + recorded,
                )
                for term, (point, low, high) in terms.items()
            ]
            parts.append(pd.concat(rows).sort_index(kind="stable"))
            parts[-1].insert(0, "species", species)
        return pd.concat(parts, ignore_index=True)

    def plot(
        self,
        term: Literal["difference", "ratio"] = "difference",
        *,
        species: Names = None,
        ax: "Target" = None,
    ) -> "Drawn":
        """Draw each pair's interval. The options and the result are those of `Estimate.plot`."""
        from calldensity.views.plots.comparisons import plot_comparison

        return plot_comparison(self, term, species, ax)

    def printout(self) -> Printout:
        tidy, estimate = self.tidy(), self.estimate
        gaps, ratios = (tidy[tidy["term"] == term] for term in ("difference", "ratio"))
        table = gaps[["species"] * (len(estimate.fits) > 1) + [*estimate.by, "reference"]].copy()
        for name, rows in (("difference", gaps), ("ratio", ratios)):
            table[name] = list(map(figure, rows["estimate"]))
            table[f"its {percent(estimate.level)} interval" + " " * (name == "ratio")] = spans(
                rows["conf_low"], rows["conf_high"]
            )
        table["P(greater)"] = [chance(min(p, 0.999)) for p in gaps["p_greater"]]
        notes = ["Each interval is for one pair, and compares these recordings only."]
        if self._spans_sites():
            notes.append(
                f"Some groups span several sites. To claim an effect of {self.column} in general, "
                f'treat sites as replicates: calldensity.bayes.fit(review, "~ {self.column} + (1 | site)").'
            )
        if not estimate.question.modelled and estimate.question.method != "beta":
            notes.append(
                "This method's intervals are blind to shifts between groups. Use the default method."
            )
        return Printout(f"Call density compared by {self.column}", table, notes)

    def _spans_sites(self) -> bool:
        review = self.estimate.review
        if review is None or "site" not in review.blocks or "site" in self.estimate.by:
            return False
        return len(member_of(review.groups((*self.estimate.by, "site")))) > len(self.estimate.keys)


def compare(estimate: Estimate, column: str | None = None, *, reference: object = None) -> Comparison:
    """Compare the groups of an estimate.

    Parameters
    ----------
    estimate
        From `estimate(review, by=...)`.
    column
        The `by` column whose levels are compared, within each group of the others. It can be left out
        when there is one.
    reference
        Compare every level with this one. By default, all pairs.
    """
    if not isinstance(estimate, Estimate) or not estimate.by:
        raise ValueError("compare takes an estimate of groups, such as estimate(review, by='site').")
    column = estimate.by[0] if column is None and len(estimate.by) == 1 else column
    if column not in estimate.by:
        raise ValueError(f"Name the column to compare, one of {list(estimate.by)}; got {column!r}.")
    assert column is not None
    if clash := {"reference", "p_greater"} & set(estimate.by):
        raise ValueError(f"{clash.pop()!r} is a column of a comparison too. Rename the covariate.")
    others = [name for name in estimate.by if name != column]
    keys = estimate.keys
    within = (
        keys.groupby(others, dropna=False).ngroup().to_numpy() if others else np.zeros(len(keys), np.int64)
    )
    rows = pd.DataFrame({"within": within, "row": np.arange(len(keys))})
    if reference is None:
        sizes = np.bincount(within)
        if (count := int(sizes @ (sizes - 1)) // 2) > MAX_PAIRS:
            raise ValueError(f"{count:,} pairs are more than {MAX_PAIRS:,}. Name a reference= level.")
        pairs = rows.merge(rows, on="within").query("row_x > row_y")
    else:
        is_reference = ((keys[column] == reference) | (keys[column].astype(str) == str(reference))).to_numpy()
        if not is_reference.any():
            levels = keys[column].astype(str).unique()[:8].tolist()
            raise ValueError(f"{reference!r} is not a level of {column}. They begin: {levels}.")
        pairs = rows[~is_reference].merge(rows[is_reference], on="within")
    if pairs.empty:
        raise ValueError(f"There is nothing to compare: no two groups differ in {column} alone.")
    return Comparison(estimate, column, pairs["row_x"].to_numpy(), pairs["row_y"].to_numpy())
