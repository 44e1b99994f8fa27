"""A calibrated probability for every window."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from calldensity.estimates.result import Estimate
from calldensity.review.census import Census
from calldensity.review.options import scores_of
from calldensity.review.surroundings import Detections
from calldensity.scores import Scores
from calldensity.stats.bins import cell_of
from calldensity.stats.strata import unrank

MAX_WINDOWS_IN_MEMORY = 20_000_000
_CHUNK = 1_000_000


def probabilities(estimate: Estimate, *, scores: Scores | None = None) -> pd.DataFrame:
    """Every window with the probability that it holds a call, unlisted windows (score NaN) included.

    Windows of one score cell and group share a probability, or on one budget those of like context.
    Those heard as yes have 1, and as no 0.
    For more than 20 million windows, use `probability_chunks` or `calldensity probabilities`.

    Parameters
    ----------
    estimate
        With the default method. Estimate by site to let the calibration differ between sites.
    scores
        The scores, if they cannot be found again where the review last saw them.
    """
    if not isinstance(estimate, Estimate):
        raise TypeError(f"This takes an Estimate, not a {type(estimate).__name__}: call estimate first.")
    windows = sum(tally.windows.sum() for tally in estimate.tallies.values())
    if windows > MAX_WINDOWS_IN_MEMORY:
        raise ValueError(
            f"{windows:,} windows are more than the {MAX_WINDOWS_IN_MEMORY:,} that one table can hold. "
            "Loop over probability_chunks(estimate), or write a file with `calldensity probabilities`."
        )
    table = pd.concat(probability_chunks(estimate, scores=scores))
    return table.sort_values(["species", "file", "start"], ignore_index=True)


def probability_chunks(estimate: Estimate, *, scores: Scores | None = None) -> Iterator[pd.DataFrame]:
    """The rows of `probabilities`, a part at a time and in no set order."""
    calibrations = {name: estimate.calibration(name, "Calibrating windows") for name in estimate.fits}
    review = estimate.review
    assert review is not None
    scores, clips = scores_of(review, scores), review.clips()
    detections = None
    if estimate.question.method == "community" and review.surroundings is not None:
        detections = Detections(scores, review.species)
        if not np.array_equal(detections.by_block, review.surroundings.detections):
            raise ValueError(
                "The scores of other species have changed since this review was drawn, and with them each "
                "window's context. Restore them, or draw a further round and estimate again."
            )
    for species, calibration in calibrations.items():
        heard = clips[(clips["species"] == species) & clips["label"].isin(["yes", "no"])]
        known = pd.MultiIndex.from_frame(heard[["block", "start"]])
        is_yes = (heard["label"] == "yes").to_numpy()
        for rows in _windows(scores, species, review.censuses[species]):
            group, score = calibration.groups.codes[rows["block"].to_numpy()], rows["score"].to_numpy()
            chance = calibration.probability[group, cell_of(score, calibration.edges)]
            if detections is not None and calibration.by_kind is not None:
                kind = detections.kind(species, detections.positions(rows), score)
                chance = calibration.by_kind(rows["block"].to_numpy(), kind)
            answer = known.get_indexer(pd.MultiIndex.from_frame(rows[["block", "start"]]))
            chance[answer >= 0] = is_yes[answer[answer >= 0]]
            table = rows[["file", "start", "end", "score"]].astype({"file": str}).assign(probability=chance)
            table.insert(0, "species", species)
            yield table


def _windows(scores: Scores, species: str, census: Census) -> Iterator[pd.DataFrame]:
    yield from scores.rows(species)
    unlisted = census.unlisted
    for first in range(0, total := int(unlisted.sum()), _CHUNK):
        block, rank = unrank(unlisted, np.arange(first, min(first + _CHUNK, total)))
        yield scores.locate(species, census.edges, block, np.zeros_like(block), rank).assign(block=block)
