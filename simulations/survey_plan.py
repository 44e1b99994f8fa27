"""What `plan` foresees of a real survey after one round, beside what the next round then gives."""

import numpy as np
import pandas as pd
from common import data, parser, save

import calldensity as cd

# Each survey's folder, its cut-off, and the answers in a round.
SURVEYS = {
    "Powdermill, cut": ("surveys/powdermill-cnn", 0.1, 75),
    "Danum gibbon": ("surveys/danum-gibbon", 0.1, 50),
    "Powdermill": ("surveys/powdermill-cnn", None, 75),
    "Pantanal": ("surveys/pantanal", None, 100),
    "Occitanie": ("occitanie", 0.1, 300),
}


def opened(folder, cut_off):
    """The scores, and a function that answers a review from the annotations."""
    windows, scores, labels = (
        pd.read_csv(data(folder) / f"{name}.csv.gz") for name in ("windows", "scores", "labels")
    )
    windows = windows[["site", "file", "start", "end"]].astype({"site": str, "start": float})
    row, column = np.nonzero(scores.to_numpy() >= (cut_off or -np.inf))
    table = windows.take(row).assign(species=scores.columns[column], score=scores.to_numpy()[row, column])
    options = {}
    if cut_off:
        length = float(windows["end"][0] - windows["start"][0])
        recordings = windows.groupby(["file", "site"], as_index=False).agg(duration=("end", "max"))
        options = {"recordings": recordings, "window": length, "hop": length, "without_results": "silent"}
        table, options["species"] = table.drop(columns="site"), list(scores)

    def answer(review):
        sheet = review.sheet()
        at = sheet.merge(windows.reset_index(), on=["file", "start"], how="left")["index"]
        call = labels.to_numpy()[at, labels.columns.get_indexer(sheet["species"])] > 0
        return review.with_labels(sheet.assign(label=np.where(call, "yes", "no")))

    return cd.read_scores(table, **options), list(labels), answer


def compared(scores, species, answer, budget, seed):
    review = answer(cd.draw(scores, budget=budget, species=species, by="site", rng=seed))
    plan = cd.plan(review, budget=budget, rng=seed).tidy().groupby("term").last()
    fit = cd.estimate(answer(cd.draw_more(review, budget=budget, rng=seed + 1000)), by="site", rng=seed)
    presence = fit.presence()
    heard = fit.tidy()[presence["heard"] > 0]
    real = {
        "confirmed": len(heard),
        "unsettled": ((presence["heard"] == 0) & (presence["probability"] > 0.05)).sum(),
        "relative_width": ((heard["conf_high"] - heard["conf_low"]) / heard["estimate"]).median(),
    }
    return plan.loc[list(real)].assign(real=real).reset_index()


def main():
    args, parts = parser(__doc__, trials=1).parse_args(), []
    for seed in range(args.trials):
        for name, (folder, cut_off, budget) in SURVEYS.items():
            parts.append(compared(*opened(folder, cut_off), budget, seed).assign(survey=name, seed=seed))
            print(parts[-1].round(2).to_string(header=False), flush=True)
    table = pd.concat(parts, ignore_index=True)
    print(table["real"].between(table["low"], table["high"]).groupby(table["term"]).mean())
    save(args, "survey_plan", table)


if __name__ == "__main__":
    main()
