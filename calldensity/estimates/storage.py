"""The stored form of an estimate: a zip file of `estimate.json`, NumPy arrays, and the review.

Arrays are named after their content, so those that species share are stored once. Nothing is pickled.
What a file lacks comes from its review, fitted again with the same seed.
"""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import Bins, Calibration, Fit, Request, Tally
from calldensity.estimates.fitting import fitted
from calldensity.estimates.presence import unsettled_in
from calldensity.estimates.wording import is_slow
from calldensity.files import replacing
from calldensity.review.labels import Label
from calldensity.review.review import Review
from calldensity.review.storage import MANIFEST, as_files, read_answers, read_draw
from calldensity.scores import Groups
from calldensity.stats.draws import Checks
from calldensity.stats.model.priors import Priors

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

FORMAT = 2  # 1 had no priors, classes or R-hat
_CONTENTS = "estimate.json"
_QUESTION = ("method", "by", "average_over", "prior", "draws")
_FIT = ("density", "draws", "auc", "auc_draws", "if_present")
_BINS = ("low", "high", "weight", "windows", "yes", "no", "unsure", "rate", "rate_draws")
_CALIBRATION = ("part_of", "thresholds", "windows", "probability", "cell_calls", "classes")
_CHECKS = ("r_hat", "ess", "weighted_mean", "weighted_mean_error", "agrees")
_TALLY = ("windows", "yes", "no", "unsure", "picked_yes", "picked", "waiting")
_GROUPS_AT_ONCE = 64
_MOST_GROUPS = 200  # with more, presence takes long and is seldom wanted
_KIND_BITS = 16


def write_estimate(estimate: "Estimate", path: Path, *, whole: bool = True) -> None:
    """Unless `whole`, it lacks the review, and has the calls by score of unsettled groups alone."""
    if path.exists() and not _is_estimate(path):
        raise FileExistsError(f"{path} already exists and is not a saved estimate. Choose another name.")
    with (
        replacing(path) as partial_path,
        zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
    ):
        writer, question, moved = _Writer(file), estimate.question, _known_range(estimate)
        contents = {
            "format": FORMAT,
            "calldensity": estimate.version,
            "question": {name: getattr(question, name) for name in _QUESTION},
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
                    "unsure_range": writer.array(moved[name]) if moved else None,
                    "calibration": fit.calibration and writer.calibration(estimate, name, whole),
                }
                for name, fit in estimate.fits.items()
            },
        }
        file.writestr(_CONTENTS, json.dumps(contents, indent=1, allow_nan=False))
        if estimate.review is not None and whole:
            review = replace(estimate.review, origin=estimate.review.origin.seen_from(path))
            for name, content in as_files(review, path).items():
                file.writestr(f"review/{name}", content)


def _known_range(estimate: "Estimate") -> Mapping[str, Floats]:
    """Each species' (groups, 2) densities if unsure clips were no or yes, unless that takes long fits."""
    if is_slow(estimate) and "_unsure_range" not in vars(estimate):
        return estimate.if_unsure.moved if isinstance(estimate.if_unsure, _Reader) else {}
    ends = estimate.unsure_range()[["if_no", "if_yes"]].to_numpy()
    return dict(zip(estimate.fits, np.split(ends, len(estimate.fits)), strict=True))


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

    def calibration(self, estimate: "Estimate", name: str, whole: bool) -> dict[str, Any]:
        calibration = estimate.calibration(name, "Saving")
        groups, parts, unsettled = calibration.groups, [], unsettled_in(estimate, name)
        kept = np.flatnonzero(whole | unsettled[calibration.part_of] & (1 < len(unsettled) <= _MOST_GROUPS))
        for first in range(0, len(kept), _GROUPS_AT_ONCE):
            span = kept[first : first + _GROUPS_AT_ONCE].tolist()
            calls = np.array([calibration.group_cell_calls(group).T for group in span])
            parts.append(self.array(calls.astype(np.min_scalar_type(calls.max()))))
        stored: dict[str, Any] = {
            "arrays": self.fields(calibration, _CALIBRATION),
            "groups": self.fields(groups, ("codes", "factors")),
            "keys": self.table(groups.keys),
            "checks": self.fields(calibration.checks, _CHECKS),
            "action": calibration.checks.action,
            "group_cell_calls": parts,
            "kept_groups": None if whole else kept.tolist(),
        }
        if calibration.by_kind is not None:
            keys = _kinds(estimate.review, name)
            stored["by_kind"] = self.array(calibration.by_kind(*np.divmod(keys, 2**_KIND_BITS)))
        return stored

    def _add(self, content: bytes, suffix: str) -> str:
        name = f"arrays/{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
        if name not in self.written:
            self.written.add(name)
            self.file.writestr(name, content)
        return name


