"""The full network from file to scores, beside the bare Keras network on ready spectrograms.

    CALLDENSITY_DATA=... python detectors/cnn/benchmark.py

Run it on an idle machine. The weights come from a few steps of training, which is enough to time.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import soundfile
import soxr
from excerpts import RATE, data_folder
from scipy.special import expit

from calldensity.detectors import FrontEnd, Training, get, run, train
from calldensity.detectors.humpback.layers import keras

SEGMENTS, CONTEXTS, TURNS = 4, 19, 5


def briefly_trained(folder: Path, song: np.ndarray) -> Training:
    """Enough steps for the batch norms to settle, so that the scores are not all 0 or 1."""
    noise = np.random.default_rng(0).permutation(song)
    for name, samples in (("song", song), ("noise", noise)):
        soundfile.write(folder / f"{name}.wav", samples, RATE)
    labels = pd.DataFrame({"file": ["song", "noise"], "start": 0, "end": 75, "species": ["Mn", "noise"]})
    settings = {"network": "paper", "epochs": 3, "batch": 2, "learning_rate": 1e-5, "rng": 0}
    return train(labels, folder / "model", audio=folder, negatives="noise", **settings)


def main() -> None:
    song, _ = soundfile.read(data_folder() / "humpback/Cross_02_060203_071428.d20_7.wav", 750_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trained = briefly_trained(folder, song)
        long = np.tile(song, SEGMENTS)
        soundfile.write(folder / "10kHz.wav", long, RATE)
        soundfile.write(folder / "200kHz.flac", soxr.resample(long, RATE, 200_000), 200_000)

        model = trained.saved.model()
        bare = keras.Model(model.get_layer("compress").output, model.output)
        features = FrontEnd().features(song)[: CONTEXTS * 128].reshape(CONTEXTS, 128, 96, 2)
        ready = np.tile(model.get_layer("compress")(features), (SEGMENTS, 1, 1, 1))
        detector = get("humpback", weights=trained.folder)
        jobs = {
            "bare Keras, batches of 32": lambda: bare.predict(ready, 32, verbose=0),
            "10 kHz WAV to scores": lambda: run(detector, folder / "10kHz.wav"),
            "200 kHz FLAC to scores": lambda: run(detector, folder / "200kHz.flac"),
        }
        # They take turns, so that a slow spell falls on all alike. The first turn loads and traces.
        seconds = np.zeros((1 + TURNS, len(jobs), 2))
        for turn, index in np.ndindex(seconds.shape[:2]):
            began = np.array([time.perf_counter(), time.process_time()])
            list(jobs.values())[index]()
            seconds[turn, index] = [time.perf_counter(), time.process_time()] - began
        rates = len(ready) / np.median(seconds[1:], axis=0)
        for job, rate in zip(jobs, rates, strict=True):
            ratio = rate / rates[0]
            print(
                f"{job:28}{rate[0]:6.1f} contexts a second ({ratio[0]:.2f} times the bare network), ", end=""
            )
            print(f"{rate[1]:.1f} a CPU second ({ratio[1]:.2f})")

        expected = expit(bare.predict(ready[:CONTEXTS], verbose=0)[:, 0])
        scores = run(get("humpback", weights=trained.folder, window=3.84), folder / "song.wav")["score"]
        apart = abs(scores - expected).max()
        print(f"Scores of {expected.min():.3f} to {expected.max():.3f} differ by up to {apart:.1e}")

        soundfile.write(folder / "longer.wav", np.tile(long, 5), RATE)
        before = psutil.Process().memory_info().rss
        run(detector, folder / "longer.wav")
        growth = psutil.Process().memory_info().rss / before
        print(f"After five times the audio, memory is {growth:.2f} times as much")


if __name__ == "__main__":
    main()
