"""The scores once read: their blocks, the `Scores` class, and its queries."""
