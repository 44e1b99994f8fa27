import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calldensity.scores import group_blocks, read_scores, reopen
from calldensity.scores.table import queries
from calldensity.stats.cells import cell_of

EDGES = np.array([0.2, 0.5, 0.9])
FILES = [f"s{site}/S_20230521_{hour:02}5830.wav" for site in range(3) for hour in (5, 9, 23)]


@pytest.fixture(params=["whole", "cut"])
def case(request, whole_table):
    """All windows of two species, the rows to read, and the options. Each recording crosses an hour."""
    both = [whole_table(FILES, 40, seed=at).assign(species=name) for at, name in enumerate(["owl", "wren"])]
    truth = pd.concat(both, ignore_index=True).round({"score": 2})
    options = {"site": "folder", "timezone": "Asia/Kathmandu"}
    if request.param == "cut":
        truth["score"] = truth["score"].where((truth["score"] > 0.4) & (truth["file"] != FILES[1]))
        options["recordings"] = pd.DataFrame({"file": FILES[::-1], "duration": 120})
    return truth[truth["species"] == "owl"], truth.dropna(), options


@pytest.fixture(params=["memory", "pages", "scattered", "csv"])
def scores(request, case, on_disk, tmp_path):
    _, rows, options = case
    if request.param != "memory":
        on_disk()
    source = rows.sort_values("file") if request.param == "pages" else rows.sample(frac=1, random_state=1)
    if request.param == "csv":
        source.to_csv(source := tmp_path / "t.csv", index=False)
    return read_scores(source, **options)


def test_counts_and_windows_match_the_table(case, scores, all_windows):
    truth = case[0]
    found = all_windows(scores, "owl", EDGES)
    columns = ["file", "start", "end", "score"]
    pd.testing.assert_frame_equal(found[columns], truth[columns], check_dtype=False)
    assert found["cell"].tolist() == cell_of(truth["score"].to_numpy(), EDGES).tolist()
    hour = (truth["file"].str[14:16].astype(int) + (truth["start"] >= 90)) % 24
    assert scores.blocks["time"].dt.hour[found["block"]].tolist() == hour.tolist()
    assert pd.concat(scores.rows("owl"))["score"].sum() == pytest.approx(truth["score"].sum())
    chosen = (scores.blocks["site"] == "s1").to_numpy()
    expected = truth.loc[truth["file"].str.startswith("s1"), "score"].value_counts().sort_index()
    assert [part.tolist() for part in scores.tally("owl", chosen)] == [list(expected.index), list(expected)]


def test_nothing_depends_on_row_order_or_storage(case, scores):
    _, rows, options = case
    plain, copy = read_scores(rows[::-1], **options), pickle.loads(pickle.dumps(scores))
    sites = group_blocks(scores.blocks, "site").codes
    pd.testing.assert_frame_equal(plain.blocks, scores.blocks)
    pd.testing.assert_frame_equal(plain.top("owl", sites, 9), scores.top("owl", sites, 9))
    assert plain.fingerprint("owl") == scores.fingerprint("owl") == copy.fingerprint("owl")


def test_top_and_find(case, scores):
    truth = case[0]
    top = scores.top("owl", group_blocks(scores.blocks, "site").codes, 5)
    assert top["score"].tolist() == truth.groupby(truth["file"].str[:2])["score"].nlargest(5).tolist()
    asked = truth.sample(50, random_state=0)
    files = ["D:\\x\\" + file.replace("/", "\\").upper() for file in asked["file"]]
    found = scores.find("owl", [*files, files[0], files[0], "other.wav"], [*asked["start"] + 0.05, 4, 120, 0])
    assert found["block"][50:].tolist() == [-1, -1, -1]
    np.testing.assert_array_equal(found[["start", "score"]][:50], asked[["start", "score"]])
    assert scores.blocks["file"][found["block"][:50]].tolist() == asked["file"].tolist()
    assert scores.find("owl", ["other.wav"], [0])["block"].tolist() == [-1]
    with pytest.raises(ValueError, match="could be any of 3"):
        scores.find("owl", ["S_20230521_055830"], [0])
    with pytest.raises(ValueError, match="no window of rank 99"):
        scores.locate("owl", EDGES, [0], [0], [99])


