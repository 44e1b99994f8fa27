import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import calldensity as cd
from calldensity.cli.main import main
from calldensity.stats.completed import Population, daily_variation, trend_fit
from calldensity.stats.context import KINDS
from calldensity.stats.model.terms import Counted
from calldensity.stats.planning import Pretence

STUDY = {"sites": 12, "days": 5, "years": 2, "change": -0.5}


@pytest.fixture(scope="module")
def spring_fit(make_spring):
    spring = make_spring(sites=8, occupancy=(0, 0.75))
    return cd.estimate(
        spring.answer(cd.draw(spring.scores, budget=100, by="site", rng=0)), by="site", draws=400, rng=0
    )


def pairs_confirmed(review):
    clips = review.clips().query("label == 'yes'")
    return clips.groupby(["species", clips["file"].str[:6]]).ngroups


def test_a_plan_foresees_what_the_next_round_confirms(spring):
    review = spring.answer(cd.draw(spring.scores, budget=30, by="site", rng=0))
    plan = cd.plan(review, budget=100, trials=4, rng=0)
    rows = plan.tidy().set_index(["answers", "term"])
    assert rows.loc[(0, "confirmed"), "estimate"] == pairs_confirmed(review)
    confirmed = pairs_confirmed(spring.answer(cd.draw_more(review, budget=100, rng=0)))
    low, high = rows.loc[(100, "confirmed"), ["low", "high"]]
    assert rows.loc[(0, "confirmed"), "estimate"] < low <= confirmed <= high
    assert confirmed > rows.loc[(0, "confirmed"), "estimate"] + 3
    assert rows.loc[(100, "unsettled"), "estimate"] < rows.loc[(0, "unsettled"), "estimate"]
    assert len(plan.plot(ax=Figure())) == 3


def test_a_plan_for_more_answers_than_windows_hears_them_all(make_spring):
    scores = make_spring(sites=2, weeks=1, occupancy=(1,), active=1).scores
    last = cd.plan(scores, budget=1000, rounds=2, by="site", trials=2, rng=0).tidy().query("answers == 1000")
    assert last.set_index("term").loc["unsettled", "high"] == 0


def test_a_plan_refuses_what_it_would_ignore(spring, spring_fit):
    with pytest.raises(ValueError, match="no use for density="):
        cd.plan(spring.scores, budget=100, density=0.1)
    with pytest.raises(ValueError, match="budget=500"):
        cd.plan(spring_fit.review)
    with pytest.raises(ValueError, match="rounds must be"):
        cd.plan(spring.scores, budget=100, rounds=0)


def test_a_plan_foretells_real_widths_and_inverts(make_study):
    study = make_study(densities=(0.1,), size=20_000, gap=1.81)  # ROC-AUC 0.9
    plan = cd.plan(study.scores, [100, 400], density=0.1, trials=12, rng=0)
    small, large = plan.tidy().itertuples()
    real = pd.concat(cd.estimate(study.review(400, rng=seed), rng=seed).tidy()[:1] for seed in range(12))
    assert large.width == pytest.approx((real["conf_high"] - real["conf_low"]).mean(), rel=0.15)
    assert plan.clips_for(large.width)["clips"][0] == 400
    assert 100 < plan.clips_for((small.width + large.width) / 2)["clips"][0] < 400
    assert plan.clips_for(large.width / 2).iloc[0][["clips", "extrapolated"]].tolist() == [1600, True]
    assert "told from zero" in repr(plan)


def test_the_smallest_density_is_heard_as_often_as_promised(make_study):
    size, rng = 4000, np.random.default_rng(0)
    scores = make_study(densities=(0.0,), size=size).scores
    smallest = cd.plan(scores, 50, density=0.1, trials=2, rng=0).tidy()["smallest_density"][0]
    # The design sees ranks alone, so one set of draws serves every simulated study.
    drawn = [cd.draw(scores, 50, rng=seed).clips()["score"] for seed in range(20)]
    ranks = np.searchsorted(scores.tally("target")[0], drawn)
    heard = []
    for _ in range(300):
        label = rng.random(size) < smallest
        heard.append(label[np.argsort(rng.normal(1.81 * label))][ranks].any(axis=1))
    assert np.mean(heard) == pytest.approx(0.8, abs=0.05)


def test_power_grows_with_the_change_the_sites_and_the_listening():
    assumed = {"density": 0.1, "occupancy": 0.8, "auc": 0.99, "windows": 200, "trials": 8, "rng": 0}
    plan = cd.plan(sites=[5, 20], days=5, years=2, change=[-0.6, -0.01], clips=600, **assumed)
    power = plan.tidy().query("term == 'power'").set_index(["change", "sites"])
    assert power.loc[(-0.6, 20), "estimate"] > max(0.6, power.loc[(-0.6, 5), "estimate"] + 0.2)
    assert power.loc[-0.01, "all_heard"].between(0.02, 0.09).all()
    [few] = cd.plan(sites=20, days=5, years=2, change=-0.6, clips=10, **assumed).tidy().itertuples()
    assert few.estimate < power.loc[(-0.6, 20), "estimate"]
    assert few.removable > power.loc[(-0.6, 20), "removable"]
    assert plan.plot(ax=Figure()).lines[0].get_ydata().tolist() == power.loc[-0.6, "estimate"].tolist()


