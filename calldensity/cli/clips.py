from pathlib import Path
from typing import Any

import click

from calldensity.cli.listen import audio_option, channel_option
from calldensity.cli.options import folder_argument, species_option
from calldensity.review import load_review
from calldensity.views.exporting import export_clips


@click.command()
@folder_argument
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new folder.")
@audio_option
@species_option
@click.option("--answered", is_flag=True, help="Include answered clips, for a second opinion.")
@click.option("--context", default=0.0, help="Seconds to add on each side of the window.")
@channel_option
def clips(folder: Path, out: Path, **options: Any) -> None:
    """Export blind clips as audio files with a sheet, for Raven, BirdNET or a colleague.

    \b
    Example:
      calldensity clips owl --out owl-clips
      calldensity label owl owl-clips/sheet.csv
    """
    click.echo(export_clips(load_review(folder), out, **options))
