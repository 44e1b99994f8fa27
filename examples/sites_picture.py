"""Draw the README's picture from a generated survey.

python examples/sites_picture.py docs/images/sites.png
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from generated import answered, birdnet_survey
from matplotlib.figure import Figure

import calldensity as cd

THRESHOLD = 0.25


def main(out: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        truth = birdnet_survey(folder).groupby("site")
        scores = cd.read_scores(folder / "results", recordings=folder / "recordings.csv", site="folder")
    fit = cd.estimate(answered(cd.draw(scores, 200, by="site", rng=1), truth.obj), by="site", rng=1)
    listed = pd.concat(scores.rows("Barred Owl"))
    detected = scores.blocks["site"].take(listed.loc[listed["score"] > THRESHOLD, "block"]).astype(str)

    ax = Figure(figsize=(7, 2.7), layout="constrained").subplots()
    fit.plot(ax=ax)
    rows = [row + 0.25 for row in range(truth.ngroups)]
    [true] = ax.plot(truth["label"].mean(), rows, "^", color="black", clip_on=False)
    [count] = ax.plot(detected.value_counts().sort_index() / truth.size(), rows, "x", color="#d55e00")
    names = ["Estimate from 200 clips, 90% interval", "The truth", f"Windows that score above {THRESHOLD}"]
    ax.get_legend().remove()
    marks = [(ax.lines[2], ax.lines[0]), true, count]
    ax.figure.legend(marks, names, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    ax.set_title("Barred Owl, in a generated survey", loc="left", fontsize=10)
    ax.figure.savefig(out, dpi=130)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
