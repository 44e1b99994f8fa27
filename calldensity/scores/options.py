"""What a user can say about a source of scores, checked once."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from calldensity.advice import ask, option

PLAIN_COLUMNS = ("file", "start", "end", "species", "score", "time", "site")
EFFORT_COLUMNS = {"recording": "file", "recording time": "time", "recording site": "site"} | {
    name: name
    for name in ("duration", "first day", "last day", "schedule", "recorder", "latitude", "longitude")
}
"""What `columns` calls those of a recordings table or deployment sheet."""
TABLES = (".csv", ".tsv", ".txt", ".tab", ".gz", ".parquet", ".xlsx")
MAX_SECONDS = 400 * 86400
MIN_SECONDS = 0.01
MAX_BLOCKS = 5_000_000
MAX_RECORDING_ROWS = 50_000_000

GivenTable = pd.DataFrame | Path
Place = tuple[float, float] | GivenTable
Columns = Mapping[str, str | Sequence[str]]


class SharedNameError(ValueError):
    """One file name seems to stand for more than one recording."""


class UnknownFileError(ValueError):
    """A file name stands for no recording."""


@dataclass(frozen=True)
class Options:
    """The keywords of `read_scores`."""

    recordings: GivenTable | None = None
    window: float | None = None
    hop: float | None = None
    site: str | int | GivenTable | None = None
    timezone: str | None = None
    clock: str | None = None
    place: Place | None = None
    columns: Columns = field(default_factory=dict)
    format: str | None = None
    species: Sequence[str] = ()
    covariates: Sequence[str] | None = None
    complete: bool | None = None
    without_results: Literal["silent", "skipped", "stopped"] | None = None
    cutoff: float | None = None
    schedule: str | None = None
    day_first: bool | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """From the looser forms that users may give."""
        given = dict(given)
        for name, value in given.items():
            if isinstance(value, pd.DataFrame):
                continue
            if name == "place":
                given[name] = as_path(value) if isinstance(value, str | os.PathLike) else _coordinates(value)
            elif name == "recordings" or (
                name == "site" and (isinstance(value, os.PathLike) or str(value).lower().endswith(TABLES))
            ):
                given[name] = as_path(value)
            elif name in ("species", "covariates"):
                given[name] = [value] if isinstance(value, str) else list(value)
            elif name == "columns":
                given[name] = {
                    ours: one if isinstance(one, str) else list(one) for ours, one in value.items()
                }
            elif name in ("timezone", "clock"):
                given[name] = str(value)
        return cls(**given)

    def __post_init__(self) -> None:
        for name, value in (("window", self.window), ("hop", self.hop)):
            if value is not None:
                check_seconds(name, value)
        if unknown := [name for name in self.columns if name not in (*PLAIN_COLUMNS, *EFFORT_COLUMNS)]:
            raise ValueError(
                f"{option(columns={'score': 'my_column'})} gives your name for one of ours, and "
                f"{unknown[0]!r} is not one of ours: {', '.join([*PLAIN_COLUMNS, *EFFORT_COLUMNS])}."
            )
        if self.without_results not in (None, "silent", "skipped", "stopped"):
            raise ValueError(
                f"{option(without_results=self.without_results)}: choose silent, skipped or stopped."
            )
        if self.cutoff is not None and not (isinstance(self.cutoff, Real) and math.isfinite(self.cutoff)):
            raise ValueError(f"{option(cutoff=self.cutoff)}: give one number.")
        try:
            b"\xe9".decode(self.encoding or "latin-1")
        except (LookupError, UnicodeError):
            raise ValueError(f"{option(encoding=self.encoding)}: give a code page, such as cp1252.") from None
        if self.clock is not None and self.timezone is None:
            raise ask(
                "In which zone are hours and dates to be reported?",
                {"that of the clocks": option(timezone=self.clock), "another": option("timezone")},
            )

    @property
    def site_column(self) -> str:
        """The name of the column of sites, if a table has one."""
        return self.site if isinstance(self.site, str) else "site"

    @property
    def told(self) -> dict[str, str]:
        """The user's heading for some of the scores' columns."""
        return {
            ours: one for ours, one in self.columns.items() if ours in PLAIN_COLUMNS and isinstance(one, str)
        }

    @property
    def species_columns(self) -> list[str]:
        return [] if isinstance(names := self.columns.get("score", ""), str) else list(names)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path):
        raise ValueError(f"{path!r} is neither a path nor a DataFrame.")
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolve would follow links)


def _coordinates(place: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        if isinstance(place, Mapping):  # R's c(lat = , lon = )
            place = [place[name] for axis in ("la", "lo") for name in place if name.lower().startswith(axis)]
        latitude, longitude = map(float, place)
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    raise ValueError(
        f"{option(place=place)}: give the latitude and then the longitude in degrees, as in "
        f"{option(place=(54.65, -124.4))}, or a table of them by site."
    )


def check_seconds(name: str, value: object) -> None:
    try:
        seconds = math.nan if isinstance(value, str | bool) else float(value)  # type: ignore[arg-type]
    except TypeError:
        seconds = math.nan
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise ValueError(
            f"{option(**{name: value})}: give a number of seconds from {MIN_SECONDS} to {MAX_SECONDS:,}."
        )
