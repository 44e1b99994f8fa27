"""Checks on the options that several verbs share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calldensity.advice import call, option
from calldensity.choices import Names, as_names, check_type
from calldensity.review.census import split_counts
from calldensity.review.origin import Origin, recordings_folder
from calldensity.review.state import ReviewState
from calldensity.scores import Scores, folded, reopen

_MOST_SPECIES_UNASKED = 10


def species_to_draw(scores: Scores, species: Names) -> list[str]:
    """The species asked for, once each is known to have its recording effort."""
    check_type(scores, Scores, "Scores", "call read_scores on it first")
    names = as_names(species)
    if not names and len(scores.species) > _MOST_SPECIES_UNASKED:
        raise ValueError(
            f"These scores hold {len(scores.species)} species, and each needs its own clips. "
            f"Name them, as in {option(species=scores.species[0])}, or pass {option(species='all')}."
        )
    wanted = scores.species if names in ((), ("all",)) else map(scores.resolve_species, names)
    chosen = sorted(set(wanted))
    for name in chosen:
        scores.require_effort(name)
    return chosen


def species_in(review: ReviewState, species: Names) -> list[str]:
    check_type(review, ReviewState, "a Review", "see draw and load_review")
    return choose_species(review.species, species)


def choose_species(held: Sequence[str], species: Names) -> list[str]:
    """Those of the held species that are asked for, however they are spelled, or all of them."""
    names = as_names(species)
    if names in ((), ("all",)):
        return list(held)
    spelled = set(map(folded, held))
    for name in names:
        if folded(name) not in spelled:
            raise ValueError(f"There is no {name!r} here, only {list(held)}.")
    return [name for name in held if folded(name) in map(folded, names)]


def scores_of(review: ReviewState, scores: Scores | None = None) -> Scores:
    """The scores that a review was drawn from, found again if need be, and proved unchanged."""
    if review.scores is not None and (scores is None or scores is review.scores):
        return review.scores
    scores = find_scores(review) if scores is None else scores
    for species, census in review.censuses.items():
        if species not in scores.species or scores.fingerprint(species) != census.fingerprint:
            raise ValueError(
                f"The scores of {species!r} have changed since this review was drawn: other windows, scores "
                "or recordings. Its labels still give estimates for the scores as they were. To draw more, "
                "restore those scores. To go on with the new ones and keep the answers, use "
                f"{call('adopt_labels', 'new_scores', 'review')}."
            )
        windows, listed = split_counts(scores.count(species, census.edges))
        if not np.array_equal(windows, census.windows) or (listed - census.listed).count_nonzero():
            raise ValueError(
                "These scores have changed since this review was drawn: their times or covariates split "
                "the recordings differently. Read them with the same options as before, or go on with these "
                f"and keep the answers: {call('adopt_labels', 'new_scores', 'review')}."
            )
    return scores


def find_scores(review: ReviewState, path: Path | None = None) -> Scores:
    """Read a review's scores with their first options, from where they were or from a new path."""
    if review.origin.recipe is None:
        raise ValueError(
            "This review's scores came from memory, not a file, or their features did. "
            f"Read them as before, and pass {option('scores')}."
        )
    recipe = review.origin.recipe

    def moved(old: Path) -> Path:
        # The recordings and other tables usually travel with the scores.
        known = review.origin.now(old)
        if path is not None and not known.exists():
            known = Origin(recipe, None, recipe["paths"]["source"], path.absolute()).now(old)
        is_audio = review.origin.audio is not None and old == Path(review.origin.audio)
        return recordings_folder(review) if is_audio and not known.exists() else known

    try:
        return reopen(recipe, moved, path=path)
    except OSError as error:
        raise ValueError(
            f"This review's scores, or a table read with them, are no longer where they were ({error}). "
            f"Give them in their new place with {option('scores')}, "
            "with the recordings placed beside them as before."
        ) from error
