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
    shared = site.isin(their_site) & (site != "")
    parts = [(site == name, their_site == name) for name in site[shared].unique()]
    # What has no site on one side may be anywhere on the other.
    parts += [(site == "", ~their_site.isin(site[shared])), (~shared & (site != ""), their_site == "")]
    for own, among in parts:
        names, files = pairs["file"][own], known["file"][among].unique().tolist()
        if len(names) and files:
            names = names.mask(names.duplicated(keep=False), site[own] + "/" + names)
            place = match_files(names.tolist(), files)
            place = match_near(names.tolist(), files, place) if near else place
            found[own] = np.array([*files, np.nan], object)[place]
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
        return own if own in named else next((name for name in folders if name in named), own)

    named = sites - {""}
    found = map(site_of, pairs["file"].tolist(), pairs["site"].tolist())
    return pd.Series(list(found), pairs.index, dtype=str) if named else pairs["site"]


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
