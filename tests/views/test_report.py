import base64
import io
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import calldensity as cd
from calldensity.cli.main import main


def embedded(html, kind):
    return [base64.b64decode(data).decode("utf-8-sig") for data in re.findall(f'{kind};base64,([^"]*)', html)]


def methods_of(html):
    return unescape(re.search('<p id="methods">(.*?)</p>', html)[1])


def test_the_report_holds_this_estimate_and_nothing_from_elsewhere(study, tmp_path):
    hostile = {"s0": "<script>alert(1)</script>", "s1": "=1+1 $\\x$", "s2": "森林"}
    sites = pd.DataFrame({"site": list(hostile), "place": list(hostile.values())})
    review = cd.draw(study.scores, 90, rng=0).with_covariates(sites)
    review = review.with_labels(study.fill(review.sheet()).head(80), listener="Private Listener")
    fit = cd.estimate(review, by="place", level=0.8, rng=0)
    html = cd.report(fit, tmp_path / "owl.html").read_text("utf-8")

    assert methods_of(html).startswith(fit.methods())
    assert "10 clips not yet heard" in html
    assert "by=['place'], method='curve', level=0.8, rng=0)" in unescape(html)
    assert f"calldensity {cd.__version__}" in html
    table = pd.read_csv(io.StringIO(embedded(html, "text/csv")[0]))
    assert table["conf_high"].tolist() == pytest.approx(fit.tidy()["conf_high"].tolist())
    assert table["place"][1].startswith("'=")
    pictures = embedded(html, r"svg\+xml")
    assert len(pictures) == 6
    assert "森林" in pictures[0]
    assert not re.search("<script|Private Listener", html + "".join(pictures))
    assert all(
        url.startswith(("#", "data:", "https://doi.org/"))
        for url in re.findall('(?:src|href)="([^"]*)', html)
    )


def test_the_total_is_the_groups_added_by_effort(make_study):
    study = make_study((0.4, 0.05), size=200)
    scores = cd.read_scores(study.table.iloc[:260])
    fit = cd.estimate(study.answer(cd.draw(scores, 260, by="site", rng=0)), by="site", rng=0)
    total = fit.whole_study().tidy().iloc[0]
    assert total["estimate"] == pytest.approx(study.truth["label"][:260].mean())
    assert (total["windows"], total["reviewed"]) == (260, 260)


def test_only_what_was_run_is_cited(study, tmp_path):
    fit = cd.estimate(study.review(design="log"), by="site", method="mixture", rng=0)
    html = cd.report(fit, tmp_path / "paper.html").read_text("utf-8")
    assert "strategy 2 of Navine et al. (2024)" in methods_of(html)
    assert "10.3389/fbirs.2024.1380636" in html
    assert "blind to shifts" in html
    assert "Horvitz" not in html


def test_a_published_table_and_a_silent_study_have_reports_too(make_study, tmp_path):
    counts = cd.estimate_from_counts([0, 2, 6, 27], [49, 43, 41, 22], [0.5, 0.25, 0.125, 0.125], rng=1)
    assert "0.0976" in cd.report(counts, tmp_path / "a.html").read_text("utf-8")
    silent = cd.estimate(make_study((0.0,)).review(50), rng=0)
    html = cd.report(silent, tmp_path / "b.html").read_text("utf-8")
    assert "No call was heard" in html
    assert "Precision and recall" not in html
    assert "No random clip was answered yes" in methods_of(html)


def test_the_call_tells_of_other_priors(study, tmp_path):
    fit = cd.estimate(study.review(30), priors=replace(cd.Priors(), doubt=0.2), draws=300, rng=0)
    assert "priors=..., level" in cd.report(fit, tmp_path / "a.html").read_text("utf-8")


def test_the_command_reports_by_the_drawn_groups_and_never_replaces_answers(study, tmp_path):
    folder, out = tmp_path / "owl", tmp_path / "owl.html"
    review = study.review(60, by="site")
    review.save(folder)
    assert CliRunner().invoke(main, ["report", str(folder), "--out", str(out), "--seed", "3"]).exit_code == 0
    table = pd.read_csv(io.StringIO(embedded(out.read_text("utf-8"), "text/csv")[0]))
    assert np.allclose(table["estimate"], cd.estimate(review, by="site", rng=3).tidy()["estimate"])

    refused = CliRunner().invoke(main, ["report", str(folder), "--out", str(folder / "labels.csv")])
    assert "end its name in .html" in refused.output
    assert cd.load_review(folder).labels == review.labels
    with pytest.raises(TypeError, match="takes an Estimate"):
        cd.report(review, out)


def test_the_checks_and_other_priors_are_shown(spring_fit, tmp_path):
    clips, _ = spring_fit.plot("fit", ax=Figure())
    outside = (
        spring_fit.fit_check()
        .query("check == 'random clips'")
        .sort_values("inside", ascending=False, kind="stable")
    )
    shown = np.concatenate([line.get_xydata() for line in clips.lines])
    assert shown == pytest.approx(outside[["expected", "observed"]].to_numpy())

    fit = cd.estimate(spring_fit.review, by="site", species="Brown Creeper", draws=300, rng=0)
    html = cd.report(fit, tmp_path / "a.html", sensitivity=True).read_text("utf-8")
    _, presence, _, priors = (pd.read_csv(io.StringIO(text)) for text in embedded(html, "text/csv"))
    assert list(presence) == list(fit.presence())
    assert priors["estimate"].tolist() == pytest.approx(fit.sensitivity()["estimate"].tolist())
    assert "<th>R-hat" in html
    assert re.findall('class="heading"><td[^>]*>([^<]*)', html) == fit.keys["site"].tolist()
    assert "<th>more missed calls" in html
    site = fit.presence().query("heard == 0")["site"].iloc[0]
    html = cd.report(fit, tmp_path / "a.html", site=site, sensitivity=True).read_text("utf-8")
    assert f"at most {100 * priors.query('site == @site')['conf_high'].max():.3g}%" in html


def test_one_species_of_a_report_has_the_sensitivity_of_the_fit_that_all_taught(spring_fit, tmp_path):
    fit, name = cd.estimate(spring_fit.review, method="curve", draws=100, rng=0), "Brown Creeper"
    html = cd.report(fit, tmp_path / "a.html", species=name, sensitivity=True).read_text("utf-8")
    shown = pd.read_csv(io.StringIO(embedded(html, "text/csv")[-1]))
    assert shown["conf_high"].tolist() == pytest.approx(
        fit.sensitivity().query("species == @name")["conf_high"].tolist()
    )
