"""A trained model's folder: settings as JSON and weights as plain arrays, so that loading runs no code."""

import hashlib
import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from calldensity.detectors.humpback.architecture import Network
from calldensity.detectors.humpback.front_end import FrontEnd
from calldensity.files import write_durably

FORMAT = 1
MANIFEST = "model.json"
WEIGHTS = "weights.npz"
CHECKPOINT = "checkpoint.npz"


@dataclass(frozen=True, eq=False)
class Saved:
    """A finished model. `training` records how it was made, and `digest` is the SHA-256 of its weights."""

    folder: Path
    species: str
    front_end: FrontEnd
    network: Network
    digest: str
    training: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            if (folder / CHECKPOINT).is_file():
                raise ValueError(f"The training of {folder} has not finished. Run it again to go on.")
            raise FileNotFoundError(
                f"{folder} is no model made by `calldensity train`: it has no {MANIFEST}."
            )
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError(
                    f"{folder} is a model in format {stored['format']}, and this version of calldensity "
                    f"reads format {FORMAT}. Upgrade calldensity."
                )
            front_end, network = FrontEnd(**stored["front_end"]), Network(**stored["network"])
            saved = cls(folder, stored["species"], front_end, network, stored["sha256"], stored["training"])
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise ValueError(f"{folder / MANIFEST} is damaged or edited. Copy the model again.") from error
        saved._content()
        return saved

    def model(self) -> Any:
        """The Keras model, with its weights."""
        from calldensity.detectors.humpback.layers import build

        model = build(self.front_end, self.network, np.random.default_rng(0))
        assign(named_weights(model), unpack(self._content(), self.folder / WEIGHTS), self.folder / WEIGHTS)
        return model

    def _content(self) -> bytes:
        path = self.folder / WEIGHTS
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise ValueError(f"{path} is missing, damaged or replaced. Copy the model's whole folder again.")
        return content


def save(
    folder: Path, model: Any, species: str, front_end: FrontEnd, network: Network, training: dict[str, Any]
) -> None:
    """The manifest comes last, so a folder that has one holds a finished model."""
    content = pack(named_weights(model))
    write_durably(folder / WEIGHTS, content)
    manifest = {
        "format": FORMAT,
        "calldensity": version("calldensity"),
        "species": species,
        "front_end": asdict(front_end),
        "network": asdict(network),
        "sha256": hashlib.sha256(content).hexdigest(),
        "training": training,
    }
    write_durably(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode())
    (folder / CHECKPOINT).unlink(missing_ok=True)


def named_weights(model: Any) -> dict[str, Any]:
    return {f"{layer.name}.{weight.name}": weight for layer in model.layers for weight in layer.weights}


def pack(variables: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **{name: np.asarray(value) for name, value in variables.items()})
    return buffer.getvalue()


def unpack(content: bytes, source: Path, names: Sequence[str] | None = None) -> dict[str, Any]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return {name: arrays[name] for name in names or arrays.files}
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{source} is damaged, or holds something other than plain arrays.") from error


def assign(variables: dict[str, Any], arrays: dict[str, Any], source: Path) -> None:
    """Set every variable, so that none can keep its untrained start."""
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    if shapes != {name: array.shape for name, array in arrays.items()}:
        raise ValueError(f"The weights in {source} do not fit the network that its settings describe.")
    for name, variable in variables.items():
        variable.assign(arrays[name])
