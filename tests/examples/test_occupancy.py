import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import calldensity as cd

RSCRIPT = os.environ.get("CALLDENSITY_RSCRIPT", "Rscript")


def r(code, **options):
    return subprocess.run([RSCRIPT, "-e", code], capture_output=True, text=True, **options)


def test_unmarked_recovers_the_occupancy_by_the_guides_code(make_spring, tmp_path):
    if not shutil.which(RSCRIPT) or r("find.package('unmarked')").returncode:
        absent = pytest.fail if os.environ.get("CALLDENSITY_REQUIRE_ALL") == "1" else pytest.skip
        absent("needs R with unmarked")
    # The species holds 60% of the sites, and sings in a quarter of the weeks there.
    spring = make_spring(sites=200, weeks=4, occupancy=(0.6,), active=0.134)
    spring.recordings = spring.recordings.drop(index=[8, 9])  # one site misses a week
    scores = spring.read(spring.table[spring.table["file"].isin(spring.recordings["file"])])
    review = spring.answer(cd.draw(scores, budget=250, by=["site", "week"], rng=0))
    review = spring.answer(cd.draw_more(review, budget=250, rng=1))
    history = cd.detection_history(cd.estimate(review, by=["site", "week"], rng=0))
    history.to_csv(tmp_path / "history.csv", index=False)

    guide = (Path(__file__).parents[2] / "docs/surveys.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```r\n(.*?)```", guide, re.DOTALL)[:2])
    ending = (
        "cat('\\n', plogis(coef(model)[1]), mean(rowSums(y[1, , ], na.rm = TRUE) > 0), sum(is.na(y[1, 2, ])))"
    )
    (tmp_path / "fit.R").write_text(f"{code}\n{ending}\n", "utf-8")
    run = r("source('fit.R')", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    occupancy, naive, missing = map(float, run.stdout.splitlines()[-1].split())
    assert naive < 0.47
    assert occupancy == pytest.approx(0.6, abs=0.1)
    assert missing >= 1
