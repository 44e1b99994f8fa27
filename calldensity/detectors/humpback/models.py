"""Trained models and Google's. Ours are JSON and plain arrays, so that loading one runs no code."""

import hashlib
import io
import json
import shutil
import zipfile
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.detectors.humpback.architecture import FRAMES, RATE, FrontEnd, Network
from calldensity.detectors.humpback.compiled import Compiled
from calldensity.detectors.runtimes import SAVED_MODEL, failing_as, imported, tensorflow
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

    @property
    def settings(self) -> dict[str, str]:
        return {"model": "trained", "front_end": repr(self.front_end)}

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
        from calldensity.detectors.humpback.layers import build_network

        model = build_network(self.front_end, self.network, np.random.default_rng(0))
        assign(named_weights(model), self._arrays(), self.folder / WEIGHTS)
        return model

    def compiled(self) -> Compiled:
        """The same function without TensorFlow, and faster on a CPU."""
        try:
            return Compiled(self._arrays(), self.front_end, self.network)
        except KeyError as error:
            raise _misfit(self.folder / WEIGHTS) from error

    def score(self, samples: Samples, batches: list[Ints]) -> Floats:
        """Applies PCEN to the whole segment, as in training, and then cuts the contexts."""
        features, logits = self.front_end.features(samples), []
        for starts in batches:
            first = np.minimum(np.rint(starts / self.front_end.hop).astype(int), len(features) - FRAMES)
            logits.append(np.ravel(self._predict(features[first[:, None] + np.arange(FRAMES)])))
        # In single precision the surest scores would all tie at 1.
        return np.asarray(expit(np.concatenate(logits, dtype=np.float64)))

    @cached_property
    def _predict(self) -> Any:
        on_keras = has_gpu() or not (find_spec("onnx") and find_spec("onnxruntime"))
        return self.model().predict_on_batch if on_keras else self.compiled()

    def _arrays(self) -> dict[str, Any]:
        return unpack(self._content(), self.folder / WEIGHTS)

    def _content(self) -> bytes:
        path = self.folder / WEIGHTS
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise ValueError(f"{path} is missing, damaged or replaced. Copy the model's whole folder again.")
        return content


def save(folder: Path, model: Any, training: dict[str, Any]) -> None:
    """The manifest comes last, so a folder that has one holds a finished model."""
    content = pack(named_weights(model))
    write_durably(folder / WEIGHTS, content)
    manifest = {"format": FORMAT, "calldensity": version("calldensity")}
    manifest |= {name: training["recipe"][name] for name in ("species", "front_end", "network")}
    manifest |= {"sha256": hashlib.sha256(content).hexdigest(), "training": training}
    write_durably(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode())
    (folder / CHECKPOINT).unlink(missing_ok=True)


def named_weights(model: Any) -> dict[str, Any]:
    return {f"{layer.name}.{weight.name}": weight for layer in model.layers for weight in layer.weights}


def pack(variables: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in variables.items()}
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def unpack(content: bytes, source: Path) -> dict[str, Any]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            # Under NumPy 2.0 and 2.1, version 0.1.0 stored that option as if it were an array.
            return {name: arrays[name] for name in arrays.files if name != "allow_pickle"}
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{source} is damaged, or holds something other than plain arrays.") from error


def _misfit(source: Path) -> ValueError:
    return ValueError(f"The weights in {source} do not fit the network that its settings describe.")


def assign(variables: dict[str, Any], arrays: dict[str, Any], source: Path) -> None:
    """Set every variable, so that none can keep its untrained start."""
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    if shapes != {name: array.shape for name, array in arrays.items()}:
        raise _misfit(source)
    for name, variable in variables.items():
        variable.assign(arrays[name])


def has_gpu() -> bool:
    """Whether TensorFlow finds one. It takes seconds to start, so it is asked only if there is a driver."""
    has_driver = shutil.which("nvidia-smi") and find_spec("tensorflow")
    return bool(has_driver and tensorflow().config.list_physical_devices("GPU"))


HANDLE = "google/humpback-whale/tensorFlow2/humpback-whale/1"
HOW_TO_GET = (
    "Download and unpack the TensorFlow 2 model at https://www.kaggle.com/models/google/humpback-whale, and "
    "give its folder as the weights. Or make your own with `calldensity train`."
)


def download() -> Path:
    """The model's folder in kagglehub's cache, fetched the first time."""
    kagglehub = imported("kagglehub", "kagglehub to fetch it", "cnn", HOW_TO_GET)
    with failing_as(OSError, "Google's weights could not be fetched from Kaggle", HOW_TO_GET):
        return Path(kagglehub.model_download(HANDLE))


class Released:
    """Google's model. Its `score` entry applies PCEN to each context on its own."""

    # It has 64 mel channels and its own PCEN, but the timing and band of the paper's front end.
    front_end, species = FrontEnd(), "humpback"

    def __init__(self, folder: Path) -> None:
        total = hashlib.sha256()
        for path in [folder / SAVED_MODEL, *sorted(folder.glob("variables/variables.*"))]:
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        self.folder, self.digest = folder, total.hexdigest()
        self.settings = {"model": "released", "pcen": "each context"}

    @cached_property
    def _entry(self) -> Any:
        tf = tensorflow()
        with failing_as(
            ValueError, f"{self.folder} is damaged, or is not Google's humpback model", HOW_TO_GET
        ):
            self._model = tf.saved_model.load(str(self.folder))
            facts, score = self._model.signatures["metadata"](), self._model.signatures["score"]
            rate, context = int(facts["input_sample_rate"]), int(facts["context_width_samples"])
            classes = len(facts["class_names"].numpy())
        if (rate, context, classes) != (RATE, self.front_end.context, 1):
            raise ValueError(
                f"{self.folder} is another model: it scores {classes} classes in {context:,} samples at "
                f"{rate:,} Hz. {HOW_TO_GET}"
            )
        return partial(score, context_step_samples=tf.constant(context, "int64"))

    def score(self, samples: Samples, batches: list[Ints]) -> Floats:
        # The model would round a hop down to a multiple of 300 samples, so it gets contexts ready cut.
        contexts = sliding_window_view(samples, self.front_end.context)
        scores = [self._entry(waveform=contexts[at, :, None])["scores"].numpy()[:, 0, 0] for at in batches]
        return np.concatenate(scores, dtype=np.float64)


def find_model(weights: Path | None) -> Saved | Released:
    """A folder's model, or by default Google's. Its network is loaded when it first scores."""
    folder = weights or download()
    if not any((folder / name).is_file() for name in (SAVED_MODEL, MANIFEST, CHECKPOINT)):
        raise FileNotFoundError(
            f"There is no model at {folder}: weights must be a folder that holds {SAVED_MODEL} or "
            f"{MANIFEST}. {HOW_TO_GET}"
        )
    return Released(folder) if (folder / SAVED_MODEL).is_file() else Saved.read(folder)
