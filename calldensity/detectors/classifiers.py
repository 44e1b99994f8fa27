"""BirdNET, its custom classifiers, Perch, and any other model with a labels file."""

import csv
import difflib
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partialmethod
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.special import expit

from calldensity.advice import option
from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.choices import check_within
from calldensity.detectors.plugins import Embedded, Spec
from calldensity.detectors.runtimes import (
    SAVED_MODEL,
    SUFFIXES,
    Port,
    Runtime,
    failing_as,
    imported,
    open_model,
)

File: TypeAlias = str | os.PathLike[str]

# A model with no more labels than this keeps every score of each, unless it is told otherwise.
FEW_LABELS = 100
MOST_LABEL_BYTES = 2**24
BIRDNET_CUTOFF = 0.01
BIRDNET_SPECIES = 6522
BIRDNET_BAND = (0, 15_000)
_BIRDNET_RATES = {"2.4": 48_000, "3.0": 32_000}
# Where some species stand among BirdNET's outputs, to tell a labels file that was sorted or edited.
_BIRDNET_PLACES = {
    "Abroscopus albogularis": 0,
    "Chrysothlypis salmoni": 1300,
    "Grus nigricollis": 2600,
    "Netta rufina": 3900,
    "Pytilia melba": 5200,
    "Zosterops virens": 6521,
}
_PERCH_HEADINGS = ("inat20", "ebird20")
_RANGE_MODEL = re.compile(r"mdata|meta-model", re.IGNORECASE)
_WEEKS_A_MONTH = 4
_HOW_TO_GET = (
    "Download and unpack BirdNET_v2.4_tflite.zip from https://zenodo.org/records/15050749, and give its "
    "folder as the weights."
)


def _treated(window: Samples, band: tuple[float, float] | None, peak: float | None) -> Samples:
    """What a model's makers do to each window first. `band` is in cycles a sample, and 0.5 is no limit."""
    if band:
        from scipy.signal import butter, sosfilt

        kind: Literal["low", "high", "band"] = "low" if not band[0] else "high" if band[1] == 0.5 else "band"
        edges = np.squeeze([edge for edge in band if 0 < edge < 0.5])
        window = sosfilt(butter(5, edges, kind, fs=1, output="sos"), window).astype(np.float32)
    if peak:
        window = window - window.mean()
        window *= peak / (np.abs(window).max() or 1)
    return window


