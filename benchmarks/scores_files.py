"""Reading 5,000 BirdNET files against a loop of `pandas.read_csv`, and the engine's share of a small job."""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity import draw, estimate, read_scores
from calldensity.scores import Scores

FILES = 5000
HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
    "Common Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)\n"
)


def seconds(call, repeat=2):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def write_results(folder, rows):
    rng = np.random.default_rng(0)
    names = [f"site{file % 50}/{file:05}" for file in range(FILES)]
    for name in names:
        cells = np.sort(rng.choice(1200 * 40, rows, replace=False)).tolist()
        lines = (
            f"{row}\tSpectrogram 1\t1\t{cell // 40 * 3}.0\t{cell // 40 * 3 + 3}.0\t0\t15000\t"
            f"Bird {cell % 40}\tb{cell % 40}\t{score:.4f}\t/audio/{name}.wav\t{cell // 40 * 3}.0\n"
            for row, (cell, score) in enumerate(zip(cells, rng.uniform(0.1, 1, rows), strict=True), 1)
        )
        path = folder / f"{name}.BirdNET.selection.table.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + "".join(lines))
    return pd.DataFrame({"file": [f"{name}.wav" for name in names], "duration": 3600})


def many_files(rows):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        recordings = write_results(folder, rows)
        loop = seconds(lambda: [pd.read_csv(path, sep="\t") for path in folder.rglob("*.txt")])
        ours = seconds(lambda: read_scores(folder, recordings=recordings, site="folder"))
    print(
        f"{FILES:,} files, {rows} rows: loop {loop:.1f} s, ours {ours:.1f} s, {loop / ours:.1f} times faster"
    )


def small_table():
    rng, row = np.random.default_rng(0), np.arange(12_000)
    start, call = row % 12 * 5.0, rng.random(len(row)) < 0.1
    score = rng.standard_normal(len(row)) + 2 * call
    table = pd.DataFrame({"file": (row // 12).astype(str), "start": start, "end": start + 5, "score": score})
    spent = []

    def timed(method):
        def wrapper(*arguments):
            began = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - began)
            return result

        return wrapper

    for name in ("tally", "count", "locate", "fingerprint"):
        setattr(Scores, name, timed(getattr(Scores, name)))

    def job(scores):
        review = draw(scores, 200, rng=0)
        sheet = review.sheet()
        heard = call[sheet["file"].astype(int) * 12 + (sheet["start"] // 5).astype(int)]
        estimate(review.with_labels(sheet.assign(label=np.where(heard, "yes", "no"))), rng=0).tidy()

    job(read_scores(table))
    reading, fresh = seconds(lambda: read_scores(table), 5), [read_scores(table) for _ in range(10)]
    spent.clear()
    whole = timeit.timeit(lambda: job(fresh.pop()), number=10) / 10
    print(
        f"12,000 windows: read {1000 * reading:.0f} ms; draw and estimate {1000 * whole:.0f} ms, "
        f"of which {sum(spent) / 10 / whole:.0%} in the engine"
    )


if __name__ == "__main__":
    many_files(20)
    many_files(500)
    small_table()
