"""Drawing clips, collecting answers and keeping them on disk."""

from calldensity.review.adopting import adopt_labels
from calldensity.review.drawing import draw, draw_more, draw_top
from calldensity.review.folder import load_review
from calldensity.review.review import Review

__all__ = ["Review", "adopt_labels", "draw", "draw_more", "draw_top", "load_review"]
