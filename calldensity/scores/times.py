"""Time zones, and the times that recorders put in file names."""

import datetime
import re
import time
import zoneinfo
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calldensity.advice import Remedy, ask, option
from calldensity.arrays import Array, Floats, Ints, run_heads
from calldensity.scores.options import Options
from calldensity.tables import Chunk, as_text, parse_numbers
from calldensity.tables.headings import key

HOUR = 3600
DAY = 24 * HOUR
MILLISECOND_BITS = 36
# A HARP's clock jumps a little from record to record even when it runs on.
SHORTEST_GAP_S = 0.5

_HARP = r"(?i)\.x(?:\.wav|\.flac)?$"
_DAY, _CLOCK = r"(?P<day>(?:19|20)\d{6})", r"(?P<clock>\d{6})"
_END = r"(?:\.[A-Za-z0-9]+)?$"
# Its utilities add a prefix, which hides the recorder unless the device's id, T or _SYNC gives it away.
_PIECE = r"\d{8}_\d{6}(?:_\d{3})?"
_AUDIOMOTH = rf"(?:^|(?:^|_)[0-9A-F]{{16}}_){_PIECE}{_END}|{_PIECE}(?:T|_SYNC){_END}"
_SOUNDTRAP = r"^\d+\.\d{12}(?:\D|$)"
TRIGGERED = rf"(?:\d{{8}}_\d{{6}}|\b[56][0-9A-F]{{7}})T(?:_SYNC)?{_END}"
_STAMPS = (
    rf"(?:^|\D){_DAY}[_T$ -]?{_CLOCK}(?:\D|$)",  # AudioMoth, Song Meter, Swift, PAMGuard, Frontier Labs
    rf"^\d+\.(?P<day>\d{{6}}){_CLOCK}(?:\D|$)",  # SoundTrap
    r"(?P<day>\d{4}-\d\d-\d\d)_?T(?P<clock>\d\d-\d\d-\d\d)",  # OwlSense
)
_DAY_FORMATS = ("%Y%m%d", "%Y-%m-%d", "%Y_%m_%d")
_STAMP_FORMATS = (
    *(f"%Y%m%d{mark}%H%M%S" for mark in (*"_T$ -", "")),
    *("%y%m%d%H%M%S", "%Y-%m-%d_T%H-%M-%S", "%Y-%m-%dT%H-%M-%S"),
)
_OFFSET = r"\d{6}(?:\.\d+)?(?P<offset>_?\(?[+-](?:0\d|1[0-4]):?(?:00|30|45)|_?\(?Z)(?:[^A-Za-z0-9]|$)"
ZONED = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d?(?::?\d\d)?)$"
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?"
_WORDED = r"(?i)(\d{4}-.*[AP]M|(\d\d?[ -][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?),?[ -]\d{4}[\d :,.]*([AP]M)?)$"
_SPREADSHEET = r"^(\d\d?)([./-])(\d\d?)[./-](\d{4}|\d\d)\b,?(.*)"
_HEXADECIMAL = r"(?i)^(?P<seconds>[56][0-9A-F]{7})(?:\.wav)?$"  # early AudioMoth: Unix time, 2012 to 2029


def window_keys(owner: Array, seconds: Floats) -> Ints:
    """One integer for a file or part and a time in it, which sorts by the first and then the second."""
    keys: Ints = owner.astype(np.int64) << MILLISECOND_BITS | np.rint(seconds * 1000).astype(np.int64)
    return keys


class Spans(NamedTuple):
    """Unbroken stretches of time, sorted by their owner (a recording or a block) and their offset in it."""

    owner: Ints
    offset: Floats
    time: Floats
    """Unix time at the offset, or NaN."""

    @classmethod
    def whole(cls, began: Floats) -> "Spans":
        """One for each owner whose time is known."""
        owner = np.flatnonzero(~np.isnan(began))
        return cls(owner, np.zeros(len(owner)), began[owner])

    def take(self, which: Array) -> "Spans":
        return Spans(self.owner[which], self.offset[which], self.time[which])

    def joined(self, *others: "Spans") -> "Spans":
        both = Spans(*map(np.concatenate, zip(self, *others, strict=True)))
        return both.take(np.lexsort((both.offset, both.owner)))

    def moved(self, owner: Array) -> "Spans":
        """With each owner sent to another, or dropped by -1."""
        return self._replace(owner=owner[self.owner].astype(np.int64)).take(owner[self.owner] >= 0).joined()

    def after_gaps(self, least: float) -> "Spans":
        jumps = np.abs(np.diff(self.time - self.offset, prepend=0)) >= least
        jumps[run_heads(self.owner)] = False
        return self.take(jumps)

    def holding(self, owner: Array, seconds: Floats) -> tuple[Floats, Floats]:
        """The offset and time at which the stretch of each of these moments began; NaN if it is in none."""
        row = np.searchsorted(window_keys(self.owner, self.offset), window_keys(owner, seconds), "right") - 1
        row = np.where(np.append(self.owner, -1)[row] == owner, row, -1)
        return np.append(self.offset, np.nan)[row], np.append(self.time, np.nan)[row]


