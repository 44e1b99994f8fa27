"""Drawing clips and answering them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import click

import calldensity as cd
from calldensity.cli.keywords import like
from calldensity.cli.options import (
    EXISTING,
    NEW_FOLDER,
    Verb,
    by_words,
    command_line,
    folder_argument,
    moved_scores,
    scores_option,
    tell_next,
)
from calldensity.cli.survey import score_options

_MORE_CLIPS = 100
new_folder_option = click.option("--out", required=True, type=NEW_FOLDER, help="A new folder.")
adopting_options = like("adopt_labels", "chosen by species column")


def save_and_tell(review: cd.Review, folder: Path) -> None:
    from calldensity.review.folder import listed_clips
    from calldensity.review.sheets import YES_MEANS

    review.save(folder)
    saved = cd.load_review(folder)
    click.echo("\n\n".join([saved.summary().to_string(index=False), *saved.remarks()]))
    estimating = command_line("estimate", folder, *by_words(saved.by))
    if sheets := [path for path, clips in listed_clips(folder).items() if set(clips) - saved.labels.keys()]:
        click.echo(f"\n{YES_MEANS}\nNext: {command_line('listen', folder)}")
        click.echo(f"  or: fill in {' and '.join(map(str, sheets))} with yes, no or unsure")
        click.echo(f"Then: {estimating}")
    else:
        click.echo(f"\nNext: {estimating}")


def _add(verb: Callable[..., cd.Review], folder: Path, scores: Path | None, **options: Any) -> None:
    review = cd.load_review(folder)
    if "groups" in options:
        columns = len(options.get("by", review.by))
        options["groups"] = [tuple(group.split(",", columns - 1)) for group in options["groups"]]
    save_and_tell(verb(review, scores=moved_scores(review, scores), **options), folder)


@click.command(cls=Verb, everyday="out budget clips by species recordings site timezone")
@new_folder_option
@like("draw", "n budget species by design bins rng")
@score_options
def draw(out: Path, **options: Any) -> None:
    """Draw clips from a classifier's scores, to hear in a page or mark in a sheet.

    SOURCE is the results, as for `calldensity scores`, or the survey file that it saved.

    \b
    Example:
      calldensity draw survey.toml --by site --budget 200 --out spring
    """
    save_and_tell(cd.draw(**options), out)


@click.command(cls=Verb, everyday="listener budget audio species")
@folder_argument
@like("listen", "audio listener species budget by aim scores band speed channel references")
@like("listen", "port", type=click.IntRange(0, 65535))
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser.")
def listen(folder: Path, **options: Any) -> None:
    """Hear a review's clips in a local page, and answer with Y, N or U.

    Each answer is saved at once, so you can stop whenever you like and go on another day.

    \b
    Example:
      calldensity listen owl --audio /Volumes/field --band 0 3000
    """
    from calldensity.review.review import read_saved

    with cd.listen(folder, **options) as page, suppress(KeyboardInterrupt):
        click.echo(f"{page}\nPress Ctrl+C to stop.")
        page.wait()
    estimating = command_line("estimate", folder, *by_words(options.get("by") or read_saved(folder).by))
    click.echo(f"\n{page.progress()}\nNext: {estimating}")


@click.command(cls=Verb, everyday="out listener species audio")
@folder_argument
@new_folder_option
@like("export_clips", "audio listeners:listener answered second vouchers")
@like("export_clips", "page", help="Write listen.html, which takes most of the time and space.")
@like("export_clips", "context band speed")
@like("listen", "species references channel")
def clips(folder: Path, **options: Any) -> None:
    """Export blind clips for a colleague: a page that needs nothing installed, audio files and a sheet.

    \b
    Example:
      calldensity clips owl --out owl-clips --listener Ana --listener Ben
      calldensity label owl answers-owl-Ana.csv
    """
    click.echo(cd.export_clips(cd.load_review(folder), **options))
    if "vouchers" not in options:
        tell_next("label", folder, "ANSWERS.csv")


@click.command(cls=Verb, everyday="listener replace")
@folder_argument
@click.argument("sheets", nargs=-1, required=True, type=EXISTING)
@click.option("--listener", default="", show_default=False, help="Who answered.")
@click.option("--replace", is_flag=True, help="Take changed answers as corrections. The old stay on file.")
def label(folder: Path, sheets: tuple[Path, ...], listener: str, replace: bool) -> None:
    """Add answers to a review: filled-in sheets (CSV or xlsx), or the files that listen.html saves.

    Sheets kept in the review's folder under a name that starts with "sheet" are read without this step.
    A sheet can also be a folder of exported clips that were sorted into Positive and Negative.
    """
    from calldensity.review.folder import with_sheets
    from calldensity.review.review import read_saved

    review = read_saved(folder)
    if replace and not listener:
        # The answer that is being corrected may so far stand only in one of the folder's sheets.
        review = with_sheets(review, folder, unanswered_only=True)
    for sheet in sheets:
        review = review.with_labels(sheet, listener=listener, replace=replace)
    save_and_tell(review, folder)


@click.command(cls=Verb, everyday="budget clips species")
@folder_argument
@like("draw_more", "n", help=f"New clips for each species.  [default: {_MORE_CLIPS}]")
@like("draw_more", "budget", help="In place of --clips: answers in all, shared among the species and groups.")
@like("draw_more", "species by aim rng")
@like("draw_more", "groups:group", multiple=True, help="Only this one; with several --by, as in north,2024.")
@click.option("--study", is_flag=True, help="Narrow the estimate of the whole study, not of its groups.")
@click.option("--second", metavar="NAME", help="In place of new clips: a sheet of second hearings for NAME.")
@scores_option
def more(folder: Path, study: bool, second: str | None, **options: Any) -> None:
    """Draw more clips, where they most reduce the uncertainty."""
    if study and {"by", "groups"} & set(options):
        raise click.UsageError("--study cannot be combined with --by or --group.")
    if second is None:
        options.setdefault("n", None if "budget" in options else _MORE_CLIPS)
        options |= {"by": ()} if study else {}
        _add(cd.draw_more, folder, **options)
    elif study or set(options) - {"species", "scores", "rng"}:
        raise click.UsageError("--second draws no new clips, and takes no other option than --species.")
    else:
        _write_second_sheet(cd.load_review(folder), folder, second, options.get("species", ()))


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


@click.command(cls=Verb, everyday="clips species by")
@folder_argument
@like("draw_top", "k by")
@like("draw_more", "species rng")
@scores_option
def top(**options: Any) -> None:
    """Add each group's top scores to a review, to confirm a rare presence.

    A yes proves that the species is there, and a no counts against it.
    """
    _add(cd.draw_top, **options)


@click.command(cls=Verb, everyday="clips species by")
@folder_argument
@like("draw_borderline", "n")
@like("draw_top", "by")
@like("draw_more", "species rng")
@scores_option
def borderline(**options: Any) -> None:
    """Add clips to train on, from each group's scores where about half are calls.

    Answer them, then give the review to `calldensity train`. They never count as a random sample.
    """
    _add(cd.draw_borderline, **options)


@click.command(cls=Verb, everyday="chosen species by")
@folder_argument
@click.argument("sources", nargs=-1, required=True, type=EXISTING)
@adopting_options
@like("adopt_labels", "replace")
@scores_option
def adopt(folder: Path, sources: tuple[Path, ...], scores: Path | None, **options: Any) -> None:
    """Add labels from another review, a table, BirdNET's review tab, Raven, Dipper or Perch.

    A review's random clips keep their chances. Other labels can prove presence, and inform the model only
    with --chosen by_score.
    """
    review = cd.load_review(folder)
    found = moved_scores(review, scores)
    for source in sources:
        review = cd.adopt_labels(review, source, scores=found, **options)
    save_and_tell(review, folder)


@click.command(cls=Verb, everyday="answers out chosen recordings site timezone")
@click.option("--answers", required=True, type=EXISTING, help="A review, or whatever else `adopt` reads.")
@new_folder_option
@adopting_options
@score_options
def reuse(scores: cd.Scores, answers: Path, out: Path, **options: Any) -> None:
    """Start a review from old answers: for a new classifier, more recordings, or earlier validations.

    \b
    Example:
      calldensity reuse new-results/ --recordings audio/ --site folder --answers spring --out spring-2
    """
    save_and_tell(cd.adopt_labels(scores, answers, **options), out)
