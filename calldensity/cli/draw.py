from pathlib import Path
from typing import get_args

import click

import calldensity.review
from calldensity.cli.options import by_option, save_and_tell, seed_option, species_option
from calldensity.cli.score_options import score_options
from calldensity.review.review import Design
from calldensity.scores import Scores


@click.command()
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the review.")
@click.option("-n", "--clips", default=200, help="Clips for each species, in all across the groups.")
@species_option
@by_option("Spread the clips over the groups of a column, such as site.")
@click.option(
    "--design", type=click.Choice(get_args(Design)), default="auto", help="log and uniform are the paper's."
)
@click.option("--bins", type=int, help="Bins for the log and uniform designs.  [default: 4]")
@seed_option
@score_options
def draw(
    scores: Scores,
    out: Path,
    clips: int,
    species: tuple[str, ...],
    by: tuple[str, ...],
    design: Design,
    bins: int | None,
    seed: int | None,
) -> None:
    """Draw clips from a classifier's scores, and save a sheet to fill in.

    \b
    Example:
      calldensity draw results/ --recordings audio/ --site folder --by site --out owl
    """
    review = calldensity.review.draw(
        scores, clips, species=species, by=by, design=design, bins=bins, rng=seed
    )
    save_and_tell(review, out)
