"""One look for the progress of long work."""

from typing import Never

from tqdm import tqdm

_PATIENCE = 10  # seconds


def progress_bar(job: str, steps: int) -> "tqdm[Never]":
    """A bar that appears only if the job takes a while, and goes when it is done."""
    return tqdm(
        desc=job,
        total=steps,
        delay=_PATIENCE,
        mininterval=2,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}",
    )
