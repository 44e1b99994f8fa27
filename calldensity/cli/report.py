import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from calldensity.cli.options import estimate_options
from calldensity.estimates.result import Estimate
from calldensity.review.folder import read_saved
from calldensity.views.reporting import report as reporting


def _before_estimating(command: Callable[..., None]) -> Callable[..., None]:
    """Refuse a bad name before any work is done, and report by the groups that clips were drawn by."""

    @functools.wraps(command)
    def prepared(overall: bool, **options: Any) -> None:
        reporting.check_report_path(options["out"])
        if overall and options["by"]:
            raise ValueError("Give --overall or --by, not both.")
        if not (overall or options["by"] or options["average_over"]):
            options["by"] = read_saved(options["folder"]).rounds[0].by
        command(**options)

    return prepared


@click.command()
@_before_estimating
@estimate_options
@click.option("--overall", is_flag=True, help="The whole study only, though clips were drawn by groups.")
@click.option("--out", default="report.html", type=click.Path(dir_okay=False), help="An .html file.")
def report(fit: Estimate, out: Path) -> None:
    """Write one HTML file with the estimates, plots, checks, effort and methods.

    Without --by, it reports the groups that the clips were drawn by.

    \b
    Example:
      calldensity report owl --by site --by week --out owl.html
    """
    click.echo(f"Wrote {reporting.report(fit, out)}")
