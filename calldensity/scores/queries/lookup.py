"""Find particular windows of one species: by rank, by score, or by file and start."""

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.scores.effort.grid import START_SLACK, nth_missing
from calldensity.scores.effort.layout import Slots
from calldensity.scores.paths import match_files
from calldensity.scores.queries.listing import Listed, Listing
from calldensity.scores.runs import Array, places, run_heads, run_lengths
from calldensity.stats.bins import cell_of


def locate(listing: Listing, edges: Floats, block: Ints, cell: Ints, rank: Ints) -> pd.DataFrame:
    cells, slots = len(edges) + 2, listing.layout.slots
    if ((block < 0) | (block >= len(listing.file_codes)) | (cell < 0) | (cell >= cells) | (rank < 0)).any():
        raise ValueError("A block, cell or rank is out of range.")
    rows = listing.in_blocks(block)
    key = rows["block"] * cells + cell_of(rows["score"], edges)
    order = np.argsort(key, kind="stable")
    first, stop = (np.searchsorted(key[order], block * cells + cell, side=side) for side in ("left", "right"))
    exists = first + rank < stop
    found = {name: np.full(len(block), np.nan) for name in ("start", "length", "score")}
    for name, values in found.items():
        values[exists] = rows[name][order[(first + rank)[exists]]]
    if slots and (unlisted := cell == 0).any():
        order = np.argsort(rows["block"], kind="stable")
        taken = slots.grid.index(rows["start"]) - slots.first[rows["block"]]
        nth = nth_missing(rows["block"][order], taken[order], block[unlisted], rank[unlisted])
        exists[unlisted] = nth < slots.size[block[unlisted]]
        found["start"][unlisted], found["length"][unlisted] = _on_grid(slots, block[unlisted], nth)
    if not exists.all():
        at = exists.argmin()
        raise ValueError(f"Cell {cell[at]} of block {block[at]} has no window of rank {rank[at]}.")
    return listing.frame(block, **found).drop(columns="block")


def _on_grid(slots: Slots, block: Ints, nth: Ints) -> tuple[Floats, Floats]:
    start = slots.grid.start(slots.first[block] + nth)
    return start, np.minimum(slots.grid.window, slots.duration[block] - start)


def top(listing: Listing, groups: Ints, k: int) -> pd.DataFrame:
    def best(group: Ints, score: Floats, luck: Array) -> Ints:
        order = np.lexsort((luck, -score, group))
        return order[places(run_lengths(run_heads(group[order]), len(order))) < k]

    def candidates(listed: Listed) -> Ints:
        # The k-th highest of a group's maxima over short stretches is a floor for its k highest rows.
        heads = np.union1d(listed.heads, np.arange(0, len(listed.score), 256))
        group, highest = groups[listed.blocks_at(heads)], np.maximum.reduceat(listed.score, heads)
        leading = best(group, highest, heads)
        floor = np.full(groups.max() + 1, np.inf)
        np.minimum.at(floor, group[leading], highest[leading])
        floor[np.bincount(group, minlength=len(floor)) < k] = -np.inf
        rows = np.flatnonzero(listed.score >= np.repeat(floor[group], run_lengths(heads, len(listed.score))))
        block = listed.blocks_at(rows)
        return rows[best(groups[block], listed.score[rows], listing.window_hash(block, listed.start[rows]))]

    rows = listing.gather(candidates)
    kept = best(groups[rows["block"]], rows["score"], listing.window_hash(rows["block"], rows["start"]))
    return listing.frame(**{name: values[kept] for name, values in rows.items()})


def find(listing: Listing, file: list[str], start: Floats) -> pd.DataFrame:
    codes, names = pd.factorize(pd.Series(file, dtype=object))
    known = listing.files.tolist()
    asked = pd.DataFrame({"code": match_files(list(names), known)[codes], "asked": start})
    asked = asked[np.isfinite(start) & (asked["code"] >= 0)].sort_values("asked")
    blocks = np.flatnonzero(np.isin(listing.file_codes, asked["code"]))
    windows = pd.DataFrame(listing.in_blocks(blocks))
    if slots := listing.layout.slots:
        windows = pd.concat([windows, _nearest_on_grid(listing, slots, blocks, asked)])
        index = slots.grid.index(windows["start"].to_numpy())
        windows = windows[~windows[["block"]].assign(index=index).duplicated().to_numpy()]
    windows = windows.assign(code=listing.file_codes[windows["block"]]).sort_values("start")
    near = (
        pd.merge_asof(
            asked,
            windows,
            left_on="asked",
            right_on="start",
            by="code",
            direction="nearest",
            tolerance=START_SLACK,  # type: ignore[arg-type]
        )
        .set_axis(asked.index)
        .dropna(subset="block")
    )
    columns = (near[name].to_numpy() for name in ("start", "length", "score"))
    found = listing.frame(near["block"].to_numpy(np.int64), *columns).set_axis(near.index)
    found = found.reindex(range(len(start)))
    return found.fillna({"block": -1, "file": pd.Series(file), "start": pd.Series(start)}).astype(
        {"block": np.int64}
    )


def _nearest_on_grid(listing: Listing, slots: Slots, blocks: Ints, asked: pd.DataFrame) -> pd.DataFrame:
    code, index = asked["code"].to_numpy(), slots.grid.index(asked["asked"].to_numpy().clip(0, 2.0**29))
    keys = listing.file_codes[blocks] << 36 | slots.first[blocks]
    block = blocks[(np.searchsorted(keys, code << 36 | index, side="right") - 1).clip(min=0)]
    nth = index - slots.first[block]
    inside = (listing.file_codes[block] == code) & (nth >= 0) & (nth < slots.size[block])
    start, length = _on_grid(slots, block[inside], nth[inside])
    return pd.DataFrame({"block": block[inside], "start": start, "length": length, "score": np.nan})
