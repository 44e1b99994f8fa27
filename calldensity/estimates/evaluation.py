"""Average precision, ROC-AUC and precision-recall curves, straight from labelled windows."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from calldensity.choices import Names, as_names, check_level
from calldensity.display import Plotted, Printout, bracketed, plural
from calldensity.review.answering import answered_part
from calldensity.review.labels import MEANINGS
from calldensity.review.options import species_in
from calldensity.review.review import Review
from calldensity.review.sheets import word_of
from calldensity.scores import folded
from calldensity.stats.ranking import Ranking
from calldensity.tables import as_text, name_rows, read_table, to_numbers

# Allen et al. gave no figures for a site with fewer.
_FEW_CALLS = 20
_FIGURES = ("average_precision", "roc_auc", "prevalence")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Plotted):
    """How well scores separate labelled calls from the rest, for each species and group."""

    labelled: pd.DataFrame
    keys: tuple[str, ...]
    unsure: int
    caution: str = ""

    def tidy(self, level: float = 0.9) -> pd.DataFrame:
        """One row a group. `prevalence` is the average precision that random scores would get.

        Parameters
        ----------
        level
            Another probability for the intervals.

        Returns
        -------
        DataFrame
            Each figure has `_low` and `_high` ends, for all the windows that the labelled ones were drawn
            from.
        """
        check_level(level)

        def columns(ranking: Ranking, rows: pd.DataFrame) -> dict[str, Any]:
            squares = Ranking.of(
                rows["score"].to_numpy(), rows["call"].to_numpy(), rows["weight"].to_numpy() ** 2
            )
            ends = ranking.intervals(squares, level, np.random.default_rng(0)).T.ravel()
            return {
                "average_precision": [ranking.average_precision],
                "roc_auc": ranking.roc_auc,
                "prevalence": ranking.precision[-1],
                "yes": rows["call"].sum(),
                "no": (~rows["call"]).sum(),
                **dict(zip((f"{n}_{end}" for n in _FIGURES for end in ("low", "high")), ends, strict=True)),
                "conf_level": level,
            }

        return self._table(columns)

    def curve(self) -> pd.DataFrame:
        """The `precision` and `recall` of keeping all that reach each distinct `score`.

        Returns
        -------
        DataFrame
            A row for each species, group and score.
        """
        return self._table(lambda r, _: {"score": r.scores, "precision": r.precision, "recall": r.recall})

    def thresholds(self, precision: float = 0.9) -> pd.DataFrame:
        """Each group's lowest `threshold` above which the labelled windows have that precision, or NaN.

        Parameters
        ----------
        precision
            The wanted share of detections that hold a call.

        Returns
        -------
        DataFrame
            A row for each species and group.
        """
        if not 0 < precision <= 1:
            raise ValueError(f"precision must lie between 0 and 1, such as 0.9; got {precision!r}.")
        names = ("threshold", "precision", "recall")
        return self._table(lambda r, _: {n: [v] for n, v in zip(names, r.cut(precision), strict=True)})

    def printout(self) -> Printout:
        tidy = self.tidy().round(dict.fromkeys(_FIGURES, 12))
        table = tidy[[*self.keys, *_FIGURES, "yes", "no"]].assign(**{n: bracketed(tidy, n) for n in _FIGURES})
        notes = ["Brackets are 90% intervals, for all the windows that the labelled ones were drawn from."]
        if few := int((table["yes"] < _FEW_CALLS).sum()):
            notes.append(f"With under {_FEW_CALLS} calls the figures are unreliable ({plural(few, 'row')}).")
        if self.unsure:
            notes.append(f"Left out as unsure: {plural(self.unsure, 'window')}.")
        notes += [self.caution] * bool(self.caution)
        return Printout("Scores against labels", table, notes)

    def _table(self, columns: Callable[[Ranking, pd.DataFrame], dict[str, Any]]) -> pd.DataFrame:
        parts, keys = [], list(self.keys)
        for values, rows in self.labelled.groupby(keys, observed=True) if keys else [((), self.labelled)]:
            ranking = Ranking.of(*(rows[name].to_numpy() for name in ("score", "call", "weight")))
            parts.append(pd.DataFrame(dict(zip(keys, values, strict=True)) | columns(ranking, rows)))
        return pd.concat(parts, ignore_index=True)


def evaluate(labelled: Review | pd.DataFrame | str | PathLike[str], *, by: Names = None) -> Evaluation:
    """Judge scores against labels, as Allen et al. 2021 did.

    Parameters
    ----------
    labelled
        A table with `score` and `label` (yes, no, unsure or blank), taken to be a random sample unless it
        has a `weight` column. Or a review, whose randomly drawn clips are weighted by the windows that each
        stands for, since a review favours high scores.
    by
        Columns to split by, such as "site". Species are always kept apart.

    Returns
    -------
    Evaluation
        Average precision and ROC-AUC with intervals, and the precision-recall curve.

    Examples
    --------
    >>> table = pd.DataFrame({"score": [0, 0, 0, 0.5], "label": ["no", "no", "yes", "yes"]})
    >>> evaluate(table).tidy().loc[0, ["average_precision", "roc_auc"]].tolist()
    [0.75, 0.75]
    """
    names = tuple(name for name in as_names(by) if name != "species")
    if clash := set(names) & {"score", "label", "call", "weight"}:
        raise ValueError(f"Cannot evaluate by {clash.pop()!r}. Choose another column, or rename it.")
    rows = _from_review(labelled, names) if isinstance(labelled, Review) else _from_table(labelled, names)
    decided = rows[rows["label"].isin(["yes", "no"])]
    caution = labelled.why_few_random() if isinstance(labelled, Review) else ""
    if decided.empty:
        raise ValueError(f"No window is labelled yes or no yet.{caution}")
    keys = ("species", *names) if "species" in rows else names
    unsure = int((rows["label"] == "unsure").sum())
    return Evaluation(decided.assign(call=decided["label"] == "yes"), keys, unsure, caution.strip())


def _from_review(review: Review, by: tuple[str, ...]) -> pd.DataFrame:
    groups, parts = review.groups(by), []
    for species in species_in(review, None):
        if ((clips := review.clips_of(species))["label"] != "").any():
            sample = answered_part(review, species)
            sample.check_reached("evaluate")
            parts.append(clips.assign(weight=sample.weights()).query("weight > 0"))
    if not parts:
        raise ValueError("No clip has been answered yet. Fill in the sheet first.")
    clips = pd.concat(parts, ignore_index=True)
    keys = groups.keys.take(groups.codes[clips["block"].to_numpy()]).reset_index(drop=True)
    # An unlisted window scored below every listed one.
    scores = clips["score"].fillna(-np.inf)
    return clips[["species", "label", "weight"]].join(keys).assign(score=scores)


def _from_table(table: pd.DataFrame | str | PathLike[str], by: tuple[str, ...]) -> pd.DataFrame:
    source = "The table" if isinstance(table, pd.DataFrame) else str(table)
    if not isinstance(table, pd.DataFrame):
        table = read_table(table, expect=["score", "label", "species", "weight", *by])
    if missing := [name for name in ("score", "label", *by) if name not in table]:
        raise ValueError(f"{source} has no column {missing[0]!r}. It has {', '.join(map(str, table))}.")
    if "inclusion" in table and "weight" not in table:
        raise ValueError(
            f"{source} holds a review's clips, which favour high scores. Pass the review itself."
        )
    words = as_text(table["label"]).map(word_of)
    _refuse(source, ~words.isin(MEANINGS), "label must be yes, no, unsure or blank")
    labels = words.map(MEANINGS)
    table = table.assign(label=labels)[labels.notna()]
    rows = table[[name for name in ("species", *by) if name in table]]
    for name, column in rows.items():
        _refuse(source, column.isna() | (column.astype(str) == ""), f"{name} is missing")
        spellings = column.astype(str).drop_duplicates()
        plain = spellings.map(folded)
        _refuse(source, plain.duplicated(keep=False), f"one {name} has several spellings; make them the same")
    weight = to_numbers(table["weight"], source=source) if "weight" in table else 1.0
    rows = rows.assign(label=table["label"], score=to_numbers(table["score"], source=source), weight=weight)
    _refuse(source, rows["score"].isna(), "score is missing")
    _refuse(source, ~rows["weight"].between(0, np.inf, "neither"), "weight must be above 0")
    return rows


def _refuse(source: str, bad: "pd.Series[bool]", problem: str) -> None:
    if bad.any():
        raise ValueError(f"{source}, {name_rows(bad.index[bad])}: {problem}.")
