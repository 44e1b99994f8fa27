"""R-style formulas: their terms, the groups of recordings that they make, and the random terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import formulae
import numpy as np
import pandas as pd
from formulae.environment import Environment
from formulae.scanner import Scanner

from calldensity.advice import QuestionsError, call
from calldensity.arrays import Floats, Ints
from calldensity.display import group_names
from calldensity.review.review import Review
from calldensity.scores import group_blocks
from calldensity.scores.groups import column_of

_MATHS = {name: getattr(np, name) for name in ("abs", "cos", "exp", "log", "log10", "log1p", "sin", "sqrt")}
# A formula can come from a saved file, so it may call these and nothing else.
FUNCTIONS = ("C", "I", "T", "bs", "cc", "center", "cr", "poly", "scale", *_MATHS)
INTERCEPT = "Intercept"
_EXAMPLE = "'~ treatment + elevation + (1 | site)'"
_MOST_CHARACTERS, _MOST_COEFFICIENTS = 1000, 200


@dataclass(frozen=True)
class Formula:
    """A formula's parts: the fixed terms, the columns that terms use, and each random intercept's columns.

    `slopes` has each term whose effect varies, with the columns that it varies by. A trend's years are
    counted from `first_year`.
    """

    text: str
    fixed: str
    covariates: tuple[str, ...]
    random: tuple[tuple[str, ...], ...]
    slopes: tuple[tuple[str, tuple[str, ...]], ...]
    first_year: int = 0

    @classmethod
    def parse(cls, text: str, first_year: int = 0) -> "Formula":
        """
        >>> formula = Formula.parse("~ treatment * year + (1 | region/site)")
        >>> formula.covariates, formula.random
        (('treatment', 'year'), (('region',), ('region', 'site')))
        """
        if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
            raise ValueError(
                f"A formula is text of up to {_MOST_CHARACTERS:,} characters, such as {_EXAMPLE}."
            )
        response, _, terms = (part.strip() for part in text.rpartition("~"))
        if response not in ("", "density"):
            raise ValueError(
                f"The response is always call density: leave {response!r} out, as in {_EXAMPLE}."
            )
        try:
            tokens = Scanner(terms).scan()
            model = formulae.model_description(terms)
            common, grouped = model.common_terms, model.group_terms
        except Exception as error:  # the parser's errors share no other base
            raise ValueError(
                f"Cannot read the formula {text!r} ({error}). Write it like {_EXAMPLE}."
            ) from error
        for token, following in pairwise(tokens):
            named = token.kind in ("IDENTIFIER", "BQNAME")
            if named and following.kind == "LEFT_PAREN" and token.lexeme not in FUNCTIONS:
                raise ValueError(
                    f"A formula cannot use {token.lexeme}(). It can use: {', '.join(FUNCTIONS)}."
                )
        if not common:
            raise ValueError(f"The formula {text!r} has neither an intercept nor a covariate. Try '~ 1'.")
        used = {name for term in [*common, *(term.expr for term in grouped)] for name in term.var_names}
        covariates = sorted(used - {""}, key=terms.find)
        random = dict.fromkeys(_grouping(term) for term in grouped)
        slopes = [(term.expr.name, _grouping(term)) for term in grouped if term.expr.name != INTERCEPT]
        varying = tuple(dict.fromkeys(slopes))
        return cls(f"~ {terms}", terms, tuple(covariates), tuple(random), varying, first_year)

    @property
    def year(self) -> str | None:
        return next((name for name in self.covariates if name.lower() == "year"), None)

    def counting_years(self, groups: pd.DataFrame) -> "Formula":
        """So that the intercept, and what interacts with the year, are at the first year, not in year 0."""
        if self.year is None or not pd.api.types.is_integer_dtype(groups[self.year].convert_dtypes()):
            return self
        terms = formulae.model_description(self.fixed).common_terms
        parts = (part for term in terms for part in getattr(term, "components", ()))
        in_call = any(self.year in part.var_names and part.name != self.year for part in parts)
        return self if in_call else replace(self, first_year=int(groups[self.year].min()))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.covariates, *(name for names in self.random for name in names)]))


def _grouping(term: Any) -> tuple[str, ...]:
    if calls := [part.name for part in term.factor.components if part.var_names != {part.name}]:
        raise ValueError(f"A random term takes plain columns, as in (1 | site); got {calls[0]}.")
    return tuple(part.name for part in term.factor.components)


class DesignMatrix:
    """The fixed terms, evaluated on the groups. Splines and scalings keep their settings for new values.

    With `slope`, the terms are that one of the formula's random slopes, and an intercept.
    """

    def __init__(self, formula: Formula, groups: pd.DataFrame, slope: str | None = None) -> None:
        self._formula, self._table = formula, _plain(groups[list(formula.covariates)])
        for name, column in self._table.items():
            if column.nunique() < 2:
                raise ValueError(
                    f"{name} is {column.iloc[0]} in every recording: take it out of the formula."
                )
        try:
            model = formulae.model_description(formula.fixed)
            if slope is not None:
                varying = next(term.expr for term in model.group_terms if term.expr.name == slope)
                model = formulae.terms.Model(formulae.terms.Intercept(), varying)
            model.group_terms.clear()
            with np.errstate(all="ignore"):
                table = self._counted(self._table)
                self._common = formulae.matrices.DesignMatrices(model, table, Environment([_MATHS])).common
            self.terms = tuple(map(str, self._common.as_dataframe().columns))
        except Exception as error:  # whatever a transform raises about its arguments
            raise ValueError(f"Cannot evaluate the formula {formula.text!r}: {error}") from error
        self.matrix = self._finite(self._common.design_matrix)

    def at(self, values: pd.DataFrame) -> Floats:
        """The design matrix for new covariate values."""
        if missing := [name for name in self._table if name not in values]:
            raise ValueError(
                f"Give a value of {missing[0]!r}. The formula uses: {', '.join(self._formula.covariates)}."
            )
        new = _plain(values[list(self._table)])
        for name, column in self._table.items():
            if new[name].isna().any():
                raise ValueError(f"{name} is missing in some of the new rows. Give it in every one.")
            if pd.api.types.is_numeric_dtype(column):
                if not pd.api.types.is_numeric_dtype(new[name]):
                    raise ValueError(f"{name} must be a number; got {new[name].iloc[0]!r}.")
            elif unseen := sorted(set(new[name].astype(str)) - set(column)):
                known = ", ".join(column.unique()[:20])
                raise ValueError(f"No recording has {name} {unseen[0]!r}. Choose from: {known}.")
            else:
                new[name] = new[name].astype(str)
        with np.errstate(all="ignore"):
            return self._finite(self._common.evaluate_new_data(self._counted(new)).design_matrix)

    def _counted(self, table: pd.DataFrame) -> pd.DataFrame:
        year, first = self._formula.year, self._formula.first_year
        return table.assign(_row=0, **({year: table[year] - first} if year and first else {}))

    @property
    def columns_of(self) -> dict[str, slice]:
        """Each term as it was written, such as a factor or a spline, and its coefficients."""
        return {name: span for name, span in self._common.slices.items() if name != INTERCEPT}

    def references(self) -> dict[str, str]:
        """For each category, the level that the others are compared with."""
        levels: dict[str, str] = {}
        for term in self._common.terms.values():
            for part in getattr(term, "components", ()):
                if (contrasts := getattr(part, "contrast_matrix", None)) is not None:
                    left = [str(level) for level in part.levels if str(level) not in contrasts.labels]
                    levels |= dict.fromkeys(part.var_names & set(self._table), *left[:1]) if left else {}
        return levels

    @cached_property
    def constant(self) -> Floats:
        """The coefficients that give 1 in every group."""
        if INTERCEPT in self.terms:
            return np.equal(self.terms, INTERCEPT) * 1.0
        return np.asarray(np.linalg.lstsq(self.matrix, np.ones(len(self.matrix)))[0])

    def check_estimable(self) -> None:
        """Refuse a design whose coefficients only the prior could tell apart."""
        if not np.allclose(self.matrix @ self.constant, 1):
            raise ValueError(
                f"{self._formula.text!r} fixes the density where its covariates are 0. Keep the intercept."
            )
        if len(self.terms) > _MOST_COEFFICIENTS:
            raise ValueError(
                f"The formula makes {len(self.terms):,} coefficients, and the limit is {_MOST_COEFFICIENTS}. "
                "Give a column with many values a random intercept, as in (1 | date), or a spline."
            )
        standard = self.matrix @ self.standardiser()
        for count, term in enumerate(self.terms, 1):
            if np.linalg.matrix_rank(standard[:, :count], tol=1e-8) < count:
                raise ValueError(
                    f"{term} cannot be told apart from the terms before it in {self._formula.text!r}. Drop "
                    "one, or, if each site has one value of a covariate, write the site as (1 | site)."
                )

    def standardiser(self) -> Floats:
        """Takes columns to standard ones, and standard coefficients back to the columns' own units.

        A standard step is from one value to the other of a two-valued column, and two standard deviations
        of any other. Columns are centred where there is an intercept to take up their means.
        """
        steps = [
            np.ptp(column) if len(np.unique(column)) <= 2 else 2 * column.std() for column in self.matrix.T
        ]
        transform = np.diag([1 / (step or 1) for step in steps])
        if INTERCEPT in self.terms:
            at = self.terms.index(INTERCEPT)
            transform[at] = -self.matrix.mean(axis=0) * transform.diagonal()
            transform[at, at] = 1
        return transform

    def _finite(self, matrix: Any) -> Floats:
        values = np.asarray(matrix, dtype=np.float64)
        if len(broken := np.flatnonzero(~np.isfinite(values).all(axis=0))):
            raise ValueError(
                f"{self.terms[broken[0]]} is infinite or undefined for some values. Change the term."
            )
        return values


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers stay numbers, and all else becomes text."""
    return pd.DataFrame({name: as_plain(column) for name, column in table.items()}, index=table.index)


