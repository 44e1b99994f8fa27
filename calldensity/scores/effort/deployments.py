"""A deployment sheet as people type it: columns, days, places, and schedules such as "1 minute in 5"."""

import datetime
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from calldensity.advice import Question, QuestionsError, option
from calldensity.arrays import Bools, Floats
from calldensity.scores.covariates import spelled
from calldensity.scores.options import Options
from calldensity.scores.times import DAY, HOUR, ZONED, parse_times, to_seconds, zone
from calldensity.tables import Chunk, Headings, parse_numbers
from calldensity.tables.cells import tidy
from calldensity.tables.headings import key, which_column, words_and_unit

_EXAMPLE = "'1 minute in 5, 04:00 to 09:00'"
DAYS = ("first day", "last day", "first time", "last time")
SCHEDULE = ("schedule", "cycle", "hours", "daily start", "daily end", "on", "off", "every")
FIELDS = ("site", "recorder", *DAYS, *SCHEDULE, "latitude", "longitude")
_COORDINATE = re.compile(
    r"(?i)([NSEW]?) *([+-]?)(\d+(?:\.\d+)?)[°º d]*(?:(\d+(?:\.\d+)?)['\u2032\u2019 m]*)?"
    r"(?:(\d+(?:\.\d+)?)['\"\u2033\u201d ]*)?([NSEW]?)"
)

_NUMBER = r"\d+(?:\.\d+)?"
_H, _M, _S = (rf"(?:{one})(?![a-z\d])" for one in ("h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?"))
_UNIT = f"(?:{_H}|{_M}|{_S})"
_SPAN = rf"(?<![\d.:])(?:{_NUMBER} ?{_H}(?: {_NUMBER} ?{_M})?|{_NUMBER} ?{_UNIT})"
_AMOUNT = rf"(?:{_SPAN}|{_NUMBER})"
_CLOCK = (
    rf"(?<![\d.:])(?:\d\d?(?:[:.]\d\d(?::\d\d)?)? ?[ap]m|\d\d?(?::\d\d){{1,2}}(?: ?{_H})?"
    r"|\d\d?[h.]\d\d|\d{4}|noon|midday|midnight)(?![a-z\d])"
)
_EVENT = "sun(?:rise|set)"
_SUN = rf"(?:{_SPAN} (?:before|after) {_EVENT}|{_EVENT}(?: ?[+-] ?{_SPAN}(?! before| after))?)"
_MOMENT = rf"(?:{_SUN}|{_CLOCK})"
_TO = r" ?(?:to|until|till|-) ?"
_ALL_DAY = r"\b(?:24/7|24 ?(?:h|hrs?|hours?) ?(?:a|per|/) ?day|all day|(?:a)?round the clock|day and night)\b"
_CONTINUOUS = r"\b(?:continuous(?:ly)?|non-?stop|files?)\b"
_FILLER = (
    r"\b(?:from|for|and|daily|nightly|(?:every|each) (?:day|night)|local(?: time)?|long|starting)\b|[,()&+]"
)
_RECORD, _SLEEP = "(?:on|rec|record(?:ing)?s?)", "(?:off|sleep(?:ing)?|pause)"
_CYCLES = (
    rf"(?:{_RECORD} )?(?P<on>{_AMOUNT})(?: {_RECORD})?(?: (?:in|out of|of|every|each|per|an?))+ "
    rf"(?P<every>{_AMOUNT}|{_UNIT})",
    rf"(?P<on>{_AMOUNT}) ?/ ?(?P<every>{_H})",
    rf"(?P<on>{_AMOUNT}) {_RECORD}[ /]+(?P<off>{_AMOUNT}) {_SLEEP}",
    rf"{_RECORD} (?P<on>{_AMOUNT})[ /]+{_SLEEP} (?P<off>{_AMOUNT})",
    rf"(?:in |{_RECORD} )?(?P<on>{_SPAN})(?: {_RECORD})?",
)
_REWORDINGS = {
    r"[\u2010-\u2015\u2212]": "-",
    r"\b([ap])\.m\.?": r"\1m",
    r"(?<=[a-z])\.|\.$": "",
    rf"(?<![\d:.])(\d+),(\d+ ?{_UNIT})": r"\1.\2",
    rf"(\d)-({_UNIT})": r"\1 \2",
    r"\bhalf(?: an|-)? ?hour\b": "30 min",
    r"\bhourly\b|\b(?:(?:every|each) hour )?on the hour\b": "every hour",
    rf"\bbetween ({_MOMENT}) and ": r"\1 to ",
    rf"({_EVENT}) ?(?:±|\+/?-) ?({_SPAN})": r"\2 before \1 to \2 after \1",
    rf"({_SPAN} (?:before|after))({_TO}{_SPAN} (?:before|after) ({_EVENT}))": r"\1 \3\2",
}
_FORMS = {
    "schedule": rf"\d ?{_UNIT}|\d in \d|{_MOMENT}{_TO}|{_ALL_DAY}|{_CONTINUOUS}",
    "hours": rf"(?:{_MOMENT}|\b\d\d?){_TO}(?:{_MOMENT}|\d\d?\b)|(?:at|from) {_MOMENT}|{_ALL_DAY}",
    "cycle": rf"\d|{_CONTINUOUS}",
    **dict.fromkeys(("on", "off", "every"), rf"^[\d.,]+$|\d ?{_UNIT}"),
}
_UNIT_OF = {1.0: "s", 60.0: "min", 3600.0: "h"}


