from pathlib import Path

import click

from calldensity.cli.options import emit, estimate_options, out_option
from calldensity.estimates import thresholding
from calldensity.estimates.result import Estimate


@click.command()
@estimate_options
@click.option("--precision", default=0.9, help="The wanted share of detections that hold a call.")
@out_option
def thresholds(fit: Estimate, precision: float, out: Path | None) -> None:
    """The score threshold for a wanted precision, and the recall there.

    --out writes precision and recall at every threshold.
    """
    result = thresholding.thresholds(fit, precision=precision)
    emit(result, result.tidy(), out)
