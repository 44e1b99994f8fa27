"""Find a table's header row and separator."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

SEPARATORS = "\t;,|"
SEARCHED_ROWS = 100


@dataclass(frozen=True)
class Header:
    """The column names of a text table, and the line (from 1) that holds them."""

    names: tuple[str, ...]
    separator: str
    line: int


def find_header(lines: Iterable[str], expect: Collection[str]) -> Header | None:
    """The first line that holds an expected name, split by the separator that finds the most.

    >>> find_header(["Spring survey", "FILE;Site"], ["file"])
    Header(names=('file', 'Site'), separator=';', line=2)
    """
    spelling = spellings(expect)
    for number, line in enumerate(islice(lines, SEARCHED_ROWS), 1):
        splits = [(_split(line, separator), separator) for separator in SEPARATORS]
        cells, separator = max(splits, key=lambda split: (matches(split[0], spelling), len(split[0])))
        if matches(cells, spelling):
            return Header(respell(cells, spelling), separator, number)
    return None


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def spellings(expect: Collection[str]) -> dict[str, str]:
    return {name.casefold(): name for name in expect}


def matches(cells: Sequence[str], spelling: dict[str, str]) -> int:
    return sum(cell.strip().casefold() in spelling for cell in cells)


def count_known(names: Collection[str], expect: Collection[str]) -> int:
    """How many different expected names there are among some that were respelled."""
    return len(set(names).intersection(expect))


def respell(cells: Sequence[str], spelling: dict[str, str]) -> tuple[str, ...]:
    return tuple(spelling.get(cell.strip().casefold(), cell.strip()) for cell in cells)


def refuse_repeats(names: Sequence[str], source: object) -> None:
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise ValueError(f"{source} has more than one column named {repeated[0]!r}. Rename or remove one.")
