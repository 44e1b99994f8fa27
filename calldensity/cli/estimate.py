from pathlib import Path

import click

from calldensity.cli.options import emit, estimate_options, out_option
from calldensity.estimates.result import Estimate

_TABLES = {
    "estimates": Estimate.tidy,
    "presence": Estimate.presence,
    "bins": Estimate.bins,
    "shift": Estimate.shift,
    "unsure": Estimate.unsure_range,
    "checks": Estimate.checks,
}


@click.command()
@estimate_options
@click.option("--table", type=click.Choice(list(_TABLES)), default="estimates", help="The table to give.")
@out_option
def estimate(fit: Estimate, table: str, out: Path | None) -> None:
    """Estimate call density from a review's answers.

    \b
    Example:
      calldensity estimate owl --by site --by week --out density.csv
    """
    emit(fit if table == "estimates" else None, _TABLES[table](fit), out)
