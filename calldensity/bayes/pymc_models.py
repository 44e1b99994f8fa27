"""The same model in PyMC. Its likelihood is the default model's own code, as one operation."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.sparse import as_sparse_variable, structured_dot
from scipy import sparse

from calldensity.arrays import Floats
from calldensity.bayes.model import Calling, Model
from calldensity.bayes.sampling import Lot, Own, Sampling, pymc
from calldensity.stats.model.density import Constants, Density
from calldensity.stats.model.predicting import OpenRows
from calldensity.stats.model.survey import Survey

pm = pymc()
Extra: TypeAlias = Callable[[pd.DataFrame], Mapping[str, Any]]
_DRAWS_AT_ONCE = 100


class Likelihood(Op):  # type: ignore[misc]
    """From (species, groups, parts) values to each species' and group's log-likelihood, and its gradient."""

    def __init__(self, survey: Survey, constants: Constants) -> None:
        self.survey, self.constants = survey, constants

    def make_node(self, values: Any) -> Any:
        return Apply(self, [pt.as_tensor(values)], [pt.dmatrix(), pt.dtensor3()])

    def perform(self, node: Any, inputs: list[Floats], outputs: list[list[Any]]) -> None:
        [values] = inputs
        log, gradient = np.empty(values.shape[:2]), np.empty(values.shape)
        with np.errstate(all="ignore"):  # a wild step gives NaN, and NUTS rejects it
            for number, species in enumerate(self.survey.species):
                for piece in species.pieces:
                    at = number, piece.groups
                    density = Density(piece, values[at][..., None].astype(np.float32), self.constants)
                    log[at], gradient[at] = density.log[:, 0], density.gradient()[..., 0]
        outputs[0][0], outputs[1][0] = log, gradient

    def pullback(self, inputs: list[Any], outputs: list[Any], pulls: list[Any]) -> list[Any]:
        if not isinstance(pulls[1].type, DisconnectedType):
            raise NotImplementedError("The likelihood has no second derivative.")
        return [pulls[0][..., None] * outputs[1]]

    L_op = pullback  # its name under PyMC 5


def build_model(model: Model, calling: Calling, extra: Extra | None = None) -> Any:
    """Every effect is a standard normal, named "<tier>_raw", times its spread."""
    design, survey = model.design, model.modelled.survey
    doubted, (species, groups) = list(design.doubts), (len(survey.species), len(survey.site))
    coords = {name: labels for name, labels in model.coords.items() if labels} | {"scale_name": doubted}
    with pm.Model(coords=coords) as built:
        scales = pt.as_tensor(np.array([0.0, *design.spreads.values()]))
        number = {name: place for place, name in enumerate(design.spreads, 1)}
        if doubted:
            at, doubt = [number[name] for name in doubted], np.array(list(design.doubts.values()))
            scale = scales[at] * pt.exp(doubt * pm.Normal("scale_raw", dims="scale_name"))
            scales = scales[at].set(pm.Deterministic("scale", scale, dims="scale_name"))

        def effects(tier: str, *shape: int) -> Any:
            on, zeros = np.flatnonzero(design.tier(tier)), pt.zeros((*shape, len(design.names[tier])))
            if not len(on):
                return zeros
            spread = scales[[number[design.names[tier][place] or ""] for place in on]]
            return zeros[..., on].set(spread * pm.Normal(f"{tier}_raw", shape=(*shape, len(on))))

        shared = pm.Deterministic("shared", design.means + effects("survey"))
        own = pm.Deterministic("own", shared + effects("species", species))
        values = structured_dot(as_sparse_variable(sparse.csr_matrix(design.matrix)), own.T).T
        values = values.reshape((species, groups, -1)) + effects("group", species, groups)
        if design.place is not None:
            places = pm.Deterministic("places", effects("place", species, design.place.max() + 1))
            values += places[:, design.place]
        for part, added in (extra(model.grouping.keys.copy()) if extra else {}).items():
            if part not in model.parts:
                raise ValueError(f"The model has no part {part!r}. Choose from: {', '.join(model.parts)}.")
            values = values[..., model.parts.index(part)].inc(added)
        values = pm.Deterministic("value", values, dims=("species", "group", "part"))
        pm.Potential("likelihood", Likelihood(survey, calling.constants)(values)[0].sum())

        matrix, (constant, slope, _) = model.grouping.matrix, calling
        coefficient = (np.array([model.in_units(weights) for weights in slope]) * own[:, None]).sum(axis=2)
        if model.grouping.saturated:
            coefficient = (values * slope[:, None]).sum(axis=2) @ np.linalg.inv(matrix.matrix).T
        reported = {"coefficient": coefficient + constant[:, None] * matrix.constant}
        if model.absence:
            reported["presence_coefficient"] = own @ model.in_units(model.presence).T
        for name, value in reported.items():
            dims = ("species", "term") if model.several else ("term",)
            pm.Deterministic(name, value if model.several else value[0], dims=dims)
    return built


def sampled(built: Any, settings: Sampling, rng: np.random.Generator) -> Any:
    options = {
        name: getattr(settings, name) for name in ("draws", "tune", "chains", "cores", "target_accept")
    }
    with warnings.catch_warnings():
        # The likelihood is NumPy on purpose, so PyMC 6 has nothing there to compile.
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return pm.sample(
            **options,
            model=built,
            nuts_sampler="pymc",
            progressbar=settings.progress,
            random_seed=rng,
            compute_convergence_checks=False,
        )


def runs_of(trace: Any, model: Model, constants: Constants, rng: np.random.Generator) -> list[Lot]:
    drawn = {
        str(name): np.moveaxis(values.to_numpy().reshape(-1, *values.shape[2:]), 0, -1)
        for name, values in trace.posterior.data_vars.items()
    }

    def run(span: slice) -> Lot:
        rngs, own = rng.spawn(len(model.samples)), {name: a[..., span] for name, a in drawn.items()}

        def species(number: int) -> Own:
            values, batches = own["value"][number].astype(np.float32), []
            for piece in model.modelled.survey.species[number].pieces:
                density = Density(piece, values[piece.groups], constants)
                batches.append((piece, [OpenRows(piece).drawn(density, rngs[number])]))
            return Own(own["own"][number], own["places"][number] if "places" in own else None, batches)

        return Lot(dict(zip(model.design.doubts, own.get("scale", ()), strict=True)), own["shared"], species)

    return [run(slice(at, at + _DRAWS_AT_ONCE)) for at in range(0, drawn["shared"].shape[1], _DRAWS_AT_ONCE)]
