"""The CPU time of a report on 100 species at 20 sites, beside that of its estimate."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import calldensity as cd

SPECIES, SITES, FILES, LENGTH, ROWS = 100, 20, 60, 100, 60_000

rng = np.random.default_rng(0)
files = np.array([f"site {site:02}/{number}.wav" for site in range(SITES) for number in range(FILES)])
table = pd.DataFrame(
    {
        "file": rng.choice(files, ROWS),
        "start": 3.0 * rng.integers(LENGTH, size=ROWS),
        "species": np.char.add("species ", rng.integers(SPECIES, size=ROWS).astype(str)),
    }
).drop_duplicates()
table["score"] = 0.1 + 0.9 * rng.beta(0.5, 3, len(table))
recordings = pd.DataFrame({"file": files, "duration": 3 * LENGTH})
scores = cd.read_scores(table, recordings=recordings, site="folder", window=3, hop=3)
review = cd.draw(scores, budget=1500, by="site", rng=0)
clips = review.clips()
review = review.with_labels(clips.assign(label=rng.random(len(clips)) < clips["score"].fillna(0)))

start = time.process_time()
fit = cd.estimate(review, by="site", rng=0)
print(f"estimate: {time.process_time() - start:.1f} s")
with tempfile.TemporaryDirectory() as folder:
    for job, write, name in (("report", cd.report, "a.html"), ("save", cd.Estimate.save, "a.estimate")):
        start = time.process_time()
        write(fit, path := Path(folder, name))
        print(f"{job}: {time.process_time() - start:.1f} s, {path.stat().st_size / 1e6:.1f} MB")
