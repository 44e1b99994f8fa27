"""Google's released humpback_whale model, a TensorFlow SavedModel."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.detectors.humpback.front_end import RATE, FrontEnd

HANDLE = "google/humpback-whale/tensorFlow2/humpback-whale/1"
GRAPH = "saved_model.pb"
HOW_TO_GET = (
    "Download and unpack the TensorFlow 2 model at https://www.kaggle.com/models/google/humpback-whale, and "
    "give its folder as weights= (--weights on the command line). Or make your own with `calldensity train`."
)
# It has 64 mel channels and its own PCEN, but the timing and band of the paper's front end.
TIMING = FrontEnd()


def download() -> Path:
    """The model's folder in kagglehub's cache, fetched the first time."""
    try:
        import kagglehub
    except ImportError:
        raise ImportError(
            f"Fetching Google's weights needs kagglehub: pip install 'calldensity[cnn]'. {HOW_TO_GET}"
        ) from None
    try:
        return Path(kagglehub.model_download(HANDLE))
    except Exception as error:  # kagglehub's own errors share no narrower base
        raise OSError(
            f"Google's weights could not be fetched from Kaggle ({type(error).__name__}). {HOW_TO_GET}"
        ) from error


def digest(folder: Path) -> str:
    total = hashlib.sha256()
    for path in [folder / GRAPH, *sorted(folder.glob("variables/variables.*"))]:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


class Released:
    """Scores through the model's `score` entry, which applies PCEN to each context on its own."""

    def __init__(self, folder: Path) -> None:
        from calldensity.detectors.humpback.framework import tensorflow

        tf = self._tf = tensorflow()
        try:
            self._model = tf.saved_model.load(str(folder))
            facts = self._model.signatures["metadata"]()
            self._score = self._model.signatures["score"]
            found = int(facts["input_sample_rate"]), int(facts["context_width_samples"])
            classes = len(facts["class_names"].numpy())
        except (OSError, KeyError, ValueError, RuntimeError, tf.errors.OpError) as error:
            raise ValueError(
                f"{folder} is damaged, or is not Google's humpback_whale model ({type(error).__name__}: "
                f"{error}). {HOW_TO_GET}"
            ) from error
        if (*found, classes) != (RATE, TIMING.context, 1):
            raise ValueError(
                f"{folder} is another model: it scores {classes} classes in {found[1]:,} samples at "
                f"{found[0]:,} Hz. {HOW_TO_GET}"
            )

    def __call__(self, samples: Samples, batches: list[Ints]) -> Floats:
        # The model would round a hop down to a multiple of 300 samples, so it gets contexts ready cut.
        step = self._tf.constant(TIMING.context, "int64")
        scores: list[Any] = []
        for starts in batches:
            contexts = np.stack([samples[start : start + TIMING.context] for start in starts])
            answer = self._score(waveform=contexts[:, :, None], context_step_samples=step)
            scores.append(answer["scores"].numpy()[:, 0, 0])
        return np.concatenate(scores, dtype=np.float64)
