"""What an estimator knows of one species: counts by group and score cell."""

from dataclasses import dataclass

from calldensity.arrays import Floats, Ints


@dataclass(frozen=True)
class Evidence:
    """Every array is (groups, cells) unless stated.

    Cells ascend in score. Cell 0 holds the unlisted windows and is empty when the scores are complete.

    Attributes
    ----------
    windows
        All analysed windows, heard or not.
    yes, no, unsure
        Answers to the clips that were drawn at random or picked for their score.
    picked_yes, picked_no
        Those of them that were picked.
    chosen_yes, chosen_no
        Answers to clips picked some other way, which may depend on the answer. Each is a fact about its own
        window, and a yes proves presence, but they are no sample of their cell.
    inclusion
        The chance that a window was drawn at random, over all rounds.
    factors
        (groups, factors): each group's level, from 0, of what it is made from, such as site and week.
    """

    windows: Ints
    yes: Ints
    no: Ints
    unsure: Ints
    chosen_yes: Ints
    chosen_no: Ints
    inclusion: Floats
    factors: Ints
    picked_yes: Ints | int = 0
    picked_no: Ints | int = 0
