"""What old answers are worth: under a new classifier, as validations by score band, and in a growing survey.

Generated windows score as normals. The new classifier's noise is independent of the old one's, which is the
hard case: the old scores, by which the clips were drawn, then say most that the new ones do not.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from survey_worlds import World

import calldensity as cd
from calldensity.stats.ranking import Ranking

WINDOWS, LENGTH = 40_000, 100
OLD, NEW = "scores_eat_weak", "scores_convnext"
RESULTS = Path(__file__).parent / "results" / "reuse.csv"


def read(score, cut=None, files=None):
    """The scores of the first so many recordings, or of all."""
    place = np.arange(len(score) // LENGTH * LENGTH if files is None else files * LENGTH)
    names = [f"{number:05}" for number in range(len(place) // LENGTH)]
    file = pd.Categorical.from_codes(place // LENGTH, names)
    table = pd.DataFrame({"file": file, "start": place % LENGTH * 3.0, "score": score[place]})
    recordings = pd.DataFrame({"file": names, "duration": 3.0 * LENGTH})
    listed = table if cut is None else table[table["score"] >= cut]
    return cd.read_scores(listed, recordings=recordings, window=3, hop=3, without_results="silent")


def labelled(table, call):
    place = table["file"].astype(int) * LENGTH + (table["start"] // 3).astype(int)
    return table.assign(label=np.where(call[place], "yes", "no"))


def answer(review, call):
    return review.with_labels(labelled(review.sheet(), call))


def scored(call, auc, rng):
    """Confidences of which 3% of the non-calls reach 0.1."""
    return special.expit(1.5 * (rng.normal(np.sqrt(2) * special.ndtri(auc) * call) - 1.88) - 2.197)


def judged(fit, call, name=""):
    row = fit.tidy().iloc[0]
    truth = call[: row["windows"]].mean()
    holds = row["conf_low"] - 1e-9 <= truth <= row["conf_high"] + 1e-9
    return {f"{name}coverage": holds, f"{name}width": row["conf_high"] - row["conf_low"]}


def new_classifier(call, old, new, cut, rng):
    review = answer(cd.draw(read(old, cut), 200, rng=rng), call)
    before, after = (cd.estimate(r, rng=rng) for r in (review, cd.adopt_labels(read(new, cut), review)))
    row = judged(after, call) | judged(before, call, "baseline_")
    size = len(call) // LENGTH * LENGTH
    ranked = [Ranking.of(np.where(s >= (cut or -np.inf), s, -np.inf)[:size], call[:size]) for s in (old, new)]
    for gain in cd.compare({"old": before, "new": after}).classifiers().dropna().itertuples():
        truth = getattr(ranked[1], gain.term) - getattr(ranked[0], gain.term)
        row[f"{gain.term}_coverage"] = gain.conf_low <= truth <= gain.conf_high
        row[f"{gain.term}_decided"] = gain.conf_low > 0 if truth > 0 else gain.conf_high < 0
    return row


def validations(call, score, rng, *, top=False, more=40, cut=0.1):
    """180 verdicts, from the top or 20 in each band of 0.1, and then some random clips."""
    scores, size = read(score, cut), len(call) // LENGTH * LENGTH
    band = np.floor(score[:size] * 10).clip(max=9)
    picks = np.concatenate([rng.permutation(np.flatnonzero(band == b))[:20] for b in range(1, 10)])
    picks = np.argsort(-score[:size])[: min(180, (band > 0).sum())] if top else picks
    table = pd.DataFrame(
        {"file": np.char.zfill((picks // LENGTH).astype(str), 5), "start": picks % LENGTH * 3}
    )
    review = cd.adopt_labels(scores, labelled(table, call), chosen="by_score")
    review = answer(cd.draw_more(review, more, rng=rng), call) if more else review
    alone = cd.estimate(answer(cd.draw(scores, 40, rng=rng), call), rng=rng)
    return judged(cd.estimate(review, rng=rng), call) | judged(alone, call, "baseline_")


def growing(density, rng, more):
    """The second half is added after 150 clips. It has three times the calls, and more noise."""
    late = np.arange(WINDOWS) >= WINDOWS / 2
    call = rng.random(WINDOWS) < density * np.where(late, 1.5, 0.5)
    score = special.expit(special.logit(scored(call, 0.9, rng)) + 0.5 * late)
    review = answer(cd.draw(read(score, 0.1, WINDOWS // LENGTH // 2), 150, rng=rng), call)
    review = cd.adopt_labels(scores := read(score, 0.1), review)
    review = answer(cd.draw_more(review, more, rng=rng), call) if more else review
    afresh = cd.estimate(answer(cd.draw(scores, 150 + more, rng=rng), call), rng=rng)
    return judged(cd.estimate(review, rng=rng), call) | judged(afresh, call, "baseline_")


def in_bouts(rng, kind):
    """One species that sings in bouts, so that the default method uses each window's context."""
    while True:
        survey = World(species=1, sites=8, recordings=120).survey(rng.integers(2**31))
        call, score = survey.calls.to_numpy()[:, 0], survey.scores.to_numpy()[:, 0]
        if call.mean() >= 0.004:
            break
    scores = survey.read()
    if kind == "bands":
        listed = survey.windows.assign(label=call, band=score // 0.1)[score >= 0.1].sample(
            frac=1, random_state=rng
        )
        review = cd.adopt_labels(scores, listed.groupby("band").head(20), chosen="by_score")
        review, baseline = cd.draw_more(review, 40, rng=rng), cd.draw(scores, 40, rng=rng)
    elif kind == "classifier":
        better = special.expit(special.logit(score.clip(1e-5, 1 - 1e-5)) + rng.normal(1.5 * call, 0.7))
        baseline = survey.answer(cd.draw(scores, 200, rng=rng))
        review = cd.adopt_labels(replace(survey, scores=survey.scores * 0 + better[:, None]).read(), baseline)
    else:
        early = survey.answer(cd.draw(scores.filter(file=list(scores.blocks["file"][::2])), 150, rng=rng))
        review, baseline = (
            cd.draw_more(cd.adopt_labels(scores, early), 100, rng=rng),
            cd.draw(scores, 250, rng=rng),
        )
    fits = [cd.estimate(survey.answer(r) if len(r.sheet()) else r, rng=rng) for r in (review, baseline)]
    row = judged(fits[0], call) | judged(fits[1], call, "baseline_")
    return {name: value / call.mean() if "width" in name else value for name, value in row.items()}


