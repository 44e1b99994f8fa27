import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"
NOTEBOOKS = sorted(path.stem for path in EXAMPLES.glob("*.ipynb"))
# What each notebook's text says will be seen, checked in a last cell.
CLAIMS = {
    "1_first_estimate": "abs(fit.tidy()['estimate'][0] / windows['label'].mean() - 1) < 0.5",
    "2_birdnet_sites": "fit.shift().set_index('site')['unexplained'].idxmax() == 'roadside'",
    "3_covariates": "fit.converged and list(fit.tidy(odds_ratios=True)['estimate'] > 1) == [True, False]",
    "4_humpback_season": "season.tidy().query('method == \"density\"')['end_cut'].tolist() == [False, True]",
    "5_own_classifier": "fit.tidy()['estimate'].is_monotonic_decreasing",
    "6_coverage": "result.tidy().query('method == \"curve\"')['coverage'].min() > 0.6",
}
REAL_CLAIMS = CLAIMS | {
    "2_birdnet_sites": "2.5 < len(forest.blocks) / 14_092 < 3.5",  # the files with a detection
    "3_covariates": "fit.converged and fit.tidy(odds_ratios=True)['conf_high'].item() < 1",
    "4_humpback_season": "len(cd.load_review(folder / 'samana review').sheet()) == 100",
    "5_own_classifier": "abs(fit.tidy()['estimate'][0] - truth['label'][truth['site'] == 'mn'].mean()) < 0.1",
}


def execute(name, claim, data=""):
    if name == "3_covariates" and not find_spec("pymc") and os.environ.get("CALLDENSITY_REQUIRE_ALL") != "1":
        pytest.skip("needs the bayes extra")
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are kept without outputs"
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {claim}"))
    # The kernel is this Python, whatever others the user has installed.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"CALLDENSITY_DATA": str(data), "PATH": path}
    environment.pop("MPLBACKEND", None)
    NotebookClient(notebook, startup_timeout=300).execute(cwd=str(EXAMPLES), env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_on_generated_data(name):
    execute(name, CLAIMS[name])


def test_the_readmes_picture_can_be_drawn(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "sites_picture.py", tmp_path / "sites.png"], check=True)
    assert (tmp_path / "sites.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_on_real_data(name, real_data):
    execute(name, REAL_CLAIMS[name], real_data.absolute())
