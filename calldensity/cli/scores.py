"""From audio to scores: `detect`, `scores` and `train`."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

import click

import calldensity as cd
from calldensity import choices
from calldensity.cli.keywords import keyword, like, taken
from calldensity.cli.options import (
    EXISTING,
    NEW_FILE,
    NEW_FOLDER,
    Verb,
    check_out,
    emit,
    named_values,
    tell_next,
)
from calldensity.cli.survey import score_options, typed_source

quiet_option = click.option("--quiet", is_flag=True, help="Show no progress bar.")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


@click.command(cls=Verb, everyday="detector out species place months workers")
@click.argument("audio", type=EXISTING)
@click.option(
    "--detector",
    "name",
    required=True,
    metavar="NAME",
    help="birdnet, perch, model (any LiteRT or ONNX file), gpl, energy, humpback, or a plug-in.",
)
@click.option("--out", required=True, type=NEW_FOLDER, help="Results folder.")
@keyword(
    "--weights",
    metavar="PATH",
    help="The model's file or folder.  [default: fetch BirdNET's, or Google's for humpback]",
)
@keyword("--labels", metavar="FILE", help="The model's labels, one a line.  [default: beside the weights]")
@keyword(
    "--species",
    multiple=True,
    help="For birdnet and model: keep every score of this species, or of those in a .txt file; repeat for "
    "several. For the others: the name that the scores carry.",
)
@keyword("--place", nargs=2, type=float, metavar="LAT LON", help="For birdnet: also of those likely here.")
@keyword("--months", nargs=2, type=int, metavar="FIRST LAST", help="The season there.  [default: all year]")
@keyword("--cutoff", type=float, help="Keep only scores from this up.  [default: 0.01 for all of BirdNET]")
@keyword("--embeddings", is_flag=True, default=None, help="Also keep each window's embedding.")
@keyword("--rate", type=int, help="For model: the sample rate that it takes, in Hz.")
@keyword("--band", nargs=2, type=float, metavar="LOW HIGH", help="The frequencies to search, in Hz.")
@keyword("--window", type=float, help="The seconds that a score describes.  [default: the detector's]")
@keyword("--hop", type=float, help="The seconds from one window to the next.  [default: the window]")
@keyword(
    "--set",
    multiple=True,
    metavar="NAME=VALUE",
    help="Any other option of the detector, such as preset=helble or pooling=max. May be repeated.",
)
@like("detectors.detect", "channel", help="Counted from 1.  [default: 1; birdnet mixes all]")
@like("detectors.detect", "workers", type=click.IntRange(1), help="Local processes.  [default: every core]")
@like(
    "detectors.detect", "scheduler", metavar="ADDRESS", help="A Dask scheduler, whose workers can see AUDIO."
)
@quiet_option
def detect(audio: Path, name: str, out: Path, quiet: bool, **options: Any) -> None:
    """Score AUDIO, a recording or a folder of them, with a detector.

    Reads WAV, FLAC, OGG and MP3, and the record times of HARP x.wav and x.flac. Writes scores for
    `calldensity draw`, and Raven tables of any events. Run the same command again to go on after an
    interruption, or to add new recordings.

    \b
    Example:
      calldensity detect audio/ --detector birdnet --place 40.2 -79.3 --out scores/
      calldensity detect hydrophone/ --detector gpl --out scores/
    """
    running, others = (
        taken(options, "channel", "workers", "scheduler"),
        named_values(options.pop("set", ()), "--set"),
    )
    options = {key.strip().replace("-", "_"): _literal(texts[-1]) for key, texts in others.items()} | options
    if isinstance(species := options.get("species"), tuple) and len(species) == 1:
        options["species"] = species[0]
    try:
        detector = cd.detectors.get(name, **options)
    except TypeError as error:
        raise ValueError(f"{name} cannot take the options {options}: {error}") from error
    click.echo(cd.detectors.detect(detector, audio, out, progress=not quiet, **running))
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
@click.option("--out", required=True, type=NEW_FOLDER, help="Model folder.")
@like("detectors.train", "audio deployments start_from noise:added-noise channel rng")
@like("detectors.train", "species", help="The name for the scores, and the species to take from the SOURCES.")
@like("detectors.train", "labels:label", help="A label that is the call, or 'all'.")
@like("detectors.train", "negatives:negative", help="A label that is not the call, or 'rest'.")
@like("detectors.train", "epochs", help="Passes over the labelled audio.")
@like("detectors.train", "batch", help="Windows in a step.")
@like("detectors.train", "learning_rate", help="At its peak.  [default: 0.003, or 0.001 to fine-tune]")
@keyword("--audited", is_flag=True, default=None, help="Every call in the annotated recordings is marked.")
@keyword(
    "--audited-in",
    type=click.Path(exists=True, dir_okay=False),
    help="Or only in this table's file (and start and end).",
)
@keyword("--column", multiple=True, metavar="OURS=YOURS", help="Your name for file, start, end or species.")
@like("detectors.train", "validation", help="A deployment to hold out.  [default: about a fifth]")
@click.option("--no-validation", is_flag=True, help="Train on every deployment.")
@like("detectors.train", "network", help="paper is ResNet-50.  [default: small]")
@keyword("--network-width", "width", type=int, help="In place of the network's own.")
@keyword("--blocks", nargs=4, type=int, help="The blocks of each group, in place of the network's own.")
@like("detectors.FrontEnd", "compression stride")
@like("detectors.FrontEnd", "band", help="In Hz.  [default: 0 5000]")
@quiet_option
def train(sources: tuple[str, ...], out: Path, no_validation: bool, quiet: bool, **options: Any) -> None:
    """Train the humpback network on SOURCES: Raven tables, a CSV of annotations, or saved reviews.

    Run the same command again to go on after an interruption.

    \b
    Example:
      calldensity train raven-tables/ --audio hydrophone/ --audited --out model/
      calldensity detect hydrophone/ --detector humpback --weights model/ --out scores/
    """
    if {"audited", "audited_in"} <= set(options) or ("validation" in options and no_validation):
        raise click.UsageError(
            "Give one of --audited and --audited-in, and of --validation and --no-validation."
        )
    if "audited_in" in options:
        options["audited"] = options.pop("audited_in")
    if no_validation:
        options["validation"] = []
    if front_end := taken(options, "compression", "stride", "band"):
        options["front_end"] = cd.detectors.FrontEnd(**front_end)
    if size := taken(options, "width", "blocks"):
        options["network"] = cd.detectors.Network(**choices.NETWORKS[options.get("network", "small")] | size)
    columns = {ours: yours[-1] for ours, yours in named_values(options.pop("column", ()), "--column").items()}
    click.echo(cd.detectors.train(sources, out, columns=columns, progress=not quiet, **options))
    audio = options.get("audio", "AUDIO_FOLDER")
    tell_next("detect", audio, "--detector", "humpback", "--weights", out, "--out", "scores")