@pytest.mark.parametrize("by", [["score"], ["species", "start"], ["start", "file"]])
def test_scattered_rows_of_very_unequal_recordings_are_all_kept(whole_table, on_disk, all_windows, by):
    files = [whole_table([f"{k:02}.wav"], size, seed=k) for k, size in enumerate([3, 900, 2, 40] * 4)]
    table = pd.concat([pd.concat(files).assign(species=name) for name in ("owl", "wren")], ignore_index=True)
    expected = all_windows(read_scores(table), "wren")
    on_disk()
    pd.testing.assert_frame_equal(all_windows(read_scores(table.sort_values(by)), "wren"), expected)


@pytest.mark.parametrize("files", [1, 20, 600])
def test_parquet_names_whether_few_scattered_or_all_different(whole_table, on_disk, tmp_path, files):
    table = whole_table([f"{at}.wav" for at in range(files)], 600 // files).sample(frac=1, random_state=0)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=250)
    expected = read_scores(table).fingerprint("target")
    on_disk()
    assert read_scores(tmp_path / "t.parquet").fingerprint("target") == expected


def test_long_and_short_segments_come_back_from_disk(whole_table, on_disk, monkeypatch):
    table = pd.concat([whole_table(["b", "a"], 3000), whole_table(list("cdefgh"), 2)])
    expected = next(read_scores(table).rows("target"))
    on_disk()
    monkeypatch.setattr("calldensity.scores.store.BATCH_ROWS", 2000)
    pd.testing.assert_frame_equal(pd.concat(read_scores(table).rows("target"), ignore_index=True), expected)


@pytest.mark.parametrize("recordings", [2, 40, 400])
def test_shuffled_parquet_reads_alike_however_often_its_names_repeat(
    whole_table, tmp_path, monkeypatch, recordings
):
    table = whole_table([f"{number:03}.wav" for number in range(recordings)], 800 // recordings)
    table["plot"] = ("p" + table["file"].str[:3]).mask(table["file"] == "001.wav")
    table.sample(frac=1, random_state=1).to_parquet(tmp_path / "scores.parquet", index=False)
    expected = read_scores(table, complete=True)
    monkeypatch.setattr("calldensity.scores.store.BATCH_ROWS", 200)
    found = read_scores(tmp_path / "scores.parquet", complete=True)
    pd.testing.assert_frame_equal(found.blocks, expected.blocks)
    assert found.fingerprint("target") == expected.fingerprint("target")


def test_filtering_and_pooling(case, scores, all_windows):
    truth = case[0]
    kept = scores.filter(hours=[6, 9], site=["s0", "s2"])
    late = truth["start"] >= 90
    wanted = ~truth["file"].str.startswith("s1") & (truth["file"].str[14:16] == np.where(late, "05", "09"))
    np.testing.assert_array_equal(all_windows(kept, "owl")["score"], truth["score"][wanted])
    assert kept.summary()["windows"].tolist() == [wanted.sum()] * 2
    for seconds, segments in ((15, 8), (10, 12), (7, 17), (50, 2), (70, 2)):
        best = truth.groupby(["file", (truth["start"] + 1.5) // seconds])["score"].max()
        pooled = all_windows(scores.pool(seconds, "max"), "owl")
        np.testing.assert_array_equal(pooled["score"], best[best.index.get_level_values(1) < segments])
        assert pooled["end"].max() == min(120, seconds * segments)
    assert kept.pool(30, "max").summary()["windows"].tolist() == [wanted.sum() / 10] * 2
    if truth["score"].isna().any():
        with pytest.raises(ValueError, match="pooling='max'"):
            scores.pool(15)
    else:
        means = truth["score"].to_numpy().reshape(-1, 5).mean(axis=1)
        np.testing.assert_allclose(all_windows(scores.pool(15), "owl")["score"], means)


def test_the_fingerprint_sees_scores_and_effort_but_not_covariates(whole_table, durations):
    table = whole_table().iloc[::3].assign(score=np.arange(20) / 20)
    recordings = durations(dict.fromkeys(table["file"], 60))

    def fingerprint(table=table, recordings=recordings):
        return read_scores(table, recordings=recordings).fingerprint("target")

    assert (
        fingerprint() == "ceb0b52729f8a0ddbf2a478e6af80702215d10c7a435b53e422d2251cb001c01"
    )  # saved reviews hold it
    assert fingerprint(table.assign(wind=3), recordings.assign(habitat="bog")) == fingerprint()
    changed = [
        fingerprint(table.assign(score=table["score"].to_numpy()[::-1])),
        fingerprint(table[1:]),
        fingerprint(recordings=recordings.assign(duration=[60, 60, 63])),
        fingerprint(recordings=durations({**dict.fromkeys(table["file"], 60), "c.wav": 60})),
    ]
    assert len({fingerprint(), *changed}) == 5
    varying = whole_table().assign(wind=np.arange(60) % 4)
    assert read_scores(varying).fingerprint("target") == read_scores(whole_table()).fingerprint("target")


def test_a_huge_tally_is_close_in_rank_and_exact_at_the_top(whole_table, monkeypatch, on_disk):
    on_disk()
    for name, value in (("EXACT_ROWS", 100), ("SAMPLE_ROWS", 1500), ("EXACT_TAIL", 200)):
        monkeypatch.setattr(queries, name, value)
    table = whole_table([f"{at}.wav" for at in range(60)], 100)
    table["score"] = (table["score"] - 0.5).clip(lower=-0.2)
    values, counts = read_scores(table).tally("target")
    ordered = np.sort(table["score"])
    assert counts.sum() == 6000
    assert np.abs(np.cumsum(counts) - np.searchsorted(ordered, values, side="right")).max() < 0.03 * 6000
    np.testing.assert_array_equal(np.repeat(values, counts)[-190:], ordered[-190:])
    again = read_scores(table[::-1]).tally("target")
    np.testing.assert_array_equal(again, (values, counts))


def test_counts_of_large_tables_are_exact_at_the_edges(monkeypatch):
    monkeypatch.setattr(queries, "SAMPLE_ROWS", 0)
    edges = np.array([-1e300, -2.5, -1e-60, 0.0, 1e-60, 0.1, 0.1 + 1e-12, 7, 1e300])
    noise = np.random.default_rng(0).standard_normal(5000) * 4
    score = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [-0.0], noise])
    counts = read_scores(score).count("target", edges).toarray()[0]
    assert counts.tolist() == np.bincount(cell_of(score, edges)).tolist()


def test_scores_reopen_after_a_move(case, tmp_path):
    _, rows, options = case
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    rows.to_csv(old / "t.csv", index=False)
    if "recordings" in options:
        kept = json.loads(json.dumps(read_scores(old / "t.csv", **options).source))
        assert reopen(kept, Path).fingerprint("owl") == read_scores(rows, **options).fingerprint("owl")
        options["recordings"].to_csv(old / "r.csv", index=False)
        options["recordings"] = old / "r.csv"
    scores = (
        read_scores(old, **options).filter(hours=range(5, 10), dates="2023-05-21", site="s1").pool(30, "max")
    )
    recipe = json.loads(json.dumps(scores.source))
    shutil.move(old, new)
    again = reopen(recipe, lambda path: new / path.relative_to(old))
    elsewhere = reopen(recipe, lambda path: new / path.name, path=new / "t.csv")
    assert again.fingerprint("owl") == elsewhere.fingerprint("owl") == scores.fingerprint("owl")


def test_blocks_survive_parquet(case, tmp_path):
    blocks = read_scores(case[1].assign(height=2.5, wet=True), **{**case[2], "timezone": "UTC-7"}).blocks
    blocks.to_parquet(tmp_path / "b.parquet")
    again = pd.read_parquet(tmp_path / "b.parquet")
    pd.testing.assert_frame_equal(*(group_blocks(one, ["site", "hour"]).keys for one in (blocks, again)))
    assert again.astype(str).equals(blocks.astype(str))
