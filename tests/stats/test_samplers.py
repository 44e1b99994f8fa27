"""Do the samplers sample their models?

Parameters are drawn from the prior, written out here afresh, and answers from the parameters. A draw from
the posterior is then interchangeable with the true parameters, so any statistic has the same mean for both.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

from calldensity.stats import cells, hamiltonian
from calldensity.stats.community import Counted, Outcome, Species, SurveyLayout, posterior, prior
from calldensity.stats.context import CONTEXTS
from calldensity.stats.curve import fit, groups, path
from calldensity.stats.curve.prior import DEFAULT
from calldensity.stats.listeners import VERSIONS, Weighed

LIMIT = 4  # standard errors


def discrepancy(true, drawn):
    """The largest gap between the means of paired statistics, in standard errors."""
    gap = np.array(true) - np.array(drawn)
    return np.abs(gap.mean(axis=1) / (stats.sem(gap, axis=1) + 1e-9)).max()


def prior_curves(windows, belief, draws, rng):
    """(cells, draws) log-odds, by walking up the rank scale."""

    def choose(weights):
        return rng.choice(len(weights), draws, p=np.divide(weights, np.sum(weights)))

    levels, slopes, later = path.GRID[::3], np.array(belief.slopes), belief.later_slope
    p, ranks = special.expit(levels), np.arange(-1.8, 8, 0.2)
    audible = p**2 / (p**2 + belief.negligible**2)
    lowest = p**belief.lean * np.sqrt((1 + p / belief.common) * (1 - p))
    level = choose(lowest * (audible + belief.negligible_weight * (1 - audible)))
    late = rng.random(draws) < belief.no_floor
    onset = late * (1 + choose(stats.norm.pdf(ranks[1:], *belief.onset)))
    slope, walked = choose(belief.first_slope), []
    for node in range(len(ranks)):
        starts = late & (onset == node)
        slope, level = np.where(starts, (choose(later), choose(audible * (1 - p))), (slope, level))
        walked.append(np.where(onset <= node, levels[level], levels[0]))
        event = choose([belief.bends, belief.drifts / 2, belief.drifts / 2, 5 - belief.bends - belief.drifts])
        slope = np.choose(event, [choose(later), slope - 1, slope + 1, slope]).clip(0, len(slopes) - 1)
        slope[(p[level] > 0.5) & (p[level] < 0.95) & (rng.random(draws) < belief.ceilings / 5)] = 3
        level = np.floor(level + slopes[slope] / 1.5 + rng.random(draws)).astype(int).clip(0, len(p) - 1)
    curve = np.array(walked)[np.rint((cells.positions(windows) + 1.8) / 0.2).astype(int)]
    logit = curve + belief.cell_spread * rng.standard_t(4, curve.shape)
    return logit.clip(path.GRID[0], path.GRID[-1])


NARROW_CELLS = np.array([0, 80, 80, 150, 190, 190, 150, 90, 45, 17, 6, 2])


@pytest.mark.parametrize("change", [{}, {"no_floor": 0.01}, {"ceilings": 0}])
def test_curve_draws_match_prior_draws_weighted_by_the_likelihood(change):
    rng, yes = np.random.default_rng(0), np.array([0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0])[:, None]
    heard = np.array([0, 2, 2, 4, 4, 4, 4, 2, 2, 1, 0, 0])[:, None]

    def log_likelihood(logit):
        return stats.binom.logpmf(yes, heard, special.expit(logit))

    def statistics(logit):
        return np.vstack([special.expit(logit[1:]), logit[1] < -12])

    walked = prior_curves(NARROW_CELLS, DEFAULT, 150_000, rng)
    weighted = statistics(walked) @ special.softmax(log_likelihood(walked).sum(axis=0))
    table, source = log_likelihood(path.GRID)[:, None], np.zeros(20_000, int)
    drawn = statistics(path.draw_curves(table, NARROW_CELLS, source, replace(DEFAULT, **change), rng))
    assert np.allclose(drawn.mean(axis=1), weighted, rtol=0.03, atol=0.01) == (not change)


def test_weighted_draws_under_silence_agree_with_the_chains():
    windows = 100 * np.array([NARROW_CELLS, NARROW_CELLS, 3 * NARROW_CELLS])
    no, none = np.outer([1, 4, 12], NARROW_CELLS > 0), 0 * windows
    evidence = cells.CellCounts(windows, none, no, none, none, none, none + 0.0, np.arange(3)[:, None])
    belief, labels = replace(DEFAULT.after(200, 0, any_yes=False), misfit=0), path.sure_labels(evidence)
    rng = np.random.default_rng(0)
    weighted = fit._under_silence(evidence, labels, 40_000, belief, rng)
    chances = np.vstack([weighted.chance(group)[1:] for group in range(3)])

    shared, terms, information = fit._departures(evidence, labels, belief)
    sampler = groups.Sampler(
        labels.repeated(200), windows.sum(0), shared, terms, [], information, belief, rng
    )
    logits = []
    for _ in range(30):
        sampler.move_groups()
        sampler.move_curve()
        logits.append(sampler.logit.copy())

    def statistics(chance):
        return np.sqrt(chance.reshape(3, 11, -1).mean(axis=1))

    chained = statistics(special.expit(np.hstack(logits[10:]))).mean(axis=1)
    np.testing.assert_allclose(np.average(statistics(chances), 1, weighted.weight), chained, rtol=0.06)


def curve_discrepancy(keep=slice(None), studies=300, sites=5, clips=25):
    rng, belief = np.random.default_rng(0), replace(DEFAULT, lean=0.5, no_floor=0.3, most_occupied=1)
    windows = np.array([0, 500, 300, 150, 40, 10])
    site, cell = np.repeat(np.arange(sites), 5), np.tile(np.arange(1, 6), sites)
    tilt = groups.tilt_shape(windows, np.ones(6))
    terms = groups.departures([np.arange(sites)], windows, tilt, belief)
    band, band_shape = terms[2].band[cell], terms[2].shape[cell, None]
    pattern = rng.normal(size=(sites, 6))

    def effects(spread, *shape):
        scale = spread * (1 + 4 / sites**2) * np.exp(rng.normal(0, 0.4, studies))
        return scale, scale * rng.standard_t(4, (*shape, studies))

    (scale, level), (_, tilts) = effects(belief.level_spread, sites), effects(belief.tilt_spread, sites)
    weight = rng.normal(0.3, 0.5, studies)
    logit = prior_curves(windows, belief, studies, rng)[cell]
    logit += level[site] + tilts[site] * tilt[cell, None] + weight * pattern[site, cell, None]
    logit += effects(belief.band_spread, sites, band.max() + 1)[1][site, band] * band_shape
    present = rng.random((sites, studies)) < rng.beta(2, 1, studies)
    yes = rng.binomial(clips, special.expit(logit) * present[site])

    labels = path.Labels(
        site, cell, np.full(len(site), clips), yes, yes.reshape(sites, 5, -1).any(axis=1), yes
    )
    shared = [groups.Shared(pattern, 0.3, 0.5, 0)]
    sampler = groups.Sampler(
        labels, windows, shared, terms[keep], [np.arange(sites)], np.full(len(site), 2.0), belief, rng
    )
    for sweep in range(150):
        sampler.move_groups()
        if sweep % 5 == 0:
            sampler.move_curve()

    def statistics(logit, present, scale, weight):
        agreement = (stats.binom.logpmf(yes, clips, special.expit(logit.clip(-15, 15))) * present[site]).sum(
            axis=0
        )
        table = logit.reshape(sites, 5, -1)
        own = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean(axis=(0, 1))
        spreads = np.log(own.std(axis=(0, 1))), np.log(table.mean(axis=1).std(axis=0))
        return [
            agreement,
            *spreads,
            present.sum(axis=0),
            np.log(scale),
            weight,
            weight**2,
            np.tanh(logit).mean(axis=0),
        ]

    drawn = sampler.logit, sampler.occupancy[0].present, sampler.effects[0].scale, sampler.weights[0]
    return discrepancy(statistics(logit, present, scale, weight), statistics(*drawn))


def test_the_grouped_curve_sampler_samples_its_model():
    assert curve_discrepancy() < LIMIT


def test_the_curve_check_notices_a_dropped_jacobian(monkeypatch):
    right = groups.Effects.log_prior
    monkeypatch.setattr(groups.Effects, "log_prior", lambda e, x, scale: right(e, x, scale) + np.log(scale))
    assert curve_discrepancy(studies=200) > LIMIT


def test_the_curve_check_notices_missing_tilts_and_bands():
    assert curve_discrepancy(keep=slice(1), studies=100) > LIMIT


def small_community(rng, places=4, blocks=3, clips=4):
    """Two species, with clips of two kinds in every block and a detection in every other one."""
    size = places * blocks
    layout = SurveyLayout(
        np.arange(size) // blocks,
        rng.random(size),
        np.arange(places),
        np.zeros(places, int),
        np.array([0, 1.0]),
    )
    lit = np.arange(0, size, 2)
    block = np.repeat(np.concatenate([np.arange(size), lit]), clips)
    kind = np.repeat(np.repeat([0, CONTEXTS], [size, len(lit)]), clips)
    counted = Counted(np.full(size, 10), lit, lit * 0 + CONTEXTS, lit * 0 + clips, block, kind, block * 0)
    return [Species(counted, layout) for _ in range(2)]


def community_truth(community, rng):
    """Each species' log-odds in the three layers, from the prior."""

    def heavy(size):
        normal = rng.normal(size=size)
        return (1 - 2 * prior.TAILS) * normal + prior.TAILS * normal**3

    by_layer = np.exp(rng.normal(0, prior.SCALE_DOUBT, 3))
    by_departure = np.exp(rng.normal(0, prior.SCALE_DOUBT, len(prior.DEPARTURES)))
    beliefs = [np.array(list(layer.values())).T for layer in prior.LAYERS]
    shared, of_sites = [rng.normal(mean, spread) for mean, spread, _ in beliefs], heavy(community[0].places)
    for species in community:
        tables = posterior.features(species)
        own = [scale * b[2] * heavy(len(b[2])) for scale, b in zip(by_layer, beliefs, strict=True)]
        logits = [table @ (a + b) for table, a, b in zip(tables, shared, own, strict=True)]
        units, rows = len(species.place), len(species.unit)
        for departure, scale in zip(prior.DEPARTURES, by_departure, strict=True):
            place = species.place[species.unit] if departure.layer == 2 else species.place
            effect = {
                "site": np.tile(of_sites, 2),
                "place": heavy(species.places)[place],
                "unit": rng.normal(size=units)[species.unit],
                "level": heavy(2)[species.kind // CONTEXTS],
                "row": rng.normal(size=rows),
            }.get(departure.by, 0)
            logits[departure.layer] += (
                departure.spread * scale * effect * posterior.reach(tables[departure.layer], departure)
            )
        yield logits


def community_discrepancy(studies=30):
    rng, true, drawn = np.random.default_rng(0), [], []

    def statistics(logits, yes):
        part, unit, row = (
            np.concatenate(layer).reshape(sum(map(len, layer)), -1) for layer in zip(*logits, strict=True)
        )
        agreement = (np.tanh(row / 2) * (yes[:, None] - 2)).mean(axis=0)
        means = [np.tanh(layer / 3).mean(axis=0) for layer in (part, unit, row)]
        return np.mean(
            [agreement, *means, *(np.log(layer.std(axis=0)) for layer in (part, unit, row))], axis=1
        )

    for _ in range(studies):
        community = small_community(rng)
        truth = list(community_truth(community, rng))
        for species, logits in zip(community, truth, strict=True):
            present, active = (rng.random(len(logit)) < special.expit(logit) for logit in logits[:2])
            chance = special.expit(logits[2]) * (active & present[species.part])[species.unit]
            species.outcome = np.where(rng.random(len(species.clip_row)) < chance[species.clip_row], 0, 1)
        model = posterior.Posterior(community)
        density = partial(model, reading=posterior.MIDDLE)
        mode = hamiltonian.find_mode(density, np.zeros(model.parameters, np.float32), model.size)
        metric = hamiltonian.Metric.at(density, mode, model.dense, model.colour)
        points, _ = hamiltonian.Chains.at(density, metric, np.tile(mode[:, None], 8)).run(20, 10, 8, rng)
        logits = [model.logits(n, s, posterior.features(s), points, rng) for n, s in enumerate(community)]
        yes = np.concatenate([species.clips(Outcome.YES) for species in community])
        true.append(statistics(truth, yes))
        drawn.append(statistics(logits, yes))
    return discrepancy(np.transpose(true), np.transpose(drawn))


def test_the_community_sampler_samples_its_model():
    assert community_discrepancy() < LIMIT


def test_the_community_check_notices_states_that_are_never_off(monkeypatch):
    right = posterior._sum_out
    monkeypatch.setattr(posterior, "_sum_out", lambda fit, logit, _: right(fit, logit, np.arange(len(fit))))
    assert community_discrepancy(10) > LIMIT


def test_the_community_check_notices_a_missing_prior(monkeypatch):
    right = posterior.Posterior.__call__

    def loose(model, point, reading):
        height, slope = right(model, point, reading)
        return height + 0.3 * np.square(point).sum(axis=0), slope + 0.6 * point

    monkeypatch.setattr(posterior.Posterior, "__call__", loose)
    assert community_discrepancy(10) > LIMIT


def test_the_community_gradient_is_the_slope_of_its_density():
    rng = np.random.default_rng(1)
    community = small_community(rng)
    for species in community:
        species.outcome = rng.choice(3, len(species.outcome), p=[0.05, 0.9, 0.05])
        doubted = np.arange(0, len(species.outcome), 2)
        species.weighed = Weighed(doubted, species.outcome[doubted], rng.normal(0, 3, (3, VERSIONS)))
    model, reading = posterior.Posterior(community), posterior.Reading.of(np.array([7]), 8)
    point = rng.normal(size=(model.parameters, 1))
    nudge = 1e-5 * np.eye(model.parameters)
    slope = (model(point + nudge, reading)[0] - model(point - nudge, reading)[0]) / 2e-5
    np.testing.assert_allclose(model(point, reading)[1][:, 0], slope, atol=1e-4)


@pytest.mark.parametrize("shape", [0.7, 5])
def test_hamiltonian_draws_follow_a_skewed_density(shape):
    def density(point):
        return (shape * point - np.exp(point)).sum(axis=0, dtype=float), shape - np.exp(point)

    mode = hamiltonian.find_mode(density, np.zeros(4, np.float32), 4)
    metric = hamiltonian.Metric.at(density, mode, 2, np.zeros(2, int))
    chains = hamiltonian.Chains.at(density, metric, np.tile(mode[:, None], 200))
    draws, _ = chains.run(30, 30, 5, np.random.default_rng(0))
    assert stats.kstest(np.exp(draws).ravel(), stats.gamma(shape).cdf).statistic < 0.02
