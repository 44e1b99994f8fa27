"""Trends, whole factors, and what more listening or other priors would change."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special

from calldensity import bayes
from calldensity.simulations import Classifier, Effect, World, study

YEARS = np.arange(2021, 2027)


def yearly_world(fall=0.2, good_year=0.0, leaving=False):
    """Twelve sites. The best join in the fourth year, which a plain mean would take for a rise."""
    rng = np.random.default_rng(0)
    site, year = (a.ravel() for a in np.meshgrid(np.arange(12), np.arange(6), np.arange(400))[:2])
    density = 0.1 * (1 - fall) ** year * np.exp(good_year * (year == 2) + 0.7 * (site >= 9))
    label = rng.random(len(site)) < density * ~(leaving & (site < 2 * year - 2))
    columns = {"site": np.char.mod("s%02d", site), "year": YEARS[year], "label": label}
    table = pd.DataFrame(
        columns | {"score": rng.normal(3.5 * label), "habitat": np.array(list("abc"))[site % 3]}
    )
    return World(table[(site < 9) | (year >= 3)].reset_index(drop=True))


@pytest.fixture(scope="module")
def declining(answered, rough):
    return rough(answered(yearly_world(good_year=0.6), 500), "~ year + habitat + (1 | site)")


def test_a_trend_is_a_percentage_a_year_from_the_first_year(declining, tmp_path):
    row = declining.trend(0.98).iloc[0]
    assert -40 < row["conf_low"] < -21 < row["conf_high"] < 0
    assert special.expit(declining.tidy()["estimate"][0]) == pytest.approx(0.13, abs=0.06)
    assert "% a year" in repr(declining)
    assert "counted from 2021" in declining.methods()
    declining.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bayes.load(tmp_path / "fit.nc").index(), declining.index())


def test_the_index_shows_a_good_year_and_not_the_sites_that_joined(declining):
    index = declining.index()
    truth = 0.8 ** np.arange(6) * np.exp(0.6 * (YEARS == 2023))
    assert index["year"].tolist() == YEARS.tolist()
    assert (index["estimate"] / index["estimate"][0]).to_numpy() == pytest.approx(truth, rel=0.3)
    ax = declining.plot("year", ax=Figure())
    assert ax.lines[0].get_ydata().tolist() == index["estimate"].tolist()
    assert (ax.get_xticks() % 1 == 0).all()


def test_a_trend_counts_the_sites_that_are_lost(answered, rough):
    fit = rough(answered(yearly_world(fall=0, leaving=True), 500), "~ year", absence=True)
    assert fit.tidy(presence=True)["conf_high"][1] < 0
    assert fit.trend()["estimate"][0] < min(100 * np.expm1(fit.tidy()["estimate"][1]) - 5, -8)


def test_years_as_categories_and_no_year(answered, rough, fitted):
    fit = rough(answered(yearly_world(), 300), "~ C(year)")
    assert fit.effects[0] == "C(year)[2022]"
    assert "2021 for year" in fit.methods()
    assert fit.trend()["estimate"][0] == pytest.approx(-20, abs=8)
    assert fit.anova()["p_value"].item() < 0.05
    with pytest.raises(ValueError, match="numeric `year`"):
        fitted.trend()


def test_a_factor_is_tested_as_a_whole_whatever_its_coding(declining, review, rough):
    tests = declining.anova().set_index("term")
    assert tests["df"].to_dict() == {"year": 1, "habitat": 2}
    assert tests["p_value"]["habitat"] > 0.1 > 0.01 > tests["p_value"]["year"]
    assert "habitat as a whole: p = " in repr(declining)
    assert "reference level was a for habitat" in declining.methods()
    usual, means = (rough(review, formula).anova().iloc[0] for formula in ("~ treatment", "~ 0 + treatment"))
    assert means["df"] == 1
    assert means["statistic"] == pytest.approx(usual["statistic"], rel=0.35)


def test_removable_foresees_the_interval_with_every_window_heard(answered, rough):
    world = study(
        16, 200, 0.2, site_sd=0.8, classifier=Classifier(auc=0.75), treatment=Effect(odds_ratio=2), rng=1
    )
    few, every = (rough(answered(world, n), "~ treatment", draws=400).tidy().iloc[1] for n in (60, 3200))
    assert every["removable"] < 0.02
    assert few["removable"] > 0.15
    assert few["removable"] == pytest.approx(1 - every["std_error"] / few["std_error"], abs=0.2)


def test_checks_and_sensitivity(review, rough, tmp_path):
    fit = rough(review, "~ treatment")
    assert fit.checks()[["species", "agrees", "ess"]].to_numpy().tolist() == [["target", True, 400]]
    table = fit.sensitivity(odds_ratios=True)
    assert table["prior"].tolist() == ["default", *bayes.Priors().rivals()]
    assert table["estimate"].nunique() == len(table)
    assert table["estimate"].to_numpy() == pytest.approx(table["estimate"][0], rel=0.3)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bayes.load(tmp_path / "fit.nc").checks(), fit.checks())
    with pytest.raises(ValueError, match="needs the review"):
        bayes.load(tmp_path / "fit.nc").sensitivity()
