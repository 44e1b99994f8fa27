"""`read_scores`, with all its questions at once, and reading the same scores again later."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from calldensity.advice import Question, QuestionsError, Remedy, call, option
from calldensity.arrays import Array
from calldensity.scores.building import build
from calldensity.scores.effort.exports import DATABASES, open_database, open_detections, wildtrax_recordings
from calldensity.scores.effort.recordings import Recordings, from_table, open_recordings
from calldensity.scores.features import Features
from calldensity.scores.formats.known import PAMGUARD
from calldensity.scores.formats.sources import Source, open_memory, open_path
from calldensity.scores.options import Columns, Options, as_path
from calldensity.scores.table.scores import Scores
from calldensity.tables import Chunk
from calldensity.tables.text import NotUtf8Error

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
    place: Sequence[float] | str | PathLike[str] | pd.DataFrame | None = None,
    columns: Columns | None = None,
    format: str | None = None,
    clock: str | None = None,
    species: str | Sequence[str] = (),
    covariates: Sequence[str] | None = None,
    complete: bool | None = None,
    without_results: Literal["silent", "skipped", "stopped"] | None = None,
    cutoff: float | None = None,
    schedule: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    features: str | PathLike[str] | pd.DataFrame | Scores | None = None,
) -> Scores:
    """Read a classifier's scores, with the recording effort behind them.

    Parameters
    ----------
    source
        A file, folder or glob of BirdNET, Perch, OpenSoundscape, HawkEars, WildTrax, Chirpity or PAMGuard
        output or of plain tables, or a DataFrame, DataArray or array. A plain table has ``score`` and usually
        ``file``, ``start``, ``end`` (seconds) and ``species``; its other columns are covariates.
    recordings
        The audio folder, or a table of ``file``, ``duration`` (seconds) and covariates; or a deployment
        sheet of ``site``, ``first day``, ``last day`` and ``schedule``. Windows with no row are then counted
        as *unlisted*. Scores that were cut at a threshold give no density without it.
    window, hop
        Seconds, where the rows do not show them.
    site
        ``"folder"``; a folder level (2 is the folder above); a regular expression with the site in
        brackets; a column's name; or a table keyed by ``file`` or ``site``, whose columns become covariates.
    timezone
        The local zone, such as ``"America/Vancouver"`` or ``"UTC-7"``. With it, times are read from file
        names, and ``by`` accepts date, night, week, month, year and hour.
    place
        A latitude and longitude, or a table of ``site``, ``latitude`` and ``longitude``. With it, ``by`` and
        `Scores.filter` accept ``from_sunrise``, ``from_sunset`` and ``sun``.
    columns
        Your names for ours, as ``{"score": "p", "file": "path"}``. A list for ``score`` names the species
        columns of a wide table. Those of `recordings` are ``recording``, ``duration``, ``recording time``,
        ``recording site``, ``first day``, ``last day``, ``schedule`` and ``recorder``.
    format
        A format's name, if a folder holds several or the header is taken for the wrong one.
    clock
        The zone that the recorders' clocks were set to. By default UTC for AudioMoth names, else `timezone`
        if its offset is the same for all the recordings.
    species
        Species that the classifier looked for, which may have no row at all.
    covariates
        The columns to keep as covariates. By default, all but a classifier's own.
    complete
        True if every analysed window has a row although there are gaps; False if not although there are
        none. By default the rows decide.
    without_results
        Whether recordings with no result were ``"silent"``, or ``"skipped"`` and so are no effort.
        By default this follows from what the tool writes. ``"stopped"`` leaves out only the stretches
        that are too long for silence, as when a battery died or a run was cut short.
    cutoff
        The one cut-off of all the scores. Rows under it are dropped, so that runs with a lower one compare.
    schedule
        For the rows of a deployment sheet that have none, as in ``"1 minute in 5, 04:00 to 09:00"``.
    day_first
        Whether 01/05/2023 is in May, where a table's dates do not show it.
    encoding
        The code page of files that are not UTF-8, such as ``"cp1252"``.
    features
        More that is known of each window, which helps to find missed calls: a second classifier's results; a
        detector run that kept embeddings; or a table of ``file``, ``start`` and any columns of numbers.

    Returns
    -------
    Scores
        Print them to check the species, the effort, and the notes on what was left out or assumed.

    Raises
    ------
    ValueError
        With all the questions that are open, and the call that answers them.

    Examples
    --------
    >>> listed = pd.DataFrame({"file": ["a.wav"], "start": [6], "end": [9], "score": [0.8]})
    >>> audio = pd.DataFrame({"file": ["a.wav", "b.wav"], "duration": [60, 30]})
    >>> read_scores(listed, recordings=audio).summary()
      species  windows  listed  lowest  highest
    0  target       30       1     0.8      0.8
    """
    given = {name: value for name, value in locals().items() if value is not None and name != "source"}
    return _read(
        source, {name: one for name, one in given.items() if not isinstance(one, tuple | dict) or one}
    )


def _read(source: Any, given: dict[str, Any]) -> Scores:
    """A refusal goes on with each question's likeliest answer, to find all that is open."""
    questions, trial = list[Question](), dict(given)
    while True:
        scores, found = None, list[Question]()
        try:
            scores = _attempt(source, trial, found)
        except QuestionsError as error:
            found += error.questions
        except NotUtf8Error as error:
            pages = {
                "Windows in western Europe or the Americas": option(encoding="cp1252"),
                "another system": option("encoding"),
            }
            found = [Question(f"{error} Or say what wrote it.", {} if "encoding" in trial else pages)]
        except ValueError as error:
            if not (questions or found):
                raise
            found.append(Question(str(error)))
        if scores and not (questions or found):
            return scores
        if "recordings" in given.keys() - trial.keys():
            found = [
                one for one in found if any("recordings" not in it.options for it in one.answers.values())
            ]
        questions += (new := [one for one in found if one not in questions])
        answers = [next(iter(one.answers.values())) for one in new if one.answers]
        known = [one for one in answers if not one.has_blanks]
        given, trial = _with(given, answers), _with(trial, known)
        # What is wrong with the effort must not hide what is wrong with the scores.
        if scores or not (known or trial.pop("recordings", None) is not None):
            break
    shown = {name: ... if isinstance(one, pd.DataFrame | Scores) else one for name, one in given.items()}
    paste = call("read_scores", Path(source) if isinstance(source, str | PathLike) else "table", **shown)
    raise QuestionsError(questions, paste if any(one.answers for one in questions) else None)


