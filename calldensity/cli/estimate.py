"""From a review's answers to results."""

from __future__ import annotations

import functools
import itertools
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import calldensity as cd
from calldensity import choices
from calldensity.cli.options import (
    Verb,
    by_option,
    by_words,
    emit,
    folder_argument,
    given,
    level_option,
    moved_scores,
    out_option,
    protect_answers,
    scores_option,
    seed_option,
    species_option,
    tell_next,
)
from calldensity.cli.review import audio_option

if TYPE_CHECKING:
    import pandas as pd


# The method of an Estimate that gives each table.
_TABLES = {
    "estimates": "tidy",
    "bins": "bins",
    "shift": "shift",
    "unsure": "unsure_range",
    "listeners": "listeners",
    "checks": "checks",
    "completed": "completed",
    "fit": "fit_check",
    "sensitivity": "sensitivity",
}
_FITTING = (
    "by",
    "average_over",
    "covariates",
    "species",
    "method",
    "prior",
    "priors",
    "draws",
    "level",
    "seed",
)
covariates_option = click.option(
    "--covariates",
    type=click.Path(exists=True, dir_okay=False),
    help="A table of more columns, keyed by file or site.",
)
coordinates_option = click.option(
    "--coordinates",
    metavar="DEGREES",
    callback=lambda _, __, text: float(text) if text and text.replace(".", "", 1).isdecimal() else text,
    help="Round them to this, such as 0.1; or 'exact', or 'withheld'.",
)


def estimate_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds FOLDER and the options of `estimate`; the command receives `fit`."""

    @click.argument("folder", type=click.Path(exists=True, path_type=Path))
    @by_option("For each group of a column, or each hour, from_sunrise, night, date, week, month or year.")
    @click.option("--average-over", multiple=True, metavar="COLUMN", help="Weight its groups equally.")
    @covariates_option
    @species_option
    @click.option(
        "--method",
        type=click.Choice(get_args(choices.Method)),
        help="The estimator.  [default: community where scores show context, else curve]",
    )
    @click.option("--prior", type=float, help="The constant c of the paper's methods.  [default: 0.1]")
    @click.option(
        "--priors",
        type=click.Path(exists=True, dir_okay=False),
        help="A JSON file of changes to the model's priors.",
    )
    @click.option("--draws", type=int, help="The least number of posterior draws, for steadier figures.")
    @level_option
    @seed_option
    @functools.wraps(command)
    def with_fit(folder: Path, **options: Any) -> None:
        fit = functools.partial(_fit, **{name: options.pop(name) for name in _FITTING})
        if "others" in options:
            options["others"] = {path: fit(path=path) for path in options["others"]}
        command(fit=fit(path=folder), **options)

    return with_fit


def _fit(path: Path, covariates: str | None, seed: int | None, **options: Any) -> cd.Estimate:
    """A saved estimate, or one made from a review's folder."""
    if path.is_dir():
        if options["priors"]:
            options["priors"] = cd.Priors().change(**json.loads(Path(options["priors"]).read_text("utf-8")))
        return cd.estimate(open_review(path, covariates), rng=seed, **options)
    context = click.get_current_context()
    for name in _FITTING:
        picks = name == "species" and context.command.name == "report"
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT and not picks:
            raise ValueError(
                f"{path} is a file, and a saved estimate is not fitted again: leave out "
                f"--{name.replace('_', '-')}, or give the review's folder."
            )
    return cd.load_estimate(path)


def _tell_report() -> None:
    tell_next("report", *given("folder"), *given(*_FITTING))


def open_review(folder: Path, covariates: str | None) -> cd.Review:
    review = cd.load_review(folder)
    return review.with_covariates(covariates) if covariates else review


@click.command(cls=Verb, everyday="by table out species")
@estimate_options
@click.option(
    "--table",
    type=click.Choice([*_TABLES, "presence", "richness", "species", "history", "wide", "methods", "priors"]),
    default="estimates",
    help="The table to give.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the whole estimate in a file, which this and other commands take in place of FOLDER.",
)
@click.option("--values", default="estimate", help="What --table wide holds, such as probability or heard.")
@out_option
def estimate(fit: cd.Estimate, table: str, values: str, save: Path | None, out: Path | None) -> None:
    """Estimate call density from a review's answers.

    \b
    Example:
      calldensity estimate owl --by site --by week --out density.csv
      calldensity estimate spring --by site --table presence --out presence.xlsx
    """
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
    _tell_report()


