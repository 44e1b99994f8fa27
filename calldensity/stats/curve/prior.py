"""What the model believes before any clip is heard. Spreads are in log-odds of a call."""

from dataclasses import dataclass, replace

_FIRST_DOUBLING = 300  # clips


@dataclass(frozen=True)
class Prior:
    """The prior of the curve and of the groups' departures from it.

    Attributes
    ----------
    absent
        The share of draws in which the species is absent from the study, when no clip is a yes.
    lean, wide_lean
        Powers of the chance of a call that weight the prior towards more calls: at the lowest scores, and
        in a wide cell, whose best windows can hide calls that its middle lacks.
    negligible, negligible_weight, common
        Apart from that, every order of magnitude is equally likely for the chance at the lowest scores. Those
        under `negligible` have less weight, and over `common` the weight grows as in Jeffreys' prior.
    no_floor, onset
        The chance that no call at all scores under some point, and that point's mean and standard deviation
        on the rank scale. The curve starts there, at any level that is not negligible.
    many_missed, missed_weight, rare
        In a large study, curves with over `many_missed` calls under the top scores for each one among them
        have their weight lowered towards `missed_weight`, if the latter are rarer than `rare`.
    slopes, first_slope, later_slope
        The slopes that a stretch of the curve can have, per unit of the rank scale, and their weights at the
        lowest scores, and after a bend or an onset.
    bends, drifts
        How often, per unit of the rank scale, the slope is drawn afresh or moves to a neighbouring one.
    ceilings
        How often, per unit, a curve between 50% and 95% levels off, as it does under a look-alike.
    cell_spread, wide_spread
        The scale of an ordinary and of a wide cell's departure from the curve.
    level_spread, tilt_spread, band_spread
        The typical scale of a group's departure: at all scores, growing with the score, and in one band of
        scores. The labels refine each.
    few_groups
        Those scales are 1 + (this / groups)² times as large: a few groups cannot show how they differ.
    hint_weights, hint_spread
        How far the two hints from a group's own scores are believed. The labels refine both.
    misfit
        An error that all groups share, in standard errors of the overall level. A sum over many groups adds
        up their small common biases, which no group's own interval shows.
    most_occupied
        The largest share of groups that is assumed occupied before their own clips are heard.
    """

    absent: float = 0.55
    lean: float = -0.13
    wide_lean: float = 0.09
    negligible: float = 1.5e-3
    negligible_weight: float = 0.03
    common: float = 0.1
    no_floor: float = 0.11
    onset: tuple[float, float] = (0.65, 0.6)
    many_missed: float = 3.0
    missed_weight: float = 0.4
    rare: float = 8e-4
    slopes: tuple[float, ...] = (-3.5, -1.6, -0.7, 0, 0.5, 1, 1.7, 2.7, 4.2, 7, 16)
    first_slope: tuple[float, ...] = (1, 2, 1, 24, 18, 16, 11, 3, 1, 0.5, 0)
    later_slope: tuple[float, ...] = (3, 3, 3, 11, 7, 10, 12, 18, 18, 11, 7)
    bends: float = 0.6
    drifts: float = 0.2
    ceilings: float = 0.8
    cell_spread: float = 0.2
    wide_spread: float = 0.75
    level_spread: float = 0.9
    tilt_spread: float = 0.45
    band_spread: float = 0.6
    few_groups: float = 2.0
    hint_weights: tuple[float, float] = (0.15, 0.4)
    hint_spread: float = 0.3
    misfit: float = 0.8
    most_occupied: float = 0.9

    def after(self, clips: int, largeness: float, *, any_yes: bool) -> "Prior":
        """The prior for so much listening, and a study of this `cells.largeness`.

        Clips cannot tell no missed calls from a few, so both must keep their share however many are heard:
        what is negligible falls as the clips double. Without a yes, the classifier may be of no help.
        A large study can show a rarer species, whose calls start further up.
        """
        doublings = (clips // _FIRST_DOUBLING).bit_length()
        weight = self.negligible_weight * 1.25**doublings
        scaled = replace(self, negligible=self.negligible * 0.6**doublings, negligible_weight=weight)
        large = round(largeness, 1)  # each prior's tables are cached
        scaled = replace(scaled, onset=(self.onset[0] + 0.2 * large, self.onset[1] + 0.4 * large))
        return scaled if any_yes else replace(scaled, lean=0.4, negligible_weight=0.4, no_floor=0)


DEFAULT = Prior()
LOOSE = Prior(lean=0.3, bends=1.5, cell_spread=1, wide_spread=2, level_spread=2, band_spread=1.5)
