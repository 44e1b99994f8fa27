"""Differences and ratios between groups, or between separate estimates, draw by draw."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.arrays import Floats, Ints
from calldensity.choices import Names, check_level
from calldensity.display import Printed, Printout, chance, figure, group_names, percent, some_of, spans
from calldensity.estimates.community import Richness
from calldensity.estimates.fits import Fit
from calldensity.estimates.result import Estimate
from calldensity.stats.draws import equal_tailed, ratio_quantiles

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target

MAX_PAIRS = 25_000
_DENSITY, _RICHNESS = "call density", "species richness"
# Effort is unlike if over this share of it would have to move to other hours, or all of it by so many days.
_OTHER_HOURS, _OTHER_DAYS = 0.2, 7


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printed):
    """Pairs of an estimate's groups, which differ in `column` alone.

    Separate estimates, the `parts`, are stacked into one whose last `by` column tells them apart.
    `unlike` then says of each pair how its recordings differ, if they do. Where richness is compared, it
    stands in the estimate as its one species.
    """

    estimate: Estimate
    column: str
    group: Ints
    reference: Ints
    parts: Mapping[str, Estimate] = field(default_factory=dict)
    unlike: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    quantity: str = _DENSITY

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """A `difference` row (group - reference) and a `ratio` row (group / reference) for each pair.

        Where one side may hold no calls, a ratio reaches 0 or infinity, and the interval's other end holds
        also if the species is there.

        Parameters
        ----------
        level
            Another probability for the intervals.

        Returns
        -------
        DataFrame
            `p_greater` is the probability that the group's density is the higher. For separate estimates,
            `unlike` names any difference in the hours or dates recorded, which may be all that a pair shows.
        """
        estimate = self.estimate
        level = estimate.level if level is None else level
        check_level(level)
        pairs = estimate.keys.take(self.group).reset_index(drop=True)
        pairs["reference"] = estimate.keys[self.column].take(self.reference).reset_index(drop=True)
        parts, unlike = [], {"unlike": list(self.unlike)} if self.parts else {}
        for species, fit in estimate.fits.items():
            top, bottom = fit.draws[:, self.group], fit.draws[:, self.reference]
            present, gap = _if_present(fit, level), top - bottom
            sides = (top, bottom), (top, present[:, self.reference]), (present[:, self.group], bottom)
            # Sorting first is quicker than the selection that quantiles of unsorted draws take.
            middle = np.median(np.sort(gap, axis=0), axis=0)
            gaps = [(middle, *equal_tailed(np.sort(a - b, axis=0), middle, level)) for a, b in sides]
            ratios = [ratio_quantiles(own, other, level) for own, other in sides]
            recorded = 0 * (middle + fit.density[self.group] + fit.density[self.reference])
            rows = [
                pairs.assign(
                    term=term,
                    method=estimate.question.method,
                    estimate=usual[0] + recorded,
                    std_error=gap.std(axis=0) + recorded if term == "difference" else np.nan,
                    conf_low=lowest[1] + recorded,
                    conf_high=highest[2] + recorded,
                    conf_level=level,
                    p_greater=(gap > 0).mean(axis=0) + recorded,
                    **unlike,
                )
                for term, (usual, lowest, highest) in (("difference", gaps), ("ratio", ratios))
            ]
            parts.append(pd.concat(rows).sort_index(kind="stable"))
            parts[-1].insert(0, "species", species)
        return pd.concat(parts, ignore_index=True)

    def classifiers(self) -> pd.DataFrame:
        """For estimates of the same audio under different scores: which classifier ranks the calls better.

        Returns
        -------
        DataFrame
            A `roc_auc` row for each species and pair of estimates, over all groups. `estimate` is the `value`
            less the `reference_value`, and `p_greater` the chance that it is positive. Estimates that share
            answers err alike, so the interval is on the wide side.
        """
        if not _same_audio(self.parts):
            raise ValueError(
                "Classifiers are compared on the same recordings and windows: estimate from "
                f"{call('adopt_labels', 'new_scores', 'review')}, then compare that estimate with the old "
                "one."
            )
        names, level, rows = self.estimate.keys[self.column].to_numpy(), self.estimate.level, []
        for species in self.estimate.fits:
            aucs = {name: _auc_draws(part, species, k) for k, (name, part) in enumerate(self.parts.items())}
            for name, reference in dict.fromkeys(zip(names[self.group], names[self.reference], strict=True)):
                draws, other, numbers = aucs[name], aucs[reference], np.full(6, np.nan)
                if len(gap := draws[: len(other)] - other[: len(draws)]):
                    ends = np.quantile(gap, [0.5, (1 - level) / 2, (1 + level) / 2])
                    numbers = np.array([np.median(draws), np.median(other), *ends, (gap > 0).mean()])
                rows.append((species, name, reference, "roc_auc", *numbers))
        columns = ["species", self.column, "reference", "term", "value", "reference_value", "estimate"]
        table = pd.DataFrame(rows, columns=[*columns, "conf_low", "conf_high", "p_greater"])
        table.insert(len(table.columns) - 1, "conf_level", level)
        return table

    def plot(
        self,
        term: Literal["difference", "ratio"] = "difference",
        *,
        species: Names = None,
        ax: "Target" = None,
    ) -> "Drawn":
        """Draw each pair's interval.

        Parameters
        ----------
        term
            "difference" or "ratio".
        species, ax
            As in `Estimate.plot`.

        Returns
        -------
        Axes
            Or an array of them.
        """
        from calldensity.views.plots.estimates import plot_comparison

        return plot_comparison(self, term, species, ax)

    def printout(self) -> Printout:
        estimate, interval = self.estimate, f"{percent(self.estimate.level)} interval"
        modelled = all(part.question.modelled for part in self.parts.values())
        if self.quantity == _DENSITY and modelled and _share_answers(self.parts):
            return self._classifier_printout(interval)
        gaps, ratios = (rows for _, rows in self.tidy().groupby("term"))
        table = gaps[["species"] * (len(estimate.fits) > 1) + [*estimate.by, "reference"]].copy()
        table["difference"] = gaps["estimate"].map(figure)
        table[f"its {interval}"] = spans(gaps["conf_low"], gaps["conf_high"])
        table["ratio"] = [figure(ratio) if 0 < ratio < np.inf else "" for ratio in ratios["estimate"]]
        table[f"its {interval} "] = list(map(_ratio_span, ratios["conf_low"], ratios["conf_high"]))
        table["P(greater)"] = gaps["p_greater"].clip(upper=0.999).map(chance)
        if any(self.unlike):
            table["not comparable in"] = gaps["unlike"]
        notes = [
            *self.cautions,
            "Each interval is for one pair, and compares these recordings only. More listening could "
            "remove all of its width.",
        ]
        if ratios["estimate"].isin([0, np.inf]).any():
            notes.append("Where one side probably holds no call, only a bound on the ratio is known.")
        review, by = estimate.review, estimate.by
        if review and "site" in review.blocks and len(review.groups((*by, "site")).keys) > len(estimate.keys):
            remedy = f"{call('calldensity.bayes.fit', 'review')}, with ~ {self.column} + (1 | site)"
            notes.append(
                f"Some groups span several sites. To claim an effect of {self.column} in general, treat "
                f"sites as replicates: {remedy if self.quantity == _DENSITY else call('pool_fits')}."
            )
        if not estimate.question.modelled and estimate.question.method != "beta":
            notes.append(
                "This method's intervals are blind to shifts between groups. Use the default method."
            )
        return Printout(f"{self.quantity.capitalize()} compared by {self.column}", table, notes)

    def _classifier_printout(self, interval: str) -> Printout:
        rows = self.classifiers()
        table, shown = rows[["species", self.column, "reference"]].copy(), rows.round(3)
        columns = ["value", "reference_value", "estimate"]
        table[["ROC-AUC", "reference's", "gain"]] = shown[columns].map(figure)
        table[interval] = spans(shown["conf_low"], shown["conf_high"])
        table["P(better)"] = rows["p_greater"].clip(upper=0.999).map(chance)
        note = (
            "These estimates are of the same audio, so their densities differ by error alone. The ROC-AUC "
            f"counts unlisted windows as tied, so a lower cut-off raises it. {call('classifiers')} gives "
            "this table."
        )
        return Printout("Classifiers compared", table, [note])


def _if_present(fit: Fit, level: float) -> Floats:
    """The draws or, for a group whose interval starts at zero, those given that it has any call."""
    if fit.if_present is None:
        return fit.draws
    ordered = np.sort(fit.if_present, axis=0)[::-1]
    rank = np.random.default_rng(0).integers((ordered > 0).sum(axis=0).clip(min=1), size=fit.draws.shape)
    doubted = (fit.draws == 0) & (fit.interval(level)[0] == 0)
    return np.where(doubted, np.take_along_axis(ordered, rank, axis=0), fit.draws)


def _ratio_span(low: float, high: float) -> str:
    """
    >>> _ratio_span(0.5, 2), _ratio_span(0, 0.04), _ratio_span(25, np.inf), _ratio_span(0, np.inf)
    ('0.5 to 2', 'at most 0.04', 'at least 25', 'unknown')
    """
    if np.isnan(low) or (low == 0 and high == np.inf):
        return "unknown"
    if high == 0 or low == np.inf:  # as when every window of one side was heard
        return "no call on one side"
    if low == 0 or high == np.inf:
        return f"at least {figure(low)}" if low else f"at most {figure(high)}"
    return f"{figure(low)} to {figure(high)}"


def _same_audio(parts: Mapping[str, Estimate]) -> bool:
    reviews = [part.review for part in parts.values() if part.review is not None]
    if not reviews or len(reviews) < len(parts):
        return False
    files = {frozenset(PureWindowsPath(f).stem for f in review.blocks["file"].unique()) for review in reviews}
    seconds = [next(iter(review.censuses.values())).windows.sum() * review.step for review in reviews]
    return len(files) == 1 and not np.ptp(seconds) > 0.05 * np.max(seconds)


def _share_answers(parts: Mapping[str, Estimate]) -> bool:
    """Recorders repeat their file names, so names alone do not make two surveys the same audio."""
    clips = (part.review.drawn[["file", "start"]].to_numpy() for part in parts.values() if part.review)
    heard = [{(PureWindowsPath(file).stem, start) for file, start in own} for own in clips]
    return _same_audio(parts) and 2 * len(set.intersection(*heard)) > min(map(len, heard))


def _auc_draws(estimate: Estimate, species: str, stream: int) -> Floats:
    """Draws of the whole study's ROC-AUC, in an order of their own; none if it is unknown."""
    draws = estimate.fits[species].auc_draws
    return np.random.default_rng(stream).permutation(draws[np.isfinite(draws)])