def _before_estimating(command: Callable[..., None]) -> Callable[..., None]:
    """Refuse a bad name before any work is done, and report by the groups that clips were drawn by."""

    @functools.wraps(command)
    def prepared(overall: bool, **options: Any) -> None:
        from calldensity.review.folder import read_saved
        from calldensity.views.report import check_report_path

        check_report_path(options["out"])
        if overall and (options["by"] or options["folder"].is_file()):
            raise ValueError("Give --overall or --by, not both. A saved estimate keeps its own groups.")
        if options["folder"].is_dir() and not (overall or options["by"] or options["average_over"]):
            saved = read_saved(options["folder"])
            of_sites = (options["site"] or options["out"].endswith("json")) and "site" in saved.blocks
            options["by"] = ("site",) if of_sites else saved.by
        command(**options)

    return prepared


@click.command(cls=Verb, everyday="by out species site")
@_before_estimating
@estimate_options
@click.option("--overall", is_flag=True, help="The whole study only, though clips were drawn by groups.")
@click.option(
    "--out", default="report.html", type=click.Path(dir_okay=False), help="An .html or .geojson file."
)
@click.option("--site", help="With one --species: a statement for this site, to print and sign.")
@click.option("--sensitivity", is_flag=True, help="Show the figures under other priors too: three more fits.")
@audio_option
@coordinates_option
def report(fit: cd.Estimate, out: Path, **options: Any) -> None:
    """Write one file: a report, a statement for a species at a site, or GeoJSON.

    Without --by, it reports the groups that the clips were drawn by.

    \b
    Example:
      calldensity report owl --by site --by week --out owl.html
      calldensity report spring --species "Barred Owl" --site creek --out statement.html
    """
    saved = click.get_current_context().params
    species = saved["species"] if saved["folder"].is_file() else None
    click.echo(f"Wrote {cd.report(fit, out, species=species, **options)}")
    click.echo(f"\nNext: open it in a {'GIS' if str(out).endswith('json') else 'browser'}.", err=True)


@click.command(cls=Verb, everyday="out coordinates covariates")
@folder_argument
@click.option(
    "--out", type=click.Path(dir_okay=False), help="A Darwin Core archive (.zip), .geojson, .csv or .xlsx."
)
@coordinates_option
@covariates_option
@click.option(
    "--scientific", metavar="TABLE", help="Of species and scientific, if the scores had no such names."
)
@click.option("--listeners", is_flag=True, help="Include the listeners' names and notes.")
@species_option
def records(folder: Path, out: str | None, covariates: str | None, **options: Any) -> None:
    """The verified calls, with names, places and times, for an archive or a GIS.

    \b
    Example:
      calldensity records spring --coordinates 0.1 --out records.zip
    """
    table = cd.records(open_review(folder, covariates), out, **options)
    disputed = table["identificationVerificationStatus"] != "verified"
    counts = (
        table.assign(disputed=disputed)
        .groupby("vernacularName")
        .agg(records=("disputed", "size"), sites=("locationID", "nunique"), disputed=("disputed", "sum"))
    )
    emit(None, counts.reset_index(names="species"), None)
    if out is None:
        tell_next("records", *given("folder", "covariates", *options), "--out", "records.zip")
    else:
        click.echo(f"Wrote {len(table):,} records to {out}")


