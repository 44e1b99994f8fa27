"""Drawing clips, collecting answers and keeping them on disk."""

from calldensity.review.adopting import adopt_labels
from calldensity.review.drawing import draw, draw_borderline, draw_more, draw_top
from calldensity.review.review import Review, load_review

__all__ = ["Review", "adopt_labels", "draw", "draw_borderline", "draw_more", "draw_top", "load_review"]
