"""`calldensity scores`: show what was understood of some score files."""

from pathlib import Path

import click

from calldensity.cli.score_options import score_options
from calldensity.scores import Scores
from calldensity.tables import write_table


@click.command()
@score_options
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the table of all species to this CSV or xlsx file.",
)
def scores(scores: Scores, out: Path | None) -> None:
    """Show what SOURCE holds: format, windows, cut-off, effort and species.

    SOURCE is a file, a folder or a quoted pattern of BirdNET, Perch, OpenSoundscape or HawkEars results, of
    plain tables with a score column, or a folder written by one of the detectors. Check this before drawing.
    """
    click.echo(repr(scores))
    if out:
        write_table(scores.summary(), out)
