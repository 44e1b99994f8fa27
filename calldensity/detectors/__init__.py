"""From recordings to scores: the built-in detectors, plug-ins, and the runner."""

from calldensity.detectors.function import from_function
from calldensity.detectors.protocol import Detector, Scored, Spec
from calldensity.detectors.registry import get, names, register
from calldensity.detectors.runner import detect, run
from calldensity.detectors.segment_scores import pool_segments

__all__ = [
    "Detector",
    "Scored",
    "Spec",
    "detect",
    "from_function",
    "get",
    "names",
    "pool_segments",
    "register",
    "run",
]
