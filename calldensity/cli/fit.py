import sys
import warnings
from pathlib import Path

import click

from calldensity.cli.options import (
    emit,
    folder_argument,
    level_option,
    out_option,
    protect_answers,
    seed_option,
)
from calldensity.review import load_review


@click.command()
@folder_argument
@click.argument("formula")
@click.option(
    "--covariates",
    type=click.Path(exists=True, dir_okay=False),
    help="A table of more columns for the formula, keyed by file or site.",
)
@click.option("--species", help="Which one, if the review has several.")
@click.option(
    "--table",
    type=click.Choice(["coefficients", "odds-ratios", "densities"]),
    default="coefficients",
    help="The table to give.",
)
@click.option("--draws", default=1000, help="The draws that each of the four chains keeps.")
@click.option("--target-accept", type=float, help="Nearer to 1 is slower, and cures divergences.")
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
    species: str | None,
    table: str,
    draws: int,
    target_accept: float | None,
    save: Path | None,
    level: float,
    seed: int | None,
    out: Path | None,
) -> None:
    """Test whether calling differs by treatment, elevation or year.

    FORMULA is written as in R, without a response. The exit status is 1 if the chains have not converged.

    \b
    Example:
      calldensity fit owl "~ treatment + (1 | site)" --covariates sites.csv
    """
    from calldensity import bayes
    from calldensity.bayes.record import check_destination

    # Before the sampling, which a mistyped name would waste.
    if save is not None:
        check_destination(save)
    if out is not None:
        protect_answers(out)
    review = load_review(folder)
    if covariates:
        review = review.with_covariates(covariates)
    accept = bayes.Sampling.target_accept if target_accept is None else target_accept
    sampling = bayes.Sampling(draws=draws, target_accept=accept, progress=sys.stderr.isatty())
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        result = bayes.fit(review, formula, species=species, level=level, sampling=sampling, rng=seed)
    if save is not None:
        result.save(save)
    rows = result.densities() if table == "densities" else result.tidy(odds_ratios=table == "odds-ratios")
    emit(result if table == "coefficients" else rows.to_string(index=False), rows, out)
    if not result.converged:
        raise click.ClickException(result.diagnostics.verdict())
