"""Rows of scores: checked, coded, sorted into pages and surveyed."""
