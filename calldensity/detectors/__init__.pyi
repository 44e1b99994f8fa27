from .humpback.architecture import FrontEnd, Network
from .humpback.training import Training, train
from .plugins import Detector, Embedded, Scored, Spec, from_function, get, names, register
from .runner import Run, detect, run

__all__ = [
    "Detector",
    "Embedded",
    "FrontEnd",
    "Network",
    "Run",
    "Scored",
    "Spec",
    "Training",
    "detect",
    "from_function",
    "get",
    "names",
    "register",
    "run",
    "train",
]