class ModelFile:
    """A LiteRT, ONNX or TensorFlow model that takes one window of samples and gives a number for each label.

    Parameters
    ----------
    weights
        A ``.tflite`` or ``.onnx`` file, a folder that holds one, or a TensorFlow SavedModel's folder.
    rate, window
        The sample rate in Hz and the seconds that the model takes.
    labels
        A text file with a line for each of the model's outputs, in order. By default, the one beside it.
    species
        Those to keep every score of: names, or a text file of them. By default all, if they are few.
    cutoff
        Keep only the scores from this one up. The other windows still count as analysed.
    hop
        Seconds from one window to the next; by default the window.
    sigmoid
        Turn the model's logits into numbers between 0 and 1, unless the model does so itself.
    peak
        Take the mean from each window, and scale it to this peak.
    output
        The name of the output that holds the scores, if several could.
    embeddings
        Also keep each window's embedding: True, or the name of the output that holds it.
    """

    _name = "model"
    _channel: int | None = 1
    _cutoff: float | None = None
    _runtime: Runtime | None = None
    _band: tuple[float, float] | None = None
    _peak: float | None = None
    _fetched = False

    def __init__(
        self,
        *,
        weights: File,
        rate: int,
        window: float,
        labels: File | None = None,
        species: File | Iterable[str] | None = None,
        cutoff: float | None = None,
        hop: float | None = None,
        sigmoid: bool = False,
        peak: float | None = None,
        output: str | None = None,
        embeddings: bool | str = False,
    ) -> None:
        check_within(0, np.inf, ends=False, peak=peak)
        self._open(weights, labels)
        self._peak = peak
        wanted = None if species is None else self._find(species)
        self._set_up(open_model(self.weights), rate, window, hop, wanted, cutoff, sigmoid, output, embeddings)

    def _open(self, weights: File, labels: File | None) -> None:
        self.weights = _model_file(weights)
        self._read_labels(_labels_beside(self.weights) if labels is None else Path(labels).expanduser())

    def _read_labels(self, path: Path) -> None:
        self.labels, self._labels_source = _lines(path), str(path)
        if path.suffix.lower() == ".csv" and self.labels[0].startswith(_PERCH_HEADINGS):
            del self.labels[0]
        elif "sci_name" in self.labels[0].split(";"):  # BirdNET 3.0's table
            rows = csv.DictReader(self.labels, delimiter=";")
            self.labels = [f"{row['sci_name']}_{row.get('com_name') or row['sci_name']}" for row in rows]

    def _set_up(
        self,
        runtime: Runtime,
        rate: int,
        window: float,
        hop: float | None,
        wanted: set[int] | None,
        cutoff: float | None,
        sigmoid: bool,
        output: str | None,
        embeddings: bool | str,
    ) -> None:
        """Check all that can be checked before any audio is read."""
        if wanted is None and cutoff is None and len(self.labels) > FEW_LABELS:
            cutoff = self._cutoff
            if cutoff is None:
                raise ValueError(
                    f"Every score of {len(self.labels):,} labels would fill the disk. Name the species to "
                    "keep, or give a cutoff on the scale of the model's scores."
                )
        self.columns = list(range(len(self.labels))) if wanted is None else sorted(wanted)
        self.digest = _digest(self.weights)
        names = self._names()
        kept = [names[at] for at in self.columns]
        grid = Spec(self._name, rate, window, window if hop is None else hop, tuple(name for name, _ in kept))
        runtime.shape_for(grid.samples(window))
        self.ports = [self._scores_port(runtime, output)]
        if embeddings:
            self.ports.append(self._embeddings_port(runtime, embeddings))
        self.sigmoid = sigmoid and not runtime.gives_probabilities(grid.samples(window), self.ports[0])
        settings = {"weights": self.digest, "outputs": [p.name for p in self.ports], "sigmoid": self.sigmoid}
        treatment = {"window band": self._band, "window peak": self._peak}
        self.spec = replace(
            grid,
            scientific=tuple(scientific for _, scientific in kept),
            shortest=1 / rate,
            channel=self._channel,
            cutoff=cutoff,
            embeddings=bool(embeddings),
            settings=settings | {name: one for name, one in treatment.items() if one},
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runtime": None}

    def score(self, samples: Samples, windows: Ints) -> Floats | Embedded:
        """A last, short window is filled up with silence, as BirdNET's own programs do."""
        size = self.spec.samples(self.spec.window)
        runtime = self._runtime or self._load(size)
        filled = (np.pad(samples[first:last], (0, size - (last - first))) for first, last in windows)
        answers = [runtime(_treated(window, self._band, self._peak)) for window in filled]
        scores, *embeddings = map(np.stack, zip(*answers, strict=True))
        scores = scores[:, self.columns]
        # In single precision the surest scores would all tie at 1.
        scores = expit(scores.astype(np.float64)) if self.sigmoid else scores
        return Embedded(scores, *embeddings) if embeddings else np.asarray(scores, np.float64)

    def _load(self, size: int) -> Runtime:
        # A cluster's worker has its own copy of what the library fetches.
        path = _fetch("acoustic")[0] if self._fetched and not self.weights.exists() else self.weights
        if _digest(path) != self.digest:
            raise ValueError(f"The weights in {path} have changed since this detector was made.")
        runtime = open_model(path)
        runtime.prepare(size, self.ports)
        self._runtime = runtime
        return runtime

    def _scores_port(self, runtime: Runtime, name: str | None) -> Port:
        ports = runtime.outputs if name is None else [self._named(runtime, name)]
        ports = [port for port in ports if "embedding" not in port.name.lower()] or ports
        fitting = [port for port in ports if port.size == len(self.labels)]
        if not fitting:
            raise ValueError(
                f"{self._labels_source} has {len(self.labels):,} labels, but {self.weights} gives "
                f"{' or '.join(f'{port.size:,}' for port in ports)} scores for a window. Give the model's "
                f"own labels file as {option('labels')}, with a line for each output. To choose among its "
                f"species, use {option('species')}."
            )
        if len(fitting) > 1:
            names = [port.name for port in fitting]
            raise ValueError(f"Any of {names} could hold the scores of {self.weights}. Set `output` to one.")
        return fitting[0]

    def _embeddings_port(self, runtime: Runtime, name: bool | str) -> Port:
        if isinstance(name, str):
            return self._named(runtime, name)
        others = [port for port in runtime.outputs if port not in self.ports]
        ports = [port for port in others if re.search("embedding", port.name, re.IGNORECASE)] or others
        ports = [port for port in ports if len(port.shape) <= 2] or ports
        if len(ports) != 1:
            raise ValueError(
                f"{self.weights} has no one output of embeddings. Besides its scores it gives "
                f"{[port.name for port in others]}; to keep one of those, set `embeddings` to its name."
            )
        return ports[0]

    def _named(self, runtime: Runtime, name: str) -> Port:
        ports = {port.name: port for port in runtime.outputs}
        if name not in ports:
            raise ValueError(f"{self.weights} has no output {name!r}. It has {list(ports)}.")
        return ports[name]

    def _names(self) -> list[tuple[str, str]]:
        """Each label's name and scientific name. A common name that two share is left as the whole label."""
        from calldensity.scores import folded

        repeated, count = Counter(map(folded, self.labels)).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{self._labels_source} lists {repeated!r} {count} times. Tell them apart.")
        parts = [self._split(label) for label in self.labels]
        uses = Counter(folded(name) for name, _ in parts)
        return [
            part if uses[folded(part[0])] == 1 else (label, "")
            for label, part in zip(self.labels, parts, strict=True)
        ]

    def _split(self, label: str) -> tuple[str, str]:
        """BirdNET writes ``Strix varia_Barred Owl`` and ``Dog_Dog``. One like ``dog_bark`` is one name."""
        scientific, _, common = label.partition("_")
        return (common, scientific) if common and (" " in scientific or scientific == common) else (label, "")

    def _find(self, species: File | Iterable[str]) -> set[int]:
        """The places of some species among the labels."""
        from calldensity.scores import folded

        names = []
        for one in [species] if isinstance(species, str | os.PathLike) else species:
            is_file = isinstance(one, os.PathLike) or str(one).lower().endswith(".txt")
            names += _lines(Path(one).expanduser()) if is_file else [str(one)]
        places: dict[str, set[int]] = defaultdict(set)
        for at, label in enumerate(self.labels):
            for name in (label, *filter(None, self._split(label))):
                places[folded(name)].add(at)
        wanted = set()
        for name in names:
            # A list in another language still has the scientific names.
            found = places.get(folded(name)) or places.get(folded(self._split(name)[1]), set())
            if len(found) != 1:
                near = found or {
                    min(places[n]) for n in difflib.get_close_matches(folded(name), places, 3, 0.7)
                }
                hint = f" Did you mean {' or '.join(repr(self.labels[at]) for at in sorted(near))}?"
                amount = "more than one" if found else "no"
                raise ValueError(f"{self._labels_source} has {amount} species {name!r}.{hint * bool(near)}")
            wanted |= found
        if not wanted:
            raise ValueError("The list of species is empty. Name some, or leave it out.")
        return wanted


class Perch(ModelFile):
    """Google's Perch, run as perch-hoplite does: 5 s at 32 kHz, scaled to a peak of 0.25. It gives logits.

    Parameters
    ----------
    weights
        The SavedModel's folder as its makers publish it, or an export to ``.tflite`` or ``.onnx``.
    **options
        `labels`, `species`, `cutoff`, `hop`, `sigmoid`, `peak` and `embeddings`, as for `ModelFile`.
    """

    _name = "perch"
    _channel = None
    __init__ = partialmethod(ModelFile.__init__, rate=32_000, window=5.0, peak=0.25)


class BirdNET(ModelFile):
    """BirdNET 2.4 or 3.0, or a custom classifier built on one. 2.4 is for non-commercial use only.

    With neither `species` nor `place`, it keeps the scores of all species from 0.01 up.

    Parameters
    ----------
    weights
        A ``.tflite`` or ``.onnx`` file, or a folder that holds one. By default the makers' `birdnet` library
        fetches 2.4.
    speed, band
        A custom classifier's audio speed, and its band-pass in Hz, as they were given for its training.
        By default those in the file of parameters beside it.
    place
        Latitude and longitude: keep every score of the species that are likely there, besides `species`.
    months
        The season for `place`: one month, or the first and last, such as ``(11, 2)``. By default all year.
    likely
        How likely a species must be in some week of that season, by BirdNET's range model.
    range_model
        That model's file. By default the one beside the weights, or else the `birdnet` library's.
    labels, species, cutoff, hop, embeddings
        As for `ModelFile`.
    """

    _name = "birdnet"
    _channel = None
    _cutoff = BIRDNET_CUTOFF

    def __init__(
        self,
        *,
        weights: File | None = None,
        speed: float | None = None,
        band: tuple[float, float] | None = None,
        labels: File | None = None,
        species: File | Iterable[str] | None = None,
        place: tuple[float, float] | None = None,
        months: int | tuple[int, int] | None = None,
        likely: float = 0.03,
        range_model: File | None = None,
        cutoff: float | None = None,
        hop: float | None = None,
        embeddings: bool = False,
    ) -> None:
        if place is None and (months is not None or range_model is not None):
            raise ValueError("months and range_model need a place, as (latitude, longitude).")
        check_within(0, 1, ends=False, cutoff=cutoff, likely=likely)
        self._fetched = weights is None
        if weights is not None:
            self._open(weights, labels)
        else:
            self.weights, self.labels = _fetch("acoustic")
            self._labels_source = "BirdNET"
            if labels is not None:
                self._read_labels(Path(labels).expanduser())
        self._check_order()
        runtime, trained = open_model(self.weights), _training_parameters(self.weights)
        self._version = self._version_of(runtime)
        rate, speed = _BIRDNET_RATES[self._version], trained.get("audio speed", 1) if speed is None else speed
        low, high = band or (
            trained.get(f"bandpass filter {end}", usual)
            for end, usual in zip(("minimum", "maximum"), BIRDNET_BAND, strict=True)
        )
        if not (0.01 <= speed <= 100 and 0 <= low < high <= rate / 2):
            raise ValueError(
                f"A classifier cannot run at a speed of {speed:g} with a band of {low:g} to {high:g} Hz."
            )
        if (low, high) != BIRDNET_BAND:
            self._band = (low / rate, 0.5 if high == BIRDNET_BAND[1] else high / rate)
        wanted = None if species is None else self._find(species)
        if place is not None:
            wanted = (wanted or set()) | self._likely(place, _weeks(months), likely, range_model)
        # Audio that is slowed down is audio read at a higher rate.
        read_at = round(rate / speed)
        self._set_up(runtime, read_at, 3 * rate / read_at, hop, wanted, cutoff, True, None, embeddings)
        if self.sigmoid and self._version == "3.0" and runtime.input.size == 1:
            raise ValueError(
                f"{self.weights} takes any length of audio, like BirdNET 3.0, but gives logits, like 2.4. "
                "Run it with the detector 'model', at its own rate and window."
            )

    def _version_of(self, runtime: Runtime) -> str:
        """2.4 takes 3 s at 48 kHz, and 3.0 at 32 kHz. Where any length will do, the outputs tell."""
        if runtime.input.size > 1:
            return "3.0" if runtime.input.size == 3 * _BIRDNET_RATES["3.0"] else "2.4"
        return "2.4" if {1024, BIRDNET_SPECIES} & {port.size for port in runtime.outputs} else "3.0"

    def _check_order(self) -> None:
        for at, label in enumerate(self.labels if len(self.labels) == BIRDNET_SPECIES else ()):
            if (right := _BIRDNET_PLACES.get(self._split(label)[1], at)) != at:
                raise ValueError(
                    f"{self._labels_source} is not in the order of BirdNET 2.4's outputs: {label!r} is label "
                    f"{at + 1}, not {right + 1}. Use the labels file as it came with the model."
                )

    def _likely(self, place: Sequence[float], weeks: list[int], least: float, path: File | None) -> set[int]:
        """Classes that a custom classifier adds have no range, and are always kept."""
        numbers = np.shape(place) == (2,) and np.asarray(place).dtype.kind in "iuf"
        if not (numbers and abs(place[0]) <= 90 and abs(place[1]) <= 180):
            raise ValueError(
                f"place must be (latitude, longitude) in degrees, as (40.2, -79.3); got {place!r}."
            )
        if self._version != "2.4":
            raise ValueError(
                f"A place gives the species of BirdNET 2.4 only. For 3.0, use {option('species')}."
            )
        if path is None:
            beside = sorted(
                file for file in _models_in(self.weights.parent) if _RANGE_MODEL.search(file.name)
            )
            path = beside[-1] if beside else _fetch("geo")[0]
        model = open_model(Path(path).expanduser())
        if model.input.size != 3 or model.outputs[0].size != BIRDNET_SPECIES:
            raise ValueError(f"{path} is not the range model of BirdNET 2.4.")
        if len(self.labels) < BIRDNET_SPECIES:
            raise ValueError(
                f"{self.weights} lacks BirdNET's own species, and so a range. Use {option('species')}."
            )
        model.prepare(3, model.outputs[:1])
        chance = np.max([model(np.array([*place, week], np.float32))[0] for week in weeks], axis=0)
        wanted = {*np.flatnonzero(chance >= least).tolist(), *range(BIRDNET_SPECIES, len(self.labels))}
        if not wanted:
            raise ValueError(f"No species is likely at {place}. Latitude comes first, and west is negative.")
        return wanted


def _weeks(months: int | Sequence[int] | None) -> list[int]:
    """BirdNET's weeks, four to a month and counted from 1.

    >>> _weeks((12, 1))
    [45, 46, 47, 48, 1, 2, 3, 4]
    """
    ends = np.ravel((1, 12) if months is None else months).tolist()
    if len(ends) not in (1, 2) or not all(month in range(1, 13) for month in ends):
        raise ValueError(f"months must be a month from 1 to 12, or the first and the last; got {months!r}.")
    first, count = int(ends[0]) - 1, int(ends[-1] - ends[0]) % 12 + 1
    return [(first * _WEEKS_A_MONTH + week) % 48 + 1 for week in range(count * _WEEKS_A_MONTH)]


def _training_parameters(model: Path) -> dict[str, float]:
    """The numbers that BirdNET-Analyzer saved beside a custom classifier: in one row, or in a row each."""
    files = {path.name.lower(): path for path in model.parent.iterdir()}
    names = (model.stem.lower() + end for end in (".birdnet.train-params.csv", "_params.csv"))
    if (path := next((files[name] for name in names if name in files), None)) is None:
        return {}
    from calldensity.tables import read_table, to_numbers

    wanted = ["audio speed", "bandpass filter minimum", "bandpass filter maximum"]
    table = read_table(path, expect=["parameter", "value", "hidden units", *wanted], errors="replace")
    if "parameter" in table:
        table = table.set_index("parameter")[["value"]].T.rename(columns=str.lower)
    return {name: float(to_numbers(table[name], source=str(path))[0]) for name in wanted if name in table}


def _fetch(kind: str) -> tuple[Path, list[str]]:
    """A model and its labels, from the cache of the makers' library, which downloads them the first time."""
    birdnet = imported("birdnet", "BirdNET's library to fetch it", otherwise=_HOW_TO_GET)
    with failing_as(OSError, f"BirdNET's {kind} model could not be fetched", _HOW_TO_GET):
        model = birdnet.load(kind, "2.4", "tf", library="litert")
    return Path(model.model_path), list(model.species_list)


def _models_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES)


