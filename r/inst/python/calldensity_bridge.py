"""Python's half of the R package: calls that report their errors and warnings, and tables as plain columns.

Numbers cross as the bytes of doubles. reticulate's own conversion loses nullable columns and some time zones,
and depends on the versions of NumPy and pandas.
"""

import datetime
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

import calldensity
from calldensity.advice import R, speaking

Packed = dict[str, Any]
_DAY = 86400


def find(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), calldensity)


def describe(name: str) -> str | None:
    return inspect.getdoc(find(name))


def printout(value: Any) -> str:
    with speaking(R()):
        return str(value)


def call(function: Callable[..., Any], arguments: list[Any], options: dict[str, Any]) -> Packed:
    with warnings.catch_warnings(record=True) as caught, speaking(R()):
        try:
            reply = {"value": pack(function(*arguments, **options))}
        except Exception as error:
            reply = {"error": str(error), "type": type(error).__name__}
    return reply | {"warnings": [str(warning.message) for warning in caught]}


class Held:
    """Keeps an object from reticulate's conversion."""

    def __init__(self, value: Any) -> None:
        self.value = value


def pack(value: Any) -> Packed:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PurePath):
        value = str(value)
    if value is None or isinstance(value, str | bool | float):
        return {"kind": "plain", "value": value}
    if isinstance(value, int):
        return {"kind": "plain", "value": float(value)}
    if isinstance(value, pd.DataFrame):
        if any(value.index.names):
            value = value.reset_index()
        columns = [_pack_column(column) for _, column in value.items()]
        return {"kind": "table", "names": list(map(str, value)), "rows": len(value), "columns": columns}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        return {"kind": "array", "shape": value.shape, "bytes": _bytes(value.ravel(order="F"))}
    if isinstance(value, np.ndarray | pd.Series | pd.Index):
        return _pack_column(pd.Series(value))
    if type(value) in (list, tuple):
        if all(isinstance(item, str) for item in value):
            return _pack_column(pd.Series(value, dtype=object))
        return {"kind": "list", "items": list(map(pack, value))}
    if isinstance(value, Mapping) and type(value).__module__ == "builtins":
        return {"kind": "list", "items": list(map(pack, value.values())), "names": list(map(str, value))}
    if inspect.isroutine(value) or inspect.isclass(value):
        return {"kind": "function", "held": Held(value)}
    if isinstance(value, Iterator):
        return {"kind": "function", "held": Held(functools.partial(next, value, None))}
    return {"kind": "object", "class": type(value).__name__, "held": Held(value)}


def _bytes(values: Any) -> bytearray:
    return bytearray(np.asarray(values, np.float64).tobytes())


def _pack_column(column: pd.Series) -> Packed:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.inferred_type == "string":
        levels = {"levels": list(column.cat.categories), "ordered": bool(column.cat.ordered)}
        return {"kind": "factor", "bytes": _bytes(column.cat.codes), **levels}
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    kind = pd.api.types.infer_dtype(column)
    if kind in ("datetime64", "datetime", "date"):
        times = pd.to_datetime(column)
        zone = times.dt.tz
        seconds = (times - pd.Timestamp(0, tz=None if zone is None else "UTC")).dt.total_seconds()
        if zone is None and (seconds.dropna() % _DAY == 0).all():
            return {"kind": "date", "bytes": _bytes(seconds / _DAY)}
        return {"kind": "time", "bytes": _bytes(seconds), "zone": _zone_name(zone)}
    if kind in ("timedelta64", "timedelta"):
        return {"kind": "duration", "bytes": _bytes(pd.to_timedelta(column).dt.total_seconds())}
    if kind in ("boolean", "integer", "floating", "mixed-integer-float"):
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return {"kind": kind if kind in ("boolean", "integer") else "double", "bytes": _bytes(numbers)}
    codes, names = pd.factorize(column)
    return {"kind": "text", "bytes": _bytes(codes), "levels": list(map(str, names))}


