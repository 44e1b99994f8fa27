"""What a record needs of the scores: scientific names, coordinates and each window's time."""

import numpy as np
import pandas as pd

import calldensity as cd

FILE = "bog/S4_20230501_045900.wav"


def listed():
    rows = {"file": FILE, "start": [3, 7200], "end": [6, 7203], "species": ["Owl", "Engine"], "score": 0.9}
    table = pd.DataFrame(rows).assign(scientific_name=["Strix varia", "Engine"])
    recordings = pd.DataFrame({"file": [FILE], "duration": 3 * 3600})
    options = {"window": 3, "hop": 3, "timezone": "UTC-7", "place": (54.65, -124.4)}
    return cd.read_scores(table, recordings=recordings, **options)


def times(scores, species, file, start):
    found = scores.find(species, [file] * len(start), start)
    return scores.time_of(found["block"].to_numpy(), found["start"].to_numpy()).dt.strftime("%T%z").tolist()


def test_names_and_coordinates_are_kept():
    assert listed().scientific == {"Owl": "Strix varia"}
    assert listed().blocks[["latitude", "longitude"]].drop_duplicates().to_numpy().tolist() == [
        [54.65, -124.4]
    ]


def test_a_windows_time_outlasts_hours_and_filters():
    assert times(listed(), "Owl", FILE, [3, 7200]) == ["04:59:03-0700", "06:59:00-0700"]
    assert times(listed().filter(hours=6), "Owl", FILE, [7200]) == ["06:59:00-0700"]


def test_a_windows_time_follows_a_duty_cycle():
    start = 75.0 * np.arange(6)
    time = pd.Timestamp("2023-01-01 00:10", tz="UTC") + pd.to_timedelta(start + 600 * (start // 150), "s")
    table = pd.DataFrame({"file": "a.x.wav", "start": start, "end": start + 75, "time": time, "score": start})
    assert times(cd.read_scores(table), "target", "a.x.wav", start) == time.strftime("%T%z").tolist()
