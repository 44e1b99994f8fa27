"""From a source to its contents: pages of rows, blocks, and what was understood on the way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from calldensity.scores import effort, windows
from calldensity.scores.arrange import Arranger
from calldensity.scores.grid import infer_hop
from calldensity.scores.ingest import TARGET, Ingest
from calldensity.scores.layout import Layout
from calldensity.scores.names import Names
from calldensity.scores.options import Options, SharedNameError
from calldensity.scores.recordings import Recordings, read_recordings
from calldensity.scores.source import Source
from calldensity.scores.store import Page, Rows, paginate
from calldensity.scores.survey import Survey, survey
from calldensity.scores.times import zone


@dataclass(frozen=True)
class Contents:
    """All that a `Scores` is made of."""

    pages: list[Page]
    layout: Layout
    names: Names
    format: str
    window: float
    hop: float
    no_effort: str | None
    """Why the number of windows is unknown, if it is."""
    left_out: pd.DataFrame
    """The file and status of recordings that are no effort."""
    audio_root: Path | None
    top_k: int | None
    notes: tuple[str, ...]


def build(source: Source, options: Options) -> Contents:
    clock = zone(options.clock or options.timezone or "UTC")
    recordings = None if options.recordings is None else read_recordings(options.recordings, clock)
    try:
        return _build(source, options, recordings, by_site=False)
    except SharedNameError:
        if not {"file", "site"} <= source.columns:
            raise
    return _build(source, options, recordings, by_site=True)


def _stream(source: Source, ingest: Ingest) -> Iterator[Rows]:
    with tqdm(
        desc="Reading scores", unit=" rows", unit_scale=True, delay=2, leave=False, disable=None
    ) as bar:
        for chunk in source.chunks():
            yield ingest.rows(chunk)
            bar.update(len(chunk.table))


def _build(source: Source, options: Options, given: Recordings | None, *, by_site: bool) -> Contents:
    ingest = Ingest(source, options, by_site=by_site)
    pages = paginate(_stream(source, ingest))
    files = ingest.files
    if (ingest.settings.number("merge_consecutive") or 1) > 1:
        raise ValueError(
            f"This run merged consecutive windows, whose own scores are lost. {source.format.rerun}"
        )
    part_file, covariates, began = ingest.parts.finish(len(files))
    seen = survey(pages, ingest.origins, len(part_file), len(ingest.species))
    anonymous = not pages and source.format.name == "long" and "species" not in source.columns
    names = Names(ingest.species.values, ingest.aliases, options.species or [TARGET] * anonymous)
    window = source.window or windows.settle_window(
        seen, pages, ingest.origins, options.window, source.format
    )
    overlap, speed = ingest.settings.number("overlap"), ingest.settings.number("audio_speed") or 1
    told_hop = options.hop or source.hop or (None if overlap is None else round(window - overlap * speed, 6))
    hop = told_hop or windows.usual_hop(seen, window)
    claimed = source.run if options.complete is None else options.complete
    no_effort = _no_effort(source, options, ingest, seen, pages, hop)

    recordings = given or Recordings(files, None, pd.DataFrame(index=range(len(files))))
    recording = effort.match_recordings(files, given) if given else np.arange(len(files))
    local = ingest.parts.zone or (zone("UTC") if recordings.stretches else None)
    notes = [*source.notes, *_left_out_rows(ingest, len(ingest.species))]
    arranger = Arranger(recording[part_file], covariates, began, recordings, seen, options, local, notes)
    status = np.full(len(recordings.files), "never analysed", object)
    layout, duration = None, recordings.duration
    if duration is not None and not claimed and (no_effort or source.format.listing != "all"):
        if math.isnan(window):
            raise ValueError("The scores do not show how long a window is. Pass window=, in seconds.")
        hop = effort.settle_hop(seen, window, told_hop)
        grid = effort.settle_grid(
            pages, ingest, duration[recording], window, hop, source.format.shortest_last
        )
        kept = effort.analysed(source, ingest, recordings, recording, options) & (duration > 0)
        status[kept] = "shorter than a window"
        # A grid cannot have holes, so a recording with unreadable windows goes as a whole.
        for page in pages if ingest.unreadable_rows else ():
            broken = recording[page.read("file")[np.isnan(page.read("score"))]]
            kept[broken], status[broken] = False, "unreadable"
        full = not no_effort and len(names.all) == len(seen.listed) and kept[recording].all()
        if not (full and grid.count(duration[kept]).sum() == seen.listed[0]):
            layout = arranger.from_grid(grid, duration, kept)
        no_effort = None
    elif not pages:
        raise ValueError("There are no rows of scores. If nothing passed the cut-off, pass recordings=.")
    else:
        status[recording] = "shorter than a window" if source.run else "unreadable"
        if no_effort and not told_hop and not math.isnan(window):
            hop = infer_hop(seen.leads + seen.steps, window) or math.nan
    layout = layout or arranger.from_rows(pages)
    if duration is not None:
        status[duration == 0] = "unreadable"
    outside = ~pd.Index(recordings.files).isin(layout.blocks["file"].cat.categories)
    left_out = pd.DataFrame({"file": recordings.files, "status": status})[outside]
    failed = pd.DataFrame({"file": source.unreadable, "status": "unreadable"})
    left_out = (
        pd.concat([failed, left_out])
        .astype(str)
        .drop_duplicates("file")
        .sort_values("file", ignore_index=True)
    )
    if ingest.positional and options.window is None and options.hop is None:
        hop = math.nan
    top_k = ingest.settings.number("top_n") or _top_k(pages, seen)
    root = recordings.root or source.audio_root
    return Contents(
        pages,
        layout,
        names,
        source.format.name,
        window,
        hop,
        no_effort,
        left_out,
        root,
        top_k and int(top_k) or None,
        tuple(notes),
    )


def _no_effort(
    source: Source, options: Options, ingest: Ingest, seen: Survey, pages: list[Page], hop: float
) -> str | None:
    """Why the rows cannot stand for all the windows, if they cannot."""
    if source.run if options.complete is None else options.complete:
        return windows.uneven_species(seen)
    if options.complete is False:
        return "they were declared incomplete"
    if source.format.listing == "cut":
        return f"{source.format.name} files leave out the scores under a cut-off"
    reason = windows.missing_rows(seen, hop) or windows.uneven_species(seen)
    if reason or source.format.listing == "all":
        return reason
    return windows.hidden_cut(seen, pages, positional=ingest.positional)


def _left_out_rows(ingest: Ingest, species: int) -> Iterator[str]:
    if ingest.unreadable_rows:
        yield f"Left out {ingest.unreadable_rows // species:,} windows of unreadable audio."
    if ingest.remainders:
        yield f"Left out {ingest.remainders // species:,} remainders shorter than half a window."


def _top_k(pages: list[Page], seen: Survey) -> int | None:
    """k, if windows pile up at k species each although there are more."""
    if len(seen.listed) < 3 or not windows.uneven_species(seen):
        return None
    tally = np.zeros(len(seen.listed) + 1, np.int64)
    for page in pages:
        key = page.read("file").astype(np.int64) << 36 | np.rint(page.read("start") * 1000).astype(np.int64)
        tally += np.bincount(np.unique(key, return_counts=True)[1], minlength=len(tally))
    k = int(np.flatnonzero(tally)[-1])
    return k if 1 < k < len(seen.listed) and tally[k] >= max(10, tally[k - 1]) else None
