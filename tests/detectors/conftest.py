import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="session")
def song():
    """Makes white noise at 10 kHz with one-second upsweeps, at a given SNR within 150-1800 Hz."""

    def make(starts, snr_db=10.0, *, seconds=75, seed=0, pitch=None):
        rng = np.random.default_rng(seed)
        samples = rng.standard_normal(round(seconds * 10_000))
        time = np.arange(10_000) / 10_000
        for start, snr in zip(starts, np.broadcast_to(snr_db, len(starts)), strict=True):
            phase = 2 * np.pi * (pitch or rng.uniform(200, 500)) * (time + 0.15 * time**2)
            unit = sum(np.sin(harmonic * phase) / harmonic for harmonic in (1, 2, 3))
            first = round(start * 10_000)
            samples[first : first + 10_000] += unit / unit.std() * np.sqrt(0.33 * 10 ** (snr / 10))
        return (0.01 * samples).astype(np.float32)

    return make


@pytest.fixture
def archive(tmp_path):
    """Makes a folder of 100 Hz recordings whose samples tell the file and the second that they are from."""

    def make(seconds, *, suffix="wav"):
        folder = tmp_path / "audio"
        folder.mkdir(exist_ok=True)
        for number, length in enumerate(seconds):
            samples = (1000 * number + np.arange(round(100 * length)) // 100).astype(np.int16)
            soundfile.write(folder / f"{number:02}.{suffix}", samples, 100)
        return folder

    return make
