"""Settle the length of the windows, and judge whether the rows are all the windows there are."""

import math
from collections.abc import Callable

import numpy as np

from calldensity.arrays import Bools, Floats
from calldensity.scores.effort.grid import slack
from calldensity.scores.effort.layout import window_keys
from calldensity.scores.formats.base import Format
from calldensity.scores.inputs.chunks import Origins
from calldensity.scores.rows.page import Page
from calldensity.scores.rows.survey import Survey, most_common
from calldensity.scores.runs import run_heads, run_lengths

ENOUGH_STEPS = 30
FEWEST_FOR_CLIFF = 40
MOST_SHORT_FILES = 0.1
USUAL_WINDOWS = (3.0, 5.0)
ENOUGH_ODD_ROWS = 10


def refuse_rows(
    pages: list[Page], origins: Origins, bad: Callable[[Page], Bools], problem: Callable[[Page, int], str]
) -> None:
    """Raise for the first page with bad rows. `problem` describes the earliest of them."""
    for page in pages:
        if (marked := bad(page)).any():
            lines = page.read("line")[marked]
            first = int(np.flatnonzero(marked)[lines.argmin()])
            raise ValueError(f"{origins.name(lines)}: {problem(page, first)}")


def settle_window(
    survey: Survey, pages: list[Page], origins: Origins, given: float | None, format: Format
) -> float:
    """The one length of the windows. Only those that reach the end of a recording may be shorter."""
    lengths = survey.inner_lengths + survey.last_lengths
    if not lengths:
        return given or format.window or math.nan
    window = most_common(survey.inner_lengths) if survey.inner_lengths else max(lengths)
    if max(lengths) > window and not any(_cut_short(page, max(lengths)).any() for page in pages):
        window = max(lengths)  # short recordings with overlap: most windows are clipped
    # A few rows of an odd length are likelier merged or clipped than the work of another model.
    odd = window not in USUAL_WINDOWS and lengths[window] < max(ENOUGH_ODD_ROWS, lengths.total() / 2)
    if format.window and (format.window in lengths or odd):
        window = format.window
    window = given or window
    allowed = slack(window)

    def refuse(bad: Callable[[Page], Bools]) -> None:
        refuse_rows(
            pages,
            origins,
            bad,
            lambda page, row: (
                f"a row of {page.read('length')[row]:g} s, where windows are {window:g} s. Merged rows and "
                f"mixed lengths give no density. {format.rerun} If the window is another, pass window=."
            ),
        )

    if max(lengths) > window + allowed:
        refuse(lambda page: page.read("length") > window + allowed)
    if min(survey.inner_lengths, default=window) < window - allowed:
        refuse(lambda page: _cut_short(page, window))
    short_files = sum(count for length, count in survey.only_lengths.items() if length < window - allowed)
    if format.listing != "cut" and short_files > max(1, MOST_SHORT_FILES * lengths.total()):
        refuse(lambda page: (page.read("length") < window - allowed) & (page.read("start") == 0))
    return float(window)


def _cut_short(page: Page, window: float) -> Bools:
    """Rows shorter than the window that end before another row of their recording does."""
    length = page.read("length")
    end = page.read("start") + length
    heads = run_heads(page.read("species"), page.read("file"))
    last = np.repeat(np.maximum.reduceat(end, heads), run_lengths(heads, page.size))
    short: Bools = (length < window - slack(window)) & (end < last - slack(window))
    return short


def usual_hop(survey: Survey, window: float) -> float:
    """The hop of a table without gaps. One longer than the window cannot be told from gaps."""
    if not survey.steps:
        return window
    step = most_common(survey.steps)
    return window if step > window - min(0.011, window / 20) else step


def missing_rows(survey: Survey, hop: float) -> str | None:
    """Why the rows do not seem to be all the windows, if they do not."""
    if not survey.listed.any():
        return "there are no rows"
    if max(survey.steps, default=0) > 1.5 * hop:
        return "there are gaps between the windows"
    if max(survey.leads) > (0 if math.isnan(hop) else slack(hop)):
        return "some recordings have no row for their first window"
    return None


def uneven_species(survey: Survey) -> str | None:
    if len(set(survey.listed.tolist())) > 1 or len(set(survey.signature.tolist())) > 1:
        return "the species do not all list the same windows"
    return None


def hidden_cut(survey: Survey, pages: list[Page], *, positional: bool) -> str | None:
    """Where starts cannot show gaps, whether the scores stop dead at a round number."""
    if not positional and survey.steps.total() >= max(ENOUGH_STEPS, survey.leads.total()):
        return None
    stride = max(1, sum(page.size for page in pages) // 1_000_000)
    scores = np.concatenate([page.read("score")[::stride] for page in pages])
    floor = cliff(scores[~np.isnan(scores)])
    return None if floor is None else f"the scores stop dead at {floor:g}, as if cut there"


def cliff(scores: Floats) -> float | None:
    """A round number just under the lowest score, if scores crowd up against it instead of thinning out.

    >>> cliff(np.linspace(0.251, 1, 500)), cliff(np.linspace(0, 1, 500))
    (0.25, None)
    """
    if len(scores) < FEWEST_FOR_CLIFF or np.mean(scores == scores.min()) > 0.25:
        return None
    least, low, higher = np.quantile(scores, [0, 0.1, 0.2])
    unit = 0.5 if least < 0 or scores.max() > 1 else 0.05 if least >= 0.05 else 0.01
    floor = round(math.floor(least / unit + 1e-6) * unit, 2)
    reach = 7 * (higher - least) / (0.2 * len(scores))  # seven times the usual step between low scores
    touches = least - floor <= reach + 1e-6 and reach <= unit / 3
    crowded = low - least <= (1.2 + 3 * math.sqrt(20 / len(scores))) * (higher - low)
    return floor if floor != 0 and touches and crowded else None


def top_k(survey: Survey, pages: list[Page]) -> int | None:
    """k, if windows pile up at k species each although there are more."""
    if len(survey.listed) < 3 or not uneven_species(survey):
        return None
    tally = np.zeros(len(survey.listed) + 1, np.int64)
    for page in pages:
        _, species = np.unique(window_keys(page.read("file"), page.read("start")), return_counts=True)
        tally += np.bincount(species, minlength=len(tally))
    k = int(np.flatnonzero(tally)[-1])
    return k if 1 < k < len(survey.listed) and tally[k] >= max(10, tally[k - 1]) else None
