from pathlib import Path
from typing import Any

import click

from calldensity.cli.options import by_option, emit, level_option, out_option, seed_option, species_option
from calldensity.cli.score_options import score_options
from calldensity.estimates import planning
from calldensity.scores import Scores


@click.command()
@click.option("-n", "--clips", multiple=True, type=int, default=planning.BUDGETS, help="A budget to try.")
@click.option("--density", multiple=True, type=float, default=planning.DENSITIES, help="A density to assume.")
@click.option("--auc", default=0.9, help="The classifier's assumed ROC-AUC.")
@click.option("--width", type=float, help="Give the budget for an interval this wide.")
@species_option
@by_option("Plan for estimates by this column, such as site.")
@level_option
@seed_option
@out_option
@score_options
def plan(scores: Scores, width: float | None, seed: int | None, out: Path | None, **options: Any) -> None:
    """Before anyone listens: how wide an interval each budget of clips buys."""
    result = planning.plan(scores, rng=seed, **options)
    if width is None:
        emit(result, result.tidy(), out)
    else:
        budgets = result.clips_for(width)
        emit(f"{result}\n\n{budgets.to_string(index=False)}", budgets, out)
