"""Read and write the tables that people keep: sheets, recordings tables, annotations."""

from calldensity.tables.header import Header, find_header, refuse_repeats
from calldensity.tables.numbers import name_rows, parse_numbers, to_numbers
from calldensity.tables.read import open_bytes, read_table
from calldensity.tables.write import write_table

__all__ = [
    "Header",
    "find_header",
    "name_rows",
    "open_bytes",
    "parse_numbers",
    "read_table",
    "refuse_repeats",
    "to_numbers",
    "write_table",
]
