"""What formulas mean, and what is refused before any sampling."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity import bayes
from calldensity.bayes.fitting import regression_model
from calldensity.bayes.formula import DesignMatrix, Formula
from calldensity.simulations import World, study


def random_terms(review, formula):
    return [term.name for term in regression_model(review, formula).grouping.terms]


@pytest.fixture(scope="module")
def timed(answered):
    rng = np.random.default_rng(0)
    hours = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(0, 24 * 10, 4), unit="h")
    label = rng.random(len(hours) * 40) < 0.2
    windows = pd.DataFrame({"score": rng.normal(2.5 * label), "label": label, "at": hours.repeat(40)})
    windows = World(windows).windows
    windows["time"] = (windows.pop("at") + pd.to_timedelta(windows["start"], unit="s")).dt.tz_localize("UTC")
    return answered(World(windows), by=None)


def test_nested_and_crossed_intercepts(review, timed):
    assert random_terms(review, "~ (1 | region/site)") == ["region", "region:site"]
    assert random_terms(timed, "~ (1 | date) + (1 | hour)") == ["date", "hour", "residual"]
    slopes = ["region", "site", "metres | region", "treatment[treated] | region"]
    assert random_terms(review, "~ metres + (1 + metres + treatment | region)") == slopes


def test_sites_are_never_taken_for_replicates(world, answered):
    assert random_terms(answered(world, by=None), "~ treatment") == ["site"]
    assert random_terms(answered(study(2, 300, rng=1), 60), "~ treatment") == ["site"]


@pytest.mark.parametrize("formula", ["treatment", " ~treatment", "density ~ treatment", "~ 1 + `treatment`"])
def test_spellings_of_one_formula(formula, review):
    assert regression_model(review, formula).grouping.matrix.terms == ("Intercept", "treatment[treated]")


def test_splines_for_hour_and_season(timed, rough, tmp_path):
    fit = rough(timed, "~ cc(hour, period=24, df=2) + cr(day_of_year, df=2) + (1 | date)")
    assert len(fit.effects) == 4
    new = {"hour": [1, 25, 13], "day_of_year": 65, "date": "2024-03-05"}
    early, wrapped, noon = fit.predict(new)["estimate"]
    assert early == pytest.approx(wrapped)
    assert early != pytest.approx(noon)
    fit.save(tmp_path / "fit.nc")
    loaded = bayes.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    pd.testing.assert_frame_equal(loaded.densities("date"), fit.densities("date"), check_dtype=False)


@pytest.mark.parametrize(
    "formula", ["~ kind * x", "~ 0 + kind + scale(x)", "~ bs(x, df=4)", "~ C(year) + log(x)"]
)
def test_new_values_are_coded_as_the_fitted_ones(formula):
    table = pd.DataFrame({"kind": list("abc") * 4, "x": np.arange(1.0, 13), "year": [2020] * 6 + [2021] * 6})
    design = DesignMatrix(Formula.parse(formula), table)
    assert design.at(table.iloc[[7, 2]]) == pytest.approx(design.matrix[[7, 2]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ elevaton", "no column 'elevaton'. Choose from: .*elevation.*metres"),
        ("~ (1 | plot)", "no column 'plot'"),
        ("~ treatment +", "Cannot read the formula"),
        ("", "Cannot read the formula"),
        ("calls ~ treatment", "response is always call density"),
        ("~ (mtres | site)", "no column 'mtres'"),
        ("~ (1 | C(site))", "plain columns"),
        ("~ print(metres)", r"cannot use print\(\)"),
        ("~ metres + elevation", "elevation cannot be told apart"),
        ("~ treatment + site", r"write the site as \(1 \| site\)"),
        ("~ log(elevation)", "infinite or undefined"),
        ("~ cr(treatment, df=3)", "Cannot evaluate"),
        ("~ 0", "neither an intercept nor a covariate"),
        ("~ 0 + metres", "Keep the intercept"),
        ("~ hour", "times are not known"),
        ("~ file", "limit is 200"),
    ],
)
def test_bad_formulas(formula, message, review):
    with pytest.raises(ValueError, match=message):
        bayes.fit(review, formula)


def test_a_column_with_one_value(review):
    constant = replace(review, blocks=review.blocks.assign(crew="ours"), _groups={})
    for formula, message in (("~ crew", "ours in every recording"), ("~ (1 | crew)", "has the same crew")):
        with pytest.raises(ValueError, match=message):
            bayes.fit(constant, formula)


def test_too_many_groups(answered):
    review = answered(study(5001, 2, rng=1), by=None)
    with pytest.raises(ValueError, match=r"5,001 groups.*Round a continuous"):
        bayes.fit(review, "~ elevation")


def test_reviews_that_cannot_be_fitted(world):
    review = cd.draw(world.scores, 20, rng=1)
    with pytest.raises(ValueError, match="has been answered yet"):
        bayes.fit(review)
    with pytest.raises(ValueError, match="was answered yes"):
        bayes.fit(review.with_labels(review.sheet().assign(label="no")))
    with pytest.raises(TypeError, match="takes a Review"):
        bayes.fit(world.scores)


def test_several_species_need_naming(study):
    both = pd.concat([study.table.assign(species=name) for name in ("owl", "wren")])
    review = study.answer(cd.draw(cd.read_scores(both), 100, rng=1))
    with pytest.raises(ValueError, match="species=: owl, wren"):
        bayes.fit(review)
    with pytest.raises(ValueError, match="fits one species"):
        bayes.fit(review, species="all", method="beta")
    assert [sample.species for sample in regression_model(review, "~ 1", species="Wren").samples] == ["wren"]


def test_bad_options(review):
    for call, message in [
        (lambda: bayes.Priors(effect=0), "effect must be a positive"),
        (lambda: bayes.Priors(effects={"metres": 1}), "mean and a positive"),
        (lambda: bayes.Sampling(draws=0), "draws must be"),
        (lambda: bayes.fit(review, "~ metres", priors=bayes.Priors(effects={"m": (0, 1)})), "are: metres"),
        (lambda: bayes.fit(review, "~ metres", method="beta"), "study-level model"),
        (lambda: bayes.Priors(species_spread=-1), "species_spread must be a positive"),
        (lambda: bayes.fit(review, level=90), "level must"),
        (lambda: bayes.fit(review, sampling=bayes.Sampling(draws=100_000, chains=64)), "fewer draws"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_without_the_extra_the_error_says_how_to_install():
    script = "import sys; sys.modules['formulae'] = None; import calldensity.bayes"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert 'pip install "calldensity[bayes]"' in result.stderr


def test_a_fit_needs_no_pymc():
    script = "import sys, calldensity.bayes; assert not {'pymc', 'arviz', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
