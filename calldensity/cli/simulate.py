"""`simulate`: a command for each kind of world, with shared options for its reviews."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import calldensity as cd
from calldensity import choices
from calldensity.cli.options import (
    Verb,
    emit,
    out_option,
    protect_answers,
    score_options,
    seed_option,
    tell_next,
    tell_notes,
)

if TYPE_CHECKING:
    import numpy as np

    from calldensity.simulations import World


_GRID: dict[str, dict[str, Any]] = {
    "clips": {"type": int, "default": [200], "help": "Clips to draw."},
    "method": {
        "type": click.Choice(get_args(choices.Method)),
        "help": "The estimator; that of `estimate` unless told.",
    },
    "design": {
        "type": click.Choice(get_args(choices.DesignName)),
        "help": "By default auto for curve, else log.",
    },
    "bins": {"type": int, "help": "Bins of the paper's designs; 4 unless told."},
    "prior": {"type": float, "help": "The constant c of the paper's methods; 0.1 unless told."},
    "level": {"type": float, "default": [0.9], "help": "The probability that each interval should hold."},
    "answered": {"type": float, "help": "The share of the sheet that is answered."},
    "rounds": {"type": int, "help": "The most rounds of listening."},
    "more": {"type": int, "help": "Clips in each later round; as many as the first unless told."},
    "stop_width": {"type": float, "help": "Stop once every interval is this narrow."},
    "stop_relative": {"type": float, "help": "Stop once every width is at most this times its estimate."},
}
_COLUMNS = {"multiple": True, "metavar": "COLUMN"}
_SINGLE: dict[str, dict[str, Any]] = {
    "by": {**_COLUMNS, "help": "Estimate for each group of a column. Repeat for several."},
    "draw_by": {**_COLUMNS, "help": "Spread the clips over these groups, if not those of --by."},
    "sort_by": {"metavar": "COLUMN", "help": "Sort the sheet before part of it is answered."},
    "compare": {"is_flag": True, "help": "Also measure differences and ratios between the groups."},
    "precision": {"type": float, "help": "Also measure the thresholds for this precision."},
    "unsure": {"default": 0.0, "help": "The chance that the listener is unsure of a clip."},
    "unsure_of_faint": {"default": 0.0, "help": "A further chance of that for a faint call."},
    "miss": {"default": 0.0, "help": "The chance of no to a call."},
    "false_yes": {"default": 0.0, "help": "The chance of yes to a window without one."},
    "fooled": {"default": 0.0, "help": "A further chance of that for a look-alike."},
    "cut": {"type": float, "help": "List only the scores from this threshold up."},
    "keep": {"type": float, "help": "List only this share of the scores, from the top."},
    "trials": {"default": 200, "help": "Reviews of each world under each choice of settings."},
    "workers": {"type": int, "help": "Processes; all cores unless told."},
    "scheduler": {"metavar": "ADDRESS", "help": "Run on this Dask cluster."},
    "by_group": {"is_flag": True, "help": "Give the --out table a row for each group."},
}


def runs_trials(make_worlds: Callable[..., Sequence[World]]) -> Callable[..., None]:
    """Turn a function from its own options and `rng` to worlds into a command that simulates them."""

    @functools.wraps(make_worlds)
    def run(seed: int | None, out: Path | None, **values: Any) -> None:
        import numpy as np

        from calldensity.files import require_folder

        given = {name: values.pop(name) for name in (*_GRID, *_SINGLE)}
        settings = cd.simulations.grid(
            **{name: list(given[name]) for name in _GRID if given[name]},
            **{name: given[name] or None for name in ("by", "draw_by", "sort_by")},
            **{name: given[name] for name in ("compare", "precision")},
            listener=cd.simulations.Listener(
                **{field.name: given[field.name] for field in fields(cd.simulations.Listener)}
            ),
        )
        if out is not None and out != Path("-"):
            # Found out now, not after an hour of trials.
            protect_answers(out)
            require_folder(out)
        rng = np.random.default_rng(seed)
        worlds = make_worlds(rng=rng, **values)
        if given["cut"] is not None or given["keep"] is not None:
            worlds = [world.cut(given["cut"], keep=given["keep"]) for world in worlds]
        where = {"workers": given["workers"], "client": given["scheduler"]}
        result = cd.simulations.simulate(worlds, settings, trials=given["trials"], rng=rng, **where)
        emit(result, result.tidy(by_group=given["by_group"]), out)
        tell_next("plan", "YOUR_SCORES", "--budget", given["clips"][0])

    repeatable = {name: {**o, "multiple": True, "help": f"{o['help']} *"} for name, o in _GRID.items()}
    command = seed_option(out_option(run))
    for name, options in reversed((repeatable | _SINGLE).items()):
        flag = "answered-share" if name == "answered" else name.replace("_", "-")
        command = click.option(f"--{flag}", name, **options)(command)
    return command


_EPILOG = "* Repeat the option to try several values. Every combination is run."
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


@simulate.command(cls=Verb, everyday="density auc clips method trials", epilog=_EPILOG)
@_density_option
@click.option("--auc", multiple=True, type=float, help="The classifier's ROC-AUC, in place of --noise. *")
@click.option(
    "--noise", default=choices.PAPER_NOISE, help="The noise ratio, from 0 (perfect) to 1 (useless)."
)
@click.option("--windows", default=100_000, help="The number of windows.")
@runs_trials
def synthetic(
    density: tuple[float, ...], auc: tuple[float, ...], noise: float, windows: int, rng: np.random.Generator
) -> list[World]:
    """The synthetic scores of Navine et al. (2024)."""
    return [
        cd.simulations.World(
            cd.simulations.synthetic(windows, share, noise=noise, auc=quality, rng=rng),
            f"density {share:g}" + ("" if quality is None else f", ROC-AUC {quality:g}"),
            "the paper's synthetic generator",
        )
        for share in dict.fromkeys(density)
        for quality in dict.fromkeys(auc or [None])
    ]


@simulate.command(cls=Verb, everyday="density sites by clips trials", epilog=_EPILOG)
@_density_option
@click.option("--sites", default=40, help="The number of sites.")
@click.option("--windows", default=3000, help="Windows at each site on each visit.")
@click.option("--visits", default=1, help="Periods in which every site is recorded.")
@click.option("--empty", default=0.0, help="The share of sites with no calls.")
@click.option("--bout", default=1.0, help="The mean length of a bout, in windows.")
@click.option("--auc", default=0.95, help="The classifier's ROC-AUC at a typical site.")
@click.option(
    "--shape", type=click.Choice(get_args(choices.NoiseShape)), default="normal", help="The scores' noise."
)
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
    classifier = cd.simulations.Classifier(**options)
    return [
        cd.simulations.study(
            sites, windows, share, classifier=classifier, name=f"density {share:g}", **layout
        )
        for share in dict.fromkeys(density)
    ]


@simulate.command(cls=Verb, everyday="annotations species by clips trials", epilog=_EPILOG)
@click.option("--annotations", required=True, type=_PATH, help="Raven tables or a CSV: a file or a folder.")
@click.option("--annotation-column", multiple=True, metavar="OURS=YOURS", help="As in species=Tags.")
@click.option("--species", multiple=True, help="A species of the scores. *")
@click.option(
    "--label", "labels", multiple=True, help="What the annotations call it, or 'all'. Repeat for several."
)
@click.option(
    "--unannotated",
    type=click.Choice(get_args(choices.Unannotated)),
    default="refuse",
    help="Scored recordings with no annotation hold no call (silent), or were not heard (skip).",
)
@score_options
@runs_trials
def annotated(
    scores: cd.Scores,
    annotations: Path,
    annotation_column: tuple[str, ...],
    species: tuple[str, ...],
    rng: np.random.Generator,
    **options: Any,
) -> list[World]:
    """Your scores of fully annotated recordings."""
    if options["labels"] and len(species) > 1:
        raise click.UsageError("--label names the annotations of one --species. Run each species by itself.")
    columns = dict(pair.partition("=")[::2] for pair in annotation_column)
    calls = cd.simulations.read_annotations(annotations, columns=columns)
    return [cd.simulations.annotated(scores, calls, name, **options) for name in species or [None]]


@simulate.command(cls=Verb, everyday="species by clips trials", epilog=_EPILOG)
@click.argument("table", type=_PATH)
@click.option("--species", multiple=True, help="A species, if the table has several. *")
@runs_trials
def labelled(table: Path, species: tuple[str, ...], rng: np.random.Generator) -> list[World]:
    """Your table of every window's score and true label."""
    return [cd.simulations.read_world(table, name) for name in species or [None]]


@simulate.command(cls=Verb, everyday="species scores by clips trials", epilog=_EPILOG)
@click.argument("name", type=click.Choice(["powdermill", "hawaii"]))
@click.argument("folder", type=_PATH)
@click.option("--species", multiple=True, required=True, help="As the annotations name it, or 'all'. *")
@click.option("--scores", help="Real scores of these recordings. Without them, scores are synthetic.")
@click.option(
    "--auc", default=choices.STAND_IN_AUC, help="The ROC-AUC of synthetic scores at a typical site."
)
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
    from calldensity.simulations.datasets import STAND_IN

    calls = {"powdermill": cd.simulations.powdermill, "hawaii": cd.simulations.hawaii}[name](folder)
    real, classifier = None if scores is None else cd.read_scores(scores), replace(STAND_IN, auc=auc)
    tell_notes(real.notes if real else ())
    names = calls.species if species == ("all",) else dict.fromkeys(species)
    return [calls.world(name, real, classifier=classifier, rng=rng) for name in names]
