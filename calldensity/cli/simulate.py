from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

from calldensity import simulations
from calldensity.cli.score_options import score_options
from calldensity.cli.simulate_options import runs_trials
from calldensity.scores import Scores, read_scores
from calldensity.simulations import Classifier, World
from calldensity.simulations.classifier import PAPER_NOISE, Shape
from calldensity.simulations.datasets import STAND_IN, Unannotated

_GRID = "* Repeat the option to try several values. Every combination is run."
_PATH = click.Path(exists=True, path_type=Path)
_density_option = click.option("--density", multiple=True, default=[0.1], help="The true density. *")


@click.group()
def simulate() -> None:
    """Would the interval have held? Repeat a review many times where the truth is known.

    \b
      calldensity simulate synthetic --density 0.01 --method curve --method beta
      calldensity simulate study --sites 12 --wind 0.5 --by site --trials 50
      calldensity simulate annotated scores.csv --annotations raven-tables/
    """


@simulate.command(epilog=_GRID)
@_density_option
@click.option("--auc", multiple=True, type=float, help="The classifier's ROC-AUC, in place of --noise. *")
@click.option("--noise", default=PAPER_NOISE, help="The noise ratio, from 0 (perfect) to 1 (useless).")
@click.option("--windows", default=100_000, help="The number of windows.")
@runs_trials
def synthetic(
    density: tuple[float, ...], auc: tuple[float, ...], noise: float, windows: int, rng: np.random.Generator
) -> list[World]:
    """The synthetic scores of Navine et al. (2024)."""
    return [
        World(
            simulations.synthetic(windows, share, noise=noise, auc=quality, rng=rng),
            f"density {share:g}" + ("" if quality is None else f", ROC-AUC {quality:g}"),
            "the paper's synthetic generator",
        )
        for share in dict.fromkeys(density)
        for quality in dict.fromkeys(auc or [None])
    ]


@simulate.command(epilog=_GRID)
@_density_option
@click.option("--sites", default=40, help="The number of sites.")
@click.option("--windows", default=3000, help="Windows at each site on each visit.")
@click.option("--visits", default=1, help="Periods in which every site is recorded.")
@click.option("--empty", default=0.0, help="The share of sites with no calls.")
@click.option("--bout", default=1.0, help="The mean length of a bout, in windows.")
@click.option("--auc", default=0.95, help="The classifier's ROC-AUC at a typical site.")
@click.option("--shape", type=click.Choice(get_args(Shape)), default="normal", help="The scores' noise.")
@click.option("--missed", default=0.0, help="The share of calls that score like background.")
@click.option("--background-sd", default=0.3, help="How much backgrounds differ between sites.")
@click.option("--loudness-sd", default=0.4, help="How much calls' scores differ between sites.")
@click.option("--troubled", default=0.25, help="The share of sites with the next three faults.")
@click.option("--quieter", default=0.0, help="How much lower calls score there.")
@click.option("--look-alike", default=0.0, help="The share of non-calls there that hold a look-alike.")
@click.option("--wind", default=0.0, help="The share of recordings there that are windy.")
@runs_trials
def study(density: tuple[float, ...], sites: int, windows: int, **options: Any) -> list[World]:
    """Generated sites, with the covariates site, treatment, elevation and visit."""
    layout = {name: options.pop(name) for name in ("visits", "empty", "bout", "rng")}
    classifier = Classifier(**options)
    return [
        simulations.study(sites, windows, share, classifier=classifier, name=f"density {share:g}", **layout)
        for share in dict.fromkeys(density)
    ]


@simulate.command(epilog=_GRID)
@click.option("--annotations", required=True, type=_PATH, help="Raven tables or a CSV: a file or a folder.")
@click.option("--annotation-column", multiple=True, metavar="OURS=YOURS", help="As in species=Tags.")
@click.option("--species", multiple=True, help="A species of the scores. *")
@click.option("--labels", multiple=True, help="What the annotations call it, or 'all'. Repeat for several.")
@click.option(
    "--unannotated",
    type=click.Choice(get_args(Unannotated)),
    default="refuse",
    help="Scored recordings with no annotation hold no call (silent), or were not heard (skip).",
)
@score_options
@runs_trials
def annotated(
    scores: Scores,
    annotations: Path,
    annotation_column: tuple[str, ...],
    species: tuple[str, ...],
    rng: np.random.Generator,
    **options: Any,
) -> list[World]:
    """Your scores of fully annotated recordings."""
    if options["labels"] and len(species) > 1:
        raise click.UsageError("--labels names the annotations of one --species. Run each species by itself.")
    columns = dict(pair.partition("=")[::2] for pair in annotation_column)
    calls = simulations.read_annotations(annotations, columns=columns)
    return [simulations.annotated(scores, calls, name, **options) for name in species or [None]]


@simulate.command(epilog=_GRID)
@click.argument("table", type=_PATH)
@click.option("--species", multiple=True, help="A species, if the table has several. *")
@runs_trials
def labelled(table: Path, species: tuple[str, ...], rng: np.random.Generator) -> list[World]:
    """Your table of every window's score and true label."""
    return [simulations.read_world(table, name) for name in species or [None]]


@simulate.command(epilog=_GRID)
@click.argument("name", type=click.Choice(["powdermill", "hawaii"]))
@click.argument("folder", type=_PATH)
@click.option("--species", multiple=True, required=True, help="As the annotations name it, or 'all'. *")
@click.option("--scores", help="Real scores of these recordings. Without them, scores are synthetic.")
@click.option("--auc", default=STAND_IN.auc, help="The ROC-AUC of synthetic scores at a typical site.")
@runs_trials
def dataset(
    name: str,
    folder: Path,
    species: tuple[str, ...],
    scores: str | None,
    auc: float,
    rng: np.random.Generator,
) -> list[World]:
    """The real calls of the Powdermill or Hawaiian annotations in FOLDER."""
    calls = {"powdermill": simulations.powdermill, "hawaii": simulations.hawaii}[name](folder)
    real, classifier = None if scores is None else read_scores(scores), replace(STAND_IN, auc=auc)
    names = calls.species if species == ("all",) else dict.fromkeys(species)
    return [calls.world(name, real, classifier=classifier, rng=rng) for name in names]
