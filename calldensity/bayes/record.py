"""What a fit keeps: labelled draws and data in ArviZ's groups, and a description. It can be saved whole."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from calldensity.bayes.diagnostics import Diagnostics

Datasets: TypeAlias = dict[str, xr.Dataset]
_FORMAT = 1
_ATTRIBUTE = "calldensity"


@dataclass(frozen=True)
class About:
    """`model` describes what was fitted, for the methods paragraph, and `notes` are cautions."""

    species: str
    formula: str
    method: str
    level: float
    window: float
    model: str
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Record:
    """`datasets` has the posterior and the data. `make_checks` makes the predictive groups on demand."""

    about: About
    diagnostics: Diagnostics
    datasets: Datasets
    groups: pd.DataFrame
    make_checks: Callable[[], Datasets]
    make_model: Callable[[], Any] | None

    @cached_property
    def every_dataset(self) -> Datasets:
        return self.datasets | self.make_checks()

    def inference_data(self) -> Any:
        """InferenceData under ArviZ 0, and the DataTree that replaced it under ArviZ 1."""
        import arviz

        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(**self.every_dataset)
        return xr.DataTree.from_dict(self.every_dataset)

    def save(self, path: Path) -> None:
        check_destination(path)
        tree = xr.DataTree.from_dict(self.every_dataset)
        header = {
            "format": _FORMAT,
            "about": asdict(self.about),
            "diagnostics": asdict(self.diagnostics),
            "columns": list(self.groups),
        }
        tree.attrs[_ATTRIBUTE] = json.dumps(header)
        # Written beside its place and then moved, so that a failure leaves an earlier fit as it was.
        with TemporaryDirectory(dir=path.parent) as folder:
            tree.to_netcdf(Path(folder) / path.name, engine="h5netcdf")
            (Path(folder) / path.name).replace(path)

    @classmethod
    def load(cls, path: Path) -> "Record":
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {str(path)!r}.")
        try:
            with xr.open_datatree(path, engine="h5netcdf") as tree:
                header = json.loads(tree.attrs[_ATTRIBUTE])
                datasets = {name: node.to_dataset().load() for name, node in tree.children.items()}
        except (OSError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a fit that save() wrote, or it is damaged ({error}).") from error
        if header["format"] != _FORMAT:
            raise ValueError(
                f"{path} was saved in format {header['format']}. Upgrade calldensity to read it."
            )
        constant = datasets["constant_data"]
        columns = {name: constant[_stored(name)].to_numpy() for name in header["columns"]}
        groups = pd.DataFrame(columns, index=pd.RangeIndex(constant.sizes["group"]))
        return cls(
            About(**header["about"]), Diagnostics(**header["diagnostics"]), datasets, groups, dict, None
        )


def check_destination(path: Path) -> None:
    if path.suffix.lower() != ".nc":
        raise ValueError(f"A fit is saved as netCDF: end the name with .nc, not as in {str(path)!r}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save the fit in.")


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