def test_the_commands_plan_from_a_review_a_pilot_or_nothing(spring_fit, tmp_path):
    def table(*words):
        run = CliRunner().invoke(
            main, ["plan", *map(str, words), "--trials", "2", "--seed", "0", "--out", "-"]
        )
        assert run.exit_code == 0, run.output
        return pd.read_csv(io.StringIO(run.stdout))

    spring_fit.review.save(tmp_path / "spring")
    spring_fit.save(tmp_path / "pilot.estimate")
    study = [word for name, value in STUDY.items() for word in (f"--{name}", value)]
    assert table(tmp_path / "spring", "--budget", 30)["answers"].max() == 30
    plan = cd.plan(spring_fit, **STUDY, trials=2, rng=0)
    assert plan.tidy()["species"].tolist() == ["Hermit Thrush"]
    assert "A day has 40 windows" in repr(plan)
    assert table(tmp_path / "pilot.estimate", *study)["all_heard"][0] == pytest.approx(
        plan.tidy()["all_heard"][0], abs=0.05
    )
    assert table(*study, "--density", 0.1, "--occupancy", 0.5)["term"].tolist() == ["power"]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"days": None}, "give days="),
        ({"years": 1}, "years= takes whole numbers from 2"),
        ({"change": -30}, "a fall of 30%"),
        ({"change": "less"}, "change= takes numbers"),
        ({"budget": 100}, "no use for budget="),
        ({"scores": None}, "without a pilot, give density=, occupancy="),
        ({"species": "Brown Creeper"}, "No call of Brown Creeper"),
        ({"sites": range(1000, 2000), "years": 9}, "too much to simulate"),
    ],
)
def test_power_says_what_it_lacks(spring_fit, changed, message):
    with pytest.raises(ValueError, match=message):
        cd.plan(**({"scores": spring_fit, **STUDY} | changed))


@pytest.mark.parametrize("daily", [0, 0.5, 2])
def test_the_variation_between_days_is_found_through_a_poor_classifier(daily):
    rng, site, scores = (
        np.random.default_rng(0),
        np.arange(100).repeat(30),
        np.array([[0.97, 0.03], [0.6, 0.4]]),
    )
    population = Population(np.array([0.03]), 1000, daily, 0, scores)
    calls = population.calls(population.factors(len(site), 1, 1, np.zeros(1), rng), 1, rng).ravel()
    counts = rng.multinomial(calls, scores[1]) + rng.multinomial(1000 - calls, scores[0])
    chance = 0.03 * scores[1] / ([0.97, 0.03] @ scores)
    assert daily_variation(counts, chance, site) == pytest.approx(daily, rel=0.2, abs=0.02)


def test_a_simulated_change_keeps_each_sites_own_recordings_and_their_bouts():
    calls, none = np.array([0, 0, 2, 10, 0, 0, 0, 5, 3, 3]), np.empty(0, np.int64)
    windows = np.full(len(calls), 20)
    pilot = Pretence(Counted(windows, none, none, none, None), np.arange(10) * KINDS, windows, calls)
    sites, factors = np.split(np.arange(10), [4, 8]), np.array([[1, 0.5], [1, 2], [1, 2]])
    copies = pilot.resampled(sites, factors, 2000, np.random.default_rng(0)).by_block.reshape(3, 2, -1)
    # The last site calls in every recording, so only its ratio can be kept.
    assert copies.mean(axis=2).ravel() == pytest.approx([3, 1.5, 1.25, 2.5, 1.5, 3], rel=0.07)
    assert [set(year) for year in copies[[0, 1, 2], [0, 1, 1]]] == [{0, 2, 10}, {0, 5}, {3}]
    # Half of a fall is in the recordings with any call, and half in the calls that those hold.
    assert copies[1, 0][copies[1, 0] > 0].mean() == pytest.approx(5 * 0.5**0.5, rel=0.05)
    assert (copies[0, 0] == 10).sum() / (copies[0, 0] == 2).sum() == pytest.approx(1, abs=0.2)


def test_the_trend_is_that_of_least_squares():
    calls = np.random.default_rng(0).poisson(9, (5, 4))
    design = np.column_stack([np.tile(np.arange(4), 5), np.eye(5).repeat(4, axis=0)])
    fit, (squares,), *_ = np.linalg.lstsq(design, calls.ravel() ** 0.5)
    assert trend_fit(calls) == pytest.approx(
        (fit[0], squares / 14 * np.linalg.inv(design.T @ design)[0, 0], 14)
    )
