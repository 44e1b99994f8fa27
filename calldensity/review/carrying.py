"""Carry a review's answers over to other scores: more recordings, or another classifier's.

Where the old recordings score as before, the rounds stay what they were, and could not reach the new ones.
Where they score otherwise, a random clip keeps its chance as a weight. A picked one was chosen by scores that
no model will see, so it remains a fact about its own window and no more.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.answering import uneven_columns, with_answered_chances
from calldensity.review.census import Census
from calldensity.review.clips import clip_table, stack_clips
from calldensity.review.evidence import Evidence, member_of
from calldensity.review.identity import FeatureSums, same_recordings
from calldensity.review.joining import join
from calldensity.review.journal import tell_torn
from calldensity.review.labels import ADOPTED, Answer, History
from calldensity.review.review import Review
from calldensity.review.state import INSTALMENT, Round
from calldensity.scores import Scores
from calldensity.scores.groups import KNOWN_FROM, column_of, is_period

_SAME_S = 0.06


def carry(old: Review, review: Review, scores: Scores, names: Mapping[str, str], source: str) -> Review:
    """`review`, which may have no round yet, with the answers of `old`. `names` maps old species to new."""
    renamed = _renamed(old, scores, names)
    if not renamed:
        site = f" at the site {old.blocks['site'].iloc[0]}" if "site" in old.blocks else ""
        raise ValueError(
            f"These scores have none of the recordings of {source}, such as {old.blocks['file'].iloc[0]!r}"
            f"{site}. Answers hold for their own audio only. If it is the same, name its sites as before. "
            "If not, draw a new review, and compare the two estimates."
        )
    clips, alike = _clips(old, names, renamed), not abs(old.window - review.window) > _SAME_S
    found = _on_windows(scores, names, clips)
    twin = _twins(old, review, renamed, shifted=alike and old.step == review.step and len(found) < len(clips))
    review = replace(review, blocks=_with_covariates(review.blocks, old.blocks, twin), _groups={})
    if not alike:
        return _proven(old, review, scores, names, clips, source)
    if found.empty:
        raise ValueError(f"No clip of {source} lies on a window of these scores.")
    if not _unchanged(old, scores, names, twin, found):
        return _rescored(old, review, scores, names, twin, found, source)
    ids, grown = _ids(old, found), _grown(old, review, scores, names, twin, found)
    added = 0 if review.rounds else review.blocks["file"][twin < 0].nunique()
    notes = [f"{added:,} recordings were added after round {len(old.rounds)}." * bool(added)]
    if review.rounds:
        grown = join(review, grown, scores)
        notes = [f"Answers were adopted from {source}, with the rounds that drew their clips."]
    return _finished(grown, _answers(old, ids), [*notes, _left_out(old, ids)], source)


def _renamed(old: Review, scores: Scores, names: Mapping[str, str]) -> dict[str, str]:
    """The scores' name for each old recording that they have."""

    def matched(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, str]:
        file = same_recordings(ours, theirs).dropna()
        return dict(zip(ours["file"][file.index].astype(str).tolist(), file.tolist(), strict=True))

    renamed = matched(old.blocks, scores.blocks)
    ours = old.blocks[~old.blocks["file"].isin(renamed)]
    theirs = scores.blocks[~scores.blocks["file"].isin(renamed.values())]
    if len(ours) and len(theirs) and "site" in ours and "site" in theirs:
        # Sites may merely have been renamed. The same scores in the same windows prove that.
        with suppress(ValueError):
            namesakes = matched(ours.drop(columns="site"), theirs.drop(columns="site"))
            found = _on_windows(scores, names, _clips(old, names, namesakes))
            if found["score"].notna().any() and _score_alike(old, found):
                return renamed | namesakes
    return renamed


