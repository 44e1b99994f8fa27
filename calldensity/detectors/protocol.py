"""What the runner asks of a detector, and how one that scores frames pools them into windows."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.choices import Pooling

SEGMENT_S = 75.0
LONGEST_WINDOW_S = 3600.0
EVENT_COLUMNS = ("start", "end", "low", "high", "score")


@dataclass(frozen=True)
class Spec:
    """The audio that a detector wants, and everything that decides its scores.

    Attributes
    ----------
    name
        The detector's name, recorded with its scores.
    rate
        The sample rate in Hz. Recordings are resampled to it.
    window, hop
        The seconds that one score describes, and from one window to the next.
    species
        One name for each score of a window.
    band
        The frequencies that the detector needs, in Hz. Audio that does not reach them is refused.
    shortest
        The shortest remainder, in seconds, that it can score. By default it gets whole windows only.
    settings
        Whatever else changes the scores, as JSON values. A run resumes only with the same settings.
    scientific
        A scientific name for each species, or "", by which the scores can be asked for too.
    channel
        The channel that is read unless the user names one. None averages them.
    cutoff
        Lower scores are not stored. Their windows still count as analysed.
    embeddings
        Whether `score` returns `Embedded`, so that each window's embedding is stored.
    """

    name: str
    rate: int
    window: float
    hop: float
    species: tuple[str, ...]
    band: tuple[float, float] | None = None
    shortest: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    scientific: tuple[str, ...] | None = None
    channel: int | None = 1
    cutoff: float | None = None
    embeddings: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.rate, int) or self.rate < 1:
            raise ValueError(f"rate must be a whole number of Hz, not {self.rate!r}.")
        least = max(self.shortest or 0, 1 / self.rate)
        if not least <= self.window <= LONGEST_WINDOW_S:
            raise ValueError(f"window must be {least:g} to {LONGEST_WINDOW_S:g} s, not {self.window!r}.")
        if not 1 / self.rate <= self.hop <= self.window:
            raise ValueError(f"hop must be above 0 and at most the window, {self.window} s, not {self.hop}.")
        if isinstance(self.species, str) or not 0 < len(set(self.species)) == len(self.species):
            raise ValueError(f"species must be a tuple of distinct names, not {self.species!r}.")
        if self.band is not None and not (
            len(self.band) == 2 and 0 <= self.band[0] < self.band[1] <= self.rate / 2
        ):
            raise ValueError(f"band must be (low, high) within 0 to {self.rate / 2:g} Hz, not {self.band!r}.")
        if self.scientific is not None and len(self.scientific) != len(self.species):
            raise ValueError("scientific must have one name for each species.")
        if self.cutoff is not None and not (isinstance(self.cutoff, Real) and math.isfinite(self.cutoff)):
            raise ValueError(f"cutoff must be a number, not {self.cutoff!r}.")
        try:
            json.dumps(dict(self.settings), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"settings must be numbers, text or lists of them: {error}.") from None

    def samples(self, seconds: float) -> int:
        """A length of time as the nearest number of samples."""
        return math.floor(seconds * self.rate + 0.5)

    def grid(self, longest: float) -> dict[str, float]:
        """The window and hop as they turned out: whole samples, and shorter if every recording was."""
        window = min(round(longest, 8), self.samples(self.window) / self.rate)
        return {"window": window, "hop": min(window, self.samples(self.hop) / self.rate)}


class Scored(NamedTuple):
    """Scores, with the events behind them.

    ``events`` has a row for each event: its start and end in seconds into the samples, its low and high
    frequency in Hz, and its score. Events belong to the first species.
    """

    scores: ArrayLike
    events: Floats


class Embedded(NamedTuple):
    """Scores, with a row of embeddings for each window."""

    scores: ArrayLike
    embeddings: Samples


@runtime_checkable
class Detector(Protocol):
    """Anything that gives each window of a segment of audio a score.

    A detector is pickled and unpickled once for each worker, so it should load a model on first use.
    If it has `workers_for(seconds)`, that limits the local processes for a job of so many seconds, and each
    decodes its next segment while it scores one.
    """

    @property
    def spec(self) -> Spec: ...

    def score(self, samples: Samples, windows: Ints) -> ArrayLike | Scored | Embedded:
        """Return a row for each window, with a column for each species. Higher means more likely a call.

        ``samples`` is 75 s of unbroken mono audio (less if the recorder ran for less, more if a window is
        longer), so there is context for estimating the background. Each row of ``windows`` is a window's
        first sample and the one after its last.
        """
        ...


def check_pooling(pooling: str) -> None:
    if pooling not in ("mean", "max"):
        raise ValueError(f"pooling must be 'mean' or 'max', not {pooling!r}.")


def pool_frames(values: Floats, windows: Ints, *, frame: int, hop: int, pooling: Pooling) -> Floats:
    """Pool the frames whose centres lie in each window, or take the nearest frame if none does."""
    centres = np.arange(len(values)) * hop + frame / 2
    bounds = np.searchsorted(centres, windows)
    first = np.minimum(bounds[:, 0], len(values) - 1)
    last = np.maximum(bounds[:, 1], first + 1)
    parts = (values[a:b] for a, b in zip(first, last, strict=True))
    return np.array([part.mean() if pooling == "mean" else part.max() for part in parts])