def _kinds(review: Review | None, species: str) -> Ints:
    """Every block and kind that has a window, as one ascending number."""
    assert review is not None
    assert review.surroundings is not None
    (block, kind, count), windows = review.surroundings.kinds[species], review.censuses[species].windows
    plain = np.flatnonzero(windows > np.bincount(block, count, len(windows)))
    return np.unique(np.append(plain << _KIND_BITS, block.astype(np.int64) << _KIND_BITS | kind))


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
        return _Reader(file, contents, review or _read_review(file, path)).estimate()
    except (zipfile.BadZipFile, zlib.error, json.JSONDecodeError, EOFError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is not a saved estimate, or is damaged. Copy it again, or estimate from the review."
        ) from error


class _Reader:
    """Gives an estimate's fields, and is itself the estimate's `if_unsure`."""

    def __init__(self, file: zipfile.ZipFile, contents: Mapping[str, Any], review: Review | None) -> None:
        self.file, self.contents, self.review = file, contents, review
        self.shared = lru_cache(maxsize=8)(self.array)
        asked = contents["question"] | {
            name: tuple(contents["question"][name]) for name in ("by", "average_over")
        }
        self.question = Request(**asked, priors=contents.get("priors") and Priors(**contents["priors"]))
        ranges = {name: stored["unsure_range"] for name, stored in contents["species"].items()}
        self.moved = {name: self.array(ends) for name, ends in ranges.items() if ends}

    def __call__(self, species: Sequence[str], unsure: Label) -> Mapping[str, Floats]:
        if not self.moved:
            return dict(self.again[2](species, unsure))
        return {name: self.moved[name][:, int(unsure == "yes")] for name in species}

    @cached_property
    def again(self) -> tuple[Any, ...]:
        if self.review is None or self.contents["calldensity"] != version("calldensity"):
            raise ValueError(
                f"This estimate was saved without that table by calldensity {self.contents['calldensity']}, "
                "whose figures this version cannot repeat. Estimate again from its review."
            )
        return fitted(self.review, self.question, list(self.contents["species"]), self.contents["seed"])

    def array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(io.BytesIO(self.file.read(name)), allow_pickle=False))

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.file.read(name))).reset_index(drop=True)

    def fields(self, names: Mapping[str, str]) -> dict[str, Any]:
        arrays = {field: self.shared(name) for field, name in names.items()}
        return {field: array if array.ndim else array.item() for field, array in arrays.items()}

    def calibration(self, stored: Mapping[str, Any], species: str) -> Calibration:
        def group_cell_calls(group: int) -> Ints:
            if (kept := stored.get("kept_groups")) is not None and group not in kept:
                return np.asarray(self.again[0][species].calibration.group_cell_calls(group))
            part, place = divmod(group if kept is None else kept.index(group), _GROUPS_AT_ONCE)
            return np.asarray(self.shared(stored["group_cell_calls"][part])[place].T, np.int64)

        def by_kind(block: Ints, kind: Ints) -> Floats:
            place = np.searchsorted(_kinds(self.review, species), block.astype(np.int64) << _KIND_BITS | kind)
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

    def estimate(self) -> dict[str, Any]:
        contents, fits, tallies = self.contents, {}, {}
        for name, stored in contents["species"].items():
            fits[name] = Fit(
                bins=Bins(**self.fields(stored["bins"])),
                calibration=stored["calibration"] and self.calibration(stored["calibration"], name),
                notes=tuple(stored["notes"]),
                one_sided=contents["calldensity"].startswith("0.1."),
                **self.fields(stored["fit"]),
            )
            tallies[name] = Tally(**self.fields(stored["tally"]))
        return {
            "question": self.question,
            "level": contents["level"],
            "keys": self.table(contents["keys"]),
            "fits": fits,
            "tallies": tallies,
            "review": self.review,
            "if_unsure": self,
            "seed": contents["seed"],
            "version": contents["calldensity"],
        }


def _read_review(file: zipfile.ZipFile, path: Path) -> Review | None:
    if not (tables := zipfile.Path(file, "review/")).exists():
        return None
    manifest = json.loads((tables / MANIFEST).read_bytes())
    return replace(read_draw(path, tables, manifest, Review), answers=read_answers(tables, manifest))
