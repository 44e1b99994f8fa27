"""The `calldensity` command."""

import importlib
from typing import Any

import click

# In the order of the work. Each is a command of the same name in the module of the same name.
VERBS = (
    *("demo", "detect", "scores", "plan", "draw", "listen", "clips", "label", "estimate", "report"),
    *("more", "top", "adopt", "compare", "fit", "thresholds", "probabilities", "occurrence", "evaluate"),
    *("simulate", "train", "borderline"),
)


class Verbs(click.Group):
    """Loads a verb only when it is used, and reports faults in the input without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        command: click.Command = getattr(importlib.import_module(f"calldensity.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, ImportError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="calldensity")
def main() -> None:
    """What share of your audio holds the call? Estimate it from classifier scores and a little listening.

    \b
      calldensity draw scores.csv --by site --out owl
      (fill in owl/sheet.csv with yes, no or unsure)
      calldensity estimate owl --by site
    """
