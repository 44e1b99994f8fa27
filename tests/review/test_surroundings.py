import gc
import weakref
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity.arrays import places
from calldensity.review import surroundings
from calldensity.review.surroundings import Detections
from calldensity.scores import position_of


def survey(layout, hop=3):
    rng, files = np.random.default_rng(1), [f"{site}/x_20230518_055700.wav" for site in "cabdefghijk"]
    table = pd.MultiIndex.from_product(
        [files, np.arange(150) * hop, list("xyz")], names=["file", "start", "species"]
    ).to_frame(index=False)
    bout = (rng.random(len(table) // 15) < 0.05).repeat(15)
    table = table.assign(end=table["start"] + 3, score=rng.normal(size=len(table)) + 2 * bout)
    if layout == "complete":
        return cd.read_scores(table)
    if layout == "gaps":
        return cd.read_scores(table[table["start"] % 21 != 6], complete=True)
    if layout == "interleaved":
        return cd.read_scores(table.assign(odd=table["start"] % 2 == 1))
    audio = pd.DataFrame({"file": [*files, "l/x_20230518_055700.wav"], "duration": 149 * hop + 3})
    listed = table[table["score"] > (0 if layout == "faint" else 2.3)]
    cut = cd.read_scores(listed, recordings=audio, timezone="UTC", hop=hop, without_results="silent")
    return cut.filter(hours=6) if layout == "filtered" else cut


@pytest.mark.parametrize("hop", [3, 1.5])
@pytest.mark.parametrize("layout", ["complete", "gaps", "interleaved", "cut", "faint", "filtered"])
def test_counting_by_zone_agrees_with_asking_each_window(layout, hop, monkeypatch):
    monkeypatch.setattr("calldensity.scores.store.BATCH_ROWS", 50)
    scores = survey(layout, hop)
    detections, effort = Detections(scores, ["z", "x"]), scores.effort()
    recording = effort.recording.repeat(effort.size)
    index = effort.first.repeat(effort.size) + places(effort.size)
    for name, kinds in detections.surroundings(pd.DataFrame(columns=["species"])).kinds.items():
        windows = scores.at(name, recording, index)
        kind = detections.kind(name, position_of(recording, index), windows["score"].to_numpy())
        expected = Counter(zip(windows["block"][kind > 0], kind[kind > 0], strict=True))
        assert sorted(zip(*kinds, strict=True)) == sorted((*key, n) for key, n in expected.items())
        assert len(set(kind % 15 // 3)) == 5


def test_rounds_count_the_context_once_and_let_the_scores_go(monkeypatch):
    counted, count = [], surroundings._Count
    monkeypatch.setattr(surroundings, "_Count", lambda *given: counted.append(1) or count(*given))
    scores = survey("cut")
    review = cd.draw_top(cd.draw(scores, 20, species="all", rng=1), 1)
    assert review.surroundings is not None
    assert len(counted) == 1
    kept = weakref.ref(scores)
    del scores, review
    gc.collect()
    assert kept() is None
