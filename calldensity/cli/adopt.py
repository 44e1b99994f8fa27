from pathlib import Path

import click

from calldensity.cli.options import folder_argument, moved_scores, save_and_tell, scores_option
from calldensity.review import adopt_labels, load_review


@click.command()
@folder_argument
@click.argument("sources", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--species", help="Take only this species, or name the one that the labels are for.")
@click.option("--column", help="The Raven or Dipper column with the verdicts.  [default: annotation]")
@click.option("--replace", is_flag=True, help="Take changed verdicts of the same source as corrections.")
@scores_option
def adopt(
    folder: Path,
    sources: tuple[Path, ...],
    species: str | None,
    column: str | None,
    replace: bool,
    moved: Path | None,
) -> None:
    """Add labels made in BirdNET's review tab, Raven, Dipper or Perch.

    They can prove presence, and never count as a random sample.
    """
    review = load_review(folder)
    scores = moved_scores(review, moved)
    for source in sources:
        review = adopt_labels(review, source, species=species, column=column, replace=replace, scores=scores)
    save_and_tell(review, folder)
