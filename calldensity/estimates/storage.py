"""The stored form of an estimate: a zip file of `estimate.json`, NumPy arrays, and the review.

Arrays are named after their content, so those that species share are stored once. Nothing is pickled.
"""

import hashlib
import io
import json
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import Bins, Calibration, Fit, Request, Tally
from calldensity.files import replacing
from calldensity.review.journal import as_table, from_table
from calldensity.review.review import Review
from calldensity.review.storage import (
    MANIFEST,
    TABLE_NAME,
    TABLES,
    read_draw,
    read_manifests,
    read_stored_table,
    write_draw,
)
from calldensity.scores import Groups
from calldensity.stats.checks import Checks
from calldensity.stats.model.priors import Priors

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

FORMAT = 2  # 1 had no priors, classes or R-hat
_CONTENTS = "estimate.json"
_FIT = ("density", "draws", "auc", "auc_draws", "if_present")
_BINS = ("low", "high", "weight", "windows", "yes", "no", "unsure", "rate", "rate_draws")
_CALIBRATION = ("part_of", "thresholds", "windows", "probability", "cell_calls", "classes")
_CHECKS = ("r_hat", "ess", "weighted_mean", "weighted_mean_error", "agrees")
_TALLY = ("windows", "yes", "no", "unsure", "picked_yes", "picked", "waiting")
_GROUPS_AT_ONCE = 64
_KIND_BITS = 16


def write_estimate(estimate: "Estimate", path: Path, *, whole: bool = True) -> None:
    """Unless `whole`, it lacks the review, and what takes further fits: `if_unsure`, `group_cell_calls`."""
    check_destination(path)
    with (
        replacing(path) as partial_path,
        zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
    ):
        writer, question, review = _Writer(file), estimate.question, estimate.review
        ends = estimate.unsure_range()[["if_no", "if_yes"]].to_numpy() if whole else np.empty((0, 2))
        moved = np.split(ends, len(estimate.fits))
        contents = {
            "format": FORMAT,
            "calldensity": estimate.version,
            "question": {name: getattr(question, name) for name in ("method", "by", "average_over", "prior")},
            "priors": question.priors and question.priors.as_dict(),
            "level": estimate.level,
            "seed": estimate.seed,
            "keys": writer.table(estimate.keys),
            "species": {
                name: {
                    "fit": writer.fields(fit, _FIT),
                    "notes": fit.notes,
                    "bins": writer.fields(fit.bins, _BINS),
                    "tally": writer.fields(estimate.tallies[name], _TALLY),
                    "unsure_range": writer.array(ends),
                    "calibration": fit.calibration
                    and review
                    and writer.calibration(fit.calibration, review, name, whole),
                }
                for (name, fit), ends in zip(estimate.fits.items(), moved, strict=True)
            },
        }
        file.writestr(_CONTENTS, json.dumps(contents, indent=1, allow_nan=False))
        if review is not None and whole:
            _write_review(review, file, path)


def check_destination(path: Path) -> None:
    if path.exists() and not _is_estimate(path):
        raise FileExistsError(f"{path} already exists and is not a saved estimate. Choose another name.")


