import subprocess
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.text import Text

import calldensity as cd

LONG = "Hakalau Forest National Wildlife Refuge, upper $x^$ transect, station {:03}, north-facing slope"
GAP = ["2023-03-20", "2023-03-27"]


def survey(sites, clips, species=("owl",), **design):
    """Six weeks, at 5 and 6 o'clock. The first site misses two of them, and the second has no calls."""
    rng = np.random.default_rng(0)
    levels = {"number": range(sites), "day": range(0, 42, 7), "at": [5, 6], "start": range(0, 60, 3)}
    levels["species"] = species
    rows = pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)
    rows = rows[(rows["number"] > 0) | ~rows["day"].isin([14, 21])].reset_index(drop=True)
    time = pd.Timestamp("2023-03-06") + pd.to_timedelta(24 * rows["day"] + rows["at"], "h")
    label = rng.random(len(rows)) < 0.3 * (rows["number"] != 1)
    table = rows[["start", "species"]].assign(
        file=rows["number"].astype(str) + time.dt.strftime("/r_%Y%m%d_%H%M%S.wav"),
        end=rows["start"] + 3,
        site=rows["number"].map(LONG.format),
        score=rng.normal(3 * label),
    )
    review = cd.draw(cd.read_scores(table, timezone="UTC"), clips, by="site", rng=0, **design)
    return review.with_labels(review.sheet().drop(columns="label").merge(table.assign(label=label)))


@pytest.fixture(scope="module")
def review():
    return survey(3, 120)


@pytest.fixture(scope="module")
def fit(review):
    return cd.estimate(review, by="site", rng=0)


def readable(axes):
    """Draws the figure, and checks that it fits a page and that no name is cut off or lies on another."""
    figure = np.ravel(axes)[0].figure
    figure.draw_without_rendering()
    box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert height <= 10.5
    assert min(box.x0, box.y0, width - box.x1, height - box.y1) > -0.02
    labels = [label for label in np.ravel(axes)[0].get_yticklabels() if "Hakalau" in label.get_text()]
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == len(labels)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    return axes


def segments(ax):
    return np.array(ax.collections[0].get_segments())[:, :, 0]


def test_intervals_are_those_of_tidy_and_a_silent_site_is_hollow(fit):
    ax, tidy = readable(fit.plot(ax=Figure())), fit.tidy()
    assert segments(ax) == pytest.approx(tidy[["conf_low", "conf_high"]].to_numpy())
    filled, hollow = ax.lines[:2]
    assert filled.get_xydata().tolist() == [[tidy["estimate"][row], row] for row in (0, 2)]
    assert hollow.get_xydata().tolist() == [[tidy["estimate"][1], 1]]
    assert all(f"{row:03}" in label.get_text() for row, label in enumerate(ax.get_yticklabels()))


@pytest.mark.parametrize("sites", [1, 12, 200])
def test_any_number_of_long_names_can_be_read(sites):
    review = survey(sites, 200)
    fit = cd.estimate(review, by="site", method="bin_rate", rng=0)
    for kind in ("posterior", "shift"):
        readable(fit.plot(kind, ax=Figure()))
    ax = readable(fit.plot(ax=Figure()))
    shown = {y: x for line in ax.lines for x, y in line.get_xydata()}
    assert len(shown) == sites
    for y, label in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        [row] = [row for row in range(sites) if f"{row:03}" in label.get_text()]
        assert shown[y] == fit.tidy()["estimate"][row]
    readable(cd.estimate(review, by=["site", "week"], method="bin_rate", rng=0).plot(ax=Figure()))


def test_an_unrecorded_week_is_a_gap_and_not_a_zero(review):
    fit = cd.estimate(review, by=["site", "week"], rng=0)
    first, second, _ = readable(fit.plot(ax=Figure()))
    x, y = first.lines[0].get_data()
    assert x[np.isnan(y)] - 3.5 == pytest.approx(dates.date2num(pd.to_datetime(GAP)))
    assert y[~np.isnan(y)].tolist() == fit.tidy()["estimate"][:4].tolist()
    assert first.child_axes[0].patches[0].get_data().values.tolist() == [40, 40, 0, 0, 40, 40]
    assert np.isfinite(second.lines[0].get_ydata()).all()


@pytest.mark.parametrize(
    ("period", "recorded"), [("hour", [5, 6]), ("date", range(0, 42, 7)), ("month", [0, 1]), ("year", [0])]
)
def test_each_period_stands_in_its_place(review, period, recorded):
    ax = readable(cd.estimate(review, by=period, method="bin_rate", rng=0).plot(ax=Figure()))
    assert np.flatnonzero(np.isfinite(ax.lines[0].get_ydata())).tolist() == list(recorded)


