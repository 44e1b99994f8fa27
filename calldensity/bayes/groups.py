"""The model's groups of recordings, and the random terms that vary between them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.bayes.formula import Design, Formula
from calldensity.estimates.answering import split_by_file, uneven_columns, uneven_within
from calldensity.review.review import Review
from calldensity.review.sample import Sample
from calldensity.scores import Groups, group_blocks
from calldensity.scores.groups import column_of

MOST_GROUPS = 5000
MOST_CROSSED_LEVELS = 600
RESIDUAL = "residual"


@dataclass(frozen=True, eq=False)
class Term:
    """A random intercept: its name, its levels' names, and the level of each group."""

    name: str
    levels: tuple[str, ...]
    level: Ints


@dataclass(frozen=True, eq=False)
class Grouping:
    """`added` names the columns that got a random intercept although the formula left them out."""

    groups: Groups
    design: Design
    terms: tuple[Term, ...]
    added: tuple[str, ...]
    uneven: tuple[str, ...]

    @classmethod
    def of(cls, sample: Sample, formula: Formula) -> "Grouping":
        """Cross the formula's columns with those that the answers cannot be pooled over."""
        review = sample.review
        for name in formula.columns:
            _check_known(review, name)
        uneven = uneven_columns(sample, formula.columns)
        # Windows of one site are no replicates of a treatment, whether or not the formula says so.
        sites = ["site"] if formula.covariates and "site" in review.blocks else []
        columns = sample.with_design([*formula.columns, *uneven, *sites])
        groups = review.groups(columns)
        if uneven_within(sample, groups):
            groups, uneven = split_by_file(sample, groups), [*uneven, "file name"]
        _check_size(groups.keys)
        design = Design(formula, groups.keys)
        design.check_estimable()

        terms: list[Term] = []
        for names in formula.random:
            term = _term(groups.keys, names)
            if len(term.levels) < 2:
                raise ValueError(f"Every recording has the same {term.name}: take (1 | {term.name}) out.")
            terms += [term] * _is_new(term, terms)
        added = []
        for name in columns:
            term = _term(groups.keys, (name,))
            if name not in formula.columns and len(term.levels) > 1 and _is_new(term, terms):
                terms.append(term)
                added.append(name)
        count = len(groups.keys)
        residual = Term(RESIDUAL, tuple(map(str, range(count))), np.arange(count))
        if count > len(design.terms) and _is_new(residual, terms):
            terms.append(residual)
        _check_levels(terms)
        return cls(groups, design, tuple(terms), tuple(added), tuple(uneven))


def with_day_of_year(review: Review, formula: Formula) -> Review:
    """A season needs a number for its spline, and `date` is none."""
    if "day_of_year" not in formula.columns or "day_of_year" in review.blocks:
        return review
    blocks = review.blocks.assign(
        day_of_year=column_of(review.blocks, "date").dt.day_of_year.astype(np.int64)
    )
    return replace(review, blocks=blocks, _groups={})


def level_names(table: pd.DataFrame) -> list[str]:
    """Each row's values, joined as a nested term's columns are."""
    return [":".join(row) for row in table.astype(str).to_numpy().tolist()]


def _term(keys: pd.DataFrame, names: tuple[str, ...]) -> Term:
    levels = group_blocks(
        keys.set_axis([f"_{name}" for name in keys], axis=1), [f"_{name}" for name in names]
    )
    return Term(":".join(names), tuple(level_names(levels.keys)), levels.codes)


def _is_new(term: Term, terms: list[Term]) -> bool:
    """Whether no earlier term divides the groups in the same way."""
    return not any(
        len(term.levels) == len(other.levels) == len(set(zip(term.level, other.level, strict=True)))
        for other in terms
    )


def _check_known(review: Review, name: str) -> None:
    try:
        column_of(review.blocks, name)
    except ValueError as error:
        season = " For a season, there is also day_of_year." if "time" in review.blocks else ""
        raise ValueError(f"In the formula: {error}{season} Add columns with with_covariates.") from error


def _check_size(keys: pd.DataFrame) -> None:
    if len(keys) > MOST_GROUPS:
        sizes = ", ".join(f"{name} has {column.nunique():,}" for name, column in keys.items())
        raise ValueError(
            f"The formula makes {len(keys):,} groups of recordings, and the limit is {MOST_GROUPS:,}. "
            f"Each distinct value makes groups of its own ({sizes}). Round a continuous covariate, "
            "or use a longer period, such as week for date."
        )


def _check_levels(terms: list[Term]) -> None:
    """The cost of a step is linear in the levels of the largest term, and quadratic in those of the rest."""
    rest = sorted(terms, key=lambda term: len(term.levels))[:-1]
    if (levels := sum(len(term.levels) for term in rest)) > MOST_CROSSED_LEVELS:
        raise ValueError(
            f"The random intercepts {', '.join(term.name for term in rest)} have {levels:,} levels, and the "
            f"limit besides the largest term is {MOST_CROSSED_LEVELS}. Use coarser ones, such as weeks."
        )
