"""What the report, the statement and the archive share: templates, and spans of time."""

import io
import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from calldensity.tables import write_table


def render(template: str, /, **values: Any) -> bytes:
    """Every value is escaped, and the control characters that XML forbids become spaces."""
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.filters["csv"] = _csv
    return re.sub(rb"[\x00-\x08\x0b-\x1f]", b" ", environment.get_template(template).render(values).encode())


def _csv(table: pd.DataFrame) -> str:
    stream = io.StringIO()
    write_table(table, stream)
    return b64encode(stream.getvalue().encode("utf-8-sig")).decode()


def as_ranges(values: Iterable[Any], *, hours: bool = False) -> str:
    """Days, or hours of the day, as unbroken runs.

    >>> as_ranges([4, 5, 23], hours=True)
    '04:00 to 06:00, 23:00 to 24:00'
    >>> as_ranges(pd.to_datetime(["2023-05-01", "2023-05-02", "2023-05-09"]))
    '2023-05-01 to 2023-05-02, 2023-05-09'
    """
    known, step = {value for value in values if pd.notna(value)}, 1 if hours else pd.Timedelta(days=1)
    ends = (sorted(value for value in known if value + side * step not in known) for side in (-1, 1))
    return ", ".join(
        f"{a:02.0f}:00 to {b + 1:02.0f}:00" if hours else f"{a:%Y-%m-%d}" + f" to {b:%Y-%m-%d}" * (a < b)
        for a, b in zip(*ends, strict=True)
    )
