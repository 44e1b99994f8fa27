"""From labelled audio to a saved model: the training loop, its held-out measures and its result."""

import hashlib
import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit
from tqdm import tqdm

from calldensity.advice import option
from calldensity.arrays import Floats, Ints, Seed
from calldensity.choices import Names, check_choice, check_whole, check_within
from calldensity.detectors.humpback import labels as labelling
from calldensity.detectors.humpback import models
from calldensity.detectors.humpback.architecture import PRESETS, FrontEnd, Network
from calldensity.detectors.humpback.labels import LabelSource, TableSource
from calldensity.detectors.humpback.models import CHECKPOINT, MANIFEST, Saved
from calldensity.detectors.humpback.windows import ON_THE_GRID, Pipeline, Windows, batched, lay_windows
from calldensity.display import Printed, Printout, figure, plural
from calldensity.files import locked, write_durably
from calldensity.stats.ranking import Ranking


@dataclass(frozen=True, eq=False, repr=False)
class Training(Printed):
    """A trained model. Score with ``get("humpback", weights=training.folder)``."""

    saved: Saved

    @property
    def folder(self) -> Path:
        return self.saved.folder

    def tidy(self) -> pd.DataFrame:
        """How the training went.

        Returns
        -------
        DataFrame
            One row an epoch: the `loss`, and the held-out windows' `average_precision` and `roc_auc`.
        """
        return pd.DataFrame(self.saved.training["history"]).astype(float).astype({"epoch": int})

    def deployments(self) -> pd.DataFrame:
        """What each deployment was used for.

        Returns
        -------
        DataFrame
            Its `use`, its windows of `calls`, `others` and `picked`, and the `basis` of any measurement.
        """
        return pd.DataFrame(self.saved.training["deployments"])

    def printout(self) -> Printout:
        table, last = self.deployments(), self.tidy().iloc[-1]
        notes = [f"Trained for {plural(int(last['epoch']), 'epoch')}, to a loss of {figure(last['loss'])}."]
        if pd.isna(last["roc_auc"]):
            notes.append(
                "Nothing was measured: that needs a held-out deployment with calls and non-calls that were "
                "not picked. Draw a review of the model's scores to learn how good it is."
            )
        else:
            precision = last["average_precision"]
            notes.append(
                f"In the held-out deployments, ROC-AUC is {figure(last['roc_auc'])}"
                + ("" if pd.isna(precision) else f" and average precision {figure(precision)}")
                + ". Picked clips take no part in this."
            )
        for reason, count in self.saved.training["left_out"].items():
            notes.append(f"Left out, {reason}: {plural(count, 'label')}.")
        return Printout(f"A model of {self.saved.species} in {self.folder}", table, notes)


def tally(
    windows: pd.DataFrame, spans: pd.DataFrame, judged: pd.DataFrame, held: list[str]
) -> list[dict[str, Any]]:
    """The rows of `Training.deployments`."""
    basis = dict(zip(judged["deployment"], judged["basis"], strict=True))
    picked = spans.index[spans["weight"] == 0]
    return [
        {
            "deployment": name,
            "use": "held out" if name in held else "training",
            "calls": int(rows["call"].sum()),
            "others": int((~rows["call"]).sum()),
            "picked": int(rows["span"].isin(picked).sum()),
            "basis": basis.get(name, ""),
        }
        for name, rows in windows.groupby("deployment")
    ]


LEARNING_RATE = 3e-3
FINE_TUNING_RATE = 1e-3


