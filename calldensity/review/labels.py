"""Answers, and the rules by which they combine without any being lost."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

Label: TypeAlias = Literal["yes", "no", "unsure"]
ADOPTED = "adopted from "  # starts the listener of a label made in another tool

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
    """

    clip: str
    label: Label
    listener: str = ""
    revision: int = 1


def signed(answer: Answer, listener: str) -> Answer:
    return answer._replace(listener=listener, revision=answer.revision + 1)


def latest(answers: Iterable[Answer]) -> dict[str, dict[str, Answer]]:
    """The answers that stand, by clip and listener."""
    standing: dict[str, dict[str, Answer]] = defaultdict(dict)
    for answer in sorted(answers, key=lambda answer: answer.revision):
        heard = standing[answer.clip]
        if answer.listener not in heard and "" in heard and answer == signed(heard[""], answer.listener):
            del heard[""]
        heard[answer.listener] = answer
    return dict(standing)


def verdicts(answers: Iterable[Answer]) -> dict[str, Label]:
    """Each answered clip's label. Where listeners disagree it is unsure."""
    said = {clip: {a.label for a in heard.values()} for clip, heard in latest(answers).items()}
    return {clip: labels.pop() if len(labels) == 1 else "unsure" for clip, labels in said.items()}


def agreement(answers: Iterable[Answer]) -> tuple[int, int]:
    """How many clips several listeners heard, and on how many of those they all agree."""
    own = (answer for answer in answers if not answer.listener.startswith(ADOPTED))
    shared = [heard for heard in latest(own).values() if len(heard) > 1]
    return len(shared), sum(len({a.label for a in heard.values()}) == 1 for heard in shared)


def unite(*logs: Iterable[Answer]) -> tuple[tuple[Answer, ...], list[tuple[Answer, Answer]]]:
    """The answers of all logs, and the pairs that contradict each other."""
    united: dict[tuple[str, str, int], Answer] = {}
    clashes = []
    for log in logs:
        for answer in log:
            kept = united.setdefault((answer.clip, answer.listener, answer.revision), answer)
            if kept != answer:
                clashes.append((kept, answer))
    return tuple(united.values()), clashes
