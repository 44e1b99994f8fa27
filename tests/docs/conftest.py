"""The files that the manual's examples name."""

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

    scores = cd.read_scores(root / "scores.csv", recordings=root / "audio")
    cd.draw(scores, 200, by="site", rng=1).save(root / "owl")
    listen(root / "owl")
    return root
