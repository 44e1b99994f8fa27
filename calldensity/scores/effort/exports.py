"""Results that name no audio file: WildTrax's reports, and PAMGuard's tables of detections."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.advice import Question, QuestionsError, ask, option
from calldensity.arrays import Bools, Floats, Ints
from calldensity.display import some_of
from calldensity.scores.effort.recordings import Recordings, from_table, open_recordings
from calldensity.scores.formats import known
from calldensity.scores.formats.format import LONG
from calldensity.scores.formats.rows import Recogniser
from calldensity.scores.formats.sources import Source, open_memory
from calldensity.scores.options import Options
from calldensity.scores.times import clocks, name_times, name_walls, parse_times, to_seconds, zone
from calldensity.tables import Chunk, Headings, Origins
from calldensity.tables.cells import named
from calldensity.tables.headings import key

DATABASES = (".sqlite3", ".sqlite")
_MOST_UNKNOWN_LENGTHS = 0.02
_LEAST_COVERED = 0.9
_ROWS_AT_ONCE = 200_000
_NO_AUDIO = Question(
    "PAMGuard's tables name no recording, and do not show the effort. A deployment sheet cannot either.",
    {"give the audio folder, or a table of file and duration": option("recordings")},
)
_BINNED = replace(LONG, name="pamguard", listing="cut", maker="PAMGuard")


def wildtrax_recordings(source: Source, report: Chunk) -> Chunk | None:
    """A recordings table from WildTrax's recording report, or None if this is no such report.

    The report's `task_duration` is what people listened to. The classifiers heard the whole recording.
    """
    chunk = report.under(Headings(("location", "recording_date_time", "recording_length", "task_duration")))
    if not {"location", "recording_date_time"} <= set(chunk.table) or "file" in map(key, chunk.table):
        return None

    def lengths(chunk: Chunk, name: str = "recording_length") -> "pd.Series[float]":
        seconds = chunk.numbers(name) if name in chunk.table else np.nan
        return pd.Series(seconds, known.wildtrax_files(chunk).to_numpy(), float).groupby(level=0).max()

    site = chunk.words("location").groupby(known.wildtrax_files(chunk).to_numpy()).first()
    own = source.tables() if source.format.maker == "WildTrax" else ()
    stated = pd.concat([lengths(chunk), *map(lengths, own)]).groupby(level=0).max()
    duration, task = stated.reindex(site.index), lengths(chunk, "task_duration")
    if (unknown := duration.isna()).any():
        alike = duration.max() - duration.min() < 3 and not (task[unknown] > duration.max() + 3).any()
        if not alike and (unknown.mean() > _MOST_UNKNOWN_LENGTHS or task[unknown].isna().any()):
            raise ValueError(
                f"{unknown.sum():,} recordings in {chunk.title}, such as {unknown.idxmax()}, have no "
                "recording_length in either report, and the others do not share one. Add that column, in "
                f"seconds, or give {option('recordings')} the audio folder."
            )
        duration = duration.fillna(duration.median() if alike else task)
        like = "the others" if alike else "their tasks"
        source.notes.append(
            f"{unknown.sum():,} recordings of unstated length were taken to be as long as {like}."
        )
    table = pd.DataFrame({"file": site.index, "site": site.to_numpy(), "duration": duration.to_numpy()})
    return Chunk(table, chunk.origins, False)


def open_database(path: Path, options: Options) -> tuple[Source, Recordings]:
    """Every detection table of a PAMGuard database, each as a species."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    recogniser, runs = Recogniser(options), list[pd.DataFrame]()

    def chunks(database: sqlite3.Connection) -> Iterator[Chunk]:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            query = 'SELECT * FROM "{}"'.format(name.replace('"', '""'))
            shape = recogniser.of_names(one[0] for one in database.execute(f"{query} LIMIT 0").description)
            if {"utc", "status", "systemtype"} <= set(map(key, shape.names)):
                # Its NextFile rows hold the computer's time, not the audio's.
                runs.append(
                    pd.read_sql(f"{query} WHERE trim(Status) != 'NextFile'", database).rename(columns=key)
                )
            elif shape.format is known.PAMGUARD:
                origins, line = Origins([f"{path}, table {name}"], [Path(f"{name}.table")]), 1
                for table in pd.read_sql(query, database, chunksize=_ROWS_AT_ONCE):
                    yield Chunk(named(table, shape.names).set_axis(table.index + line), origins, False)
                    line += len(table)

    try:
        # SQLite refuses an address with a host, so a network share's goes into the path.
        address = re.sub("^file://(?=[^/])", "file:////", path.as_uri())
        with closing(sqlite3.connect(f"{address}?mode=ro", uri=True)) as database:
            detections = _detections(chunks(database), options, str(path))
    except sqlite3.Error as error:
        raise ValueError(f"{path} is damaged, in use, or not a PAMGuard database ({error}).") from None
    return _in_windows(detections, options, runs[0] if runs and len(runs[0]) else None)


