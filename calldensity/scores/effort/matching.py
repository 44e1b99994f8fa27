"""Match the scores to the recordings, and tell silent ones from those never analysed."""

import math

import numpy as np

from calldensity.arrays import Bools, Floats, Ints
from calldensity.scores.effort.grid import EPSILON, Grid, infer_hop, on_grid, slack
from calldensity.scores.effort.recordings import Recordings
from calldensity.scores.effort.windows import refuse_rows
from calldensity.scores.inputs.source import Source
from calldensity.scores.options import Options, SharedNameError
from calldensity.scores.paths import match_files
from calldensity.scores.rows.ingest import Ingest
from calldensity.scores.rows.page import Page
from calldensity.scores.rows.survey import Survey

FEWEST_FOR_OVERLAP = 10
MILLISECOND = 1e-3


def _found(files: list[str], recordings: Recordings) -> Ints:
    found = match_files(files, recordings.files, root=str(recordings.root or ""))
    if (found < 0).any():
        absent = [files[at] for at in np.flatnonzero(found < 0)]
        raise ValueError(
            f"{len(absent):,} of the files that the results name are not among the recordings, such "
            f"as {min(absent)!r}. The recordings have names like {recordings.files[0]!r}. Pass the folder or "
            "table that holds them all. If they have moved, start the table's paths below the move."
        )
    return found


def recording_of(files: list[str], recordings: Recordings) -> Ints:
    """The recording of each file that the scores name."""
    found = _found(files, recordings)
    if len(np.unique(found)) < len(found):
        shared = int(np.flatnonzero(np.bincount(found) > 1)[0])
        first, second = (files[at] for at in np.flatnonzero(found == shared)[:2])
        raise SharedNameError(
            f"{first!r} and {second!r} in the scores both match the recording {recordings.files[shared]!r}. "
            "Spell each file one way."
        )
    return found


def analysed(source: Source, ingest: Ingest, recordings: Recordings, listed: Ints, options: Options) -> Bools:
    """Which recordings the classifier heard. `listed` are those with a row."""
    heard = np.zeros(len(recordings.files), bool)
    heard[listed] = True
    with_rows = heard.copy()
    for names in (sorted(ingest.silent), source.sidecars.analysed, source.empty_results or []):
        heard[_found(names, recordings)] = True
    readable = recordings.duration is None or recordings.duration > 0
    without = ~heard & readable
    choice = options.without_results
    if choice is None and without.any():
        writes_silent = source.format.writes_silent(source.columns)
        if source.sidecars.analysed:
            choice = "skipped"
        elif source.empty_results is None or writes_silent is False or source.sidecars.omits_silent:
            choice = "silent"
        elif writes_silent or (heard & ~with_rows).any():
            choice = "skipped"
        else:
            raise ValueError(
                f"{without.sum():,} of {len(heard):,} recordings have no result file, such as "
                f"{recordings.files[without.argmax()]!r}, and no result file is empty. If they were analysed "
                "and nothing passed the cut-off, pass without_results='silent'. If they were never "
                "analysed, pass without_results='skipped'."
            )
    return heard if choice == "skipped" else np.ones_like(heard)


def settle_hop(survey: Survey, window: float, given: float | None) -> float:
    if math.isnan(window):
        raise ValueError("The scores do not show how long a window is. Pass window=, in seconds.")
    if given:
        return float(given)
    offsets = survey.leads + survey.steps
    hop = infer_hop(offsets, window)
    if hop is None or (hop != window and offsets.total() < FEWEST_FOR_OVERLAP):
        raise ValueError(
            f"The starts are not multiples of the window ({window:g} s) and do not show what the hop is. "
            "Pass hop=, the seconds from one window to the next. If every analysed window has a row, pass "
            "complete=True."
        )
    return hop


def settle_grid(
    pages: list[Page],
    ingest: Ingest,
    duration: Floats,
    window: float,
    hop: float,
    shortest_last: float | None,
) -> Grid:
    """The grid that the rows lie on. `duration` is of each file that the scores name."""
    files = ingest.files

    def left(page: Page) -> Floats:
        """Seconds of audio from each row's start; infinite in a recording that is left out."""
        seconds = duration[page.read("file")]
        return np.where(seconds > 0, seconds - np.rint(page.read("start") / hop) * hop, np.inf)

    def misfit(page: Page) -> Bools:
        seconds, length = left(page), page.read("length")
        clipped_early = (length < window - slack(window)) & (seconds > length + max(1.0, slack(window)))
        wrong: Bools = (seconds <= EPSILON) | (clipped_early & np.isfinite(seconds))
        return wrong

    refuse_rows(
        pages,
        ingest.origins,
        lambda page: ~on_grid(page.read("start"), hop),
        lambda page, row: (
            f"a window starts at {page.read('start')[row]:g} s, which is no multiple of the hop ({hop:g} s). "
            "Pass the right hop=. If every analysed window has a row, pass complete=True."
        ),
    )
    refuse_rows(
        pages,
        ingest.origins,
        misfit,
        lambda page, row: (
            f"a row of {page.read('length')[row]:g} s at {page.read('start')[row]:g} s does not fit windows "
            f"of {window:g} s in {files[page.read('file')[row]]!r}, which lasts "
            f"{duration[page.read('file')[row]]:g} s. Check that the durations are in seconds, that these "
            "are the recordings that were analysed, and that no rows were merged."
        ),
    )
    later = min((left(page)[page.read("start") > 0].min(initial=np.inf) for page in pages), default=np.inf)
    shortest = _shortest(float(later), window, hop, shortest_last)
    too_short = bool(((duration > 0) & (duration < shortest)).any())
    return Grid(window, hop, shortest, shortest_last is not None or too_short)


def _shortest(seen: float, window: float, hop: float, shortest_last: float | None) -> float:
    """The least audio that makes a window: the tool's rule, unless a row with less has been `seen`."""
    if shortest_last is None:
        return min(seen, window - MILLISECOND)
    if shortest_last == 0 or seen < shortest_last - slack(hop):
        return min(seen, MILLISECOND)
    # BirdNET stops at the first window that reaches the end, though early versions went on.
    usual = max(shortest_last, window - hop + MILLISECOND)
    return min(seen, usual if seen > usual - slack(hop) else shortest_last)
