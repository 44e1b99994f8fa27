"""The `calldensity` command."""

import io
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from calldensity.cli import estimate, review, scores, simulate
from calldensity.cli.options import help_all_option


@click.command()
@click.option("--out", default="demo", type=click.Path(file_okay=False, path_type=Path), help="A folder.")
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Another seed makes another study.")
def demo(out: Path, seed: int) -> None:
    """Run the whole path on generated recordings, with the truth beside the estimates."""
    from calldensity.cli.demo import run

    run(out, seed)


STAGES: dict[str, list[click.Command]] = {
    "The main path": [demo, scores.scores, review.draw, review.listen, estimate.estimate, estimate.report],
    "From audio to scores": [scores.detect, scores.train],
    "More clips": [review.more, review.top, review.borderline],
    "Answers from elsewhere": [review.clips, review.label, review.adopt, review.reuse],
    "More results": [
        estimate.records,
        estimate.compare,
        estimate.fit,
        estimate.thresholds,
        estimate.probabilities,
        estimate.occurrence,
        estimate.evaluate,
    ],
    "Planning a study": [simulate.plan, simulate.simulate],
}
VERBS = {str(command.name): command for commands in STAGES.values() for command in commands}


class Verbs(click.Group):
    """Lists the commands by stage, and reports faults in the input without a traceback."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows a file or pipe gets the code page, which lacks the letters of many a species' name.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        return super().main(*arguments, **options)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        stages = list(STAGES.items())
        described = len(stages) if ctx.meta.get("help all") else 1
        for stage, commands in stages[:described]:
            with formatter.section(stage):
                formatter.write_dl([(str(c.name), c.get_short_help_str(limit=200)) for c in commands])
        if rows := [
            (stage, ", ".join(str(c.name) for c in commands)) for stage, commands in stages[described:]
        ]:
            with formatter.section("Other commands"):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, ImportError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=Verbs, commands=VERBS, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@help_all_option
@click.version_option(package_name="calldensity")
def main() -> None:
    """Which species are where, and how much do they call? From classifier scores and a little listening.

    \b
      calldensity scores results/ --recordings audio/ --site folder --save survey.toml
      calldensity draw survey.toml --by site --budget 200 --out spring
      calldensity listen spring --budget 800
      calldensity estimate spring --by site
    """
