import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from calldensity.cli.main import main
from calldensity.scores import read_scores


@pytest.fixture
def run_table():
    """Windows restart at a gap in the recording, after a short remainder."""
    rows = {"start": [0, 75, 80, 155], "end": [75, 80, 155, 200], "score": [1.0, 2, 3, 4]}
    table = pd.DataFrame({"file": "S_20230501_050000.wav", "species": "song", **rows})
    return table.assign(time=pd.Series(pd.NaT, table.index, "datetime64[us, UTC]"))


def test_a_run_folder_opens_with_no_arguments(run_table, tmp_path):
    (tmp_path / "scores").mkdir()
    run_table.to_parquet(tmp_path / "scores/0.parquet")
    status = {"file": [run_table["file"][0], "bad.wav"], "status": ["scored", "failed"]}
    pd.DataFrame(status).to_parquet(tmp_path / "recordings.parquet")
    run = {"format": 1, "window": 75, "hop": 75, "audio": str(tmp_path), "complete": True}
    (tmp_path / "calldensity-run.json").write_text(json.dumps(run))
    scores = read_scores(tmp_path)
    scores.require_effort("song")
    assert next(scores.rows("song"))["score"].tolist() == [1, 3, 4]
    assert (scores.audio_root, scores.left_out["file"].tolist()) == (tmp_path, ["bad.wav"])
    assert read_scores(tmp_path, timezone="UTC").blocks["time"].dt.hour.tolist() == [5]
    (tmp_path / "calldensity-run.json").write_text(json.dumps(run | {"complete": False}))
    with pytest.raises(ValueError, match="not finished"):
        read_scores(tmp_path)


def test_pooling_starts_afresh_after_a_gap():
    start = np.array([0, 4, 8, 12, 15, 19, 23])
    time = pd.Timestamp("2020-01-01 00:55", tz="UTC") + pd.to_timedelta(start + 600 * (start >= 15), unit="s")
    cycled = pd.DataFrame({"file": "a", "start": start, "end": [4, 8, 12, 15, 19, 23, 27], "time": time})
    steady = pd.DataFrame({"file": "b", "start": [0, 4], "end": [4, 8], "time": time[:2]})
    steady.loc[1, "time"] += pd.Timedelta(seconds=0.2)
    windows = pd.concat([cycled, steady]).assign(score=np.arange(9.0)).iloc[::-1]
    windows.attrs = {"complete": True, "rows": 9, "window": 4, "hop": 4}
    pooled = read_scores(windows).pool(8)
    rows = next(pooled.rows("target")).sort_values(["file", "start"])
    expected = [[0, 8, 0.5], [8, 15, 2.5], [15, 23, 4.5], [23, 27, 6], [0, 8, 7.5]]
    assert rows[["start", "end", "score"]].to_numpy().tolist() == expected
    assert pooled.blocks["time"].dt.hour[rows["block"]].tolist() == [0, 0, 1, 1, 0]


def test_a_run_is_complete_only_with_all_its_rows(run_table):
    run_table.attrs = {"complete": True, "rows": 4, "window": 75, "hop": 75}
    read_scores(run_table).require_effort("song")
    with pytest.raises(ValueError, match="effort is unknown"):
        read_scores(run_table[run_table["score"] > 2]).require_effort("song")


def test_the_command_prints_what_was_understood(whole_table, tmp_path):
    files = [f"{site}/S_20230501_{hour}0000.wav" for site in "ab" for hour in ("23", "01", "12")]
    whole_table(files).rename(columns={"score": "p"}).to_csv(tmp_path / "t.csv", index=False)
    options = "--column score=p --site 1 --timezone UTC --hours 22-2 --only site=a --pool 30 --pooling max"
    result = CliRunner().invoke(
        main, ["scores", str(tmp_path), *options.split(), "--out", str(tmp_path / "s.xlsx")]
    )
    assert result.exit_code == 0, result.output
    assert "4 windows, 0.03 hours" in result.output
    assert pd.read_excel(tmp_path / "s.xlsx")["windows"].tolist() == [4]
    result = CliRunner().invoke(main, ["scores", str(tmp_path / "t.csv")])
    assert result.exit_code == 1
    assert "no score column" in result.output


def test_real_birdnet_results_reach_a_sheet_by_site(real_data, tmp_path):
    """Assumes 60 s recordings every five minutes, from each site's first file with a row to its last."""
    source = real_data / "birdnet-forest"
    listed = read_scores(source, site="folder", timezone="UTC").blocks
    listed["slot"] = listed["time"].dt.floor("5min")
    names = listed.set_index(["site", "slot"])["file"].str[-19:].to_dict()  # a few began a second late
    schedule = [
        (f"{site}/{names.get((site, slot), f'{slot:%Y%m%d_%H%M%S}.WAV')}", 60)
        for site, slots in listed.groupby("site")["slot"]
        for slot in pd.date_range(slots.min(), slots.max(), freq="5min")
    ]
    pd.DataFrame(schedule, columns=["file", "duration"]).to_csv(tmp_path / "r.csv", index=False)
    scores = read_scores(source, recordings=tmp_path / "r.csv")
    assert (scores.summary()["listed"].sum(), scores.summary()["windows"][0]) == (74_674, 20 * len(schedule))
    options = ["--recordings", str(tmp_path / "r.csv"), "--site", "folder", "--by", "site"]
    command = ["draw", str(source), *options, "--species", "Varied Thrush", "--out", str(tmp_path / "review")]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0, result.output
    sheet = pd.read_csv(tmp_path / "review/sheet.csv")
    assert (len(sheet), sheet["file"].str.split("/").str[0].nunique()) == (200, 5)