def zone(name: str) -> datetime.tzinfo:
    """A zone from its IANA name, or a fixed one such as `UTC-7` or `+05:30`.

    >>> zone("UTC-7").utcoffset(None).total_seconds()
    -25200.0
    """
    if fixed := re.fullmatch(r"(?i)(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", name.strip()):
        offset = datetime.timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return datetime.timezone(-offset if fixed[1] == "-" else offset)
    try:
        return zoneinfo.ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"{name!r} is not a time zone. Use a name such as 'America/Vancouver', or 'UTC' or 'UTC-7'."
        ) from None


def to_seconds(times: "pd.Series[Any]") -> Floats:
    """Times as Unix seconds, with NaN for a missing one. Those without a zone are taken as they stand."""
    utc = times.to_numpy("datetime64[us]")
    return np.where(np.isnat(utc), np.nan, utc.astype(np.int64) / 1e6)


def from_seconds(seconds: Floats, local: datetime.tzinfo) -> "pd.Series[Any]":
    micro = np.rint(np.nan_to_num(seconds) * 1e3).astype(np.int64) * 1000
    utc = np.where(np.isnan(seconds), np.datetime64("NaT", "us"), micro.astype("datetime64[us]"))
    return pd.Series(pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(local))


def _wall(seconds: Floats, local: datetime.tzinfo) -> Floats:
    return to_seconds(from_seconds(seconds, local).dt.tz_localize(None))


def past_the_hour(seconds: Floats, local: datetime.tzinfo) -> Floats:
    """Seconds since the local clock last struck the hour."""
    return (_wall(seconds, local) % HOUR).round(3)


def localise(wall: "pd.Series[Any]", clock: datetime.tzinfo) -> "pd.Series[Any]":
    times: pd.Series[Any] = wall.dt.tz_localize(clock, ambiguous="NaT", nonexistent="NaT")
    if (lost := times.isna() & wall.notna()).any():
        raise ask(
            f"The time {wall[lost].iloc[0]} is skipped or repeated when the clocks change in {clock}. "
            "Recorders keep one offset all year. Which?",
            clocks(wall[lost].iloc[0].timestamp() + np.array([-DAY, DAY]), clock),
        )
    return times


