"""Drawing clips and answering them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, get_args

import click

import calldensity as cd
from calldensity import choices
from calldensity.cli.options import (
    Verb,
    by_option,
    by_words,
    command_line,
    folder_argument,
    moved_scores,
    score_options,
    scores_option,
    seed_option,
    species_option,
    tell_next,
)

audio_option = click.option(
    "--audio",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of recordings, if they have moved.",
)
channel_option = click.option(
    "--channel", type=click.IntRange(min=1), help="One channel, counted from 1.  [default: as scored]"
)
band_option = click.option(
    "--band", nargs=2, type=float, metavar="LOW HIGH", help="The frequencies to show, in Hz."
)
references_option = click.option(
    "--references",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of example calls, named for their species.",
)
_SPEED = "Of playback: 0.1 for bats, 16 for blue whales."
aim_option = click.option(
    "--aim", help="presence, density, dates (first and last calls), or a formula such as '~ habitat'."
)
budget_option = click.option(
    "--budget", type=int, help="In place of --clips: answers in all, shared among the species and groups."
)


def save_and_tell(review: cd.Review, folder: Path) -> None:
    from calldensity.review.folder import sheets_waiting
    from calldensity.review.sheets import YES_MEANS
    from calldensity.stats.design import CHECKLIST

    review.save(folder)
    saved = cd.load_review(folder)
    click.echo(saved.summary().to_string(index=False))
    if saved.on_budget and len(saved.species) > CHECKLIST:
        windows = len(saved.drawn.drop_duplicates(["file", "start"]))
        click.echo(
            f"\nThat is {windows:,} windows to hear. Some are checklists, which have a row for every "
            f"species and cost {CHECKLIST} answers."
        )
    if note := saved.rounds[-1].note:
        click.echo(f"\n{note}")
    estimating = command_line("estimate", folder, *by_words(saved.by))
    if sheets := sheets_waiting(saved, folder):
        click.echo(f"\n{YES_MEANS}\nNext: {command_line('listen', folder)}")
        click.echo(f"  or: fill in {' and '.join(map(str, sheets))} with yes, no or unsure")
        click.echo(f"Then: {estimating}")
    else:
        click.echo(f"\nNext: {estimating}")


@click.command(cls=Verb, everyday="out budget clips by species recordings site timezone")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the review.")
@click.option(
    "-n", "--clips", type=int, help="Clips for each species, in all across the groups.  [default: 200]"
)
@budget_option
@species_option
@by_option("Spread the clips over the groups of a column, such as site.")
@click.option(
    "--design",
    type=click.Choice(get_args(choices.DesignName)),
    default="auto",
    help="log and uniform are the paper's.",
)
@click.option("--bins", type=int, help="Bins for the log and uniform designs.  [default: 4]")
@seed_option
@score_options
def draw(scores: cd.Scores, out: Path, clips: int | None, seed: int | None, **options: Any) -> None:
    """Draw clips from a classifier's scores, to hear in a page or mark in a sheet.

    SOURCE is the results, as for `calldensity scores`, or the survey file that it saved.

    \b
    Example:
      calldensity draw survey.toml --by site --budget 200 --out spring
    """
    save_and_tell(cd.draw(scores, clips, rng=seed, **options), out)


@click.command(cls=Verb, everyday="listener budget audio species")
@folder_argument
@audio_option
@click.option("--listener", default="", show_default=False, help="Your name. Otherwise the page asks.")
@species_option
@click.option(
    "--budget",
    type=click.IntRange(min=1),
    help="Draw further rounds until the review has cost this many answers.",
)
@by_option("The groups that further rounds are for. By default, as first drawn.")
@aim_option
@scores_option
@band_option
@click.option("--speed", type=float, help=_SPEED)
@channel_option
@references_option
@click.option("--port", type=click.IntRange(0, 65535), help="By default 8642, or any free one.")
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser.")
def listen(folder: Path, by: tuple[str, ...], moved: Path | None, **options: Any) -> None:
    """Hear a review's clips in a local page, and answer with Y, N or U.

    Each answer is saved at once, so you can stop whenever you like and go on another day.

    \b
    Example:
      calldensity listen owl --audio /Volumes/field --band 0 3000
    """
    from calldensity.review.folder import read_saved

    with cd.listen(folder, by=by or None, scores=moved, **options) as page, suppress(KeyboardInterrupt):
        click.echo(f"{page}\nPress Ctrl+C to stop.")
        page.wait()
    estimating = command_line("estimate", folder, *by_words(by or read_saved(folder).by))
    click.echo(f"\n{page.progress()}\nNext: {estimating}")


@click.command(cls=Verb, everyday="out listener species audio")
@folder_argument
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new folder.")
@audio_option
@species_option
@click.option(
    "--listener", "listeners", multiple=True, metavar="NAME", help="Repeat, to share out the clips."
)
@click.option("--page/--no-page", default=True, help="Write listen.html, which takes most of the time.")
@click.option("--vouchers", is_flag=True, help="Just the clips answered yes, as evidence.")
@click.option("--answered", is_flag=True, help="Include answered clips, for a second opinion.")
@click.option("--second", metavar="NAME", help="Just the second hearings that the review asks of a listener.")
@click.option("--context", default=0.0, help="Seconds to add on each side of the window.")
@band_option
@click.option("--speed", default=1.0, help=_SPEED)
@references_option
@channel_option
def clips(folder: Path, out: Path, **options: Any) -> None:
    """Export blind clips for a colleague: a page that needs nothing installed, audio files and a sheet.

    \b
    Example:
      calldensity clips owl --out owl-clips --listener Ana --listener Ben
      calldensity label owl answers-owl-Ana.csv
    """
    click.echo(cd.export_clips(cd.load_review(folder), out, **options))
    if not options["vouchers"]:
        tell_next("label", folder, "ANSWERS.csv")


@click.command(cls=Verb, everyday="listener replace")
@folder_argument
@click.argument("sheets", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--listener", default="", show_default=False, help="Who answered.")
@click.option(
    "--replace", is_flag=True, help="Take changed answers as corrections. The old ones are kept on file."
)
def label(folder: Path, sheets: tuple[Path, ...], listener: str, replace: bool) -> None:
    """Add answers to a review: filled-in sheets (CSV or xlsx), or the files that listen.html saves.

    Sheets kept in the review's folder under a name that starts with "sheet" are read without this step.
    A sheet can also be a folder of exported clips that were sorted into Positive and Negative.
    """
    from calldensity.review.folder import read_saved
    from calldensity.review.saving import with_sheets

    review = read_saved(folder)
    if replace and not listener:
        # The answer that is being corrected may so far stand only in one of the folder's sheets.
        review = with_sheets(review, folder, unanswered_only=True)
    for sheet in sheets:
        review = review.with_labels(sheet, listener=listener, replace=replace)
    save_and_tell(review, folder)


@click.command(cls=Verb, everyday="budget clips species")
@folder_argument
@click.option("-n", "--clips", type=int, help="New clips for each species.  [default: 100]")
@budget_option
@species_option
@by_option("Narrow the estimates of this column's groups. By default, as first drawn.")
@click.option(
    "--group", "groups", multiple=True, help="Only this group; with several --by, as in north,2024."
)
@aim_option
@click.option("--study", is_flag=True, help="Narrow the estimate of the whole study, not of its groups.")
@click.option("--second", metavar="NAME", help="In place of new clips: a sheet of second hearings for NAME.")
@scores_option
@seed_option
def more(folder: Path, groups: tuple[str, ...], study: bool, second: str | None, **options: Any) -> None:
    """Draw more clips, where they most reduce the uncertainty."""
    clips, budget, by = options.pop("clips"), options["budget"], options.pop("by")
    if study and (by or groups):
        raise click.UsageError("--study cannot be combined with --by or --group.")
    review = cd.load_review(folder)
    if second is not None:
        if any([clips, budget, by, groups, study, options["aim"]]):
            raise click.UsageError("--second draws no new clips, and takes no other option than --species.")
        _write_second_sheet(review, folder, second, options["species"])
        return
    options["groups"] = [tuple(group.split(",", len(by or review.by) - 1)) for group in groups] or None
    clips = 100 if clips is None and budget is None else clips
    _add(cd.draw_more, review, folder, clips, by=() if study else by or None, **options)


def _add(
    verb: Callable[..., cd.Review], review: cd.Review, folder: Path, n: int | None, **options: Any
) -> None:
    scores, seed = moved_scores(review, options.pop("moved")), options.pop("seed")
    save_and_tell(verb(review, n, scores=scores, rng=seed, **options), folder)


def _write_second_sheet(review: cd.Review, folder: Path, listener: str, species: tuple[str, ...]) -> None:
    from calldensity.files import write_durably
    from calldensity.review.options import species_in
    from calldensity.review.sheets import YES_MEANS, as_csv

    sheet = review.sheet(second=listener)
    sheet = sheet[sheet["species"].isin(species_in(review, species))]
    if sheet.empty:
        click.echo(f"No clip needs a second hearing by {listener}.")
        return
    path = next(path for path in (folder / f"sheet-second-{k}.csv" for k in count(1)) if not path.exists())
    write_durably(path, as_csv(sheet))
    click.echo(f"Next: {listener} fills in {path} ({len(sheet):,} rows) with yes, no or unsure.\n{YES_MEANS}")


def _picking(command: Callable[..., None]) -> click.Command:
    grouped = by_option("The groups, such as site. By default, as first drawn.")
    for option in (seed_option, scores_option, grouped, species_option, folder_argument):
        command = option(command)
    return click.command(cls=Verb, everyday="clips species by")(command)


@_picking
@click.option("-k", "--clips", default=5, help="Top scores to take from each group.")
def top(folder: Path, clips: int, by: tuple[str, ...], **options: Any) -> None:
    """Add each group's top scores to a review, to confirm a rare presence.

    A yes proves that the species is there, and a no counts against it.
    """
    _add(cd.draw_top, cd.load_review(folder), folder, clips, by=by or None, **options)


@_picking
@click.option("-n", "--clips", default=100, help="New clips for each species, shared among the groups.")
def borderline(folder: Path, clips: int, by: tuple[str, ...], **options: Any) -> None:
    """Add clips to train on, from each group's scores where about half are calls.

    Answer them, then give the review to `calldensity train`. They never count as a random sample.
    """
    _add(cd.draw_borderline, cd.load_review(folder), folder, clips, by=by or None, **options)


def _adopting_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--verdicts", "column", metavar="COLUMN", help="The answers' column, if its name is unusual."
        ),
        click.option("--species", help="Take only this species, or name the one that the labels are for."),
        by_option("A column that the labelled windows were chosen by too, such as site."),
        click.option(
            "--chosen",
            type=click.Choice(get_args(choices.Chosen)),
            default="unknown",
            help="by_score: from bands of these scores or from the top, so that they inform the model.",
        ),
    ):
        command = option(command)
    return command


@click.command(cls=Verb, everyday="chosen species by")
@folder_argument
@click.argument("sources", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@_adopting_options
@click.option("--replace", is_flag=True, help="Take changed verdicts of the same source as corrections.")
@scores_option
def adopt(folder: Path, sources: tuple[Path, ...], moved: Path | None, **options: Any) -> None:
    """Add labels from another review, a table, BirdNET's review tab, Raven, Dipper or Perch.

    A review's random clips keep their chances. Other labels can prove presence, and inform the model only
    with --chosen by_score.
    """
    review = cd.load_review(folder)
    scores = moved_scores(review, moved)
    for source in sources:
        review = cd.adopt_labels(review, source, scores=scores, **options)
    save_and_tell(review, folder)


@click.command(cls=Verb, everyday="answers out chosen recordings site timezone")
@click.option(
    "--answers",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="An earlier review, or anything else that `adopt` reads.",
)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the review.")
@_adopting_options
@score_options
def reuse(scores: cd.Scores, answers: Path, out: Path, **options: Any) -> None:
    """Start a review from old answers: for a new classifier, more recordings, or earlier validations.

    \b
    Example:
      calldensity reuse new-results/ --recordings audio/ --site folder --answers spring --out spring-2
    """
    save_and_tell(cd.adopt_labels(scores, answers, **options), out)
