"""The recorders' coordinates, and how much of them may leave in a file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.files import write_durably
from calldensity.review.review import Review
from calldensity.tables import Headings

Coordinates: TypeAlias = float | Literal["exact", "withheld"] | None
_DEGREES = {"latitude": 90, "longitude": 180}
_METRES_A_DEGREE = 111_320


def coordinates_of(review: Review, by: Sequence[str] | None = None) -> pd.DataFrame:
    """The latitude and longitude of each block, or the middle of each group's. NaN where unknown."""
    table = pd.DataFrame(np.nan, review.blocks.index, list(_DEGREES))
    blocks = review.blocks.set_axis(Headings(list(_DEGREES)).respell(list(review.blocks)), axis="columns")
    for name, given in blocks.filter(list(_DEGREES)).astype(object).items():
        table[name], most = pd.to_numeric(given, errors="coerce"), _DEGREES[str(name)]
        if (wrong := given.notna() & ~(table[name].abs() <= most)).any():
            raise ValueError(f"{given[wrong].iloc[0]!r} is no {name}. Give decimal degrees, up to ±{most}.")
    table = table.mask(table.isna().any(axis="columns"), axis="index")
    return table if by is None else table.groupby(review.groups(by).codes).quantile(0.5, "lower")


def how_to_add_coordinates() -> str:
    return (
        f"Add a table of site, latitude and longitude with {call('with_covariates', 'table')}, or read the "
        f"scores with {option('place')} before drawing."
    )


def placed(review: Review, by: Sequence[str]) -> pd.DataFrame:
    """Every group's coordinates, for a map."""
    table, keys = coordinates_of(review, by), review.groups(by).keys
    if (unknown := table["latitude"].isna()).any():
        which = "the sites" if unknown.all() else repr(", ".join(keys[unknown].astype(str).iloc[0]))
        raise ValueError(f"A map needs the coordinates of {which}. {how_to_add_coordinates()}")
    return table


def disclosed(table: pd.DataFrame, coordinates: Coordinates) -> pd.DataFrame:
    """Coordinates as the user lets them leave, under Darwin Core's terms."""
    known = table["latitude"].notna()
    if coordinates is None and known.any():
        raise ValueError(
            "Coordinates can lead people to a rare species, so say how precisely they may leave: "
            f"{option(coordinates=0.1)} rounds them to a tenth of a degree (about 10 km), "
            f"{option(coordinates='exact')} keeps them and {option(coordinates='withheld')} leaves them out."
        )
    if coordinates in (None, "withheld"):
        return pd.DataFrame({"informationWithheld": np.where(known, "Coordinates", "")}, table.index)
    if coordinates != "exact" and (isinstance(coordinates, str | bool) or not 1e-6 <= coordinates <= 10):
        raise ValueError(
            f"coordinates is 'exact', 'withheld' or degrees to round to, such as 0.01; got {coordinates!r}."
        )
    terms: dict[str, object] = {"geodeticDatum": "EPSG:4326"}
    if not isinstance(coordinates, str):
        table = ((table / coordinates).round() * coordinates).round(9) + 0.0
        # Half the diagonal of the cell, where that is widest.
        across = np.cos(np.radians((table["latitude"].abs() - coordinates / 2).clip(lower=0)))
        terms |= {
            "coordinatePrecision": coordinates,
            "coordinateUncertaintyInMeters": np.ceil(
                np.hypot(1, across) * coordinates / 2 * _METRES_A_DEGREE
            ),
            "dataGeneralizations": f"Coordinates rounded to {coordinates:g} degrees",
        }
    degrees = {f"decimal{n.capitalize()}": table[n].clip(-most, most) for n, most in _DEGREES.items()}
    return pd.DataFrame(degrees | terms).where(known, axis="index")


def voucher(file: str, start: float, coordinates: Coordinates = None) -> str:
    """Where a clip is, without the folders of this computer or the degrees that some recorders put in names.

    >>> voucher("C:/Users/ana/creek/0401_REC [-27.3888+152.8808].wav", 6.0)
    'creek/0401_REC [-…+…].wav at 6 s'
    """
    name = "/".join(re.split(r"[/\\]", file)[-2:] if re.match(r"[/\\]|\w:", file) else [file])
    return f"{name if coordinates == 'exact' else without_degrees(name)} at {start:.10g} s"


def without_degrees(text: str) -> str:
    return re.sub(r"(?<![\d.])\d{1,3}\.\d{3,}+(?! s$)", "…", text)


def names_without_degrees(prose: str) -> str:
    """A paragraph may name a recording. Its own figures, which stand as words, are kept.

    >>> names_without_degrees("R-hat was 1.011 (0.0125 to 0.101). [54.654, -124.432].wav was left out.")
    'R-hat was 1.011 (0.0125 to 0.101). […, -…].wav was left out.'
    """
    words = prose.split(" ")
    return " ".join(w if re.fullmatch(r"\(?-?[\d.]+%?[).,;]*", w) else without_degrees(w) for w in words)


def write_geojson(table: pd.DataFrame, path: Path) -> None:
    """A point for each row of a table with `disclosed` coordinates, and its other columns as properties."""
    if "decimalLatitude" not in table:
        raise ValueError(f"GeoJSON needs coordinates. Blur them instead, as in {option(coordinates=0.1)}.")
    features = []
    for row in json.loads(table.to_json(orient="records", date_format="iso", double_precision=15)):
        point = {"type": "Point", "coordinates": [row.pop("decimalLongitude"), row.pop("decimalLatitude")]}
        features.append({"type": "Feature", "geometry": point, "properties": row})
    write_durably(path, json.dumps({"type": "FeatureCollection", "features": features}).encode())
