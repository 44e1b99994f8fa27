import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity.simulations import Listener, Settings, World, grid, simulate, study, summarise, synthetic

WORLD = World(synthetic(6000, 0.1, rng=0), "plain")
SITES = study(3, 1200, 0.2, rng=0)


def run(world=WORLD, **options):
    return simulate(world, **{"workers": 1, "rng": 0, **options})


def density(result):
    return result.tidy().query("term == 'density'")


def assert_covers(method, trials=60):
    coverage = density(run(method=method, trials=trials))["coverage"].item()
    assert coverage > 0.9 - 3 * (0.9 * 0.1 / trials) ** 0.5


@pytest.mark.parametrize("method", ["beta", "curve"])
def test_the_interval_covers(method):
    assert_covers(method)


@pytest.mark.parametrize("method", ["beta", "curve"])
def test_that_test_fails_when_the_interval_is_narrowed(monkeypatch, method):
    tidy = cd.Estimate.tidy

    def halved(fit):
        rows = tidy(fit)
        return rows.assign(**{end: (rows[end] + rows["estimate"]) / 2 for end in ("conf_low", "conf_high")})

    monkeypatch.setattr(cd.Estimate, "tidy", halved)
    with pytest.raises(AssertionError):
        assert_covers(method)


def test_numbers_do_not_depend_on_how_the_work_is_split():
    distributed = pytest.importorskip("distributed")
    settings = [Settings(clips=40), Settings(method="beta")]
    worlds = [WORLD, SITES]
    alone = run(worlds, settings=settings, trials=6).trials
    pd.testing.assert_frame_equal(
        run(worlds, settings=settings, trials=6, workers=2).trials, alone, check_exact=True
    )
    with distributed.Client(
        processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None
    ) as client:
        on_dask = run(worlds, settings=settings, trials=6, client=client).trials
    pd.testing.assert_frame_equal(on_dask, alone, check_exact=True)
    part = run(SITES, settings=settings[0], trials=3).trials
    assert (
        part["estimate"].tolist()
        == alone.query("world == 'study' and clips == 40 and trial < 3")["estimate"].tolist()
    )
    assert (
        run(SITES, settings=settings[0], trials=3, rng=1).trials["estimate"].tolist()
        != part["estimate"].tolist()
    )


def test_a_full_review_meets_every_truth():
    world = study(3, 60, 0.3, rng=1)
    trials = run(world, clips=180, by="site", compare=True, precision=0.6, trials=1).trials
    assert set(trials["term"]) == {
        *("density", "difference", "ratio", "precision", "recall", "chosen_precision", "assured_precision")
    }
    np.testing.assert_allclose(trials["estimate"], trials["truth"])


def test_a_careless_listener_costs_coverage():
    row = density(run(method="beta", listener=Listener(false_yes=0.2), trials=8)).iloc[0]
    assert (row["coverage"], row["listener"]) == (0, "false_yes 0.2")
    assert row["bias"] == pytest.approx(0.2 * 0.9, abs=0.04)


def test_rounds_go_on_until_the_interval_is_narrow():
    trials = run(clips=60, rounds=3, more=100, stop_width=[0.5, 0.001], trials=2).trials
    assert trials.groupby("stop_width")["reviewed"].unique().map(list).to_dict() == {0.5: [60], 0.001: [260]}


def test_a_sorted_half_sheet_is_refused_by_the_paper_and_counted():
    result = run(SITES, method=["beta", "curve"], answered=0.5, sort_by="site", trials=2)
    assert density(result)[["trials", "refused", "reviewed"]].to_numpy().tolist() == [
        [0, 2, 100],
        [2, 0, 100],
    ]
    assert "In 2 trials the method gave no estimate" in repr(result)


def test_empty_sites_are_counted_apart():
    world = study(4, 600, 0.3, empty=0.5, rng=0)
    result = run(world, method="beta", by="site", trials=20)
    row = density(result).iloc[0]
    assert row["false_presence"] == 1
    assert row["coverage"] == pytest.approx(row["occupied_coverage"] / 2)
    assert result.tidy(by_group=True)["truth"].tolist() == pytest.approx(
        world.truth("site")["density"].tolist()
    )


def test_summary_matches_the_textbook_and_counts_a_trial_once():
    error = np.array([0.01, -0.02, 0.05, 0.0])
    trials = pd.DataFrame(
        {"world": "w", "trial": range(4), "term": "density", "truth": 0.2, "estimate": 0.2 + error}
    )
    trials = trials.assign(conf_low=0.17 + error, conf_high=0.23 + error, reviewed=10, refusal="")
    row = summarise(trials, ["term"]).iloc[0]
    rmse = np.mean(error**2) ** 0.5
    assert row[["coverage", "bias", "rmse", "width"]].tolist() == pytest.approx([0.75, 0.01, rmse, 0.06])
    errors = [0.25, error.std(ddof=1) / 2, (error**2).std(ddof=1) / 2 / (2 * rmse)]
    assert row[["coverage_se", "bias_se", "rmse_se"]].tolist() == pytest.approx(errors)
    assert summarise(pd.concat([trials] * 5, ignore_index=True), ["term"])["bias_se"].item() == pytest.approx(
        errors[1]
    )


def test_progress_is_shown_on_request(capsys):
    run(method="beta", trials=3, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_grid_crosses_lists_and_keeps_columns_together():
    settings = grid(clips=np.array([50, 100]), by=[None, ("site", "visit")], method=("curve", "mixture"))
    assert len(settings) == 8
    assert {(s.method, s.draw_by) for s in settings if s.by} == {
        ("curve", ("site", "visit")),
        ("mixture", ()),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip": 10}, "no setting 'clip'"),
        ({"prior": 0.5}, "prior belongs to the paper's methods"),
        ({"stop_width": 0.1}, "need rounds of 2 or more"),
        ({"compare": True}, "compare needs by"),
        ({"by": "habitat"}, "no column 'habitat'"),
        ({"method": "beta", "clips": 3}, "leaves some bins without a clip"),
        ({"trials": 0}, "trials must be a whole number"),
        ({"trials": 10**8}, "that one run can hold"),
        ({"settings": Settings(), "clips": 5}, "not both"),
        ({"world": [WORLD, WORLD]}, "2 worlds are named 'plain'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


def test_the_printout_counts_bins_in_whole_numbers():
    assert "log    4 " in repr(run(method=["curve", "beta"], clips=40, trials=2))