def _read_unasked(source: Any, given: dict[str, Any]) -> Scores:
    """Doubts are let pass, and what the first release assumed is assumed."""
    try:
        return _attempt(source, given, None)
    except QuestionsError as error:
        assumed = ({"clock": given.get("timezone")}, {"without_results": "silent"})
        answers = [it for one in error.questions for it in one.answers.values() if it.options in assumed]
        if not answers or answers[0].options.items() <= given.items():
            raise
    return _read_unasked(source, _with(given, answers))


def _with(given: dict[str, Any], answers: list[Remedy]) -> dict[str, Any]:
    for answer in (one.options for one in answers):
        columns = {**given.get("columns", {}), **answer.get("columns", {})}
        given = {**given, **answer, **({"columns": columns} if columns else {})}
    return given


def _attempt(source: Any, given: dict[str, Any], doubts: list[Question] | None) -> Scores:
    features, options = given.get("features"), Options.of({k: v for k, v in given.items() if k != "features"})
    features = features if isinstance(features, Scores | pd.DataFrame | None) else as_path(features)
    if not isinstance(source, str | PathLike):
        opened, recipe = _with_effort(open_memory(source, options)), None
    else:
        is_database = (path := as_path(source)).suffix.lower() in DATABASES
        opened = open_database(path, options) if is_database else _with_effort(open_path(path, options))
        recipe = (
            _recipe({"source": path, **vars(options), "features": features})
            if isinstance(features, Path | None)
            else None
        )
    scores = build(*opened, doubts)
    scores.features, scores.source = _features(features), recipe
    return scores


def _with_effort(source: Source) -> tuple[Source, Recordings | Chunk | None]:
    """The source and its recordings, or a deployment sheet that will give them once the scores are read."""
    options, given = source.options, source.options.recordings
    if source.format is PAMGUARD:
        return open_detections(source)
    if given is None and source.run and source.run.scored is not None:
        given = source.run.scored[["file", "duration"]]
    if not isinstance(table := None if given is None else open_recordings(given, options), Chunk):
        return source, table
    report = wildtrax_recordings(source, table)
    return source, from_table(report, replace(options, columns={})) if report else from_table(table, options)


def _features(source: Path | pd.DataFrame | Scores | None) -> Features | Scores | None:
    if source is None or isinstance(source, Scores):
        return source
    try:
        return Features.open(source) or _read_unasked(source, {})
    except ValueError as error:
        raise ValueError(
            f"{error} This was given as {option('features')}, which takes a table of file, start and "
            "numbers, a detector run with embeddings, or another classifier's results."
        ) from error


def _recipe(given: dict[str, Any]) -> dict[str, Any]:
    recipe: dict[str, Any] = {"paths": {}, "options": {}, "steps": []}
    for name, value in given.items():
        if isinstance(value, pd.DataFrame):
            recipe.setdefault("tables", {})[name] = _packed(value)
        elif isinstance(value, Path):
            recipe["paths"][name] = str(value)
        elif value is not None:
            recipe["options"][name] = float(value) if name in ("window", "hop", "cutoff") else value
    return recipe


def _packed(table: pd.DataFrame) -> str:
    """A table from memory as text, so that a recipe can hold it: Parquet in Base64."""
    table = table.rename(columns=str)
    table = table.loc[:, ~table.columns.duplicated()]
    table.attrs = {}
    for name in table.columns[table.dtypes == np.dtype(object)]:
        if pd.api.types.infer_dtype(table[name]).startswith(("mixed", "unknown")):
            table[name] = table[name].astype(str).mask(table[name].isna())
    return base64.b64encode(table.to_parquet(compression="zstd")).decode()


def reopen(
    source: Mapping[str, Any], moved: Callable[[Path], Path], *, path: str | PathLike[str] | None = None
) -> Scores:
    """Read scores again from their `Scores.source`.

    `moved` says where each recorded path is now. `path`, if given, is where the scores themselves are.
    No doubt is raised again, since fingerprints show whether they are the same scores.
    """
    paths: dict[str, Any] = {
        name: path if path and name == "source" else moved(Path(old)) for name, old in source["paths"].items()
    }
    for name, packed in source.get("tables", {}).items():
        paths[name] = pd.read_parquet(io.BytesIO(base64.b64decode(packed)))
    scores = _read_unasked(paths.pop("source"), paths | source["options"])
    for step in source["steps"]:
        scores = scores.filter(**step["filter"]) if "filter" in step else scores.pool(**step["pool"])
    return scores
