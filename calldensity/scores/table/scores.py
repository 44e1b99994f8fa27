"""The `Scores` class, and its printout."""

import html
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from calldensity.advice import call, option
from calldensity.arrays import Bools, Floats, Ints
from calldensity.choices import Pooling
from calldensity.scores import groups
from calldensity.scores.features import Features
from calldensity.scores.notes import Note, worded
from calldensity.scores.options import check_seconds
from calldensity.scores.paths import match_files
from calldensity.scores.species import SpeciesNames
from calldensity.scores.store import RowArrays, Table
from calldensity.scores.table import queries
from calldensity.scores.table.blocks import Layout
from calldensity.scores.table.pooling import pool
from calldensity.scores.table.queries import Effort, Stretch
from calldensity.workers import side_by_side

_SHOWN_SPECIES = 15
_MANY_ROWS = 2**23  # of one species, whose tally is kept, being small beside the pass that it takes


@dataclass(eq=False, repr=False)
class Scores:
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

    _layout: Layout
    _names: SpeciesNames
    _format: str
    _no_effort: str | None  # why the number of windows is unknown, if it is
    _notes: tuple[str | Note, ...]
    _least_gap: float  # the jump of a recording's clock that starts its segments afresh
    window: float
    hop: float
    left_out: pd.DataFrame
    classifier: str
    audio_root: Path | None
    top_k: int | None
    features: "Features | Scores | None" = None
    source: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.species: tuple[str, ...] = self._names.all
        self.scientific: dict[str, str] = self._names.scientific
        self.blocks: pd.DataFrame = self._layout.blocks.copy()
        self.derived: dict[str, Any] = {}  # what reviews have worked out of these scores
        self._tallies, self._fingerprints = dict[int, tuple[Floats, Ints]](), dict[int, str]()

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(worded(self._notes, self._layout.files, self.left_out))

    def __reduce__(self) -> tuple[Any, ...]:
        return Scores, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        facts, table, more = self._printout()
        lines = (
            textwrap.fill(text, 100, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
            for name, text in facts
        )
        rows = table.to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([f"Scores of {len(self.species):,} species", *lines, "", rows, more]).rstrip()

    def _repr_html_(self) -> str:
        facts, table, more = self._printout()
        cell = 'style="text-align: left"'
        lines = "".join(
            f"<tr><th {cell}>{name}</th><td {cell}>{html.escape(text)}</td></tr>" for name, text in facts
        )
        rows = table.to_html(index=False, float_format="{:.4g}".format)
        title = f"<b>Scores of {len(self.species):,} species</b>"
        return f"<div>{title}<table>{lines}</table>{rows}<p>{more}</p></div>"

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
        layout = pool(self._layout, gaps, self.window, self.hop, seconds, pooling, whole=whole)
        note = (
            f"Windows of {self.window:g} s were pooled by their {pooling}, and segments under half full were "
            "left out."
        )
        step = {"pool": {"seconds": float(seconds), "pooling": pooling}}
        return self._then(step, note, _layout=layout, window=float(seconds), hop=float(seconds))

    def resolve_species(self, name: str) -> str:
        """The species meant by a common name, scientific name or code, in any letter case."""
        return self._names.resolve(name)

    def require_effort(self, species: str) -> None:
        """Raise ValueError, with the remedy, unless the number of analysed windows is known."""
        rowless = self._code(species) < 0 and not self._layout.slots
        if self._no_effort or rowless:
            raise ValueError(_no_effort(self._no_effort or f"{species} has no row"))

    def tally(self, species: str, blocks: Bools | None = None) -> tuple[Floats, Ints]:
        """The distinct listed scores, ascending, and their counts, in all blocks or the marked ones.

        Above two million rows, all but the highest 131,072 or so are estimated from a fixed sample.
        """
        table, code = self._table(species), self._code(species)
        if blocks is not None or len(table) < _MANY_ROWS:
            return queries.tally(
                table if blocks is None else table.take(np.asarray(blocks, bool)[table.block])
            )
        if code not in self._tallies:
            self._tallies[code] = queries.tally(table)
        return self._tallies[code]

    def count(self, species: str, edges: ArrayLike) -> sparse.csr_array:
        """Windows by block and cell. Cell 1 + k holds the scores in (edges[k - 1], edges[k]]."""
        table, bounds = self._table(species), np.asarray(edges, np.float64)
        listed, windows = self._sizes(table)
        if not len(bounds):
            return sparse.csr_array(np.column_stack([windows - listed, listed]))
        return queries.count(table, bounds, windows - listed)

    def locate(self, species: str, edges: ArrayLike, block: Ints, cell: Ints, rank: Ints) -> pd.DataFrame:
        """The file, start, end and score of each rank-th window (from 0, by start) of a block and cell."""
        block, cell, rank = (np.asarray(values, np.int64) for values in (block, cell, rank))
        found = queries.locate(
            self._layout, self._table(species), np.asarray(edges, np.float64), block, cell, rank
        )
        return queries.frame(self._layout, found).drop(columns="block")

    def top(self, species: str, groups: Ints, k: int) -> pd.DataFrame:
        """The k highest windows of each group of blocks, by group and then from the highest."""
        return queries.frame(
            self._layout, queries.top(self._layout, self._table(species), np.asarray(groups, np.int64), k)
        )

    def find(self, species: str, file: Iterable[str], start: ArrayLike) -> pd.DataFrame:
        """The windows at these files and starts (within 0.06 s), with block -1 where there is none."""
        file, start = list(map(str, file)), np.asarray(start, np.float64)
        found = queries.frame(self._layout, self._nearest(species, file, start))
        none = found["block"] < 0
        return found.assign(file=found["file"].mask(none, file), start=found["start"].mask(none, start))

    def rows(self, species: str) -> Iterator[pd.DataFrame]:
        """The listed windows in chunks of whole recordings: block, file, start, end and score."""
        batches = self._table(species).batches()
        return side_by_side(lambda batch: queries.frame(self._layout, queries.rows_of(batch)), batches)

    def stretches(self, species: Sequence[str] | None = None) -> list[Callable[[], Stretch]]:
        """The listed rows of these species, or of all, in batches of whole recordings, which ascend.

        A batch has a million rows or so, and is read when called. A window of `effort` that has no row for a
        species is unlisted.
        """
        codes = list(map(self._code, self.species if species is None else species))
        place = np.full(len(self.species) + 1, -1)
        place[codes] = np.arange(len(codes))
        table = self._layout.table.take(place[self._layout.table.species] >= 0)
        return [
            partial(queries.stretch, self._layout, place, batch) for batch in table.by_recording().batches()
        ]

    def effort(self) -> Effort:
        """The analysed windows, which all species share, numbered as in `position_of`."""
        self.require_effort(self._listed_species)
        return queries.effort(self._layout, self._table(self._listed_species))

    def at(self, species: str, recording: Ints, index: Ints) -> pd.DataFrame:
        """The block, file, start, end and score (NaN if unlisted) of windows numbered as in `effort`."""
        self.require_effort(species)
        recording, index = np.asarray(recording, np.int64), np.asarray(index, np.int64)
        found = queries.at(self._layout, self._table(species), recording, index)
        if (none := found["block"] < 0).any():
            raise ValueError(f"Window {index[none][0]} of recording {recording[none][0]} was not analysed.")
        return queries.frame(self._layout, found)

    def number(self, file: Iterable[str], start: ArrayLike) -> tuple[Ints, Ints]:
        """The reverse of `at`: the recording and index at these files and starts, or -1 and -1."""
        found = self._nearest(self._listed_species, list(map(str, file)), np.asarray(start, np.float64))
        return np.append(self._layout.recording, -1)[found["block"]], found["index"]

    def time_of(self, block: Ints, start: Floats) -> "pd.Series[pd.Timestamp]":
        """The local time of the windows that start so many seconds into these blocks' recordings."""
        return self._layout.time_of(block, start)

    def fingerprint(self, species: str) -> str:
        """A digest of the windows, scores and effort, which covariates and row order do not change."""
        if (code := self._code(species)) not in self._fingerprints:
            windows = self._sizes(table := self._table(species))[1]
            self._fingerprints[code] = queries.fingerprint(self._layout, table, windows, self.window)
        return self._fingerprints[code]

    @cached_property
    def _listed_species(self) -> str:
        return max(self.species, key=self._code)

    def _then(self, step: dict[str, Any], note: str, **changes: Any) -> "Scores":
        source = self.source and {**self.source, "steps": [*self.source["steps"], step]}
        return replace(self, _notes=(*self._notes, note), source=source, **changes)

    def _code(self, species: str) -> int:
        """-1 for one with no row."""
        return self._names.codes[self.resolve_species(species)]

    def _table(self, species: str) -> Table:
        table, code = self._layout.table, self._code(species)
        return table.take(
            slice(*np.searchsorted(table.species, np.array([code, code + 1], table.species.dtype)))
        )

    def _sizes(self, table: Table) -> tuple[Ints, Ints]:
        """Each block's listed rows, and its windows."""
        listed = np.bincount(table.block, table.size, len(self.blocks)).astype(np.int64)
        return listed, self._layout.slots.size if self._layout.slots else listed

    def namesake(self, name: str, others: Sequence[str]) -> str | None:
        """What these scores call one of another classifier's species, if they have it."""
        if self.species == ("target",) and len(others) == 1:
            return "target"
        try:
            return self.resolve_species(name)
        except ValueError:
            return None

    def _nearest(self, species: str, file: list[str], start: Floats) -> RowArrays:
        codes, names = pd.factorize(pd.Series(file, dtype=object))
        recording = match_files(list(names), self._layout.files.tolist())[codes]
        return queries.nearest(self._layout, self._table(species), recording, start)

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
            facts.append(("Effort", _no_effort(self._no_effort)))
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
        most = summary.sort_values("listed", ascending=False, kind="stable").head(_SHOWN_SPECIES)
        more = f"... and {len(summary) - len(most):,} more species; {call('summary')} has them all" * (
            len(summary) > len(most)
        )
        facts += [("Note", note) for note in self.notes]
        return facts, most.dropna(axis="columns", how="all"), more


def _no_effort(reason: str) -> str:
    return (
        f"The recording effort is unknown: {reason}. A density needs every analysed window, those of silent "
        f"recordings too. Read the scores with {option('recordings')}: the audio "
        "folder, a table of file and duration, a deployment sheet, or WildTrax's recording report. If every "
        f"analysed window does have a row, pass {option(complete=True)}."
    )