def test_seasons_are_drawn_over_their_own_site(review):
    season = cd.occurrence(review, by="site", crossing=0.2, rng=0)
    bars = [
        [line for line in ax.lines if line.get_linewidth() == 2.5]
        for ax in readable(season.plot(ax=Figure()))
    ]
    assert list(map(len, bars)) == [1, 0, 1]
    assert bars[0][0].get_xdata()[0] == dates.date2num(season.tidy()["start"][0])
    readable(cd.occurrence(review.scores, threshold=1.5).plot(ax=Figure()))


def test_calibration_has_a_tick_for_each_answer_and_distributions_add_up(fit):
    ax, bins = readable(fit.plot("calibration", ax=Figure())), fit.bins()
    rate, _, yes, no = ax.collections
    assert [ends[0, 1] for ends in rate.get_segments()] == bins["rate"].tolist()
    assert [len(rug.get_segments()) for rug in (yes, no)] == [bins["yes"].sum(), bins["no"].sum()]
    calls, others = (bars.datavalues for bars in readable(fit.plot("scores", ax=Figure())).containers)
    assert [calls.sum(), others.sum()] == pytest.approx([1, 1])
    assert calls @ np.arange(len(calls)) > others @ np.arange(len(calls))


def test_comparisons_and_ratios_that_may_be_infinite(fit):
    comparison = cd.compare(fit)
    gaps = comparison.tidy().query("term == 'difference'")
    assert segments(readable(comparison.plot(ax=Figure()))) == pytest.approx(
        gaps[["conf_low", "conf_high"]].to_numpy()
    )
    ax = readable(cd.compare(fit, reference=LONG.format(1)).plot("ratio", ax=Figure()))
    assert [len(line.get_xdata()) for line in ax.lines if line.get_marker() == ">"] == [2]


def test_precision_and_recall(fit):
    thresholds = cd.thresholds(fit)
    curve = thresholds.tidy().query("site == @LONG.format(0)")
    precision, recall, *_ = readable(thresholds.plot(ax=Figure()))[0].lines
    assert precision.get_ydata().tolist() == curve["precision"].tolist()
    assert recall.get_ydata().tolist() == curve["recall"].tolist()
    line = readable(thresholds.plot("recall", ax=Figure())).lines[0]
    assert line.get_xydata().tolist() == curve[["recall", "precision"]].to_numpy().tolist()


def test_precision_and_recall_of_labelled_windows():
    table = pd.DataFrame({"score": [4, 3, 2, 1], "label": ["yes", "no", "yes", "no"]})
    [line] = readable(cd.evaluate(table).plot(ax=Figure())).lines
    assert line.get_xydata() == pytest.approx(np.array([[0, 1], [0.5, 1], [0.5, 0.5], [1, 2 / 3], [1, 0.5]]))
    assert line.get_drawstyle() == "steps-pre"


def test_the_area_under_the_drawn_steps_is_the_average_precision_when_the_top_scores_tie():
    table = pd.DataFrame({"score": [1, 1, 1, 1, 0, 0], "label": ["yes", "yes", "yes", "no", "yes", "no"]})
    [line] = cd.evaluate(table).plot(ax=Figure()).lines
    recall, precision = line.get_xydata().T
    assert np.diff(recall) @ precision[1:] == pytest.approx(3 / 4 * 3 / 4 + 1 / 4 * 4 / 6)


