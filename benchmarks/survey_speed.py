"""Time a survey on one budget. To compare two versions, run it with each on PYTHONPATH in turn.

python benchmarks/survey_speed.py          # 30 species at 20 sites
python benchmarks/survey_speed.py 200 200  # so many species and sites, with 500 listed rows a pair
python benchmarks/survey_speed.py tiny     # 200 species with every score kept, in 2,400 windows
python benchmarks/survey_speed.py dates    # one species of birdnet-forest by date, with simulated answers
"""

import os
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from threadpoolctl import threadpool_limits

import calldensity as cd

RECORDINGS, LENGTH = 100, 100  # of each site, and the windows of each


@contextmanager
def timed(step):
    began, cpu = time.perf_counter(), time.process_time()
    yield
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    times = f"{time.perf_counter() - began:8.1f} s{time.process_time() - cpu:8.1f} CPU s"
    print(f"\r{step:16}{times}{memory:8.2f} GB so far", flush=True)


def write_survey(path, species, sites, rows_a_pair, rng):
    """Returns the recordings, and (species, recordings): whether each sings there."""
    files = [f"s{site:03}/{number:03}.wav" for site in range(sites) for number in range(RECORDINGS)]
    recordings = pd.DataFrame({"file": files, "site": [file[:4] for file in files], "duration": 3 * LENGTH})
    present = (rng.random((species, sites)) < 0.5).repeat(RECORDINGS, axis=1)
    singing = present & (rng.random(present.shape) < min(0.9, rows_a_pair / 1000))
    names = [f"species {number:03}" for number in range(species)]
    schema = pa.schema(
        {"file": pa.string(), "start": pa.float64(), "species": pa.string(), "score": pa.float64()}
    )
    with parquet.ParquetWriter(path, schema) as writer:
        for first in range(0, len(files), RECORDINGS):
            own = singing[:, first : first + RECORDINGS].T[:, None, :]
            luck = rng.random((RECORDINGS, LENGTH, species))
            file, window, name = np.nonzero(luck < np.where(own, 0.19, rows_a_pair / 200_000))
            score = 0.1 + 0.9 * rng.random(len(file)) ** np.where(own[file, 0, name], 1.5, 6)
            columns = (
                pa.array(files).take(first + file),
                window * 3.0,
                pa.array(names).take(name),
                score.round(4),
            )
            writer.write_table(pa.table(list(columns), schema=schema))
    return recordings, singing


def answer(review, recordings, singing, rng):
    clips = review.clips().query("label == ''")
    sings = singing[
        clips["species"].str[-3:].astype(int), pd.Index(recordings["file"]).get_indexer(clips["file"])
    ]
    call = sings & (rng.random(len(clips)) < np.where(clips["score"].isna(), 0.1, 0.95))
    return review.with_labels(clips[["clip"]].assign(label=np.where(call, "yes", "no")))


def main():
    species, sites = map(int, sys.argv[1:]) if sys.argv[1:] else (30, 20)
    rng, budget = np.random.default_rng(0), 3000 if species <= 30 else species * sites // 4
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scores.parquet"
        recordings, singing = write_survey(path, species, sites, 500 if sys.argv[1:] else 40, rng)
        with timed("read"):
            scores = cd.read_scores(path, recordings=recordings, window=3, hop=3, without_results="silent")
        print(f"{scores.summary()['listed'].sum():,} listed rows, and a budget of {budget:,}")
        with timed("first round"):
            review = cd.draw(scores, budget=budget * 3 // 4, by="site", rng=1)
        review = answer(review, recordings, singing, rng)
        with timed("last round"):
            review = cd.draw_more(review, budget=budget // 4, rng=2)
        review = answer(review, recordings, singing, rng)
        with timed("estimate"):
            cd.estimate(review, by="site", rng=1).tidy()
        with timed("save"):
            review.save(Path(folder) / "review")
        size = sum(file.stat().st_size for file in (Path(folder) / "review").rglob("*"))
        print(f"The saved review takes {size / 1e6:.1f} MB.")


def by_chance(review, chance, rng):
    clips = review.clips().query("label == ''")
    call = rng.random(len(clips)) < chance(clips["score"].fillna(0))
    return review.with_labels(clips[["clip"]].assign(label=np.where(call, "yes", "no")))


def tiny():
    rng, windows = np.random.default_rng(0), pd.MultiIndex.from_product([range(200), range(120), range(20)])
    species, file, window = (windows.get_level_values(level) for level in range(3))
    table = pd.DataFrame(
        {"species": species.astype(str), "file": file.astype(str) + ".wav", "site": file // 6}
    )
    score = rng.normal(size=len(table)) + 2 * rng.normal(size=200 * 120).repeat(20).clip(min=0)
    scores = cd.read_scores(table.assign(start=3.0 * window, end=3.0 * window + 3, score=score))
    with timed("a round"):
        review = cd.draw(scores, budget=1000, by="site", rng=1)
    review = by_chance(review, lambda score: (score > 4) * 0.8 + 0.002, rng)
    with timed("estimate"):
        cd.estimate(review, by="site", rng=1).tidy()


def dates():
    table = pd.read_csv(next((Path(os.environ["CALLDENSITY_DATA"]) / "birdnet-forest").glob("*.csv*")))
    recordings = pd.DataFrame({"file": table["filepath"].unique(), "duration": 60})
    scores = cd.read_scores(
        table, recordings=recordings, site="folder", timezone="UTC", without_results="silent"
    )
    review = cd.draw(scores, 200, species=scores.summary().nlargest(1, "listed")["species"].item(), rng=1)
    review = by_chance(review, lambda score: score**0.5 + 0.01, np.random.default_rng(0))
    with timed("estimate"):
        print(len(cd.estimate(review, by="date", rng=1).tidy()), "dates")


if __name__ == "__main__":
    with threadpool_limits(1):
        {"tiny": tiny, "dates": dates}.get("".join(sys.argv[1:]), main)()
