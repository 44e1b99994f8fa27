"""The report: one HTML file that holds an estimate with everything needed to judge and cite it."""

import io
import platform
import warnings
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from calldensity.advice import call
from calldensity.choices import Names, check_type
from calldensity.display import amount, bracketed, by_words, chance, figure, group_names, percent
from calldensity.estimates.community import richness
from calldensity.estimates.result import Estimate, Kind
from calldensity.estimates.thresholds import thresholds
from calldensity.estimates.wording import cautions, density_table, is_survey, species_table
from calldensity.files import check_path, write_durably
from calldensity.review.options import choose_species
from calldensity.stats.model.priors import Priors
from calldensity.views import places
from calldensity.views.pages import render
from calldensity.views.places import Coordinates
from calldensity.views.plots.canvas import MAX_PANELS
from calldensity.views.plots.estimates import default_kind
from calldensity.views.records import with_details
from calldensity.views.statement import only, statement

SUFFIXES = (".html", ".htm", ".geojson")
_MOST_DIAGNOSED = 3  # species that get full plots, which take half a second each
_MOST_ROWS = 5000  # of a table that anyone would read; the CSV files hold the rest
_PACKAGES = ("numpy", "scipy", "pandas", "xarray", "matplotlib")


def report(
    estimate: Estimate,
    out: str | PathLike[str],
    *,
    species: Names = None,
    site: object = None,
    audio: str | PathLike[str] | None = None,
    coordinates: Coordinates = None,
    sensitivity: bool = False,
) -> Path:
    """Write an estimate as one file: a report, a statement for one species at one site, or a layer for a GIS.

    A report has the plots, checks, effort, methods and versions. It needs no network and holds no script,
    audio, coordinates or listener's name, so it can be sent on. A statement has vouchers and names.

    Parameters
    ----------
    estimate
        From `estimate`. The numbers are this estimate's own: nothing is drawn again.
    out
        A name that ends in .html, or in .geojson for a point for each species and site. It is replaced.
    species
        Only some of the species.
    site
        Write the statement for this site, from an estimate by site.
    audio
        For a statement: where the recordings are, if they have moved.
    coordinates
        The degrees to round them to, such as 0.1, or "exact". GeoJSON needs this, and a statement takes it.
    sensitivity
        Show the figures under other priors too, which takes three more fits.

    Returns
    -------
    Path
        The file that was written.
    """
    check_type(estimate, Estimate, "an Estimate", "call estimate first")
    path = check_path(Path(out).expanduser(), *SUFFIXES)
    if species:
        estimate = only(estimate, choose_species(list(estimate.fits), species))
    if path.suffix.lower() == ".geojson":
        if site is not None:
            raise ValueError("A statement is a web page: end its name in .html.")
        places.write_geojson(_layer(estimate, coordinates), path)
    elif site is None:
        write_durably(path, _page(estimate, sensitivity))
    else:
        write_durably(path, statement(estimate, site, audio, coordinates, sensitivity))
    return path


def _layer(estimate: Estimate, coordinates: Coordinates) -> pd.DataFrame:
    presence = estimate.presence().drop(columns="voucher")
    points = places.disclosed(places.placed(with_details(estimate.its_review), estimate.by), coordinates)
    table = estimate.tidy().query("term == 'density'").reset_index(drop=True)
    table = table.join(presence.drop(columns=table.columns, errors="ignore"))
    return table.join(points.iloc[table.index % len(points)].reset_index(drop=True))


