"""A classifier's settings, from columns and from the files beside its results. Each must have one value."""

import csv
import re
from pathlib import Path

from calldensity.advice import ask, option

OLD_PARAMETERS = "birdnet_analysis_params.csv"  # from 2.0.0 to 2.4.0
NEW_PARAMETERS = "birdnet.analyze-params.csv"
_PARAMETERS = {
    "model": "model",
    "birdnet version": "version",
    "segment length": "length",
    "segment overlap": "overlap",
    "minimum confidence": "min_conf",
    "sensitivity": "sensitivity",
    "top n": "top_n",
    "merge consecutive detections": "merge_consecutive",
    "audio speed": "audio_speed",
    "bandpass filter minimum": "fmin",
    "bandpass filter maximum": "fmax",
    "custom classifier path": "classifier",
    "species list file": "species_list",
}
_STATED = {
    "model": "model",
    "model_name": "model",
    "model_version": "version",
    "version": "version",
    "classifier": "custom classifier",
    "sensitivity": "sensitivity",
    "overlap": "overlap",
    "min_conf": "minimum confidence",
}


class RunSettings:
    """Scores under the user's `cutoff` are dropped, so the runs' own lower ones need not agree."""

    def __init__(self, cutoff: float | None) -> None:
        self._values, self._cutoff = dict[str, tuple[str | float, str]](), cutoff

    def number(self, name: str) -> float | None:
        value = self._values.get(name, [None])[0]
        return value if isinstance(value, float) else None

    def described(self) -> list[str]:
        """Those that a methods section states, such as "sensitivity 1"."""
        values = {name.removesuffix(" column"): value for name, (value, _) in self._values.items()}
        words = {name: f"{v:g}" if isinstance(v, float) else v for name, v in values.items() if v != ""}
        return [f"{title} {words[name]}" for name, title in _STATED.items() if name in words]

    def read(self, path: Path) -> None:
        """The older file is in the system's code page, which only the name of a custom classifier shows."""
        lines = [line for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip(",; \t")]
        rows = list(csv.reader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count)))
        pairs = rows if all(len(row) == 2 for row in rows) else zip(*rows[:2], strict=False)
        found = {_PARAMETERS[pair[0].lower()]: pair[-1] for pair in pairs if pair[0].lower() in _PARAMETERS}
        for name, value in (
            {"version": "2.4"} | found if path.name.lower() == OLD_PARAMETERS else found
        ).items():
            self.add(name, value, str(path))

    def add(self, name: str, text: str, place: str) -> None:
        value: str | float = text.strip().replace("\\", "/").rpartition("/")[2]
        if value in ("None", "NA"):
            value = ""
        elif re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", str(value)):
            value = round(float(str(value).replace(",", ".")), 6)
        cut = name in ("min_conf", "min_confidence")
        if cut and isinstance(value, float):
            value = max(value, float(self._cutoff or 0))
        first, where = self._values.setdefault(name, (value, place))
        if value == first:
            return
        problem = (
            f"These scores come from runs with different settings: {name.split()[0]} is {first!r} in "
            f"{where}, but {value!r} in {place}. Their scores cannot be compared."
        )
        if cut and isinstance(value, float) and isinstance(first, float):
            raise ask(problem, {"use the higher cut-off throughout": option(cutoff=max(first, value))})
        raise ValueError(
            f"{problem} Run the classifier again with one set of settings, or read each run on its own. If "
            f"this is a column of yours and no setting, name it in {option('covariates')}."
        )
