"""Which species are where: the presence table."""

from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.estimates.display import Printout, amount, by_words, chance, figure, percent
from calldensity.estimates.fits import Calibration
from calldensity.scores.paths import is_absolute

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

SETTLED = 0.05
LIKELY = 0.5
_TOO_MANY = 3000  # clips for one species and group: two days of listening
# A thousand draws cannot vouch for more than this, either way.
_WITHOUT_A_YES = 0.001, 0.99


def probability_of(estimate: "Estimate", species: str) -> Floats:
    """(groups,): the probability of any call. A trusted yes, or hearing every window, makes it certain."""
    estimate.calibration(species, "Presence")
    tally = estimate.tallies[species]
    share = (estimate.fits[species].draws > 0).mean(axis=0)
    unheard = np.where(tally.no < tally.windows, share.clip(*_WITHOUT_A_YES), share)
    return np.where(tally.heard > 0, share, np.where(tally.windows > 0, unheard, np.nan))


def presence_table(estimate: "Estimate") -> pd.DataFrame:
    hop = np.nan if estimate.review is None else estimate.review.step

    def columns(species: str) -> dict[str, Any]:
        fit, tally = estimate.fits[species], estimate.tallies[species]
        probability, calibration = (
            probability_of(estimate, species),
            estimate.calibration(species, "Presence"),
        )
        needed = np.zeros(len(probability), np.int64)
        for group in np.flatnonzero((tally.heard == 0) & (probability > SETTLED)).tolist():
            needed[group] = _clips_to_settle(calibration, group, probability[group])
        return {
            "status": np.select([tally.heard > 0, tally.windows > 0], ["heard", "not heard"], "not recorded"),
            "probability": probability,
            "upper_bound": np.quantile(fit.draws, estimate.level, axis=0),
            "conf_level": estimate.level,
            "heard": tally.heard,
            "reviewed": tally.reviewed,
            "unsure": tally.unsure,
            "clips": tally.reviewed + tally.picked,
            "windows": tally.windows,
            "hours": tally.windows * hop / 3600,
            "detectable": np.where(tally.heard > 0, np.nan, fit.most_if_present(estimate.level)),
            "clips_to_settle": needed,
            "voucher": _vouchers(estimate, species),
        }

    return estimate.per_group(columns)


def _vouchers(estimate: "Estimate", species: str) -> list[str]:
    """Where to find each group's best-scoring yes."""
    review = estimate.review
    assert review is not None
    clips = review.drawn.take(review.rows_of(species))
    clips = clips[[review.labels.get(clip) == "yes" for clip in clips["clip"].tolist()]]
    clips = clips.sort_values("score", na_position="first", kind="stable")
    groups = review.groups(estimate.by).codes[clips["block"].to_numpy()].tolist()
    # Reports are sent on, so a full path keeps only the folder that tells recorders apart.
    files = ["/".join(PureWindowsPath(f).parts[-2:]) if is_absolute(f) else f for f in clips["file"].tolist()]
    best = dict(zip(groups, map("{} at {:.10g} s".format, files, clips["start"]), strict=True))
    return [best.get(group, "") for group in range(len(estimate.keys))]


def presence_printout(estimate: "Estimate") -> Printout:
    rows = estimate.presence()
    rows = rows.sort_values([*estimate.by, "probability"], ascending=[*[True] * len(estimate.by), False])
    table, probability = rows[[*estimate.by, "species"]].copy(), rows["probability"]
    table["finding"] = np.select(
        [
            (rows["heard"] > 0) & (probability < 1 - SETTLED),
            rows["status"] != "not heard",
            probability > LIKELY,
            probability > SETTLED,
        ],
        ["heard, in doubt", rows["status"], "not heard, likely", "not heard, unsettled"],
        "not heard, unlikely",
    )
    table["P(present)"] = probability.map(chance)
    table["yes of clips"] = [
        f"{yes} of {clips}" + (f", {unsure} unsure" if unsure else "")
        for yes, clips, unsure in zip(rows["heard"], rows["clips"], rows["unsure"], strict=True)
    ]
    effort = "hours" if rows["hours"].notna().all() else "windows"
    table[effort] = rows[effort].map(amount)
    table["detectable"] = rows["detectable"].map(figure).replace("NA", "")
    table["to settle"] = [
        "too many" if clips > _TOO_MANY else f"{clips:,}" if clips else ""
        for clips in rows["clips_to_settle"]
    ]
    table["voucher"] = rows["voucher"]
    notes = [
        "Present means that at least one analysed window holds a call. Only a listener's yes proves it, and "
        "the voucher is the best-scoring such clip. Without one, P(present) is the model's: likely above "
        f"{LIKELY:g}, unlikely at {SETTLED:g} or less. A species that was there but silent, or out of "
        "earshot, is not present in this sense.",
        f"The classifier searched these {effort}; listeners heard only the clips. If a species is present "
        f"unheard, the share of windows with its call is under 'detectable', with {percent(estimate.level)} "
        "probability. 'To settle' is about how many more of its best clips must be answered no to make it "
        "unlikely.",
    ]
    if (table["finding"] == "heard, in doubt").any():
        notes.append(
            "'In doubt': at the listeners' measured rates, the yes may be false. Have it heard again."
        )
    return Printout("Presence" + by_words(estimate.by), table.reset_index(drop=True), notes, whole=True)


def _clips_to_settle(calibration: Calibration, group: int, probability: float) -> int:
    """Hearing the most promising score cells first, the noes after which few enough draws are still unmet."""
    windows, calls = calibration.of_group(group)
    expected = (calibration.windows * calibration.probability)[calibration.part_of == group].sum(axis=0)
    order = np.argsort(-expected / windows.clip(min=1), kind="stable")
    windows, calls = windows[order], calls[calls.any(axis=1)][:, order]
    cell = (calls > 0).argmax(axis=1)
    clips = np.geomspace(1, windows.sum(), 400)[:, None]
    unheard = ((windows.cumsum()[cell] - clips) / windows[cell]).clip(0, 1)
    unmet = (unheard ** calls[np.arange(len(calls)), cell]).mean(axis=1)
    needed = np.interp(-SETTLED / (1 - SETTLED) * (1 - probability) / probability, -unmet, clips[:, 0])
    return int(float(f"{np.ceil(needed):.2g}"))
