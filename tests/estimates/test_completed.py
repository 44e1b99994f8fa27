import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import stats

import calldensity as cd
from calldensity.cli.main import main

HABITATS = pd.DataFrame({"site": [f"site{n:02}" for n in range(16)], "habitat": ["bog", "wood"] * 8})


@pytest.fixture(scope="module")
def review(spring):
    return spring.answer(cd.draw(spring.scores, budget=200, by="site", rng=0)).with_covariates(HABITATS)


@pytest.fixture(scope="module")
def fit(review):
    return cd.estimate(review, by=["habitat", "site"], draws=400, rng=0)


def test_completed_data_are_joint_draws_that_keep_what_was_heard(fit):
    table = fit.completed(400)
    assert list(table) == [".imp", "species", "habitat", "site", "windows", "calls"]
    calls = table["calls"].to_numpy().reshape(400, 4, 16)
    assert np.allclose(calls / 240, fit.draws["density"][:, :, 0].transpose("draw", ...))
    assert (calls.min(axis=0).ravel() >= fit.presence()["heard"]).all()
    with pytest.raises(ValueError, match="from 1 to this estimate's 400"):
        fit.completed(401)


def test_richness_is_averaged_over_each_habitats_sites_and_compared(fit):
    means = cd.richness(fit).tidy().groupby("habitat")["estimate"].mean()
    richness = cd.richness(fit, by="habitat")
    assert richness.tidy().set_index("habitat")["estimate"].to_dict() == pytest.approx(means.to_dict())
    assert "Mean species richness of a site, by habitat" in repr(richness)
    comparison = cd.compare(richness)
    gap = comparison.tidy().iloc[0]
    assert gap["estimate"] == pytest.approx(means["wood"] - means["bog"], abs=0.13)
    assert gap["general_low"] < gap["conf_low"] < gap["conf_high"] < gap["general_high"]
    assert 0 < gap["removable"] < 1
    assert "species richness" in comparison.plot(ax=Figure()).get_xlabel()
    assert len(richness.plot(ax=Figure()).patches) == 2
    assert cd.compare({"then": richness, "now": richness}).tidy()["estimate"].tolist() == [0, 1, 0, 1]
    with pytest.raises(ValueError, match="not by week"):
        cd.richness(fit, by="week")
    with pytest.raises(ValueError, match="same list of species"):
        cd.compare({"then": richness, "now": fit})


def test_with_every_window_heard_richness_is_compared_as_welch_would(make_spring):
    spring = make_spring(sites=8, weeks=1, occupancy=(0.4, 0.6, 0.8), active=0.8)
    review = spring.answer(cd.draw(spring.scores, budget=5000, by="site", rng=0)).with_covariates(
        HABITATS[:8]
    )
    fit = cd.estimate(review, by=["habitat", "site"], draws=50, rng=0)
    gap = cd.compare(cd.richness(fit, by="habitat")).tidy().iloc[0]
    counts = (spring.density("site").reshape(3, 8) > 0).sum(axis=0)
    welch = stats.ttest_ind(counts[1::2], counts[::2], equal_var=False).confidence_interval(0.9)
    # Barnard and Rubin's degrees of freedom are a little fewer than a complete data set's.
    assert gap["general_high"] - gap["general_low"] == pytest.approx(1.07 * np.ptp(welch), rel=0.07)
    assert gap["removable"] == pytest.approx(0)


def test_a_detection_history_keeps_the_calls_that_nobody_heard(spring, review):
    history = cd.detection_history(cd.estimate(review, by=["site", "week"], draws=400, rng=0))
    true = spring.truth["call"].to_numpy().reshape(len(history), -1).any(axis=1)
    assert (history["heard"][true] == 0).mean() > 0.15
    assert history["detected"][true].mean() > 0.93
    assert history["detected"][~true].mean() < 0.12
    assert history["detected"].notna().all()


def test_fits_are_pooled_by_rubins_rules():
    fits = pd.DataFrame({".imp": [1, 2, 3], "term": "slope", "estimate": [1.0, 2, 3], "std_error": 1.0})
    row = cd.pool_fits(fits).iloc[0]
    total, df = 1 + 4 / 3, 2 * (1 + 3 / 4) ** 2
    assert row["conf_high"] == pytest.approx(2 + stats.t.ppf(0.95, df) * total**0.5)
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(2 / total**0.5, df))
    assert row["removable"] == pytest.approx(1 - total**-0.5)
    alone = cd.pool_fits(fits, lambda own: own[["term", "estimate"]]).iloc[0]
    assert alone[["conf_low", "conf_high", "removable"]].tolist() == pytest.approx([1.1, 2.9, 1])
    with pytest.raises(ValueError, match="no figure for slope"):
        cd.pool_fits(fits.assign(std_error=[1, np.nan, 1]))
    with pytest.raises(ValueError, match="two completed data sets"):
        cd.pool_fits(fits[:1])


def test_the_commands_give_completed_data_and_compare_richness(fit, tmp_path):
    fit.save(path := str(tmp_path / "spring.estimate"))
    run = CliRunner().invoke(main, ["estimate", path, "--table", "completed", "--out", "-"])
    assert run.stdout.split() == fit.completed().to_csv(index=False).split()
    run = CliRunner().invoke(main, ["compare", path, "--between", "habitat", "--table", "richness"])
    assert "at sites like these" in run.stdout, run.output
