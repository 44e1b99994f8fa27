import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGES = "for (name in c('reticulate', 'ggplot2', 'survey', 'rmarkdown')) find.package(name)"


def r(code, **options):
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True, **options)


def test_r_plots_the_estimates_and_the_survey_package_agrees_with_them(tmp_path):
    if not (shutil.which("Rscript") and shutil.which("pandoc")) or r(PACKAGES).returncode:
        absent = pytest.fail if os.environ.get("CALLDENSITY_REQUIRE_ALL") == "1" else pytest.skip
        absent("needs pandoc, and R with reticulate, ggplot2, survey and rmarkdown")
    shutil.copy(Path(__file__).parents[2] / "examples/from_r.Rmd", tmp_path)
    # The document stops if survey's estimates differ from ours.
    run = r(
        "rmarkdown::render('from_r.Rmd')",
        cwd=tmp_path,
        env=os.environ | {"RETICULATE_PYTHON": sys.executable},
    )
    assert run.returncode == 0, run.stderr
    page = (tmp_path / "from_r.html").read_text("utf-8")
    assert "data:image/png" in page
    assert page.count(">quarry</td>") == 2
