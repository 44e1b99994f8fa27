"""The network's design: the front end, from samples to mel energies, and the size of the ResNet."""

from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal, sparse

from calldensity.audio.decode import Samples
from calldensity.choices import NETWORKS, Compression, check_choice, check_whole

RATE = 10_000
FFT = 1024
FRAMES = 128
SMOOTHING = 0.04
PCEN_FLOOR = 1e-6
NORM_EPSILON = 1e-4

_FRAMES_AT_ONCE = 512
_TAPER = signal.get_window("hann", FFT).astype(np.float32)


@dataclass(frozen=True)
class FrontEnd:
    """How 10 kHz audio becomes the network's input. The defaults are the paper's final choice.

    Attributes
    ----------
    compression
        Per-channel energy normalisation, which is trained with the network, or a fixed log or fifth root.
    stride
        Seconds between frames. The paper tried 0.01, 0.03 and 0.05. The network sees 128 frames at a time.
    band
        The span of the mel bank, in Hz. The paper also tried (100, 1000) and (50, 2000).
    mels
        The number of mel channels.
    """

    compression: Compression = "pcen"
    stride: float = 0.03
    band: tuple[float, float] = (0.0, 5000.0)
    mels: int = 96

    def __post_init__(self) -> None:
        check_choice("compression", self.compression, get_args(Compression))
        if not 0.002 <= self.stride <= 0.1:
            raise ValueError(f"stride must be 0.002 to 0.1 seconds, such as 0.03, not {self.stride!r}.")
        if np.shape(self.band) != (2,) or not 0 <= self.band[0] <= self.band[1] - 100 <= RATE / 2 - 100:
            raise ValueError(f"band must span 100 Hz or more within 0 to {RATE // 2} Hz, not {self.band!r}.")
        check_whole(16, 256, mels=self.mels)
        object.__setattr__(self, "band", tuple(map(float, self.band)))
        object.__setattr__(self, "stride", float(self.stride))
        object.__setattr__(self, "mels", int(self.mels))

    @property
    def hop(self) -> int:
        """Samples between frames."""
        return round(self.stride * RATE)

    @property
    def context(self) -> int:
        """The samples that the network sees at a time."""
        return (FRAMES - 1) * self.hop + FFT

    @cached_property
    def mel_bank(self) -> Samples:
        """(513, mels): triangles of height 1, equally spaced in mel."""
        low, high = np.log1p(np.array(self.band) / 700)
        centres, spacing = np.linspace(low, high, self.mels + 2, retstep=True)
        bins = np.log1p(fft.rfftfreq(FFT, 1 / RATE) / 700)
        return np.asarray(1 - np.abs(bins[:, None] - centres[1:-1]) / spacing, np.float32).clip(min=0)

    def energies(self, samples: Samples) -> Samples:
        """(frames, mels): the power in each channel, under a periodic Hann window with no padding."""
        frames = sliding_window_view(np.asarray(samples, np.float32), FFT)[:: self.hop]
        # A dense product would leave BLAS threads spinning on the cores that the network needs next.
        bank, parts = sparse.csr_array(self.mel_bank), []
        for first in range(0, len(frames), _FRAMES_AT_ONCE):
            spectra = fft.rfft(frames[first : first + _FRAMES_AT_ONCE] * _TAPER)
            parts.append((spectra.real**2 + spectra.imag**2) @ bank)
        return np.concatenate(parts)

    def features(self, samples: Samples) -> Samples:
        """(frames, mels, 2): the energies, and their running mean over all of the samples."""
        return with_running_mean(self.energies(samples))


def with_running_mean(energies: Samples, smoothing: float = SMOOTHING) -> Samples:
    """Pair each energy with the mean that PCEN divides it by.

    The smoothing is not trained and the rest of PCEN acts point by point, so windows cut from these pairs
    give exactly what PCEN over the whole segment would, gradients included.
    """
    exact = energies.astype(np.float64)
    mean, _ = signal.lfilter([smoothing], [1.0, smoothing - 1], exact, 0, zi=(1 - smoothing) * exact[:1])
    return np.stack([energies, mean], axis=-1, dtype=np.float32)


@dataclass(frozen=True)
class Network:
    """A ResNet of bottleneck blocks with a stride-1 stem. The defaults are the paper's ResNet-50.

    Attributes
    ----------
    width
        The channels of the stem, and inside the first group's blocks. Each later group doubles them.
    blocks
        The number of blocks in each group.
    """

    width: int = 64
    blocks: tuple[int, ...] = (3, 4, 6, 3)

    def __post_init__(self) -> None:
        check_whole(2, 128, width=self.width)
        if not (1 <= len(self.blocks) <= 5 and all(count in range(1, 37) for count in self.blocks)):
            raise ValueError(f"blocks must be one to five counts, each 1 to 36, not {self.blocks!r}.")
        object.__setattr__(self, "width", int(self.width))
        object.__setattr__(self, "blocks", tuple(map(int, self.blocks)))


PRESETS = {name: Network(**size) for name, size in NETWORKS.items()}
