"""The options for reading scores: typed, kept in a survey file, or asked for."""

from __future__ import annotations

import functools
import itertools
import json
import os
import sys
import tomllib
from pathlib import Path
from typing import Any, get_args

import click

import calldensity as cd
from calldensity import choices
from calldensity.advice import Question, QuestionsError, option
from calldensity.cli.keywords import Command, keyword, like, taken
from calldensity.cli.options import given, named_values, tell_notes, together

_PREFIX = "scores_"  # keeps them apart from a command's own options
_FILTERS = ("dates", "nights", "from_sunrise", "from_sunset", "matched")
_HOW_MUCH = "How much was recorded? A density needs the silent recordings too."


def _own(name: str, metavar: str, help: str, **settings: Any) -> Any:
    return keyword(f"--{name.replace('_', '-')}", _PREFIX + name, metavar=metavar, help=help, **settings)


_reading = functools.partial(like, "read_scores", prefix=_PREFIX)
_numbers = functools.partial(_own, nargs=2, type=float)
reading_options = together(
    _reading("recordings features", type=str, metavar="PATH"),
    _own("site", "TEXT", "'folder', a folder level, a pattern such as '([A-Z]+)_', a column, or a table."),
    _reading("timezone clock", metavar="ZONE"),
    _own(
        "column",
        "OURS=YOURS",
        "Your name for file, start, end, species, score, duration and so on, as in score=p. "
        "Repeatable; several for score name the species columns of a wide table.",
        multiple=True,
    ),
    _reading("window hop format complete without_results cutoff schedule day_first encoding"),
    _numbers("place", "LAT LON", "Where the recorders were, for from_sunrise, from_sunset and sun."),
    _own("places", "TABLE", "Or a table of site, latitude and longitude."),
    _own("covariate", "NAME", "Keep only this covariate. Repeatable.", multiple=True),
    _own("declare", "SPECIES", "One that was looked for, and may have no row. Repeatable.", multiple=True),
    _own("hours", "LIST", "Keep these local hours, as in 4-8 (up to 8:59) or 22-2,12."),
    _own("dates", "FIRST LAST", "Keep these local dates, as YYYY-MM-DD.", nargs=2),
    _own("nights", "FIRST LAST", "Keep these nights, by their evenings' dates.", nargs=2),
    _numbers("from_sunrise", "BEGIN END", "Keep these hours around sunrise, as in -0.5 4. Needs the place."),
    _numbers("from_sunset", "BEGIN END", "The same around sunset."),
    _own("only", "COLUMN=VALUE", "Keep this value, as in site=A. Repeatable.", multiple=True),
    _own("matched", "COLUMN", "Keep the dates and hours in which all its groups were recorded."),
    _own("pool", "SECONDS", "Pool windows into segments of this length.", type=float),
    _own("pooling", "mean|max", "How.  [default: mean]", type=click.Choice(get_args(choices.Pooling))),
)


def score_options(command: Command) -> Command:
    """Add SOURCE and the options for reading it. The command receives ``scores`` in their place."""

    @click.argument("source")
    @reading_options
    @functools.wraps(command)
    def reading(source: str, **values: Any) -> Any:
        scores = read_source(source, values)
        return command(scores=scores, **values)

    return reading


def read_source(source: str, values: dict[str, Any]) -> cd.Scores:
    """Read with the options for that, which are taken out of a command's `values`."""
    options = {name: values.pop(_PREFIX + name) for name in _parameters() if _PREFIX + name in values}
    opened = Path(source) if Path(source).suffix.lower() == ".toml" else None
    typed = (_open_survey(opened) if opened else {"source": source}) | options
    if "survey" not in values:
        scores = _read(**typed)
        tell_notes(scores.notes)
        return scores
    # The one command that keeps a survey file also asks about what is open, and prints the notes itself.
    options = dict(typed)
    scores = _read_asking(options) if sys.stdin.isatty() else _read(**options)
    if options != typed and not values["survey"]:
        free = (Path(f"survey{f'-{at}' * (at > 1)}.toml") for at in itertools.count(1))
        values["survey"] = opened or next(path for path in free if not path.exists())
        click.echo(f"Your answers are kept in {values['survey']}.\n", err=True)
    if values["survey"]:
        _save_survey(values["survey"], options)
    return scores