@pytest.mark.parametrize(("sites", "panels"), [(3, 1), (12, 12), (200, 1)])
def test_evaluated_groups_are_named_and_one_without_calls_is_not_passed_off_as_a_curve(sites, panels):
    table = pd.DataFrame({"score": [2, 1] * sites, "label": ["no", "no"] + ["yes", "no"] * (sites - 1)})
    table = table.assign(site=[LONG.format(row // 2) for row in table.index], species="owl")
    axes = np.ravel(readable(cd.evaluate(table, by="site").plot(ax=Figure())))
    words = [text.get_text() for text in axes[0].figure.findobj(Text)]
    assert len(axes) == panels
    assert sum("no calls" in word or "199 groups with calls" in word for word in words) == 1
    assert sum("Hakalau" in word for word in words) == (sites if sites < 200 else 0)


def test_a_legend_of_middling_names_stays_on_the_page():
    sites = np.repeat([f"Brown Creeper, site {number}" for number in range(4)], 2)
    table = pd.DataFrame({"score": [2, 1] * 4, "label": ["yes", "no"] * 4, "site": sites})
    readable(cd.evaluate(table, by="site").plot(ax=Figure()))


def test_unlisted_windows_do_not_crowd_out_the_listed_ones(spring_fit):
    shares, _ = readable(spring_fit.plot("shift", species="Varied Thrush", ax=Figure()))
    listed = 1 - spring_fit.shift().query("species == 'Varied Thrush'")["bin_0"]
    assert 0.7 < listed.max() / np.ptp(shares.get_xlim()) < 1
    readable(spring_fit.plot(ax=Figure()))


def test_a_common_species_leaves_room_for_the_scarce_ones():
    calls = {"finch": 300, "owl": 3, "wren": 6}
    windows = pd.DataFrame({"file": "a.wav", "start": range(0, 1200, 3), "end": range(3, 1203, 3)})
    table = pd.concat(windows.assign(species=name, label=windows.index < n) for name, n in calls.items())
    table["score"] = np.random.default_rng(0).normal(size=len(table))
    review = cd.draw(cd.read_scores(table.drop(columns="label")), 400, species="all", rng=0)
    review = review.with_labels(review.sheet().drop(columns="label").merge(table))
    ax = readable(cd.estimate(review, draws=300, rng=0).plot(ax=Figure()))
    assert "square-root" in ax.get_xlabel()
    assert (ax.transData - ax.transAxes).transform([3 / 400, 0])[0] > 0.08


def test_the_budget(review):
    plan = cd.plan(review.scores, [20, 80], density=0.1, trials=2, rng=0)
    [line] = readable(plan.plot(ax=Figure())).lines
    assert line.get_xydata().tolist() == plan.tidy()[["clips", "width"]].to_numpy().tolist()
    ax = replace(plan, by=(LONG.format(0),)).plot(ax=Figure())
    assert readable(ax).yaxis.label.get_window_extent().height < ax.figure.bbox.height


def test_several_species_and_the_papers_bins_for_each_group():
    fit = cd.estimate(survey(2, 40, ("frog", "owl"), design="log"), by="site", method="beta", rng=0)
    assert len(readable(fit.plot(ax=Figure())).get_yticks()) == 4
    assert len(readable(fit.plot("calibration", ax=Figure()))) == 4
    assert (
        segments(fit.plot(species="OWL", ax=Figure()))[:, 1].tolist() == fit.tidy()["conf_high"][2:].tolist()
    )


def test_a_result_with_one_plot_draws_the_species_that_are_asked_for():
    review = survey(2, 40, ("frog", "owl"))
    [curve] = cd.evaluate(review).plot(species="OWL", ax=Figure()).lines
    recall = cd.evaluate(review).curve().query("species == 'owl'")["recall"]
    assert curve.get_xdata().tolist() == [0, *recall]
    seasons = cd.occurrence(review.scores, threshold=1.5)
    assert len(seasons.plot(ax=Figure())) == 2
    assert seasons.plot(species="owl", ax=Figure()).get_title("left") == "owl"
    with pytest.raises(ValueError, match="no 'owl' here"):
        cd.richness(cd.estimate(review, by="site", rng=0)).plot(species="owl", ax=Figure())


def test_it_draws_on_a_new_figure_or_on_the_axes_given(fit):
    plt.close("all")
    assert fit.plot().figure is plt.gcf()
    plt.close()
    axes = Figure((3, 2)).subplots(2)
    assert fit.plot(ax=axes[1]) is axes[1]
    assert axes[1].figure.get_size_inches().tolist() == [3, 2]
    assert not axes[0].has_data()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "kind must be one of"),
        ({"kind": "time"}, "needs an estimate by a period"),
        ({"species": "wren"}, "no 'wren'"),
        ({"kind": "shift", "ax": Figure().subplots()}, "needs 2 axes"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.plot(**options)


def test_estimating_loads_neither_matplotlib_nor_flask():
    code = "import sys, calldensity as cd; cd.estimate, cd.plan, cd.compare\n"
    code += "print({'matplotlib', 'flask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_species_through_time_have_their_own_scales_and_one_figure():
    fit = cd.estimate(survey(1, 40, species=("owl", "wren")), by="week", rng=0)
    axes = fit.plot("time")
    assert isinstance(axes, np.ndarray)
    assert axes.figure is axes[1].figure
    assert not axes[0].get_shared_y_axes().joined(*axes)


def test_hours_from_sunrise_span_only_those_that_were_studied():
    files = [f"a/S4_20230501_{hour:02}3000.wav" for hour in (4, 5, 6, 7)]
    rows = pd.MultiIndex.from_product([files, range(0, 60, 3)], names=["file", "start"]).to_frame(index=False)
    rows = rows.assign(end=rows["start"] + 3, score=np.random.default_rng(0).normal(size=len(rows)))
    review = cd.draw(cd.read_scores(rows, timezone="UTC", place=(0, 0)), 20, by="from_sunrise", rng=0)
    review = review.with_labels(review.sheet().assign(label=["yes", "no"] * 10))
    assert cd.estimate(review, by="from_sunrise", rng=0).plot().get_xlim() == (-2, 2)
