"""The files that the manual's examples name."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import soundfile

import calldensity as cd

SITES = ["bog", "creek", "forest", "meadow", "quarry", "ridge"]
RATE = 4000


def write_recording(path, seconds, rng, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, rng.normal(0, 0.01, seconds * rate), rate)


def write_field_files(root, birdnet, header):
    """A deployment sheet with its results, and the exports of other tools."""
    rng, times = np.random.default_rng(2), pd.date_range("2023-05-01", periods=6 * 96, freq="15min")
    names = times[times.hour.isin(range(4, 9))].strftime("S4_%Y%m%d_%H%M%S.wav")
    files = rng.permutation([f"{site}/{name}" for site in SITES[:2] for name in names])[:100]
    start = rng.integers(20, size=100) * 3
    dawn = (
        birdnet[:1]
        .take([0] * 100)
        .assign(file=files, start=start, end=start + 3, score=rng.uniform(0.1, 1, 100))
    )
    dawn.to_csv(root / "dawn-results.csv", index=False, header=header)
    days = {"first day": "2023-05-01", "last day": "2023-05-06", "schedule": "1 minute in 15, 04:00 to 09:00"}
    pd.DataFrame({"site": SITES[:2], **days}).to_csv(root / "deployments.csv", index=False)

    report = pd.DataFrame({"location": SITES, "recording_date_time": "2023-06-01 05:00:00"})
    report.to_csv(root / "recording_report.csv", index=False)
    found = {"species_code": "OVEN", "confidence": 0.8, "detection_time": 6, "version": "Hawkears v1.0.8"}
    report.assign(recording_length=180, **found).to_csv(root / "ai_report.csv", index=False)
    chirpity = birdnet.set_axis(header, axis="columns").drop(columns=["End (s)", "Scientific name"])
    ends = {"Detection start": "2023-05-15 12:00:00.000", "Detection end": "2023-05-15 12:00:03.000"}
    chirpity.assign(**ends).to_csv(root / "chirpity.csv", index=False)
    whistles = pd.DataFrame({"UID": [1], "UTC": "2023-01-01 00:01:02.500", "startSample": 0, "amplitude": 90})
    with closing(sqlite3.connect(root / "survey.sqlite3")) as database:
        whistles.to_sql("Whistles", database)


@pytest.fixture(scope="session")
def listen():
    """Answers a saved review as a listener would: high scores are mostly calls."""

    def answer(folder):
        review = cd.load_review(folder)
        clips = review.clips()
        rank = clips["score"].rank(pct=True).fillna(0)
        clips["label"] = np.random.default_rng(0).random(len(clips)) < rank**3
        review.with_labels(clips[clips["clip"].isin(review.sheet()["clip"])]).save(folder)

    return answer


@pytest.fixture(scope="session")
def project(tmp_path_factory, listen, make_spring):
    root, rng = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    files = [f"{site}/202305{day}_120000.WAV" for site in SITES for day in (15, 22, 29)]
    for file in files:
        write_recording(root / "audio" / file, 90, rng)
    for folder in ("hydrophone", "one-day"):
        write_recording(root / folder / "kona/20230101_000000.wav", 225, rng)

    (root / "song-tables").mkdir()
    for site in ("north", "south"):
        write_recording(root / f"kona/{site}/{site}_230101_000000.wav", 240, rng, rate=10_000)
        selection = "Selection\tBegin Time (s)\tEnd Time (s)\n1\t20.5\t21.5\n"
        (root / f"song-tables/{site}_230101_000000.Table.1.selections.txt").write_text(selection)

    table = pd.MultiIndex.from_product([files, range(0, 90, 3)], names=["file", "start"]).to_frame(
        index=False
    )
    called = rng.random(len(table)) < 0.25
    table["end"], table["score"] = (
        table["start"] + 3,
        (1 / (1 + np.exp(-rng.normal(3 * called - 3)))).round(4),
    )
    table["site"] = table["file"].str.split("/").str[0]
    table.to_csv(root / "scores.csv", index=False)
    table.assign(label=called).to_csv(root / "audit.csv", index=False)
    table.assign(label=called).nlargest(100, "score").to_csv(root / "validations.csv", index=False)
    table.assign(score=np.random.default_rng(1).normal(4 * called)).to_csv(root / "rescored.csv", index=False)
    sites = {
        "site": SITES,
        "treatment": ["burned", "control"] * 3,
        "elevation": rng.normal(1800, 200, 6).round(),
    }
    pd.DataFrame(sites).to_csv(root / "sites.csv", index=False)
    places = {"site": SITES, "latitude": 51.4 + np.arange(6) / 50, "longitude": -0.3}
    pd.DataFrame(places).to_csv(root / "places.csv", index=False)

    for folder in ("birdnet-results", "raven-tables"):
        (root / folder).mkdir()
    birdnet = table[table["score"] > 0.1].assign(scientific="Strix varia", common="Barred Owl")
    birdnet = birdnet[["start", "end", "scientific", "common", "score", "file"]]
    header = ["Start (s)", "End (s)", "Scientific name", "Common name", "Confidence", "File"]
    birdnet.to_csv(root / "birdnet-results/BirdNET_CombinedTable.csv", index=False, header=header)
    calls = table[called].assign(start=table["start"] + 1, end=table["start"] + 2, species="BADO")
    calls[["file", "start", "end", "species"]].to_csv(root / "raven-tables/calls.csv", index=False)

    spring = make_spring()
    results = spring.table.assign(end=spring.table["start"] + 3, scientific=spring.table["species"] + "us")
    (root / "spring-results").mkdir()
    results = results[["start", "end", "scientific", "species", "score", "file"]]
    results.to_csv(root / "spring-results/BirdNET_CombinedTable.csv", index=False, header=header)
    spring.recordings.to_csv(root / "spring-recordings.csv", index=False)

    write_field_files(root, birdnet, header)

    scores = cd.read_scores(root / "scores.csv", recordings=root / "audio")
    cd.draw(scores, 200, by="site", rng=1).save(root / "owl")
    listen(root / "owl")
    return root
