"""Say what was understood of some scores."""

import html
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.scores.contents import Contents
from calldensity.scores.rows.page import Page
from calldensity.scores.runs import run_heads, run_lengths, side_by_side

SHOWN_SPECIES = 15


def no_effort(reason: str) -> str:
    return (
        f"The recording effort is unknown: {reason}. A density needs every analysed window, those of silent "
        "recordings too. Read the scores with recordings= (--recordings on the command line): the audio "
        "folder, or a table of file and duration. If every analysed window does have a row, pass "
        "complete=True (--complete)."
    )


def describe_filter(recipe: Mapping[str, Any]) -> str:
    def values(name: str) -> str:
        chosen = recipe[name]
        return chosen if name == "matched" else (" to " if name == "dates" else ", ").join(map(str, chosen))

    return "; ".join(f"{name} {textwrap.shorten(values(name), 90)}" for name in recipe) or "nothing"


def summarise(contents: Contents) -> pd.DataFrame:
    def extremes(page: Page) -> tuple[Ints, Ints, Floats, Floats]:
        block, lengths = contents.layout.locator.runs(page)
        kept = slice(None) if block.min() >= 0 else np.repeat(block >= 0, lengths)
        code, score = page.read("species")[kept], page.read("score")[kept]
        heads = run_heads(code)
        lowest, highest = np.minimum.reduceat(score, heads), np.maximum.reduceat(score, heads)
        return code[heads], run_lengths(heads, len(code)), lowest, highest

    size = len(contents.names.all) + 1  # a species with no row has code -1
    listed, (lowest, highest) = np.zeros(size, np.int64), np.full((2, size), np.nan)
    for code, count, low, high in side_by_side(extremes, contents.pages):
        listed[code] += count
        lowest[code], highest[code] = np.fmin(lowest[code], low), np.fmax(highest[code], high)
    codes = [contents.names.codes[name] for name in contents.names.all]
    slots = contents.layout.slots
    windows = pd.Series(slots.size.sum() if slots else listed[codes], range(len(codes)))
    if not slots and (contents.no_effort or not windows.all()):
        windows = windows.astype("Int64").mask((windows == 0) | bool(contents.no_effort))
    columns = {
        "windows": windows,
        "listed": listed[codes],
        "lowest": lowest[codes],
        "highest": highest[codes],
    }
    return pd.DataFrame({"species": contents.names.all, **columns})


def _facts(contents: Contents, summary: pd.DataFrame) -> list[tuple[str, str]]:
    blocks = contents.layout.blocks

    def seconds(value: float) -> str:
        return "unknown" if math.isnan(value) else f"{value:g} s"

    facts = [
        ("Format", contents.format),
        ("Window", seconds(contents.window)),
        ("Hop", seconds(contents.hop)),
    ]
    if not contents.layout.slots and not contents.no_effort:
        facts.append(("Cut-off", "none: every window is listed"))
    elif summary["listed"].any():
        facts.append(("Cut-off", f"apparently {summary['lowest'].min():.3g} (the lowest listed score)"))
    if contents.top_k:
        facts.append(("Top k", f"at most {contents.top_k} species a window, so unlisted need not mean low"))
    facts.append(("Recordings", _recordings(contents)))
    if contents.no_effort:
        facts.append(("Effort", no_effort(contents.no_effort)))
    else:
        windows = int(summary["windows"].max()) if summary["windows"].notna().any() else 0
        hours = windows * np.fmin(contents.hop, contents.window) / 3600
        facts.append(
            ("Effort", f"{windows:,} windows" + ("" if math.isnan(hours) else f", {hours:,.2f} hours"))
        )
    if "time" in blocks:
        time = blocks["time"]
        facts.append(("Time", f"{time.min():%Y-%m-%d %H:%M} to {time.max():%Y-%m-%d %H:%M} ({time.dt.tz})"))
    if covariates := [name for name in blocks if name not in ("file", "time")]:
        facts.append(("Covariates", ", ".join(f"{name} ({blocks[name].nunique():,})" for name in covariates)))
    return [*facts, *(("Note", note) for note in contents.notes)]


def _recordings(contents: Contents) -> str:
    layout = contents.layout
    total = len(layout.blocks["file"].cat.categories)
    text = f"{total:,} with a row" if contents.no_effort else f"{total:,} analysed"
    if layout.slots:
        listed = np.zeros(len(layout.blocks) + 1, bool)
        for page in contents.pages:
            listed[layout.locator.runs(page)[0]] = True
        text += f", of which {total - len(np.unique(layout.file_codes[listed[:-1]])):,} silent (no row)"
    for status, files in contents.left_out.groupby("status")["file"]:
        text += f"; {len(files):,} {status}, left out (such as {files.iloc[0]})"
    return text


def _shown(summary: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    most = summary.sort_values("listed", ascending=False, kind="stable").head(SHOWN_SPECIES)
    most = most.dropna(axis="columns", how="all")
    more = len(summary) - len(most)
    return most, f"... and {more:,} more species; summary() has them all" if more else ""


def as_text(contents: Contents, summary: pd.DataFrame) -> str:
    table, more = _shown(summary)
    lines = [
        textwrap.fill(text, 100, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
        for name, text in _facts(contents, summary)
    ]
    rows = table.to_string(index=False, float_format="{:.4g}".format)
    return "\n".join([f"Scores of {len(summary):,} species", *lines, "", rows, more]).rstrip()


def as_html(contents: Contents, summary: pd.DataFrame) -> str:
    table, more = _shown(summary)
    cell = 'style="text-align: left"'
    facts = "".join(
        f"<tr><th {cell}>{name}</th><td {cell}>{html.escape(text)}</td></tr>"
        for name, text in _facts(contents, summary)
    )
    rows = table.to_html(index=False, float_format="{:.4g}".format)
    return f"<div><b>Scores of {len(summary):,} species</b><table>{facts}</table>{rows}<p>{more}</p></div>"
