"""The Keras model: compression of the mel energies, then the ResNet.

Importing this module takes seconds, so others do it only when they must compute.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from calldensity.choices import Compression
from calldensity.detectors.humpback.architecture import FRAMES, NORM_EPSILON, PCEN_FLOOR, FrontEnd, Network
from calldensity.detectors.runtimes import tensorflow

Tensor: TypeAlias = Any
# Our own models use Keras alone, so they run on whichever backend it has.
keras: Any = tensorflow("keras")
ops = keras.ops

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


def build_network(front_end: FrontEnd, network: Network, rng: np.random.Generator) -> Any:
    """An untrained model from (batch, 128, mels, 2) features to (batch, 1) log-odds."""

    def convolve(x: Tensor, name: str, channels: int, size: int, stride: int = 1) -> Tensor:
        start = keras.initializers.HeNormal(_seed(rng))
        x = keras.layers.Conv2D(
            channels, size, stride, "same", use_bias=False, kernel_initializer=start, name=name
        )(x)
        return keras.layers.BatchNormalization(
            scale=False, epsilon=NORM_EPSILON, momentum=NORM_MOMENTUM, name=f"{name}_norm"
        )(x)

    features = keras.Input((FRAMES, front_end.mels, 2))
    x = Compress(front_end.compression, front_end.mels, rng)(features)
    x = keras.layers.ReLU()(convolve(x, "stem", network.width, 7))
    x = keras.layers.MaxPool2D(3, 2, padding="same")(x)
    for group, count in enumerate(network.blocks):
        for number in range(count):
            # A bottleneck, with its stride in its first convolution.
            name, width = f"group{group}_block{number}", network.width * 2**group
            stride = 2 if group and not number else 1
            shortcut = x if number else convolve(x, f"{name}_shortcut", 4 * width, 1, stride)
            x = keras.layers.ReLU()(convolve(x, f"{name}_in", width, 1, stride))
            x = keras.layers.ReLU()(convolve(x, f"{name}_middle", width, 3))
            x = keras.layers.ReLU()(convolve(x, f"{name}_out", 4 * width, 1) + shortcut)
    x = keras.layers.GlobalAveragePooling2D()(x)
    start = keras.initializers.GlorotUniform(_seed(rng))
    return keras.Model(features, keras.layers.Dense(1, kernel_initializer=start, name="logit")(x))


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**31 - 1))
