import numpy as np
import pandas as pd
import pytest

from calldensity import read_scores
from calldensity.scores import window_at


@pytest.fixture(params=["cut", "complete", "gaps", "filtered", "interleaved"])
def scores(request, whole_table):
    files = [f"{site}/x_20230518_055900.wav" for site in "cab"]
    table = pd.concat(whole_table(files, 50, seed=k).assign(species=name) for k, name in enumerate("xyz"))
    table = table.sample(frac=1, random_state=1)
    if request.param == "complete":
        return read_scores(table)
    if request.param == "gaps":
        return read_scores(table[table["start"] % 21 != 6], complete=True)
    if request.param == "interleaved":
        return read_scores(table.assign(odd=table["start"] % 2 == 1))
    audio = pd.DataFrame({"file": [*files, "d/x_20230518_055900.wav"], "duration": 150})
    cut = read_scores(table[table["score"] > 0.6], recordings=audio, timezone="UTC")
    return cut.filter(hours=6) if request.param == "filtered" else cut


def streamed(scores, species=None):
    def table(stretch):
        recording, index = window_at(stretch.position)
        place = np.repeat(np.arange(len(stretch.ends) - 1), np.diff(stretch.ends))
        columns = {"block": stretch.block, "score": stretch.score}
        return pd.DataFrame({"recording": recording, "index": index, "species": place, **columns})

    return [table(stretch()) for stretch in scores.stretches(species)]


def test_stretches_hold_every_listed_row_in_whole_recordings(scores, monkeypatch):
    monkeypatch.setattr("calldensity.scores.store.BATCH_ROWS", 20)
    batches = streamed(scores, ["z", "x"])
    assert len(batches) > 1
    assert (np.diff(np.concatenate([np.unique(batch["recording"]) for batch in batches])) > 0).all()
    rows = pd.concat(batches)
    for place, name in enumerate("zx"):
        own, listed = rows[rows["species"] == place], pd.concat(scores.rows(name))
        listed = listed.sort_values(["file", "start"], ignore_index=True)
        assert own["score"].tolist() == listed["score"].tolist()
        assert own["block"].tolist() == listed["block"].tolist()
        assert (own["index"] * 3).tolist() == listed["start"].tolist()


def test_the_effort_numbers_every_window_both_ways(scores, all_windows):
    effort, windows = scores.effort(), all_windows(scores, "y")
    recording = np.repeat(effort.recording, effort.size)
    index = np.concatenate([first + np.arange(n) for first, n in zip(effort.first, effort.size, strict=True)])
    found = scores.at("y", recording, index)
    pd.testing.assert_frame_equal(found, windows[found.columns], check_dtype=False)
    assert np.array_equal(effort.block_of(recording, index), windows["block"])
    assert np.array_equal(scores.number(found["file"], found["start"]), (recording, index))
    assert effort.block_of(np.array([0, 1]), np.array([50, -1])).tolist() == [-1, -1]
    assert np.array_equal(scores.number(["none.wav", found["file"][0]], [0, 151.5]), [[-1, -1], [-1, -1]])