def parse_times(
    column: "pd.Series[Any]", clock: datetime.tzinfo, options: Options | None = None
) -> "pd.Series[Any]":
    """Zoned times from timestamps, or from text as ISO 8601 or a spreadsheet has it; NaT for anything else.

    >>> times = parse_times(pd.Series(["5/6/23 6:30 PM", "5/18/2023 6:30"]), zone("UTC"))
    >>> times.dt.strftime("%d %b %H").tolist()
    ['06 May 18', '18 May 06']
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return column if column.dt.tz else localise(column, clock)
    text = as_text(column).str.strip().str.replace(r" ?UTC$", "Z", regex=True)
    text = text.str.replace(r"^(\d\d?-[A-Za-z]{3}-)(\d\d)\b", r"\g<1>20\2", regex=True)  # Excel's 18-May-23
    if (written := text.str.match(_SPREADSHEET)).any():
        text[written] = _year_first(text[written], options)
    if (worded := text.str.match(_WORDED)).any():
        text[worded] = as_text(pd.to_datetime(text[worded], format="mixed", errors="coerce"))
    text = text.str.replace(r"(:\d\d[.\d]* ?[+-])(\d(?::\d\d)?)$", r"\g<1>0\2", regex=True)
    zoned = text.str.contains(ZONED)
    utc = pd.to_datetime(
        text.where(text.str.match(r"\d{4}[-/]\d\d?[-/]\d")), format="ISO8601", errors="coerce", utc=True
    )
    return utc.where(zoned, localise(utc.dt.tz_localize(None).mask(zoned), clock).dt.tz_convert("UTC"))


def _year_first(text: "pd.Series[str]", options: Options | None) -> "pd.Series[str]":
    """One order must fit the whole column. Where both do, ask or, without `options`, give blanks."""
    first, mark, second, year, rest = (part for _, part in text.str.extract(_SPREADSHEET).items())
    one, two = first.astype(int), second.astype(int)
    day_first: bool | None = bool((two <= 12).all())
    month_first = (one <= 12).all() and not (mark == ".").any()
    if day_first == month_first and (one != two).any():
        if not (day_first and options):
            return pd.Series("", text.index, str)
        if (day_first := options.day_first) is None:
            # A survey's dates lie close together.
            likely = bool(np.ptp(two * 31 + one) <= np.ptp(one * 31 + two))
            answers = {
                f"the {'day' if own else 'month'} comes first": option(day_first=own)
                for own in (likely, not likely)
            }
            raise ask(
                f"Day and month could be in either order in dates such as {text[one != two].iloc[0]}.",
                answers,
            )
    day, month = (first, second) if day_first else (second, first)
    year = year.str.replace(r"^(\d\d)$", r"20\1", regex=True)
    return year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest


def with_date(chunk: Chunk) -> Chunk:
    """A `time` column that holds times of day takes in the date column beside it, or else is of no use."""
    time = chunk.table.get("time")
    if time is None or pd.api.types.is_datetime64_any_dtype(time):
        return chunk
    if not all(as_text(part).str.strip().str.fullmatch(_TIME_OF_DAY).all() for part in (time.iloc[:9], time)):
        return chunk
    date = next((name for name in chunk.table.columns if key(name) == "date"), None)
    if not date:
        return chunk.holding(chunk.table.drop(columns="time")) if "start" in chunk.table else chunk
    day = chunk.words(date).str.replace(r"[ T]00:00(:00)?$", "", regex=True)
    return chunk.holding(chunk.table.drop(columns=date).assign(time=day + " " + chunk.words("time")))


def _extract(names: "pd.Series[str]", pattern: str) -> pd.DataFrame:
    found = pc.extract_regex(pa.table({"name": names.astype(str)})["name"], pattern)
    groups: pd.DataFrame = pa.table(found.flatten(), [field.name for field in found.type]).to_pandas()
    return groups.set_axis(names.index)


def path_part(files: Any, part: Literal["folder", "name"]) -> tuple[Ints, "pd.Series[str]"]:
    """Each file's code, and the distinct values: recorders share folders and names, and patterns are slow."""
    paths = pc.replace_substring(pa.table({"path": pd.array(files, str)})["path"].combine_chunks(), "\\", "/")
    halves = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
    ends = halves.offsets.to_numpy()
    own = halves.flatten().take(ends[1:] - 1 if part == "name" else ends[:-1])
    coded = (own if part == "name" else pc.if_else(np.diff(ends) > 1, own, "")).dictionary_encode()
    return coded.indices.to_numpy().astype(np.int64), pd.Series(coded.dictionary.to_pandas(), dtype=str)


def name_walls(files: "pd.Series[str]") -> Floats:
    """The clock time in each file's name, as seconds from 1970, or NaN."""
    codes, names = path_part(files, "name")
    wall = np.full(len(names), np.nan)
    for pattern in _STAMPS:
        if len(lost := np.flatnonzero(np.isnan(wall))):
            found = _extract(names.take(lost), pattern)
            day, clock = (found[part].str.replace("-", "") for part in ("day", "clock"))
            which, days = day.factorize(use_na_sentinel=False)
            dates = pd.Series(days, dtype=str).str.replace(r"^(\d{6})$", r"20\1", regex=True)
            midnight = to_seconds(pd.to_datetime(dates, format="%Y%m%d", errors="coerce"))[which]
            hms = parse_numbers(clock)[0][:, None] // [10_000, 100, 1] % 100
            wall[lost] = np.where((hms < [24, 60, 60]).all(axis=1), midnight + hms @ [HOUR, 60, 1], np.nan)
    # A HARP file packs records with gaps between them, so its name says nothing of a window's time.
    return np.where(names.str.contains(_HARP), np.nan, wall)[codes]


