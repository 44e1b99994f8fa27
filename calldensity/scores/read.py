"""`read_scores`, and reading the same scores again later."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from calldensity.scores.build import build
from calldensity.scores.inputs import arrays
from calldensity.scores.inputs.files import TABLES
from calldensity.scores.inputs.source import open_frame, open_path
from calldensity.scores.options import PLAIN_COLUMNS, Columns, Options
from calldensity.scores.runs import Array
from calldensity.scores.scores import Scores

if TYPE_CHECKING:
    import xarray as xr


def read_scores(
    source: "str | PathLike[str] | pd.DataFrame | xr.DataArray | Array",
    *,
    recordings: str | PathLike[str] | pd.DataFrame | None = None,
    window: float | None = None,
    hop: float | None = None,
    site: str | int | PathLike[str] | pd.DataFrame | None = None,
    timezone: str | None = None,
    columns: Columns | None = None,
    format: str | None = None,
    clock: str | None = None,
    species: str | Sequence[str] = (),
    covariates: Sequence[str] | None = None,
    complete: bool | None = None,
    without_results: Literal["silent", "skipped"] | None = None,
) -> Scores:
    """Read a classifier's scores, with the recording effort behind them.

    Parameters
    ----------
    source
        A file, folder or glob of BirdNET, Perch, OpenSoundscape or HawkEars output or of plain tables, or a
        DataFrame, DataArray or array. A plain table has ``score`` and usually ``file``, ``start``, ``end``
        (seconds) and ``species``; its other columns are covariates.
    recordings
        The audio folder, or a table of ``file``, ``duration`` (seconds) and covariates. Windows with no row
        are then counted as *unlisted*. Scores that were cut at a threshold give no density without it.
    window, hop
        Seconds, where the rows do not show them.
    site
        ``"folder"``; a folder level (2 is the folder above); a regular expression with the site in
        brackets; a column's name; or a table keyed by ``file`` or ``site``, whose columns become covariates.
    timezone
        The local zone, such as ``"America/Vancouver"`` or ``"UTC-7"``. With it, times are read from file
        names, and ``by`` accepts date, week, month, year and hour.
    columns
        Your names for ours, as ``{"score": "p", "file": "path"}``. A list for ``score`` names the species
        columns of a wide table.
    format
        A format's name, if a folder holds several or the header is taken for the wrong one.
    clock
        The zone that the recorders' clocks were set to. By default UTC for AudioMoth names, else `timezone`.
    species
        Species that the classifier looked for, which may have no row at all.
    covariates
        The columns of a plain table to keep as covariates. By default, all.
    complete
        True if every analysed window has a row although there are gaps; False if not although there are
        none. By default the rows decide.
    without_results
        Whether recordings with no result were ``"silent"``, or ``"skipped"`` and so are no effort.
        By default this follows from what the tool writes.

    Examples
    --------
    >>> listed = pd.DataFrame({"file": ["a.wav"], "start": [6], "end": [9], "score": [0.8]})
    >>> audio = pd.DataFrame({"file": ["a.wav", "b.wav"], "duration": [60, 30]})
    >>> read_scores(listed, recordings=audio).summary()
      species  windows  listed  lowest  highest
    0  target       30       1     0.8      0.8
    """
    is_table = isinstance(site, PathLike) or (isinstance(site, str) and site.lower().endswith(TABLES))
    options = Options(
        recordings=recordings
        if recordings is None or isinstance(recordings, pd.DataFrame)
        else _path(recordings),
        window=window,
        hop=hop,
        site=_path(site) if is_table else site,  # type: ignore[arg-type]
        timezone=None if timezone is None else str(timezone),
        clock=None if clock is None else str(clock),
        columns=_ours_first(columns or {}),
        format=format,
        species=[species] if isinstance(species, str) else list(species),
        covariates=[covariates] if isinstance(covariates, str) else covariates,
        complete=complete,
        without_results=without_results,
    )
    if isinstance(source, str | PathLike):
        path = _path(source)
        return Scores(build(open_path(path, options), options), _recipe(path, options))
    return Scores(build(open_frame(_as_frame(source, options), options), options), None)


def _path(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike) or not str(path):
        raise ValueError(f"{path!r} is neither a path nor a DataFrame.")
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolve would follow links)


def _ours_first(columns: Columns) -> Columns:
    """Accept the direction of `DataFrame.rename` too, where it cannot be mistaken."""
    if any(name in PLAIN_COLUMNS for name in columns) or not all(
        v in PLAIN_COLUMNS for v in columns.values()
    ):
        return {ours: theirs if isinstance(theirs, str) else list(theirs) for ours, theirs in columns.items()}
    return {str(ours): theirs for theirs, ours in columns.items()}


def _as_frame(source: object, options: Options) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame("score")
    if isinstance(source, np.ndarray):
        return arrays.from_array(source, "The scores")
    if "xarray" in sys.modules and isinstance(source, sys.modules["xarray"].DataArray):
        return arrays.from_data_array(source, str(options.columns.get("score", "score")))
    raise ValueError(
        f"Cannot read scores from a {type(source).__name__}. Pass a file, folder, glob, DataFrame or array."
    )


def _recipe(path: Path, options: Options) -> dict[str, Any] | None:
    given = {field.name: getattr(options, field.name) for field in fields(options)}
    if any(isinstance(value, pd.DataFrame) for value in given.values()):
        return None
    paths = {name: str(value) for name, value in {"source": path, **given}.items() if isinstance(value, Path)}
    given |= {name: float(given[name]) for name in ("window", "hop") if given[name] is not None}
    rest = {name: value for name, value in given.items() if name not in paths and value is not None}
    return {"paths": paths, "options": rest, "steps": []}


def reopen(
    source: Mapping[str, Any], moved: Callable[[Path], Path], *, path: str | PathLike[str] | None = None
) -> Scores:
    """Read scores again from their `Scores.source`.

    `moved` says where each recorded path is now. `path`, if given, is where the scores themselves are.
    """
    paths: dict[str, Any] = {
        name: path if path and name == "source" else moved(Path(old)) for name, old in source["paths"].items()
    }
    scores = read_scores(**paths, **source["options"])
    for step in source["steps"]:
        scores = scores.filter(**step["filter"]) if "filter" in step else scores.pool(**step["pool"])
    return scores
