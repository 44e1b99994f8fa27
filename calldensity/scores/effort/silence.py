"""Stretches without results that chance cannot explain: a run that stopped, a dead battery, a night-only run.

Animals fall quiet too, but by degrees or everywhere at once. So a silent stretch is set against its
neighbours for as far as they call evenly, and against the other recorders at the same time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from calldensity.advice import Question, option
from calldensity.arrays import Array, Bools, Floats, Ints, places, run_heads, run_lengths
from calldensity.scores.covariates import spelled
from calldensity.scores.notes import Note
from calldensity.scores.paths import recorders_of, short_name
from calldensity.scores.times import DAY, HOUR, name_walls, path_part, to_seconds

# The chance of a needless question in a whole survey, for a stretch at the end and for one elsewhere.
# Batteries and runs stop far more often than they start late.
_AT_THE_END, _ELSEWHERE = 0.008, 0.0005
_FEWEST_DAYS = 4
_QUARTER = HOUR // 4
_CHORUS_HOURS = 4
_MOSTLY = 0.6
_FADING = 0.05  # the Poisson chance of so many results beside a silence, above which it may be a fade


class Silence(NamedTuple):
    words: str
    recordings: Ints


class _Tally(NamedTuple):
    """For each unit of time, in order: the recordings with a result, and the audio in any unit."""

    results: Array
    effort: Array


def settle(
    recordings: pd.DataFrame, species: int, choice: str | None, *, sheet: bool
) -> tuple[Bools, list[Note], Question | None]:
    """Which recordings to leave out, what to note, and what to ask if the user has made no `choice`.

    They are as for `_unexplained`, and marked if they are only `assumed` to be silent.
    """
    files, assumed = pd.Index(recordings["file"]), recordings["assumed"].to_numpy()
    silences = _unexplained(recordings[recordings["listed"] | assumed], species, sheet=sheet)
    stopped, notes, question = np.zeros(len(files), bool), [], None
    if silences and choice is None:
        each = "; ".join(f"{one.words} ({len(one.recordings):,} recordings)" for one in silences[:8])
        cause = "A dead battery, a full card or a wrong sheet" if sheet else "A run that missed them"
        question = Question(
            f"There is no result {each}{'; and more' * (len(silences) > 8)}, which the other recordings make "
            f"unlikely. {cause} would do that, and would make every density too low.",
            {
                "leave these stretches out": option(without_results="stopped"),
                "they were recorded and analysed, and are silent": option(without_results="silent"),
            },
        )
    elif silences:
        about = pd.concat([pd.Series(one.words, files[one.recordings]) for one in silences])
        notes.append(Note(f"There was no result {{some}}. These were taken for {choice}.", about))
        stopped[np.concatenate([one.recordings for one in silences])] = choice == "stopped"
    silent = assumed & ~stopped
    known = "came from a deployment sheet, are known only from it" if sheet else "had no result"
    words = f"{{count}} of {{all}} recordings {known}, and were taken to be analysed and silent."
    sited = "site" in recordings and not recordings["site"].hasnans
    codes, names = pd.factorize(recordings["site"]) if sited else path_part(files, "folder")
    blank = ((np.bincount(codes, ~silent) == 0) & np.asarray(names != ""))[codes]
    about = pd.Series(np.array([short_name(str(name)) for name in names])[codes[blank]], files[blank])
    notes += [
        Note(words, pd.Series(1, files[silent])),
        Note("They include every recording of {some}.", about),
    ]
    return stopped, notes, question


def _unexplained(recordings: pd.DataFrame, species: int, *, sheet: bool) -> list[Silence]:
    """The stretches to ask about.

    `recordings` has each one's `file`, its `effort`, whether it is `listed`, and perhaps `site` and `time`.
    A lone species keeps to its own hours and places. Unless only a `sheet` says that the recordings exist,
    its absence there counts only beside recordings that mostly have a result.
    """
    lone = species < 3
    choosy = lone and not sheet
    table = _in_series(recordings)
    time, listed, effort = (table[name].to_numpy(float) for name in ("time", "listed", "effort"))
    # A recorder that is put out again begins a new series.
    heads = run_heads(table["recorder"].array.codes, np.cumsum(np.diff(time, prepend=0) > 14 * DAY))
    series = np.split(np.arange(len(table)), heads[1:])
    heard = [rows for rows in series if listed[rows].any()]
    number = np.repeat(np.arange(len(heads)), sizes := run_lengths(heads, len(table)))
    timed = not np.isnan(time).any()
    by_days = timed and len(run_heads(number, time // DAY)) >= _FEWEST_DAYS * len(series)
    # Without days to go by, each recording is a step, and the recorders are taken to keep step.
    step = time // DAY - time.min() // DAY if by_days else places(sizes)
    together = len(heard) > 1 and (by_days or sizes.max() < 1.25 * sizes.min())
    whole = [(np.argsort(time if by_days else step, kind="stable"), 5)] if together else []
    found = [(series[one], False) for run in _blank_series(listed, effort, heads, choosy) for one in run]
    # A quiet recorder's silence says less than a busy one's.
    recorder = table["recorder"].array.codes
    rate = ((np.bincount(recorder, listed) + 0.5) / (np.bincount(recorder, effort) + 1))[recorder]
    quarter = np.nan_to_num(time % DAY // _QUARTER).astype(np.int64)
    # So does that of a quiet time of day, which the whole survey shows.
    rhythm = (np.bincount(quarter, listed) + 1) / (np.bincount(quarter, effort * rate) + 1)
    for hourly in (False, True)[: 1 + timed]:
        unit, weight = (
            (quarter, effort * rate) if hourly else (step.astype(np.int64), effort * rate * rhythm[quarter])
        )
        survey = np.bincount(unit, listed), np.bincount(unit, weight)
        for rows, tests in [*whole, *((rows, len(heard)) for rows in heard)]:
            units, own = np.unique(unit[rows], return_inverse=True)
            tally = _Tally(np.bincount(own, listed[rows]), np.bincount(own, weight[rows]))
            if (active := tally.results > 0).all():
                continue
            busy = tally.results.sum() >= _MOSTLY * effort[rows][active[own]].sum()
            if (
                hourly
                and choosy
                and not (busy and len(np.unique(units[active] * _QUARTER // HOUR)) > _CHORUS_HOURS)
            ):
                continue
            others = _Tally(survey[0][units] - tally.results, survey[1][units] - tally.effort)
            for run in _odd_runs(
                tally, others, tests, hours=units if hourly else None, steady=by_days and not (lone or hourly)
            ):
                # Among single recordings, a spell of rain or a late spring looks like any gap but the last.
                stark = (
                    len(run) >= len(units) / 4 and listed[rows].sum() >= _MOSTLY * (~np.isin(own, run)).sum()
                )
                if hourly or by_days or stark or run[-1] + 1 == len(units):
                    # The last day with a result may itself have ended early.
                    gap = np.where(listed[rows], -1, np.cumsum(listed[rows]))
                    found.append(
                        (rows[np.isin(own, run) if hourly else gap == gap[own == run[0]][0]], hourly)
                    )
    asked, silences = np.zeros(len(table), bool), []
    for rows, hourly in found:
        if not asked[rows].all():
            asked[rows] = True
            silences.append(Silence(_words(table.iloc[rows], hourly), table.index[rows].to_numpy()))
    return silences


def _in_series(recordings: pd.DataFrame) -> pd.DataFrame:
    """Sorted by `recorder`, and by wall `time` in seconds or else by name."""
    # A site or time that only the rows give is blank just where there is no result, and so misleads.
    files, known = recordings["file"], [name for name in recordings if not recordings[name].hasnans]
    time = to_seconds(recordings["time"].dt.tz_localize(None)) if "time" in known else name_walls(files)
    codes, names = pd.factorize(recorders_of(files))
    if "site" in known:
        site, sites = pd.factorize(recordings["site"])
        codes, pairs = pd.factorize(site * len(names) + codes)
        site, own = np.divmod(pairs, len(names))
        shared = np.bincount(site)[site] > 1
        names = pd.Index(spelled(pd.Series(sites[site])) + np.where(shared, " " + names[own], ""))
    kinds = pd.Categorical(names).take(codes)
    table = recordings.assign(
        recorder=kinds, time=time, effort=recordings["effort"] / np.median(recordings["effort"])
    )
    # They come sorted by name, in which 10 goes before 9.
    return table.iloc[np.lexsort((files.str.len().to_numpy(), time, kinds.codes))]


def _words(silent: pd.DataFrame, hourly: bool) -> str:
    recorder, time = silent["recorder"].unique(), silent["time"].to_numpy()
    if np.isnan(time).any():
        ends = [short_name(file) for file in silent["file"].iloc[[0, -1]]]
    else:
        time = np.unique(time % DAY if hourly else time).astype(np.int64)
        # Silent hours may run over midnight.
        first = int(np.diff(time, append=time[0] + DAY).argmax() + 1) % len(time) if hourly else 0
        ends = list(
            pd.to_datetime(time[[first, first - 1]], unit="s").strftime("%Y-%m-%d " * (not hourly) + "%H:%M")
        )
    where = f"at {short_name(recorder[0])} " if len(recorder) == 1 and recorder[0] else ""
    return f"{where}{'on any day ' * hourly}from {ends[0]} to {ends[1]}"


def _blank_series(listed: Floats, effort: Floats, heads: Ints, choosy: bool) -> Iterator[Ints]:
    """Each is judged at half the rate of the quietest other, and small ones together, in order of name."""
    results, effort = tally = _Tally(np.add.reduceat(listed, heads), np.add.reduceat(effort, heads))
    rates = np.minimum(results, effort)[results > 0] / (effort[results > 0] + 2)
    if len(rates) and not (choosy and np.median(results[results > 0] / effort[results > 0]) < _MOSTLY):
        yield np.flatnonzero(
            (results == 0) & ((1 - rates.min()) ** (effort / 2) * len(effort) < 2 * _ELSEWHERE)
        )
        yield from _odd_runs(tally, None, 5)


def _odd_runs(
    tally: _Tally, others: _Tally | None, tests: int, *, hours: Ints | None = None, steady: bool = False
) -> Iterator[Ints]:
    """The units of each silent run that is too long, if there are so many `tests` in the survey.

    The units may be `hours`, as quarters of one. Results are `steady` if they are of many species, which
    no season silences from one day to the next.
    """
    count, active = len(tally.results), tally.results > 0
    circular = hours is not None and hours[0] + DAY // _QUARTER - hours[-1] <= np.diff(hours).min()
    order = np.roll(np.arange(count), -active.argmax() * circular)
    heads = run_heads(active[order])
    lengths, silent = run_lengths(heads, count), ~active[order[heads]]
    for head, length in zip(heads[silent].tolist(), lengths[silent].tolist(), strict=True):
        run, last = order[head : head + length], head + length == count
        inner = hours is not None or not (last or head == 0)
        limit = (_ELSEWHERE / len(heads) if inner else _AT_THE_END if last else _ELSEWHERE) / tests
        rest = np.append(np.arange(head), np.arange(head + length, count))
        if _chance(tally, order[rest], tally.effort[run].sum()) >= limit and not (steady and length > 1):
            continue
        away = np.minimum((head - rest) % count, (rest - head - length + 1) % count)
        away = away if circular else np.maximum(head - rest, rest - head - length + 1)
        near, silence = order[rest[np.argsort(away, kind="stable")]], tally.effort[run].sum()
        # The nearest day may be a part of one.
        part = int(hours is None)
        quiet = tally.results[near[1:4]].min(initial=np.inf) * (
            _fall(others, run, near[:4]) ** 0.5 if others else 1
        )
        if steady and len(near) > 1 and (1 + quiet / 2) ** (-1.5 * min(length - inner, 3)) < limit:
            yield run
            continue
        # A day's song fades out, where a schedule stops dead.
        if hours is not None and _fades(tally, near):
            continue
        for width in part + 2 ** np.arange(1, int(np.log2(len(near) / 1.7)) + 1):
            if (fall := _fall(tally, near[part:width], near[width : 3 * width])) < 1:
                near = near[:width]
                silence = min(silence, tally.effort[near].sum()) * fall
                break
        silence *= _fall(others, run, near) if others else 1
        if _chance(tally, near, silence, _bouts(active[order[rest]])) < limit:
            yield run


def _fades(tally: _Tally, near: Ints) -> bool:
    """Whether the rate `near` a silence may well be under a third of the usual."""
    edge, active = near[:2], tally.results > 0
    usual = tally.results.sum() / tally.effort[active].sum() * tally.effort[edge].sum()
    # Each edge is where it is because it has a result, so that one shows nothing.
    return bool(special.gammainc((tally.results[edge] - 1).clip(min=0).sum(), usual / 3) > _FADING)


def _fall(tally: _Tally, one: Ints, other: Ints) -> float:
    """The rate of results in some units as a share of that in others, if it is clearly lower; else 1."""
    (own, theirs), (effort, their_effort) = ((values[one].sum(), values[other].sum()) for values in tally)
    if not (effort > 1e-6 and theirs):
        return 1
    fall = (own + 0.5) / (theirs * effort / their_effort + 0.5)
    clear = special.bdtr(own, int(own + theirs), effort / (effort + their_effort)) < 0.1
    return float(fall) if clear and fall < 0.7 else 1


def _bouts(active: Bools) -> float:
    """How many units count as one, where those with results come in a row."""
    if len(active) < 3 or active.all():
        return 1
    spread = active - active.mean()
    alike = max(float(spread[1:] @ spread[:-1] / (spread @ spread)), 0)
    return (1 + alike) / (1 - alike)


def _chance(tally: _Tally, near: Array, silence: float, bouts: float = 1) -> float:
    """That all the results fall in the `near` units, and none in so much effort beside them."""
    results, units = tally.results[near], len(near) / bouts
    active, silent = np.count_nonzero(results) / bouts, silence / tally.effort[near].mean() / bouts
    # Weather silences whole days, so days are the trials, and a day's further results count for less.
    further = (np.log2(1 + results).sum() / bouts - active) * (1 - 1 / max(active, 1))
    by_units = special.betaln(units + 1, silent + 1) - special.betaln(units - active + 1, silent + 1)
    by_units += np.log((units + silent + 1) / (units - active + silent + 1))
    return float(np.exp(min(by_units, -(active + further) * np.log1p(silent / units))))