def _model_file(weights: File) -> Path:
    path = Path(weights).expanduser().absolute()
    if (path / SAVED_MODEL).is_file():
        return path / SAVED_MODEL
    if path.is_dir():
        found = [file for file in _models_in(path) if not _RANGE_MODEL.search(file.name)]
        if len(found) != 1:
            raise ValueError(
                f"{path} holds {len(found)} .tflite or .onnx models: {[file.name for file in found[:10]]}. "
                f"Give the one model's file as {option('weights')}."
            )
        return found[0]
    if not path.is_file():
        raise FileNotFoundError(f"There is no model at {path}.")
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"weights must be a .tflite or .onnx file, or its folder; got {path}.")
    return path


def _labels_beside(model: Path) -> Path:
    """Only a file that is named for this model or for none: another model's labels could be as many."""
    stem = model.stem.lower()
    family = re.sub(r"(_model)?_(fp32|fp16|int8)(_pruned)?$", "", stem)
    files = {
        path.relative_to(model.parent).as_posix().lower(): path
        for pattern in ("*", "labels/*", "assets/*")
        for path in model.parent.glob(pattern)
    }
    names: tuple[str, ...] = (
        f"{stem}_labels.txt",
        f"{stem}.txt",
        f"{family}_labels.txt",
        "labels.txt",
        "labels/en_us.txt",
    )
    names += (f"{family}_labels.csv", "labels.csv", "assets/labels.csv", "assets/label.csv")
    for name in names:
        if name in files:
            return files[name]
    raise FileNotFoundError(
        f"There is no labels file beside {model}, such as {model.stem}_Labels.txt. "
        f"Give it as {option('labels')}."
    )


def _lines(path: Path) -> list[str]:
    if path.stat().st_size > MOST_LABEL_BYTES:
        raise ValueError(f"{path} is no list of names: it is over {MOST_LABEL_BYTES // 2**20} MB.")
    try:
        lines = [" ".join(line.split()) for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text ({error}). Save it as that, with a name a line."
        ) from None
    if not any(lines):
        raise ValueError(f"{path} is empty. It needs a name on each line.")
    return list(filter(None, lines))


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in (path, *sorted(path.parent.glob("variables/[!.]*") if path.name == SAVED_MODEL else ())):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