@click.command(cls=Verb, everyday="by reference with out")
@estimate_options
@click.option(
    "--between",
    "column",
    metavar="COLUMN",
    help="The --by column to compare, within each group of the others.",
)
@click.option("--reference", metavar="LEVEL", help="Compare every level with this one.  [default: all pairs]")
@click.option(
    "--with",
    "others",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Another review or saved estimate, to compare group by group. Repeat for several.",
)
@click.option(
    "--table",
    type=click.Choice(["densities", "richness", "classifiers"]),
    default="densities",
    help="The table to give. Classifiers need --with, on the same audio.",
)
@out_option
def compare(
    fit: cd.Estimate,
    column: str | None,
    reference: str | None,
    others: dict[Path, cd.Estimate],
    table: str,
    out: Path | None,
) -> None:
    """Differences and ratios of call density between groups, or between surveys.

    \b
    Example:
      calldensity compare owl --by site --reference north
      calldensity compare 2023.estimate --with 2024.estimate
    """
    fits = {Path(click.get_current_context().params["folder"]): fit, **others}
    named = {path.stem: fit for path, fit in fits.items()}
    named = named if len(named) == len(fits) else {str(path): fit for path, fit in fits.items()}
    compared: Any = named if others else fit
    if table == "richness":
        compared = {n: cd.richness(own) for n, own in named.items()} if others else cd.richness(fit, column)
    comparison = cd.compare(compared, column, reference=reference)
    emit(comparison, comparison.classifiers() if table == "classifiers" else comparison.tidy(), out)
    _tell_report()


_FIT_TABLES = ("densities", "anova", "trend", "index", "checks", "sensitivity")


@click.command(cls=Verb, everyday="covariates species table out")
@folder_argument
@click.argument("formula")
@covariates_option
@species_option
@click.option(
    "--table",
    type=click.Choice(["coefficients", "odds-ratios", "presence", *_FIT_TABLES]),
    default="coefficients",
    help="The table to give.",
)
@click.option("--draws", type=int, help="The draws in each of the four chains.")
@click.option("--nuts", is_flag=True, help="Sample with PyMC's NUTS, which is far slower.")
@click.option("--methods", is_flag=True, help="Also print a paragraph for a methods section.")
@click.option("--target-accept", type=float, help="For NUTS: nearer to 1 is slower, and cures divergences.")
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the whole fit in a netCDF (.nc) file.",
)
@level_option
@seed_option
@out_option
def fit(
    folder: Path,
    formula: str,
    covariates: str | None,
    species: tuple[str, ...],
    table: str,
    draws: int | None,
    nuts: bool,
    methods: bool,
    target_accept: float | None,
    save: Path | None,
    level: float,
    seed: int | None,
    out: Path | None,
) -> None:
    """Test whether calling differs by treatment, elevation or year.

    FORMULA is written as in R, without a response. The exit status is 1 if the fit has not converged.

    \b
    Example:
      calldensity fit spring "~ treatment + (1 | site)" --covariates sites.csv --species all
    """
    from calldensity import bayes
    from calldensity.bayes.record import check_destination

    # Before the sampling, which a mistyped name would waste.
    if save is not None:
        check_destination(save)
    if out is not None:
        protect_answers(out)
    review = open_review(folder, covariates)
    accept = bayes.Sampling.target_accept if target_accept is None else target_accept
    sampling = bayes.Sampling(draws=draws, nuts=nuts, target_accept=accept, progress=sys.stderr.isatty())
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        result = bayes.fit(review, formula, species=species, level=level, sampling=sampling, rng=seed)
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
@estimate_options
@click.option("--precision", default=0.9, help="The wanted share of detections that hold a call.")
@out_option
def thresholds(fit: cd.Estimate, precision: float, out: Path | None) -> None:
    """The score threshold for a wanted precision, and the recall there.

    --out writes precision and recall at every threshold.
    """
    result = cd.thresholds(fit, precision=precision)
    emit(result, result.tidy(), out)
    tell_next("probabilities", *given("folder"), *given(*_FITTING), "--out", "windows.parquet")


@click.command(cls=Verb, everyday="out by species")
@estimate_options
@scores_option
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new .parquet or .csv file.",
)
def probabilities(fit: cd.Estimate, moved: Path | None, out: Path) -> None:
    """Write every window with the probability that it holds a call."""
    import pyarrow as pa
    import pyarrow.parquet

    from calldensity.files import replacing
    from calldensity.tables import write_table

    if out.suffix.lower() not in (".parquet", ".csv"):
        raise ValueError(f"{out} must end in .parquet or .csv.")
    if out.exists():
        raise FileExistsError(f"{out} already exists. Choose a new name.")
    assert fit.review is not None
    chunks = cd.probability_chunks(fit, scores=moved_scores(fit.review, moved))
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
    _tell_report()


