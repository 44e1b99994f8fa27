"""Further rounds, and what is settled so far. Both fit models, so they run in a process beside the page's."""

import math
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from calldensity.advice import Interface, call, speaking, spoken
from calldensity.choices import Names, as_names
from calldensity.display import by_words, plural
from calldensity.estimates.estimating import estimate
from calldensity.review import draw_more, load_review
from calldensity.review.clips import check_budget
from calldensity.review.options import find_scores, scores_of
from calldensity.scores import Scores
from calldensity.stats.design import CHECKLIST
from calldensity.views.listening.session import Session
from calldensity.workers import local_processes

_ROUNDS, _LEAST_ROUND = 8, 30
# The next round is drawn while this much of one is still to be heard: some minutes' worth.
_AHEAD_SHARE, _MOST_AHEAD = 1 / 4, 40
_FEW_CLIPS = 20
_HOPELESS = 10**6  # stands for a finding that no number of top scores would settle


class Rounds:
    """Draws rounds until the review has cost `budget` answers. With no budget it draws none."""

    def __init__(
        self,
        session: Session,
        budget: int | None = None,
        by: Names = None,
        aim: str | None = None,
        scores: str | PathLike[str] | None = None,
    ) -> None:
        self.session, self._budget, self._aim = session, budget or 0, aim
        self._moved = None if scores is None else Path(scores).expanduser().absolute()
        self._asked = {
            "species": list(session.species),
            "by": session.review.by if by is None else as_names(by),
        }
        session.review.groups(self._asked["by"])
        self._lock = threading.Lock()
        self._pools: dict[bool, Any] = {}
        self._drawing: Future[None] | None = None
        self._summing: tuple[int, Future[dict[str, Any]]] | None = None
        self._problem, self._found = "", session.sounds.found
        if budget is not None:
            check_budget(budget, 1, "budget")
            if session.review.origin.recipe is None:
                raise ValueError(
                    "This review's scores came from memory, so the page cannot draw from them. "
                    f"Leave the budget out, and use {call('draw_more', 'review', budget=..., scores=...)} "
                    "between sittings."
                )
            if budget - session.progress()["cost"] >= CHECKLIST:
                # Reading the scores now saves time later, and tells at once if they are gone.
                self._drawing = self._submit(_draw, self._moved)

    def budget(self, cost: int) -> int:
        """In answers: the one given, or else what was drawn on one. A review without one has 0."""
        return max(self._budget, cost) if self._budget or self.session.review.on_budget else 0

    def keep_ahead(self, progress: dict[str, Any]) -> dict[str, Any]:
        """Begin the next round if few clips are waiting. Returns what is still to come."""
        with self._lock:
            session = self.session
            # If a round has only just been saved, the progress was counted without it.
            idle = self._drawing is None
            if self._drawing is not None and self._drawing.done():
                if (error := self._drawing.exception()) is not None:
                    self._problem = f"No more clips can be drawn. {error}"
                self._drawing = None
            # The scores are read with their recordings, which may be all that was missing.
            if idle and (found := session.sounds.found) is not self._found:
                self._problem, self._found = self._problem * (found == self._found), found
            left = self._budget - progress["cost"]
            undrawn = 0 if self._problem or left < CHECKLIST else left
            size = max(math.ceil(self._budget / _ROUNDS), _LEAST_ROUND)
            waiting = progress["total"] - progress["answered"]
            if undrawn and idle and waiting <= min(size * _AHEAD_SHARE, _MOST_AHEAD):
                size = undrawn if undrawn < 1.5 * size else size
                options = {**self._asked, "budget": size, "aim": self._aim}
                self._drawing = self._submit(_draw, self._moved, len(session.review.rounds), options)
            notices = [*progress["notices"], *filter(None, [self._problem])]
            return {"undrawn": undrawn, "notices": notices, "budget": self.budget(progress["cost"])}

    def so_far(self) -> dict[str, Any]:
        """What the answers settle. It is worked out again only once there are more."""
        with self._lock:
            now = self.session.progress()
            if self._summing is None or (self._summing[0] != now["on_file"] and self._summing[1].done()):
                job = self._submit(_sum_up, *self._asked.values(), now["spent"], self.budget(now["cost"]))
                self._summing = now["on_file"], job
            summing = self._summing[1]
        if isinstance(error := summing.exception(), Exception):
            self._summing = None
            raise ValueError(str(error))
        return summing.result()

    def stop(self) -> None:
        """A round that is being drawn is dropped whole."""
        for pool in self._pools.values():
            pool.shutdown(kill_workers=True)

    def _submit(self, job: Any, *arguments: object) -> Any:
        """A long fit must not hold up the next round, so summing up has a process of its own."""
        if (summing := job is _sum_up) not in self._pools:
            self._pools[summing] = local_processes(1)
        return self._pools[summing].submit(_work, spoken(), job, self.session.folder, *arguments)


