import re
from html import unescape
from importlib.util import find_spec

import matplotlib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import calldensity as cd
from calldensity.cli.main import main

matplotlib.use("agg")


def test_only_a_yes_prints_as_certain_and_nothing_as_impossible(spring, spring_fit):
    table, printed = spring_fit.presence(), spring_fit.presence(printed=True)
    unheard = table[table["heard"] == 0]
    assert unheard["probability"].between(0.001, 0.99).all()
    assert set(unheard["status"]) == {"not heard"}
    assert ((printed.table["P(present)"] == "1.00") == (printed.table["finding"] == "heard")).all()
    assert "0.00" not in set(printed.table["P(present)"])
    assert "not heard, unsettled" in set(printed.table["finding"])
    assert ((unheard["finding"] == "not heard, unlikely") == (unheard["probability"] <= 0.05)).all()
    assert str(printed).count("site15") >= 4, "all 64 rows are shown"
    assert ((unheard["clips_to_settle"] > 0) == (unheard["probability"] > 0.05)).all()
    assert table["hours"].tolist() == pytest.approx([6 * 120 / 3600] * 64)

    calls = spring.truth[spring.truth["call"]]
    proofs = {(c.species, c.site, f"{c.file} at {c.start:g} s") for c in calls.itertuples()}
    assert set(table.query("heard > 0")[["species", "site", "voucher"]].itertuples(index=False)) <= proofs
    assert set(unheard["voucher"]) == {""}


def test_hearing_every_window_is_the_only_proof_of_absence(make_study):
    study = make_study((0.3, 0.0), size=20)
    fit = cd.estimate(study.review(40, by="site"), by="site", rng=0)
    assert fit.presence()["probability"].tolist() == [1, 0]


def test_a_site_with_no_analysed_window_is_not_called_empty(make_spring):
    spring = make_spring(sites=3)
    recordings = pd.DataFrame({"file": ["unused/SM_20240506_050000.wav"], "duration": [0.2]})
    scores = spring.read(spring.table, pd.concat([spring.recordings, recordings]))
    fit = cd.estimate(spring.answer(cd.draw(scores, budget=40, by="site", rng=0)), by="site", rng=0)
    unused = fit.presence().query("site == 'unused'")
    assert unused["probability"].isna().all()
    assert set(unused["status"]) <= {"not recorded"}
    assert cd.richness(fit).tidy().query("site == 'unused'")["estimate"].isna().all()


def test_a_survey_prints_a_row_for_each_species(spring_fit):
    table, presence = spring_fit.printout().table.set_index("species"), spring_fit.presence()
    assert table["heard in"].to_dict() == (presence["heard"] > 0).groupby(presence["species"]).sum().to_dict()
    assert table["unsettled"].sum() == (presence["clips_to_settle"] > 0).sum()
    assert "more rows" not in str(spring_fit)


def test_richness_lists_and_draws_what_was_heard(spring_fit):
    richness, presence = cd.richness(spring_fit), spring_fit.presence()
    expected = presence.groupby("site", observed=True)["probability"].sum()
    assert richness.tidy()["estimate"].tolist() == pytest.approx(expected.tolist(), abs=0.05)
    assert len(richness.species()) == (presence["probability"] > 0.05).sum()
    bars = richness.plot(ax=Figure()).patches
    assert [bar.get_width() for bar in bars] == richness.tidy()["heard"].tolist()


def test_the_report_leads_with_the_species_and_holds_every_row(spring_fit, tmp_path):
    html = unescape(cd.report(spring_fit, tmp_path / "spring.html").read_text("utf-8"))
    assert re.findall(">(.*?)</h2>", html)[:3] == ["Species", "Estimates", "Presence"]
    heard = spring_fit.presence().query("site == 'site03' and heard > 0")["species"]
    assert f"<dt>site03</dt><dd>Heard ({len(heard)}): {', '.join(heard)}." in html
    assert html.count("<td>not heard") + html.count("<td>heard") == 64
    for fact in ("(seed 0)", "rng=0)", "3.2 hours", "96 recordings at 16 sites", "down to 0.1"):
        assert fact in html


@pytest.mark.parametrize("rng", [None, np.random.default_rng(1)])
def test_the_recorded_seed_repeats_an_estimate(study, rng):
    review = study.review(40)
    fit = cd.estimate(review, rng=rng)
    assert fit.tidy().equals(cd.estimate(review, rng=fit.seed).tidy())
    assert f"(seed {fit.seed})" in fit.methods()