def train(
    sources: LabelSource | Sequence[LabelSource],
    out: str | PathLike[str],
    *,
    audio: str | PathLike[str] | None = None,
    species: str | None = None,
    labels: Names = None,
    negatives: Names = None,
    audited: bool | TableSource = False,
    columns: Mapping[str, str] | None = None,
    deployments: TableSource | None = None,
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
    progress
        Show a progress bar.

    Returns
    -------
    Training
        How the training went. The model is in `out`.
    """
    check_whole(1, 10_000, epochs=epochs)
    check_whole(2, 4096, batch=batch)
    check_within(0, 1, ends=False, learning_rate=learning_rate)
    check_within(0, 1, noise=noise)
    folder = Path(out).expanduser()
    parent = None if start_from is None else Saved.read(Path(start_from).expanduser())
    front_end, network = _design(front_end, network, parent)
    listed = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    known = labelling.gather(listed, audio, species, labels, negatives, audited, columns)
    deployment = labelling.deployments_of(known, deployments)
    windows = lay_windows(known.spans, deployment, front_end)
    _require_both(windows.table, "The labels give")
    if channel is None and windows.multichannel:
        before = parent and f" The starting model learnt from channel {parent.training['recipe']['channel']}."
        raise ValueError(
            f"{windows.multichannel} has several channels. Say which one all the labels are about, with "
            f"{option('channel')}.{before or ''}"
        )
    channel = 1 if channel is None else int(channel)
    judged = windows_to_judge(known.spans, deployment, front_end)
    # A deployment's name can change from one training to the next, so its recordings are remembered too.
    marks = {path: labelling.fingerprint(path) for path in deployment}
    learnt = set(parent.training["learnt"] if parent else ())
    seen = {name for path, name in deployment.items() if {name, marks[path]} & learnt}

    with locked(folder):
        earlier = _earlier_recipe(folder)
        seed = earlier["seed"] if earlier and rng is None else int(np.random.default_rng(rng).integers(2**31))
        generator = np.random.default_rng(seed)
        held = labelling.hold_out(windows.table, judged.table, validation, seen, generator)
        taught = windows.where(~windows.table["deployment"].isin(held))
        judged = judged.where(judged.table["deployment"].isin(held))
        _require_both(taught.table, "Outside the validation deployments there are")
        recipe = {
            "epochs": int(epochs),  # JSON takes no NumPy number
            "batch": int(batch),
            "learning_rate": float(learning_rate or (FINE_TUNING_RATE if parent else LEARNING_RATE)),
            "noise": float(noise),
            "seed": seed,
            "species": known.species,
            "front_end": asdict(front_end),
            "network": asdict(network),
            "start_from": parent and parent.digest,
            "channel": channel,
            "labels": _digest(windows, marks),
            "validation": held,
        }
        recipe = json.loads(json.dumps(recipe))
        if earlier and (changed := [name for name in recipe if recipe[name] != earlier.get(name)]):
            raise ValueError(
                f"{folder} holds a training that differs in its {', '.join(changed)}. Choose a new folder. "
                f"To build on a finished model, give it as {option('start_from')}."
            )
        if not (folder / MANIFEST).exists():
            from calldensity.detectors.humpback.layers import build_network

            model = parent.model() if parent else build_network(front_end, network, generator)
            pipelines = (Pipeline(part, front_end, channel) for part in (taught, judged))
            learnt |= {
                mark for path, name in deployment.items() if name not in held for mark in (name, marks[path])
            }
            record = {
                "recipe": recipe,
                "history": _fit(model, recipe, folder / CHECKPOINT, progress, *pipelines),
                "deployments": tally(windows.table, known.spans, judged.table, held),
                "left_out": dict(windows.left_out),
                "learnt": sorted(learnt),
            }
            models.save(folder, model, record)
    return Training(Saved.read(folder))


def _design(
    front_end: FrontEnd | None, network: str | Network | None, parent: Saved | None
) -> tuple[FrontEnd, Network]:
    if isinstance(network, str):
        check_choice("network", network, PRESETS)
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
            f"call was marked: say so with {option(audited=True)}. Or name labels that are not the call "
            f"with {option('negatives')}, or add a review with clips answered no."
        )


def _earlier_recipe(folder: Path) -> Any:
    if (folder / MANIFEST).exists():
        return Saved.read(folder).training["recipe"]
    if (folder / CHECKPOINT).exists():
        return _read_checkpoint(folder / CHECKPOINT)[0]["recipe"]
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files. Choose a new folder for the model.")
    return None


def _digest(windows: Windows, marks: dict[str, str]) -> str:
    """Of the windows and their audio, wherever its folder has moved."""
    total = hashlib.sha256(windows.table.to_csv().encode() + windows.allowed.tobytes())
    for path, stretch, first, last in windows.segments:
        total.update(f"{marks[path]} {stretch.offset} {first} {last}".encode())
    return total.hexdigest()


CHECKPOINT_EVERY_S = 300
WARM_UP = 0.05
WEIGHT_DECAY = 0.05


def _read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its `recipe`, `step`, `loss` and `history`; and its variables."""
    arrays = models.unpack(path.read_bytes(), path)
    return json.loads(str(arrays.pop("state"))), arrays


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


def _fit(
    model: Any, recipe: dict[str, Any], checkpoint: Path, progress: bool, taught: Pipeline, judged: Pipeline
) -> list[dict[str, Any]]:
    """Train from the checkpoint, if there is one, to the end. Returns a row for each epoch."""
    from calldensity.detectors.humpback.layers import keras

    optimizer = keras.optimizers.AdamW(recipe["learning_rate"], weight_decay=WEIGHT_DECAY)
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if w.name != "kernel"])
    optimizer.build(model.trainable_weights)
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    variables = models.named_weights(model) | {f"adam.{n}": v for n, v in enumerate(optimizer.variables)}
    state: dict[str, Any] = {"recipe": recipe, "step": 0, "loss": 0.0, "history": []}
    if checkpoint.exists():
        state, arrays = _read_checkpoint(checkpoint)
        models.assign(variables, arrays, checkpoint)

    def save() -> float:
        write_durably(checkpoint, models.pack({**variables, "state": json.dumps(state)}))
        return time.monotonic()

    calls = taught.windows.table["call"].to_numpy()
    repeats, weights = balance(calls)
    shown = np.repeat(np.arange(len(repeats)), repeats)
    # A last, smaller batch would upset the batch norms.
    size = min(recipe["batch"], len(shown))
    steps = len(shown) // size
    total, saved_at = steps * recipe["epochs"], time.monotonic()
    title = f"Training (held out: {shorten(', '.join(recipe['validation']), 40) or 'nothing'})"
    with tqdm(desc=title, total=total, initial=state["step"], unit=" steps", disable=not progress) as bar:
        for epoch in range(len(state["history"]), recipe["epochs"]):
            rng = np.random.default_rng([recipe["seed"], epoch])
            batches = batched(taught.shuffled(shown, recipe["noise"], rng), size)
            for rows, features in islice(batches, state["step"] - epoch * steps, steps):
                optimizer.learning_rate = _rate(recipe["learning_rate"], (state["step"] + 0.5) / total)
                state["loss"] += _step(model, features, calls[rows], weights[rows])
                state["step"] += 1
                bar.update()
                if time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                    saved_at = save()
            row = {
                "epoch": epoch + 1,
                "loss": state["loss"] / steps,
                **_measure(model, judged, recipe["batch"]),
            }
            state.update(loss=0.0, history=[*state["history"], row])
            saved_at = save()
            bar.set_postfix({name: value for name, value in row.items() if value is not None})
    return list(state["history"])


