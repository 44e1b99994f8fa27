"""What an estimate says of its listeners: their error rates, or that it takes them at their word."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.advice import call
from calldensity.display import figure, plural
from calldensity.review.evidence import LEAST_SHARED, hearing_of
from calldensity.review.labels import agreement
from calldensity.review.review import Review

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

# The range of miss rates in two public data sets with several listeners, and a false-yes rate to illustrate.
_TYPICAL_MISS, _SOME_FALSE_YES = (0.08, 0.25), 0.01


def listeners_table(review: Review | None, level: float) -> pd.DataFrame:
    hearing = review and hearing_of(review)
    if not hearing:
        raise ValueError(
            f"Error rates need {LEAST_SHARED} clips that two listeners answered yes or no. "
            f"See {call('sheet', second=...)}."
        )
    errors, tail, rows = hearing.errors, (1 - level) / 2, []
    for number in np.unique(errors.listener):
        own = errors.listener == number
        row = {"listener": hearing.names[number], "answers": errors.answers[own].sum()}
        row["shared"] = hearing.shared[number]
        for name, draws in zip(("miss", "false_yes"), errors.mean_rates(own), strict=True):
            ends = np.quantile(draws, [0.5, tail, 1 - tail])
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))
        rows.append(row)
    return pd.DataFrame(rows).assign(conf_level=level)


def listeners_sentences(review: Review | None, species: list[str], modelled: bool) -> list[str]:
    """For the methods paragraph, which names nobody. Only the model allows for their errors."""
    own = set(review.drawn["clip"][review.drawn["species"].isin(species)]) if review else set()
    shared, agreed = agreement(a for a in (review.answers if review else ()) if a.clip in own)
    text = f"Listeners agreed on {agreed} of {plural(shared, 'clip')} heard by more than one"
    if not (modelled and review and hearing_of(review)):
        majority = [f"{text}; a clip counted as most of them said, and a tie as unsure."] * bool(shared)
        return [
            *majority,
            "Yes and no were taken as right, so the densities are those that the listeners hear.",
        ]
    table = listeners_table(review, 0.9)
    miss, false_yes = (
        " to ".join(dict.fromkeys(f"{100 * rate:.2g}%" for rate in table[name].agg(["min", "max"])))
        for name in ("miss", "false_yes")
    )
    return [
        f"{text}.",
        f"By a latent class model (Hui and Walter 1980), they missed {miss} of the calls and accepted "
        f"{false_yes} of the other windows. Each answer was weighed by its listener's rates, whose "
        "uncertainty is in the intervals; an error that all listeners make is not.",
    ]


def listeners_caution(estimate: "Estimate", advice: bool) -> list[str]:
    """How far uncorrected densities would move at typical error rates."""
    corrected = estimate.question.modelled and estimate.review and hearing_of(estimate.review)
    if corrected or not any(tally.heard.any() for tally in estimate.tallies.values()):
        return []
    densities = np.concatenate([fit.density for fit in estimate.fits.values()])
    (few, many), false_yes = _TYPICAL_MISS, _SOME_FALSE_YES
    higher = f"densities are {1 / (1 - few):.2f} to {1 / (1 - many):.2f} times these"
    lower = f"they are lower by up to {false_yes:g}"
    if len(densities) == 1:
        higher = "density is " + " to ".join(figure(min(densities[0] / (1 - m), 1)) for m in _TYPICAL_MISS)
        lower = f"it is {figure(max(densities[0] - false_yes, 0) / (1 - false_yes))}"
    lower = f"if instead {false_yes:.0%} of other windows are accepted, {lower}"
    # A listener who finds so few calls cannot be accepting that many other windows.
    if not densities.any() or densities[densities > 0].min() < 2 * false_yes:
        lower = "accepting other sounds errs the other way"
    method = "" if estimate.question.modelled else ", for the default method"
    return [
        f"Listeners in public data missed {few:.0%} to {many:.0%} of calls. At those rates the true "
        f"{higher}; {lower}."
        + f" A second listener measures both{method}: see {call('sheet', second=...)}."
        * advice
    ]
