"""Turn arrays of scores into plain tables."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.scores.runs import Array

if TYPE_CHECKING:
    import xarray as xr


def from_array(scores: Array, title: str) -> pd.DataFrame:
    """One recording's scores in order, such as a model's output of shape (1, windows, 1)."""
    if np.squeeze(scores).ndim > 1 or scores.dtype.kind not in "fiu":
        raise ValueError(
            f"{title}: an array of shape {scores.shape} and type {scores.dtype} is not one run of scores. "
            "For several recordings or species, pass a DataArray with dimensions file, start and species."
        )
    return pd.DataFrame({"score": scores.ravel()})


def from_file(path: Path) -> pd.DataFrame:
    try:
        scores = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise ValueError(f"{path} is cut off or is not a NumPy array of numbers.") from None
    return from_array(np.array(scores), str(path))


def from_data_array(scores: "xr.DataArray", name: str) -> pd.DataFrame:
    """Coordinates become columns. A dimension with no coordinate only orders the windows."""
    bare = [dim for dim in scores.dims if dim not in scores.coords and dim not in ("file", "species")]
    return scores.to_dataframe(name).reset_index().drop(columns=bare)
