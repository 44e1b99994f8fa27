"""From a review's answers to results."""

from __future__ import annotations

import itertools
import json
import sys
import warnings
from pathlib import Path
from typing import Any

import click

import calldensity as cd
from calldensity.cli.keywords import keyword, like, taken
from calldensity.cli.options import (
    EXISTING,
    NEW_FILE,
    Verb,
    by_words,
    emit,
    folder_argument,
    given,
    moved_scores,
    out_option,
    scores_option,
    table_options,
    tell_next,
    together,
)

source_argument = click.argument("folder", type=EXISTING)
covariates_option = keyword("--covariates", type=EXISTING, help="More columns, keyed by file or site.")
coordinates_option = click.option(
    "--coordinates",
    metavar="DEGREES",
    callback=lambda _, __, text: float(text) if text and text.replace(".", "", 1).isdecimal() else text,
    help="Round them to this, such as 0.1; or 'exact', or 'withheld'.",
)
fitting_options = together(
    source_argument,
    like("estimate", "by average_over species method prior draws level rng"),
    covariates_option,
    keyword("--priors", type=EXISTING, help="A JSON file of changes to the model's priors."),
)


def open_review(folder: Path, options: dict[str, Any]) -> cd.Review:
    """With the covariates, which are taken out of a command's `options`."""
    review = cd.load_review(folder)
    return review.with_covariates(options.pop("covariates")) if "covariates" in options else review


def fitted(path: Path, **fitting: Any) -> cd.Estimate:
    """A saved estimate, or one made from a review's folder."""
    from calldensity.cli.keeping import estimate_once

    if path.is_file():
        if fitting:
            raise ValueError(
                f"{path} is a file, and a saved estimate is not fitted again: leave out "
                f"{given(*fitting)[0]}, or give the review's folder."
            )
        return cd.load_estimate(path)
    if "priors" in fitting:
        fitting["priors"] = cd.Priors().change(**json.loads(fitting["priors"].read_text("utf-8")))
    return estimate_once(open_review(path, fitting), path, **fitting)


# The method of an Estimate that gives each table.
_TABLES = {"estimates": "tidy", "unsure": "unsure_range", "fit": "fit_check"} | {
    name: name for name in ("bins", "shift", "listeners", "checks", "completed", "sensitivity")
}


@click.command(cls=Verb, everyday="by table out species")
@fitting_options
@table_options(*_TABLES, "presence", "richness", "species", "history", "wide", "methods", "priors")
@click.option("--save", type=NEW_FILE, help="Keep the estimate in a file, which commands take as FOLDER.")
@click.option("--values", default="estimate", help="What --table wide holds, such as probability or heard.")
def estimate(
    folder: Path, table: str, values: str, save: Path | None, out: Path | None, **fitting: Any
) -> None:
    """Estimate call density from a review's answers.

    \b
    Example:
      calldensity estimate owl --by site --by week --out density.csv
      calldensity estimate spring --by site --table presence --out presence.xlsx
    """
    fit = fitted(folder, **fitting)
    if save is not None:
        fit.save(save)
    if table == "richness":
        emit(richness := cd.richness(fit), richness.tidy(), out)
    elif table in ("species", "history"):
        emit(None, cd.richness(fit).species() if table == "species" else cd.detection_history(fit), out)
    elif table in ("methods", "priors"):
        click.echo(fit.methods() if table == "methods" else fit.question.priors)
    elif table == "wide":
        emit(None, fit.wide(values), out)
    elif table == "presence":
        emit(fit.presence(printed=True), fit.presence(), out)
    else:
        emit(fit if table == "estimates" else None, getattr(fit, _TABLES[table])(), out)
    tell_next("report", folder, *given(*fitting))


@click.command(cls=Verb, everyday="by out species site")
@fitting_options
@click.option("--overall", is_flag=True, help="The whole study only, though clips were drawn by groups.")
@click.option("--out", default="report.html", type=NEW_FILE, help="An .html or .geojson file.")
@like("report", "site audio sensitivity")
@coordinates_option
def report(folder: Path, out: Path, overall: bool, **fitting: Any) -> None:
    """Write one file: a report, a statement for a species at a site, or GeoJSON.

    Without --by, it reports the groups that the clips were drawn by.

    \b
    Example:
      calldensity report owl --by site --by week --out owl.html
      calldensity report spring --species "Barred Owl" --site creek --out statement.html
    """
    from calldensity.files import check_path
    from calldensity.review.review import read_saved
    from calldensity.views.report import SUFFIXES

    check_path(out.expanduser(), *SUFFIXES)
    saved, of_map = read_saved(folder) if folder.is_dir() else None, out.name.endswith("json")
    options = taken(fitting, "site", "audio", "sensitivity", "coordinates")
    if not saved or (saved.on_budget and "method" not in fitting):  # then one fit is of all species
        options |= taken(fitting, "species")
    if overall and ("by" in fitting or not saved):
        raise ValueError("Give --overall or --by, not both. A saved estimate keeps its own groups.")
    if saved and not (overall or {"by", "average_over"} & set(fitting)):
        fitting["by"] = ("site",) if ("site" in options or of_map) and "site" in saved.blocks else saved.by
    click.echo(f"Wrote {cd.report(fitted(folder, **fitting), out, **options)}")
    click.echo(f"\nNext: open it in a {'GIS' if of_map else 'browser'}.", err=True)


