"""A detector plug-in to copy: how far a window's strongest frequency stands above the rest.

pip install ./template
calldensity detect audio/ --detector tonality --out scores/
"""

import numpy as np
from scipy.signal import welch

from calldensity.detectors import Detector, from_function

RATE = 8000


def peak_over_median(samples: np.ndarray, low: float, high: float) -> float:
    """Score one window, in dB. The score must be finite, even for silence."""
    frequencies, power = welch(samples, RATE, nperseg=512)
    power = power[(frequencies >= low) & (frequencies <= high)] + 1e-30
    return float(10 * np.log10(power.max() / np.median(power)))


def tonality(
    *,
    band: tuple[float, float] = (150, 1800),
    window: float = 3.0,
    hop: float | None = None,
    species: str = "tone",
) -> Detector:
    """The entry point. Its keywords are the options of `get` and of the command line."""
    return from_function(
        peak_over_median,
        name="tonality",
        rate=RATE,
        window=window,
        hop=hop,
        species=species,
        band=band,
        low=band[0],
        high=band[1],
    )
