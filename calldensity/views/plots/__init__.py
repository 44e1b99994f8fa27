"""The figures behind each result's `plot()`."""
