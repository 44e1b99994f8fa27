"""How each design spreads clips over strata."""

from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.review.census import Census
from calldensity.stats.allocation import round_randomly
from calldensity.stats.strata import equal_shares


@dataclass(frozen=True)
class Allotment:
    """Clips to take from each stratum. `stratum` and `chance` are (groups, cells)."""

    stratum: Ints
    take: Ints
    chance: Floats


def own_bins(census: Census) -> Ints:
    """(groups, cells): the bin of each cell among its group's own bins."""
    return np.array([census.bin_of_cell(edges) for edges in census.own_edges])


def paper_allotment(census: Census, room: Ints, n: int, *, first: bool) -> Allotment:
    """Equal shares for the groups, then equal shares for each group's bins and its unlisted windows."""
    bins = own_bins(census)
    width = int(bins.max()) + 1
    stratum = np.arange(len(bins))[:, None] * width + bins
    sizes = np.bincount(stratum.ravel(), room.ravel(), len(bins) * width).astype(np.int64)
    by_group = sizes.reshape(-1, width)
    shares = equal_shares(by_group.sum(axis=1), n)
    take = np.concatenate([equal_shares(row, share) for row, share in zip(by_group, shares, strict=True)])
    if first and (take[sizes > 0] == 0).any():
        needed = len(bins) * np.count_nonzero(by_group, axis=1).max()
        raise ValueError(
            f"n={n} leaves some bins without a clip: this design needs at least {needed}. "
            "Draw more clips, use fewer bins or groups, or use design='auto'."
        )
    return Allotment(stratum, take, (take / sizes.clip(min=1))[stratum])


def curve_allotment(census: Census, room: Ints, expected: Floats, rng: np.random.Generator) -> Allotment:
    """Whole clips from the numbers expected in each group and cell of the default model."""
    sizes = census.merge(room, census.curve_edges)
    expected = _within(expected, sizes)
    stratum = np.arange(len(sizes))[:, None] * sizes.shape[1] + census.bin_of_cell(census.curve_edges)
    # A stratum that earlier rounds used up would otherwise have had its cell's usual chance in this one.
    aimed = expected.any(axis=1, keepdims=True) | ~sizes.any(axis=1, keepdims=True)
    open_room = (sizes * aimed).sum(axis=0)
    usual = np.where(
        open_room > 0, expected.sum(axis=0) / open_room.clip(min=1), expected.sum() / sizes.sum()
    )
    chance = np.where(sizes > 0, expected / sizes.clip(min=1), usual * aimed)
    return Allotment(stratum, round_randomly(expected, rng).ravel(), chance.ravel()[stratum])


def _within(expected: Floats, room: Floats) -> Floats:
    """Clips drawn but not yet heard use up room, so move what no longer fits to where it does."""
    total = min(expected.sum(), room.sum())
    expected = np.minimum(expected, room)
    while total - expected.sum() > 1e-9:
        pull = np.where(expected < room, expected + 1e-9 * room, 0)
        expected = np.minimum(expected + pull * (total - expected.sum()) / pull.sum(), room)
    return expected