def cases():
    """Each case's name, and what runs one trial of it."""

    def generated(density, aucs, rng):
        call = rng.random(WINDOWS) < density
        return call, *(scored(call, auc, rng) for auc in aucs)

    for d in (0.005, 0.03, 0.2):
        for aucs, cut in (
            ((0.85, 0.97), None),
            ((0.85, 0.97), 0.1),
            ((0.97, 0.85), None),
        ):
            name = f"classifier {aucs[0]} to {aucs[1]}{', cut' * bool(cut)}"
            yield name, d, lambda rng, d=d, a=aucs, c=cut: new_classifier(*generated(d, a, rng), c, rng)
        for name, options in {
            "bands": {},
            "bands, every score kept": {"cut": None},
            "top": {"top": True},
            "bands alone": {"more": 0},
        }.items():
            yield name, d, lambda rng, d=d, o=options: validations(*generated(d, [0.95], rng), rng, **o)
        for more in (0, 100):
            yield f"growing, {more} more clips", d, lambda rng, d=d, m=more: growing(d, rng, m)
    if "CALLDENSITY_DATA" in os.environ:
        folder = Path(os.environ["CALLDENSITY_DATA"]) / "high-sierra"
        calls, old, new = (pd.read_csv(folder / f"{n}.csv.gz", index_col="row") for n in ("labels", OLD, NEW))
        common = [
            (calls[s].to_numpy() > 0, old[s].to_numpy(), new[s].to_numpy())
            for s in calls
            if calls[s].sum() >= 50
        ]
        yield (
            "classifier, High Sierra",
            np.nan,
            lambda rng: new_classifier(*common[rng.integers(len(common))], None, rng),
        )
        yield (
            "bands, High Sierra",
            np.nan,
            lambda rng: validations(*common[rng.integers(len(common))][::2], rng),
        )
    for kind in ("classifier", "bands", "growing"):
        yield f"{kind}, in bouts", np.nan, lambda rng, kind=kind: in_bouts(rng, kind)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="Only those whose names hold these words; nothing is saved.")
    parser.add_argument("--trials", type=int, default=100)
    args, rows = parser.parse_args(), []
    for number, (name, density, trial) in enumerate(cases()):
        if not args.cases or any(word in name for word in args.cases):
            rng = np.random.default_rng(number)
            trials = (
                args.trials // 2 if "growing" in name or "bouts" in name else args.trials
            )  # these fits are slower
            means = pd.DataFrame([trial(rng) for _ in range(trials)]).astype(float).mean()
            ratio = means.pop("width") / means.pop("baseline_width")
            rows.append({"case": name, "density": density, "width_ratio": ratio, **means})
            print(f"{name:30} {density:5}", *(f"{value:5.2f}" for value in (ratio, *means)), flush=True)
    table = pd.DataFrame(rows).round(3)
    print("Columns:", ", ".join(table))
    if not args.cases:
        table.to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main()
