"""From a Parquet file of millions of windows to an estimate by 100 sites, against one DuckDB scan of it.

    python benchmarks/scores_scale.py [MILLIONS ...] [--minutes 60] [--shuffled] [--duckdb]

Each measurement runs in a fresh process, whose peak resident memory is reported.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

SITES = 100
WINDOW = 3.0
BOUT = 4  # windows; so the scores show context, as real ones do
ROWS_AT_ONCE = 1_200_000


def has_call(file, window):
    """The truth, as a function of the window, so that any clip can be answered. Density grows by site."""
    luck = (file * 7919 + window // BOUT * 104729) % 1009 / 1009
    return luck < 0.001 * (file % SITES)


def write(path, windows, per_file, shuffled):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    sites = pa.array([f"site{site:02}" for site in range(SITES)])
    files = pa.array([f"site{file % SITES:02}/{file:07}.wav" for file in range(windows // per_file + 1)])
    writer = None
    for first in range(0, windows, ROWS_AT_ONCE):
        row = np.arange(first, min(first + ROWS_AT_ONCE, windows))
        file, window = np.divmod(row * 48_271_003 % windows if shuffled else row, per_file)
        score = (rng.standard_normal(len(row)) + 3 * has_call(file, window)).astype(np.float32)
        start = window * WINDOW
        columns = {"file": files.take(file), "site": sites.take(file % SITES), "score": score}
        table = pa.table({**columns, "start": start, "end": start + WINDOW})
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def scan(path):
    import duckdb

    def once():
        began = clocks()
        duckdb.read_parquet(str(path)).aggregate("site, count(*), avg(score)").fetchall()
        return clocks() - began

    return np.median([once() for _ in range(3)], axis=0)


def order_in_duckdb(path):
    """The least that a store in DuckDB would do: number the recordings, and order the rows by them."""
    import duckdb

    began, settings = clocks(), {"memory_limit": "1GB", "temp_directory": str(path.parent)}
    connection = duckdb.connect(config=settings)
    connection.read_parquet(str(path)).create_view("rows")
    connection.execute(
        """SET enable_progress_bar = false;
        CREATE TABLE files AS
            SELECT file, (row_number() OVER (ORDER BY file))::INT AS recording
            FROM (SELECT DISTINCT file FROM rows);
        CREATE TABLE scores AS
            SELECT recording, (start / 3)::INT AS nth, score
            FROM rows JOIN files USING (file) ORDER BY recording"""
    )
    return clocks() - began


def estimate(path):
    from calldensity import draw, estimate, read_scores

    times = [clocks()]
    scores = read_scores(path)
    times.append(clocks())
    review = draw(scores, 1000, by="site", rng=0)
    times.append(clocks())
    sheet = review.sheet()
    file = sheet["file"].str.slice(7, 14).astype(int)
    sheet["label"] = np.where(has_call(file, (sheet["start"] / WINDOW).astype(int)), "yes", "no")
    table = estimate(review.with_labels(sheet), by="site", rng=0).tidy()
    times.append(clocks())
    assert len(table) == SITES
    return np.diff(times, axis=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def alone(call, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[10, 100])
    parser.add_argument("--minutes", type=float, default=60, help="the length of a recording")
    parser.add_argument("--shuffled", action="store_true", help="scatter each recording's rows")
    parser.add_argument("--duckdb", action="store_true", help="also time DuckDB at ordering the rows")
    args = parser.parse_args()
    for millions in args.millions:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "scores.parquet")
            alone(write, path, int(millions * 1e6), int(args.minutes * 60 / WINDOW), args.shuffled)
            baseline = alone(scan, path)
            if args.duckdb:
                wall, processor = alone(order_in_duckdb, path) / baseline
                print(f"DuckDB orders the rows in {wall:.1f} scans ({processor:.1f} in CPU time)")
            steps, gigabytes = alone(estimate, path)
        (read, drawn, fitted), (wall, processor) = steps[:, 0], steps.sum(axis=0) / baseline
        print(
            f"{millions:g} million windows: scan {baseline[0]:.2f} s; read {read:.1f} s + draw {drawn:.1f} s "
            f"+ estimate {fitted:.1f} s = {wall:.1f} scans ({processor:.1f} in CPU time); {gigabytes:.2f} GB"
        )
