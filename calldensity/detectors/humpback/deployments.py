"""Which recordings were made together, and which of those groups to hold out of training."""

import os
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.detectors.humpback.labels import Table, match_paths
from calldensity.review.options import Names, as_names
from calldensity.tables import read_table

HELD_OUT_SHARE = 0.2
# HARP, Song Meter and Swift put a name before the date and time, and SoundTrap its serial number.
_RECORDER = re.compile(r"(.+?)[_.-](?:\d{2})?\d{6}[_T-]?\d{6}(?:\D|$)")


def deployments_of(spans: pd.DataFrame, table: Table | None) -> dict[str, str]:
    """Each path's deployment: from a table, a review's sites, the recorder in its name, or its folder."""
    paths = spans["path"].unique().tolist()
    root = Path(os.path.commonpath([Path(path).parent for path in paths]))
    if table is not None:
        return _from_table(paths, root, table)
    sited = spans[spans["site"] != ""]
    sites = dict(zip(sited["path"], sited["site"], strict=True))
    folders = {path: (Path(path).relative_to(root).parts[:-1] or (root.name,))[0] for path in paths}
    recorders = {path: found[1] for path in paths if (found := _RECORDER.match(Path(path).name))}
    guessed = recorders if len(recorders) == len(paths) and len(set(recorders.values())) > 1 else folders
    # An annotated recording joins the site of the reviewed ones that it was made with.
    renamed = {name: name for name in guessed.values()} | {
        guessed[path]: site for path, site in sites.items()
    }
    return {path: renamed[name] for path, name in guessed.items()} | sites


def _from_table(paths: list[str], root: Path, table: Table) -> dict[str, str]:
    names = ["file", "deployment", "site"]
    rows = table if isinstance(table, pd.DataFrame) else read_table(table, expect=names)
    column = next((name for name in names[1:] if name in rows), None)
    if "file" not in rows or column is None:
        raise ValueError(f"deployments needs the columns file and deployment; it has {list(rows.columns)}.")
    rows = rows[["file", column]].dropna().astype(str).drop_duplicates()
    rows = rows[rows[column] != ""]
    if (twice := rows["file"].duplicated()).any():
        raise ValueError(f"deployments puts {rows['file'][twice].iloc[0]} in more than one {column}.")
    matched = match_paths(rows["file"].tolist(), list(map(Path, paths)), root)
    found = {str(matched[file]): name for file, name in rows.itertuples(index=False) if file in matched}
    if lost := [path for path in paths if path not in found]:
        raise ValueError(f"deployments has no {column} for {len(lost):,} recordings, such as {lost[0]}.")
    return found


def hold_out(
    windows: pd.DataFrame, validation: Names, seen: Collection[str], rng: np.random.Generator
) -> list[str]:
    """The deployments to validate on. `seen` are those that the starting model has already learnt from.

    By default they hold about a fifth of the windows, and never most of the calls or of the non-calls.
    """
    names = sorted(set(windows["deployment"]))
    if validation is not None:
        for name in as_names(validation):
            if name not in names:
                raise ValueError(f"There is no deployment {name!r} to validate on. There are {names[:60]}.")
            if name in seen:
                raise ValueError(f"The starting model was trained on {name!r}, which cannot validate it.")
        return sorted(as_names(validation))

    def count(rows: pd.DataFrame) -> pd.DataFrame:
        table = pd.crosstab(rows["deployment"], rows["call"])
        return table.reindex(index=names, columns=[False, True], fill_value=0)

    size, judged = count(windows), count(windows[windows["weight"] > 0])
    held: list[str] = []
    for name in rng.permutation(names).tolist():
        lacking = judged.loc[held].sum() == 0
        wanted = lacking if lacking.any() else size.loc[held].sum() < HELD_OUT_SHARE * size.sum()
        fits = (size.loc[[*held, name]].sum() <= size.sum() / 2).all()
        if name not in seen and fits and judged.loc[name][wanted].any():
            held.append(name)
    return sorted(held) if judged.loc[held].sum().all() else []
