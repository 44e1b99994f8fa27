"""Running a model file on one window at a time, with LiteRT, ONNX Runtime or TensorFlow, on one core.

The runner gives each core a process, which is faster than sharing one window among them.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, sparse

from calldensity.audio.decode import Samples

SUFFIXES = (".tflite", ".onnx")
SAVED_MODEL = "saved_model.pb"
BIRDNET_SAMPLES = 144_000
# The most that a logit may move for the shorter route to count as the same model.
SAME_LOGIT = 2e-3
_BIRDNET_HOPS = (278, 280)
_WITHOUT_LITERT = "Where that is not made, as for Intel Macs and the newest Python, use an ONNX model."
_WITHOUT_TENSORFLOW = "It is not made for Intel Macs. On Apple silicon, use a Python that is built for that."


class Port(NamedTuple):
    """A model's input or output. An axis of any length is None. `key` is the runtime's handle on it."""

    name: str
    shape: tuple[int | None, ...]
    key: Any

    @property
    def size(self) -> int:
        """The numbers for one window, if no axis but that of the batch is free."""
        return math.prod(length or 1 for length in self.shape)


class Runtime:
    """A model, which must have one input. `outputs` may include an inner layer that is worth reading."""

    path: Path
    inputs: list[Port]
    outputs: list[Port]
    single_precision: bool

    @property
    def input(self) -> Port:
        return self.inputs[0]

    def shape_for(self, size: int) -> list[int]:
        """The input's shape for one window of so many samples."""
        shape = [length or 1 for length in self.input.shape]
        if self.input.size != size:
            # A free axis takes the samples. The first is for the batch, unless it is the only one.
            free = [
                at for at, length in enumerate(self.input.shape) if not length and (at or len(shape) == 1)
            ]
            if not free or self.input.size != 1:
                raise ValueError(
                    f"{self.path} is a model of another shape: it takes {list(self.input.shape)}, which is "
                    f"not one window of {size:,} samples. Check the weights, the rate and the window."
                )
            shape[free[-1]] = size
        return shape

    def prepare(self, size: int, wanted: Sequence[Port]) -> None:
        """Get ready for inputs of `size` numbers, and for some outputs."""
        self.shape, self.wanted = self.shape_for(size), wanted

    def __call__(self, values: Samples) -> list[Samples]:
        """The wanted outputs, each as one row."""
        with _blaming(self.path):
            return list(map(np.ravel, self._run(values.reshape(self.shape))))

    def gives_probabilities(self, size: int, port: Port) -> bool:
        """Whether an output has been through a sigmoid: no sound, faint or loud, takes it out of 0 to 1."""
        self.prepare(size, [port])
        noise = np.random.default_rng(0).standard_normal(size, np.float32)
        sounds = np.array([noise * 3, noise / 100, np.sin(np.arange(size) / 3)], np.float32)
        return all(((out := self(sound)[0]) >= 0).all() and (out <= 1).all() for sound in sounds)

    def _run(self, values: Samples) -> list[Samples]:
        raise NotImplementedError


def open_model(path: Path) -> Runtime:
    kind = _SavedModel if path.name == SAVED_MODEL else _Onnx if path.suffix.lower() == ".onnx" else _LiteRT
    with _blaming(path):
        runtime = kind(path)
    if len(runtime.inputs) != 1 or not runtime.single_precision:
        raise ValueError(
            f"{path} is a model of another shape: its inputs are {[port[:2] for port in runtime.inputs]}, "
            "and it needs to have one, of 32-bit floats."
        )
    return runtime


def imported(module: str, title: str, extra: str = "birdnet", otherwise: str = _WITHOUT_LITERT) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This model needs {title} ({error}). Run: pip install "calldensity[{extra}]". {otherwise}'
        ) from None


def tensorflow(module: str = "tensorflow") -> Any:
    """TensorFlow, or Keras, which starts it. That takes seconds, and reads these settings."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow turns oneDNN on for a few processors only, and is much slower at training without it.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Otherwise the first worker takes all of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    return imported(module, "TensorFlow", "cnn", _WITHOUT_TENSORFLOW)


@contextmanager
def failing_as(kind: type[Exception], problem: str, remedy: str = "") -> Iterator[None]:
    """The errors of runtimes and downloaders share no narrower base than `Exception`."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise kind(f"{problem} ({str(error).strip()}). {remedy}".strip()) from error


