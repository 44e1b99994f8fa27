"""A world from a saved table of scores and true labels."""

from os import PathLike

from calldensity.review.labels import MEANINGS
from calldensity.scores import folded
from calldensity.simulations.world import World
from calldensity.tables import name_rows, read_table, to_numbers

_NUMBERS = ("score", "start", "end")


def read_world(path: str | PathLike[str], species: str | None = None) -> World:
    """Read a table with a row for every window: `score`, `label` (yes or no) and any covariates.

    A blank score marks an unlisted window. With several species in a `species` column, name one.
    """
    table = read_table(path, expect=[*_NUMBERS, "label", "file", "species", "site"])
    if missing := [name for name in ("score", "label") if name not in table]:
        raise ValueError(f"{path} has no {missing[0]} column; it has {list(table.columns)}.")
    if "species" in table:
        names = sorted(set(table["species"]))
        chosen = [name for name in names if species is None or folded(name) == folded(species)]
        if len({folded(name) for name in chosen}) != 1:
            raise ValueError(f"Name one of the species in {path}: {', '.join(names[:60])}.")
        species, table = chosen[0], table[table["species"].isin(chosen)].drop(columns="species")
    labels = table["label"].str.lower().map(MEANINGS)
    if (open_rows := ~labels.isin(["yes", "no"])).any():
        first = table["label"][open_rows].iloc[0]
        raise ValueError(
            f"{path}, {name_rows(table.index[open_rows])}: the label is {first!r}. "
            "The truth must be known, so write yes or no for every window."
        )
    numbers = {name: to_numbers(table[name], source=str(path)) for name in _NUMBERS if name in table}
    return World(table.assign(**numbers, label=labels == "yes"), species or "windows")
