from pathlib import Path

import click

from calldensity.cli.options import emit, estimate_options, out_option
from calldensity.estimates import comparing
from calldensity.estimates.result import Estimate


@click.command()
@estimate_options
@click.option("--column", help="The --by column to compare, within each group of the others.")
@click.option("--reference", metavar="LEVEL", help="Compare every level with this one.  [default: all pairs]")
@out_option
def compare(fit: Estimate, column: str | None, reference: str | None, out: Path | None) -> None:
    """Differences and ratios of call density between groups.

    \b
    Example:
      calldensity compare owl --by site --reference north
    """
    comparison = comparing.compare(fit, column, reference=reference)
    emit(comparison, comparison.tidy(), out)
