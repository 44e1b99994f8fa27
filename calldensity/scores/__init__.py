"""Classifier scores with their recording effort: reading them, and counting by block and cell."""

from calldensity.scores.covariates import join_covariates
from calldensity.scores.features import Features
from calldensity.scores.formats.format import Format
from calldensity.scores.formats.rows import register_format
from calldensity.scores.groups import Groups, group_blocks
from calldensity.scores.read import read_scores, reopen
from calldensity.scores.species import folded
from calldensity.scores.table.queries import Effort, Stretch, position_of, window_at
from calldensity.scores.table.scores import Scores

__all__ = [
    "Effort",
    "Features",
    "Format",
    "Groups",
    "Scores",
    "Stretch",
    "folded",
    "group_blocks",
    "join_covariates",
    "position_of",
    "read_scores",
    "register_format",
    "reopen",
    "window_at",
]
