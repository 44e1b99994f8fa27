"""A review: the clips that were drawn, the answers so far, and the counts that give them their weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.choices import Design
from calldensity.review.census import Census
from calldensity.review.clips import listening_order, stack_clips
from calldensity.review.labels import ADOPTED, Answer, History, Label, agreement, one_line, verdicts
from calldensity.review.origin import Origin
from calldensity.review.rehearing import Rehearing
from calldensity.review.sheets import COLUMNS, YES_MEANS, take_sheet
from calldensity.review.surroundings import Detections, Surroundings
from calldensity.scores import Groups, Scores, group_blocks, join_covariates
from calldensity.stats.bins import cell_of
from calldensity.stats.community.budget import CHECKLIST

# Starts the name of a column that tells recordings which a round could reach from those added later.
INSTALMENT = "instalment"
ELSEWHERE = ("by_score", "adopted", "carried", "checklists")  # rounds whose clips came with their labels
_ROUND_NAMES = {
    "budget": "one budget",
    "by_score": "labels chosen by score",
    "carried": "another review's sample",
    "checklists": "another review's checklists",
}
_with = replace  # `replace` is also an option of Review.with_labels


@dataclass(frozen=True, eq=False)
class Round:
    """One act of drawing.

    `chance` holds, for each species drawn at random, the chance by group and cell that a window not yet
    in the sample was drawn. Rounds of picked clips ("top", "borderline", "by_score", "adopted") have none. A
    round on one "budget" has it for its random checklists.

    A random sample of another review is "carried" over with each clip's own chance, by id, since that
    followed other scores. Its "checklists" are too, and their chance followed no score at all.
    `note` says what was taken from elsewhere, and what was left out.
    """

    design: Design | Literal["budget", "top", "borderline", "by_score", "adopted", "carried", "checklists"]
    by: tuple[str, ...]
    chance: Mapping[str, Floats]
    carried: Mapping[str, float] = field(default_factory=dict)
    note: str = ""

    def __str__(self) -> str:
        name = _ROUND_NAMES.get(self.design, f"{self.design} design")
        return name + (f" by {' and '.join(self.by)}" if self.by else "")


@dataclass(frozen=True, eq=False, repr=False)
class Review:
    """Clips to listen to, and the answers so far. Make one with `draw` or `load_review`.

    A review never changes: its methods return a new one.
    """

    blocks: pd.DataFrame
    censuses: Mapping[str, Census]
    rounds: tuple[Round, ...]
    drawn: pd.DataFrame
    answers: tuple[Answer, ...]
    window: float
    origin: Origin
    scores: Scores | None = None
    hop: float = np.nan
    surroundings: Surroundings | None = None  # on one budget, or if the scores show any context
    _groups: dict[tuple[str, ...], Groups] = field(default_factory=dict)

    @property
    def species(self) -> tuple[str, ...]:
        return tuple(self.censuses)

    @property
    def by(self) -> tuple[str, ...]:
        """The columns that the clips were first drawn by."""
        return tuple(name for name in self.rounds[0].by if not name.startswith(INSTALMENT))

    @cached_property
    def carried(self) -> Floats:
        """Each clip's chance of being drawn by the review that it was carried over from, or NaN."""
        chance, number = np.full(len(self.drawn), np.nan), self.drawn["round"].to_numpy()
        for place, round in enumerate(self.rounds, 1):
            if round.carried:
                chance[number == place] = self.drawn["clip"][number == place].map(round.carried)
        return chance

    @property
    def on_budget(self) -> bool:
        designs = [round.design for round in self.rounds]
        return "budget" in designs or designs[:1] == ["checklists"]

    @property
    def default_method(self) -> Literal["community", "curve"]:
        """Only the curve can weigh clips that were drawn from other scores."""
        carried = any(round.design == "carried" for round in self.rounds)
        return "community" if self.on_budget or (self.surroundings and not carried) else "curve"

    @property
    def step(self) -> float:
        """The seconds of audio that each window adds, or NaN."""
        return float(np.fmin(self.hop, self.window))

    @cached_property
    def labels(self) -> dict[str, Label]:
        """The label of each answered clip, by id."""
        if not any(answer.listener.startswith(ADOPTED) for answer in self.answers):
            return verdicts(self.answers)
        # Which windows have an adopted label may depend on the answer, so those cannot stand in a sample.
        sample = set(self.drawn["clip"][self.drawn["random"] | (self.carried > 0)].tolist())
        return verdicts(a for a in self.answers if not (a.listener.startswith(ADOPTED) and a.clip in sample))

    @cached_property
    def informative(self) -> Bools:
        """The clips that can teach a model: they were chosen by their scores and earlier answers alone.

        That is unknown of a label adopted from elsewhere, which may exist because of what it says.
        """
        own = {answer.clip for answer in self.answers if not answer.listener.startswith(ADOPTED)}
        borrowed = self.labels.keys() - own
        chosen = np.array([round.design != "adopted" for round in self.rounds], dtype=np.bool_)
        return np.asarray(chosen[self.drawn["round"].to_numpy() - 1] & ~self.drawn["clip"].isin(borrowed))

    def sheet(self, *, second: str | None = None) -> pd.DataFrame:
        """The clips not yet answered, shuffled within each species, with an empty `label` to fill in.

        Write yes if some part of a call lies inside the window, no if none does, or unsure.
        On one budget the species take turns, and the rows of a window that is asked about several adjoin.

        Parameters
        ----------
        second
            A listener's name. The sheet then has the clips that others answered and that most need a second
            hearing: unsure or disputed ones, the only yes at a site, and a random share.

        Returns
        -------
        DataFrame
            A row for each clip and species, without scores.
        """
        clips = self.drawn["clip"].tolist()
        waiting = [clip not in self.labels for clip in clips]
        if second is not None:
            history, rehearing = History(self.answers), Rehearing(self.drawn, self.blocks, self.by)
            if not (second := history.listeners.spell(one_line(second))):
                raise ValueError("Name the listener who gives the second hearing, as in second='Ana'.")
            for clip in self.labels:
                rehearing.take_in(clip, history.standing(clip))
            waiting = [rehearing.asks(clip, second) for clip in clips]
        order = listening_order(self.drawn) if self.on_budget else np.arange(len(waiting))
        sheet = self.drawn.take(order[np.array(waiting)[order]])[COLUMNS[:-1]].reset_index(drop=True)
        # Untyped, so that words, booleans and numbers can all be assigned to it.
        sheet["label"] = pd.Series("", index=sheet.index, dtype=object)
        return sheet if second is None else sheet.assign(listener=second, hearing="second")

    def with_labels(
        self, sheet: pd.DataFrame | str | PathLike[str], *, listener: str = "", replace: bool = False
    ) -> "Review":
        """This review with the answers of a filled-in sheet.

        Parameters
        ----------
        sheet
            A table, CSV file or workbook with `clip` and `label`, in any order of rows. Blank labels
            are clips not yet heard. Or a folder of exported clips, sorted into Positive and Negative.
        listener
            Who answered, unless the sheet has a `listener` column. Every listener's answer is kept, and
            the clips that several have heard show how often each errs.
        replace
            Take changed answers as corrections. The earlier ones stay in the saved history. An old copy
            of a sheet does not undo corrections made since.

        Returns
        -------
        Review
            A new one, with these answers too.
        """
        answers = take_sheet(self.answers, self.drawn, sheet, listener=listener, replace=replace)
        return _with(self, answers=answers)

    def with_covariates(
        self, table: pd.DataFrame | str | PathLike[str], *, on: str | Sequence[str] | None = None
    ) -> "Review":
        """This review with more columns to estimate by, from a table keyed by file, site or the like.

        Parameters
        ----------
        table
            A DataFrame, or the path of a table.
        on
            The column to join by, where several could serve.

        Returns
        -------
        Review
            A new one.
        """
        return _with(self, blocks=join_covariates(self.blocks, table, on=on), _groups={})

    def with_round(self, round: Round, clips: Sequence[pd.DataFrame], scores: Scores) -> "Review":
        """This review with a further round, whose clips come from these scores."""
        earlier = self.drawn
        if round.design in ("by_score", "carried", "checklists"):  # more is now known of how they were chosen
            unknown = [number for number, old in enumerate(self.rounds, 1) if old.design == "adopted"]
            again = earlier["clip"].isin([clip for part in clips for clip in part["clip"].tolist()])
            earlier = earlier[
                ~(again & (earlier["round"].isin(unknown) | (self.carried > 0) & bool(round.carried)))
            ]
        drawn = stack_clips([earlier, *clips])
        surroundings = self.surroundings and self.detections(scores).surroundings(drawn)
        return _with(
            self, rounds=(*self.rounds, round), drawn=drawn, scores=scores, surroundings=surroundings
        )

    def detections(self, scores: Scores) -> Detections:
        """The context in these scores. Their features, if they have any, learn from the answers so far."""
        if scores.features is None and (self.surroundings is None or self.surroundings.lessons is None):
            return Detections(scores, self.species)
        sign = [
            {"yes": 1, "no": -1}.get(self.labels.get(clip, ""), 0) for clip in self.drawn["clip"].tolist()
        ]
        return Detections(scores, self.species, self.drawn.assign(lesson=self.drawn["round"] * sign))

    def surrounded(self, scores: Scores) -> "Review":
        """This review with its context counted afresh."""
        return _with(self, scores=scores, surroundings=self.detections(scores).surroundings(self.drawn))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the review to a folder, with a sheet to fill in. Answers already there are kept.

        Parameters
        ----------
        folder
            A new folder, or the one that this review came from.
        """
        from calldensity.review.folder import save_review

        save_review(self, Path(folder).expanduser())

    def clips(self) -> pd.DataFrame:
        """Every clip with its score, round, label and chance of being drawn. Not for the listener's eyes."""
        inclusion = self.carried.copy()
        random, score, block = (self.drawn[name].to_numpy() for name in ("random", "score", "block"))
        for species, census in self.censuses.items():
            rows = self.rows_of(species)[random[self.rows_of(species)]]
            inclusion[rows] = self.inclusion(species, block[rows], cell_of(score[rows], census.edges))
        labels = [self.labels.get(clip, "") for clip in self.drawn["clip"].tolist()]
        return self.drawn.assign(inclusion=inclusion, label=labels)

    def groups(self, by: Sequence[str]) -> Groups:
        """The blocks, grouped."""
        key = tuple(by)
        if key not in self._groups:
            self._groups[key] = group_blocks(self.blocks, key)
        return self._groups[key]

    def instalments(self) -> Groups:
        """The blocks, grouped by the rounds that could reach them."""
        return self.groups([name for name in map(str, self.blocks) if name.startswith(INSTALMENT)])

    def inclusion(self, species: str, block: Ints, cell: Ints) -> Floats:
        """The chance, over all rounds, that a window of a block and cell is in the random sample."""
        chance = np.zeros(np.broadcast_shapes(block.shape, cell.shape))
        for round in self.rounds_of(species):
            chance += (1 - chance) * round.chance[species][self.groups(round.by).codes[block], cell]
        return chance

    def rows_of(self, species: str) -> Ints:
        """Where a species' clips lie in `drawn`."""
        return self._rows.get(species, np.empty(0, np.int64))

    @cached_property
    def _rows(self) -> dict[str, Ints]:
        code, names = pd.factorize(self.drawn["species"])
        return dict(
            zip(names, np.split(np.argsort(code, kind="stable"), np.bincount(code).cumsum()), strict=False)
        )

    def rounds_of(self, species: str) -> list[Round]:
        """The rounds that drew this species at random."""
        return [round for round in self.rounds if species in round.chance]

    def why_few_random(self) -> str:
        """For whatever takes only the random clips: why they may be few, and the way to more. Or ""."""
        if self.on_budget:
            cause = "On one budget, only the random checklists count here, and the picked clips do not."
        elif self.rounds[0].design in ELSEWHERE:
            cause = "This review began with labels from elsewhere, which are no random draw from its scores."
        else:
            return ""
        return f" {cause} For random clips across a species' scores, use draw_more(review, 200, species=...)."

    def summary(self) -> pd.DataFrame:
        """One row a species: its windows, its clips, and how they were answered."""
        labels = [self.labels.get(clip, "waiting") for clip in self.drawn["clip"]]
        tally = pd.crosstab(self.drawn["species"].to_numpy(), np.array(labels))
        tally = tally.reindex(index=self.species, columns=["yes", "no", "unsure", "waiting"], fill_value=0)
        tally.insert(0, "clips", tally.sum(axis=1))
        tally.insert(0, "windows", [int(census.windows.sum()) for census in self.censuses.values()])
        return tally.rename_axis(index="species", columns=None).reset_index()

    def _lines(self) -> tuple[str, list[str]]:
        rounds = "; ".join(map(str, self.rounds))
        title = f"Review of {len(self.drawn):,} clips, {len(self.labels):,} answered ({rounds})"
        notes = [round.note for round in self.rounds if round.note]
        if self.on_budget and len(self.species) > CHECKLIST:
            notes.append(f"A checklist has a row for every species, but costs only {CHECKLIST} answers.")
        shared, agreed = agreement(self.answers)
        if shared:
            notes.append(f"Listeners agree on {agreed} of the {shared} clips that more than one has heard.")
        if len(self.labels) < len(self.drawn):
            notes += ["Next: fill in the sheet's labels with yes, no or unsure.", YES_MEANS]
        return title, notes

    def __repr__(self) -> str:
        title, notes = self._lines()
        return "\n".join([title, self.summary().to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        title, notes = self._lines()
        table = self.summary().to_html(index=False)
        return f"<p><b>{escape(title)}</b></p>{table}<p>{escape(' '.join(notes))}</p>"
