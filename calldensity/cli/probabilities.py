import itertools
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet

from calldensity.cli.options import estimate_options, moved_scores, scores_option
from calldensity.estimates.calibrating import probability_chunks
from calldensity.estimates.result import Estimate
from calldensity.tables import write_table


@click.command()
@estimate_options
@scores_option
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new .parquet or .csv file.",
)
def probabilities(fit: Estimate, moved: Path | None, out: Path) -> None:
    """Write every window with the probability that it holds a call."""
    if out.suffix.lower() not in (".parquet", ".csv"):
        raise ValueError(f"{out} must end in .parquet or .csv.")
    if out.exists():
        raise FileExistsError(f"{out} already exists. Choose a new name.")
    if not out.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {out}: the folder {out.parent} does not exist.")
    assert fit.review is not None
    chunks = probability_chunks(fit, scores=moved_scores(fit.review, moved))
    first, partial = next(chunks), out.with_name(f".{out.name}.partial")
    try:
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
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    click.echo(f"Wrote {out}")