def _twins(old: Review, review: Review, renamed: Mapping[str, str], *, shifted: bool) -> Ints:
    """The old block that holds the middle of each block, or -1.

    Clocks, the sun and covariates cut a recording into blocks in many ways. Where as much of it counts as
    before, the seconds are counted off. Where a filter took other parts, or `shifted` them, the times tell.
    """
    before, now = _spans(old, renamed.get).dropna(subset="file"), _spans(review, str)
    first = before.drop_duplicates("file").set_index("file").reindex(now["file"]).set_axis(now.index)
    twin = first["block"].to_numpy(np.float64, copy=True)
    whole = (now["total"] - first["total"]).abs() <= np.nanmax([old.window, review.window, 1]) + _SAME_S
    timed = (~whole | shifted) & now["time"].notna() & first["time"].notna()
    for rows, axis in ((whole & ~timed, "begin"), (timed, "time")):
        middle = now.assign(at=now[axis] + now["size"] / 2)[rows].sort_values("at")
        spans = before.assign(at=before[axis], stop=before[axis] + before["size"]).dropna(subset="at")
        held = pd.merge_asof(middle[["file", "at"]], spans.sort_values("at"), on="at", by="file")
        twin[middle.index] = held["block"].where((held["at"] <= held["stop"]) | (axis == "begin"))
    return np.nan_to_num(twin, nan=-1).astype(np.int64)


