"""Files that lie beside BirdNET's results: the settings of a run, and the recordings it analysed."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

from calldensity.tables import open_bytes

OLD_PARAMETERS = "birdnet_analysis_params.csv"
NEW_PARAMETERS = "birdnet.analyze-params.csv"
ANALYSED = ".list.txt"
SETTINGS = {
    "model": "model",
    "segment overlap": "overlap",
    "minimum confidence": "min_conf",
    "sensitivity": "sensitivity",
    "top n": "top_n",
    "merge consecutive detections": "merge_consecutive",
    "audio speed": "audio_speed",
    "bandpass filter minimum": "fmin",
    "bandpass filter maximum": "fmax",
    "custom classifier path": "classifier",
}


@dataclass
class Sidecars:
    """Each run's settings by the file that holds them, and the recordings listed as analysed."""

    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    analysed: list[str] = field(default_factory=list)
    omits_silent: bool = False


def is_sidecar(path: Path) -> bool:
    name = path.name.lower()
    return name in (OLD_PARAMETERS, NEW_PARAMETERS) or name.endswith(ANALYSED)


def read_sidecars(root: Path, results: list[Path]) -> Sidecars:
    """Look in the folders from each result file up to the root."""
    sidecars = Sidecars()
    folders = {path.parent for path in results}
    folders |= {above for folder in folders for above in folder.parents if above.is_relative_to(root)}
    combined = {path.with_suffix(ANALYSED) for path in results if path.name.lower().startswith("birdnet_")}
    for path in sorted(path for folder in folders for path in folder.glob("[Bb]ird*") if is_sidecar(path)):
        with open_bytes(path) as stream:
            lines = stream.read().decode("utf-8-sig").splitlines()
        if path in combined:
            sidecars.analysed += [line.strip() for line in lines if line.strip()]
        elif path.suffix == ".csv":
            sidecars.settings[str(path)] = _settings([row for row in csv.reader(lines) if row])
            sidecars.omits_silent |= path.name.lower() == NEW_PARAMETERS
    return sidecars


def _settings(rows: list[list[str]]) -> dict[str, str]:
    tall = all(len(row) == 2 for row in rows)
    pairs = rows if tall else zip(*rows[:2], strict=False)
    return {SETTINGS[pair[0].lower()]: pair[-1] for pair in pairs if pair[0].lower() in SETTINGS}