def _is_estimate(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as file:
        return _CONTENTS in file.namelist()


class _Writer:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self.file, self.written = file, set[str]()

    def array(self, values: object) -> str:
        stream = io.BytesIO()
        np.save(stream, np.asarray(values), allow_pickle=False)
        return self._add(stream.getvalue(), "npy")

    def table(self, table: pd.DataFrame) -> str:
        # Parquet keeps no rows of a table without columns.
        return self._add(table.reset_index(drop=True).rename_axis("group").to_parquet(index=True), "parquet")

    def fields(self, record: object, names: Sequence[str]) -> dict[str, str]:
        return {name: self.array(value) for name in names if (value := getattr(record, name)) is not None}

    def calibration(self, calibration: Calibration, review: Review, name: str, whole: bool) -> dict[str, Any]:
        groups, parts = calibration.groups, []
        for first in range(0, len(groups.keys) if whole else 0, _GROUPS_AT_ONCE):
            span = range(first, min(first + _GROUPS_AT_ONCE, len(groups.keys)))
            calls = np.array([calibration.group_cell_calls(group).T for group in span])
            parts.append(self.array(calls.astype(np.min_scalar_type(calls.max()))))
        stored: dict[str, Any] = {
            "arrays": self.fields(calibration, _CALIBRATION),
            "groups": self.fields(groups, ("codes", "factors")),
            "keys": self.table(groups.keys),
            "checks": self.fields(calibration.checks, _CHECKS),
            "action": calibration.checks.action,
            "group_cell_calls": parts,
        }
        if calibration.by_kind is not None:
            keys = _kinds(review, name)
            stored["by_kind"] = self.array(calibration.by_kind(*np.divmod(keys, 2**_KIND_BITS)))
        return stored

    def _add(self, content: bytes, suffix: str) -> str:
        name = f"arrays/{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
        if name not in self.written:
            self.written.add(name)
            self.file.writestr(name, content)
        return name


def _kinds(review: Review, species: str) -> Ints:
    """Every block and kind that has a window, as one ascending number."""
    assert review.surroundings is not None
    (block, kind, count), windows = review.surroundings.kinds[species], review.censuses[species].windows
    plain = np.flatnonzero(windows > np.bincount(block, count, len(windows)))
    return np.unique(np.append(plain << _KIND_BITS, block.astype(np.int64) << _KIND_BITS | kind))


def _write_review(review: Review, file: zipfile.ZipFile, path: Path) -> None:
    # The scores and the audio are now looked for from the estimate's file, not the review's folder.
    origin, recipe = review.origin, review.origin.recipe
    origin = replace(
        origin,
        recipe=recipe
        and recipe | {"paths": {name: str(origin.now(p)) for name, p in recipe["paths"].items()}},
        audio=origin.audio and str(origin.now(origin.audio)),
        first_folder=str(path.resolve()),
        folder=path.resolve(),
    )
    with tempfile.TemporaryDirectory() as folder:
        write_draw(replace(review, origin=origin), Path(folder), as_table(review.answers), None)
        for part in (Path(folder, MANIFEST), *sorted(Path(folder, TABLES).glob("*.parquet"))):
            file.write(part, f"review/{part.name}")


def read_estimate(path: Path, review: Review | None = None) -> dict[str, Any]:
    """The fields of a stored estimate. One that was not written whole needs its `review`."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a saved estimate. A review opens with load_review.")
    try:
        # The file is held in memory, so that the draws of each group can be read later though it is replaced.
        file = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
        contents = json.loads(file.read(_CONTENTS))
        if contents["format"] not in range(1, FORMAT + 1):
            raise ValueError(
                f"{path} is an estimate in format {contents['format']}, and this version of calldensity "
                f"reads formats up to {FORMAT}. Upgrade calldensity."
            )
        if (broken := file.testzip()) is not None:
            raise zipfile.BadZipFile(broken)
        return _assemble(_Reader(file), contents, review or _read_review(file, path))
    except (zipfile.BadZipFile, zlib.error, json.JSONDecodeError, EOFError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is not a saved estimate, or is damaged. Copy it again, or estimate from the review."
        ) from error


class _Reader:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self.file = file
        self.shared = lru_cache(maxsize=8)(self.array)

    def array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(io.BytesIO(self.file.read(name)), allow_pickle=False))

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.file.read(name))).reset_index(drop=True)

    def fields(self, names: Mapping[str, str]) -> dict[str, Any]:
        arrays = {field: self.shared(name) for field, name in names.items()}
        return {field: array if array.ndim else array.item() for field, array in arrays.items()}

    def calibration(self, stored: Mapping[str, Any], review: Review, species: str) -> Calibration:
        def group_cell_calls(group: int) -> Ints:
            part, place = divmod(group, _GROUPS_AT_ONCE)
            return np.asarray(self.shared(stored["group_cell_calls"][part])[place].T, np.int64)

        def by_kind(block: Ints, kind: Ints) -> Floats:
            place = np.searchsorted(_kinds(review, species), block.astype(np.int64) << _KIND_BITS | kind)
            return np.asarray(self.shared(stored["by_kind"])[place])

        checks: dict[str, Any] = {"r_hat": np.nan} | self.fields(stored["checks"])
        checks = {name.replace("effective_draws", "ess"): value for name, value in checks.items()}
        return Calibration(
            groups=Groups(self.table(stored["keys"]), **self.fields(stored["groups"])),
            group_cell_calls=group_cell_calls,
            checks=Checks(**checks, action=stored["action"]),
            by_kind=by_kind if "by_kind" in stored else None,
            **self.fields(stored["arrays"]),
        )


def _assemble(reader: _Reader, contents: Mapping[str, Any], review: Review | None) -> dict[str, Any]:
    fits, tallies, moved = {}, {}, {}
    for name, stored in contents["species"].items():
        kept = stored["calibration"]
        fits[name] = Fit(
            bins=Bins(**reader.fields(stored["bins"])),
            calibration=reader.calibration(kept, review, name) if kept and review else None,
            notes=tuple(stored["notes"]),
            one_sided=contents["calldensity"].startswith("0.1."),
            **reader.fields(stored["fit"]),
        )
        tallies[name], moved[name] = (
            Tally(**reader.fields(stored["tally"])),
            reader.array(stored["unsure_range"]),
        )
    question, priors = contents["question"], contents.get("priors")
    return {
        "question": Request(
            question["method"],
            tuple(question["by"]),
            tuple(question["average_over"]),
            question["prior"],
            priors=Priors(**priors) if priors else None,
        ),
        "level": contents["level"],
        "keys": reader.table(contents["keys"]),
        "fits": fits,
        "tallies": tallies,
        "review": review,
        "if_unsure": partial(_stored_range, moved),
        "seed": contents["seed"],
        "version": contents["calldensity"],
    }


def _stored_range(moved: Mapping[str, Floats], species: Sequence[str], unsure: str) -> dict[str, Floats]:
    return {name: moved[name][:, int(unsure == "yes")] for name in species}


def _read_review(file: zipfile.ZipFile, path: Path) -> Review | None:
    if f"review/{MANIFEST}" not in file.namelist():
        return None
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        (folder / TABLES).mkdir()
        (folder / MANIFEST).write_bytes(file.read(f"review/{MANIFEST}"))
        for member in file.namelist():
            if TABLE_NAME.fullmatch(name := member.removeprefix("review/")):
                (folder / TABLES / name).write_bytes(file.read(member))
        (manifest,) = read_manifests(folder).values()
        answers = from_table(read_stored_table(folder, manifest["answers"]["table"]))
        review = read_draw(folder, manifest, Review)
    return replace(review, answers=tuple(answers), origin=replace(review.origin, folder=path.resolve()))
