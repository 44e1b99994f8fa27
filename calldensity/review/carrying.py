"""Carry a review's answers over to other scores: more recordings, or another classifier's.

Where the old recordings score as before, the rounds stay what they were, and could not reach the new ones.
Where they score otherwise, a random clip keeps its chance as a weight. A picked one was chosen by scores that
no model will see, so it remains a fact about its own window and no more.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.answering import uneven_columns, with_answered_chances
from calldensity.review.census import Census, split_counts
from calldensity.review.clips import clip_table, stack_clips
from calldensity.review.evidence import Evidence, member_of
from calldensity.review.labels import ADOPTED, Answer, History
from calldensity.review.review import INSTALMENT, Review, Round
from calldensity.scores import Scores
from calldensity.scores.groups import only_in_sheet
from calldensity.scores.paths import match_files, match_near

_SAME_S = 0.06


def carry(old: Review, review: Review, scores: Scores, names: Mapping[str, str], source: str) -> Review:
    """`review`, which may have no round yet, with the answers of `old`. `names` maps old species to new."""
    old_files, files = (state.blocks["file"].astype(str).unique().tolist() for state in (old, review))
    place = match_files(old_files, files)
    if only_in_sheet(old.blocks).any() or only_in_sheet(review.blocks).any():
        place = match_near(old_files, files, place)
    renamed = {file: files[at] for file, at in zip(old_files, place.tolist(), strict=True) if at >= 0}
    if not renamed:
        raise ValueError(
            f"These scores have none of the recordings of {source}, such as {old_files[0]!r}. Answers hold "
            "for their own audio only: draw a new review, and compare the two estimates."
        )
    twin = _twins(old, review, renamed)
    review = replace(review, blocks=_with_covariates(review.blocks, old.blocks, twin), _groups={})
    clips = old.drawn.assign(row=np.arange(len(old.drawn)), file=old.drawn["file"].map(renamed))
    clips = clips[clips["species"].isin(names) & clips["file"].notna()]
    if abs(old.window - review.window) > _SAME_S:
        return _proven(old, review, scores, names, clips, source)
    found = pd.concat(
        [_on_windows(scores, names[str(name)], own, own["start"]) for name, own in clips.groupby("species")]
        or [clips]
    )
    if found.empty:
        raise ValueError(f"No clip of {source} lies on a window of these scores.")
    if not review.rounds and _unchanged(old, scores, names, twin, found):
        return _grown(old, review, scores, names, twin, found)
    return _rescored(old, review, scores, names, twin, found, source)


def _twins(old: Review, review: Review, renamed: Mapping[str, str]) -> Ints:
    """The old block that each block continues, or -1: that of the same recording and, if known, hour."""
    keys, timed = [], "time" in old.blocks and "time" in review.blocks
    for blocks, file in ((old.blocks, renamed.get), (review.blocks, str)):
        key = pd.DataFrame({"file": blocks["file"].astype(str).map(file).to_numpy()})
        key["hour"] = blocks["time"].dt.tz_convert("UTC").dt.floor("h").array if timed else 0
        keys.append(key.assign(turn=key.groupby(["file", "hour"], dropna=False).cumcount()))
    twin = keys[1].merge(keys[0].reset_index().dropna(subset="file"), how="left")["index"]
    # A recording that is merely split or timed in another way is still the same audio.
    hours = [
        pd.Series(next(iter(state.censuses.values())).windows * np.nan_to_num(state.step, nan=1))
        .groupby(key["file"])
        .sum()
        for state, key in zip((old, review), keys, strict=True)
    ]
    same = hours[1].index[hours[1] <= 1.05 * hours[0].reindex(hours[1].index) + np.nan_to_num(review.window)]
    first = keys[0].reset_index().groupby("file")["index"].first()
    twin = twin.fillna(keys[1]["file"].where(keys[1]["file"].isin(same)).map(first))
    return np.asarray(twin.fillna(-1), np.int64)


def _with_covariates(blocks: pd.DataFrame, old: pd.DataFrame, twin: Ints) -> pd.DataFrame:
    """Columns that only the old review has. A new recording gets its site's value, if that has just one."""
    blocks = blocks.copy()
    for name in old.columns.difference([*blocks.columns, "time"]):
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
    # The groups of a review's own rounds must stay as they are.
    name = f"{INSTALMENT} {len(review.rounds) + 1}" if review.rounds else INSTALMENT
    earlier = review.blocks[name].to_numpy() if name in review.blocks else np.ones(len(twin), np.int64)
    blocks = review.blocks.assign(**{name: np.where(twin < 0, earlier.max() + 1, earlier)})
    return replace(review, blocks=blocks, _groups={}), (name,)


def _on_windows(scores: Scores, species: str, clips: pd.DataFrame, start: "pd.Series[float]") -> pd.DataFrame:
    """The clips of these scores that begin at these times, each with the `row` of the old one."""
    windows = scores.find(species, clips["file"].tolist(), start.to_numpy())
    there = windows["block"].to_numpy() >= 0
    found = clip_table(species, windows["block"].to_numpy()[there], windows[there], round=0, random=False)
    return found.assign(row=clips["row"].to_numpy()[there])


