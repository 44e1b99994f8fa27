"""A review as its user sees it."""

import dataclasses
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from calldensity.advice import option
from calldensity.display import Printed, Printout
from calldensity.review.folder import open_folder, read_folder, review_locked, save_review, write_folder
from calldensity.review.journal import Journal
from calldensity.review.labels import Hearings, History, one_line
from calldensity.review.options import scores_of
from calldensity.review.sheets import YES_MEANS, add_sheet, open_sheet, parse_sheet
from calldensity.review.state import ReviewState
from calldensity.review.storage import FORMAT
from calldensity.review.unread import search_sheet
from calldensity.scores import Scores, join_covariates


class Review(ReviewState, Printed):
    """Clips to listen to, and the answers so far. Make one with `draw` or `load_review`.

    A review never changes: its methods return a new one.

    Attributes
    ----------
    species
        The names of the species under review.
    blocks
        A row for each part of a recording, with its time and covariates. A clip's `block` is its row here.
    """

    def __dir__(self) -> list[str]:
        return [*dir(object), *vars(Review).keys() - {"printout"}, "blocks", "species"]

    def sheet(self, *, second: str | None = None) -> pd.DataFrame:
        """The clips not yet answered, shuffled within each species, with an empty `label` to fill in.

        Write yes if some part of a call lies inside the window, no if none does, or unsure.
        On one budget the species take turns, and the rows of a window that is asked about several adjoin.

        Parameters
        ----------
        second
            A listener's name. The sheet then has the clips that others answered and that most need a second
            hearing: unsure or disputed ones, the only yes at a site, and a random share.

        Returns
        -------
        DataFrame
            A row for each clip and species, without scores.
        """
        if second is None:
            return self.blank_sheet()
        history, hearings = History(self.answers), Hearings(self.drawn, self.blocks, self.by)
        if not (second := history.listeners.spell(one_line(second))):
            raise ValueError(f"Name the listener who gives the second hearing, as in {option(second='Ana')}.")
        hearings.take_in(history, self.labels)
        return self.blank_sheet(hearings.asks(second)).assign(listener=second, hearing="second")

    def with_labels(
        self, sheet: pd.DataFrame | str | PathLike[str], *, listener: str = "", replace: bool = False
    ) -> "Review":
        """This review with the answers of a filled-in sheet.

        Parameters
        ----------
        sheet
            A table, CSV file or workbook with `clip` and `label`, in any order of rows. Blank labels
            are clips not yet heard. Or a folder of exported clips, sorted into Positive and Negative.
        listener
            Who answered, unless the sheet has a `listener` column. Every listener's answer is kept, and
            the clips that several have heard show how often each errs.
        replace
            Take changed answers as corrections. The earlier ones stay in the saved history. An old copy
            of a sheet does not undo corrections made since.

        Returns
        -------
        Review
            A new one, with these answers too.
        """
        table = sheet if isinstance(sheet, pd.DataFrame) else open_sheet(sheet)
        parsed = parse_sheet(table, "The sheet" if table is sheet else str(sheet), self.drawn, listener)
        answers = add_sheet(self.answers, parsed, replace=replace)
        search_sheet(sheet, self.drawn, answers)
        return dataclasses.replace(self, answers=answers)

    def with_covariates(
        self, table: pd.DataFrame | str | PathLike[str], *, on: str | Sequence[str] | None = None
    ) -> "Review":
        """This review with more columns to estimate by, from a table keyed by file, site or the like.

        Parameters
        ----------
        table
            A DataFrame, or the path of a table.
        on
            The column to join by, where several could serve.

        Returns
        -------
        Review
            A new one.
        """
        return dataclasses.replace(self, blocks=join_covariates(self.blocks, table, on=on), _groups={})

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the review to a folder, with a sheet to fill in. Answers and rounds already there are kept.

        Parameters
        ----------
        folder
            A new folder, or the one that this review came from.
        """
        save_review(self, Path(folder).expanduser())

    def clips(self) -> pd.DataFrame:
        """Every clip, answered or not. Not for the listener's eyes.

        Returns
        -------
        DataFrame
            Each clip's window, `score`, `round` and `label`, and its chance of being drawn, `inclusion`.
        """
        return self.drawn.assign(inclusion=self.clip_chances(), label=self.said.tolist())

    def summary(self) -> pd.DataFrame:
        """How far the listening has come.

        Returns
        -------
        DataFrame
            One row a species: its windows, its clips, and how they were answered.
        """
        tally = pd.crosstab(self.drawn["species"].to_numpy(), self.said).rename(columns={"": "waiting"})
        tally = tally.reindex(index=self.species, columns=["yes", "no", "unsure", "waiting"], fill_value=0)
        tally.insert(0, "clips", tally.sum(axis=1))
        tally.insert(0, "windows", [int(census.windows.sum()) for census in self.censuses.values()])
        return tally.rename_axis(index="species", columns=None).reset_index()

    def printout(self) -> Printout:
        rounds, notes = "; ".join(map(str, self.rounds)), self.remarks()
        if len(self.labels) < len(self.drawn):
            notes += ["Next: fill in the sheet's labels with yes, no or unsure.", YES_MEANS]
        title = f"Review of {len(self.drawn):,} clips, {len(self.labels):,} answered ({rounds})"
        return Printout(title, self.summary(), notes, whole=True)


def load_review(folder: str | PathLike[str], *, scores: Scores | None = None) -> Review:
    """Open a saved review, with its recorded answers and those of the sheets in its folder.

    Rounds that were drawn in copies of the folder are joined. Any other file there that holds answers is
    named in a warning.

    Parameters
    ----------
    folder
        Where `Review.save` wrote it.
    scores
        Needed only to draw more, and only if the scores cannot be found where they were. Scores other
        than those that the review was drawn from are refused.

    Returns
    -------
    Review
        With every answer so far.
    """
    path = Path(folder).expanduser()
    with review_locked(path):
        review = open_folder(path, Review, scores)[0]
    return review if scores is None else dataclasses.replace(review, scores=scores_of(review, scores))


def open_to_answer(folder: Path) -> tuple[Review, Journal]:
    """A saved review, and a journal that holds all its answers and takes more. Hold the lock."""
    review, journal, manifests = open_folder(folder, Review)
    journal.history.merge(review.answers)
    if next(iter(manifests.values()))["format"] < FORMAT or journal.lacks_answers():
        write_folder(review, journal, manifests)
    return review, journal


def read_saved(folder: Path) -> Review:
    """A saved review with its recorded answers alone."""
    with review_locked(folder):
        return read_folder(folder, Review)[0]
