"""What the community model believes before any clip is heard. Every figure is in log-odds."""

from typing import NamedTuple


class Belief(NamedTuple):
    """A coefficient's mean, its standard deviation, and that of a species' departure from it."""

    mean: float
    spread: float
    by_species: float = 0.0


# Whether a species is at a place.
PLACE = {
    "detected": Belief(0.0, 0.8, 0.6),
    "mass": Belief(1.0, 0.5, 0.3),
    "best": Belief(0.45, 0.2),
    "range": Belief(0.4, 0.3),
    "dark": Belief(0.7, 0.5, 0.8),
    "dark, sampled": Belief(0.3, 1.5),
    "dark, overlooked": Belief(1.0, 0.1),
    "dark, found": Belief(1.0, 0.0),
    "dark, faint": Belief(1.0, 1.0),
    "dark, chorus": Belief(0.1, 0.3, 0.3),
    "dark, hints": Belief(1.0, 0.8),
}
# Whether it is active in a block there. A dark block has no detection.
BLOCK = {
    "dark": Belief(-1.2, 0.9, 0.9),
    "dark, sampled": Belief(0.0, 1.5),
    "dark, effort": Belief(-1.0, 0.1),
    "dark, activity": Belief(0.9, 0.2),
    "dark, singles": Belief(1.2, 0.4),
    "dark, length": Belief(-0.5, 0.2),
    "dark, chorus": Belief(0.2, 0.4, 0.2),
    "dark, faint": Belief(1.0, 1.0),
    "dark, best faint": Belief(0.5, 0.5),
    "dark, hints": Belief(0.0, 0.3, 0.3),
    "dark, hints agree": Belief(0.8, 0.5),
    "hints": Belief(0.3, 0.4, 0.2),
    "season": Belief(0.9, 0.2),
    "length": Belief(0.3, 0.3),
    "detected": Belief(-1.0, 2.0, 0.8),
    "number": Belief(1.5, 1.0, 0.3),
    "clustered": Belief(1.0, 0.7, 0.3),
    "best": Belief(0.8, 0.6, 0.3),
    "beaten": Belief(-2.5, 2.0, 1.5),
    "activity": Belief(0.7, 0.4),
    "noise": Belief(-0.8, 0.5),
}
# Whether a window of an active block holds a call. It is found if it is a detection, and otherwise missed.
WINDOW = {
    "curve": Belief(0.0, 0.7, 0.7),
    "curve, rank": Belief(0.0, 0.6, 0.6),
    "curve, faint": Belief(-0.8, 2.0, 1.5),
    "curve, faint, rank": Belief(1.1, 1.0, 0.7),
    "curve, faint, found": Belief(-2.2, 0.5),
    "curve, faint, large": Belief(1.8, 1.5),
    "missed, large": Belief(-2.4, 2.8),
    "missed": Belief(-2.7, 0.9, 0.6),
    "missed, sampled": Belief(0.0, 0.7),
    "missed, length": Belief(-0.2, 0.2),
    "missed, far, length": Belief(-0.7, 0.2),
    "missed, weak": Belief(0.5, 0.3),
    "missed, place": Belief(0.6, 0.3),
    "missed, among detections": Belief(-0.3, 0.6),
    "missed, number": Belief(-0.2, 0.3),
    "missed, clustered": Belief(0.0, 0.4),
    "missed, loudness": Belief(-0.4, 0.3),
    "missed, chorus": Belief(0.0, 0.2),
    "missed, some way": Belief(0.3, 0.4),
    "missed, near": Belief(0.7, 0.4),
    "missed, beside": Belief(0.4, 0.4, 0.2),
    "missed, between": Belief(0.4, 0.4),
    "missed, formerly hinted": Belief(0.3, 0.8),
    "missed, hinted": Belief(0.0, 0.8, 0.5),
    "missed, grade": Belief(0.0, 0.3, 0.2),
    "missed, hints agree": Belief(1.5, 0.8, 0.4),
    "found, grade": Belief(0.3, 0.5, 0.3),
    "faint": Belief(0.3, 1.0, 0.5),
    "faint, strength": Belief(0.7, 0.7, 0.4),
    "faint, upper": Belief(0.3, 0.8, 0.4),
    "faint, recording": Belief(0.3, 0.6),
    "found": Belief(2.0, 1.3, 0.6),
    "found, strength": Belief(0.8, 0.5, 0.3),
    "found, upper": Belief(0.0, 0.5),
    "found, near": Belief(0.5, 0.6),
    "found, beside": Belief(0.3, 0.5),
    "found, leading": Belief(0.0, 0.5),
    "found, beaten": Belief(-0.7, 1.0, 1.0),
}
LAYERS = (PLACE, BLOCK, WINDOW)


class Departure(NamedTuple):
    """A normal effect for each level of `by`, on the layer's rows that have the feature `on`, or on all."""

    layer: int
    by: str
    on: str | None
    spread: float


DEPARTURES = (
    Departure(0, "site", None, 0.4),  # one for all species; the others are each species' own
    Departure(1, "place", "dark", 0.8),
    Departure(1, "place", "detected", 1.0),
    Departure(1, "period", None, 0.7),
    Departure(1, "group", None, 0.7),
    Departure(2, "place", "missed", 0.65),
    Departure(2, "place", "found", 0.7),
    Departure(2, "period", None, 0.5),
    Departure(2, "group", None, 0.5),
    Departure(2, "level", None, 0.4),
    Departure(2, "hint", "missed", 0.9),
    Departure(2, "unit", None, 0.7),
    Departure(2, "row", "missed", 0.7),  # calls come in bouts
)
TAILS = 0.08  # the cubic term that lets an odd species or place be very odd
# A sum over many places adds up their small common biases. With a random sample, all missed windows share an
# error of this much over the root of (2 + the yeses among them).
MISFIT = 1.7
# A sample with no yes in the dark blocks cannot rule out what the prior makes rare. So they also hold
# strays: a gamma number with this shape, on the scale of all other calls. Noes shrink it; yeses replace it.
STRAYS = 0.5
# A list may name a species that is not in the survey. Its odds of no call at all are up to 1 + NOWHERE times
# what the places' own chances give. Silence never shows absence, so the share SOMEWHERE of the draws stand.
NOWHERE, SOMEWHERE = 4.0, 0.4
SCALE_DOUBT = 0.35  # the standard deviation of the logarithm of each spread that species or levels share
# How much likelier a call is to be answered unsure than another sound: chains span this range.
UNSURE_RATIOS = (0.1, 300.0)
