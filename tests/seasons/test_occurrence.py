import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity.estimates.occurrence import season_row

WINDOWS_A_WEEK = 400


def recorded(shares, *, first="2023-11-06", site="bay", separation=1000.0, seed=0):
    """A file for each week, in which that share of the windows hold song. None is a week not recorded."""
    rng, weeks = np.random.default_rng(seed), []
    for monday, share in zip(pd.date_range(first, periods=len(shares), freq="7D"), shares, strict=True):
        if share is not None:
            song = np.arange(WINDOWS_A_WEEK) < round(share * WINDOWS_A_WEEK)
            start = 75.0 * np.arange(WINDOWS_A_WEEK)
            columns = {"file": f"{site}/{monday:%m%d%Y}.wav", "start": start, "end": start + 75, "site": site}
            time = monday + pd.to_timedelta(start, unit="s")
            weeks.append(
                pd.DataFrame(columns).assign(time=time, score=rng.normal(separation * song), label=song)
            )
    return pd.concat(weeks, ignore_index=True)


def thresholded(table, threshold=500, **options):
    return cd.occurrence(cd.read_scores(table), by="site", threshold=threshold, **options)


def dates(seasons):
    return [(f"{row.start:%F}", f"{row.end:%F}") for row in seasons.itertuples()]


def test_a_season_spans_new_year_and_its_gaps():
    shares = [0, 0.005, 0.01, 0.2, 0, 0.5, None, None, 0.9, 0.3, 0.02, 0.0025]
    result = thresholded(recorded(shares))
    np.testing.assert_array_equal(result.weekly()["estimate"], np.array(shares, dtype=float))
    assert result.weekly()["windows"].tolist() == [0 if share is None else 400 for share in shares]
    (season,) = result.tidy().itertuples()
    assert dates(result.tidy()) == [("2023-11-20", "2024-01-21")]
    assert (season.season, season.length_days, season.peak, season.weeks_missing) == ("2023/24", 63, 0.9, 2)
    assert season.peak_week == pd.Timestamp("2024-01-01")
    assert (season.start_cut, season.end_cut) == (False, False)


@pytest.mark.parametrize(
    ("shares", "cut"),
    [([0.1, 0.5, 0], [True, False]), ([0, 0.5, 0.4], [False, True]), ([0, None, 0.5, None, 0], [True, True])],
)
def test_a_season_cut_short_by_the_recording_is_marked(shares, cut):
    result = thresholded(recorded(shares))
    assert result.tidy().loc[0, ["start_cut", "end_cut"]].tolist() == cut
    assert "may be longer" in repr(result)


def test_each_year_has_its_season_in_either_hemisphere():
    year = [0] + [0.5] * 15 + [0] * 36
    table = pd.concat([recorded(year * 2), recorded(year * 2, first="2023-06-26", site="tonga")])
    seasons = thresholded(table).tidy().dropna(subset="start")
    assert seasons["season"].tolist() == ["2023/24", "2024/25", "2023", "2024"]
    assert seasons["length_days"].tolist() == [105] * 4
    split = thresholded(recorded(year), year_starts=1).tidy()
    assert split[["start_cut", "end_cut"]].to_numpy().tolist() == [[False, True], [True, False]]


def test_no_song_is_no_season():
    (season,) = thresholded(recorded([0, 0.005, 0])).tidy().itertuples()
    assert pd.isna(season.start)
    assert (season.peak, season.weeks_recorded) == (0.005, 3)


def test_each_site_has_its_own_threshold():
    table = pd.concat([recorded([0.25], site=site) for site in ("a", "b", "c", "d")])
    cuts = {"a": 500, "b": 2000, "c": np.nan, "d": -np.inf}
    np.testing.assert_array_equal(thresholded(table, cuts).weekly()["estimate"], [0.25, 0, np.nan, 1])
    from_labels = cd.evaluate(table, by="site").thresholds(1.0)
    assert thresholded(table, from_labels).weekly()["estimate"].tolist() == [0.25] * 4
    with pytest.raises(ValueError, match="no threshold for b"):
        thresholded(table, {"a": 1})
    with pytest.raises(ValueError, match="one row for each"):
        cd.occurrence(cd.read_scores(table), threshold=from_labels)


def test_intervals_come_from_each_draws_own_season():
    draws = np.zeros((100, 6))
    draws[:, 2:4] = 0.5
    draws[:20, 1] = draws[:2, 4] = 0.02
    weeks = pd.date_range("2024-01-01", periods=6, freq="7D")
    days = pd.date_range("2024-01-01", periods=42)
    row = season_row(weeks, draws, days, crossing=0.01, level=0.9)
    assert [row[name].day for name in ("start_low", "start", "start_high")] == [5, 15, 21]
    assert [row[name].day for name in ("end_low", "end", "end_high")] == [22, 28, 31]
    assert [row[name] for name in ("length_days_low", "length_days", "length_days_high")] == [2, 14, 27]
    cut = season_row(weeks[:4], draws[:, :4], days[:28], crossing=0.01, level=0.9)
    assert (cut["length_days"], cut["length_days_high"]) == (14, np.inf)


def test_density_recovers_what_a_threshold_misses():
    shares = [0] * 4 + [0.2, 0.4, None, 0.6, 0.4, 0.2] + [0] * 4
    table = recorded(shares, separation=2.0)
    review = cd.draw(cd.read_scores(table), 400, rng=1)
    sheet = review.sheet().drop(columns="label").merge(table[["file", "start", "label"]])
    result = cd.occurrence(review.with_labels(sheet), rng=1)
    density, threshold = (result.tidy().set_index("method").loc[name] for name in ("density", "threshold"))
    assert density["peak_low"] < 0.6 < density["peak_high"]
    assert threshold["peak"] < density["peak_low"]
    assert density["start_low"] <= pd.Timestamp("2023-12-04") <= density["start_high"]
    assert density["end_low"] <= pd.Timestamp("2024-01-14") <= density["end_high"]
    weekly = result.weekly().pivot(index="week", columns="method", values="estimate")
    error = weekly.sub(np.array(shares, dtype=float), axis="index").abs().mean()
    assert error["density"] < error["threshold"] / 2
    columns = ["estimate", "conf_low", "windows"]
    direct = cd.estimate(review.with_labels(sheet), by="date", rng=1).tidy()[columns]
    series = result.weekly().query("method == 'density'")[columns].dropna()
    assert series.to_numpy() == pytest.approx(direct.to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": None}, "need threshold="),
        ({"crossing": 1}, "0.01 for 1%"),
        ({"year_starts": 0}, "month"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        thresholded(recorded([0.5]), **options)


def test_a_threshold_under_the_classifiers_cut_off_is_refused():
    table = recorded([0.2, 0.5], separation=3)
    effort = table.groupby(["file", "site"], as_index=False).agg(
        duration=("end", "max"), time=("time", "min")
    )
    listed = table.loc[table["score"] > 1, ["file", "start", "end", "score"]]
    scores = cd.read_scores(listed, recordings=effort, window=75, hop=75)
    expected = (table["score"] > 1).groupby(table["file"], sort=False).mean()
    np.testing.assert_allclose(cd.occurrence(scores, threshold=1).weekly()["estimate"], expected)
    with pytest.raises(ValueError, match="below the lowest listed score"):
        cd.occurrence(scores, threshold=0.5)
