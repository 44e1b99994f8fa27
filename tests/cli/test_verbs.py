import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import VERBS, main


def run(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(line):
    return pd.read_csv(io.StringIO(run(f"{line} --out -").stdout))


@pytest.fixture
def answered(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study.table.to_csv("scores.csv", index=False)
    assert "sheet.csv" in run("draw scores.csv -n 90 --by site --seed 1 --out owl").output
    study.fill(pd.read_csv("owl/sheet.csv")).to_excel("answers.xlsx", index=False)
    run("label owl answers.xlsx")
    return tmp_path


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(verb):
    text = run(f"{verb} --help").output
    assert f"{verb} [OPTIONS]" in text
    assert len(text.splitlines()) <= 36  # one screen
    assert verb in run("--help").output


def test_help_lists_every_verb_with_the_main_path_first():
    text = run("--help-all").output
    listed = re.findall(r"^  (\w+)  ", text[text.index("The main path:") :], re.MULTILINE)
    assert listed[:3] == ["demo", "scores", "draw"]
    assert sorted(listed) == sorted(main.commands)


def test_help_imports_nothing_heavy():
    lines = [[], *([verb] for verb in VERBS), *(["simulate", kind] for kind in VERBS["simulate"].commands)]
    code = f"""
import sys
from pathlib import Path
before = set(sys.modules)
from calldensity.cli.main import main
for line in {lines}:
    main([*line, "--help"], standalone_mode=False)
packages = {{name.partition(".")[0] for name in set(sys.modules) - before}}
print(*packages - sys.stdlib_module_names, file=sys.stderr)
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert set(loaded.split()) - {"colorama"} == {"calldensity", "click", "lazy_loader"}


def test_the_shell_and_python_give_the_same_numbers(study, answered):
    expected = cd.estimate(study.review(90, by="site", rng=1), by="site", rng=2).tidy()
    pd.testing.assert_frame_equal(table("estimate owl --by site --seed 2"), expected, check_dtype=False)
    assert "90% interval" in run("estimate owl --by site --seed 2 --out density.csv").output
    assert pd.read_csv("density.csv")["estimate"].tolist() == pytest.approx(expected["estimate"].tolist())


def test_the_other_verbs(study, answered):
    assert table("estimate owl --by site --table presence")["probability"][0] == 1
    assert len(table("compare owl --by site --reference s0")) == 4
    assert table("thresholds owl")["recall"].is_monotonic_decreasing
    assert table("plan scores.csv -n 50 -n 200 --density 0.1 --width 0.1 --seed 0")["clips"][0] > 20
    run("probabilities owl --out windows.parquet")
    run("probabilities owl --out windows.csv")
    assert len(pd.read_parquet("windows.parquet")) == len(pd.read_csv("windows.csv")) == len(study.table)
    (answered / "scores.csv").rename("moved.csv")
    assert "--scores" in run("more owl -n 10", status=1).output
    run("more owl -n 10 --group s2 --scores moved.csv")
    assert pd.read_csv("owl/sheet.csv")["file"].str.startswith("s2").tolist() == [True] * 10
    run("top owl -k 5 --scores moved.csv")
    assert 10 < len(pd.read_csv("owl/sheet.csv")) <= 25


def test_evaluate_takes_a_review_or_a_table(study, answered):
    expected = cd.evaluate(cd.load_review("owl"), by="site").tidy()
    pd.testing.assert_frame_equal(table("evaluate owl --by site"), expected, check_dtype=False)
    study.truth.to_csv("audit.csv", index=False)
    cuts = table("evaluate audit.csv --table thresholds --precision 0.8")
    assert study.truth["label"][study.truth["score"] > cuts["threshold"][0]].mean() == pytest.approx(
        0.8, abs=0.01
    )
    assert "must not be overwritten" in run("evaluate audit.csv --out audit.csv", status=1).output


def test_occurrence_gives_the_numbers_of_python_and_takes_a_table_of_thresholds(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(study.table.index % 2400 // 800 * 7, unit="D")
    study.table.assign(time=time).to_csv("scores.csv", index=False)
    study.answer(cd.draw(cd.read_scores("scores.csv"), 90, by="site", rng=1)).save("owl")
    expected = cd.occurrence(cd.load_review("owl"), by="site", crossing=0.2, rng=2).tidy()
    seasons = table("occurrence owl --by site --crossing 0.2 --seed 2")
    assert seasons["peak"].tolist() == pytest.approx(expected["peak"].tolist())
    assert seasons["start"].notna().tolist() == expected["start"].notna().tolist()
    pd.DataFrame({"site": ["s0", "s1", "s2"], "threshold": [2, None, 1]}).to_csv("cuts.csv", index=False)
    weeks = table("occurrence owl --by site --thresholds cuts.csv --table weekly").query(
        "method == 'threshold'"
    )
    shares = weeks.groupby("site")["estimate"].mean()
    assert shares["s2"] == pytest.approx((study.table.query("site == 's2'")["score"] > 1).mean())
    assert shares.isna().tolist() == [False, True, False]


def test_a_corrected_sheet_in_the_folder_can_be_taken_in(answered):
    sheet = pd.read_excel("answers.xlsx")
    sheet.loc[0, "label"] = "unsure"
    sheet.to_csv("owl/sheet.csv", index=False)
    assert "--replace" in run("estimate owl", status=1).output
    run("label owl owl/sheet.csv --replace")
    assert table("estimate owl")["unsure"][0] == 1


@pytest.mark.parametrize("out", ["answers.xlsx", "owl/labels.csv", "owl/sheet-9.csv"])
def test_results_never_overwrite_answers(answered, out):
    assert "must not be overwritten" in run(f"estimate owl --out {out}", status=1).output


def test_faults_come_without_a_traceback(answered):
    for line in ("estimate owl --by plot", "estimate .", "draw answers.xlsx --out new", "demo --out owl"):
        assert run(line, status=1).stderr.startswith("Error: ")


def test_the_demo_runs_twice_and_finds_its_truth(tmp_path):
    for _ in range(2):
        said = run(f"demo --out '{tmp_path}'").output
    assert said.splitlines()[-1] == f"calldensity listen {tmp_path / 'review'}"
    found = pd.read_csv(tmp_path / "estimates.csv")["estimate"]
    truth = [0.25, 0.10, 0.03, 0, 0, 0.05, 0.30, 0.12, 0.45, 0, 0.08, 0]
    assert found.tolist() == pytest.approx(truth, abs=0.09)
    with cd.listen(tmp_path / "review", port=0) as page:
        assert "No recording" not in page.progress()


def test_a_correction_can_replace_an_answer_that_is_only_in_the_folders_sheet(answered):
    run("more owl -n 10 --seed 1")
    sheet = pd.read_csv("owl/sheet.csv").assign(label="no")
    sheet.to_csv("owl/sheet.csv", index=False)
    sheet[:1].assign(label="yes").to_csv("second look.csv", index=False)
    run("label owl 'second look.csv'", status=1)
    run("label owl 'second look.csv' --replace")
    assert cd.load_review("owl").labels[sheet["clip"][0]] == "yes"


def test_a_table_named_parquet_is_parquet(answered):
    run("estimate owl --by site --out density.parquet")
    assert pd.read_parquet("density.parquet")["site"].tolist() == ["s0", "s1", "s2"]


def test_the_recordings_table_is_found_beside_moved_scores(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    study.table.query("score > 1").drop(columns="site").to_csv("data/scores.csv", index=False)
    study.recordings.to_csv("data/recordings.csv", index=False)
    run("draw data/scores.csv --recordings data/recordings.csv --window 1.5 --hop 1.5 -n 20 --out owl")
    (tmp_path / "data").rename("archive")
    assert "--scores" in run("top owl", status=1).output
    run("top owl --scores archive/scores.csv")
    assert len(cd.load_review("owl").rounds) == 2


def test_an_option_name_takes_one_kind_of_value():
    kinds = {}
    for command in [*VERBS.values(), *VERBS["simulate"].commands.values()]:
        for option in command.params:
            kind = "choice" if isinstance(option.type, click.Choice) else option.type.name.split()[0]
            kind = "path" if kind in ("file", "directory") else kind
            kinds.setdefault(option.opts[-1], set()).add((kind, option.metavar == "OURS=YOURS"))
    several = {name for name, found in kinds.items() if name.startswith("--") and len(found) > 1}
    assert several == {"--scores"}  # a path, which one command also takes as a pattern


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path):
    (tmp_path / "a.csv").write_text("species,score\n\u02bbI\u02bbiwi,0.5\n\u02bbI\u02bbiwi,0.1\n", "utf-8")
    command = [
        sys.executable,
        "-c",
        "from calldensity.cli.main import main; main()",
        "scores",
        tmp_path / "a.csv",
    ]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True
    )
    assert "\u02bbI\u02bbiwi" in done.stdout.decode("utf-8")


def test_help_puts_everyday_options_first():
    first, more, reading = re.split(r"More options:|Reading the scores:", run("draw --help-all").output)
    assert re.findall(r"^  (?:-n, )?--(\w+)", first, re.MULTILINE)[:3] == ["out", "budget", "clips"]
    assert ("--design" in more, "--pooling" in reading) == (True, True)


def next_command(result):
    return re.search(r"^(?:Next|Then): calldensity (?!listen)(.*)", result.output, re.MULTILINE)[1]


def test_each_command_names_the_next_and_that_one_runs(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study.table.rename(columns={"score": "p"}).to_csv("my scores.csv", index=False)
    drawn = run(next_command(run("scores 'my scores.csv' --column score=p")))
    study.fill(pd.read_csv("review/sheet.csv")).to_csv("review/sheet.csv", index=False)
    assert next_command(drawn) == "estimate review --by site"
    run(next_command(run(next_command(drawn))))
    assert (tmp_path / "report.html").exists()


def test_a_survey_file_keeps_the_reading_options_and_moves_with_its_project(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "été").mkdir()
    study.table.query("score > 1").drop(columns="site").to_csv("été/scores.csv", index=False)
    study.recordings.to_csv("été/recordings.csv", index=False)
    options = "--recordings été/recordings.csv --window 1.5 --hop 1.5 --only site=s0 --only site=s1"
    saved = run(f"scores été/scores.csv {options} --save été/survey.toml")
    assert next_command(saved).startswith("draw 'été/survey.toml' --by")
    (tmp_path / "été").rename("archive")
    assert run("scores archive/survey.toml").stdout.replace("archive", "été") == saved.stdout
    run("draw archive/survey.toml --only site=s2 -n 20 --out owl")
    assert set(cd.load_review("owl").blocks["site"]) == {"s2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "C:\\Users"', "/ in paths"),
        ("[project]", "no survey file"),
        ('source = "a.csv"\ntimzone = "UTC"', "'timzone'"),
        ('source = "a.csv"\nsite = ["a", "b"]', "one value"),
    ],
)
def test_a_faulty_survey_file_is_named(text, message, tmp_path):
    (tmp_path / "survey.toml").write_text(text)
    assert message in run(f"scores '{tmp_path / 'survey.toml'}'", status=1).output


def test_a_survey_file_replaces_no_other_file(answered):
    (answered / "pyproject.toml").write_text("[project]")
    for name in ("pyproject.toml", "answers.xlsx"):
        before = (answered / name).read_bytes()
        run(f"scores scores.csv --save {name}", status=1)
        assert (answered / name).read_bytes() == before


def test_advice_is_in_the_words_of_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("site=1").mkdir()
    Path("site=1/plan_b.csv").write_text("file,at s,p\na.wav,3,0.5\na.wav,12,0.7\n")
    said = CliRunner().invoke(main, ["scores", "site=1/plan_b.csv"]).output
    assert "site=1/plan_b.csv has no score column" in said
    assert "`calldensity scores site=1/plan_b.csv --column score=p --column 'start=at s'`" in said
    words = ["scores", "site=1", "--column", "score=p", "--column", "start=at s", "--incomplete"]
    said = " ".join(CliRunner().invoke(main, words).output.split())
    assert "with --recordings: the audio folder" in said
    assert "pass --complete." in said
    assert "--incomplete --recordings AUDIO_FOLDER" in said
    CliRunner().invoke(main, [*words, "--save", "survey.toml"])
    assert "declared incomplete" in CliRunner().invoke(main, ["scores", "survey.toml"]).output


@pytest.fixture
def four_species(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = {
        "file": [f"s{k:02}/a.wav" for k in range(12)],
        "start": range(0, 60, 3),
        "species": list("abcd"),
    }
    rows = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    rows.assign(end=rows["start"] + 3, score=rows.index * 37 % 101 / 101).to_csv("scores.csv", index=False)


@pytest.mark.usefixtures("four_species")
def test_folders_are_offered_as_sites():
    assert "add --site folder" in run("scores scores.csv").output
    assert "add --site folder" not in run("scores scores.csv --site folder").output


@pytest.mark.usefixtures("four_species")
def test_checklists_are_explained_and_a_long_table_goes_to_its_file():
    told = run("draw scores.csv --site folder --by site --budget 60 --seed 1 --out spring").output
    sheet = pd.read_csv("spring/sheet.csv")
    assert f"That is {sheet.groupby(['file', 'start']).ngroups} windows to hear" in told
    assert "Listen, or fill in the sheet" in run("estimate spring", 1).output
    sheet.assign(label=sheet.index % 2).to_csv("spring/sheet.csv", index=False)
    assert (
        "28 more rows in history.csv"
        in run("estimate spring --by site --by file --table history --out history.csv").output
    )
    assert len(pd.read_csv("history.csv")) == 48


def test_commands_share_one_fit_until_answers_or_options_change(answered, monkeypatch):
    seeds, estimate = [], cd.estimate
    monkeypatch.setattr(cd, "estimate", lambda *a, **k: seeds.append((fit := estimate(*a, **k)).seed) or fit)
    first = table("estimate owl --by site")
    pd.testing.assert_frame_equal(table("estimate owl --by site"), first)
    run("compare owl --by site")
    assert len(seeds) == 1
    # What was not kept comes from the same draws.
    expected = cd.thresholds(estimate(cd.load_review("owl"), by="site", rng=seeds[0])).tidy()
    assert table("thresholds owl --by site")["recall"].tolist() == pytest.approx(expected["recall"].tolist())

    pd.read_excel("answers.xlsx")[:1].assign(label="unsure").to_csv("correction.csv", index=False)
    run("label owl correction.csv --replace")
    assert table("estimate owl --by site --table checks").notna().any(axis=None)
    for kept in Path("owl").glob(".estimate*"):
        kept.write_bytes(kept.read_bytes()[:20])
    assert table("estimate owl --by site --table presence")["unsure"].sum() == 1
    assert len(set(seeds)) == 3
    for plots in ("aab", "abb"):
        pd.DataFrame({"site": ["s0", "s1", "s2"], "plot": list(plots)}).to_csv("plots.csv", index=False)
        run("estimate owl --by plot --covariates plots.csv --table checks")
    assert len(set(seeds)) == 5


@pytest.mark.usefixtures("four_species")
def test_the_kept_fit_says_what_would_settle_a_species_that_was_not_heard(monkeypatch):
    run("draw scores.csv --site folder --by site --budget 30 --seed 1 --out spring")
    sheet = pd.read_csv("spring/sheet.csv")
    sheet.assign(label=sheet.index % 2).to_csv("spring/sheet.csv", index=False)
    first = table("estimate spring --by site --table presence --draws 100 --seed 1")
    assert (first["clips_to_settle"] > 0).any()
    monkeypatch.setattr(cd, "estimate", lambda *_, **__: pytest.fail("fitted again"))
    pd.testing.assert_frame_equal(
        table("estimate spring --by site --table presence --draws 100 --seed 1"), first
    )