def open_detections(source: Source) -> tuple[Source, Recordings]:
    """PAMGuard's tables as files or a DataFrame."""
    return _in_windows(_detections(source.tables(), source.options, source.origins.titles[0]), source.options)


def _utc(chunk: Chunk) -> Floats:
    seconds = to_seconds(parse_times(chunk.table["utc"], zone("UTC")))
    chunk.refuse(np.isnan(seconds), "UTC is {}, and not a time such as 2023-05-18 06:30:12.345.", "utc")
    if not pd.api.types.is_datetime64_any_dtype(chunk.table["utc"]):
        short = ~chunk.words("utc").str.contains(r":\d\d:\d\d|^[^:]*$").to_numpy(bool)
        chunk.refuse(short, "UTC is {}, without seconds. Did a spreadsheet shorten it?", "utc")
    if "utcmilliseconds" in chunk.table:
        seconds = np.where(
            seconds % 1, seconds, seconds + np.nan_to_num(chunk.numbers("utcmilliseconds")) / 1e3
        )
    return seconds


def _detections(chunks: Iterator[Chunk], options: Options, title: str) -> pd.DataFrame:
    """The `time`, `species` and `score` of each. One with no score counts 1, and has NaN."""
    questions = []
    if options.window is None or options.hop not in (None, options.window):
        problem = f"{title} holds PAMGuard's events. How many seconds is each score and answer to describe?"
        answers = {"5": option(window=5), "another number": option("window")}
        questions.append(
            Question(problem, answers if options.hop is None else {}, "Give no hop." * bool(options.hop))
        )
    if options.recordings is None:
        questions.append(_NO_AUDIO)
    if questions:
        raise QuestionsError(questions)
    parts = []
    for chunk in (chunk for chunk in chunks if len(chunk.table)):
        names = [path.name.removesuffix(".gz").rpartition(".")[0] or "target" for path in chunk.origins.paths]
        told = {
            ours: name
            for ours, one in options.told.items()
            for name in chunk.table.columns
            if key(name) == key(one)
        }
        found = pd.DataFrame({"time": _utc(chunk), "species": np.array(names)[chunk.tables], "score": np.nan})
        if "species" in told:
            found["species"] = found["species"].where(
                (own := chunk.words(told["species"]).to_numpy()) == "", own
            )
        if "score" in told:
            found["score"] = chunk.numbers(told["score"])
            chunk.refuse(found["score"].isna().to_numpy(), "the score is missing.")
        elif column := next((name for name in ("predicition", "prediction") if name in chunk.table), None):
            found = _by_class(chunk, column, found)
        parts.append(found)
    if not parts:
        raise ValueError(
            f"{title} has no detections. Many of PAMGuard's modules write only to its binary store, unless "
            "the database is ticked in its storage options."
        )
    detections = pd.concat(parts)
    if "score" in options.columns and detections["score"].isna().all():
        raise ValueError(
            f"{title} has no column {options.columns['score']!r}, which was named for the score."
        )
    return detections


def _by_class(chunk: Chunk, column: str, found: pd.DataFrame) -> pd.DataFrame:
    """The deep-learning module writes JSON: a list of each class's score for each segment."""
    scores = []
    for text in chunk.words(column):
        try:
            scores.append(np.max(np.array(json.loads(text)["predictions"], float, ndmin=2), axis=0))
        except (ValueError, KeyError, TypeError):
            problem = f"the prediction is {{}}, which holds no scores. Pass {option(columns={'score': ...})}."
            chunk.refuse((chunk.words(column) == text).to_numpy(), problem, column)
    found = found.assign(score=scores).explode("score").astype({"score": float})
    number = (found.groupby(level=0).cumcount() + 1).astype(str)
    return found.assign(species=found["species"].str.removesuffix("_Predictions") + " class " + number)


