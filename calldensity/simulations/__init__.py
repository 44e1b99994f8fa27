"""Would this interval have held? Worlds with known truth, a simulated listener, and coverage runs."""

from calldensity.annotations import Annotations, read_annotations
from calldensity.simulations.classifier import Classifier, synthetic
from calldensity.simulations.datasets import Dataset, annotated, hawaii, powdermill
from calldensity.simulations.labelled import read_world
from calldensity.simulations.listener import Listener
from calldensity.simulations.settings import Settings, grid
from calldensity.simulations.simulation import Simulation, simulate
from calldensity.simulations.studies import Effect, before_after, study
from calldensity.simulations.summary import summarise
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