def _work(interface: Interface, job: Callable[..., object], *arguments: object) -> object:
    with speaking(interface):
        return job(*arguments)


@cache
def _scores(folder: Path, moved: Path | None) -> Scores:
    """They stay in the drawing process from one round to the next."""
    review = load_review(folder)
    return scores_of(review, find_scores(review, moved))


def _draw(folder: Path, moved: Path | None, after: int | None = None, options: Any = None) -> None:
    """Read the scores, and draw the round `after` so many, unless another page on the folder is first."""
    review = replace(load_review(folder), scores=_scores(folder, moved))
    if len(review.rounds) == after:
        seed = zlib.crc32("".join(review.drawn["clip"]).encode())
        draw_more(review, **options, rng=seed).save(folder)


def _sum_up(folder: Path, species: list[str], by: tuple[str, ...], spent: int, budget: int) -> dict[str, Any]:
    """Counts of groups, never their names: the listener is to stay blind to what is where."""
    review = load_review(folder)
    if not review.on_budget:  # each species then needs answers of its own
        heard = review.drawn["random"] & review.drawn["clip"].map(review.labels).isin(["yes", "no"])
        begun = set(review.drawn["species"][heard])
        species = [name for name in species if name in begun] or species
    fit = estimate(review, by=by, species=species, rng=0)
    printed, needed = fit.presence(printed=True), fit.presence()["clips_to_settle"]
    counts = pd.crosstab(printed.table["species"], printed.table["finding"])
    of_budget = f" of the budget's {budget:,}" if budget else ""
    counted = f"Each {' and '.join(by)} counts once for each species. " if by else ""
    return {
        "heading": f"Presence{by_words(by)}, after {plural(spent, 'answer')}{of_budget}",
        "columns": ["species", *counts.columns],
        "rows": counts.reset_index().to_numpy().tolist(),
        "advice": _advice(
            sorted(needed[needed > 0].clip(upper=_HOPELESS).astype(int)), budget - spent if budget else None
        ),
        "note": f"{counted}A checklist counts as at most {CHECKLIST} answers. {printed.notes[0]}",
    }


def _advice(needed: list[int], left: int | None) -> str:
    """`needed` holds about how many noes would settle each finding that is not, and `left` the budget's rest.

    >>> _advice([2, 5, 15, 300], 10)
    'Still to settle: 4. About 7 more answers would settle 2 of them, and the budget has 10 left.'
    """
    if not needed:
        return "Nothing is left to settle. More listening would only narrow the densities."
    quick = accumulate(clips for clips in needed if clips <= _FEW_CLIPS)
    within = [total for total in quick if left is None or total <= left]
    gain = f"The nearest needs about {plural(needed[0], 'more answer')}"
    if needed[0] == _HOPELESS:
        gain = "No number of top scores would do it"
    if within:
        gain = f"About {plural(within[-1], 'more answer')} would settle {len(within):,} of them"
    return f"Still to settle: {len(needed):,}. {gain}" + (
        "." if left is None else f", and the budget has {left:,} left."
    )
