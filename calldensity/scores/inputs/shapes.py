"""Work out a table's format and columns from its header."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from calldensity.scores import formats
from calldensity.scores.formats.base import Format
from calldensity.scores.formats.plain import WIDE
from calldensity.scores.options import Options
from calldensity.tables import find_header, refuse_repeats

_STARTS_WITH_NUMBER = re.compile(r'\s*"?\d[\d.,eE+-]*"?(?:[\t;,]|\s*$)')


@dataclass(frozen=True)
class Shape:
    """A table's format (None if unknown) and our names for its columns; for text, how it is laid out."""

    format: Format | None
    names: tuple[str, ...]
    separator: str = ""
    header_line: int = 0


class Recogniser:
    """Recognises headers, with the user's ``columns=`` and ``format=``."""

    def __init__(self, options: Options) -> None:
        self._forced = formats.named(options.format) if options.format else None
        mapping = dict(options.columns)
        wide = mapping.get("score", "")
        self.species_columns = [] if isinstance(wide, str) else list(mapping.pop("score"))
        self._ours = {str(theirs).casefold(): ours for ours, theirs in mapping.items()}
        self._known = formats.known_columns()
        self.expected = {*self._known, *self._ours, *self.species_columns}

    def of_names(self, names: Iterable[object]) -> Shape:
        theirs = [str(name).strip() for name in names]
        ours = tuple(self._rename(name) for name in theirs)
        format = formats.recognise(ours)
        if self.species_columns:
            format = format if format and format.listing == "all" else WIDE
        elif self._forced and (self._forced is WIDE or self._forced.recognises(ours)):
            format = self._forced
        return Shape(format, ours)

    def of_lines(self, lines: Sequence[str]) -> Shape | None:
        """The first header that some format recognises, else the likeliest line; None if all are blank."""
        first = next((number for number, line in enumerate(lines) if line.strip()), None)
        if first is None:
            return None
        data = next((number for number, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)), None)
        candidates, skipped = [], 0
        while header := find_header(lines[skipped:], self.expected):
            skipped += header.line
            shape = self.of_names(header.names)
            candidates.append(Shape(shape.format, shape.names, header.separator, skipped))
            if shape.format:
                return candidates[-1]
        if data is not None and (headerless := _headerless(lines[: data + 1])):
            return headerless
        if candidates:
            return max(candidates, key=lambda shape: sum(map(bool, shape.names)))
        if data == first:
            return Shape(None, ())
        header = find_header(
            lines, {word.strip('" \r\n') for word in re.split("[\t;,|]", lines[first])} - {""}
        )
        if header is None:
            return None
        shape = self.of_names(header.names)
        return Shape(shape.format, shape.names, header.separator, header.line)

    def check(self, shape: Shape, title: str) -> Format:
        """The format to read a table in."""
        refuse_repeats(shape.names, title)
        wanted = {**{name: name for name in self.species_columns}, **self._ours}
        for theirs, ours in wanted.items():
            if self._rename(theirs) not in shape.names:
                raise ValueError(
                    f"{title} has no column {theirs!r}, which columns= names for {ours}. "
                    f"Its columns are: {', '.join(shape.names[:20])}."
                )
        if self._forced and shape.format is not self._forced and not self.species_columns:
            needed = ", ".join(self._forced.headers[0])
            raise ValueError(
                f"{title} is not in the format {self._forced.name}, whose columns are: {needed}."
            )
        return shape.format or WIDE

    def _rename(self, name: str) -> str:
        folded = name.casefold()
        if folded in self._ours:
            return self._ours[folded]
        if folded in self._ours.values():  # the user has put another column in its place
            return ""
        return folded if folded in self._known and name not in self.species_columns else name


def _headerless(lines: Sequence[str]) -> Shape | None:
    """The format of the last line. Lines above it as wide as it are faulty rows, not titles."""
    for separator in "\t;,":
        with suppress(csv.Error):
            cells = "\t".join(next(csv.reader(lines[-1:], delimiter=separator)))
            for format in formats.registry().values():
                if format.first_line and format.first_line.fullmatch(cells):
                    wide = (line.count(separator) >= len(format.headers[0]) - 1 for line in lines)
                    return Shape(format, format.headers[0], separator, list(wide).index(True))
    return None