def as_plain(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if pd.api.types.is_numeric_dtype(column):
        return pd.Series(column.to_numpy(), index=column.index)
    return column.astype(str).where(column.notna())


MOST_GROUPS = 5000
RESIDUAL = "residual"


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """A random intercept or slope: its name, its levels' names, and the level of each group.

    A slope multiplies each group's `value`, which is in standard steps, of which one `unit` makes so many.
    `tier` is that of the default model's effects, if the levels are its groups or its places.
    """

    name: str
    levels: tuple[str, ...]
    level: Ints
    value: Floats | float = 1.0
    unit: float = 1.0
    tier: str | None = None
    is_site: bool = False
    named: bool = True

    @property
    def column(self) -> str:
        """The name of its columns in the model's design."""
        return "site" if self.is_site else f"random {self.name}"


def slope_columns(
    formula: Formula, groups: pd.DataFrame, at: pd.DataFrame
) -> Iterator[tuple[str, tuple[str, ...], Floats, float]]:
    """Each random slope's name, grouping columns, values less the groups' mean, and steps in one unit."""
    for slope, names in formula.slopes:
        design = DesignMatrix(formula, groups, slope)
        values, units = design.at(at) - design.matrix.mean(axis=0), design.standardiser().diagonal()
        for term, column, unit in zip(design.terms, values.T, units, strict=True):
            if term != INTERCEPT:
                yield f"{term} | {':'.join(names)}", names, column, float(unit)


@dataclass(frozen=True, eq=False)
class Grouping:
    """A formula on the model's groups. `added` names the columns that got a random intercept unasked."""

    keys: pd.DataFrame
    formula: Formula
    matrix: DesignMatrix
    terms: tuple[RandomTerm, ...]
    sites: RandomTerm | None  # if there are several
    added: tuple[str, ...]

    @classmethod
    def of(cls, keys: pd.DataFrame, formula: Formula) -> "Grouping":
        formula = formula.counting_years(keys)
        matrix, count = DesignMatrix(formula, keys), len(keys)
        matrix.check_estimable()
        terms: list[RandomTerm] = []
        for names in formula.random:
            if len((term := _term(keys, names)).levels) < 2:
                raise ValueError(f"Every recording has the same {term.name}: take (1 | {term.name}) out.")
            terms += [term] * _is_new(term, terms)
        added = []
        # Windows of one site are no replicates of a treatment, whether or not the formula says so.
        for name in map(str, keys):
            term = _term(keys, (name,))
            if name not in formula.columns and len(term.levels) > 1 and _is_new(term, terms):
                terms.append(term)
                added.append(name)
        residual = RandomTerm(RESIDUAL, tuple(map(str, range(count))), np.arange(count), named=False)
        terms += [residual] * (count > len(matrix.terms) and _is_new(residual, terms))
        sites = _term(keys, ("site",)) if "site" in keys and keys["site"].nunique() > 1 else None
        for at, term in enumerate(terms):
            if sites and not _is_new(term, [sites]):
                term = replace(
                    term, level=sites.level, is_site=True, tier="place", levels=_in_order(term, sites)
                )
            terms[at] = replace(term, tier="group") if len(term.levels) == count else term
        for name, names, values, unit in slope_columns(formula, keys, keys):
            terms.append(replace(_term(keys, names), name=name, value=values * unit, unit=unit))
        return cls(keys, formula, matrix, tuple(terms), sites, tuple(added))

    @property
    def saturated(self) -> bool:
        """Whether the formula has a coefficient for each group, and nothing is replicated."""
        return not self.terms


def _in_order(term: RandomTerm, other: RandomTerm) -> tuple[str, ...]:
    """The term's levels, in the order of another that divides the groups alike."""
    return tuple(term.levels[at] for at in term.level[np.unique(other.level, return_index=True)[1]])


def _term(keys: pd.DataFrame, names: tuple[str, ...]) -> RandomTerm:
    levels = group_blocks(
        keys.set_axis([f"_{name}" for name in keys], axis=1), [f"_{name}" for name in names]
    )
    return RandomTerm(":".join(names), tuple(group_names(levels.keys, ":")), levels.codes)


def _is_new(term: RandomTerm, terms: list[RandomTerm]) -> bool:
    """Whether no earlier term divides the groups in the same way."""
    return not any(
        len(term.levels) == len(other.levels) == len(set(zip(term.level, other.level, strict=True)))
        for other in terms
    )


def with_columns(review: Review, formula: Formula) -> Review:
    """The review, once it is known to have the formula's columns."""
    if "day_of_year" in formula.columns and "day_of_year" not in review.blocks:
        # A season needs a number for its spline, and `date` is none.
        days = column_of(review.blocks, "date").dt.day_of_year.astype(np.int64)
        review = replace(review, blocks=review.blocks.assign(day_of_year=days), _groups={})
    for name in formula.columns:
        try:
            column_of(review.blocks, name)
        except QuestionsError:
            raise
        except ValueError as error:
            season = " For a season, there is also day_of_year." if "time" in review.blocks else ""
            advice = f"Add columns with {call('with_covariates')}."
            raise ValueError(f"In the formula: {error}{season} {advice}") from error
    keys = review.groups(
        [*["site"] * ("site" in review.blocks and "site" not in formula.columns), *formula.columns]
    ).keys
    if len(keys) > MOST_GROUPS:
        sizes = ", ".join(f"{name} has {column.nunique():,}" for name, column in keys.items())
        raise ValueError(
            f"The formula makes {len(keys):,} groups of recordings, and the limit is {MOST_GROUPS:,}. "
            f"Each distinct value makes groups of its own ({sizes}). Round a continuous covariate, "
            "or use a longer period, such as week for date."
        )
    return review
