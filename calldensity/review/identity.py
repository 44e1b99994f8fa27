"""Whether recordings and features are those that a review knew, however they are now read and named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.scores import Features, Scores, folded
from calldensity.scores.covariates import spelled
from calldensity.scores.groups import only_in_sheet
from calldensity.scores.paths import match_files, match_near

_ELSEWHERE = "\n"  # a site that the other side lacks


def same_recordings(ours: pd.DataFrame, theirs: pd.DataFrame) -> "pd.Series[str]":
    """For each of our rows, their name for the same recording, or NaN. Both have `file` and perhaps `site`.

    Recorders on one schedule write the same names, so a recording of one site is never one of another.

    >>> bog = pd.DataFrame({"file": ["a.wav"], "site": "Bog"})
    >>> both = pd.DataFrame({"file": ["fen/a.wav", "bog/a.wav"], "site": ["fen", "bog"]})
    >>> same_recordings(bog, both).tolist(), same_recordings(both, bog).tolist()
    (['bog/a.wav'], [nan, 'a.wav'])
    """
    rows, known = _pairs(ours), _pairs(theirs).drop_duplicates()
    near = only_in_sheet(ours).any() or only_in_sheet(theirs).any()
    pairs = rows.drop_duplicates().reset_index(drop=True)
    site, their_site = _site_among(pairs, set(known["site"])), _site_among(known, set(pairs["site"]))
    found = np.full(len(pairs), np.nan, object)
    files_at = {name: own.unique().tolist() for name, own in known["file"].groupby(their_site)}
    # What has no site on one side may be anywhere on the other.
    among = files_at | {"": known["file"].unique().tolist(), _ELSEWHERE: files_at.get("", [])}
    for place, names in pairs["file"].groupby(site.where(site.isin(among), _ELSEWHERE)):
        if files := among[place]:
            if not names.is_unique:
                names = names.mask(names.duplicated(keep=False), site[names.index] + "/" + names)
            at = match_files(names.tolist(), files)
            at = match_near(names.tolist(), files, at) if near else at
            found[names.index] = np.array([*files, np.nan], object)[at]
    return rows.merge(pairs.assign(found=found), how="left")["found"].set_axis(ours.index)


def _pairs(table: pd.DataFrame) -> pd.DataFrame:
    sites = spelled(table["site"]) if "site" in table else pd.Series("", table.index)
    names = {name: _site_name(name) for name in sites.unique()}
    return pd.DataFrame({"file": table["file"].astype(str), "site": sites.map(names).astype(str)})


def _site_name(name: str) -> str:
    """A spreadsheet drops the zeros before a number."""
    return str(int(name)) if name.isdecimal() else folded(name)


def _site_among(pairs: pd.DataFrame, sites: set[str]) -> "pd.Series[str]":
    """Each recording's site. One that is none of these may lie in a folder that is."""

    def site_of(file: str, own: str) -> str:
        folders = map(_site_name, reversed(file.replace("\\", "/").split("/")[:-1]))
        return next((name for name in folders if name in named), own)

    named, site = sites - {""}, pairs["site"].copy()
    if named and (unknown := ~site.isin(named)).any():
        site[unknown] = list(map(site_of, pairs["file"][unknown].tolist(), site[unknown].tolist()))
    return site


@dataclass(frozen=True, eq=False)
class FeatureSums:
    """A fingerprint of the features of each block's recording, which rows in another order also have.

    `read` is what it was taken from, so that unchanged files are read only once.
    """

    by_block: Floats
    read: object = None

    @classmethod
    def of(
        cls, scores: Scores, species: Sequence[str], last: "FeatureSums | None" = None
    ) -> "FeatureSums | None":
        if (features := scores.features) is None:
            return None
        paths = features.source if isinstance(features, Features) else ()
        read = scores, [path.stat().st_mtime_ns for path in paths] if isinstance(paths, list) else ()
        if last and last.read == read:
            return last
        # The weights tell a value in one window from the same value in another.
        parts = [
            (size * (2 + np.cos(rows["start"]))).groupby(rows["file"].astype(str)).sum()
            for rows, size in _sizes(features, species)
        ]
        sums = pd.concat(parts or [pd.Series([], dtype=float)]).groupby(level=0).sum()
        code, files = pd.factorize(scores.blocks["file"].astype(str))
        place = match_files(files.tolist(), sums.index.tolist(), skip_shared=True)
        return cls(np.append(sums, 0.0)[place][code], read)

    def agree(self, by_block: Floats) -> bool:
        """Within the rounding of a network that is run again."""
        return np.allclose(self.by_block, by_block, rtol=1e-5, atol=0)


def _sizes(features: Features | Scores, species: Sequence[str]) -> Iterator[tuple[pd.DataFrame, Floats]]:
    if isinstance(features, Features):
        for rows, values in features.batches():
            yield rows, np.abs(values).sum(axis=1, dtype=np.float64)
        return
    for name in filter(None, (features.namesake(name, species) for name in species)):
        yield from ((rows, np.abs(rows["score"].to_numpy(np.float64))) for rows in features.rows(name))
