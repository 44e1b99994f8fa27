"""Detectors by name, built in or plugged in, and a plain function as a detector."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from types import CodeType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.detectors.protocol import Detector, Spec

GROUP = "calldensity.detectors"
BUILT_IN = (
    EntryPoint("birdnet", "calldensity.detectors.classifiers:BirdNET", GROUP),
    EntryPoint("model", "calldensity.detectors.classifiers:ModelFile", GROUP),
    EntryPoint("energy", "calldensity.detectors.energy:Energy", GROUP),
    EntryPoint("gpl", "calldensity.detectors.gpl:GPL", GROUP),
    EntryPoint("humpback", "calldensity.detectors.humpback.detector:Humpback", GROUP),
)
_registered: dict[str, Callable[..., Detector]] = {}


@cache
def _installed() -> tuple[EntryPoint, ...]:
    return (*BUILT_IN, *entry_points(group=GROUP))


def names() -> list[str]:
    """The names that `get` knows."""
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
        ``"birdnet"``, ``"model"`` (any LiteRT or ONNX file), ``"energy"``, ``"gpl"``, ``"humpback"``, or the
        name of a plug-in.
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
    factory = _factory(name)
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise ValueError(f"{name}: {error}. Its options are {', '.join(signature.parameters)}.") from None
    detector = factory(**options)
    if not isinstance(detector, Detector):
        raise ValueError(f"{name} made {detector!r}, which is no detector: it needs `spec` and `score`.")
    return detector


def _factory(name: str) -> Callable[..., Detector]:
    if name in _registered:
        return _registered[name]
    entries = [entry for entry in _installed() if entry.name == name]
    if not entries:
        raise ValueError(f"There is no detector named {name!r}. Choose from {', '.join(names())}.")
    if len(entries) > 1:
        owners = " and ".join(entry.dist.name if entry.dist else "calldensity" for entry in entries)
        raise ValueError(f"The detector name {name!r} is registered twice, by {owners}. Uninstall a plug-in.")
    factory: Callable[..., Detector] = entries[0].load()
    return factory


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