@click.command(cls=Verb, everyday="by table out")
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@by_option("Date the seasons of each group of a column, such as site.")
@covariates_option
@species_option
@click.option("--crossing", default=0.01, help="The weekly share at which a season starts and ends.")
@click.option(
    "--year-starts",
    type=click.IntRange(1, 12),
    metavar="MONTH",
    help="When one season's year gives way to the next.  [default: half a year from the calling]",
)
@click.option("--precision", default=0.9, help="The precision that thresholds from the review aim at.")
@click.option("--threshold", type=float, help="One threshold for every group, in place of those.")
@click.option(
    "--thresholds",
    type=click.Path(exists=True, dir_okay=False),
    help="Or a table of each group's threshold, as `calldensity evaluate --table thresholds` writes.",
)
@click.option(
    "--table", type=click.Choice(["seasons", "dates", "weekly"]), default="seasons", help="The table to give."
)
@scores_option
@level_option
@seed_option
@out_option
def occurrence(
    folder: Path,
    covariates: str | None,
    threshold: float | None,
    thresholds: str | None,
    table: str,
    moved: Path | None,
    seed: int | None,
    out: Path | None,
    **options: Any,
) -> None:
    """First and last dates, and when each season starts, peaks and ends.

    FOLDER is a review, or an estimate by date that was saved.

    \b
    Example:
      calldensity occurrence song --by site --table weekly --out weeks.csv
    """
    if thresholds and threshold is not None:
        raise click.UsageError("Give --threshold or --thresholds, not both.")
    source = open_review(folder, covariates) if folder.is_dir() else cd.load_estimate(folder)
    review = source if isinstance(source, cd.Review) else source.review
    cuts = _read_thresholds(thresholds, options["by"]) if thresholds else threshold
    result = cd.occurrence(
        source, threshold=cuts, scores=moved_scores(review, moved) if review else None, rng=seed, **options
    )
    if table == "weekly":
        emit(None, result.weekly(), out)
    else:
        emit(result, result.tidy() if table == "seasons" else result.dates(), out)
    if folder.is_dir():
        tell_next("report", folder, *by_words([*options["by"], "week"]), *given("covariates", "species"))


def _read_thresholds(path: str, by: tuple[str, ...]) -> pd.DataFrame:
    from calldensity.tables import read_table, to_numbers

    table = read_table(path, expect=["threshold", "species", *by])
    if "threshold" not in table:
        raise ValueError(f"{path} has no threshold column. It has {', '.join(map(str, table))}.")
    return table.assign(threshold=to_numbers(table["threshold"], source=path))


@click.command(cls=Verb, everyday="by table out")
@click.argument("labelled", type=click.Path(exists=True, path_type=Path))
@by_option("Judge each group of a column, such as site.")
@click.option(
    "--table",
    type=click.Choice(["summary", "curve", "thresholds"]),
    default="summary",
    help="The table to give.",
)
@click.option("--precision", default=0.9, help="The precision that the thresholds aim at.")
@out_option
def evaluate(labelled: Path, by: tuple[str, ...], table: str, precision: float, out: Path | None) -> None:
    """Average precision and ROC-AUC, straight from labelled windows.

    LABELLED is a review's folder, or a table of score and label. A table is taken to be a random sample,
    unless it has a weight column.

    \b
    Example:
      calldensity evaluate audit.csv --by site --table thresholds --out thresholds.csv
    """
    if out is not None and out.exists() and out.samefile(labelled):
        raise ValueError(f"{out} holds the labels, and must not be overwritten. Choose another name.")
    result = cd.evaluate(cd.load_review(labelled) if labelled.is_dir() else labelled, by=by)
    if table == "summary":
        emit(result, result.tidy(), out)
    else:
        emit(None, result.curve() if table == "curve" else result.thresholds(precision), out)
    if labelled.is_dir():
        tell_next("thresholds", labelled, *given("by", "precision"))
    elif table != "thresholds":
        tell_next("evaluate", labelled, *given("by", "precision"), "--table", "thresholds")
