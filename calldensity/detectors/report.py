"""A finished run."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

MOST_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Run:
    """The folder that `detect` wrote. Give ``folder`` to `read_scores`."""

    folder: Path
    newly_scored: int

    def recordings(self) -> pd.DataFrame:
        """A row a recording: ``file``, ``duration`` and ``unscored`` (seconds), ``status``, ``error``."""
        return pd.read_parquet(self.folder / "recordings.parquet")

    def scores(self) -> pd.DataFrame:
        """Every window's scores, in memory."""
        return self._read("scores")

    def events(self) -> pd.DataFrame:
        """A row an event: ``file``, ``start``, ``end``, ``low`` and ``high`` (Hz), ``score``, ``time``."""
        return self._read("events")

    def _read(self, name: str) -> pd.DataFrame:
        rows = pd.read_parquet(self.folder / name)
        return rows.sort_values(["file", "start"], kind="stable", ignore_index=True)

    def __repr__(self) -> str:
        recordings = self.recordings()
        scored = recordings[recordings["status"] == "scored"]
        errors = recordings["error"].dropna().tolist()
        hours = (scored["duration"] - scored["unscored"]).sum() / 3600
        lines = [
            f"Scored {len(scored):,} of {len(recordings):,} recordings ({hours:,.2f} h) in {self.folder}"
        ]
        if earlier := len(scored) - self.newly_scored:
            lines.append(f"Already done before this run: {earlier:,}.")
        if unscored := scored["unscored"].sum():
            lines.append(f"{unscored:,.1f} s, in remainders too short to score, is left out of the effort.")
        if errors:
            lines.append(f"{len(errors):,} left out of the effort (all are listed in recordings.parquet):")
            lines += [f"  {error}" for error in errors[:MOST_SHOWN]]
        return "\n".join(lines)