def _blaming(path: Path) -> AbstractContextManager[None]:
    return failing_as(ValueError, f"{path} is damaged, or is no model that can run here")


class _Onnx(Runtime):
    def __init__(self, path: Path) -> None:
        self.path, onnxruntime = path, imported("onnxruntime", "ONNX Runtime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs, self.outputs = (
            [Port(p.name, tuple(n if isinstance(n, int) else None for n in p.shape), p.name) for p in ports]
            for ports in (self._session.get_inputs(), self._session.get_outputs())
        )
        self.single_precision = all(port.type == "tensor(float)" for port in self._session.get_inputs())

    def _run(self, values: Samples) -> list[Samples]:
        return list(self._session.run([port.key for port in self.wanted], {self.input.key: values}))


class _SavedModel(Runtime):
    def __init__(self, path: Path) -> None:
        self.path, tf = path, tensorflow()
        with suppress(RuntimeError):  # it is running already
            tf.config.threading.set_intra_op_parallelism_threads(1)
        self._model = tf.saved_model.load(str(path.parent))
        self._function = self._model.signatures["serving_default"]
        taken = self._function.structured_input_signature[1]
        self.inputs, self.outputs = (
            [Port(name, tuple(port.shape), name) for name, port in ports.items()]
            for ports in (taken, self._function.structured_outputs)
        )
        self.single_precision = all(port.dtype == tf.float32 for port in taken.values())

    def _run(self, values: Samples) -> list[Samples]:
        answer = self._function(**{self.input.key: values})
        return [answer[port.key].numpy() for port in self.wanted]


