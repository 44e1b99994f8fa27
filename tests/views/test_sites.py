"""The heat map of species by site, the map, the date-by-hour map and the wide table."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import dates
from matplotlib.figure import Figure

import calldensity as cd
from calldensity.cli.main import main


def fitted_with(review, table, by="site"):
    return cd.estimate(review.with_covariates(table), by=by, draws=300, rng=0)


@pytest.fixture(scope="module")
def sites(spring_fit):
    number = np.arange(16)
    habitat = np.where(number % 3, "wood", "bog")
    return spring_fit.keys.assign(habitat=habitat, Lat=54 + number / 100, Long=-124 + number % 4 / 50)


@pytest.fixture(scope="module")
def fit(spring_fit, sites):
    return fitted_with(spring_fit.review, sites)


def names(labels):
    return [label.get_text() for label in labels]


def test_the_heat_map_tells_heard_from_inferred_in_the_order_asked_for(fit, sites):
    ax = fit.plot(order="habitat", ax=Figure())
    across, down = names(ax.get_xticklabels()), names(ax.get_yticklabels())
    assert across == sites.sort_values(["habitat", "site"])["site"].tolist()
    assert names(ax.child_axes[0].get_xticklabels()) == ["bog", "wood"]
    heard, probability, density = (
        fit.wide(name).set_index("site").loc[across, down].to_numpy().T
        for name in ("heard", "probability", "estimate")
    )
    shaded = ax.images[0].get_array()
    assert (shaded.mask == (heard == 0)).all()
    assert shaded.compressed().tolist() == density[heard > 0].tolist()
    marked = {line.get_label(): line.get_xydata()[:, ::-1].tolist() for line in ax.lines}
    for name, low, high in (("likely (P > 0.5)", 0.5, 1), ("unsettled", 0.05, 0.5)):
        cells = np.argwhere((heard == 0) & (probability > low) & (probability <= high))
        assert marked.get(f"Not heard, {name}", []) == cells.tolist()
    with pytest.raises(ValueError, match="varies within a group"):
        fit.plot(order="week")


def test_79_sites_are_all_named_and_the_colour_bar_can_be_read(make_spring):
    spring = make_spring(sites=79, weeks=1, occupancy=(0.5, 1))
    review = spring.answer(cd.draw(spring.scores, budget=100, by="site", rng=0))
    ax = cd.estimate(review, by="site", draws=300, rng=0).plot(ax=Figure())
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) == 79
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    bar = ax.figure.axes[-1]
    assert sum(bar.get_ylim()[0] <= tick <= bar.get_ylim()[1] for tick in bar.get_yticks()) >= 3


def test_the_wide_table_in_python_and_the_shell(fit, tmp_path):
    long = fit.presence().pivot(index="site", columns="species", values="status")
    assert fit.wide("status").set_index("site").to_dict() == long.to_dict()
    with pytest.raises(ValueError, match="values must be one of"):
        fit.wide("size")
    fit.save(saved := str(tmp_path / "a.estimate"))
    run = CliRunner().invoke(main, ["estimate", saved, "--table", "wide", "--values", "heard", "--out", "-"])
    assert run.stdout == fit.wide("heard").to_csv(index=False)


def test_the_map_puts_each_site_in_its_place(fit, sites, spring_fit):
    ax = fit.plot("map", species="Hermit Thrush", ax=Figure())
    heard, [dots] = (fit.wide("heard")["Hermit Thrush"] > 0).to_numpy(), ax.collections
    assert dots.get_offsets()[heard].tolist() == sites[["Long", "Lat"]][heard].to_numpy().tolist()
    assert dots.get_array().compressed().tolist() == fit.wide()["Hermit Thrush"][heard].tolist()
    assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(54.075)))
    with pytest.raises(ValueError, match=r"coordinates of the sites\. Add a table of site, latitude"):
        spring_fit.plot("map")


def test_many_species_share_one_map_of_the_number_heard(fit, monkeypatch):
    monkeypatch.setattr("calldensity.views.plots.sites._MOST_MAPS", 3)
    [dots] = fit.plot("map", ax=Figure()).collections
    assert dots.get_array().tolist() == (fit.wide("heard").set_index("site") > 0).sum(axis=1).tolist()


def test_effort_is_not_counted_once_for_each_species(spring_fit):
    fit = cd.estimate(spring_fit.review, by=["site", "week"], draws=300, rng=0)
    [strip] = fit.plot(ax=Figure()).child_axes
    assert strip.patches[0].get_data().values.tolist() == [16 * 2 * 40] * 3


@pytest.mark.parametrize(("day", "first"), [("date", 0), ("night", 12)])
def test_dates_by_hour_leave_unrecorded_hours_empty_and_show_the_sun(make_spring, day, first):
    spring = make_spring(sites=1, weeks=1, occupancy=(1,), active=1)
    review = spring.answer(cd.draw(spring.scores, 20, rng=0))
    greenwich = pd.DataFrame({"site": ["site00"], "latitude": 51.48, "longitude": 0.0})
    fit = fitted_with(review, greenwich, [day, "hour"])
    ax = fit.plot(ax=Figure())
    shown = ax.collections[0].get_array()
    assert np.argwhere(~shown.mask).tolist() == [[(5 - first) % 24, 0], [(5 - first) % 24, 3]]
    assert shown.compressed().tolist() == fit.tidy()["estimate"].tolist()
    x, y = next(line for line in ax.lines if line.get_label() == "Sunrise").get_data()
    morning = dates.date2num(np.datetime64("2024-05-06T12")) - bool(first)
    assert y[x == morning] % 24 == pytest.approx([4 + 22 / 60], abs=0.05)
    with pytest.warns(UserWarning, match="Sunrise and sunset need coordinates"):
        cd.estimate(review, by=[day, "hour"], draws=300, rng=0).plot(ax=Figure())


def test_each_species_has_its_own_scale_by_date_and_hour(make_spring):
    spring = make_spring(sites=1, weeks=1, occupancy=(1, 1), active=1)
    review = spring.answer(cd.draw(spring.scores, 20, species="all", rng=0))
    greenwich = pd.DataFrame({"site": ["site00"], "latitude": 51.48, "longitude": 0.0})
    fit = fitted_with(review, greenwich, ["date", "hour"])
    meshes = [ax.collections[0] for ax in fit.plot(ax=Figure())]
    assert [mesh.colorbar.vmax for mesh in meshes] == fit.tidy().groupby("species")["estimate"].max().tolist()
