"""What the runner asks of a detector, and detectors by name: built in, plugged in, or a plain function."""

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from numbers import Real
from types import CodeType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.choices import Pooling, check_whole, check_within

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
        check_whole(rate=self.rate)
        least = max(self.shortest or 0, 1 / self.rate)
        check_within(least, LONGEST_WINDOW_S, window=self.window)
        check_within(1 / self.rate, self.window, hop=self.hop)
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
        """Score the windows of one segment.

        Parameters
        ----------
        samples
            75 s of unbroken mono audio (less if the recorder ran for less, more if a window is longer), so
            there is context for estimating the background.
        windows
            A row for each window: its first sample, and the one after its last.

        Returns
        -------
        array, Scored or Embedded
            A row for each window, with a column for each species. Higher means more likely a call.
        """
        ...


def pool_frames(values: Floats, windows: Ints, *, frame: int, hop: int, pooling: Pooling) -> Floats:
    """Pool the frames whose centres lie in each window, or take the nearest frame if none does."""
    centres = np.arange(len(values)) * hop + frame / 2
    bounds = np.searchsorted(centres, windows)
    first = np.minimum(bounds[:, 0], len(values) - 1)
    last = np.maximum(bounds[:, 1], first + 1)
    parts = (values[a:b] for a, b in zip(first, last, strict=True))
    return np.array([part.mean() if pooling == "mean" else part.max() for part in parts])


GROUP = "calldensity.detectors"
BUILT_IN = (
    EntryPoint("birdnet", "calldensity.detectors.classifiers:BirdNET", GROUP),
    EntryPoint("perch", "calldensity.detectors.classifiers:Perch", GROUP),
    EntryPoint("model", "calldensity.detectors.classifiers:ModelFile", GROUP),
    EntryPoint("energy", "calldensity.detectors.energy:Energy", GROUP),
    EntryPoint("gpl", "calldensity.detectors.gpl:GPL", GROUP),
    EntryPoint("humpback", "calldensity.detectors.humpback.detector:Humpback", GROUP),
)
_registered: dict[str, Callable[..., Detector]] = {}


def _installed() -> tuple[EntryPoint, ...]:
    return (*BUILT_IN, *entry_points(group=GROUP))


def names() -> list[str]:
    """The names that `get` knows.

    Returns
    -------
    list of str
    """
    return sorted({entry.name for entry in _installed()} | set(_registered))


def register(name: str, factory: Callable[..., Detector]) -> None:
    """Give a name to a class or function that makes a detector from keyword options.

    Parameters
    ----------
    name
        What `get` and `--detector` will call it.
    factory
        The class or function.
    """
    if name in names():
        raise ValueError(f"There is already a detector named {name!r}. Choose another name.")
    _registered[name] = factory


def get(name: str, /, **options: Any) -> Detector:
    """Make a detector.

    Parameters
    ----------
    name
        ``"birdnet"``, ``"perch"``, ``"model"`` (any LiteRT or ONNX file), ``"energy"``, ``"gpl"``,
        ``"humpback"``, or the name of a plug-in.
    **options
        The detector's own options.

    Returns
    -------
    Detector
        For `run` or `detect`.

    Examples
    --------
    >>> get("gpl", preset="helble", band=(150, 900)).spec.band
    (150.0, 900.0)
    """
    entries = [entry for entry in _installed() if entry.name == name]
    if not entries and name not in _registered:
        raise ValueError(f"There is no detector named {name!r}. Choose from {', '.join(names())}.")
    if len(entries) > 1:
        owners = " and ".join(entry.dist.name if entry.dist else "calldensity" for entry in entries)
        raise ValueError(f"The detector name {name!r} is registered twice, by {owners}. Uninstall a plug-in.")
    factory = _registered.get(name) or entries[0].load()
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise ValueError(f"{name}: {error}. Its options are {', '.join(signature.parameters)}.") from None
    return as_detector(factory(**options))


def as_detector(detector: object) -> Detector:
    if not isinstance(detector, Detector):
        raise ValueError(
            f"{detector!r} is no detector: it needs `spec` and `score`. "
            "Wrap a function as from_function(function, rate=..., window=...)."
        )
    return detector


@dataclass(frozen=True)
class _FunctionDetector:
    spec: Spec
    function: Callable[[Samples], ArrayLike]

    def score(self, samples: Samples, windows: Ints) -> Floats:
        # Copies, because a function that scales its input in place would spoil overlapping windows.
        return np.array([self.function(samples[start:end].copy()) for start, end in windows], dtype=float)


def from_function(
    function: Callable[..., ArrayLike],
    *,
    rate: int,
    window: float,
    hop: float | None = None,
    species: str | Sequence[str] = "call",
    band: tuple[float, float] | None = None,
    shortest: float | None = None,
    name: str | None = None,
    **settings: Any,
) -> Detector:
    """Make a detector from a function that scores one window.

    Parameters
    ----------
    function
        Takes a window's samples and returns a score, or one for each species.
    rate, window, hop, species, band, shortest, name
        As in `Spec`. The hop defaults to the window, and the name to the function's.
    **settings
        Passed on to the function, and recorded with the scores.

    Returns
    -------
    Detector
        For `run` or `detect`.

    Examples
    --------
    >>> import numpy as np
    >>> peak = from_function(lambda samples: np.abs(samples).max(), rate=4, window=0.5)
    >>> peak.score(np.array([0.0, 0.25, -0.5, 0.0]), np.array([[0, 2], [2, 4]]))
    array([0.25, 0.5 ])
    """
    spec = Spec(
        name=name or str(getattr(function, "__name__", type(function).__name__)),
        rate=rate,
        window=window,
        hop=window if hop is None else hop,
        species=(species,) if isinstance(species, str) else tuple(species),
        band=band,
        shortest=shortest,
        settings={**settings, "code": hashlib.sha256(_describe(function).encode()).hexdigest()[:16]},
    )
    return _FunctionDetector(spec, partial(function, **settings))


def _describe(value: object) -> str:
    """A function's code and the constants that it uses, so that an edited one cannot resume an old run."""
    if isinstance(value, partial):
        return _describe((value.func, value.args, *value.keywords.items()))
    if inspect.isfunction(value):
        outer = inspect.getclosurevars(value)
        used = {**outer.globals, **outer.nonlocals, **(value.__kwdefaults__ or {})}
        constants = [(name, used[name]) for name in sorted(used) if not callable(used[name])]
        return _describe((value.__code__, value.__defaults__, *constants))
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, tuple):
        return ",".join(map(_describe, value))
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return repr(value) if isinstance(value, bytes | str | int | float) else type(value).__name__
