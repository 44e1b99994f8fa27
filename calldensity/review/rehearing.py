"""Who has heard each clip, and which clips most need another listener."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from calldensity.arrays import Bools
from calldensity.review.labels import ADOPTED, History
from calldensity.scores import group_blocks

# The share of the windows that is heard twice whatever was said, and how many measure the listeners well.
_SHARE, _ENOUGH = 0.2, 300
_MOST_HEARINGS = 3


class Hearings:
    """For each clip, the listeners that it was `heard_by`, and the `tally` of their yeses, noes and unsures.

    An adopted label is no hearing. It leaves a clip `answered`, unless that is one of the random sample.
    """

    def __init__(self, clips: pd.DataFrame, blocks: pd.DataFrame, by: Sequence[str]) -> None:
        sites = "site" in blocks and blocks["site"].notna().all()
        place = group_blocks(blocks, ("site",) if sites else by).codes[clips["block"].to_numpy()]
        self._pair = clips.groupby([clips["species"], place]).ngroup().to_numpy()
        windows = list(map("{}\0{:.4f}".format, clips["file"].tolist(), clips["start"].tolist()))
        share = min(_SHARE, _ENOUGH / max(len(set(windows)), 1))
        # A checksum is linear in its text, so a multiplication mixes it.
        lots = [zlib.crc32(window.encode(errors="replace")) * 0x9E3779B1 % 2**32 for window in windows]
        self._by_lot, self._random = np.array(lots) < share * 2**32, clips["random"].to_numpy()
        self._rows = {clip: row for row, clip in enumerate(clips["clip"].tolist())}
        self.tally, self.answered = np.zeros((3, len(clips)), np.int16), np.zeros(len(clips), bool)
        self.heard_by: dict[str, Bools] = defaultdict(lambda: np.zeros(len(clips), bool))

    def take_in(self, history: History, clips: Iterable[str]) -> None:
        """Note the answers that now stand on these clips."""
        for clip in self._rows.keys() & set(clips):
            row, standing = self._rows[clip], history.standing(clip)
            said = {name: answer.label for name, answer in standing.items() if not name.startswith(ADOPTED)}
            self.tally[:, row] = [list(said.values()).count(label) for label in ("yes", "no", "unsure")]
            self.answered[row] = bool(said) or not self._random[row]
            for name in ("", *said):  # an unsigned answer may have been signed since
                self.heard_by[name][row] = name in said

    def asks(self, listener: str) -> Bools:
        """The clips that are unsure or disputed, are the only yes at their place, or fall to the lot.

        A place is a site, or a group of the columns `by`. The lot follows from the window alone, so every
        program draws the same.
        """
        (yes, no, _), hearings = self.tally, self.tally.sum(axis=0)
        only_yes = (yes > no) & (np.bincount(self._pair, yes > no) == 1)[self._pair]
        wanted = (yes == no) | (yes + no == 1) & (self._by_lot | only_yes)
        return np.asarray(wanted & (hearings > 0) & (hearings < _MOST_HEARINGS) & ~self.heard_by[listener])
