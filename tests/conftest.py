import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy import special

import calldensity as cd
from calldensity.estimates import fitting

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def brief_fits():
    """The draws that steady a fit between seeds take time. Only tests of that wait for them."""
    with pytest.MonkeyPatch.context() as patch:
        usual = fitting._MOST_DRAWS
        patch.setattr(fitting, "_MOST_DRAWS", 1000)
        yield usual


@pytest.fixture
def steady_fits(brief_fits, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_DRAWS", brief_fits)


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


class Spring:
    """Birds at several sites, as BirdNET lists them. `occupancy` is each one's share of sites."""

    NAMES = ("Brown Creeper", "Hermit Thrush", "Pacific Wren", "Varied Thrush")

    def __init__(self, sites=6, weeks=3, occupancy=(0.2, 0.5, 0.7, 1), active=0.4, year=2024, hour=5, seed=0):
        rng = np.random.default_rng(seed)
        days = pd.date_range(f"{year}-05-06", periods=7 * weeks)
        files = [
            (f"site{site:02}", day)
            for site in range(sites)
            for day in days[np.isin(days.day_of_week, [0, 3])]
        ]
        names = [f"{site}/SM_{day:%Y%m%d}_{hour:02}0000.wav" for site, day in files]
        self.recordings = pd.DataFrame({"file": names, "duration": 120})
        windows = pd.DataFrame({"file": names, "site": [site for site, _ in files]})
        windows = windows.merge(pd.DataFrame({"start": np.arange(40) * 3.0}), how="cross")
        parts = []
        for name, share in zip(self.NAMES, occupancy, strict=False):
            present = (rng.permutation(sites) < round(share * sites)).repeat(2 * weeks)
            singing = (present & (rng.random(len(files)) < active)).repeat(40)
            call = singing & (rng.random(len(windows)) < 0.25)
            logit = np.where(call, rng.normal(-1, 1.5, len(call)), rng.normal(-5.5, 1.3, len(call)))
            parts.append(windows.assign(species=name, score=special.expit(logit).round(4), call=call))
        self.truth = pd.concat(parts, ignore_index=True)
        self.table = self.truth.query("score >= 0.1")[["file", "start", "species", "score"]]
        self.scores = self.read(self.table)

    def read(self, table, recordings=None):
        recordings = self.recordings if recordings is None else recordings
        options = {"site": "folder", "timezone": "UTC", "without_results": "silent"}
        return cd.read_scores(table, recordings=recordings, window=3, hop=3, **options)

    def answer(self, review):
        sheet = review.sheet()
        call = sheet.merge(self.truth, on=["species", "file", "start"], how="left")["call"]
        return review.with_labels(sheet.assign(label=np.where(call, "yes", "no")))

    def density(self, *by):
        return self.truth.groupby(["species", *by])["call"].mean().to_numpy()


@pytest.fixture(scope="session")
def make_spring():
    return Spring


@pytest.fixture(scope="session")
def spring():
    return Spring(sites=16)


@pytest.fixture(scope="session")
def spring_fit(spring):
    """Too few answers to settle every species at every site."""
    return cd.estimate(spring.answer(cd.draw(spring.scores, budget=60, by="site", rng=0)), by="site", rng=0)
