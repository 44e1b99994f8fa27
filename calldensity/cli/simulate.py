"""Planning a study by simulation: `plan`, and a `simulate` command for each kind of world."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import calldensity as cd
from calldensity import choices
from calldensity.cli.keywords import Command, keyword, like, taken
from calldensity.cli.options import EXISTING, Verb, emit, given, out_option, tell_next, tell_notes
from calldensity.cli.survey import read_source, reading_options, score_options, typed_source

if TYPE_CHECKING:
    from calldensity.simulations import World


@click.command(cls=Verb, everyday="budget by species sites days years change")
@click.argument("source", required=False)
@keyword("--budget", type=int, help="Plan a survey: further answers in all, for all species and groups.")
@keyword("--rounds", type=int, help="The rounds of --budget.  [default: 4, or 1 for a review]")
@keyword("-n", "--clips", multiple=True, type=int, help="Clips a species to try; for power, each year.")
@keyword("--sites", multiple=True, type=int, help="For power: the sites; repeat any of these four.")
@keyword("--days", multiple=True, type=int, help="The days that each records in a year.")
@keyword("--years", multiple=True, type=int, help="The years.")
@keyword("--change", multiple=True, type=float, help="Over all the years: -0.3 is a fall of 30%.")
@like("plan", "windows", type=int)
@like("plan", "variation density occupancy auc species by trials level rng")
@click.option("--width", type=float, help="Give the budget for an interval this wide.")
@out_option
@reading_options
def plan(source: str | None, width: float | None, out: Path | None, **options: Any) -> None:
    """What listening would settle, or the chance of detecting a change.

    SOURCE is the scores, or with --budget a review. With --change it is a pilot's review or saved estimate,
    or is left out for --density and --occupancy.

    \b
    Example:
      calldensity plan spring --budget 500
      calldensity plan spring --sites 40 --days 10 --years 5 --change -0.3
    """
    from calldensity.review.storage import MANIFEST

    if width is not None and {"budget", "change"} & set(options):
        raise click.UsageError("--width goes with neither --budget nor --change.")
    of_power = {"sites", "days", "years", "change"} & set(options)
    pilot: Any = None
    if source is not None and Path(source, MANIFEST).is_file():
        pilot = cd.load_review(source)
        pilot = cd.estimate(pilot, rng=options.get("rng")) if of_power else pilot
    elif source is not None:
        pilot = cd.load_estimate(source) if of_power else read_source(source, options)
    elif not of_power:
        raise click.UsageError("Give SOURCE, or ask for the power to detect a --change.")
    result = cd.plan(pilot, **{name: one for name, one in options.items() if not name.startswith("scores_")})
    if width is not None and isinstance(result, cd.Plan):
        budgets = result.clips_for(width)
        emit(f"{result}\n\n{budgets.to_string(index=False)}", budgets, out)
    else:
        emit(result, result.tidy(), out)
    # A further round is one step; a whole survey starts with the first of its rounds.
    if isinstance(pilot, cd.Review):
        tell_next("more", source, *given("species", "by", "budget"))
    elif isinstance(pilot, cd.Scores):
        first = ["--budget", -(-options["budget"] // options.get("rounds", 4))] if "budget" in options else []
        tell_next("draw", *typed_source(), *given("species", "by"), *first, "--out", "review")


def runs_trials(make_worlds: Callable[..., Sequence[World]]) -> Command:
    """Turn a function from its own options and `rng` to worlds into a command that simulates them."""
    settings = functools.partial(like, "simulations.Settings")

    @settings("clips", multiple=True, help="Clips to draw.")
    @settings("method", multiple=True, help="The estimator, by default that of `estimate`.")
    @settings("by", help="Estimate for each group of a column.")
    @settings("design bins prior level answered:answered-share rounds more", multiple=True)
    @settings("stop_width stop_relative", multiple=True)
    @settings("draw_by sort_by compare precision")
    @like("simulations.Listener", "unsure unsure_of_faint miss false_yes fooled")
    @keyword("--cut", type=float, help="List only the scores from this threshold up.")
    @keyword("--keep", type=float, help="List only this share of the scores, from the top.")
    @like("simulations.simulate", "trials workers client:scheduler rng")
    @click.option("--by-group", is_flag=True, help="Give the --out table a row for each group.")
    @out_option
    @functools.wraps(make_worlds)
    def run(by_group: bool, out: Path | None, **options: Any) -> None:
        import numpy as np

        from calldensity.simulations import Listener, Settings, grid, simulate

        chosen = {
            name: list(value) if isinstance(value, tuple) and name not in ("by", "draw_by") else value
            for name, value in taken(options, *Settings.__annotations__).items()
        }
        settings = grid(**chosen, listener=Listener(**taken(options, *Listener.__annotations__)))
        running = taken(options, "trials", "workers", "client")
        cut, keep = options.pop("cut", None), options.pop("keep", None)
        rng = np.random.default_rng(options.pop("rng", None))
        worlds = make_worlds(rng=rng, **options)
        if cut is not None or keep is not None:
            worlds = [world.cut(cut, keep=keep) for world in worlds]
        result = simulate(worlds, settings, rng=rng, **running)
        emit(result, result.tidy(by_group=by_group), out)
        tell_next("plan", "YOUR_SCORES", "--budget", settings[0].clips)

    return run


@click.group()
def simulate() -> None:
    """Would the interval have held? Repeat a review many times where the truth is known.

    \b
      calldensity simulate synthetic --density 0.01 --method curve --method beta
      calldensity simulate study --sites 12 --wind 0.5 --by site --trials 50
      calldensity simulate annotated scores.csv --annotations raven-tables/
    """


_world = functools.partial(simulate.command, cls=Verb, epilog="Every combination of repeated options is run.")
_density_option = click.option("--density", multiple=True, default=[0.1], help="The true one. Repeatable.")


@_world(everyday="density auc clips method trials")
@_density_option
@like("simulations.synthetic", "auc", multiple=True)
@like("simulations.synthetic", "noise")
@click.option("--windows", default=100_000, help="The number of windows.")
@runs_trials
def synthetic(density: Sequence[float], windows: int, **options: Any) -> list[World]:
    """The synthetic scores of Navine et al. (2024)."""
    auc = options.pop("auc", [None])
    return [
        cd.simulations.World(
            cd.simulations.synthetic(windows, share, auc=quality, **options),
            f"density {share:g}" + ("" if quality is None else f", ROC-AUC {quality:g}"),
            "the paper's synthetic generator",
        )
        for share in dict.fromkeys(density)
        for quality in dict.fromkeys(auc)
    ]


@_world(everyday="density sites by clips trials")
@_density_option
@like("simulations.study", "sites", help="The number of sites.")
@like("simulations.study", "windows visits empty bout")
@like("simulations.Classifier", "auc shape missed background_sd loudness_sd troubled quieter look_alike wind")
@runs_trials
def study(density: Sequence[float], **options: Any) -> list[World]:
    """Generated sites, with the covariates site, treatment, elevation and visit.

    Unless told, --background-sd is 0.3 and --loudness-sd 0.4.
    """
    from calldensity.simulations import Classifier, study

    varying: dict[str, Any] = {"background_sd": 0.3, "loudness_sd": 0.4}
    options["classifier"] = Classifier(**varying | taken(options, *Classifier.__annotations__))
    return [study(density=share, name=f"density {share:g}", **options) for share in dict.fromkeys(density)]


@_world(everyday="annotations species by clips trials")
@click.option(
    "--annotations", required=True, type=EXISTING, help="Raven tables or a CSV: a file or a folder."
)
@click.option("--annotation-column", "pairs", multiple=True, metavar="OURS=YOURS", help="As in species=Tags.")
@like("simulations.annotated", "species labels:label", multiple=True)
@like("simulations.annotated", "unannotated")
@score_options
@runs_trials
def annotated(scores: cd.Scores, annotations: Path, pairs: Sequence[str], **options: Any) -> list[World]:
    """Your scores of fully annotated recordings."""
    species, _ = options.pop("species", [None]), options.pop("rng")
    if "labels" in options and len(species) > 1:
        raise click.UsageError("--label names the annotations of one --species. Run each species by itself.")
    calls = cd.simulations.read_annotations(
        annotations, columns=dict(one.partition("=")[::2] for one in pairs)
    )
    return [cd.simulations.annotated(scores, calls, name, **options) for name in species]


@_world(everyday="species by clips trials")
@click.argument("table", type=EXISTING)
@click.option("--species", multiple=True, help="A species, if the table has several. Repeatable.")
@runs_trials
def labelled(table: Path, species: tuple[str, ...], rng: Any) -> list[World]:
    """Your table of every window's score and true label."""
    return [cd.simulations.read_world(table, name) for name in species or [None]]


@_world(everyday="species scores by clips trials")
@click.argument("name", type=click.Choice(["powdermill", "hawaii"]))
@click.argument("folder", type=EXISTING)
@click.option("--species", multiple=True, required=True, help="As annotated, or 'all'. Repeatable.")
@click.option("--scores", help="Real scores of these recordings. Without them, scores are synthetic.")
@click.option("--auc", default=choices.STAND_IN_AUC, help="Of synthetic scores at a typical site.")
@runs_trials
def dataset(
    name: str, folder: Path, species: Sequence[str], scores: str, auc: float, rng: Any
) -> list[World]:
    """The real calls of the Powdermill or Hawaiian annotations in FOLDER."""
    from calldensity.simulations.datasets import STAND_IN

    calls = {"powdermill": cd.simulations.powdermill, "hawaii": cd.simulations.hawaii}[name](folder)
    real, classifier = None if scores is None else cd.read_scores(scores), replace(STAND_IN, auc=auc)
    tell_notes(real.notes if real else ())
    names = calls.species if species == ("all",) else dict.fromkeys(species)
    return [calls.world(name, real, classifier=classifier, rng=rng) for name in names]
