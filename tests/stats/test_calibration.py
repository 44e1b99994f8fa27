"""Calls drawn from the model's own prior rank uniformly among the draws that the public calls give.

The scores are kept, since the model ranks them itself. The parts' values are drawn given those scores by
elliptical slice sampling, which shares nothing with the estimate's sampler, and the calls window by window.
Run this file with a number of trials for the manual's figures.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import special, stats

import calldensity as cd
from calldensity.review import modelling
from calldensity.review.drawing import undrawn
from calldensity.stats.model import terms
from calldensity.stats.model.density import BOUTS, NODE_SHARES, NODE_STEP, Constants, Density

PRIORS = cd.Priors(doubt=0.01)


def values_given_scores(survey, chains, rng, sweeps=400):
    design, (piece,) = survey.design(PRIORS), survey.species[0].pieces
    shape, constants = (len(survey.site), len(design.parts), chains), Constants(PRIORS.dispersion)
    mean = (design.matrix @ design.means).reshape(*shape[:2], 1)

    def from_prior():
        shared = design.tier("survey")[:, None] * rng.normal(size=(len(design.means), chains))
        return (design.matrix @ shared).reshape(shape) + design.tier("group")[:, None] * rng.normal(
            size=shape
        )

    def density(offset):
        return Density(piece, (mean + offset).astype(np.float32), constants)

    state = from_prior()
    for _ in range(sweeps):
        other, level = from_prior(), density(state).log.sum(axis=0) - rng.exponential(size=chains)
        high = rng.uniform(0, 2 * np.pi, chains)
        angle, low, moving = high, high - 2 * np.pi, np.ones(chains, bool)
        while moving.any():
            tried = state * np.cos(angle) + other * np.sin(angle)
            taken = moving & (density(tried).log.sum(axis=0) >= level)
            state, moving = np.where(taken, tried, state), moving & ~taken
            low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
            angle = rng.uniform(low, high)
    return density(state)


def worlds(spring, count, rng):
    """Each window's call, in as many worlds."""
    review = undrawn(spring.scores, spring.scores.species).surrounded(spring.scores)
    survey = modelling.Modelled.of(review, [], context=True).survey
    species, density = survey.species[0], values_given_scores(survey, count, rng)
    detections, windows = review.detections(spring.scores), spring.truth
    position = detections.positions(windows)
    block = detections.effort.block_of(*spring.scores.number(windows["file"], windows["start"]))
    kind = detections.kind(
        spring.NAMES[0], position, windows["score"].where(windows["score"] >= 0.1).to_numpy()
    )
    rows = terms.Rows(species.unit[block], kind, None, None)
    log_odds = density.piece.design(rows) @ density.flat
    for world in range(count):
        present, call = rng.random(len(survey.site)) < density.present[:, world], np.zeros(len(block), bool)
        for number, unit in enumerate(species.unit):
            own, cell = block == number, (species.units.group[unit], species.units.grade[unit], world)
            if present[cell[0]] and rng.random() < density.active[cell]:
                busy = (
                    (rng.choice(3, p=NODE_SHARES.ravel()) - 1)
                    * NODE_STEP
                    * np.exp(density.values[cell[0], BOUTS, world])
                )
                chance = special.expit(
                    1 + (log_odds[own, world] - 1) * density.sharpness[cell[0], 0, world] + busy
                )
                call[own] = rng.random(own.sum()) < chance
        yield call


def ranks(spring, trials):
    """(trials, sites + 1): where each site's density, and the study's, lies among the draws."""
    rng, found = np.random.default_rng(0), []
    for call in worlds(spring, trials, rng):
        spring.truth["call"] = call
        review = spring.answer(cd.draw(spring.scores, budget=20, by="site", rng=rng))
        review = spring.answer(cd.draw_more(review, budget=20, rng=rng))
        draws = cd.estimate(review, by="site", priors=PRIORS, draws=300, rng=rng).fits[spring.NAMES[0]].draws
        draws, truth = (
            np.round(np.column_stack([d, d.mean(axis=1)]), 9) for d in (draws, spring.density("site")[None])
        )
        found.append((draws < truth).mean(axis=0) + rng.random(truth.size) * (draws == truth).mean(axis=0))
    return np.array(found)


def uniformity(found):
    """The sites of one trial err together, so each trial gives one."""
    return stats.kstest(
        found[np.arange(len(found)), np.arange(len(found)) % found.shape[1]], "uniform"
    ).pvalue


def test_the_ranks_are_uniform(make_spring):
    found = ranks(make_spring(sites=4, occupancy=(0.75,)), 40)
    assert uniformity(found) > 0.01
    assert 0.8 < ((found > 0.05) & (found < 0.95)).mean() < 0.98


def test_a_model_that_learns_nothing_from_noes_fails(make_spring, monkeypatch):
    usual = modelling._answers

    def without_noes(*arguments):
        return [own._replace(worth=own.worth * (own.odds[:, 0] > 0)) for own in usual(*arguments)]

    monkeypatch.setattr(modelling, "_answers", without_noes)
    assert uniformity(ranks(make_spring(sites=4, occupancy=(0.75,)), 25)) < 0.01


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from conftest import Spring

    found = ranks(Spring(sites=4, occupancy=(0.75,)), int(sys.argv[1]))
    sys.stdout.write(f"share in each tenth: {np.histogram(found, 10, (0, 1))[0] / found.size}\n")
    sys.stdout.write(f"covered {((found > 0.05) & (found < 0.95)).mean():.3f}, p = {uniformity(found):.2f}\n")
