"""Clips that were drawn but not answered, and whether the rest are still a random sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Ints
from calldensity.review.review import Review
from calldensity.review.sample import Sample
from calldensity.scores import Groups
from calldensity.stats.strata import clustered

_STRETCHES = 12
_STANDARD_ERRORS = 2


def answered_part(review: Review, species: str) -> Sample:
    """A species' clips, with each round's chances scaled by the share of it that was answered."""
    sample = Sample.of(review, species)
    heard = sample.random & (sample.label != "")
    if not heard.any():
        raise ValueError(
            f"No clip of {species!r} has been answered yet. Fill in its rows of the sheet"
            + (", or leave it out with species=." if len(review.species) > 1 else " first.")
        )
    if (sample.label[heard] == "unsure").all():
        raise ValueError(
            f"Every answer on {species!r} is unsure, which says nothing of its density. "
            "Answer some clips yes or no."
        )
    if (heard == sample.random).all():
        return sample
    if _only_calls_marked(sample):
        raise ValueError(
            f"No clip of {species!r} is answered no, and the blank ones are the low scores, as if only calls "
            "were marked. A blank means not yet heard. Write no beside each clip heard without a call, "
            "or answer more of the sheet."
        )
    rounds = []
    for number, round in enumerate(review.rounds, 1):
        drawn = sample.random & (sample.round == number)
        chance = {species: round.chance[species] * heard[drawn].mean()} if heard[drawn].any() else {}
        rounds.append(replace(round, chance=chance))
    return replace(sample, review=replace(review, rounds=tuple(rounds)))


def uneven_columns(sample: Sample, by: tuple[str, ...]) -> list[str]:
    """The columns along which the answered clips bunch, as when a sheet is sorted and then half done."""
    if (sample.label[sample.random] != "").all():
        return []
    columns = dict.fromkeys([*sample.with_design(by), *{"site"}.intersection(sample.review.blocks)])
    return [name for name in columns if _bunched(sample, sample.review.groups([name]).codes, sample.random)]


def uneven_within(sample: Sample, groups: Groups) -> bool:
    """Whether answers bunch along the file names, even among the groups that have any."""
    if (sample.label[sample.random] != "").all():
        return False
    group = groups.codes[sample.block]
    started = np.isin(group, group[sample.random & (sample.label != "")])
    return _bunched(sample, np.arange(len(groups.codes)), sample.random & started)


def split_by_file(sample: Sample, groups: Groups) -> Groups:
    """The groups, cut into runs of file names, so that runs nobody reached can differ from the rest."""
    cuts = np.quantile(sample.block[sample.random], np.arange(1, _STRETCHES) / _STRETCHES)
    stretch = np.unique(np.searchsorted(cuts, np.arange(len(groups.codes))), return_inverse=True)[1]
    pairs, codes = np.unique(groups.codes * _STRETCHES + stretch, return_inverse=True)
    group, stretch = np.divmod(pairs, _STRETCHES)
    factors = np.column_stack([groups.factors[group], stretch])
    return replace(groups, keys=groups.keys.take(group).reset_index(drop=True), codes=codes, factors=factors)


def _only_calls_marked(sample: Sample) -> bool:
    """Whether there is no "no", and the blanks score lower than clips that were merely not reached."""
    label, cell = sample.label[sample.random], sample.cell[sample.random]
    if (label == "no").any():
        return False
    rank, yes = pd.Series(cell).rank().to_numpy(), label == "yes"
    spread = rank.std() * np.sqrt(yes.sum() * (~yes).sum() / (len(rank) - 1))
    return bool((rank[yes] - rank.mean()).sum() > _STANDARD_ERRORS * spread)


def _bunched(sample: Sample, position: Ints, among: Bools) -> bool:
    # Ties must not stay in the sheet's order, in which the first clips are rightly the answered ones.
    order = np.lexsort((sample.start, sample.block, position[sample.block]))
    heard, among, round = (sample.label != "")[order], among[order], sample.round[order]
    return any(clustered(heard[among & (round == number)]) for number in np.unique(round))