class _LiteRT(Runtime):
    """Edits the graph in memory: to reach inner layers, and to speed up BirdNET."""

    _spectrogram: "_MelPictures | None" = None

    def __init__(self, path: Path) -> None:
        self._litert = imported("ai_edge_litert.interpreter", "LiteRT")
        self._schema = imported("ai_edge_litert.schema_py_generated", "LiteRT")
        # By content, because LiteRT cannot open every path on Windows. This also verifies the file.
        self.path, content = path, path.read_bytes()
        self._litert.Interpreter(model_content=content)
        self._model = self._schema.ModelT.InitFromPackedBuf(content, 0)
        self._graph = graph = self._model.subgraphs[0]
        signed = {o.tensorIndex: o.name for s in (self._model.signatureDefs or [])[:1] for o in s.outputs}
        self.outputs = [self._port(index, signed.get(index)) for index in graph.outputs]
        pooled = [
            op.outputs[0]
            for op in self._operators("MEAN")
            if b"GLOBAL_AVG_POOL" in (graph.tensors[op.outputs[0]].name or b"")
        ]
        self.outputs += [self._port(at, b"embeddings") for at in pooled[-1:] if at not in graph.outputs]
        self.inputs, floats = list(map(self._port, graph.inputs)), self._schema.TensorType.FLOAT32
        self.single_precision = all(graph.tensors[at].type == floats for at in graph.inputs)

    def prepare(self, size: int, wanted: Sequence[Port]) -> None:
        super().prepare(size, wanted)
        self._graph.outputs, self._model.signatureDefs = [port.key for port in wanted], None
        with _blaming(self.path):
            self._start(self.input.key, self.shape)
            if size == BIRDNET_SAMPLES:
                self._move_spectrogram_out()
        del self._model, self._graph

    def _run(self, values: Samples) -> list[Samples]:
        self._interpreter.set_tensor(self._entry, self._spectrogram(values) if self._spectrogram else values)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(port.key) for port in self.wanted]

    def _start(self, entry: int, shape: list[int]) -> None:
        import flatbuffers

        self._interpreter: Any = None  # the last one's memory is free before the next is made
        self._graph.inputs, self._graph.tensors[entry].shape, self._entry = [entry], shape, entry
        stored = sum(len(buffer.data) for buffer in self._model.buffers if buffer.data is not None)
        builder = flatbuffers.Builder(stored + 2**20)
        builder.Finish(self._model.Pack(builder), b"TFL3")
        self._interpreter = self._litert.Interpreter(model_content=bytes(builder.Output()), num_threads=1)
        self._interpreter.allocate_tensors()

    def _move_spectrogram_out(self) -> None:
        """Half of BirdNET's time goes to its spectrograms, which SciPy makes several times faster.

        Custom classifiers share them. Any other graph, or one whose answer would change, runs as it is.
        """
        ops = self._graph.operators
        powers = self._operators("POW")
        joins = [
            op for op in self._operators("CONCATENATION") if powers and ops.index(op) > ops.index(powers[-1])
        ]
        products = [self._constant(op.inputs[1]) for op in self._operators("MUL")]
        tapers = [taper for taper in products if taper.shape in ((2048,), (1024,))][:2]
        banks = [self._constant(op.inputs[1]) for op in self._operators("FULLY_CONNECTED")[:2]]
        exponents = [self._constant(op.inputs[1]) for op in powers]
        shapes = [part.shape for part in (*tapers, *banks, *exponents)]
        if not joins or shapes != [(2048,), (1024,), (96, 1025), (96, 513), (), ()]:
            return
        probe = np.random.default_rng(0).standard_normal(self.shape, np.float32)
        expected = np.concatenate(self._run(probe), axis=None)
        self._graph.operators = ops[ops.index(joins[0]) + 1 :]
        self._spectrogram = _MelPictures(tapers, banks, exponents)
        with suppress(ValueError, RuntimeError):
            self._start(joins[0].outputs[0], list(_MelPictures.SHAPE))
            if np.allclose(np.concatenate(self._run(probe), axis=None), expected, rtol=0, atol=SAME_LOGIT):
                return
        self._graph.operators, self._spectrogram = ops, None
        self._start(self.input.key, self.shape)

    def _operators(self, kind: str) -> list[Any]:
        code = getattr(self._schema.BuiltinOperator, kind)
        codes = [max(one.builtinCode, one.deprecatedBuiltinCode) for one in self._model.operatorCodes]
        return [op for op in self._graph.operators if codes[op.opcodeIndex] == code]

    def _constant(self, index: int) -> Samples:
        """Empty, unless the tensor is stored as 32-bit floats."""
        tensor = self._graph.tensors[index]
        data = self._model.buffers[tensor.buffer].data
        if data is None or not len(data) or tensor.type != self._schema.TensorType.FLOAT32 or tensor.sparsity:
            return np.empty(0, np.float32)
        return np.array(data.view(np.float32)).reshape(() if tensor.shape is None else tensor.shape)

    def _port(self, index: int, name: bytes | None = None) -> Port:
        tensor = self._graph.tensors[index]
        shape = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        lengths = tuple(int(n) if n > 0 else None for n in (() if shape is None else shape))
        return Port((name or tensor.name or b"").decode(), lengths, int(index))


class _MelPictures:
    """BirdNET 2.4's two mel spectrograms, with the constants of the model at hand."""

    SHAPE = (1, 96, 511, 2)

    def __init__(self, tapers: list[Samples], banks: list[Samples], exponents: list[Samples]) -> None:
        # Sparse, because a dense product would leave BLAS threads spinning on other workers' cores.
        reached = [bank[::-1, : np.flatnonzero(bank.any(axis=0))[-1] + 1] for bank in banks]
        self.parts = list(zip(tapers, _BIRDNET_HOPS, map(sparse.csr_array, reached), exponents, strict=True))

    def __call__(self, samples: Samples) -> Samples:
        scaled = samples.ravel() - samples.min()
        scaled = (scaled / (scaled.max() + np.float32(1e-6)) - np.float32(0.5)) * np.float32(2)
        picture = np.empty(self.SHAPE, np.float32)
        for channel, (taper, hop, bank, exponent) in enumerate(self.parts):
            frames = sliding_window_view(scaled, len(taper))[::hop] * taper
            # The model keeps the real part, not the magnitude. Its root magnifies rounding in quiet bands,
            # so the transform needs double precision, as LiteRT's has.
            real = fft.rfft(frames.astype(np.float64))[:, : bank.shape[1]].real
            picture[0, :, :, channel] = np.square(bank @ real.T.astype(np.float32, order="C")) ** exponent
        return picture
