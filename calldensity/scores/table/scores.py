"""The `Scores` class: its printout, its filters, and pooling windows into longer segments."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.arrays import Floats, Ints, run_heads, run_lengths
from calldensity.choices import Pooling
from calldensity.scores import groups
from calldensity.scores.effort.windows import EPSILON, Grid
from calldensity.scores.features import Features
from calldensity.scores.notes import Note, worded
from calldensity.scores.options import check_seconds
from calldensity.scores.store import Pile, RowArrays, Table
from calldensity.scores.table import queries
from calldensity.scores.table.blocks import Layout, Slots, numbered
from calldensity.scores.table.queries import Queries, unknown_effort
from calldensity.scores.times import Spans

_SHOWN_SPECIES = 15


@dataclass(eq=False, repr=False)
class Scores(Queries):
    """A classifier's scores, with the recording effort behind them. Made by `read_scores`.

    Windows are grouped into *blocks*: those of one recording that share a local hour and every covariate.
    A *cell* is a range of scores; cell 0 holds the unlisted windows, which were analysed but have no row.

    Attributes
    ----------
    species
        The names, sorted; ``("target",)`` if the table has no species column.
    scientific
        The scientific names, by species, as far as the results give them.
    window, hop
        Seconds, or NaN if unknown.
    blocks
        One row for each block: ``file``, the local ``time`` of its first window if known, and covariates.
    left_out
        The ``file`` and ``status`` of recordings that count as no effort.
    notes
        Sentences on all that was left out or assumed. A review keeps them for its methods paragraph.
    classifier
        Its name and settings, as far as the results tell them; or "".
    audio_root
        The folder that ``file`` is relative to, if known.
    top_k
        If the classifier kept only the k best species of each window, k. An unlisted window may then
        have scored higher than a listed one.
    features
        What was given as `features`, or None.
    source
        A recipe from which `reopen` reads the same scores, or None if they came from memory.
    """

    _format: str
    _notes: tuple[str | Note, ...]
    _least_gap: float  # the jump of a recording's clock that starts its segments afresh
    hop: float
    left_out: pd.DataFrame
    classifier: str
    audio_root: Path | None
    top_k: int | None
    features: "Features | Scores | None" = None
    source: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.species: tuple[str, ...] = self._names.all
        self.scientific: dict[str, str] = self._names.scientific
        self.blocks: pd.DataFrame = self._layout.blocks.copy()
        self.derived: dict[str, Any] = {}  # what reviews have worked out of these scores

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(worded(self._notes, self._layout.files, self.left_out))

    def __reduce__(self) -> tuple[Any, ...]:
        return Scores, tuple(getattr(self, field.name) for field in fields(self))

    def summary(self) -> pd.DataFrame:
        """One row for each species.

        Returns
        -------
        DataFrame
            `windows` (NA if effort is unknown), `listed`, `lowest`, `highest`.
        """
        table, slots, size = self._layout.table.as_stored(), self._layout.slots, len(self.species) + 1

        lowest, highest = np.full((2, size), np.nan)
        np.fmin.at(lowest, table.species, table.each("score", np.minimum))
        np.fmax.at(highest, table.species, table.each("score", np.maximum))
        codes = list(map(self._code, self.species))
        listed = np.bincount(table.species, table.size, size).astype(np.int64)[codes]
        windows = pd.Series(slots.size.sum() if slots else listed, range(len(codes)))
        if not slots and (self._no_effort or not windows.all()):
            windows = windows.astype("Int64").mask((windows == 0) | bool(self._no_effort))
        columns = {"windows": windows, "listed": listed, "lowest": lowest[codes], "highest": highest[codes]}
        return pd.DataFrame({"species": self.species, **columns})

    def filter(
        self,
        *,
        hours: int | Iterable[int] | None = None,
        dates: object = None,
        nights: object = None,
        from_sunrise: Iterable[float] | None = None,
        from_sunset: Iterable[float] | None = None,
        matched: str | None = None,
        **covariates: object,
    ) -> "Scores":
        """Keep some of the windows, so that groups are compared over like effort.

        Parameters
        ----------
        hours
            Local hours to keep, such as ``range(4, 9)``.
        dates
            A local date, or the first and last, as ``("2023-05-01", "2023-06-15")``.
        nights
            The same for nights, which run from noon to noon and have their evening's date.
        from_sunrise, from_sunset
            When to begin and when to end, in whole or half hours: ``(-0.5, 4)`` is from half an hour before
            to four hours after. These, and ``sun="down"``, need scores that were read with a place.
        matched
            A column such as ``"site"``: keep the hours of the dates in which all its groups were recorded.
        **covariates
            A value, or a list of values, to keep.

        Returns
        -------
        Scores
            The windows that were kept, with their own effort.
        """
        ranges = {"dates": dates, "nights": nights, "from_sunrise": from_sunrise, "from_sunset": from_sunset}
        recipe = groups.as_recipe(hours, ranges, matched, covariates)
        kept = self._layout.take(np.flatnonzero(groups.choose(self._layout.blocks, recipe)))
        note = f"The windows were filtered by {groups.describe_filter(recipe)}."
        return self._then({"filter": recipe}, note, _layout=kept)

    def pool(self, seconds: float, pooling: Pooling = "mean") -> "Scores":
        """Pool windows into segments of so many seconds, by the mean or maximum of their scores.

        A window goes to the segment that holds its centre. Segments start afresh with each recording and, in
        the scores of our detectors, after each duty-cycle gap. Those less than half full are left out.

        Parameters
        ----------
        seconds
            The length of a segment.
        pooling
            "mean" or "max".

        Returns
        -------
        Scores
            With a window for each segment.
        """
        check_seconds("seconds", seconds)
        if pooling not in ("mean", "max"):
            raise ValueError(f"{option(pooling=pooling)}: choose 'mean' or 'max'.")
        if not (seconds >= self.window and not seconds < self.hop):
            raise ValueError(
                f"Cannot pool windows of {self.window:g} s into segments of {seconds:g} s. The window must "
                f"be known ({option('window')}), and a segment at least as long as the window and the hop."
            )
        whole = not (self._layout.slots or self._no_effort)
        if pooling == "mean" and not whole:
            raise ValueError(
                f"A mean needs every window's score, and some have none. Use {option(pooling='max')}."
            )
        gaps = self._layout.resumed.after_gaps(self._least_gap)
        layout = _pooled(self._layout, gaps, self.window, self.hop, seconds, pooling, whole=whole)
        note = (
            f"Windows of {self.window:g} s were pooled by their {pooling}, and segments under half full were "
            "left out."
        )
        step = {"pool": {"seconds": float(seconds), "pooling": pooling}}
        return self._then(step, note, _layout=layout, window=float(seconds), hop=float(seconds))

    def resolve_species(self, name: str) -> str:
        """The species meant by a common name, scientific name or code, in any letter case."""
        return self._names.resolve(name)

    def time_of(self, block: Ints, start: Floats) -> "pd.Series[pd.Timestamp]":
        """The local time of the windows that start so many seconds into these blocks' recordings."""
        return self._layout.time_of(block, start)

    def _then(self, step: dict[str, Any], note: str, **changes: Any) -> "Scores":
        source = self.source and {**self.source, "steps": [*self.source["steps"], step]}
        return replace(self, _notes=(*self._notes, note), source=source, **changes)

    def namesake(self, name: str, others: Sequence[str]) -> str | None:
        """What these scores call one of another classifier's species, if they have it."""
        if self.species == ("target",) and len(others) == 1:
            return "target"
        try:
            return self.resolve_species(name)
        except ValueError:
            return None

    def __repr__(self) -> str:
        facts, table, more = self._printout()
        lines = [
            textwrap.fill(text, 100, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
            for name, text in facts
        ]
        rows = table.to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([f"Scores of {len(self.species):,} species", *lines, "", rows, more]).rstrip()

    def _repr_html_(self) -> str:
        facts, table, more = self._printout()
        lines = "".join(f"<br><b>{name}:</b> {html.escape(text)}" for name, text in facts)
        rows = table.to_html(index=False, float_format="{:.4g}".format)
        return f"<div><b>Scores of {len(self.species):,} species</b>{lines}{rows}<p>{more}</p></div>"

    def _printout(self) -> tuple[list[tuple[str, str]], pd.DataFrame, str]:
        """What was understood, the species with the most rows, and a line on the others."""
        layout, blocks, summary = self._layout, self._layout.blocks, self.summary()
        facts = [("Format", self._format)]
        for name, seconds in (("Window", self.window), ("Hop", self.hop)):
            facts.append((name, "unknown" if math.isnan(seconds) else f"{seconds:g} s"))
        if not layout.slots and not self._no_effort:
            facts.append(("Cut-off", "none: every window is listed"))
        elif summary["listed"].any():
            facts.append(("Cut-off", f"apparently {summary['lowest'].min():.3g} (the lowest listed score)"))
        total = len(layout.files)
        rowless = total - len(np.unique(layout.table.recording))
        silent = f", of which {rowless:,} silent (no row)" * bool(layout.slots and rowless)
        facts.append(
            ("Recordings", f"{total:,} with a row" if self._no_effort else f"{total:,} analysed{silent}")
        )
        if self._no_effort:
            facts.append(("Effort", unknown_effort(self._no_effort)))
        else:
            windows = int(summary["windows"].max()) if summary["windows"].notna().any() else 0
            hours = windows * np.fmin(self.hop, self.window) / 3600
            facts.append(
                ("Effort", f"{windows:,} windows" + ("" if math.isnan(hours) else f", {hours:,.2f} hours"))
            )
        if "time" in blocks:
            time = blocks["time"]
            facts.append(
                ("Time", f"{time.min():%Y-%m-%d %H:%M} to {time.max():%Y-%m-%d %H:%M} ({time.dt.tz})")
            )
        if covariates := [name for name in blocks if name not in ("file", "time")]:
            facts.append(
                ("Covariates", ", ".join(f"{name} ({blocks[name].nunique():,})" for name in covariates))
            )
        if isinstance(self.features, Scores):
            shared = sum(self.features.namesake(name, self.species) is not None for name in self.species)
            facts.append(("Features", f"another classifier's scores, for {shared:,} of these species"))
        elif self.features is not None:
            words = ", ".join(map(str, self.features.words))
            unused = f". Not used, since they hold no numbers: {words}" * bool(words)
            facts.append(("Features", f"{self.features.width:,} for each window{unused}"))
        facts += [("Note", note) for note in self.notes]
        most = summary.sort_values("listed", ascending=False, kind="stable").head(_SHOWN_SPECIES)
        more = f"... and {len(summary) - len(most):,} more species; {call('summary')} has them all"
        return facts, most.dropna(axis=1, how="all"), more * (len(summary) > len(most))


def _pooled(
    layout: Layout, gaps: Spans, window: float, hop: float, seconds: float, pooling: Pooling, *, whole: bool
) -> Layout:
    """A window goes to the segment that holds its centre, and a segment to its first window's block.

    Segments start afresh where audio goes on after the `gaps`. `whole` is whether every window is listed, so
    that their number shows how full a segment is.
    """
    slots, effort = layout.slots, queries.effort(layout, layout.table)

    def segments(batch: Table) -> RowArrays:
        rows = queries.rows_of(batch)
        species, file = batch.spread(batch.species), batch.spread(batch.recording)
        if slots:
            start = slots.grid.start(slots.grid.index(rows["start"]))
            origin, centre = np.zeros(len(start)), start + window / 2
        else:
            start = rows["start"]
            origin, centre = np.nan_to_num(gaps.holding(file, start)[0]), start + rows["length"] / 2
        segment = _segment(centre - origin, seconds)
        heads = run_heads(species, file, origin, segment)
        count = run_lengths(heads, len(segment))
        begin = (origin[heads] + segment[heads] * seconds).round(6)
        if slots:
            block = effort.block_of(
                file[heads].astype(np.int64), slots.grid.first_from(begin - window / 2).clip(min=0)
            )
            length = np.minimum(slots.duration[block] - begin, seconds)
            kept = (segment[heads] < _half_full(slots.duration[block], seconds)) & (block >= 0)
        else:
            block, stretches = rows["block"][heads], run_heads(species, file, origin)
            ends = np.maximum.reduceat(start + rows["length"], stretches)
            length = np.minimum(ends[np.searchsorted(stretches, heads, side="right") - 1] - begin, seconds)
            heard = (count - 1) * np.fmin(hop, window) + window
            kept = (np.minimum(length, heard) >= seconds / 2 - 1e-4) | (not whole)
        total = (np.add if pooling == "mean" else np.maximum).reduceat(rows["score"], heads)
        pooled = {"species": species[heads], "file": file[heads], "part": block, "start": begin}
        pooled |= {
            "length": length.astype(np.float32),
            "score": total / count if pooling == "mean" else total,
        }
        return {name: values[kept] for name, values in pooled.items()}

    same = np.arange(layout.table.species.max(initial=0) + 1)
    table, _ = Pile(layout.table.map(segments)).sort(layout.recording, same, len)
    if slots:
        slots = _regrid(slots, seconds)
    else:
        table = table.split(lambda batch: batch.spread(batch.block), partial(numbered, seconds))
    occupied = slots.size > 0 if slots else np.zeros(len(layout.blocks), bool)
    occupied[table.block] = True
    if not occupied.any():
        raise ValueError(f"No recording fills half a segment of {seconds:g} s. Choose shorter segments.")
    return replace(layout, table=table, slots=slots).take(np.flatnonzero(occupied))


def _segment(start: Floats, seconds: float) -> Ints:
    return np.floor(start / seconds + EPSILON).astype(np.int64)


def _half_full(duration: Floats, seconds: float) -> Ints:
    """How many segments of a recording are at least half full."""
    return _segment(duration + seconds / 2, seconds)


def _regrid(slots: Slots, seconds: float) -> Slots:
    def after(window: Ints) -> Ints:
        """The first segment that holds no window before this one."""
        centre = slots.grid.start(window - 1) + slots.grid.window / 2
        segment = np.where(window > 0, _segment(centre, seconds) + 1, 0)
        return np.minimum(segment, _half_full(slots.duration, seconds))

    first = after(slots.first)
    grid = Grid(seconds, seconds, seconds / 2)
    return Slots(grid, first, after(slots.first + slots.size) - first, slots.duration)