def typed_source() -> list[str]:
    """SOURCE and the options for reading it, as words for another command."""
    return [*given("source"), *given(*(_PREFIX + name for name in _parameters()))]


def _parameters() -> dict[str, click.Parameter]:
    named = {str(one.name): one for one in click.get_current_context().command.params}
    return {name.removeprefix(_PREFIX): one for name, one in named.items() if name.startswith(_PREFIX)}


def _is_path(name: str, value: Any) -> bool:
    from calldensity.scores.options import TABLES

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


def _open_survey(path: Path) -> dict[str, Any]:
    options, parameters = _load_survey(path), _parameters()
    for name, value in options.items():
        if name != "source" and name not in parameters:
            raise ValueError(f"{path} has {name!r}, which is none of: source, {', '.join(parameters)}.")
        parameter = parameters.get(name) or click.Argument([name])
        if not isinstance(value, list) and parameter.multiple:
            value = [value]
        elif isinstance(value, list | dict) and not parameter.multiple and parameter.nargs == 1:
            raise ValueError(f"{path}: {name} takes one value, not {value}.")
        if _is_path(name, value):
            value = os.path.normpath(path.parent / Path(str(value)).expanduser())
        options[name] = parameter.type_cast_value(click.get_current_context(), value)
    return options


def _save_survey(path: Path, options: dict[str, Any]) -> None:
    """Relative paths are written from the file's own folder, so that a project can move as a whole."""
    from calldensity.files import check_path, write_durably

    if check_path(path, ".toml").exists():
        _load_survey(path)  # only an earlier survey file is replaced
    lines = []
    for name, value in options.items():
        if _is_path(name, value):
            place = Path(value).expanduser()
            value = (place if place.is_absolute() else Path(os.path.relpath(place, path.parent))).as_posix()
        lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}\n")
    write_durably(path, "".join(lines).encode())


def _read_asking(options: dict[str, Any]) -> cd.Scores:
    """Ask in the terminal about all that is open, and put the answers among the `options`."""
    while True:
        try:
            scores = _read(**options)
            if options.get("recordings") or scores.summary()["windows"].notna().any():
                return scores
            answers = {"give the audio folder, or a table": option("recordings"), "go on without": option()}
            _answer(Question(_HOW_MUCH, answers), options)
            if not options.get("recordings"):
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
    for name, value in list(question.answers.values())[choice - 1].options.items():
        if name != "columns":
            kind = _parameters()[name].type
            options[name] = click.prompt(str(option(name)), type=kind, err=True) if value is ... else value
            continue
        for ours, theirs in value.items():
            if theirs in (..., [...]):
                typed = click.prompt(
                    "Its heading" if theirs is ... else "Their headings, with commas", err=True
                )
                theirs = typed if theirs is ... else [one.strip() for one in typed.split(",")]
            named = [f"{ours}={one}" for one in ([theirs] if isinstance(theirs, str) else theirs)]
            options["column"] = (*options.get("column", ()), *named)
    click.echo(err=True)
    return choice == 1


def _read(
    source: str, site: str = "", hours: str = "", pool: float | None = None, **options: Any
) -> cd.Scores:
    if "place" in options and "places" in options:
        raise click.UsageError("Give --place or --places, not both.")
    wanted = taken(options, *_FILTERS)
    wanted |= named_values(options.pop("only", ()), "--only") | ({"hours": _hours(hours)} if hours else {})
    columns, pooling = named_values(options.pop("column", ()), "--column"), options.pop("pooling", "mean")
    keywords = {"places": "place", "declare": "species", "covariate": "covariates"}
    scores = cd.read_scores(
        source,
        site=int(site) if site.isdecimal() else site or None,
        columns={ours: own if ours == "score" and own[1:] else own[-1] for ours, own in columns.items()},
        **{keywords.get(name, name): value for name, value in options.items()},
    )
    scores = scores.filter(**wanted) if wanted else scores
    return scores if pool is None else scores.pool(pool, pooling)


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
