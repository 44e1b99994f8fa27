"""A review's last fit is kept in its folder, so that commands agree in their figures and fit only once."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pandas.util import hash_pandas_object

import calldensity as cd
from calldensity.arrays import Ints
from calldensity.estimates.storage import read_estimate, write_estimate

_PREFIX = ".estimate-"


def estimate_once(review: cd.Review, folder: Path, **options: Any) -> cd.Estimate:
    """`estimate`, unless the last one was of the same answers and options."""
    path = folder / (_PREFIX + _digest(review, options))
    with suppress(OSError, ValueError):
        return _completed(cd.Estimate(**read_estimate(path, review)), review, options)
    fit = cd.estimate(review, **options)
    if fit.question.modelled:
        with suppress(OSError):  # a folder that cannot be written to only costs time
            for earlier in folder.glob(f"{_PREFIX}*"):
                earlier.unlink()
            write_estimate(fit, path, whole=False)
    return fit


def _digest(review: cd.Review, options: dict[str, Any]) -> str:
    """Of all that a fit depends on. The code can change while its version does not."""
    installed = max(path.stat().st_mtime for path in Path(cd.__file__).parent.rglob("*.py"))
    asked = {name: value.as_dict() if name == "priors" else value for name, value in sorted(options.items())}
    scores = [census.fingerprint for census in review.censuses.values()]
    facts = installed, asked, scores, len(review.rounds), list(review.blocks), sorted(review.answers)
    rows = (hash_pandas_object(table).to_numpy().tobytes() for table in (review.clips(), review.blocks))
    return hashlib.sha256(b"".join([repr(facts).encode(), *rows])).hexdigest()[:16]


def _completed(kept: cd.Estimate, review: cd.Review, options: dict[str, Any]) -> cd.Estimate:
    """What few commands ask for was not kept, and comes from a fit with the same seed."""
    options = {**options, "rng": kept.seed}
    again = cache(partial(cd.estimate, review, **options))

    def calls(species: str, group: int) -> Ints:
        return again().calibration(species, "This").group_cell_calls(group)

    fits = {
        name: replace(fit, calibration=replace(fit.calibration, group_cell_calls=partial(calls, name)))
        for name, fit in kept.fits.items()
        if fit.calibration
    }
    question = replace(kept.question, draws=options.get("draws"))
    return replace(kept, question=question, fits=fits, if_unsure=lambda *asked: again().if_unsure(*asked))
