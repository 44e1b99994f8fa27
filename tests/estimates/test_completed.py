import re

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
    assert "treat sites as replicates: pool_fits" in " ".join(repr(comparison).split())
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

    def habitats(data):
        species = data.assign(found=data["calls"] > 0).groupby(["habitat", "site"])["found"].sum()
        test = stats.ttest_ind(species["wood"], species["bog"], equal_var=False)
        gap = species["wood"].mean() - species["bog"].mean()
        error = (species["wood"].sem() ** 2 + species["bog"].sem() ** 2) ** 0.5
        return {"term": ["wood"], "estimate": gap, "std_error": error, "df": test.df}

    gap = cd.pool_fits(fit.completed(5), habitats).iloc[0]
    assert gap["estimate"] == pytest.approx(cd.compare(cd.richness(fit, by="habitat")).tidy()["estimate"][0])
    counts = (spring.density("site").reshape(3, 8) > 0).sum(axis=0)
    welch = stats.ttest_ind(counts[1::2], counts[::2], equal_var=False).confidence_interval(0.9)
    # Barnard and Rubin's degrees of freedom are a little fewer than a complete data set's.
    assert gap["conf_high"] - gap["conf_low"] == pytest.approx(1.07 * np.ptp(welch), rel=0.07)
    assert gap["removable"] == pytest.approx(0)


def test_a_ratio_with_an_unheard_side_is_a_bound_that_holds_if_the_species_is_there(make_study):
    fit = cd.estimate(make_study(densities=(0.2, 0.0), gap=4).review(600), by="site", draws=1000, rng=0)
    heard, silent = fit.tidy().itertuples()
    assert (fit.draws["density"][0, 1] == 0).mean() > 0.95
    under, over = (cd.compare(fit, reference=other.site) for other in (heard, silent))
    gap, ratio = under.tidy().itertuples()
    assert ratio.conf_low == 0
    assert 0.5 < ratio.conf_high / (silent.conf_high / heard.estimate) < 4
    assert over.tidy().loc[1, ["conf_low", "conf_high"]].tolist() == pytest.approx(
        [1 / ratio.conf_high, np.inf]
    )
    assert gap.conf_high > -heard.conf_low - 1e-9
    assert "at most" in repr(under)
    assert "at least" in repr(over)
    twice = cd.compare({"then": fit, "now": fit})
    assert twice.tidy().iloc[-1][["conf_low", "conf_high"]].tolist() == [0, np.inf]
    assert not re.search(r" 0 to 0 |inf", repr(twice))


def test_a_detection_history_keeps_the_calls_that_nobody_heard(spring, review):
    history = cd.detection_history(cd.estimate(review, by=["site", "week"], draws=400, rng=0))
    true = spring.truth["call"].to_numpy().reshape(len(history), -1).any(axis=1)
    assert (history["heard"][true] == 0).mean() > 0.15
    assert history["detected"][true].mean() > 0.93
    assert history["detected"][~true].mean() < 0.15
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
    assert "Species richness compared by habitat" in run.stdout, run.output
