"""Time zones, and the times that recorders put in file names."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calldensity.arrays import Floats

HOUR = 3600

_HARP = r"(?i)\.x(?:\.wav|\.flac)?$"
_DAY, _CLOCK = r"(?P<day>(?:19|20)\d{6})", r"(?P<clock>\d{6})"
_AUDIOMOTH = rf"^(?:[0-9A-F]{{16}}_)?{_DAY}_{_CLOCK}T?(?:\.[A-Za-z0-9]+)?$"
_STAMPS = (
    rf"(?:^|\D){_DAY}[_T$ -]?{_CLOCK}(?:\D|$)",  # AudioMoth, Song Meter, Swift, PAMGuard
    rf"^\d+\.(?P<day>\d{{6}}){_CLOCK}(?:\D|$)",  # SoundTrap
    r"(?P<day>\d{4}-\d\d-\d\d)_?T(?P<clock>\d\d-\d\d-\d\d)",  # OwlSense
)
_OFFSET = r"\d{6}_?\(?(?P<offset>[+-](?:0\d|1[0-4])(?:00|30|45)|Z)\)?(?:\.[A-Za-z0-9]+)?$"
_HEXADECIMAL = r"(?i)^(?P<seconds>[56][0-9A-F]{7})(?:\.wav)?$"  # early AudioMoth: Unix time, 2012 to 2029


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
    """Zoned times as Unix seconds, with NaN for a missing one."""
    utc = times.dt.tz_convert("UTC").dt.tz_localize(None).dt.as_unit("us").to_numpy()
    return np.where(np.isnat(utc), np.nan, utc.astype(np.int64) / 1e6)


def from_seconds(seconds: Floats, local: datetime.tzinfo) -> "pd.Series[Any]":
    micro = np.rint(np.nan_to_num(seconds) * 1e3).astype(np.int64) * 1000
    utc = np.where(np.isnan(seconds), np.datetime64("NaT", "us"), micro.astype("datetime64[us]"))
    return pd.Series(pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(local))


def past_the_hour(seconds: Floats, local: datetime.tzinfo) -> Floats:
    """Seconds since the local clock last struck the hour."""
    wall = from_seconds(seconds, local).dt.tz_localize(None).dt.tz_localize("UTC")
    return (to_seconds(wall) % HOUR).round(3)


def localise(wall: "pd.Series[Any]", clock: datetime.tzinfo) -> "pd.Series[Any]":
    times: pd.Series[Any] = wall.dt.tz_localize(clock, ambiguous="NaT", nonexistent="NaT")
    if (lost := times.isna() & wall.notna()).any():
        raise ValueError(
            f"The time {wall[lost].iloc[0]} is skipped or repeated when the clocks change in {clock}. "
            "Recorders keep one offset all year: give it, as in clock='UTC-7'."
        )
    return times


def parse_times(column: "pd.Series[Any]", clock: datetime.tzinfo) -> "pd.Series[Any]":
    """Zoned times from timestamps or ISO 8601 text; NaT for anything else, since 01/02 is ambiguous."""
    if not pd.api.types.is_datetime64_any_dtype(column):
        text = column.astype(str).str.strip().str.replace(r" ?UTC$", "Z", regex=True)
        text = text.where(text.str.match(r"\d{4}[-/]\d\d[-/]\d\d"))
        zoned = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$", na=False)
        utc = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        wall = utc.dt.tz_localize(None).mask(zoned)
        return utc.where(zoned, localise(wall, clock).dt.tz_convert("UTC"))
    return column if column.dt.tz else localise(column, clock)


def _extract(names: "pd.Series[str]", pattern: str) -> pd.DataFrame:
    found = pc.extract_regex(pa.chunked_array([pa.array(names.tolist(), pa.string())]), pattern)
    groups: pd.DataFrame = pa.table(found.flatten(), [field.name for field in found.type]).to_pandas()
    return groups.set_axis(names.index)


def name_times(
    files: "pd.Series[str]", local: datetime.tzinfo, clock: datetime.tzinfo | None
) -> pd.DataFrame:
    """When each recording began (`time`, in Unix seconds), and whether it was taken for an `audiomoth`.

    A name's own offset comes first, then `clock`, then UTC for an AudioMoth and `local` for the rest.
    """
    names = files.str.replace(r"^.*[/\\]", "", regex=True)
    wall = pd.Series(pd.NaT, names.index, "datetime64[us]")
    for pattern in _STAMPS:
        if (found := _extract(names[wall.isna()], pattern).dropna()).empty:
            continue
        digits = (
            (found["day"] + found["clock"])
            .str.replace("-", "")
            .str.replace(r"^(\d{12})$", r"20\1", regex=True)
        )
        wall[found.index] = pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce")
    offset = _extract(names, _OFFSET)["offset"].replace("Z", "+0000")
    east = offset.map({text: zone(text).utcoffset(None) for text in offset.dropna().unique()})
    audiomoth = names.str.match(_AUDIOMOTH) & (clock is None)
    fixed = audiomoth | east.notna()
    seconds = to_seconds(localise(wall.mask(fixed), clock or local))
    utc = wall - pd.to_timedelta(east).fillna(pd.Timedelta(0))
    seconds = np.where(fixed, to_seconds(utc.dt.tz_localize("UTC")), seconds)
    unix = _extract(names, _HEXADECIMAL)["seconds"].dropna()
    seconds[names.index.get_indexer(unix.index)] = [int(text, 16) for text in unix]
    # A HARP file packs records with gaps between them, so its name says nothing of a window's time.
    seconds[names.str.contains(_HARP).to_numpy(bool)] = np.nan
    return pd.DataFrame({"time": seconds, "audiomoth": audiomoth})
