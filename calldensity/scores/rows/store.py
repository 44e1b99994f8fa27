"""Hold a source's rows in sorted pages of whole recordings: in memory if few, else in a temporary file."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from calldensity.scores.rows.page import Packed, Page, Spool
from calldensity.scores.runs import THREADS, Array, run_heads, run_lengths, side_by_side

PAGE_ROWS = 2**19
MEMORY_ROWS = 2**21
MAX_RECORDING_ROWS = 50_000_000
SORT_MEMORY = "700MB"

Rows = dict[str, Array]
"""Equal-length arrays: species, file and part codes, start, length, score and line."""


def paginate(pieces: Iterable[Rows]) -> list[Page]:
    """Sort rows into pages. DuckDB brings each recording's rows together where the source does not."""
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
        if size > MAX_RECORDING_ROWS:
            raise ValueError(
                f"One recording has more than {MAX_RECORDING_ROWS:,} scores, which is the limit. "
                "Add a file column that splits it, by day for instance."
            )
    if held:
        yield held


def _take(rows: Rows, which: slice | Array) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def _page(batch: list[Rows], spool: Spool | None, sort: bool) -> Page:
    rows = {name: np.concatenate([piece[name] for piece in batch]) for name in batch[0]}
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
    """By key, then start. Tools mostly write in time order, which leaves only the key to sort."""
    order = np.argsort(key, kind="stable")
    in_order = (np.diff(start[order]) >= 0) | (np.diff(key[order]) > 0)
    return order if in_order.all() else np.lexsort((start, key))


def _by_recording(pages: list[Page]) -> Iterator[Rows]:
    import duckdb

    names = list(pages[0].columns)
    batches = (pa.record_batch({name: page.read(name) for name in names}) for page in pages)
    first = next(batches)
    reader = pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches))
    with tempfile.TemporaryDirectory(prefix="calldensity-") as folder:
        config = {"memory_limit": SORT_MEMORY, "temp_directory": folder, "threads": min(THREADS, 4)}
        with duckdb.connect(config=config) as engine:  # type: ignore[arg-type]
            ordered = engine.from_arrow(reader).order("file, species, start")
            for batch in ordered.to_arrow_reader(PAGE_ROWS):
                yield {name: np.array(batch[name]) for name in names}
