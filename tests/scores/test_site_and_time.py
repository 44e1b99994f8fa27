import numpy as np
import pandas as pd
import pytest

from calldensity.audio import Header, Record
from calldensity.scores import group_blocks, join_covariates, read_scores, reopen


def local_times(scores):
    return scores.blocks["time"].dt.strftime("%Y-%m-%d %H:%M:%S").tolist()


@pytest.mark.parametrize(
    ("name", "clock", "expected"),
    [
        ("20230518_133500.WAV", None, "06:35"),
        ("20230518_133500.WAV", "America/Vancouver", "13:35"),
        ("24E144085F256163_20230518_133500.WAV", None, "06:35"),
        ("64662A04.WAV", None, "06:37"),
        ("SM4_A_0+1_20230518_133500.wav", None, "13:35"),
        ("SM4_20230518$133500.wav", "UTC-8", "14:35"),
        ("SwiftOne_20230518_133500_-0400.wav", "UTC", "10:35"),
        ("Swift_20230518_133500Z.wav", None, "06:35"),
        ("5420.230518133500.wav", "UTC", "06:35"),
        ("PAM_20230518_133500_123.wav", "UTC", "06:35"),
        ("OWL_123456_2023-05-18_T13-35-00.WAV", None, "13:35"),
    ],
)
def test_times_in_names(whole_table, name, clock, expected):
    scores = read_scores(
        whole_table([f"D:\\20190101_000000\\{name}"]), timezone="America/Vancouver", clock=clock
    )
    assert local_times(scores)[0][:16] == f"2023-05-18 {expected}"


def test_an_audiomoth_comment_gives_its_zone(whole_table, audio):
    folder = audio("20230518_133500.WAV", 60, "Recorded at 13:35:00 18/05/2023 (UTC-7) by AudioMoth 0")
    scores = read_scores(whole_table(["20230518_133500.WAV"]), recordings=folder, timezone="UTC")
    assert local_times(scores) == ["2023-05-18 20:35:00"]


def test_times_that_are_not_known_are_never_made_up(whole_table):
    for files, options in (
        (["S_20230518_133500.wav"], {}),
        (["Hawaii_K_20230518_133500.df20.x.flac"], {"timezone": "UTC"}),
        (["S_20230518_133500.wav", "S_20231345_000000.wav"], {"timezone": "UTC"}),
    ):
        with pytest.raises(ValueError, match=r"timezone=|time is missing for 1"):
            group_blocks(read_scores(whole_table(files), **options).blocks, "date")
    with pytest.raises(ValueError, match="clock='UTC-07:00'"):
        read_scores(whole_table(["S_20231105_013000.wav"]), timezone="America/Vancouver")


def test_periods_are_local_and_follow_a_clock_change(durations):
    listed = pd.DataFrame({"file": ["20231105_060000.WAV"], "start": 0, "end": 60, "score": 0.5})
    scores = read_scores(
        listed, recordings=durations({listed["file"][0]: 5 * 3600}), timezone="America/Vancouver", clock="UTC"
    )
    sizes = scores.count("target", []).sum(axis=1)

    def windows(by):
        groups = group_blocks(scores.blocks, by)
        return dict(zip(groups.keys[by].astype(str), np.bincount(groups.codes, sizes), strict=True))

    assert windows("hour") == {"0": 60, "1": 120, "2": 60, "23": 60}
    assert windows("date") == {"2023-11-04": 60, "2023-11-05": 240}
    assert (windows("week"), windows("month"), windows("year")) == (
        {"2023-10-30": 300},
        {"2023-11": 300},
        {"2023": 300},
    )


def test_a_time_column_places_each_window(whole_table, tmp_path):
    table = whole_table(["a.x.wav"], 6, 75.0)
    table["time"] = pd.date_range("2014-03-02 09:40", periods=6, freq="15min", tz="UTC")
    table.to_csv(tmp_path / "t.csv", index=False)
    for source in (table, tmp_path / "t.csv"):
        scores = read_scores(source, timezone="Pacific/Honolulu")
        assert local_times(scores) == ["2014-03-01 23:40:00", "2014-03-02 00:10:00"]
        assert scores.count("target", []).sum(axis=1).tolist() == [2, 4]
    with pytest.raises(ValueError, match="either order in dates such as 01/02/2014"):
        read_scores(table.assign(time="01/02/2014"))


def test_a_column_named_like_a_period_is_not_guessed_at(whole_table):
    blocks = read_scores(whole_table(["S_20230518_133500.wav"]).assign(week=3), timezone="UTC").blocks
    with pytest.raises(ValueError, match="your own column"):
        group_blocks(blocks, "week")


def test_ways_to_name_the_site(whole_table, write):
    table = whole_table(["E:\\north\\card1/N_1.wav", "E:\\south\\card1/S_1.wav"]).assign(
        plot=lambda t: t["file"].str[3]
    )
    by_file = write("sites.csv", "File;Site\nN_1.wav;007\nS_1.wav;7\n")
    for site, expected in (
        ("folder", ["card1", "card1"]),
        (2, ["north", "south"]),
        (r"([A-Z])_\d", ["N", "S"]),
        ("plot", ["n", "s"]),
        (str(by_file), ["007", "7"]),
    ):
        assert read_scores(table, site=site).blocks["site"].tolist() == expected


