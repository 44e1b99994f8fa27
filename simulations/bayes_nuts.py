"""Does the default estimate agree with long NUTS chains on the same model, in PyMC?

    python simulations/bayes_nuts.py [danum-gibbon | powdermill-cnn]

One review of a small real survey, which needs CALLDENSITY_DATA.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import data

import calldensity as cd
from calldensity import bayes

CUT_OFF, BUDGET, ROUNDS = 0.1, 200, 2


def reviewed(folder, seed):
    windows, scores, calls = (pd.read_csv(folder / f"{n}.csv.gz") for n in ("windows", "scores", "labels"))
    length = float(windows["end"].iloc[0] - windows["start"].iloc[0])
    windows = windows.astype({"start": float})
    recordings = windows.groupby(["file", "site"], as_index=False).agg(duration=("end", "max"))
    windows = pd.concat(
        windows.assign(species=name, score=scores[name], call=calls[name] > 0) for name in scores
    )
    listed = windows.query("score >= @CUT_OFF")[["file", "start", "species", "score"]]
    read = cd.read_scores(listed, recordings=recordings, window=length, hop=length, without_results="silent")
    review = cd.draw(read, budget=BUDGET // ROUNDS, species="all", by="site", rng=seed)
    for done in range(ROUNDS):
        review = cd.draw_more(review, budget=BUDGET // ROUNDS, rng=seed + done) if done else review
        sheet = review.sheet()
        call = sheet.merge(windows, on=["species", "file", "start"], how="left")["call"]
        review = review.with_labels(sheet.assign(label=np.where(call, "yes", "no")))
    return review, windows.groupby(["species", "site"])["call"].mean()


def figures(draws, name):
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
    columns = {"present": (draws > 0).mean(axis=0), "low": low, "median": middle, "high": high}
    return pd.DataFrame(columns).add_prefix(f"{name}_")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("survey", nargs="?", default="danum-gibbon")
    parser.add_argument("--draws", type=int, default=1000, help="in each of two chains")
    parser.add_argument("--tune", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    review, truth = reviewed(data("surveys") / args.survey, args.seed)
    default = cd.estimate(review, by="site", rng=args.seed).draws["density"]
    start = time.process_time()
    settings = bayes.Sampling(nuts=True, draws=args.draws, tune=args.tune, chains=2, cores=1)
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        exact = bayes.fit(
            review, "~ 1 + (1 | site)", species="all", absence=True, sampling=settings, rng=args.seed
        )
    both = {"default": default, "nuts": exact.idata.posterior["density"]}
    both = {name: draws.transpose("chain", "draw", ..., "group").to_numpy() for name, draws in both.items()}
    parts = [figures(draws.reshape(-1, len(truth)), name) for name, draws in both.items()]
    truth = truth.loc[list(review.species)].rename("truth").reset_index()
    table = pd.concat([truth, *parts], axis=1)
    table.to_csv(args.out / f"bayes_nuts_{args.survey}.csv", index=False, float_format="%.3g")
    print(table.to_string(float_format="%.4f"), exact.diagnostics, sep="\n")
    heard = table[table["nuts_low"] > 0]
    width = heard["nuts_high"] - heard["nuts_low"]
    gaps = {
        f"{end} less NUTS's, in widths": (heard[f"default_{end}"] - heard[f"nuts_{end}"]) / width
        for end in ("low", "median", "high")
    }
    gaps["width over NUTS's"] = (heard["default_high"] - heard["default_low"]) / width
    gaps["P(present) less NUTS's"] = (table["default_present"] - table["nuts_present"])[
        table["nuts_present"] < 1
    ]
    print(pd.DataFrame(gaps).agg(["count", "mean", "std", "min", "max"]).T.round(3).to_string())
    print(f"NUTS took {time.process_time() - start:.0f} s of CPU")
