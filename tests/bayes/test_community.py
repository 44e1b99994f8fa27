"""Several species at once, from a review on one budget."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import calldensity as cd
from calldensity import bayes
from calldensity.cli.main import main

EFFECTS = np.array([0.2, 0.6, 0.9, 1.1, 1.4, 1.8])
FORMULA, TERM = "~ treatment + (1 | site)", "treatment[treated]"


@pytest.fixture(scope="module")
def birds(make_birds):
    return make_birds(EFFECTS)


@pytest.fixture(scope="module")
def fit(birds):
    return bayes.fit(birds.review, FORMULA, species="all", sampling=bayes.Sampling(draws=200), rng=1)


def test_each_species_effect_and_the_communitys_are_found_in_spite_of_wind(fit, birds):
    listed = (birds.truth["score"] > -2.2).groupby(birds.truth["treatment"]).mean()
    assert np.log(listed["treated"] / listed["control"]) > EFFECTS.mean() + 0.2
    assert fit.converged
    rows = fit.tidy(0.99).query("term == @TERM")
    assert rows["species"].tolist() == ["community", *birds.review.species]
    truth = np.array([EFFECTS.mean(), *EFFECTS])
    held = (rows["conf_low"] < truth) & (truth < rows["conf_high"])
    assert held.all()
    assert fit.tidy().query("term == @TERM")["conf_low"].iloc[0] > 0
    assert rows["reviewed"].iloc[0] == rows["reviewed"][1:].sum() == len(birds.sheet)
    presence = fit.tidy(0.99, presence=True).iloc[1]
    assert presence["conf_low"] < 0 < presence["conf_high"]


def test_the_largest_effects_are_found_in_full(fit, birds, rough):
    assert np.corrcoef(fit.tidy().query("term == @TERM")["estimate"][1:], EFFECTS)[0, 1] > 0.7
    alone = rough(birds.review, FORMULA, species="bird 5")
    assert alone.tidy(0.99)["conf_high"].iloc[1] > EFFECTS[5]
    assert alone.tidy()["conf_low"].iloc[1] > 0


def test_densities_are_zero_where_a_species_is_absent(fit, birds):
    table = fit.densities("site")
    truth = birds.truth.groupby(["species", "site"])["call"].mean().to_numpy()
    assert (table["estimate"][truth == 0] == 0).mean() > 0.8
    assert ((table["conf_low"] <= truth) & (truth <= table["conf_high"]))[truth > 0].mean() > 0.8
    # Where it is all but ruled out, the interval still says how much could have been overlooked.
    unlikely = (fit.idata.posterior["present"].mean(["chain", "draw"]) < 0.03).to_numpy().ravel()
    assert unlikely.any()
    assert (table["conf_high"][unlikely] > 0).all()


def test_predictions_allow_for_absence(fit, birds):
    typical, average, new = (
        fit.predict({"treatment": "control"}, unnamed=kind, level=0.98, rng=1)
        for kind in ("typical", "average", "new")
    )
    assert typical["species"].tolist() == list(birds.review.species)
    # Absence lowers the average, and the spread among sites raises it.
    assert (average["estimate"] / typical["estimate"]).median() < 1
    assert (typical["conf_low"] > 0).all()
    assert (new["conf_low"] == 0).all()
    own = fit.predict(fit.groups, rng=1)["estimate"]
    assert own.to_numpy() == pytest.approx(fit.densities()["estimate"].to_numpy(), abs=0.05)


def test_printout_plots_arviz_and_the_saved_fit(fit, tmp_path):
    import arviz

    assert "6 species" in repr(fit)
    assert "presence: " + TERM in repr(fit)
    ax = fit.plot(ax=Figure())
    assert ax.get_yticklabels()[0].get_text() == "community"
    assert ax.lines[0].get_xdata().tolist() == fit.tidy(odds_ratios=True)["estimate"].tolist()
    assert len(fit.plot("treatment", species=["bird 0", "bird 3"], ax=Figure())) == 2
    summary = arviz.summary(fit.idata, var_names=["community_coefficient", "coefficient"])
    assert len(summary) == 2 * 7
    fit.save(tmp_path / "fit.nc")
    loaded = bayes.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    for table in (
        lambda a: a.tidy(presence=True),
        lambda a: a.predict(a.groups, rng=1),
        bayes.Regression.densities,
    ):
        pd.testing.assert_frame_equal(table(loaded), table(fit))


def test_one_species_learns_from_its_picked_clips(birds, rough):
    fit = rough(birds.review, FORMULA, species="bird 5")
    row = fit.tidy(0.99).iloc[1]
    assert row["reviewed"] == (birds.sheet["species"] == "bird 5").sum()
    assert row["conf_low"] < EFFECTS[5]
    assert row["estimate"] > 0


def test_a_sample_and_its_picked_clips_are_judged_by_their_context(spring, rough):
    review = cd.draw_top(cd.draw(spring.scores, 150, species="Pacific Wren", rng=1), 8, by="site", rng=1)
    assert review.default_method == "community"
    whole = rough(spring.answer(review)).tidy(0.98).iloc[-1]
    assert whole["conf_low"] < spring.density()[2] < whole["conf_high"]


def test_a_species_without_a_yes_is_named(birds, rough):
    label = birds.sheet["label"].where(birds.sheet["species"] != "bird 0", "no")
    fit = rough(birds.unheard.with_labels(birds.sheet.assign(label=label)), species="all")
    assert "No clip was answered yes for bird 0" in " ".join(fit.printout().notes)
    assert fit.tidy().query("term == 'density'")["estimate"].argmin() == 0


def test_a_species_called_community_is_refused(study):
    both = pd.concat([study.table.assign(species=name) for name in ("community", "wren")])
    with pytest.raises(ValueError, match="all species together"):
        bayes.fit(study.answer(cd.draw(cd.read_scores(both), 20, rng=1)), species="all")


def test_command_line(birds, tmp_path):
    birds.review.save(tmp_path / "spring")
    options = ["--species", "all", "--draws", "20", "--table", "presence", "--out", str(tmp_path / "out.csv")]
    result = CliRunner().invoke(main, ["fit", str(tmp_path / "spring"), FORMULA, *options])
    assert "NOT CONVERGED" in result.stderr
    assert pd.read_csv(tmp_path / "out.csv")["species"].unique().tolist() == [
        "community",
        *birds.review.species,
    ]
