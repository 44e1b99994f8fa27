"""The time and peak memory of reading a million recordings, and of refusing scores past the limits."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scores_scale import alone

CASES = {
    "a million recordings of 20 windows": (20_000_000, 20, ".parquet"),
    "six million recordings": (6_000_000, 1, ".parquet"),
    "60 million rows of one recording": (60_000_000, 60_000_000, ".parquet"),
    "the same, as text": (60_000_000, 60_000_000, ".csv"),
}


def write(path, rows, per_file):
    rng, writer = np.random.default_rng(0), None
    for first in range(0, rows, 1_000_000):
        file, window = np.divmod(np.arange(first, first + 1_000_000), per_file)
        names = pa.array([f"site{at % 100}/{at:07}.wav" for at in range(file[0], file[-1] + 1)])
        score = rng.standard_normal(len(file)).round(3)
        table = pa.table({"file": names.take(file - file[0]), "start": window / 2, "score": score})
        writer = writer or (pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter)(
            path, table.schema
        )
        writer.write_table(table)
    writer.close()


def read(path):
    from calldensity import read_scores

    began, outcome = time.process_time(), "read"
    try:
        read_scores(path, window=0.5)
    except ValueError as error:
        outcome = "refused" if "limit" in str(error) else str(error)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{outcome} in {time.process_time() - began:.1f} s of CPU time and {gigabytes:.2f} GB"


if __name__ == "__main__":
    for title, (rows, per_file, suffix) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "scores").with_suffix(suffix)
            alone(write, path, rows, per_file)
            print(f"{title}: {alone(read, path)}", flush=True)
