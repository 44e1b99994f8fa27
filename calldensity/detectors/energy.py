"""Band-limited energy, the baseline of Allen et al. 2021."""

from typing import get_args

import numpy as np
from scipy.signal import butter, sosfilt

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.choices import Pooling, check_choice, check_whole
from calldensity.detectors.plugins import SEGMENT_S, Spec, pool_frames

FRAME_HOP_S = 0.1


class Energy:
    """The mean square of the loudest 0.2 s frame, after a Butterworth band-pass filter.

    The score depends on the recorder's gain, so it ranks windows within one recorder only.

    Parameters
    ----------
    band
        The filter's -3 dB points, in Hz.
    order
        As SciPy counts it: the filter has twice as many poles.
    rate
        The sample rate to work at. Raise it for a band above 5 kHz.
    pooling
        How the frames of a window are combined.
    window, hop
        Seconds. The hop defaults to the window.
    species
        The name that the scores carry.
    """

    def __init__(
        self,
        *,
        band: tuple[float, float] = (150, 1800),
        order: int = 8,
        rate: int = 10_000,
        pooling: Pooling = "max",
        window: float = SEGMENT_S,
        hop: float | None = None,
        species: str = "humpback",
    ) -> None:
        check_choice("pooling", pooling, get_args(Pooling))
        check_whole(1, 16, order=order)
        if np.shape(band) != (2,) or not 0 < band[0] < band[1] < rate / 2:
            raise ValueError(
                f"band must be (low, high) between 0 and {rate / 2:g} Hz, not {band!r}. "
                "For a higher band, raise the rate."
            )
        low, high = map(float, band)
        self.spec = Spec(
            name="energy",
            rate=rate,
            window=window,
            hop=window if hop is None else hop,
            species=(species,),
            band=(low, high),
            shortest=2 * FRAME_HOP_S,
            settings={"order": int(order), "pooling": pooling},
        )
        self.pooling = pooling
        self.sections = butter(order, (low, high), "bandpass", fs=rate, output="sos")
        self.frame_hop = max(1, self.spec.samples(2 * FRAME_HOP_S) // 2)

    def frames(self, samples: Samples) -> Floats:
        """The mean square of each frame. Frames overlap by half."""
        # Starting from the first sample's level keeps a DC offset from ringing the filter.
        filtered = sosfilt(self.sections, samples - samples[0])
        halves = filtered[: len(filtered) // self.frame_hop * self.frame_hop].reshape(-1, self.frame_hop)
        energy: Floats = np.einsum("ij,ij->i", halves, halves)
        return (energy[:-1] + energy[1:]) / (2 * self.frame_hop)

    def score(self, samples: Samples, windows: Ints) -> Floats:
        hop = self.frame_hop
        return pool_frames(self.frames(samples), windows, frame=2 * hop, hop=hop, pooling=self.pooling)