def compare(
    estimate: Estimate | Richness | Mapping[str, Estimate] | Mapping[str, Richness],
    column: str | None = None,
    *,
    reference: object = None,
) -> Comparison:
    """Compare the groups of an estimate, or separate estimates group by group.

    Parameters
    ----------
    estimate
        From `estimate(review, by=...)` or `richness`. Or several by name, with the same `by`, as in
        ``{"2023": fit, "2024": other}``. Different window lengths are refused, and groups that were recorded
        at other hours or dates are marked.
    column
        The `by` column whose levels are compared, within each group of the others. It can be left out
        when there is one. For separate estimates, what to call their names: "survey" unless told.
    reference
        Compare every level with this one. By default, all pairs.

    Returns
    -------
    Comparison
        The difference and the ratio of each pair, with intervals.
    """
    if isinstance(estimate, Richness):
        return replace(compare(_as_estimate(estimate), column, reference=reference), quantity=_RICHNESS)
    if isinstance(estimate, Mapping):
        lists = {frozenset(r.estimate.fits) if isinstance(r, Richness) else None for r in estimate.values()}
        if len(lists) > 1:
            raise ValueError("Richness can be compared only with the richness of the same list of species.")
        parts = {str(n): _as_estimate(r) if isinstance(r, Richness) else r for n, r in estimate.items()}
        comparison = _compare_separate(parts, column, reference)
        return replace(comparison, quantity=_RICHNESS) if any(lists) else comparison
    if not isinstance(estimate, Estimate) or not estimate.by:
        raise ValueError(
            f"compare takes an estimate of groups, as with {option(by='site')}, or several by name."
        )
    column = estimate.by[0] if column is None and len(estimate.by) == 1 else column
    if column not in estimate.by:
        raise ValueError(f"Name the column to compare, one of {list(estimate.by)}; got {column!r}.")
    assert column is not None
    if clash := {"reference", "p_greater"} & set(estimate.by):
        raise ValueError(f"{clash.pop()!r} is a column of a comparison too. Rename the covariate.")
    keys = estimate.keys
    within = keys.assign(**{column: 0}).groupby(list(keys), dropna=False, observed=True).ngroup()
    rows = pd.DataFrame({"within": within.to_numpy(), "row": np.arange(len(keys))})
    if reference is None:
        sizes = np.bincount(within)
        if (count := int(sizes @ (sizes - 1)) // 2) > MAX_PAIRS:
            raise ValueError(
                f"{count:,} pairs are more than {MAX_PAIRS:,}. Name a level with {option('reference')}."
            )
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


def _as_estimate(richness: Richness) -> Estimate:
    estimate, draws = richness.estimate, richness.draws
    fit = replace(
        next(iter(estimate.fits.values())), density=draws.mean(axis=0), draws=draws, if_present=None
    )
    question = replace(estimate.question, by=richness.by)
    return replace(estimate, question=question, keys=richness.keys, fits={"all": fit}, tallies={})


def _compare_separate(parts: Mapping[str, Estimate], column: str | None, reference: object) -> Comparison:
    if len(parts) < 2 or not all(isinstance(part, Estimate) for part in parts.values()):
        raise ValueError("Give two or more estimates by name, such as one for each year.")
    first, column = next(iter(parts.values())), column or "survey"
    _check_alike(parts)
    if column in first.by:
        raise ValueError(
            f"{column!r} is a `by` column. Call the estimates something else, with {option('column')}."
        )
    species = [name for name in first.fits if all(name in part.fits for part in parts.values())]
    if not species:
        held = "; ".join(f"{name} has {some_of(list(part.fits))}" for name, part in parts.items())
        raise ValueError(f"These estimates share no species: {held}.")
    keys = pd.concat([part.keys.assign(**{column: name}) for name, part in parts.items()], ignore_index=True)
    keys = keys[[*first.by, column]]
    for name in first.by:  # a site may have been read as 7 in one year and as "7" in the next
        keys[name] = keys[name].astype(str) if keys[name].dtype == object else keys[name]
    shared = keys.duplicated(list(first.by), keep=False) if first.by else pd.Series(True, keys.index)
    if not shared.any():
        raise ValueError(
            f"These estimates share no {' and '.join(first.by)}. Dates, weeks and months carry their year, "
            f"so for those add a column of your own with {call('with_covariates')}, or estimate the whole "
            "study."
        )
    methods = dict.fromkeys(part.question.method for part in parts.values())
    question = replace(first.question, by=(*first.by, column))
    fits = {name: _side_by_side([part.fits[name] for part in parts.values()]) for name in species}
    stacked = replace(first, question=question, keys=keys, fits=fits, tallies={}, review=None)
    comparison = compare(stacked, column, reference=reference)

    unlike, cautions = _unlike(parts, comparison), []
    if unlike is None:
        cautions.append(
            "Not all recording times are known, so check yourself that the hours and dates are alike."
        )
    elif any(unlike):
        cautions.append(
            "Some pairs are not comparable: they were recorded at other hours, or dates of the year, and "
            "calling changes with both. Keep what they share with "
            f"{call('scores.filter', hours=..., dates=...)}, carry the answers over with "
            f"{call('adopt_labels', 'filtered_scores', 'review')}, and estimate again."
        )
    left = dict.fromkeys(name for part in parts.values() for name in part.fits if name not in species)
    alone = group_names(keys.loc[~shared, list(first.by)])
    if left or alone:
        cautions.append(f"Left out, as not in every estimate: {some_of([*left, *alone])}.")
    if "site" not in first.by and len({_sites(part) for part in parts.values()}) > 1:
        cautions.append(
            "These estimates cover different sites, so they may differ for that alone. Estimate by site."
        )
    if len(methods) > 1:
        cautions.append(f"These estimates come from different methods: {', '.join(methods)}.")
    unlike = unlike or [""] * len(comparison.group)
    return replace(comparison, parts=parts, unlike=tuple(unlike), cautions=tuple(cautions))


def _check_alike(parts: Mapping[str, Estimate]) -> None:
    def each(values: Mapping[str, object]) -> str:
        return "; ".join(f"{name}: {value}" for name, value in values.items())

    windows = {n: p.review.window for n, p in parts.items() if p.review and np.isfinite(p.review.window)}
    if windows and np.ptp(list(windows.values())) > 0.001 * max(windows.values()):
        raise ValueError(
            f"Densities at different window lengths are not comparable ({each(windows)} s), since a longer "
            "window holds a call more often. Score both with the same window."
        )
    for asked in ("by", "average_over"):
        columns = {name: sorted(getattr(part.question, asked)) for name, part in parts.items()}
        if len(set(map(tuple, columns.values()))) > 1:
            raise ValueError(f"Estimate them all with the same {option(asked)} ({each(columns)}).")


def _side_by_side(fits: list[Fit]) -> Fit:
    # Two fits with one seed draw alike, which would pass for a shared error and narrow their difference.
    count = min(len(fit.draws) for fit in fits)
    rows = [np.random.default_rng(k).permutation(len(fit.draws))[:count] for k, fit in enumerate(fits)]
    draws = np.hstack([fit.draws[own] for fit, own in zip(fits, rows, strict=True)])
    present = [
        (f.draws if f.if_present is None else f.if_present)[own] for f, own in zip(fits, rows, strict=True)
    ]
    density = np.concatenate([fit.density for fit in fits])
    return replace(fits[0], density=density, draws=draws, if_present=np.hstack(present, dtype=np.float32))


def _sites(estimate: Estimate) -> frozenset[str]:
    review = estimate.review
    if review is None or "site" not in review.blocks:
        return frozenset()
    return frozenset(map(str, review.blocks["site"].unique()))


def _unlike(parts: Mapping[str, Estimate], comparison: Comparison) -> list[str] | None:
    """How each pair's effort differs by the clock and the calendar, or None if the times are not known."""
    by_hour, by_day = [], []
    for part in parts.values():
        review = part.review
        if review is None or "time" not in review.blocks or review.blocks["time"].isna().any():
            return None
        time, windows = review.blocks["time"].dt, next(iter(review.censuses.values())).windows
        group, groups = review.groups(part.by).codes, len(part.keys)
        share = windows / np.bincount(group, windows, groups).clip(min=1)[group]
        by_hour.append(np.bincount(group * 24 + time.hour, share, groups * 24).reshape(groups, -1))
        by_day.append(
            np.bincount(group * 366 + time.day_of_year - 1, share, groups * 366).reshape(groups, -1)
        )
    hours, days = (a[comparison.group] - a[comparison.reference] for a in map(np.vstack, (by_hour, by_day)))
    # The earth mover's distance round the year: the days by which the effort would have to move, on average.
    ahead = days.cumsum(axis=1)
    moved = np.abs(ahead - np.median(ahead, axis=1, keepdims=True)).sum(axis=1)
    differs = zip(np.abs(hours).sum(axis=1) / 2 > _OTHER_HOURS, moved > _OTHER_DAYS, strict=True)
    return [" and ".join(["hours"] * int(hour) + ["dates"] * int(day)) for hour, day in differs]
