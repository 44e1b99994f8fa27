"""Listeners who make mistakes, measured on the clips that they share."""

import numpy as np
import pytest
from scipy import special

import calldensity as cd
from calldensity.stats.listeners import fit_errors


def heard(sheet, rng, miss=0.0, false_yes=0.0):
    """A sheet of true labels, as a listener with these rates fills it in."""
    call = (sheet["label"] == "yes").to_numpy()
    wrong = rng.random(len(call)) < np.where(call, miss, false_yes)
    return sheet.assign(label=np.where(call != wrong, "yes", "no"))


def by_two(review, truth, share=0.5, **rates):
    rng = np.random.default_rng(0)
    alone = review.with_labels(heard(truth, rng, **rates), listener="Ana")
    return alone, alone.with_labels(
        heard(truth.sample(frac=share, random_state=0), rng, **rates), listener="Ben"
    )


def density(fit):
    return fit.tidy().query("term == 'density'")[["conf_low", "estimate", "conf_high"]].to_numpy().T


def test_each_listeners_rates_are_found_when_a_yes_is_likelier_to_be_heard_again():
    rng = np.random.default_rng(0)
    population = rng.integers(3, size=20_000)
    call = rng.random(len(population)) < np.array([0.01, 0.3, 0.9])[population]
    miss, false_yes = np.array([0.25, 0.05]), np.array([0.01, 0.06])
    said = np.where(rng.random((len(call), 2)) < np.where(call[:, None], 1 - miss, false_yes), 1, -1)
    said[rng.random(len(call)) > np.where(said[:, 0] > 0, 0.8, 0.2), 1] = 0
    errors = fit_errors(said.astype(np.int8), population * 0, population, rng)
    assert errors.miss.mean(axis=1) == pytest.approx(miss, rel=0.25)
    assert errors.false_yes.mean(axis=1) == pytest.approx(false_yes, rel=0.3)
    chance = special.expit(errors.odds[errors.pattern].mean(axis=1))
    assert chance[(said == 1).all(axis=1)].min() > chance[said[:, 1] == 0].max()


def test_a_few_versions_carry_all_the_doubt_about_the_miss_rate():
    kept = []
    for rng in map(np.random.default_rng, range(6)):
        population = rng.integers(2, size=400)
        call = rng.random(len(population)) < np.array([0, 0.95])[population]
        said = np.where(call[:, None] & (rng.random((len(call), 2)) > 0.3), 1, -1)
        errors = fit_errors(said.astype(np.int8), population * 0, population, rng)
        two_noes = errors.odds[errors.pattern[(said == -1).all(axis=1).argmax()]]
        kept.append(two_noes.var() / np.log(errors.miss / (1 - errors.false_yes)).sum(axis=0).var())
    assert np.mean(kept) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("rates", [{"miss": 0.3}, {"false_yes": 0.08}])
def test_a_second_listener_leads_back_to_what_a_perfect_one_would_find(study, rates):
    review = cd.draw(study.scores, 1200, rng=0)
    alone, both = (cd.estimate(r, rng=0) for r in by_two(review, study.fill(review.sheet()), **rates))
    perfect = density(cd.estimate(study.answer(review), rng=0))[1, 0]
    assert not density(alone)[0, 0] <= perfect <= density(alone)[2, 0]
    assert density(both)[0, 0] <= perfect <= density(both)[2, 0]
    ((name, rate),) = rates.items()
    assert both.listeners()[name].to_numpy() == pytest.approx([rate] * 2, rel=0.4)
    assert both.checks()["agrees"].all()
    check = both.fit_check()
    assert check["expected"].sum() == pytest.approx(check["observed"].sum(), rel=0.1)
    assert "latent class" in both.methods()
    assert "public data" not in repr(both).replace("\n", " ")
    assert "Ana" not in both.methods()


def test_listeners_who_agree_cost_little_width(study):
    review = cd.draw(study.scores, 600, rng=0)
    alone, both = (density(cd.estimate(r, rng=0)) for r in by_two(review, study.fill(review.sheet()), 0.25))
    assert both[2] - both[0] < 1.25 * (alone[2] - alone[0])
    assert both[1] == pytest.approx(alone[1], rel=0.03)


def test_false_yeses_no_longer_prove_presence(make_study):
    study = make_study(densities=(0.3, 0.1, 0), gap=4)
    review = cd.draw(study.scores, 600, by="site", rng=0)
    alone, both = by_two(review, study.fill(review.sheet()), false_yes=0.04)
    assert cd.estimate(alone, by="site", rng=0).presence()["probability"].tolist() == [1, 1, 1]
    fit = cd.estimate(both, by="site", rng=0)
    assert fit.presence()["heard"].all()
    assert fit.presence()["probability"].round(2).tolist()[:2] == [1, 1]
    assert density(fit)[0, 2] == 0
    assert fit.presence(printed=True).table["finding"].tolist() == ["heard", "heard", "heard, in doubt"]


def test_the_community_model_weighs_the_answers_too(make_spring, tmp_path):
    spring = make_spring()
    review = cd.draw(spring.scores, budget=900, by="site", rng=0)
    truth = review.sheet().drop(columns="label").merge(spring.truth)
    truth = truth[["clip"]].assign(label=np.where(truth["call"], "yes", "no"))
    alone, both = (cd.estimate(r, by="site", rng=0) for r in by_two(review, truth, miss=0.3, false_yes=0.03))
    true = spring.density("site")

    def missed(fit):
        return ((true < density(fit)[0]) | (true > density(fit)[2])).sum()

    assert missed(both) <= 3 < missed(alone)
    both.save(tmp_path / "both.estimate")
    assert cd.load_estimate(tmp_path / "both.estimate").listeners().equals(both.listeners())
    both.plot("presence")


def test_one_listener_is_told_how_far_typical_errors_would_move_the_result():
    fit = cd.estimate_from_counts([30], [70], [1], prior=1e-9, rng=0)
    text = " ".join(repr(fit).split())
    assert "those that the listeners hear" in fit.methods()
    assert "true density is 0.326 to 0.4; if instead 1% of other windows are accepted, it is 0.293" in text
    with pytest.raises(ValueError, match="20 clips that two listeners"):
        fit.listeners()


def test_a_scarce_caller_is_not_told_of_more_false_yeses_than_it_has_calls(make_study):
    fit = cd.estimate(make_study(densities=(0.3, 0.002)).review(by="site"), by="site", rng=1)
    text = " ".join(repr(fit).split())
    assert 0 < fit.tidy()["estimate"].min() < 0.01
    assert "times these; accepting other sounds errs the other way" in text
