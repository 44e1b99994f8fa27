"""Excerpts of equal length from the HARP clips, one for each annotation.

The clips' lengths give their class away, and so would PCEN's start-up if long clips were used whole. Most
"Other" clips also hold the click where two of the recorder's 75 s records meet.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from calldensity.detectors import FrontEnd

RATE = 10_000
LENGTH = FrontEnd().context
SECONDS = LENGTH / RATE
MARGIN = 2 * RATE
RECORD_S = 75
FOLDS = 5


def data_folder() -> Path:
    if "CALLDENSITY_DATA" not in os.environ:
        raise SystemExit("Set CALLDENSITY_DATA to the folder that holds harp-clips/.")
    return Path(os.environ["CALLDENSITY_DATA"])


def annotations() -> pd.DataFrame:
    """A row for each annotation, with the first sample of its excerpt and its deployment's fold."""
    folder = data_folder() / "harp-clips"
    rows = pd.read_csv(folder / "annotations.csv").merge(
        pd.read_csv(folder / "files.csv").drop(columns="label")
    )
    centred = (rows["begin_s"] + rows["end_s"]) / 2 * RATE - LENGTH / 2
    rows["first"] = centred.clip(0, (rows["duration_s"] * RATE).round() - LENGTH).astype(int)
    rows["call"] = rows["label"] == "Mn"
    rows["seam_s"] = RECORD_S - (rows["source_offset_s"] + rows["first"] / RATE) % RECORD_S
    rows["seam"] = rows["seam_s"] < SECONDS
    # Dealing out the deployments from the most song to the least gives every fold both classes.
    ranked = rows.groupby("deployment")["call"].sum().sort_values(ascending=False, kind="stable").index
    there_and_back = [*range(FOLDS), *reversed(range(FOLDS))]
    rows["fold"] = rows["deployment"].map(
        {name: there_and_back[at % (2 * FOLDS)] for at, name in enumerate(ranked)}
    )
    rows["name"] = [f"{fold}/{at:04}.wav" for at, fold in enumerate(rows["fold"])]
    return rows


def cut(rows: pd.DataFrame) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each annotation's excerpt, and its clip's *margins*: the unannotated 2 s at either end, joined."""
    clips = {file: soundfile.read(data_folder() / "harp-clips" / file)[0] for file in rows["file"].unique()}
    fade = np.linspace(0, np.pi / 2, 2 * MARGIN - LENGTH)
    margins = {}
    for file, clip in clips.items():
        before, after = clip[:MARGIN], clip[-MARGIN:]
        join = before[-len(fade) :] * np.cos(fade) + after[: len(fade)] * np.sin(fade)
        margins[file] = np.concatenate([before[: -len(fade)], join, after[len(fade) :]])
    excerpts = [clips[row.file][row.first :][:LENGTH] for row in rows.itertuples()]
    return excerpts, [margins[file] for file in rows["file"]]
