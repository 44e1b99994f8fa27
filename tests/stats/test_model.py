"""The model's density, effects and draws, each against a slower and plainer way to the same answer."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import calldensity as cd
from calldensity.review.modelling import Modelled
from calldensity.stats.model import effects, sampling
from calldensity.stats.model.density import (
    ACTIVITY,
    BOUTS,
    CHORUS,
    NODE_SHARES,
    NODE_STEP,
    Constants,
    Density,
)
from calldensity.stats.model.predicting import OpenRows, states

CONSTANTS = Constants(80.0)


@pytest.fixture(scope="module")
def review(make_spring):
    spring = make_spring(sites=4)
    review = cd.draw(spring.scores, budget=150, by="site", rng=0)
    sheet = spring.answer(review).clips()[["clip", "label"]]
    return review.with_labels(sheet.assign(label=sheet["label"].mask(sheet.index % 9 == 0, "unsure")))


def values_for(piece, draws=1):
    shape = len(piece.counts), len(piece.parts), draws
    return np.random.default_rng(0).normal(0, 0.4, shape).astype(np.float32)


@pytest.mark.parametrize("context", [True, False])
def test_the_gradient_is_that_of_the_density(review, context):
    (piece,) = Modelled.of(review, [], context=context).survey.species[1].pieces
    values = values_for(piece)
    values[0, ACTIVITY] += 4  # where blocks are crowded
    gradient = Density(piece, values, CONSTANTS).gradient()
    for part in range(len(piece.parts)):
        step = 0.02 * np.eye(len(piece.parts), dtype=np.float32)[:, [part]]
        up, down = (Density(piece, values + sign * step, CONSTANTS).log for sign in (1, -1))
        np.testing.assert_allclose(gradient[:, part], (up - down) / 0.04, rtol=0.02, atol=0.02)


def test_a_block_s_states_are_those_that_listing_every_call_gives(review):
    (piece,) = Modelled.of(review, [], context=True).survey.species[2].pieces
    density, checked = Density(piece, values_for(piece), CONSTANTS), 0
    log_odds = (piece.heard_design @ density.flat)[:, 0]
    for unit in piece.taught:
        rows = np.flatnonzero(piece.heard.unit == unit)
        if len(rows := rows.repeat(piece.heard.windows[rows])) > 10:
            continue
        group, grade = piece.units.group[unit], piece.units.grade[unit]
        calls = np.array(list(itertools.product([0, 1], repeat=len(rows))))
        said, weights = np.exp(calls @ piece.heard.odds[rows, 0]), np.zeros(3)
        active = density.activity[group, 0, 0]
        for node, share in enumerate(NODE_SHARES.ravel()):
            chance = special.expit(
                1
                + (log_odds[rows] - 1) * density.sharpness[group, 0, 0]
                + np.log(-np.log1p(-active) / active)
                + (node - 1) * NODE_STEP * np.exp(density.values[group, BOUTS, 0])
            )
            weights[node] = share * np.where(calls, chance, 1 - chance).prod(axis=1) @ said
        weights *= density.active[group, grade] * np.exp(
            density.values[group, CHORUS] * piece.units.chorus[unit]
        )
        expected = weights / (weights.sum() + density.silent[group, grade])
        np.testing.assert_allclose(states(density)[:, unit, 0], expected, atol=2e-3)
        checked += len(rows) > 1
    assert checked >= 3


def test_detections_that_share_a_chance_have_the_one_that_each_would_have(review):
    (piece,) = Modelled.of(review, [], context=True).survey.species[2].pieces
    density, unheard, rows = Density(piece, values_for(piece), CONSTANTS), OpenRows(piece), piece.open
    odds = density.window_odds(piece.design(rows) @ density.flat, rows.unit) * np.exp(rows.odds[:, :1])
    assert len(unheard.group) < len(rows.unit)
    np.testing.assert_allclose(unheard.chances(density)[:, unheard.row], odds / (1 + odds), rtol=1e-4)
    np.testing.assert_allclose(unheard.per_block @ piece.units.blocks, unheard.rows.windows, rtol=1e-4)


def chorus_survey(species):
    """Birds sing in every other recording. The first is seldom detected, and the others often."""
    rng, shape = np.random.default_rng(0), (species, 6 * 20, 20)
    call = (rng.random((*shape[:2], 1)) < 0.8 * (np.arange(shape[1]) % 2)[:, None]) & (
        rng.random(shape) < 0.3
    )
    listed = call & (rng.random((*shape[:2], 1)) < np.where(np.arange(species), 0.7, 0.2)[:, None, None])
    files = pd.DataFrame(
        {"file": [f"{n:03}.wav" for n in range(shape[1])], "site": np.arange(shape[1]) // 20}
    )
    name, file, window = np.nonzero(listed)
    rows = {"species": name.astype(str), "file": files["file"].to_numpy()[file], "start": 3.0 * window}
    scores = cd.read_scores(
        pd.DataFrame(rows).assign(score=rng.uniform(0.1, 1, len(file))),
        recordings=files.assign(duration=60),
        window=3,
        hop=3,
        without_results="silent",
    )
    review = cd.draw(scores, budget=300, by="site", rng=0)
    clips = review.clips()
    yes = call[
        clips["species"].astype(int), clips["file"].str[:3].astype(int), clips["start"].astype(int) // 3
    ]
    return review.with_labels(clips[["clip"]].assign(label=np.where(yes, "yes", "no"))), listed


def test_missed_calls_are_expected_where_other_species_are_detected():
    review, listed = chorus_survey(6)
    posterior = Modelled.of(review, ["site"], context=True).fit(200, np.random.default_rng(0))
    species, unlisted = posterior.survey.species[0], np.flatnonzero(~listed[0].any(axis=1))
    chance = posterior.calls(0).chance[species.row_of(unlisted, 0 * unlisted)]
    assert chance[unlisted % 2 == 1].mean() > 1.5 * chance[unlisted % 2 == 0].mean()


def test_a_pilot_of_some_species_leads_to_the_same_densities(monkeypatch):
    review, _ = chorus_survey(12)
    plain = cd.estimate(review, by="site", rng=0).tidy()
    monkeypatch.setattr(sampling, "_PILOT_SPECIES", 4)
    monkeypatch.setattr(sampling, "_PILOT_PAIRS", 24)
    piloted = cd.estimate(review, by="site", rng=0).tidy()
    moved = (piloted["estimate"] - plain["estimate"]).abs() / (plain["conf_high"] - plain["conf_low"])
    assert 0 < moved.mean() < 0.05


def test_evidence_whose_hollows_were_filled_revises_no_spread(review):
    rng = np.random.default_rng(0)
    [(_, state), *_] = Modelled.of(review, [], context=True).sketch(rng).states
    plain, filled = (replace(state, filled=share).turned(0.5, 72, rng, map) for share in (0, 1))
    assert plain.joint.design.spreads != state.joint.design.spreads == filled.joint.design.spreads
    assert filled.filled >= 0.5


def test_the_effects_are_those_of_one_large_normal(review):
    """Two species at four sites in three weeks, with every tier of effects."""
    survey = Modelled.of(review, ["week"], context=True).survey
    design, rng = survey.design(cd.Priors()), np.random.default_rng(0)
    groups, parts = len(survey.site), len(design.parts)
    roots = rng.normal(0, 0.3, (2, groups, parts, parts))
    evidence = [effects.Message(rng.normal(size=(groups, parts)), root @ root.mT) for root in roots]
    joint = effects.Joint(design, evidence, [{}, {}], map)

    matrix = design.matrix.toarray()
    own = matrix * design.tier("species") ** 2 @ matrix.T
    own += np.kron(survey.site[:, None] == survey.site, np.diag(design.tier("place") ** 2))
    own += np.kron(np.eye(groups), np.diag(design.tier("group") ** 2))
    prior = np.kron(np.ones((2, 2)), matrix * design.tier("survey") ** 2 @ matrix.T) + np.kron(np.eye(2), own)
    precision = np.zeros_like(prior)
    for number, block in enumerate(np.concatenate([own.precision for own in evidence])):
        precision[number * parts : (number + 1) * parts, number * parts : (number + 1) * parts] = block
    covariance = np.linalg.solve(np.eye(len(prior)) + prior @ precision, prior)
    mean = np.tile(matrix @ design.means, 2)
    mean += covariance @ (np.concatenate([own.shift.ravel() for own in evidence]) - precision @ mean)

    found = [branch.marginals(joint.survey)[0] for branch in joint.branches]
    np.testing.assert_allclose(np.concatenate([own.mean.ravel() for own in found]), mean, atol=1e-7)
    np.testing.assert_allclose(found[1].covariance[-1], covariance[-parts:, -parts:], atol=1e-7)


def test_a_site_with_many_days_comes_to_rest(make_spring):
    spring = make_spring(sites=4, weeks=25, occupancy=(0.5,))
    fit = cd.estimate(
        spring.answer(cd.draw(spring.scores, 150, by="site", rng=0)), by=["site", "date"], rng=0
    )
    calling, probability = spring.density("file") > 0, fit.presence()["probability"]
    assert fit.checks()["r_hat"].item() < 1.05
    assert probability[calling].mean() > 0.85
    assert probability[~calling].mean() < 0.12


def test_bouts_of_detections_are_not_taken_for_noise_while_lone_faint_ones_pass_for_calls():
    """Nothing is heard yet. Most recordings with a detection have just one, by chance."""
    rng = np.random.default_rng(0)
    shape = 6000, 100
    bout = (rng.random((6000, 1)) < 0.001) & (rng.random(shape) < 0.2)
    score = special.expit(np.where(bout, rng.normal(-0.5, 1, shape), rng.standard_t(6, shape) * 0.9 - 7))
    file, window = np.nonzero(score > 0.1)
    names = np.array([f"s{number % 12}/{number}.wav" for number in range(6000)])
    scores = cd.read_scores(
        pd.DataFrame({"file": names[file], "start": 3.0 * window, "score": score[file, window]}),
        recordings=pd.DataFrame({"file": names, "duration": 300, "site": [n.split("/")[0] for n in names]}),
        window=3,
        hop=3,
        without_results="silent",
    )
    clips = cd.draw(scores, budget=30, by="site", rng=0).clips()
    heard = {name.split("/")[0] for name in set(clips["file"]) & set(names[bout.any(axis=1)])}
    assert heard == {name.split("/")[0] for name in names[bout.any(axis=1)]}


def test_an_unheard_site_s_many_high_scores_are_not_all_taken_for_noise():
    """It has three times the calls of the heard one, and a little more noise."""
    rng, site = np.random.default_rng(0), np.arange(40_000) // 20_000
    call = rng.random(len(site)) < np.array([0.1, 0.3])[site]
    table = pd.DataFrame(
        {"file": np.arange(len(site)).astype(str), "score": rng.normal(1.8 * call + 0.3 * site)}
    ).assign(start=0)
    recordings = table[["file"]].assign(duration=3, site=site)
    scores = cd.read_scores(
        table[table["score"] > 1.88], recordings=recordings, window=3, hop=3, without_results="silent"
    )
    review = cd.draw(scores, 300, by="site", rng=0)
    sheet = review.sheet().assign(label=lambda sheet: call[sheet["file"].astype(int)])
    heard = review.with_labels(sheet[site[sheet["file"].astype(int)] == 0])
    unheard = cd.estimate(heard, by="site", rng=0).tidy().iloc[1]
    assert 0.12 < unheard["estimate"] < 0.5
    assert 0 < unheard["conf_low"] < 0.3 < unheard["conf_high"]


def test_a_lone_group_s_own_ranks_do_not_move_its_estimate():
    scores = cd.read_scores(pd.DataFrame({"score": np.random.default_rng(0).normal(size=20_000)}))
    review = cd.draw(scores, 100, rng=0)
    review = review.with_labels(review.sheet().assign(label=["yes"] * 3 + ["no"] * 97))
    trusting, doubting = (
        cd.estimate(review, priors=cd.Priors(dispersion=dispersion), rng=0) for dispersion in (1000, 1)
    )
    assert trusting.tidy().equals(doubting.tidy())
    assert set(trusting.fit_check()["check"]) == {"random clips"}


def test_priors_are_changed_by_name_and_refuse_nonsense():
    changed = cd.Priors().change(missed={"mean": 3})
    assert changed.with_context["missed"].mean == changed.without_context["missed"].mean == 3
    assert "missed changed" in changed.source
    assert cd.Priors(**changed.as_dict()) == changed
    for bad, words in [
        ({"mist": {"mean": 0}}, "no part"),
        ({"missed": 3}, "takes some of"),
        ({"missed": {"survey": -1}}, "over 0"),
    ]:
        with pytest.raises(ValueError, match=words):
            cd.Priors().change(**bad)
    with pytest.raises(ValueError, match="positive"):
        replace(changed, doubt=0)


def learned_from_too_active(spring):
    calls = spring.truth[spring.truth["call"]]
    annotations = cd.simulations.read_annotations(
        calls[["file", "start", "species"]].assign(end=calls["start"] + 3)
    )
    start = cd.Priors().change(activity={"mean": 3})
    return start, cd.learn_priors([(spring.scores, annotations)], weights=[6], start=start, rng=0)


def test_learned_priors_move_towards_the_survey(make_spring):
    """Its calls fill a quarter of an active recording of 40 windows, and it has few such recordings."""
    spring = make_spring(sites=10, active=0.15, occupancy=(1, 1, 1))
    start, learned = learned_from_too_active(spring)
    assert learned.with_context["activity"].mean < 1.5
    assert learned.with_context["presence"].mean > start.with_context["presence"].mean
    assert "1 annotated survey" in learned.source


def test_priors_are_learned_from_one_species_at_one_site(make_spring):
    spring = make_spring(sites=1, weeks=12, active=0.15, occupancy=(1,), seed=1)
    _, learned = learned_from_too_active(spring)
    assert learned.with_context["activity"].mean < 2
