"""Would this interval have held? Worlds with known truth, a simulated listener, and coverage runs."""

from calldensity.annotations import Annotations, read_annotations
from calldensity.simulations.datasets import Dataset, annotated, hawaii, powdermill, read_world
from calldensity.simulations.generated import Classifier, Effect, before_after, study, synthetic
from calldensity.simulations.settings import Listener, Settings, grid
from calldensity.simulations.simulation import Simulation, simulate, summarise
from calldensity.simulations.world import World

__all__ = [
    "Annotations",
    "Classifier",
    "Dataset",
    "Effect",
    "Listener",
    "Settings",
    "Simulation",
    "World",
    "annotated",
    "before_after",
    "grid",
    "hawaii",
    "powdermill",
    "read_annotations",
    "read_world",
    "simulate",
    "study",
    "summarise",
    "synthetic",
]
