"""A classifier's settings, which must be the same for all the scores."""

import numpy as np

from calldensity.scores.inputs.chunks import Chunk
from calldensity.scores.rows.codes import distinct


class Settings:
    """The one value of each setting, from columns and from the files of settings beside the results."""

    def __init__(self, runs: dict[str, dict[str, str]]) -> None:
        self.values: dict[str, str | float] = {}
        self._places: dict[str, str] = {}
        for place, settings in runs.items():
            for name, value in settings.items():
                self._add(name, value, place)

    def number(self, name: str) -> float | None:
        value = self.values.get(name)
        return value if isinstance(value, float) else None

    def take(self, chunk: Chunk, names: list[str]) -> None:
        for name in names:
            codes, values = distinct(chunk.table[name])
            for code, value in enumerate(values[:100]):
                # A file of settings and a column spell the model differently.
                key = f"{name} column" if name == "model" else name
                line = chunk.table.index[int(np.argmax(codes == code))]
                self._add(key, "" if value is None else str(value), chunk.origins.name(np.array([line])))

    def _add(self, name: str, text: str, place: str) -> None:
        value: str | float = text.strip().replace("\\", "/").rpartition("/")[2]
        if value in ("", "None", "NA"):
            value = ""
        elif name not in ("model", "classifier"):
            try:
                value = round(float(str(value).replace(",", ".")), 6)
            except ValueError:
                value = str(value)
        first = self.values.setdefault(name, value)
        if value != first:
            raise ValueError(
                f"These scores come from runs with different settings: {name.split()[0]} is {first!r} in "
                f"{self._places[name]}, but {value!r} in {place}. Their scores cannot be compared. Run the "
                "classifier again with one set of settings, or read each run on its own."
            )
        self._places.setdefault(name, place)
