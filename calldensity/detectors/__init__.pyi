from .function import from_function
from .humpback.architecture import Network
from .humpback.front_end import FrontEnd
from .humpback.result import Training
from .humpback.training import train
from .protocol import Detector, Scored, Spec
from .registry import get, names, register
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
