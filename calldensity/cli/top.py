from pathlib import Path

import click

from calldensity.cli.options import (
    by_option,
    folder_argument,
    moved_scores,
    save_and_tell,
    scores_option,
    seed_option,
    species_option,
)
from calldensity.review import draw_top, load_review


@click.command()
@folder_argument
@click.option("-k", "--clips", default=5, help="Top scores to take from each group.")
@species_option
@by_option("The groups, such as site. By default, as first drawn.")
@scores_option
@seed_option
def top(
    folder: Path,
    clips: int,
    species: tuple[str, ...],
    by: tuple[str, ...],
    moved: Path | None,
    seed: int | None,
) -> None:
    """Add each group's top scores to a review, to confirm a rare presence.

    They can prove that the species is there, and never count as a random sample.
    """
    review = load_review(folder)
    scores = moved_scores(review, moved)
    save_and_tell(draw_top(review, clips, species=species, by=by or None, scores=scores, rng=seed), folder)
