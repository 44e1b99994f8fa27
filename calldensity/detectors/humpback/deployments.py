"""Which recordings were made together, and which of those groups to hold out of training."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.annotations import read_file_table
from calldensity.detectors.humpback.labels import Labels, Table
from calldensity.detectors.humpback.recordings import common_folder, match_paths
from calldensity.review.options import Names, as_names
from calldensity.scores import folded

HELD_OUT_SHARE = 0.2
# HARP, Song Meter and Swift put a name before the date and time, and SoundTrap its serial number.
_RECORDER = re.compile(r"(.+?)[_.-](?:\d{2})?\d{6}[_T-]?\d{6}(?:\D|$)")


def deployments_of(labels: Labels, table: Table | None = None) -> dict[str, str]:
    """Each path's deployment: from a table, a review's sites, the recorder in its name, or its top folder."""
    paths = list(map(Path, labels.spans["path"].unique()))
    names = _guessed(paths, labels.sites) if table is None else _from_table(paths, table)
    spelling = {folded(name): name for name in sorted(names.values(), reverse=True)}
    return {path: spelling[folded(name)] for path, name in names.items()}


def _guessed(paths: list[Path], sites: dict[str, str]) -> dict[str, str]:
    root, guesses = common_folder(paths), {}
    sites_of: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        recorder, folders = _RECORDER.match(path.name), path.relative_to(root).parts[:-1]
        guess = guesses[str(path)] = recorder[1] if recorder else (folders or (root.name,))[0]
        sites_of[guess] |= {sites[str(path)]} if str(path) in sites else set()
    # A recording that no review covers joins the site of those that it was made with.
    for file, guess in guesses.items():
        if file not in sites and len(sites_of[guess]) > 1:
            raise ValueError(
                f"{file} could be from any of {sorted(sites_of[guess])[:10]}. Give a table of file and "
                "deployment as deployments=, or --deployments."
            )
    return {file: min(sites_of[guess], default=guess) for file, guess in guesses.items()} | sites


def _from_table(paths: list[Path], table: Table) -> dict[str, str]:
    rows = read_file_table(table, "deployments", deployment=("deployment", "site"))
    if "deployment" not in rows:
        raise ValueError("deployments needs a column named deployment, or site.")
    rows = rows.loc[rows["deployment"] != "", ["file", "deployment"]]
    rows = rows[~rows.assign(deployment=rows["deployment"].map(folded)).duplicated()]
    if (twice := rows["file"].duplicated()).any():
        raise ValueError(f"deployments puts {rows['file'][twice].iloc[0]} in more than one deployment.")
    matched = match_paths(rows["file"].tolist(), paths, common_folder(paths))
    found = {matched[file]: name for file, name in rows.to_numpy() if file in matched}
    if lost := [path for path in paths if path not in found]:
        raise ValueError(f"deployments has no deployment for {len(lost):,} recordings, such as {lost[0]}.")
    return {str(path): name for path, name in found.items()}


def hold_out(
    windows: pd.DataFrame,
    judged: pd.DataFrame,
    validation: Names,
    seen: Collection[str],
    rng: np.random.Generator,
) -> list[str]:
    """The deployments to validate on. `seen` are those that the starting model has already learnt from.

    By default they hold about a fifth of the `windows`, never most of the calls or of the non-calls, and
    both classes among those that can be `judged`.
    """
    names = sorted(set(windows["deployment"]))
    if validation is not None:
        spelling = {folded(name): name for name in names}
        for name in as_names(validation):
            if folded(name) not in spelling:
                raise ValueError(f"There is no deployment {name!r} to validate on. There are {names[:60]}.")
            if spelling[folded(name)] in seen:
                raise ValueError(f"The starting model was trained on {name!r}, which cannot validate it.")
        return sorted({spelling[folded(name)] for name in as_names(validation)})

    def count(rows: pd.DataFrame) -> pd.DataFrame:
        table = pd.crosstab(rows["deployment"], rows["call"])
        return table.reindex(index=names, columns=[False, True], fill_value=0)

    size, usable = count(windows), count(judged)
    held: list[str] = []
    for name in rng.permutation(names).tolist():
        lacking = usable.loc[held].sum() == 0
        wanted = lacking if lacking.any() else size.loc[held].sum() < HELD_OUT_SHARE * size.sum()
        fits = (size.loc[[*held, name]].sum() <= size.sum() / 2).all()
        if name not in seen and fits and usable.loc[name][wanted].any():
            held.append(name)
    return sorted(held) if usable.loc[held].sum().all() else []
