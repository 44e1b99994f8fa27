"""Raven selection tables, whether they hold scores, annotations or verdicts."""

import numpy as np

from calldensity.tables.cells import Chunk

BEGIN, END = "begin time (s)", "end time (s)"
COLUMNS = {
    "file": ("begin path", "begin file"),
    "start": (BEGIN,),
    "end": (END,),
    "species": ("common name", "species", "species code", "scientific name"),
    "file offset": ("file offset (s)", "file offset"),
    "selection": ("selection",),
    "view": ("view",),
}
NAMES = tuple(name for names in COLUMNS.values() for name in names)


def selections(chunk: Chunk) -> Chunk:
    """Each selection once, with `start` and `end` in its own recording, which began at Begin Time `origin`.

    The chunk's columns are named as the keys of `COLUMNS`. Any others are passed on.
    """
    table = chunk.table
    if "selection" in table and "view" in table and len(table["view"].unique()) > 1:
        # Raven saves a selection once for each open view, and leaves some measurements off the waveform's.
        keys = table.filter(["file", "selection", "start", "view"]).assign(table=chunk.tables)
        keys["nth"] = keys.groupby(list(keys.columns), dropna=False, observed=True).cumcount()
        order = np.argsort(chunk.words("view").str.lower().str.startswith("wave").to_numpy(), kind="stable")
        table = table.iloc[np.sort(order[~keys.drop(columns="view").iloc[order].duplicated()])]
        chunk = chunk.holding(table)
    begin = chunk.numbers("start")
    # Begin Time runs on from file to file in a table of several.
    start = chunk.numbers("file offset") if "file offset" in table else begin
    for name, seconds in (("start", begin), ("file offset", start)):
        bad = ~(np.isfinite(seconds) & (seconds >= 0))
        chunk.refuse(bad, f"{name} is {{}}, but must be a number of seconds, 0 or more.", name)
    if start is begin and "file" in table:
        chunk.refuse(
            table["file"].groupby(chunk.tables).transform("nunique").to_numpy() > 1,
            "this table covers several recordings but has no File Offset column, so its times run on from "
            "one to the next. Read the tables of the single recordings, or add Raven's File Offset (s) "
            "measurement and save it again.",
        )
    placed = table.assign(start=start, origin=begin - start)
    if "end" in table:
        placed["end"] = start + (chunk.numbers("end") - begin).round(6)
    return chunk.holding(placed)
