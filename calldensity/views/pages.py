"""What the report, the statement and the archive share: templates, file names and spans of time."""

import io
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from calldensity.files import require_folder
from calldensity.tables import write_table


def render(template: str, /, **values: Any) -> bytes:
    """Every value is escaped, and the control characters that XML forbids become spaces."""
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"rows": _rows, "csv": _csv}
    return re.sub(rb"[\x00-\x08\x0b-\x1f]", b" ", environment.get_template(template).render(values).encode())


def _rows(table: pd.DataFrame, headings: Sequence[str] = ()) -> str:
    """A table's body, far faster than a template's loop would write it, with each new heading in a row."""
    rows = [
        f"<tr><td>{'<td>'.join(escape(str(cell)) for cell in row)}" for row in table.astype(str).to_numpy()
    ]
    for at, heading in enumerate(headings):
        if not at or heading != headings[at - 1]:
            rows[at] = f'<tr class="heading"><td colspan="{table.shape[1]}">{escape(heading)}{rows[at]}'
    return "\n".join(rows)


def _csv(table: pd.DataFrame) -> str:
    stream = io.StringIO()
    write_table(table, stream)
    return b64encode(stream.getvalue().encode("utf-8-sig")).decode()


def check_path(out: str | PathLike[str], *suffixes: str) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {path.name!r}: end its name in {' or '.join(suffixes)}.")
    require_folder(path)
    return path


def runs(values: Iterable[Any], *, hours: bool = False) -> str:
    """Days, or hours of the day, as unbroken runs.

    >>> runs([4, 5, 23], hours=True), runs(pd.to_datetime(["2023-05-01", "2023-05-02", "2023-05-09"]))
    ('04:00 to 06:00, 23:00 to 24:00', '2023-05-01 to 2023-05-02, 2023-05-09')
    """
    known, step = {value for value in values if pd.notna(value)}, 1 if hours else pd.Timedelta(days=1)
    ends = (sorted(value for value in known if value + side * step not in known) for side in (-1, 1))
    return ", ".join(
        f"{a:02.0f}:00 to {b + 1:02.0f}:00" if hours else f"{a:%Y-%m-%d}" + f" to {b:%Y-%m-%d}" * (a < b)
        for a, b in zip(*ends, strict=True)
    )
