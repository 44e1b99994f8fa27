import numpy as np
import pandas as pd
import pytest
import soundfile

from calldensity.detectors import FrontEnd, Network, train

RATE = 10_000
TINY = {"network": Network(4, (1, 1)), "front_end": FrontEnd(mels=32)}


@pytest.fixture(scope="session")
def keras():
    pytest.importorskip("tensorflow")
    from calldensity.detectors.humpback.layers import keras

    return keras


@pytest.fixture(scope="session")
def tf(keras):
    import tensorflow

    return tensorflow


class Sea:
    """Four deployments of two 150 s recordings, with upsweeps at known times."""

    def __init__(self, root):
        self.root, self.audio, rng, rows = root, root / "audio", np.random.default_rng(0), []
        self.audio.mkdir()
        time = np.arange(RATE) / RATE
        for number, deployment in enumerate(["kona", "kauai", "wake", "pagan"] * 2):
            file = f"{deployment}_1002{10 + number}_000000.wav"
            samples = rng.normal(0, 0.003, 150 * RATE)
            for start in np.sort(rng.choice(np.arange(2, 146, 4), 12, replace=False)) + rng.random(12).round(
                2
            ):
                phase = 2 * np.pi * rng.uniform(300, 700) * (time + 0.15 * time**2)
                samples[round(start * RATE) :][:RATE] += 0.006 * (np.sin(phase) + np.sin(2 * phase) / 2)
                rows.append((file, start, start + 1, "Mn"))
            soundfile.write(self.audio / file, samples, RATE)
        self.calls = pd.DataFrame(rows, columns=["file", "start", "end", "species"])

    def train(self, out, sources=None, **options):
        sources = self.calls if sources is None else sources
        defaults = {"audio": self.audio, "audited": True, "epochs": 1, "batch": 16, "rng": 0, **TINY}
        return train(sources, out, **defaults | options)


@pytest.fixture(scope="session")
def sea(tmp_path_factory):
    return Sea(tmp_path_factory.mktemp("sea"))


@pytest.fixture(scope="session")
def model(sea, keras):
    return sea.train(sea.root / "model", epochs=8, learning_rate=0.01, validation="wake")
