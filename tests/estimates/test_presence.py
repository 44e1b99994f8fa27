import re
from html import unescape

import matplotlib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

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
    assert {"not heard, unsettled", "not heard, unlikely"} <= set(printed.table["finding"])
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
