"""The small network against GPL and band energy, and the paper's front-end experiments, on the HARP clips.

Five folds of whole deployments. Every detector scores the same excerpts, one for each annotation.
The main model is trained with every seed, and each variation with the first.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import options, publish, run_jobs, score, summary
from excerpts import FOLDS, annotations

from calldensity.detectors import FrontEnd, train
from calldensity.stats.ranking import Ranking

SETS = ("song", "other", "margins", "steady")
MAIN = {"sets": SETS, "epochs": 3, "batch": 16}
MODELS = {
    "cnn": MAIN,
    "with_strangers": MAIN | {"sets": (*SETS, "fish", "samana")},
    "log": MAIN | {"front_end": FrontEnd("log")},
    "root": MAIN | {"front_end": FrontEnd("root")},
    "band_100_1000": MAIN | {"front_end": FrontEnd(band=(100, 1000))},
    "band_50_2000": MAIN | {"front_end": FrontEnd(band=(50, 2000))},
    "noise": MAIN | {"noise": 1e-4},
    "stride_10_ms": MAIN | {"front_end": FrontEnd(stride=0.01)},
    "real_only": MAIN | {"sets": ("real",), "epochs": 10},
}
# These are also scored on the altered audio, to see what they have learnt.
CHECKED = ("cnn", "real_only")
ALTERED = ("masked", "levelled", "background", "song_and_other")


def out_of_fold(work: Path, folder: Path, model: str, seed: int, fold: int) -> pd.DataFrame:
    settings, rows = dict(MODELS[model]), pd.read_csv(work / "sets.csv")
    rows = rows[rows["set"].isin(settings.pop("sets")) & (rows["fold"] != fold)]
    settings |= {"audio": work / "audio", "negatives": "Other", "deployments": rows, "validation": []}
    trained = train(rows, folder / "model", rng=seed, **settings)
    parts = {
        kind: score(work / "audio" / kind / str(fold), weights=trained.folder)
        for kind in ("real", *(ALTERED if model in CHECKED else ()))
    }
    table = pd.concat(parts, names=["set", "name"]).rename("score").reset_index()
    return table.assign(model=model, seed=seed)


def baselines(work: Path) -> pd.DataFrame:
    parts = {
        (model, kind): pd.concat(score(work / "audio" / kind / str(fold), model) for fold in range(FOLDS))
        for model in ("gpl", "energy")
        for kind in ("real", "masked")
    }
    facts = annotations().set_index("name")
    parts["no_seam", "real"] = 1.0 * ~facts["seam"]
    parts["clip_length", "real"] = facts["duration_s"]
    return pd.concat(parts, names=["model", "set", "name"]).rename("score").reset_index().assign(seed=0)


def within_deployments(rows: pd.DataFrame) -> float:
    """The mean ROC-AUC of the deployments that have both classes, in which the recorder can tell nothing."""
    groups = (part for _, part in rows.groupby(["seed", "deployment"]) if part["call"].nunique() == 2)
    return float(
        np.mean([Ranking.of(part["score"].to_numpy(), part["call"].to_numpy()).roc_auc for part in groups])
    )


def checks(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    of = dict(list(rows.groupby("set")))
    real = of["real"]
    found = {
        "record seams masked in both classes": of["masked"],
        "no record seam in either class": real[~real["seam"]],
        "clips under 5 s in both classes": real[real["duration_s"] < 5],
    }
    if "levelled" in of:
        found |= {
            "one spectrum and level for all": of["levelled"],
            "backgrounds alone (0.5 is right)": of["background"],
            "song against its own background": pd.concat(
                [real[real["call"]], of["background"].query("call").assign(call=False)]
            ),
            "song with an Other clip mixed in": pd.concat([of["song_and_other"], real[~real["call"]]]),
        }
    return found


def main() -> None:
    given = options(__doc__, only=list(MODELS))
    seeds = {model: given.seeds if model == "cnn" else 1 for model in given.only}
    jobs = [(model, seed, fold) for model in seeds for seed in range(seeds[model]) for fold in range(FOLDS)]
    rows = pd.concat([run_jobs(out_of_fold, jobs, given.work, given.workers), baselines(given.work)])
    rows = rows.merge(annotations()[["name", "deployment", "call", "seam", "duration_s"]])
    models = dict(list(rows.groupby("model", sort=False)))
    real = {model: part[part["set"] == "real"] for model, part in models.items()}
    # Seeds differ by more than most variations do, so a variation is compared with the same seed.
    references = dict.fromkeys(real, real.get("cnn"))
    if "cnn" in real:
        references |= {model: real["cnn"].query("seed == 0") for model in MODELS if model != "cnn"}
    publish(
        [
            {
                "model": model,
                **summary(part, references[model]),
                "within_deployments": within_deployments(part),
            }
            for model, part in real.items()
        ],
        given.out / "cross_validation.csv",
    )
    publish(
        [
            {"model": model, "check": check, "others": (~part["call"]).sum() // part["seed"].nunique()}
            | {name: value for name, value in summary(part).items() if name.startswith("roc_auc")}
            for model in (*CHECKED, "gpl", "energy")
            if model in models
            for check, part in checks(models[model]).items()
        ],
        given.out / "checks.csv",
    )


if __name__ == "__main__":
    main()
