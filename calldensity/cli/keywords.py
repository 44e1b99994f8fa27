"""Options that stand for the library's keywords, with the types, defaults and help of its signatures.

The source is read and not imported, so that help does not wait for NumPy.
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import click

from calldensity import choices

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_PACKAGE = Path(choices.__file__).parent
_FLAGS = {
    "rng": ["--seed"],
    "n": ["-n", "--clips"],
    "k": ["-k", "--clips"],
    "column": ["--verdicts"],
    "complete": ["--complete/--incomplete"],
    "day_first": ["--day-first/--month-first"],
}
_SETTINGS: dict[str, dict[str, Any]] = {
    **{name: {"metavar": "COLUMN"} for name in ("by", "average_over", "draw_by", "sort_by", "column")},
    "band": {"metavar": "LOW HIGH"},
    "channel": {"type": click.IntRange(min=1)},
    "rng": {"type": click.IntRange(min=0), "help": "Makes the result repeatable."},
}
# The first of these that an annotation mentions says how the option is read.
_KINDS: dict[str, dict[str, Any]] = {
    "Names": {"multiple": True},
    "Numbers": {"multiple": True, "type": float},
    "tuple": {"nargs": 2, "type": float},
    "PathLike": {"type": click.Path(exists=True)},
    "bool": {"is_flag": True, "default": None},
    "int": {"type": int},
    "float": {"type": float},
}


def _pass_on(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value not in (None, ()):
        context.params[str(parameter.name)] = value


# An option that reaches its command only if it is given, so that the library's defaults are the only ones.
keyword = partial(click.option, expose_value=False, callback=_pass_on)


def taken(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Take those of these keywords that were given out of a command's options."""
    return {name: options.pop(name) for name in names if name in options}


def like(function: str, keywords: str, *, prefix: str = "", **settings: Any) -> Decorator:
    """An option for each of these keywords of a public function or dataclass, such as "bayes.fit".

    "labels:label" gives a keyword another flag. `settings` are click's, where the signature's will not do.
    They are worked out once the `Verb` is used.
    """

    def options() -> Iterator[click.Option]:
        described = _describe(function)
        for name, _, flag in (word.partition(":") for word in keywords.split()):
            annotation, default, text = described[name]
            own = {"help": _for_the_shell(text), **_kind(annotation), **_SETTINGS.get(name, {}), **settings}
            shown = default and default is not True
            remarks = ["repeatable"] * bool(own.get("multiple")) + [f"default: {default}"] * bool(shown)
            own["help"] += f"  [{'; '.join(remarks)}]" * bool(remarks)
            flags = [f"--{flag}"] if flag else _flags(name)
            if default is True:
                flags = [f"{flags[0]}/--no-{name}"]
            yield click.Option([*flags, prefix + name], expose_value=False, callback=_pass_on, **own)

    def decorate(command: Command) -> Command:
        vars(command).setdefault("__click_params__", []).append(options)
        return command

    return decorate


def _flags(name: str) -> list[str]:
    return _FLAGS.get(name, [f"--{name.replace('_', '-')}"])


def _kind(annotation: str) -> dict[str, Any]:
    words = re.findall(r"\w+", annotation)
    shared = get_args(getattr(choices, words[0], None))
    if named := re.findall(r"'(\w+)'", annotation) or [word for word in shared if isinstance(word, str)]:
        return {"type": click.Choice(named)}
    return next((kind for word, kind in _KINDS.items() if word in words), {})


def _for_the_shell(text: str) -> str:
    """With flags for the commonest keywords, and without the later clauses that speak Python."""
    text = re.sub(r"``(.*?)``", r"\1", " ".join(text.split())).replace("`draw_more`", "`more`")
    text = re.sub(r"`(n|by|budget|timezone|clips)`", lambda keyword: _flags(keyword[1])[-1], text)
    first, *later = re.split(r"(?<=[.;]) ", text)
    return re.sub(r";( [A-Z]|$)", r".\1", " ".join([first, *(one for one in later if "`" not in one)]))


@cache
def _describe(function: str) -> dict[str, tuple[str, object, str]]:
    """Each keyword's annotation, its default if that is a plain value, and its entry in the docstring."""
    *packages, name = function.split(".")
    node = _definition(_PACKAGE.joinpath(*packages), name)
    declared: list[tuple[str, ast.expr | None, ast.expr | None]]
    if isinstance(node, ast.ClassDef):
        fields = (field for field in node.body if isinstance(field, ast.AnnAssign))
        declared = [(ast.unparse(field.target), field.annotation, field.value) for field in fields]
    else:
        arguments = [*node.args.args, *node.args.kwonlyargs]
        defaults = [*[None] * len(arguments), *node.args.defaults, *node.args.kw_defaults][-len(arguments) :]
        declared = [(one.arg, one.annotation, value) for one, value in zip(arguments, defaults, strict=True)]
    entries = re.findall(r"^(\w.*)\n((?: {4}.*\n?)+)", ast.get_docstring(node) or "", re.MULTILINE)
    texts = {name: text for names, text in entries for name in names.split(", ")}
    return {
        name: (ast.unparse(annotation), getattr(default, "value", None), texts.get(name, ""))
        for name, annotation, default in declared
        if annotation
    }


def _definition(module: Path, name: str) -> ast.FunctionDef | ast.ClassDef:
    """Found through the imports of the packages that offer it."""
    source = next(
        filter(Path.is_file, [module / "__init__.pyi", module / "__init__.py", Path(f"{module}.py")])
    )
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and node.module and name in (one.name for one in node.names):
            above = source.parent if node.level else _PACKAGE.parent
            return _definition(above.joinpath(*node.module.split(".")), name)
    raise LookupError(f"{source} has no {name}.")
