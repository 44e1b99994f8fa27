import sys
import warnings
from pathlib import Path

import click

from calldensity.cli.options import (
    covariates_option,
    emit,
    folder_argument,
    level_option,
    open_review,
    out_option,
    protect_answers,
    seed_option,
)


@click.command()
@folder_argument
@click.argument("formula")
@covariates_option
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
    review = open_review(folder, covariates)
    accept = bayes.Sampling.target_accept if target_accept is None else target_accept
    sampling = bayes.Sampling(draws=draws, target_accept=accept, progress=sys.stderr.isatty())
    with warnings.catch_warnings(action="ignore", category=bayes.ConvergenceWarning):
        result = bayes.fit(review, formula, species=species, level=level, sampling=sampling, rng=seed)
    if save is not None:
        result.save(save)
    rows = result.densities() if table == "densities" else result.tidy(odds_ratios=table == "odds-ratios")
    emit(result if table == "coefficients" else None, rows, out)
    if not result.converged:
        raise click.ClickException(result.diagnostics.verdict())
