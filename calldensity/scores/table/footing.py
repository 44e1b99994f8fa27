"""Scores on unlike footings: parts of a survey with another cut-off, or on another scale."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import Question, option
from calldensity.arrays import Array, Floats, Ints, places, run_heads, run_lengths
from calldensity.display import some_of
from calldensity.scores.paths import short_name
from calldensity.scores.table.blocks import Layout
from calldensity.scores.times import path_part

_SAMPLE = 100_000
_EVIDENCE = -np.log(1e-5)
_MOST_VALUES = 50
_BY_CHANCE = 0.6  # the least chance that is granted to another scale's score lying between 0 and 1


def unlike_footing(layout: Layout, run: Ints, *, cut: bool) -> Question | None:
    """Compare the sites, folders, years and so on. `run` is the table that each recording's rows are from."""
    table, stride = layout.table, len(layout.table) // _SAMPLE + 1
    if len(table) < 20:
        return None
    rows = table.map(lambda one: (one.read("score")[::stride].copy(), one.spread(one.block)[::stride].copy()))
    scores, block = map(np.concatenate, zip(*rows, strict=True))
    # Neighbouring windows that tie are of one event.
    scores, block = (one[run_heads(block, scores)] for one in (scores, block))
    if not (low := scores.min()) < scores.max():
        return None
    scaled = (scores >= 0) & (scores <= 1)
    # Each split is of whole blocks, so probabilities would fill some of those.
    wholly = (np.bincount(block, ~scaled) == 0)[block].sum()
    two_scales = not scaled.all() and wholly * -np.log(_BY_CHANCE) > _EVIDENCE
    if not (cut or two_scales):
        return None
    recording, ordered = layout.recording[block], np.sort(scores)
    same = {"they are from one run, with one cut-off": option(cutoff=math.floor(low * 100 + 1e-9) / 100)}
    for kind, codes, names in _parts(layout, run[layout.recording]):
        group, count = codes[block], len(names)
        sizes = np.bincount(group, minlength=count)

        def some(odd: Array, kind: str = kind, names: Any = names) -> str:
            return f"the {kind} {some_of([short_name(str(name)) for name in names[odd]], 1)}"

        if np.count_nonzero(sizes) < 2:
            continue
        found = _other_cut_off(scores, ordered, group, sizes, recording) if cut else None
        odd = _other_scale(scores, scaled, group, sizes) if two_scales else np.zeros(count, bool)
        # Logits from 0 and probabilities from 0.5 look like two cut-offs, but for their tops.
        if found and scaled[found[1][group]].all() and scaled[~found[1][group]].mean() < 0.9:
            odd = found[1]
        if odd.any():
            return Question(
                f"The scores seem to be on two scales. Those of {some(odd)} lie between 0 and 1, as "
                f"probabilities do, and others run from {low:.3g} to {scores.max():.3g}, as logits or "
                "percentages do. Comparisons between them would be wrong.",
                same,
                "If not, write them all on one scale, or read each run on its own.",
            )
        if found:
            return Question(
                f"The cut-offs seem to differ: scores go down to {low:.3g}, but stop at {found[0]:g} in "
                f"{some(found[1])}, which would seem to call less.",
                {"they differ, so use the higher one throughout": option(cutoff=found[0]), **same},
            )
    return None


