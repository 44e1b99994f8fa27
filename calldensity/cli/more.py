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
from calldensity.review import draw_more, load_review


@click.command()
@folder_argument
@click.option("-n", "--clips", default=100, help="New clips for each species.")
@species_option
@by_option("Narrow the estimates of this column's groups. By default, as first drawn.")
@click.option(
    "--group", "groups", multiple=True, help="Only this group; with several --by, as in north,2024."
)
@click.option("--study", is_flag=True, help="Narrow the estimate of the whole study, not of its groups.")
@scores_option
@seed_option
def more(
    folder: Path,
    clips: int,
    species: tuple[str, ...],
    by: tuple[str, ...],
    groups: tuple[str, ...],
    study: bool,
    moved: Path | None,
    seed: int | None,
) -> None:
    """Draw more clips, where they most reduce the uncertainty."""
    if study and (by or groups):
        raise click.UsageError("--study cannot be combined with --by or --group.")
    review = load_review(folder)
    columns = len(by or review.rounds[0].by)
    review = draw_more(
        review,
        clips,
        species=species,
        by=() if study else by or None,
        groups=[tuple(group.split(",", columns - 1)) for group in groups] or None,
        scores=moved_scores(review, moved),
        rng=seed,
    )
    save_and_tell(review, folder)
