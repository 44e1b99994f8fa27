"""The known layouts of score files. A plug-in adds a `Format` through an entry point or `register`."""

from collections.abc import Collection
from functools import cache
from importlib.metadata import entry_points

from calldensity.scores.formats import (
    birdnet,
    birdnet_library,
    birdnet_stations,
    hawkears,
    opensoundscape,
    perch,
    plain,
    raven,
)
from calldensity.scores.formats.base import LOCATION, SETTINGS, Format

ENTRY_POINTS = "calldensity.formats"

# The first that recognises a header wins, so the more particular come first.
BUILT_IN = (
    birdnet_stations.STATION,
    hawkears.RAVEN,
    hawkears.CSV,
    hawkears.LABELS,
    raven.RAVEN,
    birdnet.CSV,
    birdnet.R_TABLE,
    birdnet.KALEIDOSCOPE,
    birdnet.AUDACITY,
    birdnet_library.LIBRARY,
    perch.CHIRP,
    perch.HOPLITE,
    plain.LONG,
    opensoundscape.OPENSOUNDSCAPE,
    plain.WIDE,
)


@cache
def registry() -> dict[str, Format]:
    found = [entry.load() for entry in entry_points(group=ENTRY_POINTS)]
    return {format.name: format for format in (*found, *BUILT_IN)}


def register(format: Format) -> None:
    """Add a format for this session. It is tried before all the others."""
    formats = registry()
    others = {name: known for name, known in formats.items() if name != format.name}
    formats.clear()
    formats.update({format.name: format, **others})


def named(name: str) -> Format:
    if name not in registry():
        raise ValueError(f"format={name!r} is not known. Choose from: {', '.join(sorted(registry()))}.")
    return registry()[name]


def recognise(names: Collection[str]) -> Format | None:
    return next((f for f in registry().values() if f.first_line is None and f.recognises(names)), None)


def known_columns() -> set[str]:
    columns = {name for f in registry().values() for header in (*f.headers, f.optional) for name in header}
    return columns | {*SETTINGS, *LOCATION}
