from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from calldensity.cli.options import folder_argument, species_option
from calldensity.views.listening import server

audio_option = click.option(
    "--audio",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of recordings, if they have moved.",
)
channel_option = click.option(
    "--channel", type=click.IntRange(min=1), help="One channel, counted from 1.  [default: all, mixed]"
)


@click.command()
@folder_argument
@audio_option
@click.option("--listener", default="", show_default=False, help="Your name. Otherwise the page asks.")
@species_option
@click.option("--band", type=(float, float), metavar="LOW HIGH", help="The frequencies to show, in Hz.")
@click.option("--speed", type=float, help="Of playback: 0.1 for bats, 16 for blue whales.")
@channel_option
@click.option("--port", type=click.IntRange(0, 65535), help="By default 8642, or any free one.")
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser.")
def listen(folder: Path, browser: bool, **options: Any) -> None:
    """Hear a review's clips in a local page, and answer with Y, N or U.

    Each answer is saved at once, so you can stop whenever you like and go on another day.

    \b
    Example:
      calldensity listen owl --audio /Volumes/field --band 0 3000
    """
    with server.listen(folder, browser=browser, **options) as page, suppress(KeyboardInterrupt):
        click.echo(f"{page}\nPress Ctrl+C to stop.")
        page.wait()
    click.echo(f"\n{page.progress()}\nNext: calldensity estimate {folder}")