@pytest.mark.parametrize(
    "result",
    [
        lambda review: cd.draw(review.scores, budget=200, by="site", rng=0).sheet(),
        lambda review: cd.draw_more(review, budget=200, rng=0).sheet(),
        lambda review: cd.estimate(review, by="site", rng=0).tidy(),
        pytest.param(
            lambda review: cd.bayes.fit(review, "~ (1 | site)", species="all", rng=0).tidy(),
            marks=pytest.mark.skipif(not find_spec("formulae"), reason="needs the bayes extra"),
        ),
        lambda review: cd.plan(review, budget=50, trials=2, rng=0).tidy(),
    ],
    ids=["draw", "draw_more", "estimate", "regression", "plan"],
)
def test_a_seed_gives_the_same_result_on_any_number_of_cores(make_spring, result, monkeypatch):
    spring = make_spring(sites=60, weeks=1)
    review, tables = spring.answer(cd.draw(spring.scores, budget=150, by="site", rng=0)), []
    for cores in (1, 2):
        monkeypatch.setattr("calldensity.workers.THREADS", cores)
        with threadpool_limits(cores):
            tables.append(result(review))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_what_needs_random_clips_says_why_it_has_so_few(spring_fit):
    review = spring_fit.review
    with pytest.raises(ValueError, match=r"only the random checklists.*draw_more"):
        cd.estimate(review, method="beta")
    assert "only the random checklists" in " ".join(str(cd.evaluate(review)).split())
    weekly = cd.occurrence(review, species="Varied Thrush", rng=0).weekly()
    assert weekly["threshold"].dropna().between(0.1, 0.8).all()
    assert weekly["estimate"].notna().all()


def test_the_commands_print_presence_from_a_folder(spring_fit, tmp_path):
    spring_fit.review.save(folder := str(tmp_path / "spring"))
    run = CliRunner().invoke(main, ["estimate", folder, "--by", "site", "--table", "presence", "--seed", "0"])
    assert run.stdout.strip() == str(spring_fit.presence(printed=True))


def test_the_methods_name_the_classifier_as_its_results_do(spring, tmp_path):
    rows = spring.table.query("species == 'Varied Thrush'")
    rows = rows.rename(columns={"file": "filepath", "species": "common_name", "score": "confidence"})
    settings = {"sensitivity": 1.25, "min_conf": 0.1, "model": r"C:\models\V2.4.tflite"}
    rows = rows.assign(end=rows["start"] + 3, scientific_name="Ixoreus naevius", **settings)
    rows.to_csv(tmp_path / "results.csv", index=False)
    spring.answer(cd.draw(spring.read(tmp_path / "results.csv"), 30, rng=0)).save(tmp_path / "thrush")
    methods = cd.estimate(cd.load_review(tmp_path / "thrush"), rng=0).methods()
    assert "(BirdNET, model V2.4.tflite, sensitivity 1.25, minimum confidence 0.1) scored" in methods


def test_the_priors_pull_and_the_fit_are_shown(spring, spring_fit):
    table = spring_fit.sensitivity()
    assert table[table["prior"] == "default"].drop(columns="prior").equals(spring_fit.tidy())
    high = table.groupby("prior")["conf_high"].mean()
    assert high["fewer missed calls"] < high["default"] < high["more missed calls"]
    assert spring_fit.question.priors.source in spring_fit.methods()

    check = spring_fit.fit_check()
    scores = check[check["check"] == "scores"]
    assert (scores.groupby("species")["observed"].sum() == len(spring.recordings)).all()
    assert check["inside"].mean() > 0.8
    fixed = {"survey": 0.01, "species": 0, "site": 0, "group": 0}
    parts = ("noise", "noise_spread", "loudness", "loudness_spread")
    deaf = cd.Priors().change(**{part: {"mean": 4, **fixed} for part in parts})
    assert cd.estimate(spring_fit.review, by="site", priors=deaf, rng=0).fit_check()["inside"].mean() < 0.8


def test_a_round_goes_where_it_is_aimed(spring, spring_fit):
    """Only the last two sites differ in elevation, so its effect rests on them."""
    sites = pd.DataFrame({"site": [f"site{n:02}" for n in range(16)], "elevation": [0] * 14 + [1, -1]})
    review, heard = spring_fit.review.with_covariates(sites), spring_fit.presence().query("heard > 0")

    def new(aim):
        clips = cd.draw_more(review, budget=120, aim=aim, rng=0).clips().query("round == 2 and not random")
        return clips.assign(site=clips["file"].str[:6])

    confirmed = [len(new(aim).merge(heard[["species", "site"]])) for aim in ("presence", "density")]
    assert confirmed[0] < confirmed[1]
    assert (new("~ elevation + (1 | site)")["site"] >= "site14").mean() > 0.25
    with pytest.raises(ValueError, match="aim"):
        new("owls")


def test_top_scores_are_added_until_none_is_left(make_spring):
    review = cd.draw(make_spring(sites=2, occupancy=(0.5,)).scores, 20, rng=0)
    assert len(cd.draw_top(cd.draw_top(review, 5), 5).drawn) == 30
    with pytest.raises(ValueError, match="drawn already"):
        cd.draw_top(cd.draw_top(review, 500), 1)
