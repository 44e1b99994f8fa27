"""What the model believes before any clip is heard. Spreads are in log-odds of a call."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prior:
    """The prior of the curve and of the groups' departures from it.

    Attributes
    ----------
    absent
        The share of draws in which the species is absent from the study, when no clip is a yes.
    lean, silent_lean, wide_lean
        Powers of the chance of a call that weight the prior towards more calls: at the lowest scores, there
        when no clip is a yes, and in a wide cell, whose best windows can hide calls that its middle lacks.
    negligible, negligible_weight, common
        Every order of magnitude is equally likely for the chance of a call at the lowest scores. Those under
        `negligible` have less weight, and over `common` the weight grows as in Jeffreys' prior.
    slopes, first_slope, later_slope
        The slopes that a stretch of the curve can have, per unit of the rank scale, and their weights at the
        lowest scores and after a bend.
    bends, drifts
        How often, per unit of the rank scale, the slope is drawn afresh or moves to a neighbouring one.
    cell_spread, wide_spread
        The scale of an ordinary and of a wide cell's departure from the curve.
    level_spread, tilt_spread, band_spread
        The typical scale of a group's departure: at all scores, growing with the score, and in one band of
        scores. The labels refine each.
    hint_weights, hint_spread
        How far the two hints from a group's own scores are believed. The labels refine both.
    misfit
        An error that all groups share, in standard errors of the overall level. A sum over many groups adds
        up their small common biases, which no group's own interval shows.
    most_occupied
        The largest share of groups that is assumed occupied before their own clips are heard.
    """

    absent: float = 0.55
    lean: float = 0.0
    silent_lean: float = 0.4
    wide_lean: float = 0.1
    negligible: float = 5e-4
    negligible_weight: float = 0.28
    common: float = 0.05
    slopes: tuple[float, ...] = (-3.5, -1.6, -0.7, 0, 0.5, 1, 1.7, 2.7, 4.2, 7, 16)
    first_slope: tuple[float, ...] = (1, 5, 3, 45, 16, 14, 9, 4, 2, 1, 0)
    later_slope: tuple[float, ...] = (3, 4, 4, 12, 10, 14, 17, 16, 10, 6, 4)
    bends: float = 0.4
    drifts: float = 0.3
    cell_spread: float = 0.2
    wide_spread: float = 0.8
    level_spread: float = 0.9
    tilt_spread: float = 0.45
    band_spread: float = 0.6
    hint_weights: tuple[float, float] = (0.15, 0.4)
    hint_spread: float = 0.3
    misfit: float = 0.8
    most_occupied: float = 0.9


DEFAULT = Prior()
LOOSE = Prior(lean=0.3, bends=1.5, cell_spread=1, wide_spread=2, level_spread=2, band_spread=1.5)