@click.command(cls=Verb, everyday="out coordinates covariates")
@folder_argument
@like("records", "out", type=NEW_FILE)
@like("records", "listeners species")
@keyword("--scientific", metavar="TABLE", help="Of species and scientific, if the scores had no such names.")
@coordinates_option
@covariates_option
def records(folder: Path, **options: Any) -> None:
    """The verified calls, with names, places and times, for an archive or a GIS.

    \b
    Example:
      calldensity records spring --coordinates 0.1 --out records.zip
    """
    typed, table = given(*options), cd.records(open_review(folder, options), **options)
    disputed = table["identificationVerificationStatus"] != "verified"
    counts = (
        table.assign(disputed=disputed)
        .groupby("vernacularName")
        .agg(records=("disputed", "size"), sites=("locationID", "nunique"), disputed=("disputed", "sum"))
    )
    emit(None, counts.reset_index(names="species"), None)
    if "out" in options:
        click.echo(f"Wrote {len(table):,} records to {options['out']}")
    else:
        tell_next("records", folder, *typed, "--out", "records.zip")


@click.command(cls=Verb, everyday="by reference with out")
@fitting_options
@like("compare", "column:between reference")
@click.option("--with", "others", multiple=True, type=EXISTING, help="Another review or saved estimate.")
@table_options("densities", "richness", "classifiers")
def compare(folder: Path, others: tuple[Path, ...], table: str, out: Path | None, **fitting: Any) -> None:
    """Differences and ratios of call density between groups, or between surveys.

    --with can be repeated. --table classifiers needs it, on the same audio.

    \b
    Example:
      calldensity compare owl --by site --reference north
      calldensity compare 2023.estimate --with 2024.estimate
    """
    column, reference = fitting.pop("column", None), fitting.pop("reference", None)
    fits: dict[Path, Any] = {path: fitted(path, **fitting) for path in (folder, *others)}
    if table == "richness":
        fits = {path: cd.richness(fit, None if others else column) for path, fit in fits.items()}
    named = {path.stem: fit for path, fit in fits.items()}
    named = named if len(named) == len(fits) else {str(path): fit for path, fit in fits.items()}
    comparison = cd.compare(named if others else fits[folder], column, reference=reference)
    if out is None and table != "classifiers":
        click.echo(comparison)  # every pair of many sites takes seconds, so no table is made unasked
    else:
        emit(comparison, comparison.classifiers() if table == "classifiers" else comparison.tidy(), out)
    tell_next("report", folder, *given(*fitting))


_FIT_TABLES = ("densities", "anova", "trend", "index", "checks", "sensitivity")


@click.command(cls=Verb, everyday="covariates species table out")
@folder_argument
@click.argument("formula")
@covariates_option
@like("bayes.fit", "species level rng")
@like("bayes.Sampling", "draws nuts target_accept")
@table_options("coefficients", "odds-ratios", "presence", *_FIT_TABLES)
@click.option("--methods", is_flag=True, help="Also print a paragraph for a methods section.")
@click.option("--save", type=NEW_FILE, help="Keep the whole fit in a netCDF (.nc) file.")
def fit(folder: Path, table: str, methods: bool, save: Path | None, out: Path | None, **options: Any) -> None:
    """Test whether calling differs by treatment, elevation or year.

    FORMULA is written as in R, without a response. The exit status is 1 if the fit has not converged.

    \b
    Example:
      calldensity fit spring "~ treatment + (1 | site)" --covariates sites.csv --species all
    """
    from calldensity import bayes
    from calldensity.files import check_path

    if save is not None:
        check_path(save, ".nc")  # before the sampling, which a mistyped name would waste
    sampling = taken(options, "draws", "nuts", "target_accept")
    options["sampling"] = bayes.Sampling(**sampling, progress=sys.stderr.isatty())
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        result = bayes.fit(open_review(folder, options), **options)
    if save is not None:
        result.save(save)
    options = {"odds_ratios": table == "odds-ratios", "presence": table == "presence"}
    rows = getattr(result, table)() if table in _FIT_TABLES else result.tidy(None, **options)
    emit(result if table == "coefficients" else None, rows, out)
    if methods:
        click.echo(result.methods(), err=table != "coefficients")
    if not result.converged:
        raise click.ClickException(result.diagnostics.verdict())
    tell_next("report", folder, *given("covariates", "species"))