def _page(estimate: Estimate, sensitivity: bool) -> bytes:
    study, several = estimate.whole_study(), len(estimate.fits) > 1
    survey = _survey(estimate) if several and estimate.question.modelled else None
    kind = default_kind(estimate, len(estimate.fits))
    # A survey leads with its heat map, and hundreds of intervals in one plot could not be read.
    kind = "intervals" if kind == "presence" else kind
    diagnosed = estimate.fits if len(estimate.fits) <= _MOST_DIAGNOSED else ()
    vast = len(estimate.fits) * len(estimate.keys) > _MOST_ROWS
    return render(
        "report.html",
        title="Species and call density" + by_words(estimate.by) if survey else estimate.printout().title,
        date=date.today(),
        cautions=cautions(estimate),
        survey=survey,
        presence=_presence(estimate, vast) if estimate.question.modelled else None,
        estimate=estimate,
        overview=None if is_survey(estimate) and kind == "intervals" else _of_kind(estimate, kind),
        by_species=species_table(estimate) if is_survey(estimate) else None,
        estimates=None if vast else density_table(estimate),
        study=_study_table(study) if study and estimate.by else None,
        checks=_checks_table(estimate),
        diagnoses={name: _diagnoses(estimate, study, name) for name in diagnosed},
        fit=_of_kind(estimate, "fit") if estimate.question.modelled else None,
        priors=_sensitivity(estimate) if sensitivity else None,
        effort=_effort_table(estimate),
        compared=estimate.checks().dropna(subset="weighted_mean") if estimate.question.modelled else (),
        methods=places.names_without_degrees(estimate.methods()),
        call=_call(estimate),
        versions={"Python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES}
        | {"calldensity": estimate.version},
    )


# Tables


def _presence(estimate: Estimate, vast: bool) -> dict[str, Any]:
    """The printed table under a heading for each group, and every column of it as a file."""
    printed, by = estimate.presence(printed=True), list(estimate.by)
    shown, whole = (
        table.assign(voucher=table["voucher"].map(places.without_degrees))
        for table in (printed.table, estimate.presence())
    )
    shown = shown[~shown["finding"].str.endswith("unlikely")] if vast else shown
    notes = ["Species that are unlikely are only in the CSV file."] * vast + printed.notes
    return {
        "table": shown.drop(columns=by),
        "headings": _names(shown[by]) * bool(by),
        "notes": notes,
        "whole": whole,
    }


def _survey(estimate: Estimate) -> dict[str, Any]:
    """What a report on several species leads with."""
    counted = richness(estimate)
    lists: dict[str, tuple[list[str], list[str]]] = {name: ([], []) for name in _names(estimate.keys)}
    found = counted.species()
    for group, name, heard, probability in zip(
        _names(found[list(estimate.by)]), found["species"], found["heard"], found["probability"], strict=True
    ):
        lists[group][not heard].append(name if heard else f"{name} ({chance(probability)})")
    pictures = [_of_kind(estimate, "presence"), _picture(counted.plot, _RICHNESS)] if estimate.by else []
    return {"lists": lists, "richness": counted.printout(), "pictures": pictures}


def _names(keys: pd.DataFrame) -> list[str]:
    return [name or "All recordings" for name in group_names(keys)]


def _study_table(study: Estimate) -> pd.DataFrame:
    tidy, table = study.tidy(), pd.DataFrame({"species": list(study.fits)})
    for term, name in (("density", "density"), ("roc_auc", "classifier's ROC-AUC")):
        rows = tidy[tidy["term"] == term]
        table[f"{name} ({percent(study.level)} interval)"] = bracketed(
            rows, "estimate", "conf", missing="unknown"
        )
    return table


def _checks_table(estimate: Estimate) -> pd.DataFrame | None:
    if not estimate.question.modelled:
        return None
    checks = estimate.checks()
    means = zip(checks["weighted_mean"], checks["weighted_mean_error"], strict=True)
    return pd.DataFrame(
        {
            "species": checks["species"],
            "weighted mean of the labels": [f"{figure(mean)} ± {figure(error)}" for mean, error in means],
            "model agrees": np.where(checks["agrees"], "yes", "NO"),
            "R-hat": checks["r_hat"].map("{:.2f}".format),
            "effective draws": checks["ess"].map("{:,.0f}".format),
            "action taken": checks["action"].replace("", "none needed"),
        }
    )


def _sensitivity(estimate: Estimate) -> pd.DataFrame:
    """Each species' density in all, under each set of priors."""
    rows = estimate.sensitivity().query("term == 'density'")
    rows = rows.assign(calls=rows["estimate"] * rows["windows"], most=rows["conf_high"] * rows["windows"])
    sums = rows.groupby(["species", "prior"], sort=False)[["calls", "most", "windows"]].sum()
    means = sums[["calls", "most"]].div(sums["windows"], axis="index").map(figure)
    return (means["calls"] + " (" + means["most"] + ")").unstack(sort=False).reset_index()


def _effort_table(estimate: Estimate) -> pd.DataFrame:
    """Each group's recordings, dates and windows, and its answers on all species."""
    table, tallies = estimate.keys.astype(str), list(estimate.tallies.values())
    if (review := estimate.review) is not None:
        blocks = review.blocks.groupby(review.groups(estimate.by).codes)
        table["recordings"] = blocks["file"].nunique().map("{:,}".format).to_numpy()
        if "time" in review.blocks:
            for name, times in (("from", blocks["time"].min()), ("to", blocks["time"].max())):
                table[name] = times.dt.strftime("%Y-%m-%d").fillna("").to_numpy()
        windows = np.max([tally.windows for tally in tallies], axis=0)
        table["windows"] = [f"{count:,}" for count in windows]
        if np.isfinite(review.step):
            table["hours"] = list(map(amount, windows * review.step / 3600))
    answers = {
        "clips": [tally.reviewed + tally.picked for tally in tallies],
        "yes": [tally.heard for tally in tallies],
        "unsure": [tally.unsure for tally in tallies],
    }
    return table.assign(**{name: [f"{n:,}" for n in np.sum(each, axis=0)] for name, each in answers.items()})


def _call(estimate: Estimate) -> str:
    """The options behind the estimate, as its maker would type them."""
    question = estimate.question
    options: dict[str, object] = {"by": list(question.by), "average_over": list(question.average_over)}
    if estimate.review is not None:
        options["species"] = list(estimate.fits) if len(estimate.fits) < len(estimate.review.species) else []
        options["method"] = question.method
    options["priors"] = None if question.priors in (None, Priors()) else ...
    options |= {"prior": None if question.modelled else question.prior, "level": estimate.level}
    start = ("estimate", "review") if estimate.review else ("estimate_from_counts", "yes", "no", "weights")
    given = {name: value for name, value in (options | {"draws": question.draws}).items() if value}
    return str(call(*start, **given, rng=estimate.seed)).strip("`")


# Figures

_CAPTIONS: dict[Kind, str] = {
    "presence": "A filled cell is a species that was heard there, shaded by its call density. A circle "
    "is one that nobody heard, but that may be there all the same.",
    "intervals": "Call density with its interval.",
    "posterior": "The posterior distribution of call density.",
    "time": "Call density through time, under the recording effort. Unrecorded periods have no estimate.",
    "calibration": "The share of windows with a call at each score, and a tick for each answered clip. "
    "Larger circles rest on more clips; one that rests on few can lie far from the fit by chance.",
    "fit": "What was seen, beside what the model would give if the survey were made again. A point is one "
    "species in one band of scores. A few fall outside by chance.",
    "scores": "How the classifier scores windows with a call and without. The less they overlap, the better.",
    "shift": "How each group's scores differ from the study's. More or less calling moves them in a known "
    "way. What that leaves unexplained points to another cause, such as noise or a similar species.",
}
_RICHNESS = "The number of species in each group: those heard, and all that the model expects."
_THRESHOLDS = "Precision and recall of counting every window above a threshold, over the whole study."


@dataclass(frozen=True)
class Picture:
    """An SVG image in base 64."""

    svg: str
    caption: str
    inches: float


def _diagnoses(estimate: Estimate, study: Estimate | None, species: str) -> list[Picture]:
    estimate = only(estimate, [species])
    # The paper's method has bins for each group, and many of those cannot be drawn.
    kinds: list[Kind] = (
        ["calibration", "scores"] if len(estimate.fits[species].bins.rate) <= MAX_PANELS else []
    )
    pictures = [_of_kind(estimate, kind) for kind in kinds]
    if len(estimate.keys) > 1:
        pictures.append(_of_kind(estimate, "shift"))
    if study is not None and study.tallies[species].yes.any():
        pictures.append(_picture(thresholds(only(study, [species])).plot, _THRESHOLDS))
    return pictures


def _of_kind(estimate: Estimate, kind: Kind) -> Picture:
    return _picture(partial(estimate.plot, kind), _CAPTIONS[kind])


def _picture(plot: Callable[..., object], caption: str) -> Picture:
    stream = io.BytesIO()
    # The reader's browser sets the text, so it can show scripts that Matplotlib's font lacks.
    with warnings.catch_warnings(), rc_context({"svg.fonttype": "none", "svg.hashsalt": "calldensity"}):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        canvas = Figure()
        plot(ax=canvas)
        canvas.savefig(stream, format="svg", dpi=150, metadata={"Date": None})
    return Picture(b64encode(stream.getvalue()).decode(), caption, canvas.get_figwidth())
