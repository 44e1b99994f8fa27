from .humpback.architecture import FrontEnd, Network
from .humpback.training import Training, train
from .plugins import from_function, get, names, register
from .protocol import Detector, Scored, Spec
from .runner import detect, run

__all__ = [
    "Detector",
    "FrontEnd",
    "Network",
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
