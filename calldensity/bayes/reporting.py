"""From runs of draws to the named arrays that a fit keeps. Before that, draws are the last axis."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from calldensity.arrays import Array, Floats, Ints, Singles
from calldensity.bayes.model import Calling, Model
from calldensity.bayes.record import DRAW, SIZES, Datasets, answer_likelihood, group_columns, labelled
from calldensity.bayes.sampling import Lot, Own
from calldensity.estimates.fits import Tally
from calldensity.stats.counting import adder
from calldensity.stats.model.density import NODE_SHARES, PRESENCE, Constants, Density, expit
from calldensity.stats.model.effects import Design
from calldensity.stats.model.predicting import Batch, simulate_counts
from calldensity.stats.model.terms import Piece, Rows

DIMS = {
    "coefficient": ("species", "term"),
    "community_coefficient": ("term",),
    "species_spread": ("term",),
    "presence_coefficient": ("species", "presence_term"),
    "community_presence_coefficient": ("presence_term",),
    "presence_site_effect": ("species", "site"),
    "richness_spread": (),
    "spread": ("species", "random_term", "aspect"),
    "random_effect": ("species", "level"),
    "density": ("species", "group"),
    "density_if_present": ("species", "group"),
    "present": ("species", "site"),
    "answer": ("clip",),
    "counts": ("species", "group", "class"),
}
_PREDICTIVE_DRAWS = 64
_MANY_VALUES, _GRAIN = 50_000, 1 / 4


class Clips(NamedTuple):
    """One species' yes and no answers that teach the model. Without context, a `unit` is a class."""

    name: Array
    yes: Array
    group: Ints
    unit: Ints
    kind: Ints


