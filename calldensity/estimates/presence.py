"""Which species are where: the presence table."""

from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.display import Printout, amount, by_words, chance, figure, percent
from calldensity.review.evidence import Evidence
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.scores.paths import is_absolute
from calldensity.stats.draws import silent_bound

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

SETTLED = 0.05
LIKELY = 0.5
_AIMED_AT = 0.04  # a little under that, so that the advice seldom needs repeating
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


def unsettled_in(estimate: "Estimate", species: str) -> Bools:
    """(groups,): those where it was not heard, and is not unlikely either."""
    return np.asarray((estimate.tallies[species].heard == 0) & (probability_of(estimate, species) > SETTLED))


def presence_table(estimate: "Estimate") -> pd.DataFrame:
    def columns(species: str) -> dict[str, Any]:
        calibration, review = estimate.calibration(species, "Presence"), estimate.its_review
        fit, tally, sample = estimate.fits[species], estimate.tallies[species], Evidence.of(review, species)
        probability, unsettled = probability_of(estimate, species), unsettled_in(estimate, species)
        needed = np.zeros(len(probability))
        if unsettled.any():
            clips = sample.count(review.groups(estimate.by), np.ones(len(sample.block), bool))
            asked = sample.census.merge(clips, calibration.edges)
            for group in np.flatnonzero(unsettled).tolist():
                needed[group] = _clips_to_settle(
                    *calibration.of_group(group), asked[group], probability[group]
                )
        status = np.select([tally.heard > 0, tally.windows > 0], ["heard", "not heard"], "not recorded")
        findings = {
            "heard, in doubt": (tally.heard > 0) & (probability < 1 - SETTLED),
            "not heard, likely": unsettled & (probability > LIKELY),
            "not heard, unsettled": unsettled,
            "not heard, unlikely": status == "not heard",
        }
        bound = _random_bound(sample, estimate.by, estimate.level)
        return {
            "status": status,
            "finding": np.select(list(findings.values()), list(findings), status),
            "probability": probability,
            "upper_bound": np.quantile(fit.draws, estimate.level, axis=0),
            "random_bound": np.where(status == "not heard", bound, np.nan),
            "conf_level": estimate.level,
            "heard": tally.heard,
            "reviewed": tally.reviewed,
            "unsure": tally.unsure,
            "clips": tally.reviewed + tally.picked,
            "windows": tally.windows,
            "hours": tally.windows * review.step / 3600,
            "detectable": np.where(tally.heard > 0, np.nan, fit.most_if_present(estimate.level)),
            "clips_to_settle": needed,
            "voucher": _vouchers(review, species, review.groups(estimate.by)),
        }

    return estimate.per_group(columns)


def _random_bound(sample: Evidence, by: tuple[str, ...], level: float) -> Floats:
    """(groups,): the density that the noes among the random clips rule out, wherever the calls might hide."""
    review, groups = sample.review, sample.review.groups(by)
    strata = review.groups(
        tuple(dict.fromkeys([*by, *(c for r in review.rounds_of(sample.species) for c in r.by)]))
    )
    member, windows = strata.member, sample.census.by_group(strata)
    chance = review.inclusion(sample.species, member[:, None], np.arange(windows.shape[1]))
    noes = np.bincount(groups.codes[sample.block], sample.random & (sample.label == "no"), len(groups.keys))
    return silent_bound(
        np.repeat(groups.codes[member], windows.shape[1]), windows.ravel(), chance.ravel(), noes, level
    )


def _vouchers(review: Review, species: str, groups: Groups) -> list[str]:
    """Where to find each group's best-scoring yes."""
    clips = review.clips_of(species).query("label == 'yes'")
    clips = clips.sort_values("score", na_position="first", kind="stable")
    # Reports are sent on, so a full path keeps only the folder that tells recorders apart.
    files = ["/".join(PureWindowsPath(f).parts[-2:]) if is_absolute(f) else f for f in clips["file"].tolist()]
    vouchers = map("{} at {:.10g} s".format, files, clips["start"])
    best = dict(zip(groups.codes[clips["block"]], vouchers, strict=True))
    return [best.get(group, "") for group in range(len(groups.keys))]


def presence_printout(estimate: "Estimate") -> Printout:
    rows = estimate.presence()
    rows = rows.sort_values([*estimate.by, "probability"], ascending=[*[True] * len(estimate.by), False])
    table, probability = rows[[*estimate.by, "species"]].copy(), rows["probability"]
    table["finding"] = rows["finding"]
    table["P(present)"] = probability.map(chance)
    table["yes of clips"] = [
        f"{yes} of {clips}" + (f", {unsure} unsure" if unsure else "")
        for yes, clips, unsure in zip(rows["heard"], rows["clips"], rows["unsure"], strict=True)
    ]
    effort = "hours" if rows["hours"].notna().all() else "windows"
    table[effort] = rows[effort].map(amount)
    table["detectable"] = rows["detectable"].map(figure).replace("NA", "")
    table["by random clips"] = rows["random_bound"].map(figure).replace("NA", "")
    table["to settle"] = [
        "cannot" if np.isinf(clips) else "too many" if clips > _TOO_MANY else f"{clips:,.0f}" if clips else ""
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
        "probability, if the classifier hears it about as it hears others. 'By random clips' is the same "
        "bound with no trust in any classifier. 'To settle' is about how many more of its top scores must be "
        "answered no to make it unlikely; where they cannot, the doubt lies in calls that the classifier "
        "would miss.",
    ]
    if (table["finding"] == "heard, in doubt").any():
        notes.append(
            "'In doubt': at the listeners' measured rates, the yes may be false. Have it heard again."
        )
    return Printout("Presence" + by_words(estimate.by), table.reset_index(drop=True), notes, whole=True)


def _clips_to_settle(windows: Ints, calls: Ints, asked: Floats, probability: float) -> float:
    """From the top score down, the noes after which few enough draws are unmet, or infinity.

    `windows` and `asked` are (cells,), and `calls` (draws, cells). Cell 0 has no scores to go by.
    """
    left, calls = (windows - asked)[::-1].clip(min=0), calls[calls.any(axis=1), ::-1]
    if not (listed := left[:-1].sum()) or not len(calls):
        return np.inf
    cell, clips = (calls > 0).argmax(axis=1), np.unique(np.geomspace(1, listed, 100).round())[:, None]
    unheard = ((left.cumsum()[cell] - clips) / left[cell].clip(min=1)).clip(0, 1)
    unmet = (unheard ** calls[np.arange(len(calls)), cell]).mean(axis=1)
    enough = clips[probability * unmet <= _AIMED_AT * (1 - probability + probability * unmet), 0]
    return float(enough[0]) if len(enough) else np.inf
