"""Published data sets, arranged for the notebooks."""

from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.annotations import overlaps
from calldensity.simulations import powdermill


def forest_schedule(results: Path) -> pd.DataFrame:
    """The recordings that are assumed to lie behind the forest results: a minute in every five."""
    files = pd.read_csv(results)["filepath"].drop_duplicates()
    heard = files.str.extract(r"(?P<folder>.*)\\(?P<stamp>\w+)\.WAV")
    # A recorder sometimes wakes a second late.
    heard["slot"] = pd.to_datetime(heard["stamp"], format="%Y%m%d_%H%M%S").dt.floor("5min")
    quiet = [
        f"{folder}\\{slot:%Y%m%d_%H%M%S}.WAV"
        for folder, slots in heard.groupby("folder")["slot"]
        for slot in pd.date_range(slots.min(), slots.max(), freq="5min").difference(slots)
    ]
    return pd.DataFrame({"file": [*files, *quiet], "duration": 60})


def dawn_chorus(annotations: Path, species: str) -> pd.DataFrame:
    """Powdermill's calls under synthetic scores, with the `hours` from a morning's first file to each."""
    windows = powdermill(annotations).world(species, rng=1).windows
    segment = windows["file"].str.extract(r"Segment_(\d+)", expand=False).astype(int)
    return windows.assign(species=species, hours=(segment - 1) * 5 / 60)


def song_windows(folder: Path, seconds: float) -> pd.DataFrame:
    """Every whole window of the HARP clips, and whether an annotated unit of song lies in it."""
    files = pd.read_csv(folder / "files.csv")
    starts = [seconds * np.arange(duration // seconds) for duration in files["duration_s"]]
    windows = files[["file"]].assign(start=starts).explode("start").dropna().astype({"start": float})
    windows = windows.assign(end=windows["start"] + seconds, site=windows["file"].str.split("/").str[0])
    calls = pd.read_csv(folder / "annotations.csv").rename(columns={"begin_s": "start", "end_s": "end"})
    return windows.assign(label=overlaps(windows, calls[calls["label"] == "Mn"]))
