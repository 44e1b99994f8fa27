"""What the commands share: their help, common options and output."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import calldensity as cd
from calldensity.advice import Shell, quoted, speaking
from calldensity.cli.keywords import Decorator

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 20  # of a long table that also goes to a file


class Verb(click.Command):
    """A command whose --help has only the `everyday` options, in that order, with a sentence for each."""

    def __init__(self, *arguments: Any, everyday: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.everyday = [f"--{name}" for name in everyday.split()]
        self._declared = vars(help_all_option(self)).pop("params")

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        return [option for one in self._declared for option in (one() if callable(one) else [one])]

    def invoke(self, ctx: click.Context) -> Any:
        # Any command may have to say how scores are read.
        reader = getattr(ctx.find_root().command, "commands", {}).get("scores", self)
        flags: dict[str, str] = {}
        own = (one for one in self.params if not str(one.name).startswith("scores_"))
        for option in (one for one in (*reader.params, *own) if isinstance(one, click.Option)):
            name = str(option.name).removeprefix("scores_")
            flags |= {name: option.opts[-1]} | {f"not {name}": other for other in option.secondary_opts}
        with speaking(Shell(flags)):
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rest = {option.opts[-1]: option for option in self.params if isinstance(option, click.Option)}
        sections = {"Options": [rest.pop(name) for name in self.everyday]}
        whole = rest.pop("--help-all")
        if brief := not ctx.meta.get("help all") and rest:
            sections["Options"].append(whole)
        else:
            reading = [rest.pop(name) for name in list(rest) if str(rest[name].name).startswith("scores_")]
            sections |= {"More options": list(rest.values()), "Reading the scores": reading}
        for title, options in sections.items():
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(
                        [(flag, _brief(text) if brief else text) for flag, text in _once(rows)]
                    )


def _once(rows: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Neighbours that share their help are listed together, above it."""
    for (flag, text), (_, following) in pairwise([*rows, ("", "")]):
        words = text.partition("  [")[0]
        shared = words and words == following.partition("  [")[0]
        yield (f"{flag},", text.removeprefix(words).strip()) if shared else (flag, text)


def _brief(text: str) -> str:
    """The first sentence, and those that give the default."""
    first, *later = re.split(r"(?<=\.) (?=[A-Z0-9 ])", text)
    return " ".join([first, *(one for one in later if re.search(r"default|unless|\[", one))])


def _show_all(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        ctx.meta["help all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def check_out(_: click.Context, __: click.Parameter, out: Path | None) -> Path | None:
    """Found out now, and not after an hour of work."""
    from calldensity.files import check_path
    from calldensity.review.folder import protect_answers

    if out is not None:
        protect_answers(out)
        check_path(out)
    return out


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


EXISTING = click.Path(exists=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
help_all_option = click.option(
    "--help-all", is_flag=True, is_eager=True, expose_value=False, callback=_show_all, help="Show the rest."
)
folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
out_option = click.option(
    "--out", type=NEW_FILE, callback=check_out, help="A .csv, .xlsx or .parquet file; - prints CSV."
)
scores_option = click.option("--scores", type=EXISTING, help="Where the review's scores are, if they moved.")


def table_options(*tables: str) -> Decorator:
    text = f"The table to give: {', '.join(tables)}."
    chosen = click.option("--table", type=click.Choice(tables), default=tables[0], metavar="NAME", help=text)
    return together(chosen, out_option)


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
        name = str(parameter.name)
        if name in names and context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            for each in context.params[name] if parameter.multiple else [context.params[name]]:
                flags = parameter.secondary_opts if each is False else parameter.opts
                words += flags[-1:] if isinstance(parameter, click.Option) else []
                words += [] if isinstance(each, bool) else each if isinstance(each, tuple) else [each]
    return list(map(str, words))


def by_words(columns: Sequence[str]) -> list[str]:
    return [word for column in columns for word in ("--by", column)]


def moved_scores(review: cd.Review, path: Path | None) -> cd.Scores | None:
    """The review's scores, read from a new place with the options that they were first read with."""
    from calldensity.review.options import find_scores

    tell_notes(review.origin.notes)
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
        write_table(table, out)
    if result is not None:
        click.echo(result)
    elif out is None or len(table) <= 2 * _SHOWN_ROWS:
        click.echo(table.to_string(index=False))
    else:
        click.echo(table.head(_SHOWN_ROWS).to_string(index=False))
        click.echo(f"... and {len(table) - _SHOWN_ROWS:,} more rows in {out}")


def named_values(given: tuple[str, ...], flag: str) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not name or not (value or (equals and flag == "--column")):
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE.", param_hint=flag)
        pairs.setdefault(name, []).append(value)
    return pairs