def _spans(review: Review, rename: Callable[[str], str | None]) -> pd.DataFrame:
    """Each block's seconds, those before it in its recording and in all of that, and its time."""
    blocks = review.blocks
    size = next(iter(review.censuses.values())).windows * np.nan_to_num(review.step, nan=1)
    spans = pd.DataFrame({"file": blocks["file"].astype(str).map(rename), "size": size}).astype(
        {"file": object}
    )
    own = spans.groupby("file")["size"]
    time = (blocks["time"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds() if "time" in blocks else np.nan
    return spans.assign(block=spans.index, total=own.transform("sum"), begin=own.cumsum() - size, time=time)


def _with_covariates(blocks: pd.DataFrame, old: pd.DataFrame, twin: Ints) -> pd.DataFrame:
    """Columns that only the old review has. A new recording gets its site's value, if that has just one."""
    blocks = blocks.copy()
    for name in old.columns.difference([*blocks.columns, "time", KNOWN_FROM]):
        if is_period(old, name):  # it belongs to the way the old blocks were cut
            continue
        values = old[name].reset_index(drop=True).reindex(twin).set_axis(blocks.index)
        if name.startswith(INSTALMENT):
            values = values.fillna(0).astype(np.int64)
        elif "site" in blocks and values.isna().any():
            by_site = values.groupby(blocks["site"], observed=True)
            values = values.fillna(by_site.transform("first").where(by_site.transform("nunique") == 1))
        blocks[name] = values
    return blocks


def _with_instalment(review: Review, twin: Ints) -> tuple[Review, tuple[str, ...]]:
    """The review with a column that sets apart the recordings which are new, and its name if any are."""
    if (twin >= 0).all():
        return review, ()
    for name in map(str, review.blocks if review.rounds else ()):
        if name.startswith(INSTALMENT) and _tells(review.groups([name]).codes, twin < 0):
            return review, (name,)
    # The groups of a review's own rounds must stay as they are.
    name = f"{INSTALMENT} {len(review.rounds) + 1}" if review.rounds else INSTALMENT
    earlier = review.blocks[name].to_numpy() if name in review.blocks else np.ones(len(twin), np.int64)
    blocks = review.blocks.assign(**{name: np.where(twin < 0, earlier.max() + 1, earlier)})
    return replace(review, blocks=blocks, _groups={}), (name,)


def _tells(codes: Ints, values: Ints | Bools) -> bool:
    """Whether all that share a code share their value."""
    last = np.zeros(codes.max(initial=0) + 1, values.dtype)
    last[codes] = values
    return bool((last[codes] == values).all())


def _clips(old: Review, names: Mapping[str, str], renamed: Mapping[str, str]) -> pd.DataFrame:
    """The old clips that the scores can have, under their new file names, each with its `row`."""
    clips = old.drawn.assign(row=np.arange(len(old.drawn)), file=old.drawn["file"].map(renamed))
    return clips[clips["species"].isin(names) & clips["file"].notna()]


def _on_windows(scores: Scores, names: Mapping[str, str], clips: pd.DataFrame) -> pd.DataFrame:
    """The clips of these scores that begin where these old ones do, each with the `row` of the old one."""
    parts = []
    for before, own in clips.groupby("species"):
        windows = scores.find(name := names[str(before)], own["file"].tolist(), own["start"].to_numpy())
        there = windows["block"].to_numpy() >= 0
        found = clip_table(name, windows["block"].to_numpy()[there], windows[there], round=0, random=False)
        parts.append(found.assign(row=own["row"].to_numpy()[there]))
    return pd.concat(parts or [clips])


def _score_alike(old: Review, found: pd.DataFrame) -> bool:
    """Within the rounding of a table that was saved in another format."""
    before = old.drawn["score"].to_numpy()[found["row"]]
    return np.allclose(found["score"], before, rtol=1e-6, atol=0, equal_nan=True)


def _unchanged(
    old: Review, scores: Scores, names: Mapping[str, str], twin: Ints, found: pd.DataFrame
) -> bool:
    """Whether each clip has its score, and what is left of each recording no window that it lacked before."""
    block, twin_block = old.drawn["block"].to_numpy()[found["row"]], twin[found["block"].to_numpy()]
    drawn_by = old.groups(list(dict.fromkeys(name for round in old.rounds for name in round.by))).codes
    if (
        not _score_alike(old, found)
        or (twin_block < 0).any()
        or (drawn_by[block] != drawn_by[twin_block]).any()
    ):
        return False
    recording, kept = pd.factorize(old.blocks["file"])[0], np.flatnonzero(twin >= 0)
    size = recording.max() + 1
    now = sparse.csr_array((np.ones(len(kept)), (recording[twin[kept]], kept)), (size, len(twin)))
    then = sparse.csr_array((np.ones(len(recording)), (recording, np.arange(len(recording)))))
    for before, name in names.items():
        census = old.censuses[before]
        counts = sparse.hstack([sparse.csc_array(census.unlisted[:, None]), census.listed[:, 1:]])
        gain = now @ scores.count(name, census.edges) - then @ counts
        # Whether a recording's last, short window counts depends on how its length was found.
        if (gain.maximum(0).sum(axis=1) > gain.sum(axis=1).clip(0, 1)).any():
            return False
    return True


def _grown(
    old: Review, review: Review, scores: Scores, names: Mapping[str, str], twin: Ints, found: pd.DataFrame
) -> Review:
    """The old review's rounds, on the blocks of `review`."""
    fresh, (review, added) = not review.rounds, _with_instalment(review, twin)
    censuses = dict(review.censuses)
    for before, name in names.items():
        census, own = old.censuses[before], censuses[name]
        if not np.isin(census.edges, own.edges).all():
            counted = Census.take(scores, name, np.empty(0), None, own, [census.edges, own.edges])
            censuses[name] = replace(own, edges=counted.edges, listed=counted.listed)
    rounds: list[Round] = []
    ids = _ids(old, found)
    for round in old.rounds:
        review, by = _grouped_as_before(review, old, round.by, twin)
        by = _split_by(review, by, added)
        origin = np.where(twin < 0, -1, old.groups(round.by).codes[twin])[member_of(review.groups(by))]
        chance = {}
        for before, name in names.items():
            census = old.censuses[before]
            if before in round.chance:
                cells = censuses[name].bin_of_cell(census.edges)
                chance[name] = round.chance[before][origin][:, cells] * (origin >= 0)[:, None]
            if census.own_edges and fresh and not rounds:
                bins = tuple(census.own_edges[at] if at >= 0 else census.study_edges for at in origin)
                censuses[name] = replace(censuses[name], own_edges=bins, study_edges=census.study_edges)
        carried = {ids[clip]: value for clip, value in round.carried.items() if clip in ids}
        rounds.append(Round(round.design, by, chance, carried, round.note))
    design = old.drawn[["round", "random"]].take(found["row"].to_numpy())
    drawn = found.drop(columns="row").assign(**{str(n): c.to_numpy() for n, c in design.items()})
    drawn = stack_clips([drawn]).sort_values("species", kind="stable", ignore_index=True)
    grown = replace(review, censuses=censuses, rounds=tuple(rounds), drawn=drawn, features=None)
    grown = replace(grown, answers=tuple(_answers(old, ids)), surroundings=old.surroundings)
    now = old.features and FeatureSums.of(scores, old.species)
    if (
        old.features
        and now
        and not FeatureSums(old.features.by_block[twin[twin >= 0]]).agree(now.by_block[twin >= 0])
    ):
        grown = _without_picks(grown)
    return replace(grown.surrounded(scores) if old.surroundings else grown, answers=())


def _grouped_as_before(
    review: Review, old: Review, by: Sequence[str], twin: Ints
) -> tuple[Review, tuple[str, ...]]:
    """Columns that keep apart what a round did. One that has changed, or gone, stays as "site as drawn"."""
    kept, names = twin >= 0, []
    for name in by:
        codes = old.groups([name]).codes[twin]
        with suppress(ValueError):
            if _tells(review.groups([name]).codes[kept], codes[kept]):
                names.append(name)
                continue
        names.append(f"{name} as drawn")
        values = pd.Categorical(
            np.where(kept, column_of(old.blocks, name).astype(str).to_numpy()[twin], "none")
        )
        review = replace(review, blocks=review.blocks.assign(**{names[-1]: values}), _groups={})
    return review, tuple(names)


def _without_picks(review: Review) -> Review:
    """Clips that other features pointed to remain facts about their own windows, if they were heard."""
    guided = np.array([round.design in ("auto", "budget") for round in review.rounds])
    drawn = review.drawn
    picked = guided[drawn["round"] - 1] & ~drawn["random"]
    facts = drawn[picked & drawn["clip"].isin(review.labels)].assign(round=len(review.rounds) + 1)
    note = f"{len(facts):,} clips were picked with other features, and count only as facts about themselves."
    return replace(review, drawn=drawn[~picked]).with_clips(Round("adopted", (), {}, note=note), [facts])


def _split_by(review: Review, by: Sequence[str], added: Sequence[str]) -> tuple[str, ...]:
    """`by`, and the instalment too unless those groups already keep the new recordings apart."""
    finer = tuple(dict.fromkeys([*by, *added]))
    return finer if len(review.groups(finer).keys) > len(review.groups(by).keys) else tuple(by)


def _ids(old: Review, found: pd.DataFrame) -> dict[str, str]:
    return dict(
        zip(old.drawn["clip"].take(found["row"].to_numpy()).tolist(), found["clip"].tolist(), strict=True)
    )


def _answers(old: Review, ids: Mapping[str, str]) -> list[Answer]:
    return [answer._replace(clip=ids[answer.clip]) for answer in old.answers if answer.clip in ids]


def _left_out(old: Review, ids: Mapping[str, str]) -> str:
    lost = len(old.labels.keys() - ids.keys())
    return f"{lost:,} answers were left out, being on other species or windows." if lost else ""


def _rescored(
    old: Review,
    review: Review,
    scores: Scores,
    names: Mapping[str, str],
    twin: Ints,
    found: pd.DataFrame,
    source: str,
) -> Review:
    fresh, ids = not review.rounds, _ids(old, found)
    found = found[old.drawn["clip"].isin({answer.clip for answer in old.answers}).to_numpy()[found["row"]]]
    if found.empty:
        raise ValueError(f"{source} has no answers on these windows yet.")
    review, added = _with_instalment(review, twin)
    chance, by = _chances(old, list(names))
    row, by = found["row"].to_numpy(), _split_by(review, by, added)
    # Clips that the old review had itself carried over remain a sample of their own.
    sample = np.where(old.drawn["random"], 0, old.drawn["round"])[row]
    known, even = chance[row] > 0, all(r.design == "budget" for r in old.rounds if r.chance)
    for number in np.unique(sample[known]).tolist():
        own = known & (sample == number)
        blind = old.rounds[number - 1].design == "checklists" if number else even
        carried = dict(zip(found["clip"][own].tolist(), chance[row[own]].tolist(), strict=True))
        review = _with_clips(
            review, Round("checklists" if blind else "carried", by, {}, carried), found[own], scores
        )
    if not known.all():
        review = _with_clips(
            review, Round("adopted", () if review.rounds else old.by, {}), found[~known], scores
        )
    notes = [
        f"Of the answers of {source}, {known.sum():,} were on random clips, which kept their chances.",
        f"{(~known).sum():,} were on clips picked for that review, and count only as facts about their own "
        "windows." * (not known.all()),
        _left_out(old, ids),
    ]
    review = _finished(review, _answers(old, ids), notes, source)
    return review.surrounded(scores) if fresh and old.on_budget else review


def _chances(old: Review, species: Sequence[str]) -> tuple[Floats, tuple[str, ...]]:
    """Each answered random clip's chance, or NaN; and the columns that decided which clips were heard."""
    chance, by = old.carried.copy(), list(old.by)
    for name in species:
        sample = with_answered_chances(Evidence.of(old, name))
        heard = sample.random & (sample.label != "")
        chance[old.rows_of(name)[heard]] = sample.review.inclusion(
            name, sample.block[heard], sample.cell[heard]
        )
        by += [*sample.with_design(()), *uneven_columns(sample, ())]
    return chance, tuple(dict.fromkeys(by))


def _with_clips(review: Review, round: Round, clips: pd.DataFrame, scores: Scores) -> Review:
    clips = clips.drop(columns="row").assign(round=len(review.rounds) + 1)
    return review.with_round(round, [clips], scores)


def _finished(review: Review, answers: Sequence[Answer], notes: Sequence[str], source: str) -> Review:
    history = History(review.answers)
    if torn := history.reconcile([history.arriving(answer, source) for answer in answers]):
        tell_torn(source[0].upper() + source[1:], torn)
    said = review.rounds[-1].note
    note = " ".join([said, *(note for note in notes if note not in said)]).strip()
    rounds = (*review.rounds[:-1], replace(review.rounds[-1], note=note))
    return replace(review, rounds=rounds, answers=tuple(history))


def _proven(
    old: Review, review: Review, scores: Scores, names: Mapping[str, str], clips: pd.DataFrame, source: str
) -> Review:
    """With other window lengths: a yes proves any window around it, and a no any window inside it."""
    longer = review.window > old.window
    label = "yes" if longer else "no"
    clips = clips[clips["clip"].map(old.labels) == label]
    hop = review.hop if review.hop > 0 else review.window
    first = np.ceil(((clips["end"] - review.window if longer else clips["start"]) - _SAME_S) / hop)
    last = np.floor(((clips["start"] if longer else clips["end"] - review.window) + _SAME_S) / hop)
    count = (last - first + 1).clip(lower=0).to_numpy(np.int64)
    clips = clips.assign(first=first).take(np.repeat(np.arange(len(clips)), count))
    clips = clips.assign(start=(clips["first"] + clips.groupby("row").cumcount()) * hop)
    found = _on_windows(scores, names, clips)
    earlier = old.drawn[["start", "end"]].take(found["row"].to_numpy()).to_numpy()
    inside: Bools = (found["end"].to_numpy() - earlier[:, 1]) * (1 if longer else -1) >= -_SAME_S
    if not inside.any():
        raise ValueError(
            f"The answers of {source} are on {old.window:g} s windows, and prove nothing of any "
            f"{review.window:g} s window of these scores. Draw a new review."
        )
    used, found = found["row"][inside].nunique(), found[inside].drop_duplicates("clip")
    note = (
        f"The answers of {source} were on {old.window:g} s windows. {used:,} of them, each a {label}, "
        f"settle a {review.window:g} s window {'around' if longer else 'inside'} theirs, and count only as "
        f"facts about it. The other {len(old.labels) - used:,} were left out."
    )
    review = _with_clips(review, Round("adopted", () if review.rounds else old.by, {}), found, scores)
    answers = [Answer(clip, "yes" if longer else "no", ADOPTED + source) for clip in found["clip"].tolist()]
    return _finished(review, answers, [note], source)