def _zone_name(zone: datetime.tzinfo | None) -> str:
    offset = datetime.timedelta() if zone is None else zone.utcoffset(None)
    if offset is None:
        return str(zone)
    minutes = round(offset.total_seconds() / 60)
    # POSIX counts hours west of Greenwich, so the signs are turned round.
    if minutes % 60 == 0:
        return f"Etc/GMT{-minutes // 60:+d}" if minutes else "UTC"
    east, west = "+-" if minutes > 0 else "-+"
    hours, minutes = divmod(abs(minutes), 60)
    return f"<{east}{hours:02}{minutes:02}>{west}{hours}:{minutes:02}"


def array(data: bytearray, shape: list[int]) -> np.ndarray:
    return np.frombuffer(data).reshape(shape, order="F")


def table(names: list[str], columns: list[Packed]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(_unpack_column, columns)))).set_axis(names, axis="columns")


def _unpack_column(column: Packed) -> pd.Series:
    kind, numbers = column["kind"], pd.Series(np.frombuffer(column["bytes"]))
    if kind in ("text", "factor"):
        codes = numbers.fillna(0).astype(int) - 1
        values = pd.Series(pd.Categorical.from_codes(codes, column["levels"], column["ordered"]))
        return values if kind == "factor" else values.astype(values.cat.categories.dtype)
    if kind in ("date", "time"):
        # A double holds today's date to a fraction of a microsecond, and no finer.
        times = pd.to_datetime((numbers * (_DAY if kind == "date" else 1) * 1e6).round(), unit="us")
        return times if kind == "date" else times.dt.tz_localize("UTC").dt.tz_convert(column["zone"])
    if kind == "double":
        return numbers
    plain, nullable = {"boolean": (bool, "boolean"), "integer": (np.int64, "Int64")}[kind]
    return numbers.astype(nullable if numbers.hasnans else plain)


def picture(result: Any, inches: list[float], *arguments: Any, **options: Any) -> np.ndarray:
    """A result's own plot, as rows of pixels with red, green and blue from 0 to 1."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(inches[0], inches[1]), dpi=150, layout="constrained"))
    result.plot(*arguments, ax=canvas.figure, **options)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3] / 255


def figure(estimate: Any, kind: Any = None, species: Any = None, order: Any = None, **options: Any) -> Packed:
    """Which plot Python would draw of an estimate, and the table for R to draw the same one from."""
    from calldensity.review.options import choose_species
    from calldensity.views.places import coordinates_of, placed
    from calldensity.views.plots import canvas, estimates, seasons, sites

    chosen = choose_species(list(estimate.fits), species)
    kind = kind or ("presence" if order else estimates.default_kind(estimate, len(chosen)))
    periods = estimates.periods_of(estimate)
    found = {"kind": kind, "label": canvas.density_label(estimate), "periods": periods}
    if kind in ("presence", "map"):
        table = sites.findings(estimate, chosen, order)
        if kind == "map":
            table = table.join(placed(estimate.review, estimate.by), on="group")
        return found | {"table": table, "findings": list(sites.FINDINGS)}
    if kind == "posterior":
        draws = estimate.draws["density"].sel(species=chosen).to_dataframe().reset_index()
        return found | {"table": draws}
    table = estimates.densities(estimate, chosen, **options).rename(columns={"_heard": "heard"})
    if kind == "time" and periods[:1] == ["hour"] and periods[1:]:
        latitude, longitude = coordinates_of(estimate.review).median()
        days = table[periods[1]].drop_duplicates().to_numpy("datetime64[D]").astype(np.int64)
        first = 12 * (periods[1] == "night")
        sun = seasons.sun_times(estimate, latitude, longitude, np.sort(days), first)
        return found | {"kind": "hours", "table": table, "sun": sun, "first": first}
    return found | {"table": table}
