"""What a fit keeps, which can be saved whole."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from calldensity.arrays import Array, Floats
from calldensity.bayes.formula import Formula
from calldensity.bayes.sampling import Diagnostics, arviz
from calldensity.files import check_path, replacing

Datasets: TypeAlias = dict[str, xr.Dataset]
COMMUNITY = "community"
DRAW = ("chain", "draw")
SIZES = ("windows", "reviewed", "unsure")  # of each group, in `constant_data`
_FORMAT = 3  # the earlier ones lack some arrays and fields, and are read the same way
_ATTRIBUTE = "calldensity"
_PACKED = {"zlib": True, "complevel": 6}


@dataclass(frozen=True)
class About:
    """`model` describes what was fitted, for the methods paragraph, and `notes` are cautions.

    `first_year` is what a trend's years are counted from, and `checks` has a row for each species.
    """

    species: str
    formula: str
    method: str
    level: float
    window: float
    model: str
    notes: list[str]
    first_year: int = 0
    checks: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class FitRecord:
    """`datasets` are ArviZ's groups. A saved fit has no review to `make_model` or fit `rivals` from."""

    about: About
    diagnostics: Diagnostics
    datasets: Datasets
    groups: pd.DataFrame
    make_model: Callable[[], Any] | None = None
    rivals: Mapping[str, Callable[[], "FitRecord"]] = field(default_factory=dict)

    @property
    def formula(self) -> Formula:
        return Formula.parse(self.about.formula, self.about.first_year)

    def inference_data(self) -> Any:
        """InferenceData under ArviZ 0, and the DataTree that replaced it under ArviZ 1."""
        if arviz().__version__.startswith("0."):
            return arviz().InferenceData(**self.datasets)
        return xr.DataTree.from_dict(self.datasets)

    def save(self, path: Path) -> None:
        check_path(path, ".nc")
        tree = xr.DataTree.from_dict(self.datasets)
        header = {
            "format": _FORMAT,
            "about": asdict(self.about),
            "diagnostics": asdict(self.diagnostics),
            "columns": list(self.groups),
        }
        tree.attrs[_ATTRIBUTE] = json.dumps(header)
        packing = {
            f"/{group}": {
                # Densities are counts over windows, whose values repeat whole.
                name: _PACKED | {"shuffle": not str(name).startswith("density")}
                for name, variable in dataset.items()
                if "draw" in variable.dims
            }
            # Text of varying length cannot be compressed, and five groups name every clip.
            | {name: _PACKED | {"dtype": "S1"} for name in dataset.coords if name == "clip"}
            for group, dataset in self.datasets.items()
        }
        with replacing(path) as partial:
            tree.to_netcdf(partial, engine="h5netcdf", encoding=packing)

    @classmethod
    def load(cls, path: Path) -> "FitRecord":
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {str(path)!r}.")
        try:
            with xr.open_datatree(path, engine="h5netcdf") as tree:
                header = json.loads(tree.attrs[_ATTRIBUTE])
                datasets = {name: node.to_dataset().load() for name, node in tree.children.items()}
        except (OSError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a fit that save() wrote, or it is damaged ({error}).") from error
        if header["format"] not in range(1, _FORMAT + 1):
            raise ValueError(
                f"{path} was saved in format {header['format']}. Upgrade calldensity to read it."
            )
        constant = datasets["constant_data"]
        columns = {name: constant[_stored(name)].to_numpy() for name in header["columns"]}
        groups = pd.DataFrame(columns, index=pd.RangeIndex(constant.sizes["group"]))
        checks = header["diagnostics"] | {"others": tuple(header["diagnostics"].get("others", ()))}
        return cls(About(**header["about"]), Diagnostics(**checks), datasets, groups)


def group_columns(groups: pd.DataFrame) -> dict[str, Any]:
    """The groups' columns, as variables of `constant_data`."""
    return {
        _stored(str(name)): ("group", column.to_numpy(None if column.dtype.kind in "biufM" else str))
        for name, column in groups.items()
    }


def labelled(
    variables: Mapping[str, tuple[str | tuple[str, ...], Any]], coords: Mapping[str, Any]
) -> xr.Dataset:
    """A dataset with those of the coordinates that its variables use, and numbered chains and draws."""
    dataset = xr.Dataset(variables)
    return dataset.assign_coords(
        {dim: coords.get(str(dim), range(size)) for dim, size in dataset.sizes.items()}
    )


def _stored(name: str) -> str:
    """Prefixed, so that no column clashes with a name of ours, and without the slash that netCDF bars."""
    return "group_" + name.replace("%", "%25").replace("/", "%2F")


def answer_likelihood(answer: Array, chance: Array) -> Floats:
    """Of the answers alone, which every formula shares, so that two fits can be compared."""
    return np.asarray(special.xlogy(answer, chance) + special.xlog1py(1 - answer, -chance.clip(max=1 - 1e-7)))


def flat(variable: xr.DataArray) -> Floats:
    """(draws, values), the chains end to end."""
    return variable.to_numpy().reshape(variable.sizes["chain"] * variable.sizes["draw"], -1)
