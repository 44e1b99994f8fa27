"""The model of a whole survey: all species at once, with a state for each place and each block of audio."""

from calldensity.stats.community.fit import CommunityFit, fit_community
from calldensity.stats.community.units import Counted, Outcome, Species, SurveyLayout

__all__ = ["CommunityFit", "Counted", "Outcome", "Species", "SurveyLayout", "fit_community"]
