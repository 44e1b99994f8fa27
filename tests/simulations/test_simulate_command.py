import io
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from calldensity.cli.simulate import simulate
from calldensity.simulations import study

SCRIPTS = Path(__file__).parents[2] / "simulations"


def table(*words):
    options = [*map(str, words), "--workers", "1", "--seed", "1", "--out", "-"]
    result = CliRunner().invoke(simulate, options, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout)).query("term == 'density'")


def test_synthetic_runs_a_grid_repeatably():
    words = "synthetic --windows 2000 --density 0.05 --density 0.3 "
    words += "--method beta --clips 40 --clips 400 --trials 20"
    rows = table(*words.split())
    assert rows[["truth", "clips"]].round(9).to_numpy().tolist() == [
        [0.05, 40],
        [0.05, 400],
        [0.3, 40],
        [0.3, 400],
    ]
    assert rows.equals(table(*words.split()))


def test_study_takes_faults_groups_and_a_listener():
    words = (
        "study --sites 4 --windows 300 --empty 0.5 --wind 0.5 --keep 0.2 --by site --unsure 0.1 --by-group"
    )
    rows = table(*words.split(), "--trials", 1)
    assert ((rows["truth"] == 0).sum(), len(rows), set(rows["listener"])) == (2, 4, {"unsure 0.1"})


def test_own_data_gives_the_same_truth_as_annotations_or_as_labels(tmp_path):
    world = study(2, 120, 0.5, rng=0)
    windows = world.windows[["file", "start", "end", "score", "label"]]
    windows.to_csv(tmp_path / "scores.csv", index=False)
    windows.query("label").assign(Tags="owl").to_csv(tmp_path / "calls.csv", index=False)
    quick = ("--method", "beta", "--clips", 40, "--trials", 5)
    by_overlap = table(
        *("annotated", tmp_path / "scores.csv", "--annotations", tmp_path / "calls.csv"),
        *("--annotation-column", "species=Tags", "--label", "owl", *quick),
    )
    by_label = table("labelled", tmp_path / "scores.csv", *quick)
    assert [by_overlap["truth"].item(), by_label["truth"].item()] == pytest.approx([world.density] * 2)


def test_a_data_set_without_scores_says_so(tmp_path):
    rows = "Filename,Start Time (s),End Time (s),Species eBird Code\nUHH_001_S01_1.flac,1,29,omao\n"
    (tmp_path / "annotations.csv").write_text(rows)
    rows = table("dataset", "hawaii", tmp_path, "--species", "all", "--method", "beta", "--trials", 2)
    assert (rows["truth"].item(), rows["source"].item()[:9]) == (0.5, "SYNTHETIC")


@pytest.mark.parametrize("script", ["figure1_thresholds", "v2_binning", "v4_effort", "v3_distributions"])
def test_experiments_write_a_table_and_a_figure(script, tmp_path, monkeypatch, request):
    if script == "v3_distributions":
        request.getfixturevalue("real_data")
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr(sys, "argv", [script, "--trials", "2", "--workers", "1", "--out", str(tmp_path)])
    runpy.run_path(str(SCRIPTS / f"{script}.py"), run_name="__main__")
    fresh, published = (pd.read_csv(folder / f"{script}.csv") for folder in (tmp_path, SCRIPTS / "results"))
    assert (list(fresh), len(fresh)) == (list(published), len(published))
    assert (tmp_path / f"{script}.png").read_bytes().startswith(b"\x89PNG")
