"""Counting and finding the windows of one species."""
