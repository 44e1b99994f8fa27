"""The whole path on real classifier scores, with the sheet answered from the published labels.

    CALLDENSITY_DATA=/path/to/data python examples/high_sierra.py

Labels: BirdSet's High Sierra Nevada set (Zenodo record 7525805, CC BY 4.0). Scores: a ConvNeXt classifier,
from DBD-research-group/UncertainBird (BSD-3). The rows have no real site or time, so groups of similar
soundscapes stand in for sites, and each window is named as a recording of its own.
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

import calldensity as cd


def windows_of(folder: Path, species: str) -> pd.DataFrame:
    names = {"score": "scores_convnext", "label": "labels", "group_id": "groups"}
    table = pd.DataFrame(
        {key: pd.read_csv(folder / f"{name}.csv.gz")[species] for key, name in names.items()}
    )
    return table.assign(file=[f"{row:05}.wav" for row in table.index], start=0, end=5, species=species)


def review_of(windows: pd.DataFrame, **design: str) -> cd.Review:
    scores = cd.read_scores(windows.drop(columns="label"))
    with tempfile.TemporaryDirectory() as folder:
        cd.draw(scores, 200, rng=1, **design).save(folder)
        sheet = pd.read_csv(Path(folder, "sheet.csv")).drop(columns="label")
        sheet.merge(windows[["file", "label"]]).to_csv(Path(folder, "sheet.csv"), index=False)
        return cd.load_review(folder)


def main(folder: Path) -> None:
    shown = ["estimate", "conf_low", "conf_high"]
    study = []
    for species in pd.read_csv(folder / "groups.csv.gz", nrows=0).columns[1:]:
        windows = windows_of(folder, species)
        default = cd.estimate(review_of(windows), rng=1).tidy().iloc[0]
        papers_review = review_of(windows, design="log")
        paper = cd.estimate(papers_review, method="beta", rng=1).tidy().iloc[0]
        row = {"species": species, "truth": windows["label"].mean(), **default[shown]}
        study.append(row | dict(paper[shown].add_prefix("paper_")))

        groups = cd.estimate(review_of(windows, by="group_id"), by="group_id", rng=1).tidy()[
            ["group_id", *shown]
        ]
        groups.insert(1, "truth", windows.groupby("group_id")["label"].mean().to_numpy())
        for method in ("bin_rate", "mixture", "ensemble"):
            groups[method] = cd.estimate(papers_review, by="group_id", method=method, rng=1).tidy()[
                "estimate"
            ]
        print(f"{species}, by group\n{groups.round(3).to_string(index=False)}\n")
    print(f"Study-wide, 200 clips, 90% intervals\n{pd.DataFrame(study).round(4).to_string(index=False)}")


if __name__ == "__main__":
    if "CALLDENSITY_DATA" not in os.environ:
        sys.exit("Set CALLDENSITY_DATA to the folder that holds high-sierra/.")
    main(Path(os.environ["CALLDENSITY_DATA"], "high-sierra"))
