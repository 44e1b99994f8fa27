"""Species, and the other names that they go by."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence


def folded(name: str) -> str:
    """One spelling for names that differ in case, stored accents, the kind of apostrophe or a full stop."""
    return (
        unicodedata.normalize("NFKC", name)
        .strip(" .")
        .casefold()
        .replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )


class Names:
    """The listed species, in the order of their codes, and any declared ones that have no row."""

    def __init__(
        self, listed: Sequence[str], aliases: Mapping[str, set[str]], declared: Sequence[str]
    ) -> None:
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
            raise ValueError("There are no rows of scores, and so no species. Name yours with species=[...].")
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
        shown = ", ".join(map(repr, near or self.all[:10])) + (
            ", ..." if not near and len(self.all) > 10 else ""
        )
        raise ValueError(
            f"The scores have no species {name!r}. {'Did you mean' if near else 'They have'} {shown}"
            f"{'?' if near else '.'} If the classifier looked for it and nothing passed the cut-off, declare "
            f"it: read_scores(..., species=[{name!r}]), or --declare on the command line."
        )
