from pathlib import Path
from typing import Any

import click
import pandas as pd

from calldensity.cli.options import (
    by_option,
    covariates_option,
    emit,
    folder_argument,
    level_option,
    moved_scores,
    open_review,
    out_option,
    scores_option,
    seed_option,
    species_option,
)
from calldensity.estimates.occurrence import occurrence as find_seasons
from calldensity.tables import read_table, to_numbers


@click.command()
@folder_argument
@by_option("Date the seasons of each group of a column, such as site.")
@covariates_option
@species_option
@click.option("--crossing", default=0.01, help="The weekly share at which a season starts and ends.")
@click.option(
    "--year-starts",
    type=click.IntRange(1, 12),
    metavar="MONTH",
    help="When one season's year gives way to the next.  [default: half a year from the calling]",
)
@click.option("--precision", default=0.9, help="The precision that thresholds from the review aim at.")
@click.option("--threshold", type=float, help="One threshold for every group, in place of those.")
@click.option(
    "--thresholds",
    type=click.Path(exists=True, dir_okay=False),
    help="Or a table of each group's threshold, as `calldensity evaluate --table thresholds` writes.",
)
@click.option(
    "--table", type=click.Choice(["seasons", "weekly"]), default="seasons", help="The table to give."
)
@scores_option
@level_option
@seed_option
@out_option
def occurrence(
    folder: Path,
    covariates: str | None,
    threshold: float | None,
    thresholds: str | None,
    table: str,
    moved: Path | None,
    seed: int | None,
    out: Path | None,
    **options: Any,
) -> None:
    """When calling starts, peaks and ends: from call density, and from a threshold.

    \b
    Example:
      calldensity occurrence song --by site --table weekly --out weeks.csv
    """
    if thresholds and threshold is not None:
        raise click.UsageError("Give --threshold or --thresholds, not both.")
    review = open_review(folder, covariates)
    cuts = _read_thresholds(thresholds, options["by"]) if thresholds else threshold
    result = find_seasons(review, threshold=cuts, scores=moved_scores(review, moved), rng=seed, **options)
    if table == "seasons":
        emit(result, result.tidy(), out)
    else:
        emit(None, result.weekly(), out)


def _read_thresholds(path: str, by: tuple[str, ...]) -> pd.DataFrame:
    table = read_table(path, expect=["threshold", "species", *by])
    if "threshold" not in table:
        raise ValueError(f"{path} has no threshold column. It has {', '.join(map(str, table))}.")
    return table.assign(threshold=to_numbers(table["threshold"], source=path))
