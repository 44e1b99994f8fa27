"""The network as a detector."""

import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np

from calldensity.advice import option
from calldensity.arrays import Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.choices import Pooling, check_choice
from calldensity.detectors.humpback.architecture import FRAMES, RATE, FrontEnd
from calldensity.detectors.humpback.models import Released, Saved, find_model, has_gpu
from calldensity.detectors.plugins import SEGMENT_S, Spec

BATCH = 20
# The paper leaves the last 2.6% of a segment unscored. A larger share gets a context of its own.
MOST_UNSCORED = 0.05
# One process already spreads the network over the cores, and each new one must load it again.
WORTH_A_POOL_S = 600


class Humpback:
    """The convolutional network of Allen et al. 2021, which hears a *context* of 3.9 s at a time.

    Parameters
    ----------
    weights
        A folder made by `train`, or Google's humpback_whale SavedModel. By default the latter is fetched
        through kagglehub.
    window, hop
        Seconds. A window's score pools those of the contexts that cover it. `window=3.84` scores each
        context on its own, and reports its true length, 3.9124 s. The hop defaults to the window.
    pooling
        How the contexts of a window are combined.
    band
        The frequencies that the audio must reach; by default the model's. A narrower band filters nothing:
        it lets in audio of a lower rate, which the model hears with silence above.
    species
        The name that the scores carry; by default the model's.
    """

    def __init__(
        self,
        *,
        weights: str | os.PathLike[str] | None = None,
        window: float = SEGMENT_S,
        hop: float | None = None,
        pooling: Pooling = "mean",
        band: tuple[float, float] | None = None,
        species: str | None = None,
    ) -> None:
        check_choice("pooling", pooling, get_args(Pooling))
        self.pooling = pooling
        self.folder = None if weights is None else Path(weights).expanduser().absolute()
        model = find_model(self.folder)
        self.front_end = model.front_end
        step, context = FRAMES * self.front_end.hop / RATE, self.front_end.context / RATE
        if window < step:
            raise ValueError(
                f"This network hears {context:g} s at a time, so window must be at least {step:g}, not "
                f"{window!r}. For finer steps, use {option(window=round(step, 6))} with a shorter hop."
            )
        self.spec = Spec(
            name="humpback",
            rate=RATE,
            window=max(window, context),
            hop=window if hop is None else hop,
            species=(species or model.species,),
            band=self.front_end.band if band is None else (float(band[0]), float(band[1])),
            shortest=context,
            settings={**model.settings, "weights": model.digest, "pooling": pooling},
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @cached_property
    def _network(self) -> Released | Saved:
        if (model := find_model(self.folder)).digest != self.spec.settings["weights"]:
            raise ValueError(f"The weights in {model.folder} have changed since this detector was made.")
        return model

    def workers_for(self, seconds: float) -> int | None:
        """The most processes worth starting for a job that would take this one so long."""
        if seconds < WORTH_A_POOL_S:
            return 1
        # On a GPU a few hide the decoding, and more would only take its memory.
        return 4 if has_gpu() else None

    def score(self, samples: Samples, windows: Ints) -> Floats:
        contexts = [context_starts(first, last, self.front_end) for first, last in windows.tolist()]
        starts, which = np.unique(np.concatenate(contexts), return_inverse=True)
        if len(starts) == 1:  # oneDNN takes fifty times longer over a batch of one than of two
            starts = starts.repeat(2)
        scores = self._network.score(samples, np.array_split(starts, math.ceil(len(starts) / BATCH)))[which]
        parts = np.split(scores, np.cumsum([len(part) for part in contexts])[:-1])
        return np.array([part.mean() if self.pooling == "mean" else part.max() for part in parts])


def context_starts(first: int, last: int, front_end: FrontEnd) -> Ints:
    """The first samples of the contexts that cover a window.

    >>> len(context_starts(0, 750_000, FrontEnd())), context_starts(0, 50_000, FrontEnd()).tolist()
    (19, [0, 10876])
    """
    final = last - front_end.context
    if final < first:
        raise ValueError(f"A window needs {front_end.context:,} samples, and this one has {last - first:,}.")
    starts = np.arange(first, final + 1, FRAMES * front_end.hop)
    return np.append(starts, final) if final - starts[-1] > MOST_UNSCORED * (last - first) else starts
