"""A review's last fit is kept in its folder, so that commands agree in their figures and fit only once."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from pandas.util import hash_pandas_object

import calldensity as cd
from calldensity.estimates.storage import read_estimate, write_estimate

_PREFIX = ".estimate-"


def estimate_once(review: cd.Review, folder: Path, **options: Any) -> cd.Estimate:
    """`estimate`, unless the last one was of the same answers and options."""
    path = folder / (_PREFIX + _digest(review, options))
    with suppress(OSError, ValueError):
        return cd.Estimate(**read_estimate(path, review))
    fit = cd.estimate(review, **options)
    if fit.question.modelled:
        with suppress(OSError, ValueError):  # what cannot be kept only costs time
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
