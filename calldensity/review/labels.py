"""Answers: the rules by which they combine without any being lost, and which most need another listener."""

import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from calldensity.arrays import Bools
from calldensity.scores import group_blocks

Label: TypeAlias = Literal["yes", "no", "unsure"]
ADOPTED = "adopted from "  # starts the listener of a label made in another tool
VALIDATED = "validated in "  # the same, where it was chosen by score
NAMED = f"{ADOPTED}the listener "  # the same, where that tool has a name for them
_UNSIGNED = re.compile(f"$|listener of |{VALIDATED}|(?!{NAMED}){ADOPTED}")  # the second is format 2's
_LOST_LETTER = "\N{REPLACEMENT CHARACTER}"
_NO_PART_OF_A_NAME = r"\.0$|[\u0300-\u036f\u200b\u2019\s.,_'-]"

# Excel rewrites TRUE and FALSE in the language of the computer, and R writes a blank as NA.
_WORDS: dict[Label | None, str] = {
    "yes": "yes y true t 1 1.0 1,0 wahr vrai verdadero verdadeiro vero waar sant",
    "no": "no n false f 0 0.0 0,0 falsch faux falso onwaar falskt",
    "unsure": "unsure u ? maybe uncertain notsure",
    None: "na nan",
}
MEANINGS: dict[str, Label | None] = {"": None} | {
    word: label for label, words in _WORDS.items() for word in words.split()
}


class Answer(NamedTuple):
    """One listener's word on one clip. A correction is a further answer with a higher revision.

    So is a signature: a listener whose first answer repeats the unsigned one, a revision on, gave that one.
    `other_species` is what the listener took the sound for. It and the note enter no estimate.
    """

    clip: str
    label: Label
    listener: str = ""
    revision: int = 1
    note: str = ""
    other_species: str = ""


def signed(answer: Answer, listener: str) -> Answer:
    return answer._replace(listener=listener, revision=answer.revision + 1)


def _origin(listener: str) -> str | None:
    """Where an unsigned answer comes from: "" for a review. None for a name."""
    found = _UNSIGNED.match(listener)
    return found and found[0].removeprefix("listener of ")


def latest(answers: Iterable[Answer]) -> dict[str, dict[str, Answer]]:
    """The answers that stand, by clip and listener."""
    standing: dict[str, dict[str, Answer]] = defaultdict(dict)
    for answer in sorted(answers, key=lambda answer: answer.revision):
        heard = standing[answer.clip]
        if (
            answer.listener not in heard
            and "" in heard
            and answer[:4] == signed(heard[""], answer.listener)[:4]
        ):
            del heard[""]
        heard[answer.listener] = answer
    return dict(standing)


def verdicts(answers: Iterable[Answer]) -> dict[str, Label]:
    """Each answered clip's label."""
    return {clip: verdict(heard) for clip, heard in latest(answers).items()}


def verdict(heard: Mapping[str, Answer]) -> Label:
    """What most of a clip's listeners said, of those who were sure. An adopted label outvotes nobody."""
    said = [answer.label for answer in heard.values()]
    if len(said) == 1:
        return said[0]
    if len(set(said)) > 1 and any(name.startswith(ADOPTED) for name in heard):
        return "unsure"
    lead = said.count("yes") - said.count("no")
    return "yes" if lead > 0 else "no" if lead < 0 else "unsure"


def agreement(answers: Iterable[Answer]) -> tuple[int, int]:
    """How many clips several listeners heard, and on how many of those they all agree."""
    own = (answer for answer in answers if not answer.listener.startswith(ADOPTED))
    shared = [heard for heard in latest(own).values() if len(heard) > 1]
    return len(shared), sum(len({a.label for a in heard.values()}) == 1 for heard in shared)


def one_line(text: str) -> str:
    return " ".join(text.split())


class Listeners:
    """One spelling, the first met, for names that differ in letter case, accents, spaces or punctuation.

    >>> listeners = Listeners()
    >>> [listeners.spell(name) for name in ("José M.", "jose m", "Jos\\ufffd M", "Josie M")]
    ['José M.', 'José M.', 'José M.', 'Josie M']
    """

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {"": ""}
        self._by_letters: dict[str, str] = {}

    def spell(self, name: str) -> str:
        if name not in self._spellings:
            self._spellings[name] = name if name.startswith(ADOPTED) else self._identify(name)
        return self._spellings[name]

    def _identify(self, name: str) -> str:
        letters = re.sub(_NO_PART_OF_A_NAME, "", unicodedata.normalize("NFKD", name.casefold())) or name
        if letters in self._by_letters:
            return self._by_letters[letters]
        alike = [known for known in self._by_letters if _fits(letters, known) or _fits(known, letters)]
        if len(alike) > 1 and _LOST_LETTER in letters:
            raise ValueError(
                f"The listener {name!r} has lost a letter, and could be any of "
                f"{[self._by_letters[known] for known in alike]}. Save the sheet as 'CSV UTF-8' or .xlsx."
            )
        return self._by_letters[alike[0]] if alike else self._by_letters.setdefault(letters, one_line(name))


def _fits(damaged: str, letters: str) -> bool:
    """A file in a local code page gives a stand-in for each letter that is not ASCII."""
    return bool(re.fullmatch(".{1,2}".join(map(re.escape, damaged.split(_LOST_LETTER, 6))), letters))


