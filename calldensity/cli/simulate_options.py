"""The options that every kind of simulated world shares: how it is reviewed, and where the trials run."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

from calldensity.cli.options import emit, out_option, protect_answers, seed_option
from calldensity.estimates.methods import Method
from calldensity.review.review import Design
from calldensity.simulations import Listener, World, grid, simulate

_GRID: dict[str, dict[str, Any]] = {
    "clips": {"type": int, "default": [200], "help": "Clips to draw."},
    "method": {"type": click.Choice(get_args(Method)), "default": ["curve"], "help": "The estimator."},
    "design": {"type": click.Choice(get_args(Design)), "help": "By default auto for curve, else log."},
    "bins": {"type": int, "help": "Bins of the paper's designs; 4 unless told."},
    "prior": {"type": float, "help": "The constant c of the paper's methods; 0.1 unless told."},
    "level": {"type": float, "default": [0.9], "help": "The probability that each interval should hold."},
    "answered": {"type": float, "help": "The share of the sheet that is answered."},
    "rounds": {"type": int, "help": "The most rounds of listening."},
    "more": {"type": int, "help": "Clips in each later round; as many as the first unless told."},
    "stop_width": {"type": float, "help": "Stop once every interval is this narrow."},
    "stop_relative": {"type": float, "help": "Stop once every width is at most this times its estimate."},
}
_COLUMNS = {"multiple": True, "metavar": "COLUMN"}
_SINGLE: dict[str, dict[str, Any]] = {
    "by": {**_COLUMNS, "help": "Estimate for each group of a column. Repeat for several."},
    "draw_by": {**_COLUMNS, "help": "Spread the clips over these groups, if not those of --by."},
    "sort_by": {"metavar": "COLUMN", "help": "Sort the sheet before part of it is answered."},
    "compare": {"is_flag": True, "help": "Also measure differences and ratios between the groups."},
    "precision": {"type": float, "help": "Also measure the thresholds for this precision."},
    "unsure": {"default": 0.0, "help": "The chance that the listener is unsure of a clip."},
    "unsure_of_faint": {"default": 0.0, "help": "A further chance of that for a faint call."},
    "miss": {"default": 0.0, "help": "The chance of no to a call."},
    "false_yes": {"default": 0.0, "help": "The chance of yes to a window without one."},
    "fooled": {"default": 0.0, "help": "A further chance of that for a look-alike."},
    "cut": {"type": float, "help": "List only the scores from this threshold up."},
    "keep": {"type": float, "help": "List only this share of the scores, from the top."},
    "trials": {"default": 200, "help": "Reviews of each world under each choice of settings."},
    "workers": {"type": int, "help": "Processes; all cores unless told."},
    "scheduler": {"metavar": "ADDRESS", "help": "Run on this Dask cluster."},
    "by_group": {"is_flag": True, "help": "Give the --out table a row for each group."},
}


def runs_trials(make_worlds: Callable[..., Sequence[World]]) -> Callable[..., None]:
    """Turn a function from its own options and `rng` to worlds into a command that simulates them."""

    @functools.wraps(make_worlds)
    def run(seed: int | None, out: Path | None, **values: Any) -> None:
        given = {name: values.pop(name) for name in (*_GRID, *_SINGLE)}
        settings = grid(
            **{name: list(given[name]) for name in _GRID if given[name]},
            **{name: given[name] or None for name in ("by", "draw_by", "sort_by")},
            **{name: given[name] for name in ("compare", "precision")},
            listener=Listener(**{field.name: given[field.name] for field in fields(Listener)}),
        )
        if out is not None and out != Path("-"):
            # Found out now, not after an hour of trials.
            protect_answers(out)
            if not out.parent.is_dir():
                raise FileNotFoundError(f"Cannot write {out}: the folder {out.parent} does not exist.")
        rng = np.random.default_rng(seed)
        worlds = make_worlds(rng=rng, **values)
        if given["cut"] is not None or given["keep"] is not None:
            worlds = [world.cut(given["cut"], keep=given["keep"]) for world in worlds]
        with _client(given["scheduler"]) as client:
            where = {"workers": given["workers"], "client": client}
            result = simulate(worlds, settings, trials=given["trials"], rng=rng, **where)
        emit(result, result.tidy(by_group=given["by_group"]), out)

    repeatable = {name: {**o, "multiple": True, "help": f"{o['help']} *"} for name, o in _GRID.items()}
    command = seed_option(out_option(run))
    for name, options in reversed((repeatable | _SINGLE).items()):
        command = click.option(f"--{name.replace('_', '-')}", **options)(command)
    return command


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError as error:
        raise ImportError("A scheduler needs Dask: pip install 'calldensity[cluster]'") from error
    with distributed.Client(address, set_as_default=False) as client:  # type: ignore[no-untyped-call]
        yield client