class Moment(NamedTuple):
    """Seconds after the `event`: "midnight", "sunrise" or "sunset"."""

    event: str
    seconds: float


@dataclass(frozen=True)
class Period:
    """A daily stretch in which a recording of `on` seconds starts `every` so many.

    Both are NaN if it records continuously in files of unknown length. With no `begin`, it never pauses.
    """

    begin: Moment | None = None
    end: Moment | None = None
    on: float = math.nan
    every: float = math.nan

    @property
    def by_sun(self) -> bool:
        return any(moment and moment.event != "midnight" for moment in (self.begin, self.end))


class Schedule(NamedTuple):
    periods: tuple[Period, ...]
    zone: str | None
    says_when: bool
    """Whether it names its hours, or says that it runs all day."""


@dataclass(frozen=True)
class Deployment:
    """One row. `first` and `last` are wall times, in seconds; a last day runs until its midnight."""

    line: int
    site: str
    text: str
    schedule: Schedule
    first: float
    last: float
    timed: tuple[bool, bool]
    zone: datetime.tzinfo

    def unix(self, wall: Floats) -> Floats:
        if (offset := self.zone.utcoffset(None)) is not None:
            return wall - offset.total_seconds()
        times = pd.Series(pd.to_datetime(wall, unit="s"))
        return to_seconds(times.dt.tz_localize(self.zone, np.ones(len(wall), bool), "shift_forward"))

    def clock(self, time: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
        return datetime.datetime.fromtimestamp(time, self.zone).strftime(pattern)


def as_sheet(chunk: Chunk, told: Mapping[str, str], schedule: str | None) -> Chunk:
    """A sheet under our `FIELDS`. A unit in a heading, as in `Sleep (s)`, goes behind its numbers."""
    headings = Headings(FIELDS, told, ["site"])
    alone = {name: headings.respell([name])[0] for name in chunk.table.columns}
    # A column such as Period or Duration is part of the schedule only if its cells could be.
    own = [
        name
        for name, field in alone.items()
        if field in _FORMS.keys() - told.keys()
        and key(name) not in ("schedule", "dutycycle")
        and not spelled(chunk.table[name]).map(_reworded).str.contains(_FORMS[field]).any()
    ]
    schedules = [spelled(chunk.table[name]) for name in alone if key(name) == "schedule"]
    if schedules and schedules[0].map(_reworded).str.contains(_FORMS["hours"]).all():
        own += [name for name, field in alone.items() if field == "hours" and name not in own]
    rest = chunk.holding(chunk.table.drop(columns=own))
    theirs = dict(zip(headings.respell(rest.table.columns), rest.table.columns, strict=True))
    table = rest.under(headings).table.assign(
        **{name + "_" * (name in FIELDS): chunk.table[name] for name in own}
    )
    if tied := {alone[name] for name in rest.table.columns} & {*DAYS[2:], *SCHEDULE} - {*table}:
        both = [name for name in rest.table.columns if alone[name] == min(tied)]
        raise ValueError(
            f"{chunk.title} has both {both[0]!r} and {both[-1]!r} for the {min(tied)}. Keep one."
        )
    for name in {"on", "off", "every"} & set(table):
        if unit := words_and_unit(theirs[name])[1]:
            table[name] = spelled(table[name]).replace(
                r"(\d)$", rf"\1 {_UNIT_OF.get(unit, 'ms')}", regex=True
            )
    if schedule:
        table["schedule"] = (
            spelled(table["schedule"]).replace("", schedule) if "schedule" in table else schedule
        )
    names = list(table.columns)
    questions = [
        which_column(name, [one for one in names if one not in FIELDS], chunk.title, told_as)
        for name, told_as in {"site": "recording site", "first day": "", "last day": ""}.items()
        if name not in table
    ]
    if not {"schedule", "cycle", "hours", "on", "daily start"} & set(table):
        answers = {
            "it is the same everywhere": option("schedule"),
            "a column has it": option(columns={"schedule": ...}),
        }
        questions.append(Question(f"{chunk.title} has no schedule, such as {_EXAMPLE}.", answers))
    if questions:
        raise QuestionsError(questions)
    return with_degrees(chunk.holding(table))


def with_degrees(chunk: Chunk) -> Chunk:
    return chunk.holding(
        chunk.table.assign(**{name: _degrees(chunk, name) for name in FIELDS[-2:] if name in chunk.table})
    )


def _degrees(chunk: Chunk, name: str) -> Floats:
    letters, most = ("NS", 90) if name == "latitude" else ("EW", 180)

    def parse(text: str) -> float:
        found = _COORDINATE.fullmatch(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        if not found or (side := (found[1] + found[6]).upper()) not in ("", *letters):
            return np.nan
        whole, minutes, seconds = (float(part or 0) for part in found.groups()[2:5])
        sign = -1 if found[2] == "-" or side == letters[1] else 1
        return sign * (whole + minutes / 60 + seconds / 3600) if max(minutes, seconds) < 60 else np.nan

    words = chunk.words(name)
    numbers, worded = parse_numbers(words)
    degrees = np.where(
        worded, words.map({text: parse(text) for text in words[worded].unique()}), numbers
    ).astype(float)
    chunk.refuse(
        (np.abs(degrees) > most) | (worded & np.isnan(degrees)),
        f"the {name} is {{}}. Give degrees from -{most} to {most}, such as 54.65, -124.4 or 124°24'W.",
        name,
    )
    return degrees


def read_deployments(chunk: Chunk, options: Options) -> list[Deployment]:
    if (table := chunk.table).empty:
        raise ValueError(f"{chunk.title} is a deployment sheet with no row.")
    sites = spelled(table["site"]).map(tidy)
    chunk.refuse((sites == "").to_numpy(), "the site is blank. Give it on every row.")
    (first, last), (first_timed, last_timed) = _ends(chunk, options)
    last = np.where(last_timed, last, last + DAY)
    chunk.refuse(last <= first, "the last day is before the first.")
    rows, known, unread = [], dict[tuple[str, str], Schedule](), dict[str, Question]()
    for at, (line, words) in enumerate(zip(table.index, _schedule_words(chunk), strict=True)):
        text = ", ".join(filter(None, words))
        try:
            schedule = known[words] = known.get(words) or read_schedule(*words)
        except ValueError as error:
            problem = f"in the schedule {text!r}, {error}. Write it as in {_EXAMPLE}."
            unread.setdefault(text, Question(f"{chunk.origins.name(np.array([line]))}: {problem}"))
            continue
        if not schedule.says_when and {"first time", "last time"} <= set(table) and len(table) > 1:
            chunk.refuse(
                np.full(len(table), (table[["first time", "last time"]].nunique() == 1).all()),
                "the same start and end time on every row could be the daily hours. If so, put them in the "
                "schedule. If they are when the deployments began and ended, add 'all day' to it.",
            )
        own = _schedule_zone(schedule, first[at], options)
        rows.append(
            Deployment(
                line,
                sites.iloc[at],
                text,
                schedule,
                first[at],
                last[at],
                (first_timed[at], last_timed[at]),
                own,
            )
        )
    if unread:
        raise QuestionsError(list(unread.values())[:10])
    return rows


def _ends(chunk: Chunk, options: Options) -> tuple[Floats, Bools]:
    """The first and last wall times, as two rows, and whether each has a time of day."""
    columns = [chunk.table[name] for name in DAYS[:2]]
    # R gives a spreadsheet's dates a zone that they never had.
    columns = [
        one.dt.tz_localize(None) if isinstance(one.dtype, pd.DatetimeTZDtype) else one for one in columns
    ]
    text = pd.concat(map(spelled, columns), ignore_index=True)
    text = text.str.replace(r"^(20\d\d)\.?(\d\d)\.?(\d\d)\b", r"\1-\2-\3", regex=True)
    text = text.str.replace(r"(?i)(?<=\d)(st|nd|rd|th)\b", "", regex=True)
    serial = pd.to_numeric(
        text.where(text.str.fullmatch(r"[3-6]\d{4}(\.\d+)?"))
    )  # a date that lost its format
    text = text.mask(
        serial.notna(), pd.to_datetime(serial, unit="D", origin="1899-12-30").dt.strftime("%Y-%m-%d %H:%M")
    )
    text = text.str.replace(r"[ T]00:00(:00)?$", "", regex=True)
    times = parse_times(text, datetime.UTC, options)
    local = times.dt.tz_convert(zone(options.timezone or "UTC")).dt.tz_localize(None)
    wall = np.where(text.str.contains(ZONED), to_seconds(local), to_seconds(times)).reshape(2, -1)
    timed = text.str.contains(r"(?i):|[ap]m$").to_numpy(bool).reshape(2, -1).copy()
    for end, name in enumerate(("first", "last")):
        chunk.refuse(
            ~(wall[end] > 0),
            f"the {name} day is {{}}. Write it as 2023-05-18, or 2023-05-18 14:30.",
            f"{name} day",
        )
        if (column := f"{name} time") in chunk.table:
            given, seconds = _clock_words(chunk, column), np.full(len(chunk.table), np.nan)
            for at, one in enumerate(given):
                with suppress(ValueError):
                    seconds[at] = time_of_day(one)
            chunk.refuse(np.isnan(seconds) & (given != "").to_numpy(), "{} is no time of day.", column)
            wall[end] = np.where(np.isnan(seconds), wall[end], wall[end] // DAY * DAY + seconds)
            timed[end] |= ~np.isnan(seconds)
    return wall, timed


def _clock_words(chunk: Chunk, name: str) -> "pd.Series[str]":
    """R holds a time of day as seconds, or puts a day in 1899 before it."""
    column = chunk.table[name]
    if pd.api.types.is_numeric_dtype(column) and column.max() > 2400:
        column = pd.to_datetime(column, unit="s")
    words = spelled(column).str.replace(r"^\d{4}-\d\d-\d\d[ T]([\d:]+).*|^NA$", r"\1", regex=True)
    return words.str.replace(r"^(\d{3})$", r"0\1", regex=True)


def _schedule_words(chunk: Chunk) -> Iterator[tuple[str, str]]:
    """Each row's schedule, and the cycle that columns of numbers give."""
    columns = [
        [""] * len(chunk.table)
        if name not in chunk.table
        else _clock_words(chunk, name)
        if "daily" in name
        else spelled(chunk.table[name])
        for name in SCHEDULE
    ]
    for *texts, begin, end, on, off, every in zip(*columns, strict=True):
        bare = re.fullmatch(r"[\d.,]+", on) and re.fullmatch(r"[\d.,]*", off or every)
        cycle = f"{on} on {off} off" if off else f"{on} every {every}" if every and not bare else on
        yield ", ".join(filter(None, [*texts, f"{begin} to {end}" * bool(begin or end)])), cycle


def _schedule_zone(schedule: Schedule, first: float, options: Options) -> datetime.tzinfo:
    """A schedule is in local time, at the offset that its recorder was set to and then kept."""
    if schedule.zone or not options.timezone:
        return zone(schedule.zone if schedule.zone and options.timezone else "UTC")
    noon = datetime.datetime(1970, 1, 1) + datetime.timedelta(days=first // DAY, hours=12)
    offsets = [zone(options.timezone).utcoffset(noon + datetime.timedelta(days)) for days in (0, 122, 244)]
    if options.clock and zone(options.clock).utcoffset(noon) in offsets:
        return zone(options.clock)
    return datetime.timezone(offsets[0] or datetime.timedelta())


# The words of a schedule.


def read_schedule(text: str, cycle: str = "") -> Schedule:
    """Raises ValueError with the words that were not understood. `cycle` serves if the text has none.

    >>> period = read_schedule("1 minute in 5, 30 min before sunrise to 9am").periods[0]
    >>> period.on, period.every, tuple(period.begin), tuple(period.end)
    (60.0, 300.0, ('sunrise', -1800.0), ('midnight', 32400.0))
    """
    text = _reworded(text)
    if twilight := re.search(r"\b(dawn|dusk)\b", text):
        raise ValueError(f"{twilight[0]} is no exact time: write sunrise or sunset, with any offset")
    zone = re.search(r"\b(?:utc|gmt)(?: ?[+-] ?\d\d?(?::\d\d)?(?!\d))?", text)
    text, all_day = re.subn(_ALL_DAY, " ", text.replace(zone[0], " ") if zone else text)
    parts = [_part(part) for part in text.split(";") if part.strip()] or [([], "")]
    shared = next((words for _, words in parts if words), "") or _reworded(cycle)
    if cycle and re.fullmatch(_CONTINUOUS, shared):
        shared += f" {_reworded(cycle)}"
    if not (shared or all_day or any(periods for periods, _ in parts)):
        raise ValueError("it is blank")
    found = []
    for periods, words in parts:
        on, every, alone = _cycle(words or shared)
        # A part with no hours only gives the cycle, if the others have hours and none of their own.
        gives_cycle = any(others and not own for others, own in parts)
        for period in periods or [Period()] * (not gives_cycle):
            if period.begin and not period.end:
                if not alone:
                    raise ValueError("it needs the length of each recording, as in '10 min at 05:00'")
                found.append(Period(period.begin, _later(period.begin, on), on, DAY))
            elif alone and not re.search(_CONTINUOUS, words or shared):
                raise ValueError("it does not say how often a recording starts, or that it is continuous")
            else:
                found.append(replace(period, on=on, every=every))
    says_when = bool(all_day or any(period.begin for period in found))
    return Schedule(tuple(found), zone and zone[0].replace(" ", "").replace("gmt", "utc"), says_when)


def _reworded(text: str) -> str:
    text = " ".join(text.lower().replace("\n", ";").split())
    for pattern, wording in _REWORDINGS.items():
        text = re.sub(pattern, wording, text)

    def both_halves(found: re.Match[str]) -> str:
        same = int(found[1]) % 12 <= int(found[3]) % 12
        half = found[5] if same else {"am": "pm", "pm": "am"}[found[5]]
        return f"{found[1]}{found[2] or ''}{half} to {found[3]}{found[4] or ''}{found[5]}"

    return re.sub(rf"(?<![\d.:])(\d\d?)(:\d\d)?{_TO}(\d\d?)(:\d\d)? ?([ap]m)\b", both_halves, text)


def _part(text: str) -> tuple[list[Period], str]:
    """Its periods, of which a single recording has no end, and the words that are left for its cycle."""
    periods = [
        Period(_moment(begin), _moment(end))
        for begin, end in re.findall(f"({_MOMENT}){_TO}({_MOMENT})", text)
    ]
    text = re.sub(f"{_MOMENT}{_TO}{_MOMENT}", " ", text)
    lasting = rf"({_SPAN}) (?:from|starting(?: at)?) ({_MOMENT})"
    periods += [
        Period(_moment(begin), _later(_moment(begin), _seconds(span)))
        for span, begin in re.findall(lasting, text)
    ]
    text = re.sub(lasting, " ", text)
    if single := re.search(rf"\bat {_MOMENT}(?:(?:,| and| at|, and| &)+ ?{_MOMENT})*", text):
        periods += [Period(_moment(begin)) for begin in re.findall(_MOMENT, single[0])]
        text = text.replace(single[0], " ")
    return periods, " ".join(re.sub(_FILLER, " ", text).split())


def _cycle(words: str) -> tuple[float, float, bool]:
    """The seconds of a recording and from one start to the next, and whether only the first was given."""
    if not (text := " ".join(re.sub(f"{_CONTINUOUS}(?: of)?", " ", words).split())) or re.fullmatch(
        _RECORD, text
    ):
        return math.nan, math.nan, False
    if not (found := next(filter(None, (re.fullmatch(cycle, text) for cycle in _CYCLES)), None)):
        raise ValueError(f"{words!r} is not understood")
    given = found.groupdict()
    unit = re.search(f"(?<![a-z]){_UNIT}", " ".join(given.values()))
    if not unit and "off" in given:
        raise ValueError(f"{words!r} has no unit, such as s or min")
    # In "10 every hour" the number is minutes, and in "1 minute in 5" it shares the other's unit.
    usual = unit[0] if unit and re.search(r"\d", given.get("every", "0")) else "min"
    on, *other = (_seconds(f"{one} {usual}" if re.fullmatch(_NUMBER, one) else one) for one in given.values())
    every = on + other[0] if "off" in given else other[0] if other else on
    if not 1 <= on <= every <= DAY:
        raise ValueError(f"{words!r} must give a recording of 1 s or more, within a cycle of a day or less")
    return on, every, not other


def _seconds(span: str) -> float:
    parts = re.findall(rf"({_NUMBER})? ?([hms])[a-z]*", span)
    return sum(float(number or 1) * {"h": HOUR, "m": 60, "s": 1}[unit] for number, unit in parts)


def _later(moment: Moment, seconds: float) -> Moment:
    return Moment(moment.event, moment.seconds + seconds)


def _moment(text: str) -> Moment:
    if event := re.search(_EVENT, text):
        span = re.search(_SPAN, text)
        return Moment(event[0], _seconds(span[0]) * (-1 if re.search("before|-", text) else 1) if span else 0)
    return Moment("midnight", time_of_day(text))


def time_of_day(text: str) -> float:
    """Seconds after midnight.

    >>> [time_of_day(text) / 3600 for text in ("4:30 PM", "0430", "12am", "noon", "24:00")]
    [16.5, 4.5, 0.0, 12.0, 24.0]
    """
    text = {"noon": "12:00", "midday": "12:00", "midnight": "0:00"}.get(text, text).lower()
    found = re.fullmatch(rf"(\d\d?)(?:[:.h]?(\d\d)(?::(\d\d))?)? ?(?:([ap])m|{_H})?", text)
    hour, minute, second = (int(part or 0) for part in found.groups()[:3]) if found else (99, 0, 0)
    if found and found[4]:
        hour = hour % 12 + 12 * (found[4] == "p") if hour <= 12 else 99
    if max(minute, second) > 59 or (seconds := hour * HOUR + minute * 60 + second) > DAY:
        raise ValueError(f"{text!r} is no time of day")
    return float(seconds)
