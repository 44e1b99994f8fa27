"""What a review holds: its rounds, clips and answers, and the counts that give them their weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calldensity.advice import call
from calldensity.arrays import Bools, Floats, Ints
from calldensity.choices import DesignName
from calldensity.review.census import Census
from calldensity.review.clips import listening_order, stack_clips
from calldensity.review.hints import FeatureSums
from calldensity.review.labels import ADOPTED, Answer, Label, agreement, verdicts
from calldensity.review.origin import Origin
from calldensity.review.sheets import COLUMNS
from calldensity.review.surroundings import Detections, Surroundings
from calldensity.scores import Groups, Scores, group_blocks
from calldensity.stats.cells import cell_of
from calldensity.stats.design import CHECKLIST

# Starts the name of a column that tells recordings which a round could reach from those added later.
INSTALMENT = "instalment"
ELSEWHERE = ("by_score", "adopted", "carried", "checklists")  # rounds whose clips came with their labels
_ROUND_NAMES = {
    "budget": "one budget",
    "by_score": "labels chosen by score",
    "carried": "another review's sample",
    "checklists": "another review's checklists",
}
Derived = TypeVar("Derived")
State = TypeVar("State", bound="ReviewState")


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

    design: (
        DesignName | Literal["budget", "top", "borderline", "by_score", "adopted", "carried", "checklists"]
    )
    by: tuple[str, ...]
    chance: Mapping[str, Floats]
    carried: Mapping[str, float] = field(default_factory=dict)
    note: str = ""

    def __str__(self) -> str:
        name = _ROUND_NAMES.get(self.design, f"{self.design} design")
        return name + (f" by {' and '.join(self.by)}" if self.by else "")


@dataclass(frozen=True, eq=False, repr=False)
class ReviewState:
    """The inside of a `Review`, which the package works on and stores."""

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
    features: FeatureSums | None = None  # of those that helped to choose clips
    saved_times: "pd.Series[pd.Timestamp] | None" = None  # by clip, for when the scores are not at hand
    _groups: dict[tuple[str, ...], Groups] = field(default_factory=dict)
    _derived: dict[object, Any] = field(default_factory=dict, init=False)

    def derived(self, work: Callable[[Self], Derived]) -> Derived:
        """What a function makes of this review, worked out once."""
        if work not in self._derived:
            self._derived[work] = work(self)
        kept: Derived = self._derived[work]
        return kept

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

    @cached_property
    def times(self) -> "pd.Series[pd.Timestamp] | None":
        """When each clip began, by id. None if neither the scores nor the saved review can tell."""
        if self.scores is None:
            return self.saved_times
        block, start = self.drawn["block"].to_numpy(np.int64), self.drawn["start"].to_numpy(np.float64)
        return self.scores.time_of(block, start).set_axis(self.drawn["clip"])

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
    def said(self) -> NDArray[np.str_]:
        """Each clip's label, or "" if it is not yet heard."""
        return np.array([self.labels.get(clip, "") for clip in self.drawn["clip"].tolist()], dtype="U6")

    @cached_property
    def informative(self) -> Bools:
        """The clips that can teach a model: they were chosen by their scores and earlier answers alone.

        That is unknown of a label adopted from elsewhere, which may exist because of what it says.
        """
        own = {answer.clip for answer in self.answers if not answer.listener.startswith(ADOPTED)}
        borrowed = self.labels.keys() - own
        return np.asarray(self.choice_known() & ~self.drawn["clip"].isin(borrowed))

    def choice_known(self) -> Bools:
        """The clips of which it is known how they were chosen."""
        known = np.array([round.design != "adopted" for round in self.rounds], dtype=np.bool_)
        return np.asarray(known[self.drawn["round"].to_numpy(np.int64) - 1])

    def blank_sheet(self, asked: Bools | None = None) -> pd.DataFrame:
        """A sheet of these clips, or of those not yet answered."""
        asked = self.said == "" if asked is None else asked
        order = listening_order(self.drawn) if self.on_budget else np.arange(len(asked))
        sheet = self.drawn.take(order[asked[order]])[COLUMNS[:-1]].reset_index(drop=True)
        # Untyped, so that words, booleans and numbers can all be assigned to it.
        sheet["label"] = pd.Series("", index=sheet.index, dtype=object)
        return sheet

    def with_clips(self, round: Round, clips: Sequence[pd.DataFrame]) -> Self:
        """This review with a further round. Its surroundings are then out of date."""
        earlier = self.drawn
        if round.design != "adopted":  # more is now known of how they were chosen
            again = earlier["clip"].isin([clip for part in clips for clip in part["clip"].tolist()])
            earlier = earlier[~(again & (~self.choice_known() | (self.carried > 0) & bool(round.carried)))]
        return replace(self, rounds=(*self.rounds, round), drawn=stack_clips([earlier, *clips]))

    def with_round(self, round: Round, clips: Sequence[pd.DataFrame], scores: Scores) -> Self:
        """This review with a further round, whose clips come from these scores."""
        review = replace(self.with_clips(round, clips), scores=scores)
        return review.surrounded(scores) if self.surroundings else review

    def detections(self, scores: Scores) -> Detections:
        """The context in these scores. Their features, if they have any, learn from the answers so far."""
        if scores.features is None and (self.surroundings is None or self.surroundings.lessons is None):
            return Detections(scores, self.species)
        sign = np.select([self.said == "yes", self.said == "no"], [1, -1])
        return Detections(scores, self.species, self.drawn.assign(lesson=self.drawn["round"] * sign))

    def surrounded(self, scores: Scores) -> Self:
        """This review with its context counted afresh."""
        features = FeatureSums.of(scores, self.species, self.features)
        if self.features and features and not self.features.agree(features.by_block):
            raise ValueError(
                "The features have changed since they helped to choose this review's clips, which would "
                "then mislead the model. Restore them. Or go on with the new ones, and keep the answers: "
                f"{call('adopt_labels', 'new_scores', 'review')}."
            )
        surroundings = self.detections(scores).surroundings(self.drawn)
        return replace(self, scores=scores, surroundings=surroundings, features=features)

    def clip_chances(self) -> Floats:
        """Each clip's chance of being drawn, or NaN if it was picked."""
        inclusion = self.carried.copy()
        random, score, block = (self.drawn[name].to_numpy() for name in ("random", "score", "block"))
        for species, census in self.censuses.items():
            rows = self.rows_of(species)[random[self.rows_of(species)]]
            inclusion[rows] = self.inclusion(species, block[rows], cell_of(score[rows], census.edges))
        return inclusion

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

    def clips_of(self, species: str) -> pd.DataFrame:
        """A species' clips, each with its `label`."""
        return self.drawn.take(rows := self.rows_of(species)).assign(label=self.said[rows])

    @cached_property
    def _rows(self) -> dict[str, Ints]:
        return {str(name): np.asarray(rows) for name, rows in self.drawn.groupby("species").indices.items()}

    def rounds_of(self, species: str) -> list[Round]:
        """The rounds that drew this species at random."""
        return [round for round in self.rounds if species in round.chance]

    def remarks(self) -> list[str]:
        """What is said under a summary."""
        notes = list(dict.fromkeys(round.note for round in self.rounds if round.note))
        waiting = self.drawn[self.said == ""].drop_duplicates(["file", "start"])
        if self.on_budget and len(self.species) > CHECKLIST and len(waiting):
            notes.append(
                f"That is {len(waiting):,} windows to hear. Some are checklists, which have a row for every "
                f"species and cost {CHECKLIST} answers."
            )
        shared, agreed = agreement(self.answers)
        if shared:
            notes.append(f"Listeners agree on {agreed} of the {shared} clips that more than one has heard.")
        return notes

    def why_few_random(self, advice: bool = True) -> str:
        """For whatever takes only the random clips: why they may be few, and the way to more. Or ""."""
        if self.on_budget:
            cause = "On one budget, only the random checklists count here, and the picked clips do not."
        elif self.rounds[0].design in ELSEWHERE:
            cause = "This review began with labels from elsewhere, which are no random draw from its scores."
        else:
            return ""
        more = call("draw_more", "review", n=200, species=...)
        return f" {cause}" + f" For random clips across a species' scores, use {more}." * advice
