import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

import calldensity as cd
from calldensity.stats.ranking import Ranking

TIED = st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(1, 3)), max_size=30)


@given(TIED)
def test_tied_and_weighted_scores_match_the_definitions(rows):
    scores, calls, weights = map(np.array, zip(*rows, (1, True, 1), (1, False, 1), strict=True))
    ranking = Ranking.of(scores.astype(float), calls, weights)
    scores, calls = np.repeat(scores, weights), np.repeat(calls, weights)
    wins = mannwhitneyu(scores[calls], scores[~calls], method="exact").statistic
    assert ranking.roc_auc == pytest.approx(wins / calls.sum() / (~calls).sum())
    assert ranking.average_precision == pytest.approx(
        np.mean([calls[scores >= s].mean() for s in scores[calls]])
    )

    threshold, precision, recall = ranking.cut(0.7)
    recalls = [calls[scores >= s].sum() / calls.sum() for s in scores if calls[scores >= s].mean() >= 0.7]
    if recalls:
        assert (precision, recall) == pytest.approx((calls[scores > threshold].mean(), max(recalls)))
    else:
        assert np.isnan(threshold)


def sites():
    north = pd.DataFrame(
        {"site": "north", "score": [*range(10, 0, -1), 0, 0], "label": [*"yyyyynyyyy", *"yn"]}
    )
    return pd.concat(
        [north, pd.DataFrame({"site": "south", "score": [0, 5, 9], "label": ["n", "n", "unsure"]})]
    )


def test_figures_overall_and_by_site():
    by_site = cd.evaluate(sites(), by="site")
    assert by_site.tidy()[["yes", "no"]].to_numpy().tolist() == [[10, 2], [0, 2]]
    assert by_site.tidy()["roc_auc"].tolist() == pytest.approx([14.5 / 20, np.nan], nan_ok=True)
    assert by_site.thresholds()["threshold"].tolist() == pytest.approx([0.5, np.nan], nan_ok=True)
    assert by_site.thresholds(0.95)["threshold"][0] == 5.5
    assert "unsure: 1 window" in repr(by_site)
    curve = cd.evaluate(sites()).curve()
    assert curve.iloc[-1].tolist() == pytest.approx([0, 10 / 14, 1])


def test_a_table_from_a_spreadsheet(tmp_path):
    (tmp_path / "a.csv").write_text("Audit 2024\nScore;Label;Site\n0,5;YES;a\n\n0,25;No;a\n0,75;;a\n")
    assert cd.evaluate(tmp_path / "a.csv", by="site").thresholds()["threshold"].tolist() == [0.375]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "whale"}, "label must"),
        ({"score": np.nan}, "score is"),
        ({"site": None}, "site is"),
        ({"weight": 0}, "weight must"),
        ({"label": ""}, "No window"),
        ({"site": ["Kona"] * 13 + ["KONA"] * 2}, "several spellings"),
        ({"inclusion": 0.1}, "review itself"),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(ValueError, match=message):
        cd.evaluate(sites().assign(**change), by="site")


def test_a_review_is_weighted_back_to_all_windows():
    rng = np.random.default_rng(0)
    call = rng.random(50_000) < 0.1
    table = pd.DataFrame({"file": "a", "start": 5.0 * np.arange(len(call)), "score": rng.normal(2.0 * call)})
    review = cd.draw(cd.read_scores(table, window=5), 3000, design="log", rng=1)
    sheet = review.sheet()
    sheet["label"] = call[(sheet["start"] // 5).astype(int)]
    truth, found = cd.evaluate(table.assign(label=call)).tidy(), cd.evaluate(review.with_labels(sheet)).tidy()
    assert sheet["label"].mean() > 0.15
    assert found["prevalence"][0] == pytest.approx(0.1, abs=0.015)
    assert found["average_precision"][0] == pytest.approx(truth["average_precision"][0], abs=0.05)


def test_intervals_match_the_usual_standard_errors_in_a_large_sample():
    rng = np.random.default_rng(0)
    call = rng.random(20_000) < 0.2
    table = pd.DataFrame({"score": rng.normal(call), "label": call, "weight": 7.0})
    row = cd.evaluate(table).tidy().iloc[0]
    # DeLong's: from the share of the other class that each window beats.
    calls, others = (np.sort(table["score"][kind]) for kind in (call, ~call))
    auc = sum(np.var(np.searchsorted(b, a) / len(b)) / len(a) for a, b in ((calls, others), (others, calls)))
    for name, variance in (("roc_auc", auc), ("prevalence", 0.16 / len(call))):
        sides = row[name] - row[f"{name}_low"], row[f"{name}_high"] - row[name]
        assert sides == pytest.approx([1.645 * variance**0.5] * 2, rel=0.15)


def test_a_few_perfectly_ranked_labels_do_not_prove_a_perfect_classifier():
    result = cd.evaluate(pd.DataFrame({"score": range(30), "label": ["no"] * 25 + ["yes"] * 5}))
    row = result.tidy().iloc[0]
    assert row["roc_auc_low"] < 0.95 < row["roc_auc_high"] == 1
    assert row["average_precision_low"] < 0.9
    assert " to 1" in repr(result)
