"""Active learning: clips from the scores at which a classifier is wrong about half of the time."""

import numpy as np
import pandas as pd

from calldensity.arrays import Ints, Seed
from calldensity.estimates.estimating import QUICK, estimate
from calldensity.estimates.fits import Calibration, add_up
from calldensity.review.clips import check_budget, clip_table
from calldensity.review.evidence import Evidence
from calldensity.review.options import Names, as_names, scores_of, species_in
from calldensity.review.review import Review
from calldensity.review.state import Round
from calldensity.scores import Groups, Scores
from calldensity.stats.allocation import borderline_range
from calldensity.stats.bins import cells_under
from calldensity.stats.strata import equal_shares, sample_strata


def draw_borderline(
    review: Review,
    n: int = 100,
    *,
    species: Names = None,
    by: Names = None,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Review:
    """The review with n clips to train on, from each group's score range where about half are calls.

    This is a round of Allen et al.'s active learning. The ranges come from the review's answered random
    clips. Once the new clips are answered, `detectors.train` takes the yeses as calls and the noes as hard
    negatives. The default methods learn from them, but they never count as a random sample.

    Parameters
    ----------
    review
        From `draw` or `load_review`.
    n
        Clips for each species, shared equally among the groups. A group whose scores never reach an even
        chance gives those that come closest, usually its highest.
    species
        Only some of the review's species.
    by
        The groups, such as "site"; `[]` for the whole study. By default, as first drawn.
    scores
        The scores, if they cannot be found again where the review last saw them.
    rng
        A seed, to make the result repeatable.

    Returns
    -------
    Review
        A new one, with the old clips and answers too.
    """
    names, generator = species_in(review, species), np.random.default_rng(rng)
    by = review.by if by is None else as_names(by)
    check_budget(n, len(names))
    scores, groups = scores_of(review, scores), review.groups(by)
    fit = estimate(review, by=by, species=names, draws=QUICK, rng=generator)
    picked = [
        _pick(Evidence.of(review, name), fit.calibration(name, "Picking"), groups, n, scores, generator)
        for name in names
    ]
    return review.with_round(Round("borderline", by, {}), picked, scores)


def _pick(
    sample: Evidence,
    calibration: Calibration,
    groups: Groups,
    n: int,
    scores: Scores,
    rng: np.random.Generator,
) -> pd.DataFrame:
    census, review = sample.census, sample.review
    windows, used = census.by_group(groups), sample.count(groups, np.ones(len(sample.block), bool))
    calls = add_up((calibration.probability * calibration.windows).T, calibration.part_of).T
    chance = calls / add_up(calibration.windows.T, calibration.part_of).T.clip(min=1)
    chance = chance[:, cells_under(census.curve_edges, calibration.edges)]
    room = census.merge(windows - used, census.curve_edges).astype(np.int64)
    room[:, 0] = 0  # an unlisted window is no candidate
    if not room.any():
        raise ValueError(f"Every listed window of {sample.species!r} has been drawn already.")
    order = rng.permutation(len(room))  # so that the odd clips go to any group
    take = np.empty(len(room), np.int64)
    take[order] = equal_shares(room.sum(axis=1)[order], n)
    ranges = np.array([borderline_range(*group) for group in zip(chance, room, take.tolist(), strict=True)])
    inside = ranges[:, census.bin_of_cell(census.curve_edges)]

    # Drawing extra, one for each earlier clip, leaves enough once repeats are thrown out.
    spare: Ints = np.where(take > 0, (used * inside).sum(axis=1), 0)
    stratum = np.repeat(np.arange(len(room)), census.cells)
    part, rank = sample_strata((windows * inside).ravel(), stratum, take + spare, rng)
    group, cell = np.divmod(part, census.cells)
    block, rank = census.find_blocks(groups, group, cell, rank)
    found = scores.locate(sample.species, census.edges, block, cell, rank)
    clips = clip_table(sample.species, block, found, round=len(review.rounds) + 1, random=False)
    new = rng.permutation(np.flatnonzero(~clips["clip"].isin(review.drawn["clip"])))
    place = pd.Series(group[new]).groupby(group[new]).cumcount().to_numpy()
    return clips.take(new[place < take[group[new]]])