def name_at(names: "pd.Series[str]", times: Floats, like: Ints, wanted: Floats) -> list[str]:
    """Names for recordings at the `wanted` times, each `like` one of those whose names and times are given.

    >>> name_at(pd.Series(["a/S4_20230518_235500.wav"]), np.array([0]), np.array([0]), np.array([600]))
    ['a/S4_20230519_000500.wav']
    """
    if path_part(names, "name")[1].str.match(_HEXADECIMAL).all():
        parts = names.str.extract(r"^(.*)\w{8}(\.\w+|)$").to_numpy()[like]
        return [
            f"{folder}{round(at):08X}{end}" for (folder, end), at in zip(parts, wanted.tolist(), strict=True)
        ]
    walls = name_walls(names)
    seconds = np.rint(np.nan_to_num(walls - times)[like] + wanted).astype(np.int64).tolist()
    files, began = names.tolist(), np.nan_to_num(walls).astype(np.int64).tolist()
    folders = [file[: max(file.rfind("/"), file.rfind("\\")) + 1] for file in files]
    # Some recorders make a folder for each day.
    daily = [
        day
        for day in _DAY_FORMATS * (len(np.unique(walls // DAY)) > 1)
        if all(_spelled(day, wall) in folder for wall, folder in zip(began, folders, strict=True))
    ]

    def renamed(at: int, second: int) -> str:
        folder, name = folders[at], files[at][len(folders[at]) :]
        for day in daily:
            folder = folder.replace(_spelled(day, began[at]), _spelled(day, second))
        for stamp in _STAMP_FORMATS:
            if (old := _spelled(stamp, began[at])) in name:
                return folder + name.replace(old, _spelled(stamp, second))
        return folder + _spelled(_STAMP_FORMATS[0], second)

    return list(map(renamed, like.tolist(), seconds))


@lru_cache(2**16)  # since sites share a schedule
def _spelled(pattern: str, second: int) -> str:
    return time.strftime(pattern, time.gmtime(second))


def clocks(seconds: Floats, local: datetime.tzinfo) -> dict[str, Remedy]:
    """An answer for each offset from UTC that the zone has at these times, the earliest first."""
    seconds = np.sort(seconds[~np.isnan(seconds)])
    shifts = pd.unique((_wall(seconds, local) - seconds).round())
    names = (datetime.timezone(datetime.timedelta(seconds=shift)).tzname(None) for shift in shifts)
    return {f"the clocks were set to {name}": option(clock=name) for name in names}


def one_offset(seconds: Floats, timezone: str) -> str | None:
    """The offset from UTC at all these times, which were read from clocks that know no daylight saving."""
    if len(answers := clocks(seconds, zone(timezone))) > 1:
        raise ask(
            f"The recordings span a daylight-saving change in {timezone}, which recorders do not follow.",
            {**answers, "the times do follow it": option(clock=timezone)},
            "If the clocks differ, give the recordings a time column, as in 2023-05-18 06:30-08:00.",
        )
    return next((one.options["clock"] for one in answers.values()), None)


def assumed_clock(files: "pd.Series[str]", options: Options) -> Literal["utc", "local", ""]:
    """What the names are taken to be in, if some could be in either and nobody has said which."""
    if options.clock or zone(options.timezone or "UTC").utcoffset(None) == datetime.timedelta():
        return ""
    holds = path_part(files, "name")[1].str.contains
    return "utc" if holds(_AUDIOMOTH).any() else "local" if holds(_SOUNDTRAP).any() else ""


def name_times(files: "pd.Series[str]", timezone: str, clock: str | None, notes: list[str]) -> Floats:
    """When each recording began, in Unix seconds. What had to be assumed is added to `notes`.

    A name's own offset comes first, then `clock`, then UTC for an AudioMoth and `timezone` for the rest.
    """
    codes, names = path_part(files, "name")
    wall, offset = name_walls(names), _extract(names, _OFFSET)["offset"].str.strip("_(").replace("Z", "+0000")
    east = -to_seconds(pd.to_datetime("1970-01-01 00:00" + offset, format="ISO8601", utc=True))
    audiomoth = (
        names.str.contains(_AUDIOMOTH).to_numpy(bool) & np.isnan(east) & ~np.isnan(wall) & (clock is None)
    )
    fixed = np.where(audiomoth, wall, wall - east)
    free = from_seconds(np.where(np.isnan(fixed), wall, np.nan), datetime.UTC).dt.tz_localize(None)
    seconds = to_seconds(localise(free, zone(clock or timezone)))
    if clock is None and (shift := one_offset(seconds, timezone)):
        notes.append(f"Times in file names were taken for local time ({shift}).")
    if audiomoth.any():
        notes.append("Times in AudioMoth file names were taken for UTC.")
    seconds = np.fmin(seconds, fixed)
    unix = _extract(names, _HEXADECIMAL)["seconds"].dropna()
    seconds[unix.index] = [int(text, 16) for text in unix]
    if (unknown := np.isnan(seconds)).any():
        notes.append(f"No time was found for {unknown[codes].sum():,} files, such as {names[unknown].min()}.")
    return np.asarray(seconds[codes])
