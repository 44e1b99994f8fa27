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
from calldensity.estimates.borderline import draw_borderline
from calldensity.review import load_review


@click.command()
@folder_argument
@click.option("-n", "--clips", default=100, help="New clips for each species, shared among the groups.")
@species_option
@by_option("The groups, such as site. By default, as first drawn.")
@scores_option
@seed_option
def borderline(
    folder: Path,
    clips: int,
    species: tuple[str, ...],
    by: tuple[str, ...],
    moved: Path | None,
    seed: int | None,
) -> None:
    """Add clips to train on, from each group's scores where about half are calls.

    Answer them, then give the review to `calldensity train`. They never count as a random sample.
    """
    review = load_review(folder)
    scores = moved_scores(review, moved)
    save_and_tell(
        draw_borderline(review, clips, species=species, by=by or None, scores=scores, rng=seed), folder
    )
