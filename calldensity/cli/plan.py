"""What listening or a field season would buy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import calldensity as cd
from calldensity.cli.options import (
    READING_PARAMETERS,
    Verb,
    by_option,
    emit,
    given,
    level_option,
    out_option,
    score_options,
    seed_option,
    species_option,
    tell_next,
)


def _any_source(command: Callable[..., None]) -> Callable[..., None]:
    """Add SOURCE: scores with the options for reading them, a review, a saved estimate or nothing."""
    reading = score_options(command)

    @functools.wraps(reading)
    def either(source: str | None, **options: Any) -> None:
        from calldensity.review.storage import MANIFEST

        own = {name: value for name, value in options.items() if not name.startswith("scores_")}
        of_power = any(own[name] for name in ("sites", "days", "years", "change"))
        if source is None and not of_power:
            raise click.UsageError("Give SOURCE, or ask for the power to detect a --change.")
        if source is not None and Path(source, MANIFEST).is_file():
            review = cd.load_review(source)
            command(cd.estimate(review, rng=own["seed"]) if of_power else review, **own)
        elif of_power:
            command(source and cd.load_estimate(source), **own)
        else:
            reading(source, **options)

    for parameter in either.__click_params__:  # type: ignore[attr-defined]
        parameter.required &= parameter.name != "source"
    return either


@click.command(cls=Verb, everyday="budget by species sites days years change")
@click.option("--budget", type=int, help="Plan a survey: further answers in all, for all species and groups.")
@click.option("--rounds", type=int, help="The rounds of --budget.  [default: 4, or 1 for a review]")
@click.option("--trials", type=int, help="Simulations to run.  [default: 5 with --budget, else 20]")
@click.option("-n", "--clips", multiple=True, type=int, help="Clips a species to try; for power, each year.")
@click.option("--sites", multiple=True, type=int, help="For power: the sites. Repeat any of these four.")
@click.option("--days", multiple=True, type=int, help="The days that each records in a year.")
@click.option("--years", multiple=True, type=int, help="The years.")
@click.option("--change", multiple=True, type=float, help="Over all the years: -0.3 is a fall of 30%.")
@click.option("--variation", type=float, help="Of a site's log density between years.  [default: 0.3]")
@click.option("--windows", type=int, help="Those of a site in a day.  [default: the pilot's, or 1200]")
@click.option("--density", multiple=True, type=float, help="A density to assume, with no pilot.")
@click.option("--occupancy", type=float, help="The share of sites with the species, with no pilot.")
@click.option("--auc", type=float, help="The classifier's assumed ROC-AUC.  [default: 0.9]")
@click.option("--width", type=float, help="Give the budget for an interval this wide.")
@species_option
@by_option("Plan for estimates by this column, such as site.")
@level_option
@seed_option
@out_option
@_any_source
def plan(scores: Any, width: float | None, seed: int | None, out: Path | None, **options: Any) -> None:
    """What listening would settle, or the chance of detecting a change.

    SOURCE is the scores, or with --budget a review. With --change it is a pilot's review or saved estimate,
    or is left out for --density and --occupancy.

    \b
    Example:
      calldensity plan spring --budget 500
      calldensity plan spring --sites 40 --days 10 --years 5 --change -0.3
    """
    if width is not None and (options["budget"] is not None or options["change"]):
        raise click.UsageError("--width goes with neither --budget nor --change.")
    result = cd.plan(scores, rng=seed, **options)
    if width is not None and isinstance(result, cd.Plan):
        budgets = result.clips_for(width)
        emit(f"{result}\n\n{budgets.to_string(index=False)}", budgets, out)
    else:
        emit(result, result.tidy(), out)
    # A further round is one step; a whole survey starts with the first of its rounds.
    if isinstance(scores, cd.Review):
        tell_next("more", *given("source", "species", "by", "budget"))
    elif isinstance(scores, cd.Scores):
        first = ["--budget", -(-options["budget"] // (options["rounds"] or 4))] if options["budget"] else []
        tell_next(
            "draw",
            *given("source"),
            *given(*READING_PARAMETERS[1:], "species", "by"),
            *first,
            "--out",
            "review",
        )
