"""Running a detector over recordings.

Every worker imports this module, so the table libraries load only where results are gathered.
"""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from calldensity.detectors.job import Job, locate
from calldensity.detectors.protocol import Detector
from calldensity.detectors.registry import get
from calldensity.files import locked

if TYPE_CHECKING:
    import pandas as pd

    from calldensity.detectors.report import Run

logger = logging.getLogger(__name__)


def run(
    detector: Detector | str,
    audio: str | os.PathLike[str],
    *,
    channel: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> "pd.DataFrame":
    """Score recordings, in memory. For an archive, or for events, use `detect`.

    Parameters
    ----------
    detector
        From `get` or `from_function`, or a name.
    audio
        A recording, or a folder, which is searched with its subfolders.
    channel
        Counted from 1.
    workers
        The number of local processes. By default all cores are used, unless the job takes only seconds.
    scheduler
        The address of a Dask scheduler, whose workers see the audio at the same path.
    progress
        Show a progress bar.

    Returns
    -------
    pandas.DataFrame
        For `read_scores`: a row for each window and species, with ``file``, ``start``, ``end``, ``species``,
        ``score``, and the UTC ``time`` where the recording stores it. A recording that cannot be scored has
        no rows; it is logged as a warning and named in ``attrs["left_out"]``.
    """
    from calldensity.detectors.results import recording_row, windows_table

    detector = _prepare(detector, workers, scheduler)
    root, files = locate(audio)
    job = Job(detector, files, channel=channel, progress=progress)
    outcomes = list(job.outcomes(workers=workers, scheduler=scheduler))
    left_out = {outcome.file: outcome.error for outcome in outcomes if outcome.error}
    if len(left_out) == len(outcomes):
        raise _nothing_scored(list(left_out.values()))
    for error in left_out.values():
        logger.warning("Left out of the effort: %s", error)
    frame: pd.DataFrame = windows_table(outcomes, detector.spec.species).to_pandas()
    grid = detector.spec.grid(float((frame["end"].to_numpy() - frame["start"].to_numpy()).max()))
    frame.attrs = {
        "window": grid["window"],
        "hop": grid["hop"],
        "audio": str(root),
        "complete": True,
        "rows": len(frame),
        "left_out": left_out,
        "unscored": sum(recording_row(outcome)["unscored"] for outcome in outcomes),
    }
    return frame


def detect(
    detector: Detector | str,
    audio: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    channel: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> "Run":
    """Score recordings into a folder that `read_scores` opens, in memory that does not grow with the audio.

    Calling it again goes on where it stopped: it scores new recordings, and tries again those that failed.
    It refuses other settings, and audio that has changed since it was scored.

    Parameters
    ----------
    out
        The folder for the scores, events and settings.
    detector, audio, channel, workers, scheduler, progress
        As in `run`.
    """
    from calldensity.detectors.report import Run
    from calldensity.detectors.store import Store

    detector = _prepare(detector, workers, scheduler)
    root, files = locate(audio)
    folder = Path(out).expanduser()
    with locked(folder):
        store = Store(folder, detector.spec, channel=channel, root=root, files=files)
        earlier = len(store.done)
        remaining = {file: path for file, path in files.items() if file not in store.done}
        job = Job(detector, remaining, channel=channel, progress=progress)
        store.begin()
        try:
            with closing(job.outcomes(workers=workers, scheduler=scheduler)) as outcomes:
                for outcome in outcomes:
                    store.add(outcome)
        finally:
            store.save()
        if not store.done:
            raise _nothing_scored([row["error"] for row in store.left_out])
        store.finish()
    return Run(folder, newly_scored=len(store.done) - earlier)


def _prepare(detector: Detector | str, workers: int | None, scheduler: str | None) -> Detector:
    if workers is not None and scheduler is not None:
        raise ValueError("Give workers or a scheduler, not both: a cluster has its own workers.")
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}. Leave it out to use every core.")
    if isinstance(detector, str):
        return get(detector)
    if not isinstance(detector, Detector):
        raise ValueError(
            f"{detector!r} is no detector. Wrap a function as from_function(function, rate=..., window=...)."
        )
    return detector


def _nothing_scored(errors: Sequence[str]) -> ValueError:
    if len(errors) == 1:
        return ValueError(errors[0])
    return ValueError(f"None of the {len(errors):,} recordings could be scored. The first: {errors[0]}")
