"""A review's last fit is kept in its folder, so that commands agree in their figures and fit only once."""

import hashlib
import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pandas.util import hash_pandas_object

import calldensity as cd
from calldensity.arrays import Ints
from calldensity.estimates.storage import read_estimate, write_estimate
from calldensity.files import replacing

_PREFIX = ".estimate-"
_MOST_GROUPS = 200  # with more, presence takes long and is seldom wanted


def estimate_once(review: cd.Review, folder: Path, **options: Any) -> cd.Estimate:
    """`estimate`, unless the last one was of the same answers and options."""
    path = folder / (_PREFIX + _digest(review, options))
    with suppress(OSError, ValueError, EOFError, BadZipFile):
        return _read(path, review, options)
    fit = cd.estimate(review, **options)
    if fit.question.modelled:
        with suppress(OSError, ValueError):  # what cannot be kept only costs time
            for earlier in folder.glob(f"{_PREFIX}*"):
                earlier.unlink()
            _write(fit, path)
    return fit


def _digest(review: cd.Review, options: dict[str, Any]) -> str:
    """Of all that a fit depends on. The code can change while its version does not."""
    installed = max(path.stat().st_mtime for path in Path(cd.__file__).parent.rglob("*.py"))
    asked = {name: value.as_dict() if name == "priors" else value for name, value in sorted(options.items())}
    scores = [census.fingerprint for census in review.censuses.values()]
    facts = installed, asked, scores, len(review.rounds), list(review.blocks), sorted(review.answers)
    rows = (hash_pandas_object(table).to_numpy().tobytes() for table in (review.clips(), review.blocks))
    return hashlib.sha256(b"".join([repr(facts).encode(), *rows])).hexdigest()[:16]


def _write(fit: cd.Estimate, path: Path) -> None:
    """Of the calls in each group, which are many, only those that `presence` looks at are kept."""
    write_estimate(fit, path, whole=False)
    asked: dict[str, Any] = {}

    def calls(species: str, group: int) -> Ints:
        asked[f"{species} {group}"] = own = fit.calibration(species, "This").group_cell_calls(group).copy()
        return own

    if len(fit.keys) <= _MOST_GROUPS:
        _with_calls(fit, calls).presence()
    with replacing(path.with_suffix(".npz")) as partial_path:
        np.savez_compressed(partial_path, **asked)


def _read(path: Path, review: cd.Review, options: dict[str, Any]) -> cd.Estimate:
    """What few commands ask for was not kept, and comes from a fit with the same seed."""
    kept = cd.Estimate(**read_estimate(path, review))
    with np.load(io.BytesIO(path.with_suffix(".npz").read_bytes())) as arrays:
        asked = dict(arrays)
    options = {**options, "rng": kept.seed}
    again = cache(partial(cd.estimate, review, **options))

    def calls(species: str, group: int) -> Ints:
        own: Ints | None = asked.get(f"{species} {group}")
        return again().calibration(species, "This").group_cell_calls(group) if own is None else own

    question = replace(kept.question, draws=options.get("draws"))
    return replace(_with_calls(kept, calls), question=question, if_unsure=lambda *a: again().if_unsure(*a))


def _with_calls(estimate: cd.Estimate, calls: Callable[[str, int], Ints]) -> cd.Estimate:
    fits = {
        name: replace(fit, calibration=replace(fit.calibration, group_cell_calls=partial(calls, name)))
        for name, fit in estimate.fits.items()
        if fit.calibration
    }
    return replace(estimate, fits=fits)
