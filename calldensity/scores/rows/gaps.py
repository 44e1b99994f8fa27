"""Where a duty-cycled recorder slept within one file, as the times of a detector's windows show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.scores.runs import Array, run_heads

# A HARP's clock jumps a little from record to record even when it runs on.
_SHORTEST_S = 0.5


@dataclass(frozen=True)
class Gaps:
    """The file and second at which recording resumes after each gap, sorted."""

    file: Ints
    second: Floats


class GapFinder:
    """Takes rows in any order. The clock runs ahead of the file by a constant, until the next gap."""

    def __init__(self) -> None:
        self._leads: list[pd.DataFrame] = []

    def take(self, file: Array, start: Floats, time: Floats) -> None:
        rows = pd.DataFrame({"file": file, "lead": (time - start).round(3), "start": start})
        self._leads.append(rows.groupby(["file", "lead"], as_index=False).min())

    def finish(self) -> Gaps:
        if not self._leads:
            return Gaps(np.empty(0, np.int64), np.empty(0))
        rows = pd.concat(self._leads).sort_values(["file", "start"])
        file = rows["file"].to_numpy(np.int64)
        resumes = rows["lead"].diff().abs().to_numpy() >= _SHORTEST_S
        resumes[run_heads(file)] = False
        return Gaps(file[resumes], rows["start"].to_numpy()[resumes])
