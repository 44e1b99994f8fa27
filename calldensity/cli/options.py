"""Options and output that several commands share."""

from __future__ import annotations

import functools
import itertools
import json
import os
import sys
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import calldensity as cd
from calldensity import choices
from calldensity.advice import Question, QuestionsError, Shell, option, quoted, speaking

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 20  # of a long table that also goes to a file


class Verb(click.Command):
    """A command whose --help lists only the `everyday` options, in that order."""

    def __init__(self, *arguments: Any, everyday: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.everyday = [f"--{name}" for name in everyday.split()]
        help_all_option(self)

    def invoke(self, ctx: click.Context) -> Any:
        with speaking(Shell(_flags())):
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rest = {option.opts[-1]: option for option in self.params if isinstance(option, click.Option)}
        sections = {"Options": [rest.pop(name) for name in self.everyday]}
        whole = rest.pop("--help-all")
        if not ctx.meta.get("help all") and rest:
            sections["Options"].append(whole)
        else:
            reading = [rest.pop(name) for name in list(rest) if str(rest[name].name).startswith("scores_")]
            sections |= {"More options": list(rest.values()), "Reading the scores": reading}
        for title, options in sections.items():
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _show_all(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        ctx.meta["help all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


help_all_option = click.option(
    "--help-all",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_all,
    help="Show the rest too.",
)


def _flags() -> dict[str, str]:
    """This command's options, or else another's, for Python's keywords."""
    context = click.get_current_context()
    root = context.find_root().command
    commands = root.commands if isinstance(root, click.Group) else {}
    running = commands.get(context.invoked_subcommand or "", context.command)
    options: dict[str, str] = {}
    for command in (*commands.values(), running):
        for flag in (one for one in command.params if isinstance(one, click.Option)):
            name = str(flag.name).removeprefix("scores_")
            options |= {flag.opts[-1][2:].replace("-", "_"): flag.opts[-1], name: flag.opts[-1]}
            options |= {f"not {name}": other for other in flag.secondary_opts}
    return options


def command_line(*words: object) -> str:
    """A command to paste into this system's shell."""
    return quoted("calldensity", *words)


def tell_next(*words: object) -> None:
    """Name the usual next command, unless a program is reading the table."""
    if click.get_current_context().params.get("out") != Path("-"):
        click.echo(f"\nNext: {command_line(*words)}", err=True)


def given(*names: str) -> list[str]:
    """Those of the running command's parameters that were typed, as words for another command."""
    context, words = click.get_current_context(), list[object]()
    for parameter in context.command.params:
        if parameter.name in names and _was_typed(parameter.name):
            value = context.params[parameter.name]
            for each in value if parameter.multiple else [value]:
                names_of = parameter.secondary_opts if each is False else parameter.opts
                words += names_of[-1:] if isinstance(parameter, click.Option) else []
                words += [] if isinstance(each, bool) else each if isinstance(each, tuple) else [each]
    return list(map(str, words))


def by_words(columns: Sequence[str]) -> list[str]:
    return [word for column in columns for word in ("--by", column)]


def _was_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
species_option = click.option("--species", multiple=True, help="A species, or 'all'. Repeat for several.")
seed_option = click.option("--seed", type=click.IntRange(min=0), help="Makes the result repeatable.")
level_option = click.option("--level", default=0.9, help="The probability that each interval holds.")
out_option = click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write the table to a .csv, .xlsx or .parquet file; - prints it as CSV.",
)
scores_option = click.option(
    "--scores",
    "moved",
    type=click.Path(exists=True, path_type=Path),
    help="Where the review's scores are now, if they have moved.",
)


def by_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("--by", multiple=True, metavar="COLUMN", help=f"{help} Repeat for several.")


def moved_scores(review: cd.Review, path: Path | None) -> cd.Scores | None:
    """The review's scores, read from a new place with the options that they were first read with."""
    from calldensity.review.options import find_scores

    tell_notes(review.origin.notes or ())
    return None if path is None else find_scores(review, path)


def tell_notes(notes: Sequence[str]) -> None:
    """What was left out or assumed in reading the scores, kept apart from a table that may be piped."""
    for note in notes:
        click.echo(f"Note: {note}", err=True)


def emit(result: object, table: pd.DataFrame, out: Path | None) -> None:
    """Print a result, or with None the table itself, and write the table if asked."""
    from calldensity.tables import write_table

    if out == Path("-"):
        write_table(table, sys.stdout)
        return
    if out is not None:
        protect_answers(out)
        write_table(table, out)
    if result is not None:
        click.echo(result)
    elif out is None or len(table) <= 2 * _SHOWN_ROWS:
        click.echo(table.to_string(index=False))
    else:
        click.echo(table.head(_SHOWN_ROWS).to_string(index=False))
        click.echo(f"... and {len(table) - _SHOWN_ROWS:,} more rows in {out}")


def protect_answers(out: Path) -> None:
    """A slip of the hand must not put a table of results where answers are, or are looked for."""
    from calldensity.review.folder import holds_answers

    if holds_answers(out):
        raise ValueError(f"{out} is a place for answers, and must not be overwritten. Choose another name.")


_SECONDS = {"type": float, "metavar": "SECONDS"}
_HOURS = {"nargs": 2, "type": float, "metavar": "BEGIN END"}
_READING: dict[str, dict[str, Any]] = {
    "recordings": {
        "metavar": "PATH",
        "help": "The audio folder; a table of file, duration (seconds) and covariates; or a deployment sheet "
        "of site, first day, last day and schedule. Needed when low scores were left out.",
    },
    "site": {
        "help": "Where the site comes from: 'folder', a folder level (2 is the one above), a pattern such as "
        "'([A-Z]+)_', a column, or a table of file and site."
    },
    "timezone": {
        "metavar": "ZONE",
        "help": "The local zone, such as America/Vancouver or UTC-7. Reads times from the file names.",
    },
    "clock": {
        "metavar": "ZONE",
        "help": "The zone of the recorders' clocks.  [default: UTC for AudioMoth names, else --timezone]",
    },
    "place": {
        "nargs": 2,
        "type": float,
        "metavar": "LAT LON",
        "help": "Where the recorders were, to group and filter by from_sunrise, from_sunset and sun.",
    },
    "places": {"metavar": "TABLE", "help": "Or a table of site, latitude and longitude."},
    "features": {
        "metavar": "PATH",
        "help": "A second classifier's results, a run's embeddings, or a table of file, start and numbers.",
    },
    "window": {**_SECONDS, "help": "The length of a window, if the rows do not show it."},
    "hop": {**_SECONDS, "help": "From one window's start to the next, if the rows do not show it."},
    "format": {"metavar": "NAME", "help": "The format to read, if the folder holds several."},
    "column": {
        "multiple": True,
        "metavar": "OURS=YOURS",
        "help": "Your name for file, start, end, species, score, duration and so on, as in score=p. "
        "Repeatable; several for score name the species columns of a wide table.",
    },
    "covariate": {"multiple": True, "metavar": "NAME", "help": "Keep only this covariate. Repeatable."},
    "declare": {
        "multiple": True,
        "metavar": "SPECIES",
        "help": "A species that the classifier looked for and that may have no row. Repeatable.",
    },
    "complete": {
        "default": None,
        "help": "Every analysed window has a row, although there are gaps. Or not, and the durations or "
        "schedule are right as given.  [default: judged from the rows]",
    },
    "without_results": {
        "type": click.Choice(["silent", "skipped", "stopped"]),
        "help": "What became of recordings with no result. stopped leaves out only the "
        "stretches that are too long for silence.  [default: follows from the format]",
    },
    "cutoff": {"type": float, "help": "The one cut-off of all the scores. Rows under it are dropped."},
    "schedule": {"help": "For a deployment sheet that has none, as in '1 minute in 5, 04:00 to 09:00'."},
    "day_first": {"default": None, "help": "How to read 01/05/2023, where the dates do not show it."},
    "encoding": {"metavar": "NAME", "help": "The code page of files that are not UTF-8, such as cp1252."},
    "hours": {"metavar": "LIST", "help": "Keep these local hours, as in 4-8 (up to 8:59) or 22-2,12."},
    "dates": {"nargs": 2, "metavar": "FIRST LAST", "help": "Keep these local dates, as YYYY-MM-DD."},
    "nights": {"nargs": 2, "metavar": "FIRST LAST", "help": "Keep these nights, by their evenings' dates."},
    "from_sunrise": {**_HOURS, "help": "Keep these hours around sunrise, as in -0.5 4. Needs the place."},
    "from_sunset": {**_HOURS, "help": "The same around sunset."},
    "only": {
        "multiple": True,
        "metavar": "COLUMN=VALUE",
        "help": "Keep this value, as in site=A. Repeatable.",
    },
    "matched": {
        "metavar": "COLUMN",
        "help": "Keep the dates and hours in which all its groups were recorded.",
    },
    "pool": {**_SECONDS, "help": "Pool windows into segments of this length."},
    "pooling": {
        "type": click.Choice(get_args(choices.Pooling)),
        "default": "mean",
        "help": "How to pool.",
    },
}


def score_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add SOURCE and the options for reading it. The command receives ``scores`` in their place."""

    @functools.wraps(command)
    def reading(source: str, **values: Any) -> Any:
        options = {name: values.pop(f"scores_{name}") for name in _READING}
        if opened := Path(source) if Path(source).suffix.lower() == ".toml" else None:
            source, options = _with_survey(opened, options)
        typed = dict(options)
        scores = (_read_asking if command.__name__ == "scores" and sys.stdin.isatty() else _read)(
            source, options
        )
        if options != typed and not values["survey"]:
            free = (Path(f"survey{f'-{at}' * (at > 1)}.toml") for at in itertools.count(1))
            values["survey"] = opened or next(path for path in free if not path.exists())
            click.echo(f"Your answers are kept in {values['survey']}.\n", err=True)
        if survey := values.get("survey"):
            _save_survey(survey, source, options)
        if command.__name__ != "scores":  # whose printout has them
            tell_notes(scores.notes)
        return command(scores=scores, **values)

    for name, settings in reversed(_READING.items()):
        flag = f"--{name.replace('_', '-')}" + {
            "complete": "/--incomplete",
            "day_first": "/--month-first",
        }.get(name, "")
        click.option(flag, f"scores_{name}", **settings)(reading)
    return click.argument("source")(reading)


READING_PARAMETERS = ("source", *(f"scores_{name}" for name in _READING))


def _is_path(name: str, value: Any) -> bool:
    from calldensity.scores.formats.sources import TABLES

    return name in ("source", "recordings", "places", "features") or (
        name == "site" and str(value).lower().endswith(TABLES)
    )


def _load_survey(path: Path) -> dict[str, Any]:
    try:
        survey = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(
            f"{path} is not TOML in UTF-8: {error}. Put text in quotes, and / in paths."
        ) from error
    if not isinstance(survey.get("source"), str):
        raise ValueError(
            f"{path} is no survey file: it has no `source`. `calldensity scores --save` writes one."
        )
    return {name.replace("-", "_"): value for name, value in survey.items()}


def _with_survey(path: Path, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The source and the options in a survey file. One that is typed takes the place of the file's."""
    context, kept = click.get_current_context(), dict[str, Any]()
    parameters = {
        str(parameter.name).removeprefix("scores_"): parameter for parameter in context.command.params
    }
    for name, value in _load_survey(path).items():
        if name != "source" and name not in _READING:
            raise ValueError(f"{path} has {name!r}, which is none of: source, {', '.join(_READING)}.")
        parameter = parameters[name]
        if not isinstance(value, list) and parameter.multiple:
            value = [value]
        elif isinstance(value, list | dict) and not parameter.multiple and parameter.nargs == 1:
            raise ValueError(f"{path}: {name} takes one value, not {value}.")
        if _is_path(name, value):
            value = os.path.normpath(path.parent / Path(str(value)).expanduser())
        if name == "source" or not _was_typed(f"scores_{name}"):
            kept[name] = parameter.type_cast_value(context, value)
    return kept.pop("source"), options | kept


def _save_survey(path: Path, source: str, options: dict[str, Any]) -> None:
    """Relative paths are written from the file's own folder, so that a project can move as a whole."""
    from calldensity.files import write_durably

    if path.suffix.lower() != ".toml":
        raise ValueError(f"{path} must end in .toml.")
    if path.exists():
        _load_survey(path)  # only an earlier survey file is replaced
    lines = []
    for name, value in {"source": source, **options}.items():
        if value is None or value in ((), "") or value == _READING.get(name, {}).get("default"):
            continue
        if _is_path(name, value):
            place = Path(value).expanduser()
            value = (place if place.is_absolute() else Path(os.path.relpath(place, path.parent))).as_posix()
        lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}\n")
    write_durably(path, "".join(lines).encode())


def _read_asking(source: str, options: dict[str, Any]) -> cd.Scores:
    """Ask in the terminal about all that is open, and put the answers among the `options`."""
    while True:
        try:
            scores = _read(source, options)
            if options["recordings"] or scores.summary()["windows"].notna().any():
                return scores
            answers = {"give the audio folder, or a table": option("recordings"), "go on without": option()}
            _answer(
                Question("How much was recorded? A density needs the silent recordings too.", answers),
                options,
            )
            if not options["recordings"]:
                return scores
        except QuestionsError as error:
            if not all(question.answers for question in error.questions):
                raise
            # Each question takes the first answers to those before it for granted.
            all(_answer(question, options) for question in error.questions)


def _answer(question: Question, options: dict[str, Any]) -> bool:
    """Whether the answer was the first."""
    cases = (f"  {at}. {case}" for at, case in enumerate(question.answers, 1))
    click.echo("\n".join(filter(None, [question.text, *cases, question.otherwise])), err=True)
    choice: int = click.prompt(
        "Which (Ctrl-C to stop)", type=click.IntRange(1, len(question.answers)), err=True
    )
    parameters = {one.name: one for one in click.get_current_context().command.params}
    for name, value in list(question.answers.values())[choice - 1].options.items():
        if name != "columns":
            kind = parameters[f"scores_{name}"].type
            options[name] = click.prompt(str(option(name)), type=kind, err=True) if value is ... else value
            continue
        for ours, theirs in value.items():
            if theirs in (..., [...]):
                typed = click.prompt(
                    "Its heading" if theirs is ... else "Their headings, with commas", err=True
                )
                theirs = typed if theirs is ... else [one.strip() for one in typed.split(",")]
            options["column"] += tuple(
                f"{ours}={one}" for one in ([theirs] if isinstance(theirs, str) else theirs)
            )
    click.echo(err=True)
    return choice == 1


def _read(source: str, options: dict[str, Any]) -> cd.Scores:
    from calldensity.scores.options import Options

    site, hours = options["site"], options["hours"]
    columns = named_values(options["column"], "--column")
    if options["place"] and options["places"]:
        raise click.UsageError("Give --place or --places, not both.")
    ranges = ("dates", "nights", "from_sunrise", "from_sunset", "matched")
    wanted: dict[str, Any] = {name: options[name] for name in ranges} | named_values(
        options["only"], "--only"
    )
    wanted["hours"] = hours and _hours(hours)
    same = {field.name for field in fields(Options)} & {*_READING} - {"site", "place"} | {"features"}
    scores = cd.read_scores(
        source,
        site=int(site) if site and site.isdecimal() else site,
        place=options["place"] or options["places"],
        columns={
            ours: theirs if ours == "score" and theirs[1:] else theirs[-1] for ours, theirs in columns.items()
        },
        species=options["declare"],
        covariates=list(options["covariate"]) or None,
        **{name: options[name] for name in same},
    )
    if wanted := {name: value for name, value in wanted.items() if value}:
        scores = scores.filter(**wanted)
    return scores if options["pool"] is None else scores.pool(options["pool"], options["pooling"])


def named_values(given: tuple[str, ...], flag: str) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not name or not (value or (equals and flag == "--column")):
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE.", param_hint=flag)
        pairs.setdefault(name, []).append(value)
    return pairs


def _hours(text: str) -> list[int]:
    hours: list[int] = []
    for span in text.split(","):
        ends = [end.strip() for end in span.split("-")]
        if len(ends) > 2 or not all(end.isdecimal() and int(end) < 24 for end in ends):
            raise click.BadParameter(
                f"{span!r} is no hour from 0 to 23 or range of them.", param_hint="--hours"
            )
        first, last = int(ends[0]), int(ends[-1])
        hours += [(first + step) % 24 for step in range((last - first) % 24 + 1)]
    return hours
