"""A trained network rewritten for ONNX Runtime, with the same outputs for less work. For scoring on a CPU.

Each batch norm becomes part of its convolution. A group's first block reads only every second row and column,
so the block before it computes only those. And wide 3 x 3 convolutions, which are half of the work, go by
Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications.
"""

import os
from typing import Any

import numpy as np

from calldensity.audio.decode import Samples
from calldensity.detectors.humpback.architecture import FRAMES, NORM_EPSILON, PCEN_FLOOR, FrontEnd, Network

# In a narrower convolution, the transforms cost more than they save.
WINOGRAD_WIDTH = 64
# Winograd's transforms evaluate polynomials at these points, and at infinity.
_POINTS = np.array([0.0, 1, -1, 2, -2])


def _evaluation(terms: int) -> Any:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_KERNEL, _OF_TILE, _OF_PRODUCT = _evaluation(3), np.linalg.inv(_evaluation(6)).T, _evaluation(4).T


class Compiled:
    """From (batch, 128, mels, 2) features to (batch,) log-odds. `weights` are those of the Keras model.

    A KeyError says that they are another network's.
    """

    def __init__(self, weights: dict[str, Any], front_end: FrontEnd, network: Network) -> None:
        self._weights, self._nodes, self._constants = dict(weights), list[Any](), list[Any]()
        x = self._op("Relu", self._convolve(self._compress(front_end), "stem"))
        # As Keras pads for "same": one more at the end, and at the start too where the length is odd.
        x = self._op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[0, front_end.mels % 2, 1, 1])
        size = -(-np.array([FRAMES, front_end.mels]) // 2)
        for group, count in enumerate(network.blocks):
            if group == len(network.blocks) // 2:
                self._early, x = self._session(x, [1, FRAMES, front_end.mels, 2]), "input"
                channels = self._weights[f"group{group}_block0_in.kernel"].shape[2]
                middle = ["batch", channels, *size.tolist()]
            for number in range(count):
                stride = 2 if group < len(network.blocks) - 1 and number == count - 1 else 1
                x = self._block(x, f"group{group}_block{number}", size.tolist(), stride)
                size = -(-size // stride)
        x = self._op("Flatten", self._op("GlobalAveragePool", x))
        x = self._op("Gemm", x, self._weights.pop("logit.kernel"), self._weights.pop("logit.bias"))
        if self._weights:
            raise KeyError(f"no layer takes {min(self._weights)}")
        self._late = self._session(x, middle)

    def __call__(self, features: Samples) -> Samples:
        """Late layers have large weights, so they take the whole batch. Early ones have large pictures.

        At a fixed batch size the runtime also fuses each sum into its convolution. Asking for that with its
        own FusedConv gives wrong outputs in version 1.19.
        """
        middle = np.concatenate([self._early.run(None, {"input": one[None]})[0] for one in features])
        return np.ravel(self._late.run(None, {"input": middle}))

    def _session(self, output: str, shape: list[Any]) -> Any:
        """Turn the nodes so far into a program, whose input has this shape."""
        import onnxruntime
        from onnx import helper

        ends = (
            helper.make_tensor_value_info("input", 1, shape),
            helper.make_tensor_value_info(output, 1, None),
        )
        graph = helper.make_graph(self._nodes, "humpback", ends[:1], ends[1:], self._constants)
        self._nodes, self._constants = [], []
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        del graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") == "1")  # 0 is every core
        # Spinning threads would take the cores from the decoding.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def _compress(self, front_end: FrontEnd) -> str:
        op = self._op
        energy, mean = (op("Gather", "input", np.array(at), axis=3) for at in (0, 1))
        if front_end.compression == "log":
            picture = op("Log", op("Max", energy, np.exp(-30)))
        elif front_end.compression == "root":
            picture = op("Pow", energy, 0.2)
        else:
            alpha, delta, root = (
                np.exp(self._weights.pop(f"compress.log_{n}")) for n in ("alpha", "delta", "root")
            )
            if len(alpha) != front_end.mels:
                raise KeyError(f"PCEN has {len(alpha)} channels")
            gained = op("Mul", energy, op("Exp", op("Mul", op("Log", op("Add", mean, PCEN_FLOOR)), -alpha)))
            picture = op("Exp", op("Div", op("Log", op("Add", gained, delta)), root))
            picture = op("Sub", picture, delta ** (1 / root))
        return op("Unsqueeze", picture, np.array([1]))

    def _block(self, x: str, name: str, size: list[int], stride: int) -> str:
        if f"{name}_shortcut.kernel" in self._weights:
            shortcut = self._convolve(x, f"{name}_shortcut", stride)
        else:
            shortcut = self._op("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2]) if stride > 1 else x
        x = self._op("Relu", self._convolve(x, f"{name}_in"))
        if stride == 1 and self._weights[f"{name}_middle.kernel"].shape[-1] >= WINOGRAD_WIDTH:
            x = self._winograd(x, f"{name}_middle", *size)
        else:
            x = self._op("Relu", self._convolve(x, f"{name}_middle", stride))
        return self._op("Relu", self._op("Add", self._convolve(x, f"{name}_out"), shortcut))

    def _folded(self, name: str) -> tuple[Any, Any]:
        """A convolution's kernel and bias, with its batch norm in them."""
        norm = {
            part: self._weights.pop(f"{name}_norm.{part}")
            for part in ("beta", "moving_mean", "moving_variance")
        }
        scale = 1 / np.sqrt(norm["moving_variance"].astype(np.float64) + NORM_EPSILON)
        return self._weights.pop(f"{name}.kernel") * scale, norm["beta"] - norm["moving_mean"] * scale

    def _convolve(self, x: str, name: str, stride: int = 1) -> str:
        kernel, bias = self._folded(name)
        padding = [len(kernel) // 2] * 4
        return self._op("Conv", x, kernel.transpose(3, 2, 0, 1), bias, strides=[stride] * 2, pads=padding)

    def _winograd(self, x: str, name: str, height: int, width: int) -> str:
        """Cut 6 x 6 tiles, transform them, multiply by the kernel's transform, and get 4 x 4 tiles back.

        Each transform goes down the tiles and then across, which takes a third of the multiplications.
        """
        op, (kernel, bias) = self._op, self._folded(name)
        channels, down, across = len(bias), -(-height // 4), -(-width // 4)
        margins, wide = np.array([1, 1, 0, 4 * down - height + 1, 4 * across - width + 1, 0]), 4 * across + 2
        rows = np.arange(6)[:, None] + 4 * np.arange(down)
        columns = np.arange(6)[:, None, None] + wide * np.arange(down)[:, None] + 4 * np.arange(across)
        untiled = np.arange(16 * down * across).reshape(4, 4, down, across).transpose(2, 0, 3, 1)

        def shaped(x: str, *shape: int) -> str:
            return op("Reshape", x, np.array(shape))

        # To (height, width, batch x channels). The runtime does the first transposition as it leaves its own
        # layout, and the very last as it goes back.
        x = shaped(op("Transpose", x, perm=[0, 2, 3, 1]), -1, height * width, channels)
        x = op("Pad", shaped(op("Transpose", x, perm=[1, 0, 2]), height, width, -1), margins)
        x = op("MatMul", _OF_TILE, shaped(op("Gather", x, rows), 6, -1))
        x = op("Gather", shaped(x, 6, down * wide, -1), columns, axis=1)
        x = shaped(op("MatMul", _OF_TILE, shaped(x, 6, 6, -1)), 36, -1, channels)
        x = op("MatMul", x, np.tensordot(np.kron(_OF_KERNEL, _OF_KERNEL), kernel.reshape(9, channels, -1), 1))
        x = op("MatMul", _OF_PRODUCT, shaped(x, 6, -1))
        x = shaped(op("MatMul", _OF_PRODUCT, shaped(x, 4, 6, -1)), untiled.size, -1, channels)
        x = op("Gather", x, untiled.reshape(4 * down, -1)[:height, :width].ravel())
        x = op("Relu", op("Add", op("Transpose", x, perm=[1, 0, 2]), bias))
        return op("Transpose", shaped(x, -1, height, width, channels), perm=[0, 3, 1, 2])

    def _op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, whose inputs are other nodes' names or constants, and return its name."""
        from onnx import helper, numpy_helper

        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
                self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
            names.append(value if isinstance(value, str) else self._constants[-1].name)
        self._nodes.append(helper.make_node(kind, names, [f"node{len(self._nodes)}"], **attributes))
        return str(self._nodes[-1].output[0])
