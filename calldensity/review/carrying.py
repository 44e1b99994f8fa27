"""Carry a review's answers over to other scores: more recordings, or another classifier's.

Where the old recordings score as before, the rounds stay what they were, and could not reach the new ones.
Where they score otherwise, a random clip keeps its chance as a weight. A picked one was chosen by scores that
no model will see, so it remains a fact about its own window and no more.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.answering import uneven_columns, with_answered_chances
from calldensity.review.census import Census
from calldensity.review.clips import clip_table
from calldensity.review.evidence import Evidence
from calldensity.review.hints import FeatureSums
from calldensity.review.joining import join
from calldensity.review.journal import tell_torn
from calldensity.review.labels import ADOPTED, Answer, History, Label
from calldensity.review.review import Review
from calldensity.review.state import INSTALMENT, Round
from calldensity.scores import Scores, folded
from calldensity.scores.covariates import spelled
from calldensity.scores.groups import KNOWN_FROM, column_of, is_period, only_in_sheet
from calldensity.scores.paths import match_files, match_near

_SAME_S = 0.06
_AS_DRAWN = " as drawn"


@dataclass
class Carrier:
    """Takes the answers of `old`, known to the user as `source`, to `scores`. `names` maps its species."""

    old: Review
    source: str
    scores: Scores
    names: Mapping[str, str]

    def onto(self, review: Review) -> Review:
        """A review of the scores, which may have no round yet, with the old answers too."""
        old, renamed = self.old, self._renamed()
        clips, alike = self._clips(renamed), not abs(old.window - review.window) > _SAME_S
        found = self._on_windows(clips)
        shifted = alike and old.step == review.step and len(found) < len(clips)
        twin = _twins(old, review, renamed, shifted=shifted)
        review = replace(review, blocks=_with_covariates(review.blocks, old.blocks, twin), _groups={})
        if not alike:
            return self._proven(review, clips)
        if found.empty:
            raise ValueError(f"No clip of {self.source} lies on a window of these scores.")
        ids = dict(zip(found["old clip"].tolist(), found["clip"].tolist(), strict=True))
        answers = tuple(
            answer._replace(clip=ids[answer.clip]) for answer in old.answers if answer.clip in ids
        )
        if not self._unchanged(twin, found):
            fresh, (review, notes) = not review.rounds, self._rescored(review, twin, found)
            review = (
                replace(review, answers=answers).surrounded(self.scores)
                if fresh and old.on_budget
                else review
            )
        elif review.rounds:
            review = join(review, self._grown(replace(review, answers=answers), twin, found), self.scores)
            notes = [f"Answers were adopted from {self.source}, with the rounds that drew their clips."]
        else:
            added = review.blocks["file"][twin < 0].nunique()
            review = self._grown(replace(review, answers=answers), twin, found)
            notes = [f"{added:,} recordings were added after round {len(old.rounds)}."] * bool(added)
        if lost := len(old.labels.keys() - ids.keys()):
            notes.append(f"{lost:,} answers were left out, being on other species or windows.")
        return self._finished(review, answers, notes)

    def _renamed(self) -> dict[str, str]:
        """The scores' name for each old recording that they have."""
        ours, theirs = self.old.blocks, self.scores.blocks
        renamed = _matched(ours, theirs)
        ours, theirs = ours[~ours["file"].isin(renamed)], theirs[~theirs["file"].isin(renamed.values())]
        if len(ours) and len(theirs) and "site" in ours and "site" in theirs:
            # Sites may merely have been renamed. The same scores in the same windows prove that.
            with suppress(ValueError):
                namesakes = _matched(ours.drop(columns="site"), theirs.drop(columns="site"))
                found = self._on_windows(self._clips(namesakes))
                renamed |= namesakes if found["score"].notna().any() and _score_alike(found) else {}
        if not renamed:
            site = f" at the site {ours['site'].iloc[0]}" if "site" in ours else ""
            raise ValueError(
                f"These scores have none of the recordings of {self.source}, such as "
                f"{ours['file'].iloc[0]!r}{site}. Answers hold for their own audio only. If it is the same, "
                "name its sites as before. If not, draw a new review, and compare the two estimates."
            )
        return renamed

    def _clips(self, renamed: Mapping[str, str]) -> pd.DataFrame:
        """The old clips that the scores can have, under their new file names."""
        clips = self.old.drawn.assign(file=self.old.drawn["file"].map(renamed))
        return clips[clips["species"].isin(self.names) & clips["file"].notna()]

    def _on_windows(self, clips: pd.DataFrame) -> pd.DataFrame:
        """The scores' clips that begin where these do. Each keeps its index, and "old score" and the like."""
        parts = []
        for before, own in clips.groupby("species"):
            windows = self.scores.find(
                name := self.names[str(before)], own["file"].tolist(), own["start"].to_numpy()
            )
            there = (block := windows["block"].to_numpy()) >= 0
            found = clip_table(name, block[there], windows[there], round=0, random=False)
            parts.append(pd.concat([found.set_axis(own.index[there]), own[there].add_prefix("old ")], axis=1))
        return pd.concat(parts or [clips])

    def _unchanged(self, twin: Ints, found: pd.DataFrame) -> bool:
        """Whether each clip has its score, and what is left of each recording no window that it lacked."""
        old, block = self.old, twin[found["block"].to_numpy()]
        group = old.groups(list(dict.fromkeys(name for round in old.rounds for name in round.by))).codes
        if not _score_alike(found) or (block < 0).any() or (group[found["old block"]] != group[block]).any():
            return False
        recording, kept = pd.factorize(old.blocks["file"])[0], np.flatnonzero(twin >= 0)
        size = recording.max() + 1
        now = sparse.csr_array((np.ones(len(kept)), (recording[twin[kept]], kept)), (size, len(twin)))
        then = sparse.csr_array((np.ones(len(recording)), (recording, np.arange(len(recording)))))
        for before, name in self.names.items():
            census = old.censuses[before]
            gain = now @ self.scores.count(name, census.edges) - then @ census.counts
            # Whether a recording's last, short window counts depends on how its length was found.
            if (gain.maximum(0).sum(axis=1) > gain.sum(axis=1).clip(0, 1)).any():
                return False
        return True

    def _grown(self, review: Review, twin: Ints, found: pd.DataFrame) -> Review:
        """The old rounds on the blocks of `review`, whose answers only teach the features."""
        old, fresh, (review, added) = self.old, not review.rounds, _with_instalment(review, twin)
        ids = dict(zip(found["old clip"].tolist(), found["clip"].tolist(), strict=True))
        censuses, rounds = dict(review.censuses), list[Round]()
        for before, name in self.names.items():
            edges, own = old.censuses[before].edges, censuses[name]
            if not np.isin(edges, own.edges).all():
                counted = Census.take(self.scores, name, np.empty(0), None, own, [edges, own.edges])
                censuses[name] = replace(own, edges=counted.edges, listed=counted.listed)
        for round in old.rounds:
            review, by = _grouped_as_before(review, old, round.by, twin)
            by = _split_by(review, by, added)
            origin = np.where(twin < 0, -1, old.groups(round.by).codes[twin])[review.groups(by).member]
            chance = {}
            for before, name in self.names.items():
                census = old.censuses[before]
                if before in round.chance:
                    cells = censuses[name].bin_of_cell(census.edges)
                    chance[name] = round.chance[before][origin][:, cells] * (origin >= 0)[:, None]
                if census.own_edges and fresh and not rounds:
                    bins = tuple(census.own_edges[at] if at >= 0 else census.study_edges for at in origin)
                    censuses[name] = replace(censuses[name], own_edges=bins, study_edges=census.study_edges)
            carried = {ids[clip]: value for clip, value in round.carried.items() if clip in ids}
            rounds.append(Round(round.design, by, chance, carried, round.note))
        drawn = found.assign(round=found["old round"], random=found["old random"])[old.drawn.columns]
        drawn = drawn.sort_values("species", kind="stable", ignore_index=True)
        grown = replace(review, censuses=censuses, rounds=tuple(rounds), drawn=drawn, features=None)
        if old.features and (now := FeatureSums.of(self.scores, old.species)):
            same = FeatureSums(old.features.by_block[twin[twin >= 0]]).agree(now.by_block[twin >= 0])
            grown = grown if same else _without_picks(grown)
        grown = replace(grown, surroundings=old.surroundings)
        return replace(grown.surrounded(self.scores) if old.surroundings else grown, answers=())

    def _rescored(self, review: Review, twin: Ints, found: pd.DataFrame) -> tuple[Review, list[str]]:
        old, (review, added) = self.old, _with_instalment(review, twin)
        found = found[found["old clip"].isin({answer.clip for answer in old.answers})]
        if found.empty:
            raise ValueError(f"{self.source} has no answers on these windows yet.")
        chance, by = _chances(old, list(self.names))
        known, by = chance[found.index] > 0, _split_by(review, by, added)
        even = all(round.design == "budget" for round in old.rounds if round.chance)
        # Clips that the old review had itself carried over remain a sample of their own.
        for number, own in found[known].groupby(found["old round"].mask(found["old random"], 0)):
            blind = old.rounds[own["old round"].iloc[0] - 1].design == "checklists" if number else even
            carried = dict(zip(own["clip"].tolist(), chance[own.index].tolist(), strict=True))
            review = self._with(review, own, Round("checklists" if blind else "carried", by, {}, carried))
        kept = f"{known.sum():,} were on random clips, which kept their chances"
        notes = [f"Of the answers of {self.source}, {kept}."]
        if not known.all():
            review = self._with(review, found[~known])
            notes.append(
                f"{(~known).sum():,} were on clips picked for that review, and count only as facts about "
                "their own windows."
            )
        return review, notes

    def _proven(self, review: Review, clips: pd.DataFrame) -> Review:
        """With other window lengths: a yes proves any window around it, and a no any window inside it."""
        old, longer = self.old, review.window > self.old.window
        label: Label = "yes" if longer else "no"
        clips = clips[clips["clip"].map(old.labels) == label]
        hop = review.hop if review.hop > 0 else review.window
        first = np.ceil(((clips["end"] - review.window if longer else clips["start"]) - _SAME_S) / hop)
        last = np.floor(((clips["start"] if longer else clips["end"] - review.window) + _SAME_S) / hop)
        count = (last - first + 1).clip(lower=0).to_numpy(np.int64)
        clips = clips.assign(first=first).take(np.repeat(np.arange(len(clips)), count))
        clips["start"] = (clips["first"].to_numpy() + clips.groupby("clip").cumcount().to_numpy()) * hop
        found = self._on_windows(clips.reset_index(drop=True))
        if len(found):
            found = found[(found["end"] - found["old end"]) * (1 if longer else -1) >= -_SAME_S]
        if found.empty:
            raise ValueError(
                f"The answers of {self.source} are on {old.window:g} s windows, and prove nothing of any "
                f"{review.window:g} s window of these scores. Draw a new review."
            )
        used, found = found["old clip"].nunique(), found.drop_duplicates("clip")
        note = (
            f"The answers of {self.source} were on {old.window:g} s windows. {used:,} of them, each a "
            f"{label}, settle a {review.window:g} s window {'around' if longer else 'inside'} theirs, and "
            f"count only as facts about it. The other {len(old.labels) - used:,} were left out."
        )
        answers = [Answer(clip, label, ADOPTED + self.source) for clip in found["clip"].tolist()]
        return self._finished(self._with(review, found), answers, [note])

    def _with(self, review: Review, found: pd.DataFrame, round: Round | None = None) -> Review:
        """The review with a round of these clips. Without one, they are facts about their own windows."""
        round = round or Round("adopted", () if review.rounds else self.old.by, {})
        clips = found[self.old.drawn.columns].assign(round=len(review.rounds) + 1)
        return review.with_round(round, [clips], self.scores)

    def _finished(self, review: Review, answers: Sequence[Answer], notes: Sequence[str]) -> Review:
        history = History(review.answers)
        if torn := history.reconcile([history.arriving(answer, self.source) for answer in answers]):
            tell_torn(self.source[0].upper() + self.source[1:], torn)
        said = review.rounds[-1].note
        note = " ".join([said, *(note for note in notes if note not in said)]).strip()
        rounds = (*review.rounds[:-1], replace(review.rounds[-1], note=note))
        return replace(review, rounds=rounds, answers=tuple(history))


