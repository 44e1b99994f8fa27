"""What the rows show of the windows: their length and hop, their grid, and whether all of them are listed."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from calldensity.advice import Question, ask, option
from calldensity.arrays import Array, Bools, Floats, Ints, run_heads, run_lengths
from calldensity.scores.formats.ingest import BadRow, Ingest
from calldensity.scores.options import MIN_SECONDS, SharedNameError
from calldensity.scores.store import MEMORY_ROWS, Pile, RowArrays, Table
from calldensity.scores.times import window_keys

START_SLACK = 0.06
EPSILON = 1e-6
MILLISECOND = 1e-3
_SAME_START = 5e-4
_MOST_VALUES = 10_000
_MOST_OVERLAP = 60
_FEWEST_FOR_OVERLAP = 10
_ENOUGH_STEPS = 30
_FEWEST_FOR_CLIFF = 40
_MOST_SHORT_FILES = 0.1
_USUAL_WINDOWS = (3.0, 5.0)
_ENOUGH_ODD_ROWS = 10
_BIRDNET_BLOCK_S = 600
_SHARDS = (
    "If the tool starts afresh in each shard, as Perch does, score again in shards that the hop divides."
)
_WHOLE = {"every analysed window has a row": option(complete=True)}


def slack(seconds: float) -> float:
    """How far a time that a tool has rounded may lie from the true one."""
    return min(START_SLACK, seconds / 4)


@dataclass(frozen=True)
class Grid:
    """Window k starts at k hops, and exists if at least `shortest` seconds of audio are left.

    >>> Grid(window=3, hop=3, shortest=1).count(np.array([60, 60.9, 61]))
    array([20, 20, 21])
    """

    window: float
    hop: float
    shortest: float
    pads_short: bool = False
    """Whether a recording too short for any window still gets one."""

    def count(self, duration: Floats) -> Ints:
        count = np.floor((duration - self.shortest + EPSILON) / self.hop).astype(np.int64) + 1
        return np.maximum(count, (duration > 0) & self.pads_short)

    def index(self, start: Floats) -> Ints:
        return np.rint(start / self.hop).astype(np.int64)

    def start(self, index: Ints) -> Floats:
        return np.asarray(index * self.hop, np.float64).round(6)

    def first_from(self, seconds: Floats) -> Ints:
        """The first window that starts at or after this time."""
        return np.ceil(seconds / self.hop - EPSILON).astype(np.int64)


class RowCensus:
    """Sorts the rows, and tallies seconds over each species' rows in each recording as they pass.

    Attributes
    ----------
    first_start, last_start
        Of each part.
    listed
        The number of rows of each species.
    leads, steps
        The starts of first rows, and the seconds from one start to the next.
    """

    def __init__(self, pile: Pile, ingest: Ingest) -> None:
        self.ingest, self.format, self.options = ingest, ingest.source.format, ingest.options
        parts, species = len(ingest.part_file), int(ingest.species_of.max(initial=-1)) + 1
        self.first_start, self.last_start = np.full(parts, np.inf), np.full(parts, -np.inf)
        self._species = species
        # With --combine_results, BirdNET leaves a copy of each recording's rows.
        copies = len({bool(result.recording) for result in ingest.source.results}) > 1
        self.table, found = pile.sort(ingest.part_file, ingest.species_of, self._look, drop_copies=copies)
        self.listed = np.bincount(self.table.species, self.table.size, species).astype(np.int64)
        self._signature = sum(signature for signature, _ in found)
        self.leads, self.steps, self._inner, self._last, self._only = (
            sum((tallies[at] for _, tallies in found), Counter[float]()) for at in range(5)
        )

    def _look(self, rows: RowArrays) -> tuple[Ints, list[Counter[float]]]:
        """A number that is equal for species that list the same windows, and the tallies."""
        start, length = rows["start"], rows["length"]
        heads = run_heads(rows["species"], rows["file"])
        tails = np.append(heads[1:], len(start)) - 1
        inner = np.ones(len(start), bool)
        inner[tails] = False
        steps = np.diff(start)[inner[:-1]]
        if len(steps) and steps.min() < _SAME_START:
            repeats = np.flatnonzero(inner[:-1] & (np.diff(start) < _SAME_START))
            others = f", like {len(repeats) - 1:,} others" if len(repeats) > 1 else ""
            row = self.ingest.find({name: one[repeats[0] : repeats[0] + 2] for name, one in rows.items()})
            raise SharedNameError(
                f"{row.where}: the window at {row.start:g} s is listed twice for one species and "
                f"file{others}. Remove the copies, or leave out a table that repeats the others. If they are "
                "different recordings or species, give each its folder in the file column or its name in a "
                "species column."
            )
        signature = np.zeros(self._species, np.int64)
        if self._species > 1:
            starts = np.add.reduceat(np.rint(start * 100).astype(np.int64) + 1, heads)
            salt = (rows["file"][heads].astype(np.int64) * 2654435761 + 1) ** 2
            np.add.at(signature, rows["species"][heads], starts * salt)
        # No other bucket has these parts.
        runs = run_heads(rows["species"], rows["part"])
        np.minimum.at(self.first_start, rows["part"][runs], start[runs])
        np.maximum.at(self.last_start, rows["part"][runs], start[np.append(runs[1:], len(start)) - 1])
        followed = length[inner] if length.strides[0] else length[len(tails) :]  # which are then all alike
        lengths = (followed, length[tails], length[tails][start[tails] == 0])
        return signature, [_tally(start[heads], 6), _tally(steps, 6), *(_tally(one, 4) for one in lengths)]

    def _first(self, bad: Callable[[Table], Bools]) -> BadRow | None:
        for batch in self.table.batches():
            if (marked := bad(batch)).any():
                codes = {"species": batch.spread(batch.species), "file": batch.spread(batch.recording)}
                rows = codes | {"start": batch.read("start")}
                return self.ingest.find({name: one[marked] for name, one in rows.items()})
        return None

    def window(self) -> float:
        """The one length of the windows. Only those that reach the end of a recording may be shorter."""
        if (run := self.ingest.source.run) and run.window:
            if abs(run.window - (told := self.options.window or run.window)) > 1e-3:
                raise ValueError(
                    f"{option(window=told)}, but the detector scored windows of {run.window:g} s."
                )
            return float(run.window)
        lengths, given, settings = self._inner + self._last, self.options.window, self.ingest.source.settings
        usual = self.format.window and round(
            (settings.number("length") or self.format.window) * self.speed, 4
        )
        if not lengths:
            return given or usual or math.nan
        window = _most_common(self._inner) if self._inner else max(lengths)
        if max(lengths) > window and not any(self.table.map(lambda one: _cut_short(one, max(lengths)).any())):
            window = max(lengths)  # short recordings with overlap: most windows are clipped
        # A few rows of an odd length are likelier merged or clipped than the work of another model.
        odd = window not in _USUAL_WINDOWS and lengths[window] < max(_ENOUGH_ODD_ROWS, lengths.total() / 2)
        window = given or (usual if usual and (usual in lengths or odd) else window)
        least, most = window - slack(window), window + slack(window)
        row = self._first(lambda batch: batch.read("length") > most) if max(lengths) > most else None
        if min(self._inner, default=window) < least:
            row = row or self._first(lambda batch: _cut_short(batch, window))
        short_files = sum(count for length, count in self._only.items() if length < least)
        if self.format.listing != "cut" and short_files > max(1, _MOST_SHORT_FILES * lengths.total()):
            row = row or self._first(lambda one: (one.read("length") < least) & (one.read("start") == 0))
        if row:
            raise ValueError(
                f"{row.where}: a row of {row.length:g} s, where windows are {window:g} s. Merged rows and "
                f"mixed lengths give no density. {self.format.rerun} If the window is another, "
                f"pass {option('window')}."
            )
        return float(window)

    @property
    def speed(self) -> float:
        return self.ingest.source.settings.number("audio_speed") or 1

    def told_hop(self, window: float) -> float | None:
        overlap = self.ingest.source.settings.number("overlap") if self.format.maker == "BirdNET" else None
        recorded = 0 if overlap is None else round(window - overlap * self.speed, 6)
        # A tool that lists every window shows its hop, however long.
        even = (
            self.format.listing == "all"
            and self.steps.total() > 2
            and max(self.steps) - min(self.steps) < 0.021
        )
        shown = _most_common(self.steps) if even and min(self.steps) > window + 0.011 else None
        run = self.ingest.source.run
        return self.options.hop or (run and run.hop) or (recorded if recorded >= MIN_SECONDS else shown)

    def usual_hop(self, window: float) -> float:
        """The hop of a table without gaps. One longer than the window cannot be told from gaps."""
        step = _most_common(self.steps) if self.steps else window
        return window if step > window - min(0.011, window / 20) else step

    def inferred_hop(self, window: float) -> float | None:
        """The longest hop, up to the window, of which all starts are multiples, if it explains them well.

        Any starts lie on a grid that is fine enough. On the true one, neighbours are often both listed.
        """
        offsets = self.leads + self.steps
        seconds = np.array([offset for offset in offsets if offset > 0])
        if _exact(seconds, window):
            return window
        least = float(seconds.min())
        fewest = max(1, int(np.ceil(least / window - EPSILON)))
        hops = (least / parts for parts in range(fewest, fewest * _MOST_OVERLAP))
        hop = next((round(hop, 6) for hop in hops if _exact(seconds, hop)), None)
        if hop is None or offsets.total() < _FEWEST_FOR_OVERLAP:
            return None
        steps = self.steps + Counter(
            np.diff(sorted(self.leads)).tolist() * (self.steps.total() < _ENOUGH_STEPS)
        )
        in_hops = Counter[int]()
        for step, count in steps.items():
            in_hops[round(step / hop)] += count
        commonest = max(in_hops.values(), default=0)
        return (
            hop if 4 * in_hops[1] >= commonest > 0 or (hop > window / 2 - EPSILON and commonest < 8) else None
        )

    def uneven_species(self) -> str | None:
        if len(set(self.listed.tolist())) > 1 or len(np.unique(self._signature)) > 1:
            return "the species do not all list the same windows"
        return None

    @property
    def shows_gaps(self) -> bool:
        """Whether there are enough starts for a cut-off to have left gaps among them."""
        return not self.ingest.positional and self.steps.total() >= max(_ENOUGH_STEPS, self.leads.total())

    def missing_rows(self, hop: float) -> str | None:
        """Why the rows cannot stand for all the windows, if they cannot."""
        if self.options.complete is False:
            return "the rows were declared incomplete"
        if self.format.listing == "cut":
            return f"{self.format.name} files leave out the scores under a cut-off"
        if not self.listed.any():
            return "there are no rows"
        if max(self.steps, default=0) > 1.5 * hop:
            return "there are gaps between the windows"
        if max(self.leads) > (0 if math.isnan(hop) else slack(hop)):
            return "some recordings have no row for their first window"
        if (uneven := self.uneven_species()) or self.format.listing == "all" or self.shows_gaps:
            return uneven
        floor = cliff(scores := sample_of(self.table))
        # A classifier that gave every window such a probability, or percentage, would be of no use.
        if floor is None and len(scores) >= 10 and (self.ingest.positional or not self.steps):
            full = 100 if 90 < scores.max() <= 100 else 1
            floor = float(f"{scores.min():.2g}") if full / 4 <= scores.min() < scores.max() <= full else None
        return None if floor is None else f"the scores stop dead at {floor:g}, as if cut there"

    def top_k(self, hop: float) -> int | None:
        """k, if windows pile up at k species each although there are more."""
        if len(self.listed) < 2 or not self.uneven_species():
            return None

        def look(batch: Table) -> tuple[Ints, float]:
            file, start = batch.spread(batch.recording), batch.read("start")
            keys, heads = np.sort(window_keys(file, start)), run_heads(file)
            tally = np.bincount(run_lengths(run_heads(keys), len(keys)), minlength=len(self.listed) + 1)
            # How many windows two species would share by chance.
            own = np.add.reduceat(batch.size, pairs := run_heads(batch.recording, batch.species)).astype(
                float
            )
            squares = np.add.reduceat(own**2, run_heads(batch.recording[pairs]))
            windows = np.maximum.reduceat(start, heads) / hop + 1
            return tally, float(((run_lengths(heads, len(file)) ** 2 - squares) / 2 / windows).sum())

        some = self.table.take(self.table.recording % (len(self.table) // MEMORY_ROWS + 1) == 0)
        tallies, chance = zip(*some.by_recording().map(look), strict=True)
        tally = np.sum([one[: len(self.listed) + 1] for one in tallies], axis=0)
        k = int(np.flatnonzero(tally)[-1])
        piled = sum(chance) >= 15 if k == 1 else tally[k] >= max(10, tally[k - 1])
        return k if piled and k < len(self.listed) else None

    def grid(
        self, duration: Floats, window: float, told: float | None, notes: list[str], doubts: list[Question]
    ) -> Grid:
        """The grid that the rows lie on. `duration` is of each file that the scores name."""
        if math.isnan(window):
            raise ask("The scores do not show how long a window is.", {"give its seconds": option("window")})
        if not (hop := told or self.inferred_hop(window)):
            raise ask(
                f"The starts are not multiples of the window ({window:g} s) and do not show what the hop is. "
                "They may be rounded, or from runs of different overlap.",
                {"give the seconds from one window to the next": option("hop"), **_WHOLE},
                _SHARDS,
            )
        if not told and hop != window:
            notes.append(f"The starts suggested a window every {hop:g} s, which was assumed throughout.")

        # Seconds of audio from each part's last start; infinite in a recording that is left out.
        duration_of = np.where(duration > 0, duration, np.inf)
        left = duration_of[self.ingest.part_file] - np.rint(self.last_start / hop) * hop

        def off_grid(batch: Table) -> Bools:
            start = batch.read("start")
            return np.abs(start - np.rint(start / hop) * hop) > slack(hop)

        def misfit(batch: Table) -> Bools:
            length = batch.read("length")
            seconds = batch.spread(duration_of[batch.recording]) - np.rint(batch.read("start") / hop) * hop
            clipped_early = (length < window - slack(window)) & (seconds > length + max(1.0, slack(window)))
            wrong: Bools = (seconds <= EPSILON) | (clipped_early & np.isfinite(seconds))
            return wrong

        if row := self._first(off_grid):
            raise ValueError(
                f"{row.where}: a window starts at {row.start:g} s, which is no multiple of the hop "
                f"({hop:g} s). Pass the right {option('hop')} or, if every analysed window has a row, "
                f"{option(complete=True)}. {_SHARDS}"
            )
        if row := self._first(misfit):
            raise ValueError(
                f"{row.where}: a row of {row.length:g} s at {row.start:g} s does not fit windows of "
                f"{window:g} s in {self.ingest.files[row.file]!r}, which lasts {duration[row.file]:g} s. "
                "Check that the durations are in seconds, that these are the recordings that were analysed, "
                "and that no rows were merged."
            )
        if not self.options.hop and (hop < window or not (told or self.format.shortest_last is not None)):
            self._refuse_coarser(hop, window)
        newer = all(result.newer for result in self.ingest.source.results)
        last = self.format.shortest_last and (0.0 if newer else self.format.shortest_last * self.speed)
        shortest = _shortest(float(left[self.last_start > 0].min(initial=np.inf)), window, hop, last)
        if last and self.format.maker == "BirdNET" and not self.options.hop:
            self._check_lag(Grid(window, hop, _shortest(np.inf, window, hop, last)), duration, notes, doubts)
        too_short = bool(((duration > 0) & (duration < shortest)).any())
        return Grid(window, hop, shortest, last is not None or too_short)

    def _refuse_coarser(self, hop: float, window: float) -> None:
        """Rows that keep to every second or third window were scored with a longer hop."""
        files = len(self.ingest.files)
        rows, divisor = np.zeros((2, files), np.int64)
        for batch in self.table.batches():
            index, heads = np.rint(batch.read("start") / hop).astype(np.int64), batch.heads
            np.maximum.at(rows, batch.recording, np.add.reduceat(index > 0, heads, dtype=np.int64))
            np.gcd.at(divisor, batch.recording, np.gcd.reduceat(index, heads))
        if hop >= window:
            # Rows made at even steps for a trial are let through, unless there are many.
            if (every := np.gcd.reduce(divisor, initial=0)) > 1 and rows.sum() >= (
                20 if len(self.steps) > 2 else 50
            ):
                raise ask(
                    f"Every start is a multiple of {every * hop:g} s, and windows are {window:g} s.",
                    {
                        "the audio between them was not scored": option(hop=round(float(every * hop), 6)),
                        "it was": option(hop=hop),
                    },
                )
            return
        for every in (2, 3, 5):
            for least in (3, 5, 8, 12, 20):
                coarse = np.flatnonzero((rows >= least) & (divisor % every == 0))
                by_chance = (float(every) ** -rows[rows >= least]).sum()
                if len(coarse) > 2 * by_chance and special.pdtrc(len(coarse) - 1, by_chance) < 1e-7:
                    raise ask(
                        f"Windows start every {hop:g} s, but those of {len(coarse):,} recordings, such as "
                        f"{self.ingest.files[coarse[0]]!r}, only every {every * hop:g} s or more, as if from "
                        "a run with another overlap.",
                        {"all had the same": option(hop=hop)},
                        "If not, read each run on its own, or run the classifier again with one overlap.",
                    )

    def _check_lag(self, grid: Grid, duration: Floats, notes: list[str], doubts: list[Question]) -> None:
        """BirdNET 1.2.0 to 2.1.0 read the audio in blocks, but advanced the time by windows."""
        lag = _BIRDNET_BLOCK_S - grid.count(np.array([_BIRDNET_BLOCK_S]))[0] * grid.hop
        if abs(lag) < 0.5 or self.speed != 1 or self.last_start.max(initial=0) < _BIRDNET_BLOCK_S - lag:
            return
        # Times that lag never reach a recording's last windows.
        lost = (duration - grid.window) // _BIRDNET_BLOCK_S * lag
        latest = np.where(lost > 0, duration - grid.shortest - lost + EPSILON, np.inf)
        if (self.last_start > latest[self.ingest.part_file]).any():
            return
        fault = (
            f"BirdNET 1.2.0 to 2.1.0 report times that lag by {lag:g} s for each ten minutes at this overlap"
        )
        expected = (self.table.size * (lost / duration.clip(min=1))[self.table.recording]).sum()
        if "filepath" in self.ingest.source.columns or expected >= 7:
            problem = f"{fault}, so the clips would not be the audio that was scored. These look like theirs."
            answers = {"another version wrote them": option(hop=grid.hop)}
            doubts.append(Question(problem, answers, "If not, run 2.1.1 or later, or use no overlap."))
        else:
            notes.append(f"{fault}; another version was assumed.")

    def short_reach(self, duration: Floats, window: float) -> Question | None:
        """Rows that stop dead early in every recording, as when only their beginnings were analysed."""
        own = duration[self.ingest.part_file]
        reach = (self.last_start + window)[own > 0] / own[own > 0]
        if not 0 < (most := reach.max(initial=0)) <= 0.8 or self.last_start.max() < 3 * window:
            return None
        by_unit = most < 0.0011 and len(duration) + (len(self.table) >= 10) > 1
        starts = len(np.unique(self.table.batches()[0].read("start")))
        if not (by_unit or (starts >= 15 and (most / (2 - most)) ** (reach > most / 2).sum() < 1e-9)):
            return None
        return Question(
            f"Every row lies in the first {100 * most:.2g}% of its recording, or "
            f"{self.last_start.max() + window:g} s. Was the rest analysed?",
            {"it was, and nothing passed the cut-off": option(complete=False)},
            "If not, correct the durations or the schedule to the seconds that were analysed. Are they in "
            "another unit?",
        )


def _tally(values: Array, decimals: int) -> Counter[float]:
    """Counts of the rounded values. Of very many, some that span the range stand for the rest."""
    if not len(values) or np.isnan(values[0]):
        return Counter()
    if values.min() == values.max():
        return Counter({round(float(values[0]), decimals): len(values)})
    distinct, counts = np.unique(values.astype(np.float64).round(decimals), return_counts=True)
    if len(distinct) > _MOST_VALUES:
        kept = np.union1d(np.argsort(counts)[-_MOST_VALUES:], [0, len(distinct) - 1])
        distinct, counts = distinct[kept], counts[kept]
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _most_common(tally: Counter[float]) -> float:
    return max(tally, key=lambda value: (tally[value], -value))


def _exact(seconds: Floats, hop: float) -> bool:
    """Tighter than `slack`, which nearly any short hop would pass."""
    return bool((np.abs(seconds - np.rint(seconds / hop) * hop) <= min(0.011, hop / 20)).all())


def _cut_short(batch: Table, window: float) -> Bools:
    """Rows shorter than the window that end before another row of their recording does."""
    length, heads = batch.read("length"), batch.heads[run_heads(batch.species, batch.recording)]
    end = batch.read("start") + length
    last = np.repeat(np.maximum.reduceat(end, heads), run_lengths(heads, len(end)))
    short: Bools = (length < window - slack(window)) & (end < last - slack(window))
    return short


def _shortest(seen: float, window: float, hop: float, shortest_last: float | None) -> float:
    """The least audio that makes a window: the tool's rule, unless a row with less has been `seen`."""
    if shortest_last is None:
        return min(seen, window - MILLISECOND)
    if shortest_last == 0 or seen < shortest_last - slack(hop):
        return min(seen, MILLISECOND)
    # BirdNET stops at the first window that reaches the end, though some versions go on.
    usual = max(shortest_last, window - hop + MILLISECOND)
    return min(seen, usual if seen > usual - slack(hop) else shortest_last)