def _in_windows(
    detections: pd.DataFrame, options: Options, runs: pd.DataFrame | None = None
) -> tuple[Source, Recordings]:
    """A window's score is the highest of the detections that start in it, or else their number."""
    assert options.recordings is not None
    window, recordings = float(options.window or 0), open_recordings(options.recordings, options)
    recordings = from_table(recordings, options) if isinstance(recordings, Chunk) else recordings
    if not isinstance(recordings, Recordings) or recordings.duration is None:
        raise QuestionsError([_NO_AUDIO])
    # Running a file again, or finding a call on a second channel, repeats its time.
    detections = detections.groupby(["species", "time"], as_index=False)[["score"]].max()
    time, duration = detections["time"].to_numpy(), recordings.duration
    placings = [(began, _recording_of(time, began, recordings)) for began in _beginnings(recordings, options)]
    began, own = min(placings, key=lambda placed: int((placed[1] < 0).sum()))
    if all((one >= 0).all() for _, one in placings) and not np.allclose(
        began, placings[-1][0], 0, 2, equal_nan=True
    ):
        raise ask(
            "PAMGuard's detections fit the recordings whether it took their names for UTC or for local time.",
            {"it was told no zone": option(clock="UTC")} | clocks(time, zone(str(options.timezone))),
        )
    if (own < 0).any():
        raise ValueError(
            f"{(own < 0).sum():,} of PAMGuard's {len(own):,} detections lie in none of the recordings, such "
            f"as that at {pd.Timestamp(time[own < 0].min(), unit='s'):%Y-%m-%d %H:%M:%S} UTC. Pass all the "
            "audio that it was run on, with the times in the names. If it was told their zone, pass that as "
            f"{option('clock')}."
        )
    start = ((time - began[own] + 5e-4) // window * window).round(6)
    start = np.minimum(start, (np.ceil(duration[own] / window - 1e-9) - 1) * window)
    table = detections.assign(file=np.array(recordings.files)[own], start=start)
    windows = table.assign(end=np.minimum(start + window, duration[own])).groupby(
        ["species", "file", "start", "end"]
    )
    scores = windows["score"].max().fillna(windows.size()).reset_index()
    source = open_memory(scores, replace(options, columns={}, format=None, hop=window))
    source.format = _BINNED
    counted = detections["score"].isna().groupby(detections["species"]).all()
    for what, names in (("number", counted.index[counted]), ("highest score", counted.index[~counted])):
        if len(names):
            how = f"a window has the {what} of the detections that start in it"
            source.notes.append(f"For {some_of(names, 5)}, {how}.")
    if runs is not None:
        heard = np.array(recordings.files)[_were_run(runs, began, duration)].tolist()
        source.results[0].analysed, source.results[0].without = heard, "skipped"
    return source, recordings


def _beginnings(recordings: Recordings, options: Options) -> Iterator[Floats]:
    """PAMGuard takes the time in a file's name for UTC, unless it is told the zone."""
    files, spans = pd.Series(recordings.files, dtype=str), recordings.spans
    fraction = files.str.extract(r"\d{8}_\d{6}_(\d{3})\.\w+$")[0].astype(float).fillna(0).to_numpy() / 1e3
    by_name = name_times(files, options.timezone or "UTC", options.clock, []) + fraction
    yield by_name if options.clock else name_walls(files) + fraction
    whole = np.bincount(spans.owner, minlength=len(files))[spans.owner] == 1
    if not options.clock or np.isnan(by_name).any():
        true = by_name.copy()
        true[spans.owner[whole]] = spans.time[whole]
        yield true


def _recording_of(time: Floats, began: Floats, recordings: Recordings) -> Ints:
    """The recording that holds each time, or -1."""
    assert recordings.duration is not None
    order = np.argsort(began)[: np.count_nonzero(~np.isnan(began))]
    order = order[recordings.duration[order] > 0]
    ends = began[order] + recordings.duration[order]
    if (overlap := began[order][1:] < ends[:-1] - 2).any():
        one, two = (recordings.files[at] for at in order[overlap.argmax() :][:2])
        raise ValueError(
            f"{one!r} and {two!r} were recorded at the same time, so PAMGuard's times do not tell which. "
            "Pass only the audio of the recorder that these detections are from."
        )
    last = np.searchsorted(began[order], time + 5e-4, side="right") - 1
    return np.where(time < np.append(ends + 1, -np.inf)[last], np.append(order, -1)[last], -1)


def _were_run(runs: pd.DataFrame, began: Floats, duration: Floats) -> Bools:
    """The recordings that lie between a Start in the Sound_Acquisition table and that run's last row."""
    time = pd.Series(to_seconds(parse_times(runs["utc"], zone("UTC"))))
    spans = time.groupby((runs["status"].str.strip() == "Start").cumsum()).agg(["first", "max"]).dropna()
    spans = spans.sort_values("first")
    stop = np.append(-np.inf, spans["max"].cummax())
    start = np.maximum(spans["first"].to_numpy(), stop[:-1])
    edges, seconds = np.column_stack([start, stop[1:]]).ravel(), np.append(0, np.cumsum(stop[1:] - start))
    before, after = (np.interp(one, edges, np.repeat(seconds, 2)[1:-1]) for one in (began, began + duration))
    return np.asarray(after - before >= _LEAST_COVERED * duration)
