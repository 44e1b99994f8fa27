"""What a user does with a fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special

from calldensity import bayes
from calldensity.cli.main import main
from calldensity.estimates.result import TIDY_COLUMNS

NEW = {"treatment": ["control", "treated"], "metres": 1500}


def test_tables_have_every_estimators_columns(fitted):
    tidy = fitted.tidy()
    assert tidy["term"].tolist() == ["Intercept", "treatment[treated]", "metres", "sd(site)"]
    assert tuple(tidy)[: len(TIDY_COLUMNS)] == TIDY_COLUMNS
    assert (tidy["reviewed"] == 300).all()
    by_treatment = fitted.densities("treatment")
    assert list(by_treatment) == ["species", "treatment", *TIDY_COLUMNS[1:], "converged"]
    assert by_treatment["windows"].tolist() == [12_000, 12_000]
    with pytest.raises(ValueError, match="not divided by 'region'"):
        fitted.densities("region")


def test_odds_ratios(fitted):
    columns = ["estimate", "conf_low", "conf_high"]
    ratios = fitted.tidy(odds_ratios=True)
    assert tuple(ratios["term"]) == fitted.effects
    assert np.log(ratios[columns].to_numpy()) == pytest.approx(
        fitted.tidy().loc[1:2, columns].to_numpy(), abs=1e-4
    )


def test_predictions(fitted):
    intercept, treated, metres = np.moveaxis(fitted.idata.posterior["coefficient"].to_numpy(), 2, 0)
    typical, average, new = (
        fitted.predict(NEW, unnamed=kind, rng=1) for kind in ("typical", "average", "new")
    )
    assert typical["estimate"][1] == pytest.approx(
        np.median(special.expit(intercept + treated + 1500 * metres))
    )
    assert (average["estimate"] > typical["estimate"]).all()
    assert (new["std_error"] > 1.3 * typical["std_error"]).all()
    sites = fitted.predict(fitted.groups)["estimate"].to_numpy()
    assert sites == pytest.approx(fitted.densities()["estimate"].to_numpy(), abs=0.06)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"treatment": "control"}, "Give a value of 'metres'"),
        ({"treatment": "burned", "metres": 1}, "Choose from: control, treated"),
        ({"treatment": "control", "metres": "high"}, "must be a number"),
        ({"treatment": "control", "metres": np.nan}, "is missing"),
        ({"treatment": "control", "metres": 1, "site": "moon"}, r"site\[moon\]"),
    ],
)
def test_bad_predictions(new, message, fitted):
    with pytest.raises(ValueError, match=message):
        fitted.predict(new)


def test_arviz_object(fitted, review):
    import arviz

    idata = fitted.idata
    assert idata.posterior["random_effect"].sel(level="site[site01]").dims == ("chain", "draw")
    assert set(idata.log_likelihood["clip"].to_numpy()) == set(review.drawn["clip"])
    assert list(arviz.summary(idata, var_names=["coefficient"]).index)[-1] == "coefficient[metres]"
    heard = float(idata.observed_data["answer"].mean())
    after, before = (
        group["answer"].mean("clip") for group in (idata.posterior_predictive, idata.prior_predictive)
    )
    assert after.quantile(0.05) < heard < after.quantile(0.95)
    assert before.std() > 3 * after.std()
    counts = idata.posterior_predictive["counts"]
    gap = abs(counts.mean(["chain", "draw"]) - idata.observed_data["counts"])
    assert (gap < 4 * counts.std(["chain", "draw"]) + 1).all()


def test_save_and_load(fitted, tmp_path):
    import arviz

    path = tmp_path / "fit.nc"
    fitted.save(path)
    loaded = bayes.load(path)
    assert repr(loaded) == repr(fitted)
    pd.testing.assert_frame_equal(loaded.tidy(), fitted.tidy())
    pd.testing.assert_frame_equal(loaded.predict(NEW), fitted.predict(NEW))
    pd.testing.assert_frame_equal(loaded.densities(), fitted.densities())
    loaded.save(path)
    assert "answer" in arviz.from_netcdf(path).log_likelihood
    with pytest.raises(ValueError, match="pymc_model"):
        _ = loaded.model
    with pytest.raises(ValueError, match=r"end its name in \.nc"):
        fitted.save(tmp_path / "labels.csv")
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        bayes.load(tmp_path / "cut.nc")


def test_a_fit_that_has_not_converged_never_looks_like_one_that_has(review, rough, fitted):
    with pytest.warns(bayes.ConvergenceWarning):
        fit = rough(review, "~ treatment", draws=20)
    for table in (
        fit.tidy(),
        fit.tidy(odds_ratios=True),
        fit.densities(),
        fit.predict({"treatment": "control"}),
    ):
        assert not table["converged"].any()
    assert repr(fit).startswith("NOT CONVERGED")
    assert "NOT CONVERGED" in fit._repr_html_()
    assert "NOT CONVERGED" in fit.methods()
    assert "NOT CONVERGED" not in repr(fitted)


def test_command_line(review, tmp_path):
    review.save(tmp_path / "owl")
    out, saved = tmp_path / "ratios.csv", tmp_path / "fit.nc"
    command = ["fit", str(tmp_path / "owl"), "~ treatment", "--seed", "1", "--out", str(out)]
    result = CliRunner().invoke(main, [*command, "--table", "odds-ratios", "--save", str(saved)])
    assert result.exit_code == 0, result.output
    assert pd.read_csv(out)["estimate"][0] == pytest.approx(
        bayes.load(saved).tidy(odds_ratios=True)["estimate"][0]
    )
    result = CliRunner().invoke(main, [*command, "--draws", "20"])
    assert result.exit_code == 1
    assert "NOT CONVERGED" in result.stderr
    assert not pd.read_csv(out)["converged"].any()


def test_a_fit_saved_in_format_1_opens_whole():
    with pytest.warns(bayes.ConvergenceWarning):  # it has few draws, to stay small
        fit = bayes.load(Path(__file__).parent / "stored/fit.nc")
    assert fit.tidy().set_index("term")["estimate"].to_dict() == pytest.approx(
        {"Intercept": -0.651998, "treatment[treated]": 1.240851, "sd(site)": 0.778593}, abs=1e-6
    )
    assert fit.densities("treatment")["estimate"].tolist() == pytest.approx([209 / 600, 388 / 600])
    assert fit.predict({"treatment": "treated"})["estimate"].item() == pytest.approx(0.6138098)
    assert fit.idata["posterior_predictive"]["answer"].shape == (2, 20, 24)
    assert "24 drawn at random" in fit.methods()


def test_a_community_saved_in_format_2_opens_whole():
    with pytest.warns(bayes.ConvergenceWarning):
        fit = bayes.load(Path(__file__).parent / "stored/community.nc")
    tables = {
        (-3.8401, -0.628546, 0.833825): fit.tidy()[:3],
        (2.156412, -0.465246): fit.tidy(presence=True)[:2],
        (0.0263021, 0.0085938, 0.0184896, 0.0140625): fit.densities("treatment"),
        (0.0088966, 0.0112425): fit.predict({"treatment": "treated"}, unnamed="average"),
        (0.0286014, 0.0149371): fit.predict(fit.groups.head(1), rng=1),
    }
    for released, table in tables.items():
        assert table["estimate"].tolist() == pytest.approx(released, rel=1e-4)
    assert fit.idata["posterior_predictive"]["counts"].sizes["species"] == 2
    assert "presence: treatment[treated]" in repr(fit)
    assert len(fit.anova()) == 6
