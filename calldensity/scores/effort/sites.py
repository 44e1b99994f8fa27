"""Give each recording a site: from a folder level, a pattern or a table."""

import re

import numpy as np
import pandas as pd

from calldensity.scores.covariates import add_columns, compact, join_covariates
from calldensity.scores.options import Table


def with_site(blocks: pd.DataFrame, site: str | int | Table | None) -> pd.DataFrame:
    if site is None:
        return blocks
    if not isinstance(site, str | int):
        return join_covariates(blocks, site)
    if site in blocks and site != "file":
        if site != "site" and "site" in blocks:
            raise ValueError(f"site={site!r} would replace the column that is already called site. Drop one.")
        return blocks.assign(site=compact(blocks[site]))
    codes, files = pd.factorize(blocks["file"])
    pattern = _pattern(site)
    sites = []
    for file in files:
        found = pattern.search(file.replace("\\", "/"))
        name = found and found["site" if "site" in pattern.groupindex else 1]
        if not name:
            raise ValueError(
                f"site={site!r} finds no site in {file!r}. Choose a folder level or a pattern that every "
                "path has, or pass a table of file and site."
            )
        sites.append(name)
    return add_columns(blocks, pd.DataFrame({"site": sites}), np.asarray(codes, np.int64), "its path")


def _pattern(site: str | int) -> re.Pattern[str]:
    level = 1 if site == "folder" else site
    if isinstance(level, int):
        if not 1 <= level <= 50:
            raise ValueError(f"site={level}: 1 is the recording's own folder, 2 the one above it, and so on.")
        return re.compile(rf"([^/]+)(?:/+[^/]+){{{level}}}$")
    try:
        pattern = re.compile(level)
    except re.error as error:
        raise ValueError(f"site={site!r} is not a valid pattern: {error}.") from None
    if not pattern.groups:
        raise ValueError(
            f"site={site!r} is no column or table. Use 'folder', a folder level such as 2, a pattern with "
            "the site in brackets such as '([A-Z]+)_', or a table of file and site."
        )
    return pattern
