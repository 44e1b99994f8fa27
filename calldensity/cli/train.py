"""``calldensity train``: from labelled audio to a model."""

from pathlib import Path
from typing import Any, get_args

import click

from calldensity.cli.options import seed_option
from calldensity.cli.score_options import named_values
from calldensity.detectors.humpback import training
from calldensity.detectors.humpback.architecture import PRESETS, Network
from calldensity.detectors.humpback.front_end import Compression, FrontEnd

_table = click.Path(exists=True, dir_okay=False)
_folder = click.Path(exists=True, file_okay=False)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Model folder.")
@click.option("--audio", type=_folder, help="The recordings. A review usually knows its own.")
@click.option("--species", help="The name for the scores, and the species to take from the SOURCES.")
@click.option("--label", "labels", multiple=True, help="A label that is the call, or 'all'. May be repeated.")
@click.option("--negative", "negatives", multiple=True, help="A label that is not the call, or 'rest'.")
@click.option("--audited", is_flag=True, help="Every call in the annotated recordings is marked.")
@click.option("--audited-in", type=_table, help="Or only in this table's file (and start and end).")
@click.option(
    "--column", multiple=True, metavar="OURS=YOURS", help="Your name for file, start, end or species."
)
@click.option("--deployments", type=_table, help="A table of file and deployment.")
@click.option("--validation", multiple=True, help="A deployment to hold out.  [default: about a fifth]")
@click.option("--no-validation", is_flag=True, help="Train on every deployment.")
@click.option("--network", type=click.Choice(list(PRESETS)), help="paper is ResNet-50.  [default: small]")
@click.option("--width", type=int, help="In place of the network's own.")
@click.option("--blocks", nargs=4, type=int, help="The blocks of each group, in place of the network's own.")
@click.option("--compression", type=click.Choice(get_args(Compression)), help="[default: pcen]")
@click.option("--stride", type=float, help="Seconds between frames.  [default: 0.03]")
@click.option("--band", nargs=2, type=float, metavar="LOW HIGH", help="In Hz.  [default: 0 5000]")
@click.option("--start-from", type=_folder, help="A model to fine-tune.")
@click.option("--epochs", default=20, help="Passes over the labelled audio.")
@click.option("--batch", default=32, help="Windows in a step.")
@click.option("--learning-rate", type=float, help="At its peak.  [default: 0.003, or 0.001 to fine-tune]")
@click.option("--noise", default=0.0, help="The standard deviation of added noise; full scale is 1.")
@click.option("--channel", type=click.IntRange(1), help="Counted from 1. Needed for audio with several.")
@seed_option
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def train(
    sources: tuple[str, ...],
    out: Path,
    audited: bool,
    audited_in: str | None,
    validation: tuple[str, ...],
    no_validation: bool,
    network: str | None,
    seed: int | None,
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

    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := options.pop(name)) is not None}

    front_end, size = given("compression", "stride", "band"), given("width", "blocks")
    result = training.train(
        sources,
        out,
        audited=audited_in or audited,
        columns={ours: yours[-1] for ours, yours in named_values(options.pop("column"), "--column").items()},
        validation=[] if no_validation else validation or None,
        front_end=FrontEnd(**front_end) if front_end else None,
        network=Network(**vars(PRESETS[network or "small"]) | size) if network or size else None,
        rng=seed,
        progress=not quiet,
        **options,
    )
    click.echo(result)
