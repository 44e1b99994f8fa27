"""``calldensity detect``: from recordings to scores."""

import ast
from pathlib import Path
from typing import Any

import click


def _parse_options(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} should be NAME=VALUE, such as preset=helble.")
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            value = text
        options[name.strip().replace("-", "_")] = value
    return options


@click.command()
@click.argument("audio", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--detector", "name", required=True, metavar="NAME", help="gpl, energy, humpback, or a plug-in."
)
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Results folder."
)
@click.option(
    "--weights",
    metavar="FOLDER",
    help="For humpback: a model from `train`, or Google's.  [default: fetch Google's]",
)
@click.option("--band", nargs=2, type=float, metavar="LOW HIGH", help="The frequencies to search, in Hz.")
@click.option("--window", type=float, help="The seconds that a score describes.  [default: the detector's]")
@click.option("--hop", type=float, help="The seconds from one window to the next.  [default: the window]")
@click.option("--species", help="The name that the scores carry.")
@click.option(
    "--set",
    "options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_options,
    help="Any other option of the detector, such as preset=helble or pooling=max. May be repeated.",
)
@click.option("--channel", type=click.IntRange(1), default=1, show_default=True, help="Counted from 1.")
@click.option("--workers", type=click.IntRange(1), help="Local processes.  [default: every core]")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, whose workers can see AUDIO.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def detect(
    audio: Path,
    name: str,
    out: Path,
    options: dict[str, Any],
    channel: int,
    workers: int | None,
    scheduler: str | None,
    quiet: bool,
    **common: Any,
) -> None:
    """Score AUDIO, a recording or a folder of them, with a detector.

    Reads WAV, FLAC, OGG and MP3, and the record times of HARP x.wav and x.flac. Writes scores for
    `calldensity draw`, and Raven tables of any events. Run the same command again to go on after an
    interruption, or to add new recordings.

    \b
    Example:
      calldensity detect hydrophone/ --detector gpl --out scores/
    """
    from calldensity import detectors

    options |= {option: value for option, value in common.items() if value is not None}
    try:
        detector = detectors.get(name, **options)
    except TypeError as error:
        raise ValueError(f"{name} cannot take the options {options}: {error}") from error
    run = detectors.detect(
        detector, audio, out, channel=channel, workers=workers, scheduler=scheduler, progress=not quiet
    )
    click.echo(run)
