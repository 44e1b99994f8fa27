"""Keras and TensorFlow. Importing this module takes seconds, so others do it only when they must compute."""

import os
import platform
import sys
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow turns oneDNN on for a few processors only, and is much slower at training without it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Otherwise the first worker takes all of a GPU's memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

try:
    import keras
except ImportError as error:
    if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        raise ImportError(
            "Training, and Google's model, need TensorFlow 2.19 or later, which is not made for Intel Macs. "
            "Use another computer or, on an Apple silicon Mac, a Python that is built for it."
        ) from None
    raise ImportError(
        f"The network needs TensorFlow ({error}). Run: pip install 'calldensity[cnn]'"
    ) from None

__all__ = ["keras", "tensorflow"]


def tensorflow() -> Any:
    """For Google's SavedModel. Our own models use Keras alone, so they run on whichever backend it has."""
    import tensorflow

    return tensorflow
