"""Where a season's year is divided, and which of its detections are calls."""

import numpy as np

from calldensity.arrays import Floats, Ints

DEFAULT_FIRST_MONTH = 8


def quiet_month(day_of_year: Ints, calling: Floats) -> int:
    """The month that starts half a year from the middle of the calling, where years are best divided.

    Examples
    --------
    >>> quiet_month(np.array([350, 30, 75]), np.array([0.1, 0.9, 0.1]))
    8
    """
    middle = np.sum(calling * np.exp(2j * np.pi * day_of_year / 365.25))
    return round(float(np.angle(-middle)) * 6 / np.pi) % 12 + 1 if middle else DEFAULT_FIRST_MONTH


_SWITCH = 0.02  # a day's chance that a season starts or ends
_NOISE = np.array([0.5, 1, 2.5])  # a day's false detections, against its site's usual rate
_LEVELS, _STEPS, _PRIOR_DETECTIONS = 10, 25, 10


def true_shares(unheard: Floats, yes: Floats, no: Floats, windows: Floats, gaps: Floats) -> Floats:
    """The chance that an unheard detection is a call, by site, day and score bin, as the counts are.

    False detections come at each site's own rate all year. Calls add to them while a hidden season is on, at
    a rate that differs from day to day. Each kind has its own spread over the bins. All of it is fitted by
    expectation-maximisation, which is good enough to choose clips by: no interval rests on it.
    `windows` is (sites, days), and `gaps` has the days since the one before.
    """
    found, effort = unheard + yes + no, windows[..., None, None]
    if not found.any():
        return np.zeros(found.shape)
    rates = found.sum(axis=2)[windows > 0] / windows[windows > 0]
    level = np.append(0, np.geomspace(0.3 / np.median(windows[windows > 0]), rates.max(), _LEVELS))
    rising = np.geomspace(0.15, 3, found.shape[2])
    priors = [(found.sum(axis=(0, 1)) + 1) * tilt for tilt in (rising, 1 / rising)]
    of_true, of_false = priors = [prior / prior.sum() for prior in priors]
    usual = (found.sum(axis=(1, 2)) + 1) / (windows.sum(axis=1) + 1) / 3
    how_often, how_noisy = np.append(0, np.full(_LEVELS, 1 / _LEVELS)), np.array([0.2, 0.6, 0.2])
    for _ in range(_STEPS):
        # The axes are site, day, level, noise and bin.
        true, false = level[:, None, None] * of_true, usual[:, None, None, None] * _NOISE[:, None] * of_false
        both, logs = true + false, -effort * (true + false).sum(axis=3)[:, None]
        for counts, rate in ((unheard, both), (yes, true + 1e-3 * false), (no, false + 0 * true)):
            logs = logs + np.einsum("sdb,slnb->sdln", counts, np.log(rate), optimize=True)
        weight = np.exp(logs - logs.max(axis=(2, 3), keepdims=True)) * how_noisy + 1e-200
        off, on = weight[:, :, 0].sum(axis=2), weight.sum(axis=3) @ how_often
        season = _in_season(off, on, gaps)
        weight *= (season / on)[..., None, None] * how_often[:, None] + ((1 - season) / off)[
            ..., None, None
        ] * (level == 0)[:, None]
        share: Floats = np.einsum("sdln,slnb->sdb", weight, true / both, optimize=True)
        calls = share * unheard + yes
        sums = [
            part.sum(axis=(0, 1)) + _PRIOR_DETECTIONS * prior
            for part, prior in zip((calls, found - calls), priors, strict=True)
        ]
        of_true, of_false = (part / part.sum() for part in sums)
        usual = ((found - calls).sum(axis=(1, 2)) + 1) / (
            (windows * (weight.sum(axis=2) @ _NOISE)).sum(axis=1) + 1
        )
        how_often = (weight[windows > 0].sum(axis=(0, 2)) + 1) * (level > 0)
        how_often /= how_often.sum()
    return share


def _in_season(off: Floats, on: Floats, gaps: Floats) -> Floats:
    """(sites, days): the chance that the season is on, from each day's likelihoods in a two-state chain."""
    kept, odds = (1 - 2 * _SWITCH) ** gaps, on / off
    for_days = [(range(len(gaps)), kept), (range(len(gaps))[::-1], np.roll(kept, -1))]
    total = odds.copy()
    for days, memory in for_days:
        chance = np.full(len(odds), 0.5)
        for day in days:
            chance = 0.5 + (chance - 0.5) * memory[day]
            total[:, day] *= (before := chance / (1 - chance))
            chance = 1 - 1 / (1 + before * odds[:, day])
    return total / (1 + total)
