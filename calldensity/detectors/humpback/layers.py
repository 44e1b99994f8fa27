"""The Keras model: compression of the mel energies, then the ResNet."""

import math
from typing import Any, TypeAlias

import numpy as np

from calldensity.choices import Compression
from calldensity.detectors.humpback.architecture import FRAMES, FrontEnd, Network
from calldensity.detectors.humpback.framework import keras

Tensor: TypeAlias = Any
ops = keras.ops

PCEN_FLOOR = 1e-6
NORM_EPSILON = 1e-4
# The release has 0.9997, at which the running statistics would not settle in a short run.
NORM_MOMENTUM = 0.9
# The median of each PCEN parameter's start, and its value one standard deviation up.
_PCEN_STARTS = {"log_alpha": (0.9, 0.95), "log_delta": (2.0, 2.5), "log_root": (2.0, 2.5)}


class Compress(keras.layers.Layer):  # type: ignore[misc]
    """From (..., mels, 2) energies and running means to a one-channel picture."""

    def __init__(self, compression: Compression, mels: int, rng: np.random.Generator) -> None:
        super().__init__(name="compress")
        self.compression = compression
        if compression == "pcen":
            for name, (median, higher) in _PCEN_STARTS.items():
                start = keras.initializers.RandomNormal(
                    math.log(median), math.log(higher / median), _seed(rng)
                )
                setattr(self, name, self.add_weight((mels,), start, name=name))

    def call(self, features: Tensor) -> Tensor:
        energy, mean = features[..., 0], features[..., 1]
        if self.compression == "log":
            picture = ops.log(ops.maximum(energy, math.exp(-30)))
        elif self.compression == "root":
            picture = ops.power(energy, 0.2)
        else:
            power = ops.exp(-self.log_root)
            gained = energy * ops.exp(-ops.exp(self.log_alpha) * ops.log(PCEN_FLOOR + mean))
            picture = ops.exp(power * ops.log(gained + ops.exp(self.log_delta)))
            picture -= ops.exp(power * self.log_delta)
        return ops.expand_dims(picture, -1)


def build(front_end: FrontEnd, network: Network, rng: np.random.Generator) -> Any:
    """An untrained model from (batch, 128, mels, 2) features to (batch, 1) log-odds."""
    return _ResNet(rng, folded=False).model(front_end, network)


def fold(model: Any, front_end: FrontEnd, network: Network) -> Any:
    """A model with the same outputs that does less work, for scoring only.

    Each batch norm becomes part of its convolution. And since a group's first block reads only every second
    row and column, the block before it computes only those.
    """
    folded = _ResNet(np.random.default_rng(0), folded=True).model(front_end, network)
    for layer in folded.layers:
        if isinstance(layer, keras.layers.Conv2D):
            [kernel] = model.get_layer(layer.name).get_weights()
            offset, mean, variance = model.get_layer(f"{layer.name}_norm").get_weights()
            scale = 1 / np.sqrt(variance.astype(np.float64) + NORM_EPSILON)
            layer.set_weights([kernel * scale, offset - mean * scale])
        elif layer.weights:
            layer.set_weights(model.get_layer(layer.name).get_weights())
    return folded


class _ResNet:
    def __init__(self, rng: np.random.Generator, *, folded: bool) -> None:
        self.rng, self.folded = rng, folded

    def model(self, front_end: FrontEnd, network: Network) -> Any:
        features = keras.Input((FRAMES, front_end.mels, 2))
        x = Compress(front_end.compression, front_end.mels, self.rng)(features)
        x = keras.layers.ReLU()(self.convolve(x, "stem", network.width, 7))
        x = keras.layers.MaxPool2D(3, 2, padding="same")(x)
        for group, count in enumerate(network.blocks):
            for number in range(count):
                halves_input = not self.folded and group > 0 and number == 0
                halves_output = self.folded and group < len(network.blocks) - 1 and number == count - 1
                name, width = f"group{group}_block{number}", network.width * 2**group
                x = self.block(x, name, width, number == 0, 1 + halves_input, 1 + halves_output)
        x = keras.layers.GlobalAveragePooling2D()(x)
        start = keras.initializers.GlorotUniform(_seed(self.rng))
        return keras.Model(features, keras.layers.Dense(1, kernel_initializer=start, name="logit")(x))

    def block(self, x: Tensor, name: str, width: int, first: bool, early: int, late: int) -> Tensor:
        """A bottleneck, with stride `early` in its first convolution or `late` in its second."""
        if first:
            shortcut = self.convolve(x, f"{name}_shortcut", 4 * width, 1, early * late)
        else:
            shortcut = x[:, ::late, ::late] if late > 1 else x
        x = keras.layers.ReLU()(self.convolve(x, f"{name}_in", width, 1, early))
        x = keras.layers.ReLU()(self.convolve(x, f"{name}_middle", width, 3, late))
        return keras.layers.ReLU()(self.convolve(x, f"{name}_out", 4 * width, 1) + shortcut)

    def convolve(self, x: Tensor, name: str, channels: int, size: int, stride: int = 1) -> Tensor:
        padding = "same"
        if size > 1 and stride > 1:  # "same" would centre the kernel on the odd rows
            x, padding = keras.layers.ZeroPadding2D(size // 2)(x), "valid"
        start = "zeros" if self.folded else keras.initializers.HeNormal(_seed(self.rng))
        x = keras.layers.Conv2D(
            channels, size, stride, padding, use_bias=self.folded, kernel_initializer=start, name=name
        )(x)
        if self.folded:
            return x
        return keras.layers.BatchNormalization(
            scale=False, epsilon=NORM_EPSILON, momentum=NORM_MOMENTUM, name=f"{name}_norm"
        )(x)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**31 - 1))
