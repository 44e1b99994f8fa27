"""Read and write the tables that people keep: sheets, recordings tables, annotations."""

from calldensity.tables.cells import (
    Chunk,
    Origins,
    as_text,
    name_rows,
    parse_numbers,
    refuse_repeats,
    to_numbers,
)
from calldensity.tables.headings import Headings
from calldensity.tables.read import read_table
from calldensity.tables.write import guard_cell, unguard, write_table

__all__ = [
    "Chunk",
    "Headings",
    "Origins",
    "as_text",
    "guard_cell",
    "name_rows",
    "parse_numbers",
    "read_table",
    "refuse_repeats",
    "to_numbers",
    "unguard",
    "write_table",
]
