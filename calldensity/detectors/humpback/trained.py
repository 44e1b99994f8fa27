"""Scoring with a model that was trained with this package."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.detectors.humpback.front_end import FRAMES
from calldensity.detectors.humpback.saved import Saved


class Trained:
    """Applies PCEN to the whole segment, as in training, and then cuts the contexts."""

    def __init__(self, folder: Path) -> None:
        from calldensity.detectors.humpback.layers import fold

        saved = Saved.read(folder)
        self._front_end = saved.front_end
        self._model = fold(saved.model(), saved.front_end, saved.network)

    def __call__(self, samples: Samples, batches: list[Ints]) -> Floats:
        features, logits = self._front_end.features(samples), []
        for starts in batches:
            first = np.minimum(np.rint(starts / self._front_end.hop).astype(int), len(features) - FRAMES)
            logits.append(self._model.predict_on_batch(features[first[:, None] + np.arange(FRAMES)])[:, 0])
        # In single precision the surest scores would all tie at 1.
        return np.asarray(expit(np.concatenate(logits, dtype=np.float64)))
