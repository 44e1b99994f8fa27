from . import bayes, detectors, simulations
from .estimates.community import Richness, detection_history, pool_fits, richness
from .estimates.comparing import Comparison, compare
from .estimates.estimating import estimate, estimate_from_counts
from .estimates.evaluation import Evaluation, evaluate
from .estimates.occurrence import Occurrence, occurrence
from .estimates.planning import Plan, SurveyPlan, plan
from .estimates.power import PowerPlan
from .estimates.result import Estimate, load_estimate
from .estimates.thresholds import Thresholds, probabilities, probability_chunks, thresholds
from .review import Review, adopt_labels, draw, draw_borderline, draw_more, draw_top, load_review
from .scores import Scores, read_scores
from .simulations.learning import learn_priors
from .stats.model.priors import Priors
from .views.exporting import export_clips
from .views.listening.server import ListeningPage, listen
from .views.records import records
from .views.report import report

__version__: str
__all__ = [
    "Comparison",
    "Estimate",
    "Evaluation",
    "ListeningPage",
    "Occurrence",
    "Plan",
    "PowerPlan",
    "Priors",
    "Review",
    "Richness",
    "Scores",
    "SurveyPlan",
    "Thresholds",
    "adopt_labels",
    "bayes",
    "compare",
    "detection_history",
    "detectors",
    "draw",
    "draw_borderline",
    "draw_more",
    "draw_top",
    "estimate",
    "estimate_from_counts",
    "evaluate",
    "export_clips",
    "learn_priors",
    "listen",
    "load_estimate",
    "load_review",
    "occurrence",
    "plan",
    "pool_fits",
    "probabilities",
    "probability_chunks",
    "read_scores",
    "records",
    "report",
    "richness",
    "simulations",
    "thresholds",
]
