"""Second hearings: the clips that most need another listener, kept up to date answer by answer."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from calldensity.review.labels import ADOPTED, Answer, verdict
from calldensity.scores import group_blocks

# The share of the windows that is heard twice whatever was said, and how many measure the listeners well.
_SHARE, _ENOUGH = 0.2, 300
_MOST_HEARINGS = 3


class Rehearing:
    """Asks for a clip again if it is unsure or disputed, is the only yes at its place, or falls to the lot.

    A place is a site, or a group of the columns `by`. The lot follows from the window alone, so every
    program draws the same.
    """

    def __init__(self, clips: pd.DataFrame, blocks: pd.DataFrame, by: Sequence[str]) -> None:
        sites = "site" in blocks and blocks["site"].notna().all()
        place = group_blocks(blocks, ("site",) if sites else by).codes[clips["block"].to_numpy()]
        ids = clips["clip"].tolist()
        windows = list(map("{}\0{:.4f}".format, clips["file"].tolist(), clips["start"].tolist()))
        share = min(_SHARE, _ENOUGH / max(len(set(windows)), 1))
        # A checksum is linear in its text, so a multiplication mixes it.
        lots = (zlib.crc32(window.encode(errors="replace")) * 0x9E3779B1 % 2**32 for window in windows)
        self._by_lot = {clip for clip, lot in zip(ids, lots, strict=True) if lot < share * 2**32}
        pairs = zip(clips["species"].tolist(), place.tolist(), strict=True)
        self._pair = dict(zip(ids, pairs, strict=True))
        self._heard: dict[str, dict[str, Answer]] = {}
        self._yes: dict[tuple[str, int], set[str]] = defaultdict(set)

    def take_in(self, clip: str, standing: Mapping[str, Answer]) -> Iterable[str]:
        """Note the answers that now stand on a clip. Returns the clips whose need may have changed."""
        heard = {name: answer for name, answer in standing.items() if not name.startswith(ADOPTED)}
        if not heard or clip not in self._pair:
            return ()
        self._heard[clip], yes = heard, self._yes[self._pair[clip]]
        (yes.add if verdict(heard) == "yes" else yes.discard)(clip)
        return {clip, *yes} if len(yes) <= 2 else (clip,)

    def asks(self, clip: str, listener: str) -> bool:
        heard = self._heard.get(clip)
        if heard is None or listener in heard or len(heard) >= _MOST_HEARINGS:
            return False
        if verdict(heard) == "unsure":
            return True
        once = sum(answer.label != "unsure" for answer in heard.values()) == 1
        return once and (clip in self._by_lot or self._yes[self._pair[clip]] == {clip})