@dataclass(frozen=True, eq=False)
class Report:
    """What is kept of a model's draws."""

    model: Model
    calling: Calling

    @cached_property
    def clips(self) -> list[Clips]:
        modelled, clips = self.model.modelled, []
        for sample, species in zip(self.model.samples, modelled.survey.species, strict=True):
            used = np.isin(sample.label, ["yes", "no"]) & self.model.taught(sample)
            if modelled.counted:
                assert sample.kind is not None
                unit, kind = species.unit[sample.block], sample.kind
            else:
                level = sample.census.bin_of_cell(sample.census.curve_edges)[sample.cell]
                unit = kind = np.searchsorted(np.flatnonzero(species.windows.sum(axis=0)), level)
            names = sample.review.drawn["clip"].to_numpy(str)[sample.review.rows_of(sample.species)]
            columns = names, sample.label == "yes", modelled.groups.codes[sample.block], unit, kind
            order = np.flatnonzero(used)[np.argsort(columns[2][used], kind="stable")]
            clips.append(Clips(*(column[order] for column in columns)))
        return clips

    @cached_property
    def windows(self) -> Ints:
        return np.array([own.windows.sum(axis=1) for own in self.model.modelled.survey.species])

    def of(self, run: Lot, rng: np.random.Generator, replicates: int) -> dict[str, Array]:
        """`chance` is that of a yes for each clip. New `counts` are made for the first `replicates` draws."""
        model, draws = self.model, run.shared.shape[1]
        spreads = {
            name: np.full(draws, spread) for name, spread in model.design.spreads.items()
        } | run.spreads
        jobs = list(enumerate(rng.spawn(len(model.samples))))
        own = list(
            model.modelled.each(lambda job: self._species(job[0], job[1], run, spreads, replicates), jobs)
        )
        drawn = {
            name: (np.vstack if name == "chance" else np.stack)([o[name] for o in own]) for name in own[0]
        }
        if model.several and model.grouping.saturated:
            drawn["community_coefficient"] = drawn["coefficient"].mean(axis=0)
            drawn["species_spread"] = drawn["coefficient"].std(axis=0, ddof=1)
        elif model.several:
            in_units = model.in_units(self.calling.slope.mean(axis=0))
            level = model.grouping.matrix.constant[:, None] * self.calling.constant.mean()
            among = np.array(
                [spreads.get(name or "", np.zeros(draws)) for name in model.design.names["species"]]
            )
            drawn["community_coefficient"] = in_units @ run.shared + level
            drawn["species_spread"] = np.sqrt(in_units**2 @ among**2)
        if model.several and model.absence:
            drawn["community_presence_coefficient"] = model.in_units(model.presence) @ run.shared
            drawn["richness_spread"] = spreads.get("site: presence", np.zeros(draws))
        return drawn

    def _species(
        self, number: int, rng: np.random.Generator, run: Lot, spreads: Mapping[str, Floats], replicates: int
    ) -> dict[str, Array]:
        model, own = self.model, run.species(number)
        constant, slope = self.calling.constant[number], self.calling.slope[number]
        grouping, site = model.grouping, model.modelled.survey.site
        values, calls, present, chance, counts = self._groups(number, own, rng, replicates)
        density = calls / np.where(self.windows[number] > 0, self.windows[number], np.nan)[:, None]
        drawn = {"density": density * present, "chance": chance, "counts": counts}
        of_calling, of_presence = (model.in_units(by) @ own.coefficients for by in (slope, model.presence))
        drawn["coefficient"] = of_calling + constant * grouping.matrix.constant[:, None]
        if grouping.saturated:  # nothing tells a group's own effect from the formula's
            drawn["coefficient"] = np.linalg.solve(grouping.matrix.matrix, slope @ values + constant)
        if model.absence:
            drawn["presence_coefficient"], drawn["density_if_present"] = of_presence, density
            drawn["present"] = adder(site, site.max() + 1) @ (calls * present) > 0
            if own.places is not None:
                shared = model.picker("site", model.presence) @ own.coefficients
                drawn["presence_site_effect"] = own.places[:, PRESENCE] + shared
        rest = values - (model.design.matrix @ own.coefficients).reshape(values.shape)
        rest = rest if own.places is None else rest - own.places[site]
        weights = np.array([slope, *(np.equal(model.parts, part) for part in model.coords["aspect"][1:])])
        effects, sizes = [], []
        for term in grouping.terms:
            effect = model.picker(term.column, slope) @ own.coefficients
            if term.tier == "group":
                effect = effect + (slope @ rest)[np.argsort(term.level)]
            elif term.tier == "place" and own.places is not None:
                effect = effect + slope @ own.places
            tiers = {term.column, f"{term.column} by species", term.tier}
            variance = [
                sum(spreads.get(f"{t}: {part}", 0 * effect[0]) ** 2 for t in tiers) for part in model.parts
            ]
            effects.append(effect * term.unit)
            sizes.append(np.sqrt(weights**2 @ variance) * term.unit)
        return drawn | ({"random_effect": np.vstack(effects), "spread": np.array(sizes)} if effects else {})

    def _groups(self, number: int, own: Own, rng: np.random.Generator, replicates: int) -> list[Array]:
        """Each group's values, calls if present and presence; each clip's chance; and new counts."""
        pieces, first = [], 0
        for piece, batches in own.batches:
            clips = self.clips[number]
            clips = Clips(
                *(column[(clips.group - piece.first) // len(piece.counts) == 0] for column in clips)
            )
            chances = partial(_chances, piece, clips, clips.unit - first)
            parts: list[Any] = [
                (b.density.values, b.calls, b.present, chances(b), b.density) for b in batches
            ]
            *parts, densities = zip(*parts, strict=True)
            arrays = [np.concatenate(part, axis=-1) for part in parts]
            few = Density(piece, arrays[0][..., :replicates], densities[0].constants)
            few.present = arrays[2][:, :replicates]
            counts = simulate_counts(few, rng)
            pieces.append([*arrays, np.pad(counts, [(0, 0), (0, self._classes - counts.shape[1]), (0, 0)])])
            first += len(piece.units.group)
        return [np.concatenate(part) for part in zip(*pieces, strict=True)]

    @cached_property
    def _classes(self) -> int:
        return max(len(own.pieces[0].cuts) + 1 for own in self.model.modelled.survey.species)

    def datasets(
        self, runs: Iterable[Lot], shape: tuple[int, int], order: Ints, rng: np.random.Generator
    ) -> Datasets:
        """The posterior and its predictions. `order` puts the runs' draws into chains of this shape."""
        parts = [self.of(run, rng, -(-_PREDICTIVE_DRAWS * run.shared.shape[1] // len(order))) for run in runs]
        drawn = {name: np.concatenate([part.pop(name) for part in parts], axis=-1) for name in list(parts[0])}
        chance, counts = drawn.pop("chance")[:, order], drawn.pop("counts")
        drawn = {name: values[..., order] for name, values in drawn.items()}
        for name in {"random_effect", "presence_site_effect"} & set(drawn):
            drawn[name] = _packed(drawn[name], np.median(drawn[name].std(axis=-1)))
        yes = np.concatenate([clips.yes for clips in self.clips])
        likelihood = _packed(answer_likelihood(yes[:, None], chance), 0.25)
        some = chance[:, np.linspace(0, len(order) - 1, counts.shape[-1]).astype(np.int64)]
        return {
            "posterior": self.labelled(drawn, shape),
            "posterior_predictive": self._predictive(some, counts, rng),
            "log_likelihood": self.labelled({"answer": likelihood}, shape),
        }

    def _predictive(self, chance: Floats, counts: Ints, rng: np.random.Generator) -> xr.Dataset:
        answer = (rng.random(chance.shape) < chance).astype(np.int8)
        return self.labelled({"answer": answer, "counts": counts.astype(np.int32)}, (1, chance.shape[1]))

    def prior(self, rng: np.random.Generator) -> Datasets:
        drawn = self.of(_prior_run(self.model, self.calling.constants, rng), rng, _PREDICTIVE_DRAWS)
        predictive = self._predictive(drawn.pop("chance"), drawn.pop("counts"), rng)
        kept = {name: values for name, values in drawn.items() if name.endswith(("coefficient", "spread"))}
        return {"prior": self.labelled(kept, (1, _PREDICTIVE_DRAWS)), "prior_predictive": predictive}

    def data(self, tallies: Mapping[str, Tally]) -> Datasets:
        modelled = self.model.modelled
        counts = [np.vstack([piece.counts for piece in own.pieces]) for own in modelled.survey.species]
        counts = [np.pad(own, [(0, 0), (0, self._classes - own.shape[1])]) for own in counts]
        yes = np.concatenate([clips.yes for clips in self.clips]).astype(np.int8)
        constant: dict[str, Any] = {
            name: (("species", "group"), np.array([getattr(tally, name) for tally in tallies.values()]))
            for name in SIZES
        }
        constant["clip_group"] = ("clip",), np.concatenate([clips.group for clips in self.clips])
        return {
            "observed_data": self.labelled({"answer": yes, "counts": np.array(counts, np.int32)}),
            "constant_data": self._dataset(constant | group_columns(self.model.grouping.keys)),
        }

    def labelled(self, arrays: Mapping[str, Array], shape: tuple[int, ...] = ()) -> xr.Dataset:
        """`shape` splits the draws into chains."""
        variables = {}
        for name, values in arrays.items():
            if values.dtype.kind == "f" and values.size > _MANY_VALUES:
                values = values.astype(np.float32)
            values = np.moveaxis(values, -1, 0).reshape(*shape, *values.shape[:-1]) if shape else values
            variables[name] = (*DRAW[: len(shape)], *DIMS[name]), np.ascontiguousarray(values)
        return self._dataset(variables)

    def _dataset(self, variables: Mapping[str, Any]) -> xr.Dataset:
        """One species needs no dimension."""
        clips = np.concatenate([clips.name for clips in self.clips])
        dataset = labelled(variables, self.model.coords | {"clip": clips})
        return dataset if self.model.several else dataset.isel(species=0, drop=True, missing_dims="ignore")


def _packed(values: Array, scale: Any) -> Singles:
    """Large arrays keep no digits far under their `scale`, so that a saved fit is a quarter of the size."""
    grain = _GRAIN * 2 ** np.floor(np.log2(scale + 1e-30))
    return ((values / grain).round() * grain if values.size > _MANY_VALUES else values).astype(np.float32)


def _chances(piece: Piece, clips: Clips, unit: Ints, batch: Batch) -> Singles:
    """(clips, draws): that each holds a call, from its window and block alone."""
    density, group = batch.density, clips.group - piece.first
    active = density.active[group, clips.unit] if piece.terms is None else density.before_answers(unit)[0]
    active *= batch.present[group]
    if piece.terms is None or not len(unit):
        return np.asarray(active)
    odds = density.window_odds(piece.design(Rows(unit, clips.kind, unit, np.empty(0))) @ density.flat, unit)
    return np.asarray((odds / (1 + odds) * NODE_SHARES).sum(axis=0) * active)


def _prior_run(model: Model, constants: Constants, rng: np.random.Generator) -> Lot:
    design: Design = model.design
    spreads = {
        name: spread * np.exp(design.doubts.get(name, 0) * rng.standard_normal(_PREDICTIVE_DRAWS))
        for name, spread in design.spreads.items()
    }

    def effects(tier: str, rng: np.random.Generator, *shape: int) -> Floats:
        spread = np.array(
            [spreads.get(name or "", np.zeros(_PREDICTIVE_DRAWS)) for name in design.names[tier]]
        )
        return np.asarray(spread * rng.standard_normal((*shape, *spread.shape)))

    shared, rngs = design.means[:, None] + effects("survey", rng), rng.spawn(len(model.samples))

    def species(number: int) -> Own:
        site, rng = model.modelled.survey.site, rngs[number]
        own, values = shared + effects("species", rng), effects("group", rng, len(site))
        places = None if design.place is None else effects("place", rng, site.max() + 1).astype(np.float32)
        values += np.asarray(design.matrix @ own).reshape(values.shape) + (
            0 if places is None else places[site]
        )

        def batch(piece: Piece) -> Batch:
            density = Density(piece, values[piece.groups].astype(np.float32), constants)
            present = rng.random(density.log.shape) < expit(density.presence)
            return Batch(density, np.zeros(present.shape, np.int64), present)

        pieces = model.modelled.survey.species[number].pieces
        return Own(own, places, ((piece, [batch(piece)]) for piece in pieces))

    return Lot(spreads, shared, species)
