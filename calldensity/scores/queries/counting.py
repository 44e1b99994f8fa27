"""Whole-table sums over one species: a tally of its scores, counts by block and cell, a fingerprint."""

import hashlib
import unicodedata
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from calldensity.arrays import Bools, Floats, Ints
from calldensity.scores.queries.listing import Listed, Listing, mix
from calldensity.scores.runs import Array

EXACT_ROWS = 2**21
SAMPLE_ROWS = 2**19
EXACT_TAIL = 2**17
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
TABLE_SHIFT = 14


def tally(listing: Listing, blocks: Bools | None, rows: int) -> tuple[Floats, Ints]:
    """Distinct scores and their counts. `rows` is how many lie in the blocks."""

    def chosen(listed: Listed) -> slice | Array:
        return slice(None) if blocks is None else listed.spread(blocks[listed.run_block])

    if rows <= EXACT_ROWS:
        scores = listing.map(lambda listed: listed.score[chosen(listed)], blocks)
        return np.unique(np.concatenate([np.empty(0), *scores]), return_counts=True)

    # Windows are sampled by their hash, so that the order of the rows does not matter.
    limit, floor = np.uint64(2**64 * SAMPLE_ROWS // rows), -np.inf

    def sift(listed: Listed) -> tuple[Floats, Floats]:
        which = chosen(listed)
        score, luck = listed.score[which], listing.keys(listed)[which] * GOLDEN
        luck ^= luck >> np.uint64(32)
        luck *= GOLDEN
        return score[np.flatnonzero(luck < limit)], score[np.flatnonzero(score > floor)]

    samples, tail = [], np.empty(0)
    for sample, high in listing.map(sift, blocks):
        samples.append(sample)
        tail = np.concatenate([tail, high])
        if len(tail) > EXACT_TAIL:
            floor = max(floor, np.partition(tail, -EXACT_TAIL - 1)[-EXACT_TAIL - 1])
            tail = tail[tail > floor]
    sample = np.concatenate(samples)
    values, counts = np.unique(np.append(sample[sample <= floor], floor), return_counts=True)
    below = np.rint(np.cumsum(counts) * ((rows - len(tail)) / counts.sum())).astype(np.int64)
    top, top_counts = np.unique(tail, return_counts=True)
    return np.append(values, top), np.append(np.diff(below, prepend=0), top_counts)


def listed_by_block(listing: Listing) -> Ints:
    total = np.zeros(len(listing.file_codes), np.int64)
    for block, count in listing.map(lambda listed: (listed.run_block, listed.run_size)):
        np.add.at(total, block, count)
    return total


def _table_search(edges: Floats) -> Callable[[Floats], Array]:
    """`np.searchsorted`, but quicker: a score's leading bits settle it, unless an edge shares them."""

    def bucket(values: Floats) -> Array:
        with np.errstate(over="ignore"):
            return values.astype(np.float32).view(np.uint32) >> TABLE_SHIFT

    with np.errstate(invalid="ignore"):
        members = (np.arange(2 ** (32 - TABLE_SHIFT), dtype=np.uint32) << TABLE_SHIFT).view(np.float32)
        table = np.searchsorted(edges, members.astype(np.float64)).astype(np.int32)
    table[bucket(np.append(edges, [0.0, -0.0]))] = -1

    def search(scores: Floats) -> Array:
        below = table.take(bucket(scores))
        unsettled = np.flatnonzero(below < 0)
        below[unsettled] = np.searchsorted(edges, scores[unsettled])
        return below

    return search


def count(listing: Listing, edges: Floats, unlisted: Ints) -> sparse.csr_array:
    cells = len(edges) + 2
    edges_below = partial(np.searchsorted, edges) if listing.size <= SAMPLE_ROWS else _table_search(edges)

    def entries(listed: Listed) -> tuple[Array, Array, Array]:
        blocks, local = np.unique(listed.run_block, return_inverse=True)
        key = listed.spread(local * cells + 1)
        key += edges_below(listed.score)
        if len(blocks) * cells <= 8 * len(key):
            dense = np.bincount(key)
            key = np.flatnonzero(dense)
            counts = dense[key]
        else:
            key, counts = np.unique(key, return_counts=True)
        return blocks[key // cells].astype(np.int32), (key % cells).astype(np.int32), counts.astype(np.int32)

    some = np.flatnonzero(unlisted).astype(np.int32)
    pieces = [(some, np.zeros_like(some), unlisted[some]), *listing.map(entries)]
    block, cell, counts = (np.concatenate(column) for column in zip(*pieces, strict=True))
    del pieces
    return sparse.csr_array((counts, (block, cell)), shape=(len(unlisted), cells))


def fingerprint(listing: Listing, windows: Ints, window: float) -> str:
    """SHA-256 over the files, each one's number of windows, and a sum over rows that ignores their order."""

    def row_sum(listed: Listed) -> int:
        bits = listing.keys(listed)
        bits += np.uint64(1)  # or a score of 0 in the very first window would add nothing
        bits *= GOLDEN
        bits ^= (listed.score + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
        return int(mix(bits).sum())

    digest = hashlib.sha256(f"{window:.4f} {sum(listing.map(row_sum)) % 2**64}".encode())
    files = listing.files.tolist()
    digest.update(unicodedata.normalize("NFC", "\n".join(files).replace("\\", "/")).encode())
    digest.update(np.bincount(listing.file_codes, windows).astype("<i8").tobytes())
    return digest.hexdigest()
