from . import detectors, simulations
from .estimates.calibrating import probabilities, probability_chunks
from .estimates.comparing import Comparison, compare
from .estimates.counts import estimate_from_counts
from .estimates.estimating import estimate
from .estimates.planning import Plan, plan
from .estimates.result import Estimate
from .estimates.thresholding import Thresholds, thresholds
from .review import Review, adopt_labels, draw, draw_more, draw_top, load_review
from .scores import Scores, read_scores

__version__: str
__all__ = [
    "Comparison",
    "Estimate",
    "Plan",
    "Review",
    "Scores",
    "Thresholds",
    "adopt_labels",
    "compare",
    "detectors",
    "draw",
    "draw_more",
    "draw_top",
    "estimate",
    "estimate_from_counts",
    "load_review",
    "plan",
    "probabilities",
    "probability_chunks",
    "read_scores",
    "simulations",
    "thresholds",
]
