"""Make the shipped priors, calldensity/stats/model/learned.py, from the fully labelled surveys.

It also saves, for each real survey, priors that never saw it, from which the manual's figures come.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from survey_worlds import REAL, WORLDS, Survey, real

import calldensity as cd
from calldensity.simulations.learning import fully_heard
from calldensity.stats.model import learned
from calldensity.stats.model.learning import from_lessons, taught
from calldensity.stats.model.terms import OF_RANKS, OF_SURPRISE
from calldensity.workers import local_processes

HELD_OUT = Path(__file__).parent / "results" / "held_out_priors.json"
# Generated surveys stand in for long ones, of which no real one is fully labelled. Real ones outweigh them.
GENERATED = ("ordinary", "hour-long recordings", "a commoner look-alike", "one scarce species")
GENERATED_WEIGHT = 0.2
# Some parts trade off against others, so where one fit comes to rest depends on its seed.
FITS = 4
SOURCE = "learned from five real surveys with all their labels, and from four generated ones"

# Where learning starts: each part's mean, and its spreads among surveys, species, sites and groups.
SHAPE = (0, 0.3, 0.2, 0, 0)
BLOCKS = {
    "presence": (0.5, 1.5, 1.2, 0.5, 0),
    "activity": (0, 1.5, 1.2, 0.3, 0.6),
    "missed": (-1, 1, 1, 0, 1),  # a far bird is missed in all of a site's recordings
    "loudness": (1, 1, 1, 0, 0.6),
    "loudness_spread": (-1, 0.5, 0.5, 0, 0),
    "loudness_bend": SHAPE,
    "loudness_twist": SHAPE,
    "noise": (-1.5, 1, 1.2, 0.3, 0.6),
    "noise_spread": (-0.6, 0.4, 0.3, 0, 0.2),
    "noise_bend": SHAPE,
    "noise_twist": SHAPE,
    "scarcity": (-1, 0.2, 0.8, 0, 1.3),
    "mimic": (-3, 1, 1.2, 0, 0),
}
WINDOWS = {
    "bouts": (0.1, 0.2, 0, 0, 0),
    "sharpness": (0, 0.35, 0.3, 0, 0),
    "chorus": (0.5, 0.8, 0.5, 0, 0),
    "calling": (-1.5, 0.5, 1, 0, 0.6),
    "rank": (1, 0.5, 0.3, 0, 0.2),
    "own_rank": (0.5, 0.5, 0.3, 0, 0),
    "detected": (3, 1, 0.7, 0, 0.5),
    "strength": (1.5, 0.7, 0.4, 0, 0),
    "near": (0.7, 0.5, 0.3, 0, 0),
    "detected_near": (0.5, 0.5, 0.3, 0, 0),
    "block_class": (0, 0.5, 0.3, 0, 0),
    "beaten": (-0.7, 0.7, 0.7, 0, 0),
    "length": (-1, 0.4, 0, 0, 0),
    "hint": (0.5, 1, 0.4, 0, 0),
}
# Any classifier may come, from a useless one to a perfect one, and here no context tells which it is.
SINGLE_WINDOWS = {
    "activity": (-1, 2, 1.5, 0.3, 1.2),
    "missed": (0, 4, 1, 0, 0.4),
    "loudness": (-0.5, 3, 1.5, 0, 0.4),
    "noise": (-0.5, 1, 0.7, 0.1, 0.4),
    "noise_spread": (-0.2, 0.3, 0.2, 0, 0.1),
    "loudness_spread": (-0.2, 0.5, 0.4, 0, 0),
    "surprise": (0, 0.1, 0.1, 0, 0.4),
    "sharpness": (0, 0.4, 0.4, 0, 0.1),
    **dict.fromkeys(OF_RANKS, (0, 0.7, 0.7, 0, 0)),
    **dict.fromkeys(OF_SURPRISE, (0, 0.3, 0.4, 0, 0)),
}
START = cd.Priors(
    with_context=BLOCKS | WINDOWS, without_context=BLOCKS | SINGLE_WINDOWS, source="set by hand"
)


def high_sierra(data: Path, classifier: str) -> Survey:
    """Its rows are shuffled, so it teaches the model without context alone."""
    scores, calls = (
        pd.read_csv(data / "high-sierra" / f"{name}.csv.gz", index_col=0)
        for name in (f"scores_{classifier}", "labels")
    )
    row = np.arange(len(scores))
    windows = pd.DataFrame(
        {"site": "all", "file": [f"{n}.wav" for n in row // 12], "start": 5.0 * (row % 12)}
    )
    return Survey(windows, scores, calls > 0, -np.inf, 0, window=5.0)


def corpus(data: Path):
    """Each survey's name, that of its recordings, its weight and itself."""
    for name in REAL:
        recordings = name.split(",")[0]
        yield name, recordings, 1 / sum(other.startswith(recordings) for other in REAL), real(data, name)
    for classifier in ("convnext", "eat_weak"):
        yield f"High Sierra, {classifier}", "High Sierra", 0.5, high_sierra(data, classifier)
    for name in GENERATED:
        yield name, None, GENERATED_WEIGHT, WORLDS[name].survey(1000)


def lessons(job: tuple) -> list[tuple]:
    seed, (_, recordings, weight, survey) = job
    rng, shuffled = np.random.default_rng(seed), recordings == "High Sierra"
    with_context, without = fully_heard(survey.read(), survey.annotations(), rng)

    def learned_from(own):
        return taught(own, START, rng, map)

    return [
        (recordings, weight / FITS, None if shuffled else learned_from(with_context), learned_from(without))
        for _ in range(FITS)
    ]


def priors_from(found: list[tuple], source: str) -> cd.Priors:
    tables = {}
    for side, name in enumerate(("with_context", "without_context"), 2):
        own = [row for row in found if row[side]]
        tables[name] = from_lessons([row[side] for row in own], [row[1] for row in own], getattr(START, name))
    return replace(START, source=source, **tables)


def write(found: list[tuple]) -> None:
    priors = priors_from(found, SOURCE)
    lines = [
        '"""The default priors, as simulations/learn_priors.py writes them. A row is a `Prior`."""\n',
        f'SOURCE = "{SOURCE}"',
    ]
    for name in ("with_context", "without_context"):
        rows = (f'    "{part}": {tuple(prior)},' for part, prior in getattr(priors, name).items())
        lines += [f"{name.upper()} = {{", *rows, "}"]
    Path(learned.__file__).write_text("\n".join(lines) + "\n")
    held_out = {
        name: priors_from([row for row in found if row[0] != name], f"learned without {name}").as_dict()
        for name in dict.fromkeys(row[0] for row in found if row[0])
    }
    HELD_OUT.write_text(json.dumps(held_out) + "\n")
    print(priors)


if __name__ == "__main__":
    with local_processes(2) as pool:
        found = pool.map(lessons, enumerate(corpus(Path(os.environ["CALLDENSITY_DATA"]))))
        write([row for rows in found for row in rows])
