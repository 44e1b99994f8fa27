"""Notes on what reading left out or assumed, which speak only of the recordings that a filter keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from calldensity.scores.paths import short_name

_NAMED = 5


@dataclass(frozen=True)
class Note:
    """A sentence about some recordings, which index `about`.

    It may hold their `{count}` and that of `{all}`; of their values, the `{sum}`, the `{first}` or `{some}`.
    """

    words: str
    about: "pd.Series[Any]"


def worded(notes: Sequence[str | Note], analysed: "pd.Index[str]", left_out: pd.DataFrame) -> Iterator[str]:
    for status, files in left_out.groupby("status")["file"] if len(left_out) else ():
        several = len(files) > 1
        yield (
            f"{len(files):,} recording{'s were' if several else ' was'} left out as {status} "
            f"({'such as ' * several}{short_name(files.iloc[0])})."
        )
    kept = [*analysed.tolist(), *left_out["file"].tolist()]
    for note in notes:
        if isinstance(note, str):
            yield note
        elif len(own := note.about[note.about.index.astype(object).isin(kept)]):  # quicker than Arrow's
            values = list(map(str, own.unique()[: _NAMED + 1]))
            yield note.words.format(
                count=f"{len(own):,}",
                all=f"{len(analysed):,}",
                sum=f"{own.sum():,}" if pd.api.types.is_numeric_dtype(own) else "",
                first=values[0],
                some="; ".join(values[:_NAMED]) + "; and more" * (len(values) > _NAMED),
            )
