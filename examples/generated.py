"""Generated data for the notebooks, and a stand-in for the person who would listen."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import calldensity as cd

OWL_SITES = {"creek": 0.12, "old growth": 0.2, "clearcut": 0.02, "roadside": 0.0}


def answered(review: cd.Review, truth: pd.DataFrame) -> cd.Review:
    """The review with its sheet filled in from a table of `file`, `start` and `label`."""
    return review.with_labels(review.sheet().drop(columns="label").merge(truth[["file", "start", "label"]]))


def birdnet_survey(folder: Path, nights: int = 28) -> pd.DataFrame:
    """Write BirdNET's results for a minute in each hour of the night, and a table of the recordings.

    Owls call most near midnight. Traffic raises the scores at the roadside, where there are none.
    """
    rng, truth = np.random.default_rng(0), []
    times = pd.date_range("2024-04-01", periods=24 * nights, freq="h")
    for site, density in OWL_SITES.items():
        (folder / "results" / site).mkdir(parents=True)
        for time in times[times.hour.isin([20, 21, 22, 23, 0, 1, 2, 3, 4])]:
            name, start = f"{site}/S4A_{time:%Y%m%d_%H%M%S}", np.arange(0.0, 60, 3)
            label = rng.random(len(start)) < density * np.cos(time.hour * np.pi / 12) ** 2 * 1.5
            logit = rng.normal(np.where(label, 0.3, -3.0 if site == "roadside" else -4.5), 1.3)
            rows = pd.DataFrame(
                {
                    "Start (s)": start,
                    "End (s)": start + 3,
                    "Scientific name": "Strix varia",
                    "Common name": "Barred Owl",
                    "Confidence": (1 / (1 + np.exp(-logit))).round(4),
                    "File": f"{name}.wav",
                }
            )
            rows[rows["Confidence"] >= 0.1].to_csv(
                folder / f"results/{name}.BirdNET.results.csv", index=False
            )
            truth.append(pd.DataFrame({"site": site, "file": f"{name}.wav", "start": start, "label": label}))
    windows = pd.concat(truth, ignore_index=True)
    windows[["file"]].drop_duplicates().assign(duration=60).to_csv(folder / "recordings.csv", index=False)
    return windows


def frog_recordings(folder: Path, rate: int = 8000) -> pd.DataFrame:
    """Write ten minutes of audio from each of three ponds, in which a frog peeps at 2.8 kHz."""
    rng, truth = np.random.default_rng(0), []
    time = np.arange(2 * rate) / rate
    peep = np.sin(2 * np.pi * 2800 * time) * np.exp(-(((time - 1) / 0.08) ** 2))
    for pond, density in {"east": 0.4, "north": 0.15, "west": 0.03}.items():
        (folder / pond).mkdir(parents=True)
        for number in range(10):
            label, file = rng.random(30) < density, f"{pond}/{number:02}.wav"
            calls = np.outer(label * rng.lognormal(-0.7, 0.6, 30), peep).ravel()
            soundfile.write(folder / file, 0.05 * (calls + rng.standard_normal(len(calls))), rate)
            truth.append(
                pd.DataFrame({"site": pond, "file": file, "start": 2.0 * np.arange(30), "label": label})
            )
    return pd.concat(truth, ignore_index=True)
