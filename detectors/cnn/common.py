"""What the experiments share: their options, running jobs that resume, and intervals over deployments."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from excerpts import SECONDS
from loky import ProcessPoolExecutor
from tqdm import tqdm
from variants import write_sets

from calldensity.detectors import get, run
from calldensity.stats.ranking import Ranking
from calldensity.workers import ONE_THREAD

RESULTS = Path(__file__).parent / "results"
RESAMPLES = 1000


def options(description: str, *, only: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "work", type=Path, help="a folder for excerpts and models; a second run goes on from it"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=RESULTS)
    if only:
        parser.add_argument("--only", nargs="+", choices=only, default=only)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    write_sets(arguments.work)
    return arguments


def score(folder: Path, name: str = "humpback", **settings: object) -> "pd.Series[float]":
    """A score for each excerpt in a fold's folder, by its name."""
    rows = run(get(name, window=SECONDS, **settings), folder, workers=1)
    return pd.Series(rows["score"].to_numpy(), folder.name + "/" + rows["file"])


def run_jobs(job: Callable[..., pd.DataFrame], jobs: list[tuple], work: Path, workers: int) -> pd.DataFrame:
    """Call `job(work, folder, *arguments)` once for each of `jobs`, keeping its table in that folder."""
    folders = [work / job.__name__ / "-".join(map(str, arguments)) for arguments in jobs]
    with ProcessPoolExecutor(workers, env=ONE_THREAD) as pool:
        futures = [pool.submit(_kept, job, work, *pair) for pair in zip(folders, jobs, strict=True)]
        return pd.concat([future.result() for future in tqdm(futures, mininterval=30)], ignore_index=True)


def _kept(job: Callable[..., pd.DataFrame], work: Path, folder: Path, arguments: tuple) -> pd.DataFrame:
    if not (folder / "scores.parquet").exists():
        job(work, folder, *arguments).to_parquet(folder / "scores.parquet")
    return pd.read_parquet(folder / "scores.parquet")


def resampled(rows: pd.DataFrame) -> np.ndarray:
    """(1 + resamples, seeds, 2): average precision and ROC-AUC of the pooled out-of-fold scores.

    The first is of the data as they are. The others resample deployments, alike for every detector.
    """
    codes, names = pd.factorize(rows["deployment"], sort=True)
    counts = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    scores, calls, seeds = (
        rows["score"].to_numpy(),
        rows["call"].to_numpy(),
        rows.groupby("seed").indices.values(),
    )
    figures = np.full((1 + RESAMPLES, len(seeds), 2), np.nan)
    for draw, weights in enumerate(np.vstack([np.ones(len(names)), counts])[:, codes]):
        for seed, members in enumerate(seeds):
            kept = members[weights[members] > 0]
            if calls[kept].any() and not calls[kept].all():
                ranking = Ranking.of(scores[kept], calls[kept], weights[kept])
                figures[draw, seed] = ranking.average_precision, ranking.roc_auc
    return figures[~np.isnan(figures).any(axis=(1, 2))]


def summary(rows: pd.DataFrame, reference: pd.DataFrame | None = None) -> dict[str, float]:
    """Means over seeds with 90% intervals, the seeds' range, and the gain in ROC-AUC over a reference."""
    figures = resampled(rows)
    means = {"average_precision": figures[:, :, 0].mean(axis=1), "roc_auc": figures[:, :, 1].mean(axis=1)}
    if reference is not None:
        means["gain"] = means["roc_auc"] - resampled(reference)[:, :, 1].mean(axis=1)
    result = {}
    for name, values in means.items():
        low, high = np.quantile(values[1:], [0.05, 0.95])
        result |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    return result | {"worst_seed": figures[0, :, 1].min(), "best_seed": figures[0, :, 1].max()}


def publish(rows: list[dict], path: Path) -> None:
    table = pd.DataFrame(rows).round(3)
    table.to_csv(path, index=False)
    print(table.to_string(index=False), end="\n\n")