def test_covariates_keep_their_values_and_may_vary_in_a_file(whole_table, durations, tmp_path):
    table = whole_table().assign(depth=10, wind=np.tile([0.5, 2.0], 30), plot="01", kind="NA")
    table.to_csv(tmp_path / "t.csv", index=False)
    recordings = durations(dict.fromkeys(table["file"], 60))
    for scores in (read_scores(table), read_scores(tmp_path / "t.csv", recordings=recordings)):
        assert scores.blocks.iloc[:2].to_numpy().tolist() == [
            ["a/1.wav", 10, wind, "01", "NA"] for wind in (0.5, 2)
        ]
    cut = read_scores(table[(table["score"] > 0.3) & (table["file"] != "b/1.wav")], recordings=recordings)
    assert "wind" not in cut.blocks
    with pytest.raises(ValueError, match=r"depth is missing for 1 .*'b/1.wav'"):
        group_blocks(cut.blocks, "depth")


def test_joining_covariates(write):
    blocks = pd.DataFrame({"file": ["a/1.wav", "b/1.wav", "b/2.wav"], "site": [1, 2, 2]})
    joined = join_covariates(blocks, write("s.csv", "SITE;habitat;height\n2;bog;1,5\n1;hill;3\n3;sea;0\n"))
    assert joined.iloc[:, 2:].to_numpy().tolist() == [["hill", 3], ["bog", 1.5], ["bog", 1.5]]
    for table, message in (
        ({"site": [1], "x": [0]}, "no row for"),
        ({"site": [1, 1, 2], "x": [0, 1, 2]}, "rows 0 and 1 repeat"),
        ({"file": blocks["file"], "site": [1, 2, 3]}, "site of 'b/2.wav' is '2', but '3'"),
        ({"cell": [1]}, "Cannot join"),
    ):
        with pytest.raises(ValueError, match=message):
            join_covariates(blocks, pd.DataFrame(table))


def test_groups():
    blocks = pd.DataFrame(
        {"file": list("abcd"), "site": pd.Categorical(list("yxyy"), list("zyx")), "n": [10, 9, 9, 10]}
    )
    groups = group_blocks(blocks, ["site", "n"])
    assert groups.keys.to_numpy().tolist() == [["x", 9], ["y", 9], ["y", 10]]
    assert (groups.codes.tolist(), groups.factors.tolist()) == ([2, 0, 1, 2], [[0, 0], [1, 0], [1, 1]])
    assert not isinstance(groups.keys["site"].dtype, pd.CategoricalDtype)
    assert group_blocks(blocks, None).keys.shape == group_blocks(blocks, []).factors.shape == (1, 0)
    with pytest.raises(ValueError, match="Choose from: file, site, n"):
        group_blocks(blocks, "plot")


def test_matched_effort(whole_table):
    stamps = {"a": ["0501_05", "0501_06", "0502_05"], "b": ["0501_05", "0502_05", "0502_06"]}
    files = [f"{site}/S_2023{stamp}0000.wav" for site in stamps for stamp in stamps[site]]
    scores = read_scores(whole_table(files), site="folder", timezone="UTC")
    assert local_times(scores.filter(matched="site")) == ["2023-05-01 05:00:00", "2023-05-02 05:00:00"] * 2
    assert len(scores.filter(dates=("2023-05-02", "2023-06-01")).blocks) == 3
    for options, message in (
        ({"site": "c"}, "No recording has"),
        ({"hours": 24}, "0 to 23"),
        ({"hours": 3}, "Widen"),
    ):
        with pytest.raises(ValueError, match=message):
            scores.filter(**options)


def test_windows_of_a_harp_file_take_the_times_of_its_records(whole_table, audio, monkeypatch, all_windows):
    began = pd.Timestamp("2014-03-02 09:40", tz="UTC")
    records = tuple(Record(75.0 * at, 75.0, began + pd.Timedelta(minutes=15 * at)) for at in range(4))
    monkeypatch.setattr("calldensity.audio.read_header", lambda _: Header(1000, 1, records))
    listed = whole_table(["K_140302_094000.x.wav"], 20, 15.0).iloc[[9, 10]]
    scores = read_scores(listed, recordings=audio("K_140302_094000.x.wav", 1), timezone="UTC")
    assert local_times(scores) == ["2014-03-02 09:40:00", "2014-03-02 10:10:00"]
    windows = all_windows(scores)
    assert (windows["block"].tolist(), windows.dropna()["block"].tolist()) == ([0] * 10 + [1] * 10, [0, 1])


def test_sites_from_a_data_frame_are_kept_in_the_recipe(whole_table, tmp_path):
    rows = whole_table().assign(weather="dry")
    rows.to_csv(tmp_path / "scores.csv", index=False)
    rows[["file"]].drop_duplicates().assign(duration=60, gain=1).to_csv(tmp_path / "audio.csv", index=False)
    sites = pd.DataFrame({"file": rows["file"].unique(), "site": ["x", "y", "y"]})
    scores = read_scores(tmp_path / "scores.csv", recordings=tmp_path / "audio.csv", site=sites)
    assert reopen(scores.source, lambda path: path).blocks["site"].tolist() == ["x", "y", "y"]