def sample_of(table: Table) -> Floats:
    """About a million of the scores, or all."""
    stride = max(1, len(table) // 1_000_000)
    scores = np.concatenate([np.empty(0), *table.map(lambda batch: batch.read("score")[::stride].copy())])
    return np.asarray(scores[~np.isnan(scores)])


def cliff(scores: Floats) -> float | None:
    """Where the scores were cut, if they crowd up against their lowest value instead of thinning out.

    A few hundred show that only at a round number, or at a probability of 0.1 or more.

    >>> cliff(np.linspace(0.251, 1, 500)), cliff(np.linspace(0, 1, 500)), cliff(np.linspace(0.001, 9, 500))
    (0.25, None, 0.0)
    """
    if len(scores) < _FEWEST_FOR_CLIFF or (tied := np.mean(scores == scores.min())) > 0.25:
        return None
    least, low, higher = quantiles = np.quantile(scores, [0, 0.1, 0.2])
    logits, spread = least < 0 or scores.max() > 1, 1.2 + 3 * math.sqrt(20 / len(scores))
    unit = 0.5 if logits else 0.05 if least >= 0.05 else 0.01
    floor = round(math.floor(least / unit + 1e-6) * unit, 2)
    reach = 7 * (higher - least) / (0.2 * len(scores))  # seven times the usual step between low scores
    # Probabilities have a floor of their own at 0, and percentages heap up on it.
    natural = floor == 0 and not (logits and low - least >= 0.3 * (higher - low))
    near = reach <= unit / 3 or (unit == 0.05 and len(scores) >= 100 and 2 * reach < least)
    if not natural and near and least - floor <= reach + 1e-6 and low - least <= spread * (higher - low):
        return float(floor)
    if not logits and least >= 0.1 and low - least <= min(spread, 2) * (higher - low):
        return float(f"{least:.3g}")
    if len(scores) < 500 or tied > 0.02 or 0 <= least < 0.005:
        return None
    # On these scales, whole scores have a long lower tail.
    first, second = np.diff(quantiles if least < 0 else np.log(quantiles))
    return float(f"{least:.3g}") if first <= min(spread, 1.5) * second else None