@click.command(cls=Verb, everyday="precision by species out")
@fitting_options
@like("thresholds", "precision")
@out_option
def thresholds(folder: Path, out: Path | None, **fitting: Any) -> None:
    """The score threshold for a wanted precision, and the recall there.

    --out writes precision and recall at every threshold.
    """
    options = taken(fitting, "precision")
    result = cd.thresholds(fitted(folder, **fitting), **options)
    emit(result, result.tidy(), out)
    tell_next("probabilities", folder, *given(*fitting), "--out", "windows.parquet")


@click.command(cls=Verb, everyday="out by species")
@fitting_options
@scores_option
@click.option("--out", required=True, type=NEW_FILE, help="A new .parquet or .csv file.")
def probabilities(folder: Path, scores: Path | None, out: Path, **fitting: Any) -> None:
    """Write every window with the probability that it holds a call."""
    import pyarrow as pa
    import pyarrow.parquet

    from calldensity.files import check_path, replacing
    from calldensity.tables import write_table

    if check_path(out, ".parquet", ".csv").exists():
        raise FileExistsError(f"{out} already exists. Choose a new name.")
    fit = fitted(folder, **fitting)
    chunks = cd.probability_chunks(fit, scores=moved_scores(fit.its_review, scores))
    first = next(chunks)
    with replacing(out) as partial:
        if out.suffix.lower() == ".parquet":
            schema = pa.Schema.from_pandas(first, preserve_index=False)
            with pyarrow.parquet.ParquetWriter(partial, schema) as writer:
                for chunk in itertools.chain([first], chunks):
                    writer.write_table(pa.Table.from_pandas(chunk, schema, preserve_index=False))
        else:
            with partial.open("w", encoding="utf-8-sig", newline="") as stream:
                write_table(first, stream)
                for chunk in chunks:
                    write_table(chunk, stream, header=False)
    click.echo(f"Wrote {out}")
    tell_next("report", folder, *given(*fitting))


@click.command(cls=Verb, everyday="by table out")
@source_argument
@like("occurrence", "by species crossing year_starts precision level rng")
@keyword("--threshold", type=float, help="One threshold for every group, in place of the review's.")
@keyword("--thresholds", type=EXISTING, help="Or each group's, from `evaluate --table thresholds`.")
@covariates_option
@scores_option
@table_options("seasons", "dates", "weekly")
def occurrence(folder: Path, table: str, scores: Path | None, out: Path | None, **options: Any) -> None:
    """First and last dates, and when each season starts, peaks and ends.

    FOLDER is a review, or an estimate by date that was saved.

    \b
    Example:
      calldensity occurrence song --by site --table weekly --out weeks.csv
    """
    from calldensity.tables import read_table, to_numbers

    by = options.get("by", ())
    if path := options.pop("thresholds", None):
        if "threshold" in options:
            raise click.UsageError("Give --threshold or --thresholds, not both.")
        cuts = read_table(path, expect=["threshold", "species", *by])
        if "threshold" not in cuts:
            raise ValueError(f"{path} has no threshold column. It has {', '.join(map(str, cuts))}.")
        options["threshold"] = cuts.assign(threshold=to_numbers(cuts["threshold"], source=str(path)))
    source = open_review(folder, options) if folder.is_dir() else cd.load_estimate(folder)
    options.pop("covariates", None)  # a saved estimate keeps its own groups
    review = source if isinstance(source, cd.Review) else source.review
    result = cd.occurrence(source, scores=moved_scores(review, scores) if review else None, **options)
    if table == "weekly":
        emit(None, result.weekly(), out)
    else:
        emit(result, result.tidy() if table == "seasons" else result.dates(), out)
    if folder.is_dir():
        tell_next("report", folder, *by_words([*by, "week"]), *given("covariates", "species"))


@click.command(cls=Verb, everyday="by table out")
@click.argument("labelled", type=EXISTING)
@like("evaluate", "by")
@table_options("summary", "curve", "thresholds")
@click.option("--precision", default=0.9, help="The precision that the thresholds aim at.")
def evaluate(labelled: Path, table: str, precision: float, out: Path | None, **options: Any) -> None:
    """Average precision and ROC-AUC, straight from labelled windows.

    LABELLED is a review's folder, or a table of score and label. A table is taken to be a random sample,
    unless it has a weight column.

    \b
    Example:
      calldensity evaluate audit.csv --by site --table thresholds --out thresholds.csv
    """
    if out is not None and out.exists() and out.samefile(labelled):
        raise ValueError(f"{out} holds the labels, and must not be overwritten. Choose another name.")
    result = cd.evaluate(cd.load_review(labelled) if labelled.is_dir() else labelled, **options)
    if table == "summary":
        emit(result, result.tidy(), out)
    else:
        emit(None, result.curve() if table == "curve" else result.thresholds(precision), out)
    if labelled.is_dir():
        tell_next("thresholds", labelled, *given("by", "precision"))
    elif table != "thresholds":
        tell_next("evaluate", labelled, *given("by", "precision"), "--table", "thresholds")
