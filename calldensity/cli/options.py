"""Options and output that several verbs share."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
import pandas as pd

from calldensity.estimates.estimating import estimate
from calldensity.estimates.methods import Method
from calldensity.review import Review, load_review
from calldensity.review.folder import holds_answers
from calldensity.review.folder_sheets import sheets_waiting
from calldensity.review.options import find_scores
from calldensity.review.sheets import YES_MEANS
from calldensity.scores import Scores
from calldensity.tables import write_table

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
species_option = click.option("--species", multiple=True, help="A species, or 'all'. Repeat for several.")
seed_option = click.option("--seed", type=click.IntRange(min=0), help="Makes the result repeatable.")
level_option = click.option("--level", default=0.9, help="The probability that each interval holds.")
out_option = click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write the table to a .csv, .xlsx or .parquet file; - prints it as CSV.",
)
covariates_option = click.option(
    "--covariates",
    type=click.Path(exists=True, dir_okay=False),
    help="A table of more columns, keyed by file or site.",
)
scores_option = click.option(
    "--scores",
    "moved",
    type=click.Path(exists=True, path_type=Path),
    help="Where the review's scores are now, if they have moved.",
)


def by_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("--by", multiple=True, metavar="COLUMN", help=f"{help} Repeat for several.")


def estimate_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds FOLDER and the options of `estimate`; the command receives `fit`."""

    @folder_argument
    @by_option("Estimate for each group of a column, or each hour, date, week, month or year.")
    @click.option("--average-over", multiple=True, metavar="COLUMN", help="Weight its groups equally.")
    @covariates_option
    @species_option
    @click.option("--method", type=click.Choice(get_args(Method)), default="curve", help="The estimator.")
    @click.option("--prior", type=float, help="The constant c of the paper's methods.  [default: 0.1]")
    @level_option
    @seed_option
    @functools.wraps(command)
    def with_fit(folder: Path, covariates: str | None, seed: int | None, **options: Any) -> None:
        review = open_review(folder, covariates)
        names = ("by", "average_over", "species", "method", "prior", "level")
        command(fit=estimate(review, rng=seed, **{name: options.pop(name) for name in names}), **options)

    return with_fit


def open_review(folder: Path, covariates: str | None) -> Review:
    review = load_review(folder)
    return review.with_covariates(covariates) if covariates else review


def moved_scores(review: Review, path: Path | None) -> Scores | None:
    """The review's scores, read from a new place with the options that they were first read with."""
    return None if path is None else find_scores(review, path)


def emit(result: object, table: pd.DataFrame, out: Path | None) -> None:
    """Print a result, or with None the table itself, and write the table if asked."""
    if out == Path("-"):
        write_table(table, sys.stdout)
        return
    if out is not None:
        protect_answers(out)
        write_table(table, out)
    click.echo(table.to_string(index=False) if result is None else result)


def protect_answers(out: Path) -> None:
    """A slip of the hand must not put a table of results where answers are, or are looked for."""
    if holds_answers(out):
        raise ValueError(f"{out} is a place for answers, and must not be overwritten. Choose another name.")


def save_and_tell(review: Review, folder: Path) -> None:
    review.save(folder)
    saved = load_review(folder)
    click.echo(saved.summary().to_string(index=False))
    if sheets := sheets_waiting(saved, folder):
        click.echo(f"\nNext: fill in {' and '.join(map(str, sheets))} with yes, no or unsure.\n{YES_MEANS}")
    else:
        click.echo(f"\nNext: calldensity estimate {folder}")
