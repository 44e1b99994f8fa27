"""Sources of scores, opened as chunks of plain tables."""
