"""A simulated listener, who can be unsure or wrong."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from calldensity.arrays import Seed
from calldensity.review import Review
from calldensity.simulations.checks import check_shares
from calldensity.simulations.world import World


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Answers clips from a world's truth. With no rates given, perfectly.

    Attributes
    ----------
    unsure
        The chance of answering unsure to any clip.
    unsure_of_faint
        A further chance of that for a faint call: one that scores under the median call.
    miss
        The chance of saying no to a call.
    false_yes
        The chance of saying yes to a window without one.
    fooled
        A further chance of that for a window that holds a look-alike.
    """

    unsure: float = 0.0
    unsure_of_faint: float = 0.0
    miss: float = 0.0
    false_yes: float = 0.0
    fooled: float = 0.0

    def __post_init__(self) -> None:
        check_shares(**asdict(self))

    def __str__(self) -> str:
        return ", ".join(f"{name} {rate:g}" for name, rate in asdict(self).items() if rate) or "perfect"

    def fill(self, world: World, sheet: pd.DataFrame, *, rng: Seed = None) -> pd.DataFrame:
        """The sheet with every label filled in."""
        rows = world.rows(sheet)
        call, luck = world.label[rows], np.random.default_rng(rng).random((4, len(rows)))
        wrong = luck[0] < np.where(call, self.miss, self.false_yes)
        if self.fooled and "look_alike" in world.windows:
            wrong |= world.windows["look_alike"].to_numpy(bool)[rows] & (luck[1] < self.fooled)
        unsure = (luck[2] < self.unsure) | (world.faint[rows] & (luck[3] < self.unsure_of_faint))
        return sheet.assign(label=np.where(unsure, "unsure", np.where(call != wrong, "yes", "no")))

    def answer(self, world: World, review: Review, *, rng: Seed = None) -> Review:
        """The review with every waiting clip answered."""
        return review.with_labels(self.fill(world, review.sheet(), rng=rng))
