"""From audio to scores: `detect`, `scores` and `train`."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any, get_args

import click

import calldensity as cd
from calldensity import choices
from calldensity.cli.keywords import like
from calldensity.cli.options import NEW_FILE, Verb, check_out, emit, named_values, tell_next
from calldensity.cli.survey import score_options, typed_source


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


@click.command(cls=Verb, everyday="detector out species place months workers")
@click.argument("audio", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--detector",
    "name",
    required=True,
    metavar="NAME",
    help="birdnet, perch, model (any LiteRT or ONNX file), gpl, energy, humpback, or a plug-in.",
)
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Results folder."
)
@click.option(
    "--weights",
    metavar="PATH",
    help="The model's file or folder.  [default: fetch BirdNET's, or Google's for humpback]",
)
@click.option(
    "--labels", metavar="FILE", help="The model's labels, one a line.  [default: beside the weights]"
)
@click.option(
    "--species",
    multiple=True,
    help="For birdnet and model: keep every score of this species, or of those in a .txt file; repeat for "
    "several. For the others: the name that the scores carry.",
)
@click.option(
    "--place", nargs=2, type=float, metavar="LAT LON", help="For birdnet: also of those likely here."
)
@click.option(
    "--months", nargs=2, type=int, metavar="FIRST LAST", help="The season there.  [default: all year]"
)
@click.option(
    "--cutoff", type=float, help="Keep only scores from this up.  [default: 0.01 for all of BirdNET]"
)
@click.option("--embeddings", is_flag=True, default=None, help="Also keep each window's embedding.")
@click.option("--rate", type=int, help="For model: the sample rate that it takes, in Hz.")
@click.option("--band", nargs=2, type=float, metavar="LOW HIGH", help="The frequencies to search, in Hz.")
@click.option("--window", type=float, help="The seconds that a score describes.  [default: the detector's]")
@click.option("--hop", type=float, help="The seconds from one window to the next.  [default: the window]")
@click.option(
    "--set",
    "options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_options,
    help="Any other option of the detector, such as preset=helble or pooling=max. May be repeated.",
)
@click.option("--channel", type=click.IntRange(1), help="Counted from 1.  [default: 1; birdnet mixes all]")
@click.option("--workers", type=click.IntRange(1), help="Local processes.  [default: every core]")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, whose workers can see AUDIO.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def detect(
    audio: Path,
    name: str,
    out: Path,
    options: dict[str, Any],
    channel: int | None,
    species: tuple[str, ...],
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
      calldensity detect audio/ --detector birdnet --place 40.2 -79.3 --out scores/
      calldensity detect hydrophone/ --detector gpl --out scores/
    """
    common["species"] = species if len(species) > 1 else next(iter(species), None)
    options |= {option: value for option, value in common.items() if value is not None}
    try:
        detector = cd.detectors.get(name, **options)
    except TypeError as error:
        raise ValueError(f"{name} cannot take the options {options}: {error}") from error
    run = cd.detectors.detect(
        detector, audio, out, channel=channel, workers=workers, scheduler=scheduler, progress=not quiet
    )
    click.echo(run)
    tell_next("scores", out)


@click.command(cls=Verb, everyday="recordings site timezone save")
@score_options
@click.option("--out", type=NEW_FILE, callback=check_out, help="Also write the table of all species here.")
@click.option(
    "--save",
    "survey",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep SOURCE and the options for reading it in a .toml file, which commands then take as SOURCE.",
)
def scores(scores: cd.Scores, out: Path | None, survey: Path | None) -> None:
    """Show what SOURCE holds: format, windows, cut-off, effort and species.

    SOURCE is a file, a folder or a quoted pattern of BirdNET, Perch, OpenSoundscape, HawkEars, WildTrax,
    Chirpity or PAMGuard results, of plain tables with a score column, or a folder written by one of the
    detectors. Check this before drawing. In a terminal, it asks about what is open, and keeps the
    answers in a survey file.

    \b
    Example:
      calldensity scores results/ --recordings audio/ --site folder --save survey.toml
      calldensity draw survey.toml --by site --budget 200 --out spring
    """
    from calldensity.scores.paths import folders_of

    emit(scores, scores.summary(), out)
    source = [survey] if survey else typed_source()
    if scores.summary()["windows"].isna().all():
        tell_next("scores", *source, "--recordings", "AUDIO_FOLDER")
    else:
        by = ["--by", "site"] * ("site" in scores.blocks)
        if not by and folders_of(scores.blocks["file"].unique().tolist()).nunique() > 1:
            click.echo(
                "\nThe recordings are in several folders. If those are sites, add --site folder.", err=True
            )
        tell_next("draw", *source, *by, "--budget", 200, "--out", "review")


