from pathlib import Path

import click

from calldensity.cli.options import by_option, emit, out_option
from calldensity.estimates import evaluation
from calldensity.review import load_review


@click.command()
@click.argument("labelled", type=click.Path(exists=True, path_type=Path))
@by_option("Judge each group of a column, such as site.")
@click.option(
    "--table",
    type=click.Choice(["summary", "curve", "thresholds"]),
    default="summary",
    help="The table to give.",
)
@click.option("--precision", default=0.9, help="The precision that the thresholds aim at.")
@out_option
def evaluate(labelled: Path, by: tuple[str, ...], table: str, precision: float, out: Path | None) -> None:
    """Average precision and ROC-AUC, straight from labelled windows.

    LABELLED is a review's folder, or a table of score and label. A table is taken to be a random sample,
    unless it has a weight column.

    \b
    Example:
      calldensity evaluate audit.csv --by site --table thresholds --out thresholds.csv
    """
    if out is not None and out.exists() and out.samefile(labelled):
        raise ValueError(f"{out} holds the labels, and must not be overwritten. Choose another name.")
    result = evaluation.evaluate(load_review(labelled) if labelled.is_dir() else labelled, by=by)
    if table == "summary":
        emit(result, result.tidy(), out)
    else:
        emit(None, result.curve() if table == "curve" else result.thresholds(precision), out)
