import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import calldensity as cd

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CALLDENSITY_DATA")
    if not folder:
        pytest.skip("set CALLDENSITY_DATA to run the tests on real data")
    return Path(folder)


@pytest.fixture(scope="session")
def birdnet_folder():
    if "CALLDENSITY_BIRDNET" not in os.environ:
        (pytest.fail if os.environ.get("CALLDENSITY_REQUIRE_ALL") else pytest.skip)(
            "needs CALLDENSITY_BIRDNET"
        )
    pytest.importorskip("ai_edge_litert")
    return Path(os.environ["CALLDENSITY_BIRDNET"])


class Study:
    """Windows with known labels, at sites of given densities."""

    def __init__(self, densities=(0.3, 0.1, 0.02), size=2400, gap=2.5, seed=0):
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(len(densities)), size)
        position = np.tile(np.arange(size), len(densities))
        label = rng.random(len(site)) < np.array(densities)[site]
        self.truth = pd.DataFrame(
            {
                "file": [f"s{s}/{p // 20:04}.wav" for s, p in zip(site, position, strict=True)],
                "start": position % 20 * 1.5,
                "end": position % 20 * 1.5 + 1.5,
                "score": rng.normal(gap * label),
                "site": [f"s{s}" for s in site],
                "label": label,
            }
        )
        self.table = self.truth.drop(columns="label")
        self.scores = cd.read_scores(self.table)
        self.recordings = self.table.groupby(["file", "site"], as_index=False).agg(duration=("end", "max"))
        self.density = label.mean()
        self.by_site = self.truth.groupby("site")["label"].mean().to_numpy()

    def cut(self, cutoff):
        listed = self.table[self.table["score"] > cutoff].drop(columns="site")
        return cd.read_scores(listed, recordings=self.recordings, window=1.5, hop=1.5)

    def fill(self, sheet):
        heard = sheet[["file", "start"]].merge(self.truth, how="left")["label"]
        return sheet.assign(label=heard.map({True: "yes", False: "no"}).to_numpy())

    def answer(self, review):
        return review.with_labels(self.fill(review.sheet()))

    def review(self, n=200, rng=0, **options):
        return self.answer(cd.draw(self.scores, n, rng=rng, **options))


@pytest.fixture(scope="session")
def make_study():
    return Study


@pytest.fixture(scope="session")
def study():
    return Study()