@click.command(cls=Verb, everyday="out audio species label audited")
@click.argument("sources", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Model folder.")
@like("detectors.train", "audio deployments start_from noise:added-noise channel rng")
@like("detectors.train", "species", help="The name for the scores, and the species to take from the SOURCES.")
@like("detectors.train", "labels:label", help="A label that is the call, or 'all'.")
@like("detectors.train", "negatives:negative", help="A label that is not the call, or 'rest'.")
@like("detectors.train", "epochs", help="Passes over the labelled audio.")
@like("detectors.train", "batch", help="Windows in a step.")
@like("detectors.train", "learning_rate", help="At its peak.  [default: 0.003, or 0.001 to fine-tune]")
@click.option("--audited", is_flag=True, help="Every call in the annotated recordings is marked.")
@click.option(
    "--audited-in",
    type=click.Path(exists=True, dir_okay=False),
    help="Or only in this table's file (and start and end).",
)
@click.option(
    "--column", multiple=True, metavar="OURS=YOURS", help="Your name for file, start, end or species."
)
@click.option("--validation", multiple=True, help="A deployment to hold out.  [default: about a fifth]")
@click.option("--no-validation", is_flag=True, help="Train on every deployment.")
@click.option(
    "--network", type=click.Choice(list(choices.NETWORKS)), help="paper is ResNet-50.  [default: small]"
)
@click.option("--network-width", "width", type=int, help="In place of the network's own.")
@click.option("--blocks", nargs=4, type=int, help="The blocks of each group, in place of the network's own.")
@click.option("--compression", type=click.Choice(get_args(choices.Compression)), help="[default: pcen]")
@click.option("--stride", type=float, help="Seconds between frames.  [default: 0.03]")
@click.option("--band", nargs=2, type=float, metavar="LOW HIGH", help="In Hz.  [default: 0 5000]")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def train(
    sources: tuple[str, ...],
    out: Path,
    audited: bool,
    audited_in: str | None,
    validation: tuple[str, ...],
    no_validation: bool,
    network: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Train the humpback network on SOURCES: Raven tables, a CSV of annotations, or saved reviews.

    Run the same command again to go on after an interruption.

    \b
    Example:
      calldensity train raven-tables/ --audio hydrophone/ --audited --out model/
      calldensity detect hydrophone/ --detector humpback --weights model/ --out scores/
    """
    if (audited and audited_in) or (validation and no_validation):
        raise click.UsageError(
            "Give one of --audited and --audited-in, and of --validation and --no-validation."
        )

    def taken(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := options.pop(name)) is not None}

    front_end, size = taken("compression", "stride", "band"), taken("width", "blocks")
    result = cd.detectors.train(
        sources,
        out,
        audited=audited_in or audited,
        columns={ours: yours[-1] for ours, yours in named_values(options.pop("column"), "--column").items()},
        validation=[] if no_validation else validation or None,
        front_end=cd.detectors.FrontEnd(**front_end) if front_end else None,
        network=cd.detectors.Network(**choices.NETWORKS[network or "small"] | size)
        if network or size
        else None,
        progress=not quiet,
        **options,
    )
    click.echo(result)
    audio = options.get("audio", "AUDIO_FOLDER")
    tell_next("detect", audio, "--detector", "humpback", "--weights", out, "--out", "scores")
