import numpy as np
import pytest
from matplotlib.figure import Figure

import calldensity as cd
from calldensity.simulations import Listener, study

bayes = pytest.importorskip("calldensity.bayes", exc_type=ImportError)


@pytest.fixture(scope="module")
def fit():
    """Sampled too briefly to converge."""
    world = study(8, 300, rng=0)
    review = Listener().answer(world, cd.draw(world.scores, 80, by="site", rng=0))
    sampling = bayes.Sampling(draws=20, retry=False)
    with pytest.warns(bayes.ConvergenceWarning):
        return bayes.fit(review, "~ treatment + elevation + (1 | site)", sampling=sampling, rng=0)


def test_odds_ratios_are_those_of_tidy_and_a_failed_run_is_marked(fit):
    ax = fit.plot(ax=Figure())
    assert ax.lines[0].get_xdata().tolist() == fit.tidy(odds_ratios=True)["estimate"].tolist()
    assert [text.get_text() for text in ax.texts] == ["NOT CONVERGED"]


def test_a_number_gives_a_curve_over_the_recorded_range(fit):
    ax = fit.plot("elevation", ax=Figure())
    x, y = ax.lines[0].get_data()
    assert [x[0], x[-1]] == fit.groups["elevation"].agg(["min", "max"]).tolist()
    assert y == pytest.approx(fit.predict({"elevation": x, "treatment": "control"})["estimate"].to_numpy())
    assert "control" in ax.get_title("left")


def test_a_category_gives_a_row_for_each_level(fit):
    ax = fit.plot("treatment", ax=Figure())
    held = {"treatment": ["control", "treated"], "elevation": np.sort(fit.groups["elevation"])[4]}
    assert [label.get_text() for label in ax.get_yticklabels()] == held["treatment"]
    assert ax.lines[0].get_xdata() == pytest.approx(fit.predict(held)["estimate"].to_numpy())
    with pytest.raises(ValueError, match="'treatment', 'elevation'"):
        fit.plot("site")