def _matched(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, str]:
    file = same_recordings(ours, theirs).dropna()
    return dict(zip(ours["file"][file.index].astype(str).tolist(), file.tolist(), strict=True))


def _score_alike(found: pd.DataFrame) -> bool:
    """Within the rounding of a table that was saved in another format."""
    return np.allclose(found["score"], found["old score"], rtol=1e-6, atol=0, equal_nan=True)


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
        elif name.endswith(_AS_DRAWN):
            values = values.astype(object).fillna("none").astype("category")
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


def _grouped_as_before(
    review: Review, old: Review, by: Sequence[str], twin: Ints
) -> tuple[Review, tuple[str, ...]]:
    """Columns that keep apart what a round did. One that has changed, or gone, stays as "site as drawn"."""
    kept, names = twin >= 0, []

    def keeps_apart(column: str, codes: Ints) -> bool:
        with suppress(ValueError):
            return _tells(review.groups([column]).codes[kept], codes[kept])
        return False

    for name in by:
        column, codes = name, old.groups([name]).codes[twin]
        while not keeps_apart(column, codes):
            # One that is there already belongs to other rounds, and must stay as it is.
            if (column := column + _AS_DRAWN) not in review.blocks:
                values = np.where(kept, column_of(old.blocks, name).astype(str).to_numpy()[twin], "none")
                blocks = review.blocks.assign(**{column: pd.Categorical(values)})
                review = replace(review, blocks=blocks, _groups={})
                break
        names.append(column)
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