def _rate(peak: float, done: float) -> float:
    """A short warm-up, then a cosine down to zero. `done` is the share of all steps."""
    return peak * min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def _step(model: Any, features: Any, calls: Any, weights: Floats) -> float:
    model.reset_metrics()
    loss = model.train_on_batch(features, calls[:, None].astype(np.float32), weights.astype(np.float32))
    if not math.isfinite(loss):
        raise ValueError("The training diverged. Start again in a new folder, with a lower learning_rate.")
    return float(loss)


AUDIT, SAMPLE, ANNOTATIONS = "audited audio", "random clips", "annotations"


def windows_to_judge(spans: pd.DataFrame, deployments: dict[str, str], front_end: FrontEnd) -> Windows:
    """Windows to measure on. The table also has the `basis`, and the `unit` and `weight` of each label.

    A deployment has one basis: its audited audio, else its random clips, else its annotations. Two would
    count the same audio twice, or set calls from everywhere against non-calls from a part.
    """
    deployment, random = spans["path"].map(deployments), spans["weight"] > 0
    has_audit, has_sample = (
        rows.groupby(deployment).transform("any") for rows in (spans["kind"] == "audited", random)
    )
    spans = spans.assign(basis=np.select([has_audit, has_sample], [AUDIT, SAMPLE], ANNOTATIONS))
    spans = spans[np.where(spans["basis"] == SAMPLE, random, spans["weight"].isna())].reset_index(drop=True)
    windows = lay_windows(spans, deployments, front_end)
    span = windows.table["span"].to_numpy()
    basis = np.where(span == ON_THE_GRID, AUDIT, spans["basis"].to_numpy()[span])
    table = windows.table.assign(
        basis=basis,
        unit=np.where(basis == SAMPLE, span, len(spans) + np.arange(len(span))),
        weight=np.where(basis == SAMPLE, spans["weight"].to_numpy()[span], 1.0),
    )
    return replace(windows, table=table).where((span == ON_THE_GRID) | (basis != AUDIT))


def _measure(model: Any, judged: Pipeline, batch: int) -> dict[str, float | None]:
    """A long clip scores the mean of its contexts, as it would from the detector."""
    table = judged.windows.table
    if table["call"].nunique() < 2:
        return {"average_precision": None, "roc_auc": None}
    scores = np.empty(len(table))
    for rows, features in batched(judged.in_order(), batch):
        scores[rows] = expit(model.predict_on_batch(features)[:, 0].astype(np.float64))
    units = table.assign(score=scores).groupby("unit")[["score", "call", "weight"]].mean()
    ranking = Ranking.of(units["score"].to_numpy(), units["call"].to_numpy(bool), units["weight"].to_numpy())
    # Among annotations that someone chose to make, the share of calls means nothing, nor does precision.
    chosen = (table["basis"] == ANNOTATIONS).any()
    return {"average_precision": None if chosen else ranking.average_precision, "roc_auc": ranking.roc_auc}