class History:
    """A set of answers that only grows. Adding one takes the same time however many there are."""

    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        self.listeners = Listeners()
        self._answers: dict[tuple[str, str, int], Answer] = {}
        self._keys: dict[str, list[tuple[str, str, int]]] = defaultdict(list)
        self.merge(answers)

    def __iter__(self) -> Iterator[Answer]:
        return iter(self._answers.values())

    def __len__(self) -> int:
        return len(self._answers)

    def of(self, clip: str) -> list[Answer]:
        return [self._answers[key] for key in self._keys.get(clip, ())]

    def standing(self, clip: str) -> dict[str, Answer]:
        """The answers on a clip that stand, by listener."""
        return latest(self.of(clip)).get(clip, {})

    def spelled(self, answer: Answer) -> Answer:
        name = self.listeners.spell(answer.listener)
        return answer if name == answer.listener else answer._replace(listener=name)

    def merge(self, answers: Iterable[Answer]) -> list[tuple[Answer, Answer]]:
        """Add answers. Returns those that contradict one already here, each after that one.

        A contradiction that the listener has since settled, by answering so later, is none.
        """
        clashes = []
        for answer in map(self.spelled, answers):
            key = answer.clip, answer.listener, answer.revision
            kept = self._answers.get(key)
            if kept is None:
                self._answers[key] = answer
                self._keys[answer.clip].append(key)
            elif kept.label != answer.label:
                clashes.append((kept, answer))
            elif kept != answer:
                self._answers[key] = kept._replace(
                    note=_both(kept.note, answer.note),
                    other_species=_both(kept.other_species, answer.other_species),
                )
        return [(kept, answer) for kept, answer in clashes if not self._said_later(answer)]

    def reconcile(self, answers: Iterable[Answer]) -> list[str]:
        """Add answers. Returns the clips that one listener answered in two ways, where neither way wins."""
        torn = [(kept, other) for kept, other in self.merge(answers) if self.stands(kept)]
        for kept, other in torn:
            note = f"answered both {kept.label} and {other.label}"
            doubt = kept._replace(label="unsure", revision=kept.revision + 2, note=note)
            self.merge([other._replace(revision=kept.revision + 1), doubt])
        return [kept.clip for kept, _ in torn]

    def arriving(self, answer: Answer, source: str) -> Answer:
        """An answer from elsewhere, under the listener that it has here.

        Only a name makes a second listener. So an unsigned answer is that of whoever gave the clip one of
        the same origin, whatever the file or folder was then called. Beside any other hearing it is an
        adopted label.
        """
        held = [other.listener for other in self.of(answer.clip)]
        if (origin := _origin(answer.listener)) is None or answer.listener in held:
            return answer
        same = [name for name in held if _origin(name) == origin]
        if not same and origin != ADOPTED and any(not name.startswith(ADOPTED) for name in held):
            return self.arriving(answer._replace(listener=ADOPTED + source), source)
        return answer._replace(listener=same[0]) if same else answer

    def _said_later(self, answer: Answer) -> bool:
        later = (a for a in self.of(answer.clip) if a.revision > answer.revision)
        return any((a.listener, a.label) == (answer.listener, answer.label) for a in later)

    def stands(self, answer: Answer) -> bool:
        return self.standing(answer.clip).get(answer.listener) == answer


def _both(one: str, other: str) -> str:
    return one if other in one else other if one in other else f"{one}; {other}"


# The share of the windows that is heard twice whatever was said, and how many measure the listeners well.
_SHARE, _ENOUGH = 0.2, 300
_MOST_HEARINGS = 3


class Hearings:
    """For each clip, the listeners that it was `heard_by`, and the `tally` of their yeses, noes and unsures.

    An adopted label is no hearing. It leaves a clip `answered`, unless that is one of the random sample.
    """

    def __init__(self, clips: pd.DataFrame, blocks: pd.DataFrame, by: Sequence[str]) -> None:
        sites = "site" in blocks and blocks["site"].notna().all()
        place = group_blocks(blocks, ("site",) if sites else by).codes[clips["block"].to_numpy()]
        self._pair = clips.groupby([clips["species"], place]).ngroup().to_numpy()
        windows = list(map("{}\0{:.4f}".format, clips["file"].tolist(), clips["start"].tolist()))
        share = min(_SHARE, _ENOUGH / max(len(set(windows)), 1))
        # A checksum is linear in its text, so a multiplication mixes it.
        lots = [zlib.crc32(window.encode(errors="replace")) * 0x9E3779B1 % 2**32 for window in windows]
        self._by_lot, self._random = np.array(lots) < share * 2**32, clips["random"].to_numpy()
        self._rows = {clip: row for row, clip in enumerate(clips["clip"].tolist())}
        self.tally, self.answered = np.zeros((3, len(clips)), np.int16), np.zeros(len(clips), bool)
        self.heard_by: dict[str, Bools] = defaultdict(lambda: np.zeros(len(clips), bool))

    def take_in(self, history: History, clips: Iterable[str]) -> None:
        """Note the answers that now stand on these clips."""
        for clip in self._rows.keys() & set(clips):
            row, standing = self._rows[clip], history.standing(clip)
            said = {name: answer.label for name, answer in standing.items() if not name.startswith(ADOPTED)}
            self.tally[:, row] = [list(said.values()).count(label) for label in ("yes", "no", "unsure")]
            self.answered[row] = bool(said) or not self._random[row]
            for name in ("", *said):  # an unsigned answer may have been signed since
                self.heard_by[name][row] = name in said

    def asks(self, listener: str) -> Bools:
        """The clips that are unsure or disputed, are the only yes at their place, or fall to the lot.

        A place is a site, or a group of the columns `by`. The lot follows from the window alone, so every
        program draws the same.
        """
        (yes, no, _), hearings = self.tally, self.tally.sum(axis=0)
        only_yes = (yes > no) & (np.bincount(self._pair, yes > no) == 1)[self._pair]
        wanted = (yes == no) | (yes + no == 1) & (self._by_lot | only_yes)
        return np.asarray(wanted & (hearings > 0) & (hearings < _MOST_HEARINGS) & ~self.heard_by[listener])
