"""Further rounds, and what is settled so far. Both fit models, so they run in a process beside the page's."""

import math
import threading
import zlib
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from calldensity.estimates.display import plural
from calldensity.estimates.estimating import QUICK, estimate
from calldensity.estimates.presence import SETTLED
from calldensity.review import Review, draw_more, load_review
from calldensity.review.clips import check_budget
from calldensity.review.options import Names, as_names, scores_of
from calldensity.review.state import ELSEWHERE
from calldensity.scores import Scores
from calldensity.stats.community.budget import CHECKLIST
from calldensity.views.listening.session import Session
from calldensity.workers import local_processes

_ROUNDS, _LEAST_ROUND = 8, 30
# The next round is drawn while this much of one is still to be heard: some minutes' worth.
_AHEAD_SHARE, _MOST_AHEAD = 1 / 4, 40
_FEW_CLIPS = 20


class Rounds:
    """Draws rounds until the review has cost `budget` answers. With no budget it draws none."""

    def __init__(self, session: Session, budget: int | None = None, by: Names = None) -> None:
        self._session, self._budget = session, budget or 0
        self._by = session.review.by if by is None else as_names(by)
        session.review.groups(self._by)
        self._lock = threading.Lock()
        self._pool: Any = None
        self._drawing: Future[None] | None = None
        self._summing: tuple[int, Future[dict[str, Any]]] | None = None
        self._spent = 0, 0  # after how many rounds, and how much
        self._problem = ""
        if budget is not None:
            check_budget(budget, 1, "budget")
            if session.review.origin.recipe is None:
                raise ValueError(
                    "This review's scores came from memory, so the page cannot draw from them. "
                    "Leave the budget out, and use draw_more(review, budget=, scores=) between sittings."
                )
            if self._undrawn():
                # Reading the scores now saves time later, and tells at once if they are gone.
                self._drawing = self._submit(_read_scores, session.folder)

    def keep_ahead(self, waiting: int) -> dict[str, Any]:
        """Begin the next round if few clips are waiting. Returns what is still to come."""
        with self._lock:
            # If a round has only just been saved, `waiting` was counted without it.
            idle = self._drawing is None
            if self._drawing is not None and self._drawing.done():
                if (error := self._drawing.exception()) is not None:
                    self._problem = f"No more clips can be drawn. {error}"
                self._drawing = None
            undrawn = 0 if self._problem else self._undrawn()
            size = max(math.ceil(self._budget / _ROUNDS), _LEAST_ROUND)
            if undrawn and idle and waiting <= min(size * _AHEAD_SHARE, _MOST_AHEAD):
                size = undrawn if undrawn < 1.5 * size else size
                session = self._session
                after = len(session.review.rounds)
                self._drawing = self._submit(_draw, session.folder, after, size, session.species, self._by)
            return {"undrawn": undrawn, "stopped": self._problem}

    def so_far(self, answered: int) -> dict[str, Any]:
        """What the answers settle. It is worked out again only once there are more."""
        with self._lock:
            if self._summing is None or (self._summing[0] != answered and self._summing[1].done()):
                session = self._session
                self._summing = answered, self._submit(_sum_up, session.folder, session.species, self._by)
            summing = self._summing[1]
        if isinstance(error := summing.exception(), Exception):
            self._summing = None
            raise ValueError(str(error))
        return summing.result()

    def stop(self) -> None:
        """A round that is being drawn is dropped whole."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)

    def _undrawn(self) -> int:
        review = self._session.review
        if self._budget and self._spent[0] != len(review.rounds):
            self._spent = len(review.rounds), _cost(review)
        left = self._budget - self._spent[1]
        return left if left >= CHECKLIST else 0

    def _submit(self, job: Any, *arguments: object) -> Future[Any]:
        if self._pool is None:
            self._pool = local_processes(1)
        future: Future[Any] = self._pool.submit(job, *arguments)
        return future


def _cost(review: Review) -> int:
    """In answers, as `draw` counts them. Adopted labels cost none."""
    adopted = [number for number, round in enumerate(review.rounds, 1) if round.design in ELSEWHERE]
    asked = review.drawn[~review.drawn["round"].isin(adopted)]
    return int(asked.groupby(["round", "file", "start"]).size().clip(upper=CHECKLIST).sum())


@lru_cache(1)
def _scores(folder: Path) -> Scores:
    return scores_of(load_review(folder))


def _read_scores(folder: Path) -> None:
    _scores(folder)


def _draw(folder: Path, after: int, budget: int, species: list[str], by: tuple[str, ...]) -> None:
    """Unless another page on the same folder draws this round first."""
    review = replace(load_review(folder), scores=_scores(folder))
    if len(review.rounds) == after:
        seed = zlib.crc32("".join(review.drawn["clip"]).encode())
        try:
            draw_more(review, budget=budget, species=species, by=by, rng=seed).save(folder)
        except FileExistsError:
            if len(load_review(folder).rounds) == after:
                raise


def _sum_up(folder: Path, species: list[str], by: tuple[str, ...]) -> dict[str, Any]:
    """Counts of groups, never their names: the listener is to stay blind to what is where."""
    review = load_review(folder)
    if not review.on_budget:  # each species then needs answers of its own
        heard = review.drawn["random"] & review.drawn["clip"].map(review.labels).isin(["yes", "no"])
        begun = set(review.drawn["species"][heard])
        species = [name for name in species if name in begun] or species
    fit = estimate(review, by=by, species=species, draws=QUICK, rng=0)
    pairs = fit.presence().merge(fit.tidy().query("term == 'density'"), on=["species", *by])
    pairs["present"] = pairs["heard"] > 0
    pairs["absent"] = ~pairs["present"] & (pairs["probability"] <= SETTLED)
    pairs["open"] = ~pairs["present"] & ~pairs["absent"]
    pairs["factor"] = (pairs["conf_high"] / pairs["conf_low"].where(pairs["conf_low"] > 0)) ** 0.5
    rows = []
    for name, own in pairs.groupby("species"):
        factors = own.loc[own["present"], "factor"].dropna()
        within = f"a factor of {factors.median():.1f}" if len(factors) else ""
        rows.append([name, *(int(own[kind].sum()) for kind in ("present", "absent", "open")), within])
    groups = f"counting each {' and '.join(by)}" if by else "for the whole study"
    return {
        "heading": f"After {plural(len(review.labels), 'answer')}, {groups}",
        "columns": ["species", "heard", "absent", "open", "density known within"],
        "rows": rows,
        "advice": _advice(pairs.loc[pairs["open"], "clips_to_settle"].tolist(), len(pairs)),
    }


def _advice(needed: list[int], pairs: int) -> str:
    """`needed` holds, for each open question, about how many noes would settle it."""
    if not needed:
        return "Every question of presence is settled. More listening would only narrow the densities."
    quick = [clips for clips in needed if clips <= _FEW_CLIPS]
    still = f"Presence is open in {len(needed):,} of {plural(pairs, 'case')}."
    if quick:
        return (
            f"{still} More listening is worth it: about {plural(sum(quick), 'clip')} in the right places "
            f"would settle {len(quick):,} of them."
        )
    return (
        f"{still} The nearest needs about {plural(min(needed), 'clip')} to settle, so more listening "
        "would mostly narrow the densities."
    )
