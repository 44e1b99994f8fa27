"""One pass over the sorted pages, to learn how the windows are laid out and to refuse repeats."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.scores.inputs.chunks import Origins
from calldensity.scores.options import SharedNameError
from calldensity.scores.rows.page import Page
from calldensity.scores.runs import Array, run_lengths, side_by_side

SAME_START = 5e-4
MOST_VALUES = 10_000


@dataclass
class Survey:
    """Tallies of seconds, to the microsecond, over each species' rows in each recording."""

    first_start: Floats
    """Of each part."""
    last_start: Floats
    """Of each part."""
    listed: Ints
    """Rows of each species."""
    signature: Ints
    """Equal for species that list the same windows."""
    leads: Counter[float] = field(default_factory=Counter)
    """Starts of first rows."""
    steps: Counter[float] = field(default_factory=Counter)
    """From one start to the next."""
    inner_lengths: Counter[float] = field(default_factory=Counter)
    """Of rows that another follows."""
    last_lengths: Counter[float] = field(default_factory=Counter)
    only_lengths: Counter[float] = field(default_factory=Counter)
    """Of last rows that start at 0."""


def survey(pages: list[Page], origins: Origins, parts: int, species: int) -> Survey:
    total = Survey(np.full(parts, np.inf), np.full(parts, -np.inf), *np.zeros((2, species), np.int64))
    for part, first, last, sums, tallies in side_by_side(lambda page: _page(page, origins, species), pages):
        np.minimum.at(total.first_start, part, first)
        np.maximum.at(total.last_start, part, last)
        total.listed += sums[0]
        total.signature += sums[1]
        for name, tally in tallies.items():
            getattr(total, name).update(tally)
    return total


def _page(
    page: Page, origins: Origins, species: int
) -> tuple[Array, Floats, Floats, Ints, dict[str, dict[float, int]]]:
    start, length = page.read("start"), page.read("length")
    heads, (code, file) = page.runs("species", "file")
    tails = np.append(heads[1:], page.size) - 1
    inner = np.ones(page.size, bool)
    inner[tails] = False
    steps = np.diff(start)[inner[:-1]]
    if len(steps) and steps.min() < SAME_START:
        repeats = np.flatnonzero(inner[:-1] & (np.diff(start) < SAME_START))
        raise SharedNameError(
            f"{origins.name(page.read('line')[[repeats[0], repeats[0] + 1]])}: the window at "
            f"{start[repeats[0]]:g} s is listed twice for one species and file"
            f"{f', like {len(repeats) - 1:,} others' if len(repeats) > 1 else ''}. Remove the copies, or "
            "leave out a combined table that repeats the others. If they are different recordings or "
            "species, give each its folder in the file column or its name in a species column."
        )
    sums = np.zeros((2, species), np.int64)
    np.add.at(sums[0], code, run_lengths(heads, page.size))
    if species > 1:
        starts = np.add.reduceat(np.rint(start * 100).astype(np.int64) + 1, heads)
        np.add.at(sums[1], code, starts * (file.astype(np.int64) * 2654435761 + 1) ** 2)
    tallies = {
        "leads": _tally(start[heads], 6),
        "steps": _tally(steps, 6),
        "inner_lengths": _tally(length[inner], 4),
        "last_lengths": _tally(length[tails], 4),
        "only_lengths": _tally(length[tails][start[tails] == 0], 4),
    }
    runs, (_, part) = page.runs("species", "part")
    return part, start[runs], start[np.append(runs[1:], page.size) - 1], sums, tallies


def _tally(values: Array, decimals: int) -> dict[float, int]:
    """Counts of the rounded values. Of very many, some that span the range stand for the rest."""
    if not len(values) or np.isnan(values[0]):
        return {}
    if values.min() == values.max():
        return {round(float(values[0]), decimals): len(values)}
    distinct, counts = np.unique(values.astype(np.float64).round(decimals), return_counts=True)
    if len(distinct) > MOST_VALUES:
        kept = np.union1d(np.argsort(counts)[-MOST_VALUES:], [0, len(distinct) - 1])
        distinct, counts = distinct[kept], counts[kept]
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def most_common(tally: Counter[float]) -> float:
    return max(tally, key=lambda value: (tally[value], -value))
