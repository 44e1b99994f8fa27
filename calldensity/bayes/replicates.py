"""From draws of the parameters: the calls in these recordings, and data as they might have been."""

from collections.abc import Iterator, Mapping

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.bayes import mixture
from calldensity.bayes.counts import Counts
from calldensity.bayes.inputs import Inputs

_CELLS_AT_ONCE = 200_000
_WIDEST_DEPARTURE = 0.5  # in log odds


def group_calls(
    data: Inputs, counts: Counts, values: Mapping[str, Floats], unsure: Floats, rng: np.random.Generator
) -> Ints:
    """(draws, groups): windows with a call. Heard ones count as answered, and the rest are drawn.

    `unsure` is each draw's share of the unsure clips that are calls.
    """
    yes, no, doubted = (counts.tally(counts.label == label) for label in ("yes", "no", "unsure"))
    least, most = yes + counts.picked_yes, counts.windows - no - counts.picked_no
    unheard, parts = counts.windows - yes - no - doubted, []
    for span, part, calls, others in _in_parts(data, values):
        chance = calls / (calls + others)
        if len(calls[0]) > 1:
            # Where the counts stray from the mixture, the calls within a cell do too.
            trusted = data.size / (mixture.dispersion(data, part) - 1).clip(min=1e-9)
            firm = 1 / (_WIDEST_DEPARTURE**2 * (chance * (1 - chance)).clip(min=1e-9))
            weight = np.maximum(trusted[..., None] * (calls + others), firm)
            chance = rng.beta(weight * chance + yes + 1e-9, weight * (1 - chance) + no + 1e-9)
        found = yes + rng.binomial(unheard, chance)
        if doubted.any():
            found += rng.binomial(doubted, unsure[span, None, None])
        parts.append(found.clip(least, most).sum(axis=-1))
    return np.concatenate(parts)


def replicate(
    data: Inputs, counts: Counts, values: Mapping[str, Floats], rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Each clip's chance of a yes (draws, clips), and new counts (draws, groups, cells)."""
    chances, tables = [], []
    for _, part, calls, others in _in_parts(data, values):
        chances.append((calls / (calls + others))[:, counts.group, counts.cell])
        tables.append(draw_counts(calls + others, data.size, mixture.dispersion(data, part), rng))
    return np.concatenate(chances), np.concatenate(tables)


def draw_counts(shares: Floats, windows: Floats, dispersion: Floats, rng: np.random.Generator) -> Ints:
    """Dirichlet-multinomial counts with the likelihood's mean and variance."""
    concentration = ((windows - dispersion) / (dispersion - 1).clip(min=1e-9)).clip(min=1)
    varied = rng.gamma(shares * concentration[..., None]) + 1e-12 * shares
    return rng.multinomial(windows.astype(np.int64), varied / varied.sum(axis=-1, keepdims=True))


def _in_parts(
    data: Inputs, values: Mapping[str, Floats]
) -> Iterator[tuple[slice, dict[str, Floats], Floats, Floats]]:
    step = max(_CELLS_AT_ONCE // data.windows.size, 1)
    for start in range(0, len(values["cell_offset"]), step):
        span = slice(start, start + step)
        part = {name: draws[span] for name, draws in values.items()}
        yield span, part, *mixture.joint_shares(np, data, part)
