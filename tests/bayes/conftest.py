import pytest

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
    """A fit too short to converge, for tests that need no precision."""

    def fit(*arguments, draws=150, **options):
        sampling = bayes.Sampling(draws=draws, tune=60, chains=1, retry=False)
        with pytest.warns(bayes.ConvergenceWarning):
            return bayes.fit(*arguments, sampling=sampling, rng=1, **options)

    return fit
