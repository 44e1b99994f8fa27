"""A round on one budget with embeddings as features, beside the same round without and one read of them."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import calldensity as cd

WIDTH, LENGTH, SPECIES = 1024, 100, 30


def timed(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def main(files):
    rng = np.random.default_rng(0)
    recordings = pd.DataFrame({"file": [f"{n}.wav" for n in range(files)], "duration": 3 * LENGTH})
    recordings["site"] = np.arange(files) % 20
    windows = recordings[["file"]].merge(pd.DataFrame({"start": 3.0 * np.arange(LENGTH)}), how="cross")
    listed = pd.concat(
        windows.sample(frac=0.003, random_state=number).assign(species=f"bird {number}")
        for number in range(SPECIES)
    )
    listed["score"] = rng.uniform(0.1, 1, len(listed))
    with tempfile.TemporaryDirectory() as folder:
        parts = Path(folder, "embeddings")
        parts.mkdir()
        for first in range(0, len(windows), 5000):
            part = pa.Table.from_pandas(windows[first : first + 5000], preserve_index=False)
            vectors = pa.FixedSizeListArray.from_arrays(rng.random(len(part) * WIDTH, np.float32), WIDTH)
            pq.write_table(part.append_column("embedding", vectors), parts / f"{first:09}.parquet")

        def draw(features):
            options = {"recordings": recordings, "window": 3, "hop": 3, "without_results": "silent"}
            cd.draw(cd.read_scores(listed, features=features, **options), budget=750, by="site", rng=1)

        read = timed(lambda: [len(pq.read_table(path)) for path in parts.iterdir()])
        without, helped = timed(lambda: draw(None)), timed(lambda: draw(folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(windows):,} windows, peak memory {peak:.1f} GB. CPU seconds:")
    print(f"one read {read:.1f}, a round {without:.1f}, a round with features {helped:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
