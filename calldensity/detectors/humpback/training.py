"""From labelled audio to a saved model."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

import numpy as np
import pandas as pd

from calldensity.arrays import Seed
from calldensity.detectors.humpback.architecture import PRESETS, Network
from calldensity.detectors.humpback.batches import Pipeline
from calldensity.detectors.humpback.deployments import deployments_of, hold_out
from calldensity.detectors.humpback.fitting import Fitting, Schedule, read_state
from calldensity.detectors.humpback.front_end import FrontEnd
from calldensity.detectors.humpback.judging import Judged
from calldensity.detectors.humpback.labels import Source, Table, gather
from calldensity.detectors.humpback.recordings import fingerprint
from calldensity.detectors.humpback.result import Training, tally
from calldensity.detectors.humpback.saved import CHECKPOINT, MANIFEST, Saved, save
from calldensity.detectors.humpback.windows import Windows, lay_windows
from calldensity.files import locked
from calldensity.review.options import Names, check_choice

LEARNING_RATE = 3e-3
FINE_TUNING_RATE = 1e-3


def train(
    sources: Source | Sequence[Source],
    out: str | PathLike[str],
    *,
    audio: str | PathLike[str] | None = None,
    species: str | None = None,
    labels: Names = None,
    negatives: Names = None,
    audited: bool | Table = False,
    columns: Mapping[str, str] | None = None,
    deployments: Table | None = None,
    validation: Names = None,
    front_end: FrontEnd | None = None,
    network: Literal["small", "paper"] | Network | None = None,
    start_from: str | PathLike[str] | None = None,
    epochs: int = 20,
    batch: int = 32,
    learning_rate: float | None = None,
    noise: float = 0.0,
    channel: int | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> Training:
    """Train the network of Allen et al. 2021. Calling it again goes on from the last checkpoint.

    Parameters
    ----------
    sources
        One or a list of: Raven tables or a table of `file`, `start`, `end` and `species` (a file, a folder
        or a DataFrame), and reviews (or their folders), whose yes and no answers are used.
    out
        The folder for the model.
    audio
        The folder of recordings. A review usually knows its own.
    species
        The name for the model's scores. It also chooses among a review's species and, unless `labels` is
        given, among the annotations' labels.
    labels, negatives
        The annotations' labels that are the call (or "all"), and those that are not (or "rest").
        Audio under any other label is left out.
    audited
        Where every call was annotated, so that the rest are non-calls: True for all the annotated
        recordings, or a table of `file`, with `start` and `end` for parts of them. By default, nowhere.
    columns
        Your names for the annotations' `file`, `start`, `end` or `species`, where they are not recognised.
    deployments
        A table of `file` and `deployment`. By default a review's sites, the recorder named in each file's
        name, or the top folders.
    validation
        The deployments to hold out and measure on; by default about a fifth. `[]` trains on all.
    front_end, network
        By default the paper's front end, and the "small" network that trains on a laptop.
    start_from
        A model to fine-tune. It decides the front end and the network.
    epochs, batch, learning_rate
        For AdamW. The rate is 0.003 at its peak, or 0.001 when fine-tuning.
    noise
        The standard deviation of Gaussian noise added to the training audio, whose full scale is 1.
    channel
        Counted from 1. It must be given for audio with several.
    rng
        A seed. The same labels, settings and seed give the same weights on the same machine.
    """
    folder = Path(out).expanduser()
    parent = None if start_from is None else Saved.read(Path(start_from).expanduser())
    front_end, network = _design(front_end, network, parent)
    listed = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    known = gather(
        listed,
        audio=audio,
        species=species,
        labels=labels,
        negatives=negatives,
        audited=audited,
        columns=columns,
    )
    deployment = deployments_of(known, deployments)
    windows = lay_windows(known.spans, deployment, front_end)
    _require_both(windows.table, "The labels give")
    channel = _channel(channel, windows, parent)
    if learning_rate is None:
        learning_rate = FINE_TUNING_RATE if parent else LEARNING_RATE
    judged = Judged.of(known.spans, deployment, front_end)
    # A deployment's name can change from one training to the next, so its recordings are remembered too.
    marks = {path: fingerprint(path) for path in deployment}
    learnt = set(parent.training["learnt"] if parent else ())
    seen = {name for path, name in deployment.items() if {name, marks[path]} & learnt}

    with locked(folder):
        earlier = _earlier_recipe(folder)
        seed = earlier["seed"] if earlier and rng is None else int(np.random.default_rng(rng).integers(2**31))
        schedule, generator = Schedule(epochs, batch, learning_rate, noise, seed), np.random.default_rng(seed)
        held = hold_out(windows.table, judged.windows.table, validation, seen, generator)
        taught = windows.where(~windows.table["deployment"].isin(held))
        judged = judged.where(judged.windows.table["deployment"].isin(held))
        _require_both(taught.table, "Outside the validation deployments there are")
        recipe = {
            **asdict(schedule),
            "species": known.species,
            "front_end": asdict(front_end),
            "network": asdict(network),
            "start_from": parent and parent.digest,
            "channel": channel,
            "labels": _digest(windows, marks),
            "validation": held,
        }
        _require_same(folder, earlier, json.loads(json.dumps(recipe)))
        if not (folder / MANIFEST).exists():
            from calldensity.detectors.humpback.layers import build

            model = parent.model() if parent else build(front_end, network, generator)
            fitting = Fitting(model, Pipeline(taught, front_end, channel), schedule, folder, recipe)
            measure = partial(judged.measure, model, Pipeline(judged.windows, front_end, channel), batch)
            title = f"Training (held out: {shorten(', '.join(held), 40) or 'nothing'})"
            learnt |= {
                mark for path, name in deployment.items() if name not in held for mark in (name, marks[path])
            }
            record = {
                "recipe": recipe,
                "history": fitting.run(measure, title if progress else None),
                "deployments": tally(windows.table, known.spans, judged.windows.table, held),
                "left_out": dict(windows.left_out),
                "learnt": sorted(learnt),
            }
            save(folder, model, known.species, front_end, network, record)
    return Training(Saved.read(folder))


def _channel(channel: int | None, windows: Windows, parent: Saved | None) -> int:
    if channel is None and windows.multichannel:
        earlier = (
            f" The starting model learnt from channel {parent.training['recipe']['channel']}."
            if parent
            else ""
        )
        raise ValueError(
            f"{windows.multichannel} has several channels. Say which one all the labels are about, with "
            f"channel= or --channel.{earlier}"
        )
    return 1 if channel is None else int(channel)


def _design(
    front_end: FrontEnd | None, network: str | Network | None, parent: Saved | None
) -> tuple[FrontEnd, Network]:
    if isinstance(network, str):
        check_choice("network", network, list(PRESETS))
        network = PRESETS[network]
    if parent is None:
        return front_end or FrontEnd(), network or PRESETS["small"]
    if front_end not in (None, parent.front_end) or network not in (None, parent.network):
        raise ValueError(
            f"Fine-tuning keeps the starting model's {parent.front_end} and {parent.network}. Leave them out."
        )
    return parent.front_end, parent.network


def _require_both(table: pd.DataFrame, subject: str) -> None:
    if not table["call"].any():
        raise ValueError(f"{subject} no windows with a call, in audio long enough for the network's context.")
    if table["call"].all():
        raise ValueError(
            f"{subject} no windows without a call. Audio with no annotation counts as such only where every "
            "call was marked: say so with audited=True (--audited). Or name labels that are not the call "
            "with negatives=, or add a review with clips answered no."
        )


def _earlier_recipe(folder: Path) -> dict[str, Any] | None:
    recipe: dict[str, Any] | None = None
    if (folder / MANIFEST).exists():
        recipe = Saved.read(folder).training["recipe"]
    elif (folder / CHECKPOINT).exists():
        recipe = read_state(folder)["recipe"]
    elif any(not path.name.startswith(".") for path in folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files. Choose a new folder for the model.")
    return recipe


def _require_same(folder: Path, earlier: dict[str, Any] | None, recipe: dict[str, Any]) -> None:
    if earlier and (changed := [name for name in recipe if recipe[name] != earlier.get(name)]):
        raise ValueError(
            f"{folder} holds a training that differs in its {', '.join(changed)}. Choose a new folder. To "
            "build on a finished model, give it as start_from=, or --start-from."
        )


def _digest(windows: Windows, marks: dict[str, str]) -> str:
    """Of the windows and their audio, wherever its folder has moved."""
    total = hashlib.sha256(windows.table.to_csv().encode() + windows.allowed.tobytes())
    for path, stretch, first, last in windows.segments:
        total.update(f"{marks[path]} {stretch.offset} {first} {last}".encode())
    return total.hexdigest()
