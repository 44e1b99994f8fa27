"""The windows in their order in each recording, with every species' scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.scores.contents import Contents
from calldensity.scores.queries.listing import Listed, Listing
from calldensity.scores.runs import run_heads, run_lengths

BATCH_ROWS = 2**20
INDEX_BITS = 36


@dataclass(frozen=True)
class Stretch:
    """The listed rows of some whole recordings, in no particular order. The arrays are equally long.

    Attributes
    ----------
    block
        The row of `Scores.blocks`.
    recording
        The file's place in ``Scores.blocks["file"].cat.categories``.
    index
        The window's number in its recording. Neighbours differ by 1.
    species
        The place in the list of species that was asked for.
    """

    block: Ints
    recording: Ints
    index: Ints
    species: Ints
    score: Floats


@dataclass(frozen=True)
class Effort:
    """Every analysed window, as spans of consecutive windows, sorted by recording and first window.

    Span k is the `size[k]` windows numbered from `first[k]` in `recording[k]`, which all lie in `block[k]`.
    A block is one span, unless it has gaps or a covariate comes and goes within its recording. A number that
    is in no span is no effort: a gap, unreadable audio, or a window that a filter removed.
    """

    block: Ints
    recording: Ints
    first: Ints
    size: Ints

    def block_of(self, recording: Ints, index: Ints) -> Ints:
        """The block of each window, or -1 where it is no effort."""
        keys = self.recording << INDEX_BITS | self.first
        span = (np.searchsorted(keys, (recording << INDEX_BITS) + index, side="right") - 1).clip(min=0)
        nth = index - self.first[span]
        inside = (self.recording[span] == recording) & (nth >= 0) & (nth < self.size[span])
        return np.where(inside, self.block[span], -1)


def number(contents: Contents, recording: Ints, start: Floats) -> Ints:
    """The index of each of one species' rows, which are in order within whole recordings."""
    if slots := contents.layout.slots:
        return slots.grid.index(start)
    hop = contents.hop if contents.hop > 0 else 1.0
    heads = run_heads(recording)
    steps = np.rint(np.diff(start, prepend=0) / hop).astype(np.int64).clip(min=1)
    steps[heads] = 0
    index = np.cumsum(steps)
    first = np.rint(start[heads] / hop).astype(np.int64)
    return index + np.repeat(first - index[heads], run_lengths(heads, len(start)))


def _numbered(contents: Contents, listing: Listing, listed: Listed) -> tuple[Ints, Ints, Ints]:
    recording = listed.spread(listing.file_codes[listed.run_block])
    return listed.spread(listed.run_block), recording, number(contents, recording, listed.start)


def effort(contents: Contents, listing: Listing) -> Effort:
    if slots := contents.layout.slots:
        return Effort(np.arange(len(slots.size)), listing.file_codes, slots.first, slots.size)

    def spans(listed: Listed) -> Ints:
        block, recording, index = _numbered(contents, listing, listed)
        heads = run_heads(block, index - np.arange(len(index)))
        return np.array([block[heads], recording[heads], index[heads], run_lengths(heads, len(index))])

    found = np.concatenate(list(listing.map(spans)), axis=1)
    return Effort(*found[:, np.lexsort((found[2], found[1]))])


def stretches(contents: Contents, listings: Sequence[Listing], rows: Ints) -> Iterator[Stretch]:
    """`rows` is the number in each block."""
    recording = contents.layout.file_codes
    sizes = np.bincount(recording, rows).astype(np.int64)
    batch = ((np.cumsum(sizes) - sizes) // BATCH_ROWS)[recording]
    for one in np.unique(batch[rows > 0]):
        wanted, pieces = batch == one, []
        for species, listing in enumerate(listings):
            found = listing.in_blocks(np.flatnonzero(wanted))
            own = recording[found["block"]]
            index = number(contents, own, found["start"])
            pieces.append((found["block"], own, index, np.full(len(own), species), found["score"]))
        yield Stretch(*map(np.concatenate, zip(*pieces, strict=True)))
