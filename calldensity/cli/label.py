from pathlib import Path

import click

from calldensity.cli.options import folder_argument, save_and_tell
from calldensity.review.folder import read_saved
from calldensity.review.folder_sheets import with_sheets


@click.command()
@folder_argument
@click.argument("sheets", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--listener", default="", show_default=False, help="Who answered. Disagreements count as unsure."
)
@click.option(
    "--replace", is_flag=True, help="Take changed answers as corrections. The old ones are kept on file."
)
def label(folder: Path, sheets: tuple[Path, ...], listener: str, replace: bool) -> None:
    """Add the answers of filled-in sheets (CSV or xlsx) to a review.

    Sheets kept in the review's folder under a name that starts with "sheet" are read without this step.
    A sheet can also be a folder of exported clips that were sorted into Positive and Negative.
    """
    review = read_saved(folder)
    if replace and not listener:
        # The answer that is being corrected may so far stand only in one of the folder's sheets.
        review = with_sheets(review, folder, unanswered_only=True)
    for sheet in sheets:
        review = review.with_labels(sheet, listener=listener, replace=replace)
    save_and_tell(review, folder)
