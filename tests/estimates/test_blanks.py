"""Unfinished sheets: the honest ones are estimated, and those whose blanks follow the sound are refused."""

import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity.review.answering import check_blanks
from calldensity.review.clips import listening_order

SEEDS = range(6)


def refused(review, sheet):
    answered, count = review.with_labels(sheet), 0
    for species in review.species:
        try:
            check_blanks(answered, species)
        except ValueError:
            count += 1
    return count


@pytest.fixture(scope="module", params=[(0.3, 0.1, 0.02), (0.99, 0.98, 0.99), (0.002, 0, 0)], ids=str)
def drawn(request, make_study):
    study = make_study(request.param)
    reviews = [cd.draw(study.scores, 150, by="site", rng=seed) for seed in SEEDS]
    return [(review, study.fill(review.sheet())) for review in reviews]


HONEST = {
    "from the top": lambda sheet: sheet[:60],
    "the first three": lambda sheet: sheet[:3],
    "from both ends": lambda sheet: pd.concat([sheet[:30], sheet[-20:]]),
    "shared in blocks": lambda sheet: pd.concat([sheet[:20], sheet[50:65], sheet[100:130]]),
    "two slips": lambda sheet: sheet[:70].drop([11, 40]),
    "sorted by file": lambda sheet: sheet.sort_values(["file", "start"])[:70],
    "sorted by id": lambda sheet: sheet.sort_values("clip")[:70],
    "ten a site": lambda sheet: sheet.groupby(sheet["file"].str[:2]).head(10),
    "a disk missing": lambda sheet: sheet[:90].query("not file.str.startswith('s2')"),
}


@pytest.mark.parametrize("way", HONEST)
def test_an_honest_unfinished_sheet_is_never_refused(drawn, way):
    assert sum(refused(review, HONEST[way](sheet)) for review, sheet in drawn) == 0


def calls_and(sheet, noes):
    return pd.concat([sheet[sheet["label"] == "yes"], noes(sheet[sheet["label"] == "no"])])


CHOSEN = {
    "calls and one no": lambda sheet: calls_and(sheet, lambda no: no[:1]),
    "calls and a few noes": lambda sheet: calls_and(sheet, lambda no: no[::15]),
    "tired after forty": lambda sheet: calls_and(sheet, lambda no: no.loc[:40]),
    "only the noes": lambda sheet: sheet[sheet["label"] == "no"],
}


@pytest.mark.parametrize("way", CHOSEN)
def test_blanks_that_follow_the_sound_are_refused(study, way):
    for seed in SEEDS:
        review = cd.draw(study.scores, 200, by="site", rng=seed)
        assert refused(review, CHOSEN[way](study.fill(review.sheet())))


def test_marking_only_calls_is_seen_even_if_the_scores_say_nothing(make_study):
    study = make_study((0.2, 0.2), gap=0)
    review = cd.draw(study.scores, 200, rng=0)
    with pytest.raises(ValueError, match="only calls were marked"):
        cd.estimate(review.with_labels(CHOSEN["calls and one no"](study.fill(review.sheet()))))


@pytest.fixture(scope="module")
def community(make_study):
    """Species that share the windows of a few short recordings, so that many are asked about twice."""
    studies = {f"bird {k}": make_study((0.25,), size=120, seed=k) for k in range(12)}
    scores = cd.read_scores(pd.concat(study.table.assign(species=name) for name, study in studies.items()))
    review = cd.draw(scores, 16, species="all", rng=0)
    sheet = pd.concat(studies[name].fill(rows) for name, rows in review.sheet().groupby("species"))
    return review, sheet.sort_index()


def test_stopping_anywhere_on_the_page_is_honest(community):
    review, sheet = community
    in_turn = sheet.assign(label="yes").take(listening_order(review.drawn))
    assert [refused(review, in_turn[:stop]) for stop in range(10, len(sheet), 20)] == [0] * 10
    assert in_turn[: len(sheet) // 2]["species"].nunique() == 12
    windows = pd.factorize(in_turn["file"] + in_turn["start"].astype(str))[0]
    assert (np.diff(windows) >= 0).all()


def test_a_habit_is_seen_across_species_with_few_clips_each(community):
    review, sheet = community
    assert refused(review, sheet[sheet["label"] == "yes"]) == 12
