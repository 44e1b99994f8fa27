import numpy as np
import pandas as pd
import pytest
import soundfile


def _whole_table(files=("a/1.wav", "a/2.wav", "b/1.wav"), windows=20, window=3.0, hop=None, seed=0):
    table = pd.DataFrame({"file": np.repeat(files, windows)})
    table["start"] = np.tile(np.arange(windows) * (hop or window), len(files))
    table["end"] = table["start"] + window
    table["score"] = np.random.default_rng(seed).random(len(table)).round(4)
    return table


def _all_windows(scores, species=None, edges=()):
    """Every window that `count` claims, as `locate` finds it."""
    species = species or scores.species[0]
    counts = scores.count(species, edges).tocoo()
    block, cell = np.repeat(counts.row, counts.data), np.repeat(counts.col, counts.data)
    rank = np.concatenate([np.arange(count) for count in counts.data])
    found = scores.locate(species, edges, block, cell, rank).assign(block=block, cell=cell)
    return found.sort_values(["file", "start"], ignore_index=True)


@pytest.fixture(scope="session")
def whole_table():
    return _whole_table


@pytest.fixture(scope="session")
def all_windows():
    return _all_windows


@pytest.fixture(scope="session")
def durations():
    return lambda seconds: pd.DataFrame({"file": list(seconds), "duration": list(seconds.values())})


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.fixture
def audio(tmp_path):
    def audio(name, seconds, comment=None):
        path = tmp_path / "audio" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with soundfile.SoundFile(path, "w", 1000, 1) as sound:
            if comment:
                sound.comment = comment
            sound.write(np.zeros(round(seconds * 1000)))
        return tmp_path / "audio"

    return audio


@pytest.fixture
def on_disk(monkeypatch):
    """Call it to send even small tables down the out-of-core path."""

    def shrink():
        monkeypatch.setattr("calldensity.scores.store.BATCH_ROWS", 170)
        monkeypatch.setattr("calldensity.scores.store.MEMORY_ROWS", 0)
        monkeypatch.setattr("calldensity.tables.text.PIECE_BYTES", 5000)

    return shrink
