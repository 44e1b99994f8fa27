"""Detectors by name: the built-in ones, those of installed packages, and those registered in code."""

import inspect
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from calldensity.detectors.protocol import Detector

GROUP = "calldensity.detectors"
BUILT_IN = (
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
    """Give a name to a class or function that makes a detector from keyword options."""
    if name in names():
        raise ValueError(f"There is already a detector named {name!r}. Choose another name.")
    _registered[name] = factory


def get(name: str, /, **options: Any) -> Detector:
    """Make a detector.

    Parameters
    ----------
    name
        ``"energy"``, ``"gpl"``, ``"humpback"``, or the name of a plug-in.
    **options
        The detector's own options.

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