def _parts(layout: Layout, run: Ints) -> Iterator[tuple[str, Array, Any]]:
    """Each way to split the blocks that a run might follow: its name, their codes, and the parts' names."""
    blocks, files, recording = layout.blocks, layout.files, layout.recording
    for name in blocks.columns.drop(["file", "time"], errors="ignore"):
        codes, values = pd.factorize(blocks[name], use_na_sentinel=False)
        if name == "site" or len(values) <= _MOST_VALUES:
            yield name, codes, values
    if len(files) == 1 and "time" not in blocks:
        return
    folder, folders = path_part(files, "folder")
    yield "folder", folder[recording], folders
    # A second run may take over at any recording, by name or by time.
    sizes = run_lengths(run_heads(folder), len(files))
    since = (places(sizes) * 8 // sizes.repeat(sizes))[recording]
    since = pd.factorize(blocks["time"], sort=True, use_na_sentinel=False)[0] if "time" in blocks else since
    eighths = {"recordings from": recording, "recordings as late as": since}
    parts = {"results that begin with": run} | {
        kind: one * 8 // (one.max() + 1) for kind, one in eighths.items()
    }
    for kind, part in parts.items():
        _, first, codes = np.unique(part, return_index=True, return_inverse=True)
        yield kind, codes, files[recording[first]]
    yield "recording", recording, files


def _other_scale(scores: Floats, scaled: Array, group: Array, sizes: Ints) -> Array:
    """The groups of probabilities, if no other group comes near to being one."""
    if scores.min() >= -1 and scores.max() <= 1:  # as cosines are, which can all be positive at one site
        return np.zeros(len(sizes), bool)
    inside = np.bincount(group, scaled, len(sizes))
    whole = (inside == sizes) & (sizes > 0)
    others = ~whole & (sizes > 0)
    share = (inside[others].sum() + 1) / (sizes[others].sum() + 2)
    # A quiet site's scores can all lie under 1 where none is negative, unless they are percentages.
    if share > (0.5 if scores.min() < 0 else 0.9 if 50 < scores.max() <= 100 else 0.1):
        return np.zeros(len(sizes), bool)
    evidence = np.where(whole, -sizes * np.log(max(share, _BY_CHANCE)) - np.log(2 * len(sizes)), 0).clip(
        min=0
    )
    return np.asarray((evidence > 0) & (evidence.sum() > _EVIDENCE))


def _other_cut_off(
    scores: Floats, ordered: Floats, group: Array, sizes: Ints, recording: Ints
) -> tuple[float, Array] | None:
    """The highest cut-off and its groups: their scores crowd up against it, and others go well below."""
    count = len(sizes)
    np.minimum.at(least := np.full(count, ordered[-1]), group, scores)
    span = ordered[len(ordered) * 99 // 100] - ordered[0]
    band = np.clip(least - ordered[0], 1e-9, max(span / 4, 1e-9))
    # A score adds at most log(3) to the evidence below, so a small group can have none.
    if not (candidate := (band > span / 30) & (sizes > max(3, 1 + math.log(2 * count, 3)))).any():
        return None
    # Only the lowest two bands of the candidates matter.
    low = np.flatnonzero(scores < np.where(candidate, least + 2 * band, -np.inf)[group])
    lowest = low[scores[low] < (least + band)[group[low]]]
    first = np.bincount(group[lowest], minlength=count)
    second = np.bincount(group[low], minlength=count) - first
    below, middle, above = np.searchsorted(ordered, [least - band - 1e-9, least - 1e-9, least + band])
    # The band under a group's lowest would fill as it does elsewhere, unless its scores thin out there.
    elsewhere = (middle - below) / (above - middle - first).clip(min=1)
    expected = np.minimum(elsewhere, ((first + 1) / (second + 1)) ** 2).clip(max=2)
    owner = np.zeros(recording.max() + 1, np.int64)
    owner[recording] = group
    # The scores of one recording are alike, and count for less.
    trials = np.bincount(owner, np.bincount(recording[lowest], minlength=len(owner)) ** 0.6, count)
    evidence = (trials - 1) * np.log1p(expected) - np.log(2 * count)
    # A higher cut-off leaves a recording fewer rows, and a loud singer more.
    heard = np.bincount(owner[np.bincount(recording) > 0], minlength=count)
    usual = (len(scores) - sizes) / (heard.sum() - heard).clip(min=1)
    odd = candidate & (evidence > 0) & (sizes <= 2 * usual * heard.clip(min=1))
    unit = 0.05 if ordered[0] >= 0 and ordered[-1] <= 1 else 0.5 if span < 40 else 5
    floor = np.floor(least / unit + 1e-6) * unit
    for level in np.unique(floor[odd])[::-1]:
        if evidence[own := odd & (floor == level)].sum() > _EVIDENCE:
            near = least[own].min() - level < 5 * band[own].mean() / first[own].sum()
            return float(f"{level if near else least[own].min():.4g}"), own
    return None
