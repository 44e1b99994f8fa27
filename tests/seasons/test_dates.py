"""First and last dates of birds, and the round that aims at them."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import calldensity as cd
from calldensity.cli.main import main

FIRST = pd.Timestamp("2023-05-03")  # a Wednesday


def migrants(seasons, days=30, windows=20, gap=3.0, chance=0.3):
    """A recording a day at each site, with calls from the first to the last day of its season."""
    rng, levels = np.random.default_rng(0), {"site": seasons, "day": range(days), "start": range(windows)}
    rows = pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)
    first, last = np.array(rows["site"].map(seasons).tolist()).T
    rows["date"] = FIRST + pd.to_timedelta(rows["day"], "D")
    rows["label"] = rows["day"].between(first, last) & (
        (rng.random(len(rows)) < chance) | (rows["start"] == 0)
    )
    rows["file"] = rows["site"] + rows["date"].dt.strftime("/S4_%Y%m%d_050000.wav")
    return rows.assign(
        start=3.0 * rows["start"], end=3.0 * rows["start"] + 3, score=rng.normal(gap * rows["label"])
    )


def scores_of(truth):
    return cd.read_scores(truth[["file", "start", "end", "score"]], site="folder", timezone="UTC-7")


def answered(review, truth):
    return review.with_labels(review.sheet().drop(columns="label").merge(truth[["file", "start", "label"]]))


def day(number):
    return FIRST + pd.Timedelta(days=number)


@pytest.fixture(scope="module")
def census():
    """Every window is heard, so the dates are certain."""
    truth = migrants({"late": (10, 20), "resident": (0, 29), "once": (7, 7), "empty": (-1, -1)}, windows=4)
    return answered(cd.draw(scores_of(truth), len(truth), by="site", rng=0), truth)


def test_dates_are_those_heard_and_say_when_the_recorder_cut_them_off(census):
    result = cd.occurrence(census, by="site", crossing=0.2, rng=0)
    dates = result.dates().set_index("site")
    for site, ends in {"late": (10, 20), "resident": (0, 29), "once": (7, 7)}.items():
        for end, number in zip(("first", "last"), ends, strict=True):
            columns = [f"{end}_{part}" for part in ("verified", "day", "day_low", "day_high")]
            assert dates.loc[site, columns].tolist() == [day(number)] * 4
            assert dates.loc[site, f"{end}_cut"] == (site == "resident")
    assert dates.loc["empty", ["first_verified", "first_day"]].isna().all()
    clip = census.clips().set_index("clip").loc[dates.loc["late", "first_clip"]]
    assert (clip["file"], clip["start"]) == ("late/S4_20230513_050000.wav", 0)

    seasons = result.tidy().query("method == 'density'").set_index("site")
    assert set(seasons["season"]) == set(dates["season"]) == {"2023"}
    assert (
        seasons.loc["resident", ["start_low", "start", "end", "end_high"]].tolist()
        == [day(0)] * 2 + [day(29)] * 2
    )
    assert "none" not in repr(result)
    assert "once   2023         10 May" in repr(result)


def test_an_estimate_by_date_needs_no_scores_and_no_refit(census, tmp_path):
    fit = cd.estimate(census, by=["date", "site"], rng=0)
    result = cd.occurrence(fit)
    assert set(result.weekly()["method"]) == {"density"}
    assert len(result.plot(ax=Figure())) == 4
    fit.save(saved := str(tmp_path / "daily.estimate"))
    run = CliRunner().invoke(
        main, ["occurrence", saved, "--table", "dates", "--out", str(tmp_path / "a.csv")]
    )
    assert "--aim dates" in run.stdout
    assert pd.read_csv(tmp_path / "a.csv").set_index("site").loc["late", "first_day"] == "2023-05-13"
    with pytest.raises(ValueError, match=r"by=\['site', 'date'\]"):
        cd.occurrence(cd.estimate(census, by="site", rng=0))


def test_an_aimed_round_finds_the_ends_of_each_years_season():
    truth = migrants({"a": (8, 20), "b": (15, 27), "c": (3, 12)}, windows=40, chance=0.15)
    again = truth.assign(
        file=truth["file"].str.replace("2023", "2024"), date=truth["date"] + pd.DateOffset(years=1)
    )
    truth = pd.concat([truth, again])
    before = answered(cd.draw(scores_of(truth), 60, by="site", rng=0), truth)
    after = answered(cd.draw_more(before, 60, aim="dates", rng=0), truth)

    def ends(windows):
        calls = windows[windows["label"]]
        return calls.groupby(["site", calls["date"].dt.year])["date"].agg(["min", "max"])

    def found(review):
        return (
            ends(review.drawn.merge(truth, on=["file", "start"])).reindex_like(ends(truth)) == ends(truth)
        ).sum(axis=None)

    assert len(after.drawn) == 120
    assert found(before) < 11 <= found(after)
    only = cd.draw_more(before, budget=5, aim="dates", groups=["b"], rng=0).sheet()
    assert only["file"].str[0].tolist() == ["b"] * 5


def test_a_round_for_dates_needs_times_and_open_windows(census, study):
    with pytest.raises(ValueError, match="No window is left"):
        cd.draw_more(census, 5, aim="dates")
    with pytest.raises(ValueError, match="times are not known"):
        cd.draw_more(study.review(20), 5, aim="dates")
