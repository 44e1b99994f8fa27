"""Remedies and questions as data, which Python, the shell and R each spell in their own way."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

_COMMANDS = {
    "adopt_labels": "calldensity reuse",
    "calldensity.bayes.fit": "calldensity fit",
    "draw_more": "calldensity more FOLDER",
    "estimate": "calldensity estimate",
    "listen": "calldensity listen FOLDER",
    "plan": "calldensity plan",
    "probability_chunks": "calldensity probabilities",
    "read_scores": "calldensity scores",
    "scores.filter": "calldensity scores",
    "sheet": "calldensity more FOLDER",
    "with_labels": "calldensity label FOLDER SHEET",
    "with_covariates": "--covariates",
    "plot": "calldensity report",
    "summary": "--out",
    "tidy": "--out",
    "classifiers": "--table classifiers",
    "completed": "--table completed",
    "methods": "--table methods",
    "presence": "--table presence",
    "shift": "--table shift",
    "unsure_range": "--table unsure",
}
"""What stands for each function in the shell."""
_R_NAMES = {"calldensity.bayes.fit": "regression"} | {
    name: f"${name}" for name in ("classifiers", "predict", "shift", "unsure_range")
}


@dataclass(frozen=True)
class Remedy:
    """Options to pass, alone or to a function. As text, it is in the words of the `Interface` in use.

    Among the `arguments`, a path is a path, and text is the name of a variable.
    """

    options: Mapping[str, Any]
    function: str = ""
    arguments: tuple[str | PurePath, ...] = ()

    def __str__(self) -> str:
        return _speaking[-1].spell(self)

    @property
    def has_blanks(self) -> bool:
        """Whether the user has yet to fill in a value."""
        return any(word.endswith("...") for value in self.options.values() for word in _each(value))


def option(*names: str, **values: Any) -> Remedy:
    """Options to pass. Those given by name alone, or as ``...``, have a value that only the user knows.

    >>> f"Pass {option('window')} or {option(columns={'start': 'at'}, complete=False)}."
    "Pass window= or columns={'start': 'at'}, complete=False."
    """
    return Remedy(dict.fromkeys(names, ...) | values)


def call(function: str, /, *arguments: str | PurePath, **options: Any) -> Remedy:
    """A function to call.

    >>> remedy = call("draw_more", "review", n=20, by=["site", "week"])
    >>> print(remedy, Shell().spell(remedy), R().spell(remedy), sep="\\n")
    draw_more(review, n=20, by=['site', 'week'])
    `calldensity more FOLDER --clips 20 --by site --by week`
    draw_more(review, n = 20, by = c("site", "week"))
    """
    return Remedy(options, function, arguments)


def quoted(*words: object) -> str:
    """Words that stay whole when pasted into this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


class Interface:
    """Python's spelling."""

    equals = "="

    def spell(self, remedy: Remedy) -> str:
        words = [one if isinstance(one, str) else self.value(one) for one in remedy.arguments]
        for name, value in remedy.options.items():
            bare = value is ... and not remedy.function
            words.append(f"{name}{self.equals}{'' if bare else self.value(value)}".rstrip())
        return f"{self.name(remedy.function)}({', '.join(words)})" if remedy.function else ", ".join(words)

    def name(self, function: str) -> str:
        return function

    def value(self, value: Any) -> str:
        return repr(str(value) if isinstance(value, PurePath) else value).replace("Ellipsis", "...")


class R(Interface):
    equals = " = "

    def name(self, function: str) -> str:
        return _R_NAMES.get(function, function.replace(".", "$"))

    def value(self, value: Any) -> str:
        if isinstance(value, Mapping):
            items = (f"{k if k.isidentifier() else f'`{k}`'} = {self.value(v)}" for k, v in value.items())
            return f"{'c' if all(isinstance(v, str) for v in value.values()) else 'list'}({', '.join(items)})"
        if isinstance(value, range):
            return f"{value.start}:{value.stop - 1}"
        if isinstance(value, list | tuple):
            return f"c({', '.join(map(self.value, value))})"
        if isinstance(value, str | PurePath):
            return json.dumps(str(value), ensure_ascii=False)
        return "..." if value is ... else str(value).upper()


@dataclass
class Shell(Interface):
    """`flags` has those that are not named like their keywords. That of ``x=False`` is under "not x"."""

    flags: Mapping[str, str] = field(default_factory=dict)

    def spell(self, remedy: Remedy) -> str:
        flags = {**self.flags, "n": "--clips", "rng": "--seed", "columns": "--column"}
        flags |= {"covariates": "--covariate"} | (
            {"species": "--declare", "place": "--place" + "s" * isinstance(remedy.options.get("place"), str)}
            if remedy.function == "read_scores"
            else {}
        )
        paths = [path for path in remedy.arguments if isinstance(path, PurePath)]
        words: list[object] = [*_COMMANDS.get(remedy.function, remedy.function).split()]
        words = [word for word in words if not (paths and str(word).isupper())] + [*paths]
        for name, value in remedy.options.items():
            usual = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
            flag = flags.get(f"not {name}" if value is False else name, usual)
            if isinstance(value, bool) or (value is ... and not remedy.function):
                words.append(flag)
            elif isinstance(value, tuple):
                words += [flag, *value]
            else:
                words += [word for one in _each(value) for word in (flag, one)]
        return f"`{quoted(*words)}`" if words[:1] == ["calldensity"] else quoted(*words)


def _each(value: Any) -> list[str]:
    """The values of a flag that is repeated."""
    if isinstance(value, Mapping):
        return [f"{name}={one}" for name, values in value.items() for one in _each(values)]
    if isinstance(value, range):
        return [f"{value.start}-{value.stop - 1}"]
    return ["..." if one is ... else str(one) for one in (value if isinstance(value, list) else [value])]


_speaking = [Interface()]


@contextmanager
def speaking(interface: Interface) -> Iterator[None]:
    """Spell remedies for this interface, in every thread: a process has one user."""
    _speaking.append(interface)
    try:
        yield
    finally:
        _speaking.pop()


def spoken() -> Interface:
    """The interface in use, for a process that works for this one."""
    return _speaking[-1]


@dataclass(frozen=True)
class Question:
    """Something that only the user can settle.

    Attributes
    ----------
    text
        What is open.
    answers
        For each thing that may be the case, the options that say so. The likeliest comes first.
    otherwise
        What to do if none is.
    """

    text: str
    answers: Mapping[str, Remedy] = field(default_factory=dict)
    otherwise: str = ""

    def lines(self) -> list[str]:
        answers = [f"- {case}: {remedy}" for case, remedy in self.answers.items()]
        return [self.text, *answers, *filter(None, [self.otherwise])]


class QuestionsError(ValueError):
    """A refusal with all the `questions` that are open, and the call to `paste` once they are answered."""

    def __init__(self, questions: Sequence[Question], paste: Remedy | None = None) -> None:
        super().__init__(questions, paste)
        self.questions, self.paste = tuple(questions), paste
        blocks = ["\n   ".join(question.lines()) for question in questions]
        if len(blocks) > 1:
            blocks = [
                f"{len(blocks)} things are open.",
                *(f"{at}. {one}" for at, one in enumerate(blocks, 1)),
            ]
        self._message = "\n".join([*blocks, *[f"With the first of each answer: {paste}"] * bool(paste)])

    def __str__(self) -> str:
        return self._message


def ask(text: str, answers: Mapping[str, Remedy] | None = None, otherwise: str = "") -> QuestionsError:
    """A refusal with one `Question`."""
    return QuestionsError([Question(text, answers or {}, otherwise)])
