"""Messages give their advice in Python. This is the same advice for the shell and for R."""

import ast
import re
import shlex
from collections.abc import Mapping
from typing import Any

_VALUE = r"""\{[^{}]*\}|\[[^][]*\]|\([^()]*\)|'[^']*'|"[^"]*"|True|False|\.\.\.|-?\d+(?:\.\d+)?|[A-Z]{4,}|"""
# Some messages name the option of the command line too.
_KEYWORD = rf"(?<![^\s(])([a-z_]+)=({_VALUE})(?=[\s,;:)]|\.?$|\.\s)(?: \(--[^)]*\))?"
_COMMANDS = {
    "adopt_labels": "calldensity reuse",
    "calldensity.bayes.fit": "calldensity fit",
    "compare": "calldensity compare --with",
    "draw_more": "calldensity more FOLDER",
    "estimate": "calldensity estimate",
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
    "densities": "--table densities",
    "presence": "--table presence",
    "shift": "--table shift",
    "unsure_range": "--table unsure",
}
_CALL = r"(?<![\w./\\'`-])([a-z_]+(?:\.[a-z_]+)*)(?:\(((?:[^()]|\([^()]*\))*)\)|(?![\w/\\'-]|\.\w))"


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return ... if text else None


def for_shell(text: str, options: Mapping[str, str]) -> str:
    """`options` has the command line's option for each keyword; "not x" is the one for ``x=False``.

    >>> options = {"columns": "--column", "by": "--by"}
    >>> for_shell("Pass columns={'start': 'from s'}, or use draw_more(review, by=['site', 'week']).", options)
    "Pass --column 'start=from s', or use `calldensity more FOLDER --by site --by week`."
    """

    def keyword(found: re.Match[str]) -> str:
        value = _literal(found[2])
        if (option := options.get(f"not {found[1]}" if value is False else found[1])) is None:
            return found[0]
        if value is None or isinstance(value, bool):
            return option
        if isinstance(value, tuple):
            return " ".join([option, *map(str, value)])
        if isinstance(value, dict):
            value = [f"{name}={one}".replace("[Ellipsis]", "Ellipsis") for name, one in value.items()]
        words = (
            str(one).replace("Ellipsis", "...") for one in (value if isinstance(value, list) else [value])
        )
        return " ".join(f"{option} {shlex.quote(word)}" for word in words) or option

    def call(found: re.Match[str]) -> str:
        name, arguments = found[1], found[2]
        if name not in _COMMANDS or (arguments is None and "_" not in name):
            return found[0]
        arguments = re.sub(r"(?<=review, )(?=\d)", "n=", arguments or "")
        if name == "read_scores":
            arguments = arguments.replace("species=", "declare=")
        given = (keyword(one) for one in re.finditer(_KEYWORD, arguments) if one[1] in options)
        words = " ".join([_COMMANDS[name], *given])
        return words if words.startswith("--") else f"`{words}`"

    text = re.sub(_KEYWORD, keyword, re.sub(_CALL, call, text))
    return re.sub(r"(`[^`]+`), or \1", r"\1", text)


def for_r(text: str) -> str:
    """
    >>> for_r("Pass columns={'start': 'at'} or complete=True (--complete), or see unsure_range().")
    'Pass columns = c(start = "at") or complete = TRUE, or see $unsure_range().'
    """

    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            return f"c({', '.join(f'{name} = {spelled(one)}' for name, one in value.items())})"
        if isinstance(value, list | tuple):
            return f"c({', '.join(map(spelled, value))})"
        if isinstance(value, str):
            return '"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"'))
        return "..." if value is ... else str(value).upper()

    def keyword(found: re.Match[str]) -> str:
        return f"{found[1]} = {spelled(_literal(found[2]))}" if found[2] else f"{found[1]} ="

    text = re.sub(_KEYWORD, keyword, text).replace("calldensity.bayes.fit(", "regression(")
    text = re.sub(r"\b(scores|review)\.(?=\w+\()", r"\1$", text)
    text = re.sub(r"\b(?=(unsure_range|shift|classifiers|densities|predict)\(\))", "$", text)
    text = re.sub(r"\{'(\w+)': (\w+), '(\w+)': (\w+)\}", r"list(`\1` = \2, `\3` = \4)", text)
    return re.sub(r"\brange\((\d+), (\d+)\)", lambda found: f"{found[1]}:{int(found[2]) - 1}", text)
