"""Species: which rows are of one, and the other names that it goes by."""

import difflib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from calldensity.advice import call
from calldensity.arrays import Array, Ints
from calldensity.display import some_of

Spelling = tuple[str, str, str]
"""A row's name for its species, and its scientific name and code or ""."""
_NO_NAME = ("", "na", "n/a", "none", "unknown", "????")


def folded(name: str) -> str:
    """One spelling for names that differ in case, stored accents, the kind of apostrophe or a full stop."""
    return (
        unicodedata.normalize("NFKC", name)
        .strip(" .")
        .casefold()
        .replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )


def identify(
    spellings: list[Spelling], files_of: Callable[[list[int]], Iterator[Ints]]
) -> tuple[Array, list[str], dict[str, set[str]], dict[str, str], list[str]]:
    """The species of each spelling, the species' names, other and scientific names, and notes.

    A species is its scientific name, else its code, else its name. `files_of` gives, for some spellings,
    the spellings and files of their rows.
    """
    names = {name for name, _, _ in spellings}
    own = [next((one for one in _ungarbled(name) if one in names), name) for name, _, _ in spellings]
    latin, codes = (
        ["" if folded(one[at]) in _NO_NAME else folded(one[at]) for one in spellings] for at in (1, 2)
    )
    latin = _filled(_filled(latin, codes), own)
    keys = _filled([one or code for one, code in zip(latin, codes, strict=True)], own)
    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    for at, (key, name) in enumerate(zip(keys, own, strict=True)):
        members[key, folded(name) if key else name].append(at)
    _join_translations(
        members, {key for key, one in zip(keys, latin, strict=True) if " " in one or not one}, files_of
    )

    groups = list(members.values())
    chosen = [min((own[at] for at in group), key=lambda name: (not name.isascii(), name)) for group in groups]
    uses = Counter(chosen)
    species_of, aliases, notes = np.empty(len(spellings), np.int32), {}, []
    binomials = {}
    for code, group in enumerate(groups):
        name, (_, scientific, short) = (
            chosen[code],
            max((spellings[at] for at in group), key=lambda one: one[1:]),
        )
        others = sorted({spellings[at][0] for at in group} - {name})
        if uses[name] > 1:
            # A custom class such as owl_song has "owl" for its scientific name.
            custom = scientific and " " not in scientific
            chosen[code] = (
                f"{scientific}_{name}" if custom else f"{name} ({scientific or short or 'unnamed'})"
            )
            notes.append(f"The name {name} stood for more than one species, which were kept apart.")
        elif others:
            notes.append(
                f"{name} was also listed as {' and '.join(others)}, which was taken for the same species."
            )
        species_of[group] = code
        binomials[chosen[code]] = max((spellings[at][1] for at in group), key=lambda one: " " in one)
        aliases[chosen[code]] = {one for at in group for one in spellings[at] if one} - {chosen[code]}
    notes = sorted(set(notes))
    if len(notes) > 3:
        notes[2:] = [f"The like holds for {len(notes) - 2:,} more species' names."]
    return species_of, chosen, aliases, binomials, notes


def _ungarbled(name: str) -> Iterator[str]:
    """What a name was before a spreadsheet took its UTF-8 for another encoding."""
    for encoding in ("cp1252", "latin-1", "mac-roman") if not name.isascii() else ():
        with suppress(UnicodeError):
            yield name.encode(encoding).decode()


def _filled(values: list[str], keys: list[str]) -> list[str]:
    """Fill each blank with the one value that its key has elsewhere."""
    known = defaultdict(set)
    for key, value in zip(keys, values, strict=True):
        if key and value:
            known[key].add(value)
    return [
        value or (min(known[key]) if len(known[key]) == 1 else "")
        for key, value in zip(keys, values, strict=True)
    ]


def _join_translations(
    members: dict[tuple[str, str], list[int]], taxa: set[str], files_of: Callable[[list[int]], Iterator[Ints]]
) -> None:
    """Join the names of one taxon, unless they are classes of one run, such as its song and its call."""
    rivals: dict[str, list[str]] = defaultdict(list)
    for key, name in members:
        if key and key in taxa:
            rivals[key].append(name)
    rivals = {
        key: names for key, names in rivals.items() if len({n.split()[0] for n in names}) == len(names) > 1
    }
    owner = {at: (key, name) for key, names in rivals.items() for name in names for at in members[key, name]}
    for pairs in files_of(list(owner)) if owner else ():
        seen: dict[tuple[str, int], str] = {}
        for at, file in pairs.T.tolist():
            key, name = owner[at]
            if seen.setdefault((key, file), name) != name:
                rivals.pop(key, None)
    for key, (first, *others) in rivals.items():
        for name in others:
            members[key, first] += members.pop((key, name))


class SpeciesNames:
    """The listed species, in the order of their codes, and any declared ones that have no row."""

    def __init__(
        self,
        listed: Sequence[str],
        aliases: Mapping[str, set[str]],
        declared: Sequence[str],
        scientific: Mapping[str, str],
    ) -> None:
        # One word is a custom class, a code or NA.
        self.scientific = {name: one.strip() for name, one in scientific.items() if " " in one.strip()}
        self.codes = {name: code for code, name in enumerate(listed)}
        self.aliases = aliases
        self._meanings: dict[str, set[str]] = defaultdict(set)
        spellings: dict[str, str] = {}
        for name in listed:
            if (first := spellings.setdefault(folded(name), name)) != name:
                raise ValueError(
                    f"The scores have both {first!r} and {name!r}, which would split a species in two. "
                    "Spell them alike or, if they differ, rename one."
                )
            for other in (name, *aliases.get(name, ()), *(f"{one}_{name}" for one in aliases.get(name, ()))):
                self._meanings[folded(other)].add(name)
        for name in declared:
            if folded(name) not in self._meanings:
                self.codes[name] = -1
                self._meanings[folded(name)].add(name)
        if not self.codes:
            raise ValueError(
                f"There are no rows, and so no species. Name yours: {call('read_scores', species=[...])}."
            )
        self.all = tuple(sorted(self.codes))

    def resolve(self, name: str) -> str:
        name = str(name)
        if name in self.codes:
            return name
        meanings = sorted(self._meanings.get(folded(name), ()))
        if len(meanings) == 1:
            return meanings[0]
        if meanings:
            raise ValueError(f"{name!r} could be any of {meanings}. Give one of them exactly.")
        close = difflib.get_close_matches(folded(name), self._meanings, 3, 0.7)
        close += [other for other in self._meanings if folded(name) in other][:3]
        near = list(dict.fromkeys(min(self._meanings[other]) for other in close))
        shown = some_of(map(repr, near or self.all), 10)
        raise ValueError(
            f"The scores have no species {name!r}. {'Did you mean' if near else 'They have'} {shown}"
            f"{'?' if near else '.'} If the classifier looked for it and nothing passed the cut-off, declare "
            f"it: {call('read_scores', '...', species=[name])}."
        )
