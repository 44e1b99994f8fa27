import inspect
import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main
from calldensity.scores.formats.rows import registry

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
LISTEN = re.compile(r'(?<=\.save\()"(\w+)"\) +# then listen')


def run_commands(block, listen):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        # `listen` serves until it is stopped, and has tests of its own.
        if words[:2] == ["calldensity", "listen"]:
            if listen:
                listen(words[2])
        elif words[:1] == ["calldensity"]:
            result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, project, listen, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    request.addfinalizer(registry.cache_clear)
    plt.switch_backend("agg")
    if page.name == "seasons.md":
        cd.detectors.detect("energy", "audio", "scores")
    if page.name == "birdnet.md":
        model = request.getfixturevalue("birdnet_folder") / "BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite"
        labels = next(model.parent.glob("*_Labels.txt")).read_text("utf-8").splitlines()
        monkeypatch.setattr("calldensity.detectors.classifiers._fetch", lambda *_: (model, labels))
    if page.name == "cnn.md":
        pytest.importorskip("tensorflow")
    if page.name == "listening.md":
        cd.draw_more(cd.load_review("owl"), 3, rng=0).save("owl")
    names = {"listen": listen}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        # The examples are under test here, not their figures.
        block = re.sub(r"(?<=(?:trials|epochs)[= ])\d+", "2", block)
        if language == "sh":
            run_commands(block, listen if page.name in ("README.md", "commands.md") else None)
        else:
            exec(compile(LISTEN.sub(r'"\1"); listen("\1")', block), page.name, "exec"), names)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_site_lists_every_page():
    listed = re.findall(r"^\w+$", (ROOT / "docs/index.md").read_text("utf-8"), re.MULTILINE)
    assert sorted([*listed, "index"]) == sorted(page.stem for page in PAGES[1:])


def test_the_reference_holds_every_public_name():
    listed = re.findall(
        r"^\.\. auto\w+:: calldensity\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"), re.M
    )
    assert sorted(set(listed)) == sorted({*cd.__all__, "bayes"})


def test_every_verb_describes_its_parameters_and_its_result():
    for verb in filter(inspect.isfunction, (getattr(cd, name) for name in cd.__all__)):
        parameters, returns, _ = inspect.getdoc(verb).partition("Parameters\n")[2].partition("\nReturns\n")
        described = re.findall(r"\w+", " ".join(re.findall(r"^\w.*", parameters, re.MULTILINE)))
        assert (sorted(described), bool(returns)) == (sorted(inspect.signature(verb).parameters), True), verb


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^.*bin/pytest.*$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text("utf-8")
