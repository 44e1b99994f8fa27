"""Hold a source's rows in sorted pages of whole recordings: in memory if few, else in a temporary file."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from calldensity.scores.rows.page import Packed, Page, Spool
from calldensity.scores.runs import Array, run_heads, run_lengths, side_by_side

PAGE_ROWS = 2**19
MEMORY_ROWS = 2**21
MAX_RECORDING_ROWS = 50_000_000
_PAGES_AT_ONCE = 8
# Starts that are closer than a tick are refused later, as one window listed twice.
_TICKS_A_SECOND = 3000

Rows = dict[str, Array]
"""Equal-length arrays: species, file and part codes, start, length, score and line."""


def paginate(pieces: Iterable[Rows]) -> list[Page]:
    """Sort rows into pages, bringing each recording's rows together where the source does not."""
    pages, scattered = _pages(pieces)
    return _pages(_by_recording(pages))[0] if scattered else pages


def _pages(pieces: Iterable[Rows]) -> tuple[list[Page], bool]:
    """The pages, and whether some recording came back in a later one, after which none is sorted."""
    scattered = False

    def jobs() -> Iterator[tuple[list[Rows], Spool | None, bool]]:
        nonlocal scattered
        spool, total, newest = None, 0, -1
        for batch in _whole_recordings(pieces):
            files = [rows["file"] for rows in batch if len(rows["file"])]
            total += sum(map(len, files))
            if total > MEMORY_ROWS and spool is None:
                spool = Spool()
            # Files are numbered as they first appear.
            scattered = scattered or min(file.min() for file in files) <= newest
            newest = max(file.max() for file in files)
            yield batch, spool, not scattered

    pages = list(side_by_side(lambda job: _page(*job), jobs()))
    return pages, scattered


def _whole_recordings(pieces: Iterable[Rows]) -> Iterator[list[Rows]]:
    """Batches of about a page. The latest recording may go on in the next piece, so it is held back."""
    held: list[Rows] = []
    size = 0
    for rows in pieces:
        file = rows["file"]
        if not len(file):
            continue
        if size >= PAGE_ROWS // 2 and file[-1] != held[-1]["file"][-1]:
            goes_on = file == held[-1]["file"][-1]
            count = np.count_nonzero(goes_on)
            leads = goes_on[:count].all()
            yield [*held, _take(rows, slice(count) if leads else goes_on)]
            rows, held, size = _take(rows, slice(count, None) if leads else ~goes_on), [], 0
        held.append(rows)
        size += len(rows["file"])
        _check_recording(size)
    if held:
        yield held


def _take(rows: Rows, which: slice | Array) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def _page(batch: list[Rows], spool: Spool | None, sort: bool) -> Page:
    rows = _joined(batch)
    size, species = len(rows["file"]), {}
    if sort:
        rows = _sorted(rows)
        bounds = itertools.pairwise([*run_heads(rows["species"]).tolist(), size])
        species = {int(rows["species"][first]): slice(first, stop) for first, stop in bounds}
    columns: dict[str, Array | Packed] = {
        name: values if spool is None else Packed(values, spool, counting=name == "line")
        for name, values in rows.items()
    }
    return Page(columns, species, size, bool(np.isnan(rows["score"].min())))


def _sorted(rows: Rows) -> Rows:
    heads = run_heads(rows["species"], rows["file"])
    key = rows["species"][heads].astype(np.int64) << 32 | rows["file"][heads]
    backward = rows["start"][1:] < rows["start"][:-1]
    backward[heads[1:] - 1] = False
    if not backward.any() and (key[1:] > key[:-1]).all():
        return rows
    return _take(rows, _order(np.repeat(key, run_lengths(heads, len(rows["file"]))), rows["start"]))


def _order(key: Array, start: Array) -> Array:
    """By key, then start. As one integer they sort several times faster."""
    rank, ticks = pd.factorize(key, sort=True)[0], (start * _TICKS_A_SECOND).astype(np.int64)
    return np.argsort(rank * (ticks.max() + 1) + ticks)


def _by_recording(pages: list[Page]) -> Iterator[Rows]:
    """The rows again, a page of whole recordings at a time. Empties `pages`, to free their disk space.

    Each page is put in the order of the pages to come, which can then be collected in slices.
    """
    target = _targets(pages)
    count, spool = int(target[-1]) + 1, Spool() if sum(page.size for page in pages) > MEMORY_ROWS else None

    def deal(page: Page) -> tuple[Page, Array]:
        rows, bounds = _dealt(_read(page, slice(0, page.size)), target, count)
        return _page([rows], spool, sort=False), bounds

    dealt = list(side_by_side(deal, pages))
    pages.clear()
    # Several at once, or a large table would be read in a great many tiny slices.
    for first in range(0, count, _PAGES_AT_ONCE):
        stop = min(first + _PAGES_AT_ONCE, count)
        pieces = [(_read(page, slice(at[first], at[stop])), at - at[first]) for page, at in dealt]
        for k in range(first, stop):
            yield _joined([_take(rows, slice(at[k], at[k + 1])) for rows, at in pieces])


def _targets(pages: list[Page]) -> Array:
    """The number of the page that each recording goes to, in the narrowest type, which sorts fastest."""
    sizes = np.zeros(0, np.int64)
    for page in pages:
        more = np.bincount(page.read("file"), minlength=len(sizes))
        more[: len(sizes)] += sizes
        sizes = more
    _check_recording(sizes.max())
    target: Array = (np.cumsum(sizes) - sizes) // PAGE_ROWS
    return target.astype(np.min_scalar_type(target[-1]))


def _dealt(rows: Rows, target: Array, count: int) -> tuple[Rows, Array]:
    """The rows in the order of their targets, and where each target's begin."""
    goes_to = target[rows["file"]]
    bounds = np.append(0, np.cumsum(np.bincount(goes_to, minlength=count)))
    return _take(rows, np.argsort(goes_to, kind="stable")), bounds


def _read(page: Page, rows: slice) -> Rows:
    return {name: page.read(name, rows) for name in page.columns}


def _joined(batch: list[Rows]) -> Rows:
    return {name: np.concatenate([piece[name] for piece in batch]) for name in batch[0]}


def _check_recording(rows: int) -> None:
    if rows > MAX_RECORDING_ROWS:
        raise ValueError(
            f"One recording has more than {MAX_RECORDING_ROWS:,} scores, which is the limit. "
            "Add a file column that splits it, by day for instance."
        )
