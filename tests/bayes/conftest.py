import numpy as np
import pandas as pd
import pytest
from scipy import special

import calldensity as cd
from calldensity import bayes
from calldensity.simulations import Effect, Listener, study


@pytest.fixture(scope="session")
def answered():
    def answer(world, clips=300, by="site", **listener):
        return Listener(**listener).answer(world, cd.draw(world.scores, clips, by=by, rng=1), rng=1)

    return answer


@pytest.fixture(scope="session")
def world():
    return study(20, 1200, site_sd=0.4, treatment=Effect(odds_ratio=4), rng=1)


@pytest.fixture(scope="session")
def review(world, answered):
    sites = world.truth(["site", "elevation"])
    sites = sites.assign(metres=1500 + 200 * sites["elevation"], region=[f"r{n // 4}" for n in range(20)])
    return answered(world).with_covariates(sites[["site", "metres", "region"]], on="site")


@pytest.fixture(scope="session")
def fitted(review):
    return bayes.fit(review, "~ treatment + metres + (1 | site)", rng=1)


@pytest.fixture(scope="session")
def rough():
    """A fit with few draws, for tests that need no precision."""

    def fit(*arguments, draws=100, **options):
        return bayes.fit(*arguments, sampling=bayes.Sampling(draws=draws), rng=1, **options)

    return fit


class Birds:
    """Species that are each absent from a fifth of the sites. Treated sites are windy, and scores are cut."""

    def __init__(self, effects, sites=16, files=24, budget=900, seed=0):
        rng, shape = np.random.default_rng(seed), (sites, files, 40)
        site, file, start = np.indices(shape).reshape(3, -1)
        treated = (np.arange(sites) % 2)[:, None, None]
        windows = pd.DataFrame({"site": np.char.mod("s%02d", site), "start": 3.0 * start, "day": file // 8})
        windows["file"] = windows["site"] + np.char.mod("/%02d.wav", file)
        windows["treatment"] = np.where(site % 2, "treated", "control")
        gusts, parts = 3 * treated * (rng.random((sites, files, 1)) < 0.2), []
        for number, effect in enumerate(effects):
            density = special.expit(-3.6 + effect * (treated - 0.5) + rng.normal(0, 0.3, treated.shape))
            call = rng.random(shape) < density * (rng.permutation(sites) >= sites // 5)[:, None, None]
            score = np.where(call, rng.normal(-1, 1.5, shape), rng.normal(-7 + gusts, 1.3, shape))
            parts.append(windows.assign(species=f"bird {number}", score=score.ravel(), call=call.ravel()))
        self.truth = pd.concat(parts, ignore_index=True)
        listed = self.truth.query("score > -2.2")[["file", "start", "species", "score"]]
        recordings = windows.drop(columns="start").drop_duplicates().assign(duration=120)
        scores = cd.read_scores(listed, recordings=recordings, window=3, hop=3, without_results="silent")
        self.unheard = cd.draw(scores, budget=budget, species="all", by="site", rng=seed)
        self.sheet = self.fill(self.unheard.sheet())
        self.review = self.unheard.with_labels(self.sheet)

    def fill(self, sheet):
        call = sheet.merge(self.truth, on=["species", "file", "start"], how="left")["call"]
        return sheet.assign(label=np.where(call, "yes", "no"))


@pytest.fixture(scope="session")
def make_birds():
    return Birds
