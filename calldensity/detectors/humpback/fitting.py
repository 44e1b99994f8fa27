"""The training loop, which goes on from its checkpoint exactly as if it had never stopped."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from calldensity.arrays import Floats, Ints
from calldensity.detectors.humpback.batches import Pipeline, batched
from calldensity.detectors.humpback.saved import CHECKPOINT, assign, named_weights, pack, unpack
from calldensity.files import write_durably

CHECKPOINT_EVERY_S = 300
WARM_UP = 0.05
WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int
    learning_rate: float
    noise: float
    seed: int

    def __post_init__(self) -> None:
        for name, least, most in (("epochs", 1, 10_000), ("batch", 2, 4096)):
            if getattr(self, name) not in range(least, most + 1):
                raise ValueError(
                    f"{name} must be a whole number from {least} to {most:,}, not {getattr(self, name)!r}."
                )
        if not 0 < self.learning_rate < 1:
            raise ValueError(f"learning_rate must lie between 0 and 1, not {self.learning_rate!r}.")
        if not 0 <= self.noise < 1:
            raise ValueError(f"noise is a share of full scale, from 0 to under 1, not {self.noise!r}.")
        for name, plain in (("epochs", int), ("batch", int), ("learning_rate", float), ("noise", float)):
            object.__setattr__(self, name, plain(getattr(self, name)))  # JSON takes no NumPy number

    def rate_at(self, done: float) -> float:
        """A short warm-up, then a cosine down to zero. `done` is the share of all steps."""
        return self.learning_rate * min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def read_state(folder: Path) -> dict[str, Any]:
    """The `recipe`, `step`, `loss` and `history` of a checkpoint."""
    path = folder / CHECKPOINT
    state: dict[str, Any] = json.loads(str(unpack(path.read_bytes(), path, ["state"])["state"]))
    return state


def balance(calls: Any) -> tuple[Ints, Floats]:
    """How often an epoch shows each window, and its weight in the loss, so that both classes count alike.

    Repeats and weights share the job: repeats alone would bunch in the buffer, and weights alone would leave
    most batches without the rarer class.

    >>> repeats, weights = balance(np.arange(10) < 1)
    >>> repeats[:2].tolist(), weights[:2].round(2).tolist()
    ([3, 1], [2.0, 0.67])
    """
    same = np.where(calls, calls.sum(), (~calls).sum())
    repeats = np.rint(np.sqrt(same.max() / same)).astype(np.int64)
    return repeats, repeats.sum() / (2 * same * repeats)


class Fitting:
    def __init__(self, model: Any, pipeline: Pipeline, schedule: Schedule, folder: Path, recipe: Any) -> None:
        from calldensity.detectors.humpback.framework import keras

        self.model, self.pipeline, self.schedule, self.folder = model, pipeline, schedule, folder
        self.calls = pipeline.windows.table["call"].to_numpy()
        optimizer = keras.optimizers.AdamW(schedule.learning_rate, weight_decay=WEIGHT_DECAY)
        optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if w.name != "kernel"])
        optimizer.build(model.trainable_weights)
        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
        self.variables = named_weights(model) | {f"adam.{n}": v for n, v in enumerate(optimizer.variables)}
        self.state: dict[str, Any] = {"recipe": recipe, "step": 0, "loss": 0.0, "history": []}
        if (path := folder / CHECKPOINT).exists():
            arrays = unpack(path.read_bytes(), path)
            self.state = json.loads(str(arrays.pop("state")))
            assign(self.variables, arrays, path)

    def run(self, measure: Callable[[], dict[str, Any]], title: str | None) -> list[dict[str, Any]]:
        """Train to the end, and return a row for each epoch. A progress bar is shown if it has a title."""
        schedule, state = self.schedule, self.state
        repeats, weights = balance(self.calls)
        shown = np.repeat(np.arange(len(repeats)), repeats)
        # A last, smaller batch would upset the batch norms.
        size = min(schedule.batch, len(shown))
        steps = len(shown) // size
        total, saved_at = steps * schedule.epochs, time.monotonic()
        with tqdm(desc=title, total=total, initial=state["step"], unit=" steps", disable=not title) as bar:
            for epoch in range(len(state["history"]), schedule.epochs):
                rng = np.random.default_rng([schedule.seed, epoch])
                batches = batched(self.pipeline.shuffled(shown, schedule.noise, rng), size)
                for rows, features in islice(batches, state["step"] - epoch * steps, steps):
                    self._step(
                        rows, features, weights[rows].astype(np.float32), (state["step"] + 0.5) / total
                    )
                    bar.update()
                    if time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                        saved_at = self._checkpoint()
                row = {"epoch": epoch + 1, "loss": state["loss"] / steps, **measure()}
                state.update(loss=0.0, history=[*state["history"], row])
                saved_at = self._checkpoint()
                bar.set_postfix({name: value for name, value in row.items() if value is not None})
        return list(state["history"])

    def _step(self, rows: Ints, features: Any, weights: Any, done: float) -> None:
        self.model.optimizer.learning_rate = self.schedule.rate_at(done)
        self.model.reset_metrics()
        loss = float(self.model.train_on_batch(features, self.calls[rows, None].astype(np.float32), weights))
        if not math.isfinite(loss):
            raise ValueError(
                "The training diverged. Start again in a new folder, with a lower learning_rate."
            )
        self.state["step"] += 1
        self.state["loss"] += loss

    def _checkpoint(self) -> float:
        write_durably(self.folder / CHECKPOINT, pack({**self.variables, "state": json.dumps(self.state)}))
        return time.monotonic()
