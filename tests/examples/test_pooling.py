import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import calldensity as cd

RSCRIPT = os.environ.get("CALLDENSITY_RSCRIPT", "Rscript")
ROOT = Path(__file__).parents[2]


def r(code, **options):
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable}
    return subprocess.run([RSCRIPT, "-e", code], capture_output=True, text=True, env=environment, **options)


def test_the_guides_r_code_finds_what_complete_labels_would(make_spring, tmp_path):
    if not shutil.which(RSCRIPT) or r("find.package(c('lme4', 'pkgload', 'unmarked', 'vegan'))").returncode:
        absent = pytest.fail if os.environ.get("CALLDENSITY_REQUIRE_ALL") == "1" else pytest.skip
        absent("needs R with lme4, pkgload, unmarked and vegan")
    spring = make_spring(sites=60, weeks=4, occupancy=(0.2, 0.5, 0.6), active=0.3)
    truth = spring.truth.assign(week=spring.truth["file"].str[10:18].rank(method="dense").sub(1) // 2)
    wrens = truth.query("species == 'Pacific Wren'").groupby("site")["call"].any()
    # Wrens mostly live in the woods.
    habitat = (wrens ^ (pd.RangeIndex(60) % 5 == 0)).map({True: "wood", False: "bog"}).rename("habitat")
    habitat.to_csv(tmp_path / "sites.csv")
    truth = truth.groupby(["species", "site", "week"])["call"].agg(windows="size", calls="sum").join(habitat)
    truth.to_csv(tmp_path / "truth.csv")
    review = spring.answer(cd.draw(spring.scores, budget=200, by=["site", "week"], rng=0))
    spring.answer(cd.draw_more(review, budget=300, rng=1)).save(tmp_path / "spring")

    blocks = re.findall(r"```r\n(.*?)```", (ROOT / "docs/pooling.md").read_text("utf-8"), re.DOTALL)
    start = blocks[0].replace("library(calldensityr)", f"pkgload::load_all({(ROOT / 'r').as_posix()!r})")
    (tmp_path / "guide.R").write_text(
        start.replace("m = 20", "m = 8")
        + f"""
        analyse <- function(data) {{
          {"".join(blocks[1:])}
          rbind(calling, occupancy, diversity, composition)
        }}
        write.csv(analyse(data), "pooled.csv")
        truth <- read.csv("truth.csv")
        write.csv(analyse(rbind(cbind(.imp = 1, truth), cbind(.imp = 2, truth))), "complete.csv")
        """,
        "utf-8",
    )
    run = r("source('guide.R')", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    pooled, complete = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("pooled", "complete"))
    assert complete["estimate"].between(pooled["conf_low"], pooled["conf_high"]).mean() >= 0.85
    assert (pooled[pooled["term"].str.contains("habitatwood")]["conf_low"] > 0).sum() >= 2
    assert pooled["removable"].between(0, 1, inclusive="right").all()