def _unchanged(
    old: Review, scores: Scores, names: Mapping[str, str], twin: Ints, found: pd.DataFrame
) -> bool:
    """Whether each old block that is left has the same windows in each cell, and each clip its score."""
    kept = np.flatnonzero(twin >= 0)
    if not np.array_equal(found["score"], old.drawn["score"].to_numpy()[found["row"]], equal_nan=True):
        return False
    for before, name in names.items():
        census = old.censuses[before]
        windows, listed = split_counts(scores.count(name, census.edges))
        if not np.array_equal(windows[kept], census.windows[twin[kept]]):
            return False
        if (listed.tocsr()[kept] - census.listed.tocsr()[twin[kept]]).count_nonzero():
            return False
    return True


def _grown(
    old: Review, review: Review, scores: Scores, names: Mapping[str, str], twin: Ints, found: pd.DataFrame
) -> Review:
    review, added = _with_instalment(review, twin)
    censuses = dict(review.censuses)
    for before, name in names.items():
        census = old.censuses[before]
        censuses[name] = Census.take(
            scores, name, np.empty(0), None, censuses[name], [census.edges, censuses[name].edges]
        )
        study = census.study_edges if census.own_edges else review.censuses[name].study_edges
        censuses[name] = replace(censuses[name], study_edges=study)
    rounds: list[Round] = []
    ids = _ids(old, found)
    for round in old.rounds:
        by = _split_by(review, round.by, added)
        groups = review.groups(by)
        earlier = np.where(twin < 0, -1, old.groups(round.by).codes[twin])
        origin = earlier[member_of(groups)]
        if (origin[groups.codes] != earlier).any():
            raise ValueError(
                f"The clips were drawn by {' and '.join(round.by)}, and the old recordings are now grouped "
                "differently. Read the scores as before, and add other groups with with_covariates."
            )
        chance = {}
        for before, name in names.items():
            census = old.censuses[before]
            if before in round.chance:
                cells = censuses[name].bin_of_cell(census.edges)
                chance[name] = round.chance[before][origin][:, cells] * (origin >= 0)[:, None]
            if census.own_edges and not rounds:
                own = tuple(census.own_edges[at] if at >= 0 else census.study_edges for at in origin)
                censuses[name] = replace(censuses[name], own_edges=own)
        carried = {ids[clip]: value for clip, value in round.carried.items() if clip in ids}
        rounds.append(Round(round.design, by, chance, carried, round.note))
    rounds[-1] = replace(rounds[-1], note=f"{rounds[-1].note} {_growth(old, review, twin, ids)}".strip())
    design = old.drawn[["round", "random"]].take(found["row"].to_numpy())
    drawn = stack_clips(
        [found.drop(columns="row").assign(**{str(n): c.to_numpy() for n, c in design.items()})]
    )
    drawn = drawn.sort_values("species", kind="stable", ignore_index=True)
    answers = tuple(a._replace(clip=ids[a.clip]) for a in old.answers if a.clip in ids)
    review = replace(review, censuses=censuses, rounds=tuple(rounds), drawn=drawn, answers=answers)
    return replace(review, surroundings=old.surroundings).surrounded(scores) if old.surroundings else review


def _split_by(review: Review, by: Sequence[str], added: Sequence[str]) -> tuple[str, ...]:
    """`by`, and the instalment too unless those groups already keep the new recordings apart."""
    finer = tuple(dict.fromkeys([*by, *added]))
    return finer if len(review.groups(finer).keys) > len(review.groups(by).keys) else tuple(by)


def _ids(old: Review, found: pd.DataFrame) -> dict[str, str]:
    return dict(
        zip(old.drawn["clip"].take(found["row"].to_numpy()).tolist(), found["clip"].tolist(), strict=True)
    )


def _growth(old: Review, review: Review, twin: Ints, ids: Mapping[str, str]) -> str:
    added = review.blocks["file"][twin < 0].nunique()
    note = f"{added:,} recordings were added after round {len(old.rounds)}." if added else ""
    return f"{note} {_left_out(old, ids)}".strip()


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
    # In a review with answers of its own, the unsigned ones of another are a second opinion.
    unsigned = "" if fresh else f"listener of {source}"
    answers = [
        a._replace(clip=ids[a.clip], listener=a.listener or unsigned) for a in old.answers if a.clip in ids
    ]
    review = _finished(review, answers, " ".join(filter(None, notes)), source)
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


def _finished(review: Review, answers: Sequence[Answer], note: str, source: str) -> Review:
    history = History(review.answers)
    if clashes := history.merge(answers):
        raise ValueError(
            f"{len(clashes):,} answers of {source} contradict the same listener's in this review, such as on "
            f"{clashes[0][0].clip}. Correct one or the other with with_labels(sheet, replace=True) first."
        )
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
    parts = [
        _on_windows(scores, names[str(name)], own, own["start"]) for name, own in clips.groupby("species")
    ]
    found = pd.concat(parts or [clips])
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
    return _finished(review, answers, note, source)
