"""The default model with a formula's terms as its effects, and what its parts do to calling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats
from calldensity.bayes.formula import INTERCEPT, Formula, Grouping
from calldensity.display import group_names
from calldensity.review.evidence import Evidence
from calldensity.review.modelling import Modelled
from calldensity.stats.model import terms
from calldensity.stats.model.density import NODE_SHARES, PRESENCE, Constants, Density
from calldensity.stats.model.effects import Column, Design
from calldensity.stats.model.predicting import OpenRows
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.sampling import Approximation

# A term may move these too, so that wind or distance is not read as calling.
_OF_SHAPE = ("noise_spread", "noise_bend", "noise_twist")
_OF_SCORES = ("missed", "loudness", "loudness_spread", "noise", *_OF_SHAPE, "calling", "detected")
_OF_RANDOM_TERMS = ("presence", "activity", "loudness", "noise")
_SURE = 15.0  # the log-odds that hold a part at one of its ends
_MOST_NUMBERS = 100_000_000
# Most terms move the scores by a small share of the spread among species, and a few move them far.
_SCORE_SHARE, _SCORE_DOUBT = 0.3, 1.0
_POINTS, _NUDGE = 64, 0.05


class Calling(NamedTuple):
    """Logit(density where present) = `constant` + `slope` . parts: (species,) and (species, parts)."""

    constant: Floats
    slope: Floats
    constants: Constants  # of the density, with the middle reading of doubtful answers


@dataclass(frozen=True, eq=False)
class Model:
    """One regression, before it is fitted."""

    modelled: Modelled
    samples: Sequence[Evidence]
    grouping: Grouping
    absence: bool

    @classmethod
    def of(cls, samples: Sequence[Evidence], formula: Formula, priors: Priors, absence: bool) -> "Model":
        review = samples[0].review
        context = review.default_method == "community"
        modelled = Modelled.of(review, formula.columns, context=context, priors=priors, samples=samples)
        grouping = Grouping.of(modelled.groups.keys, formula)
        site = grouping.sites.level if grouping.sites else 0 * modelled.survey.site
        modelled = replace(modelled, survey=replace(modelled.survey, site=site, factors=()))
        model = cls(modelled, samples, grouping, absence and grouping.sites is not None)
        model._check_size()
        return model

    def taught(self, sample: Evidence) -> Bools:
        """Which clips the fit learns from, if they have been heard."""
        return sample.ignorable if self.modelled.counted else sample.informative

    @property
    def several(self) -> bool:
        return len(self.samples) > 1

    @property
    def parts(self) -> tuple[str, ...]:
        return self.modelled.survey.parts

    @cached_property
    def design(self) -> Design:
        """The default one, with the formula's terms in the place of its factors."""
        priors, grouping = self.modelled.priors, self.grouping
        usual, table = self.modelled.survey.design(priors), self.modelled.survey.table(priors)
        columns, spreads, doubted = [], dict(usual.spreads), list(usual.doubts)
        fixed_sites = "site" in grouping.formula.covariates and not grouping.saturated
        # A formula's random terms are normal. The heavy tail of rare visitors would pass for their effects.
        held = {"scarcity": -_SURE} | ({} if self.absence else {"presence": _SURE})
        for column in usual.columns:
            if column.part in held:
                columns += [column._replace(mean=held[column.part])] * (column.name == INTERCEPT)
            elif not (fixed_sites and column.name == "site"):
                columns.append(column)
        spreads = {name: spread for name, spread in spreads.items() if name.partition(": ")[2] not in held}
        if fixed_sites:
            spreads = {n: s for n, s in spreads.items() if n == "place: presence" or "place: " not in n}
        if priors.spread:
            spreads |= {n: priors.spread for n in ("group: activity", "place: activity") if n in spreads}

        def add(name: str, part: str, level: Any, value: Any, *prior: float, settled: bool = False) -> None:
            mean, shared, own = prior
            names = f"{name}: {part}", f"{name} by species: {part}"
            level, value = (np.broadcast_to(a, len(grouping.keys))[:, None] for a in (level, value))
            columns.append(Column(name, part, level, value, *names, mean))
            spreads.update({names[0]: shared, names[1]: own * self.several})
            doubted.extend(names[settled:])

        wide: list[str] = []
        acted_on = [*["presence"] * self.absence, "activity", *(p for p in _OF_SCORES if p in self.parts)]
        for term, value, (mean, width) in zip(*self._effects(), strict=True):
            for part in acted_on:
                name = f"effect of {term}"
                if part == "activity":
                    add(name, part, 0, value, mean, width, priors.species_spread, settled=True)
                elif part == "presence":
                    add(name, part, 0, value, 0, priors.presence_effect, priors.species_spread, settled=True)
                else:
                    # Gusts fill some blocks and spare others. No shift of the classes can show that.
                    share = 1 if part in _OF_SHAPE and self.modelled.counted else _SCORE_SHARE
                    usual_width = table[part].species * share * priors.score_effect
                    add(name, part, 0, value, 0, usual_width, usual_width)
                    wide.append(f"{name}: {part}")
        for random in grouping.terms:
            for part in (p for p in _OF_RANDOM_TERMS if p in acted_on and not random.is_site):
                own = priors.spread if part == "activity" else None
                own = own or priors.factor * table[part].species
                if self.several and random.named:
                    own_part = own * (random.tier is None)
                    add(random.column, part, random.level, random.value, 0, own / 2, own_part)
                elif random.tier is None:
                    add(random.column, part, random.level, random.value, 0, own, 0)
        used = {name for column in columns for name in (column.survey, column.species)}
        spreads = {
            n: s for n, s in spreads.items() if s and (n in used or n.startswith(("group:", "place:")))
        }
        doubts = {name: usual.doubts.get(name, priors.doubt) for name in doubted if name in spreads}
        return Design(usual.parts, columns, usual.place, spreads, doubts | dict.fromkeys(wide, _SCORE_DOUBT))

    def _effects(self) -> tuple[list[str], Floats, list[tuple[float, float]]]:
        """The terms but the intercept, their standard columns, and their priors per standard step."""
        matrix, priors = self.grouping.matrix, self.modelled.priors
        names = [term for term in matrix.terms if term != INTERCEPT]
        if unknown := set(priors.effects) - set(names):
            raise ValueError(
                f"The formula has no term {min(unknown)!r} for a prior. Its terms are: {', '.join(names)}."
            )
        at, transform = [matrix.terms.index(name) for name in names], matrix.standardiser()
        normals = [
            tuple(np.divide(priors.effects[name], unit)) if name in priors.effects else (0, priors.effect)
            for name, unit in zip(names, transform.diagonal()[at], strict=True)
        ]
        return names, (matrix.matrix @ transform).T[at], normals

    def _check_size(self) -> None:
        (groups, slots), size = self.design.slots[1].shape, sum(self.design.sizes)
        if max(groups * slots**2, 3 * (len(self.samples) + 3) * size**2) > _MOST_NUMBERS:
            levels = sum(len(term.levels) for term in self.grouping.terms if term.tier is None)
            raise ValueError(
                f"{len(self.grouping.matrix.terms):,} coefficients and {levels:,} random levels, for "
                f"{len(self.samples):,} species in {groups:,} groups, are more than one fit can hold. Use "
                "coarser groups, such as weeks, or a spline in the place of a column with many values."
            )

    def picker(self, name: str, weights: Floats) -> Floats:
        """(levels, coefficients): what adds up the columns of this name, each part with its weight."""
        spans = {c.part: self.design.span(name, c.part) for c in self.design.columns if c.name == name}
        levels = max((span.stop - span.start for span in spans.values()), default=1)
        picker = np.zeros((levels, sum(self.design.sizes)))
        for part, span in spans.items():
            picker[:, span] = np.eye(levels) * weights[self.parts.index(part)]
        return picker

    def in_units(self, weights: Floats) -> Floats:
        """(terms, coefficients): what gives the formula's coefficients of a weighted sum of the parts."""
        matrix = self.grouping.matrix
        standard = np.vstack([self.picker(f"effect of {term}", weights) for term in matrix.terms])
        return matrix.standardiser() @ standard + matrix.constant[:, None] * self.picker(INTERCEPT, weights)

    def calling(
        self, states: Sequence[tuple[Approximation, Approximation]], rng: np.random.Generator
    ) -> Calling:
        """Several parts make the density, so its logit is taken as linear in them.

        The slope is the mean over the groups that have the species, at draws of their values.
        """
        _, state = states[len(states) // 2]
        survey, eye, lines = self.modelled.survey, np.eye(len(self.parts)), []
        none = terms.Answers(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 1)), np.zeros(0))
        if survey.has_context and (surroundings := self.samples[0].review.surroundings):
            unheard = [own._replace(answers=none) for own in self.modelled.counted]
            pooled = terms.with_context(unheard, 0 * self.modelled.groups.codes, surroundings.strength())
        else:
            pooled = [terms.without_context(own.windows.sum(axis=0)[None], none) for own in survey.species]
        for species, whole, branch in zip(survey.species, pooled, state.joint.branches, strict=True):
            mean, covariance = branch.marginals(state.joint.survey)[0]
            middle = mean[..., None].astype(np.float32)
            present = [Density(p, middle[p.groups], state.constants).present[:, 0] for p in species.pieces]
            running = (np.concatenate(present) + 1e-6).cumsum()
            group = np.searchsorted(running / running[-1], (np.arange(_POINTS // 2) + 0.5) / (_POINTS // 2))
            root = np.linalg.cholesky(covariance[group] + 1e-9 * eye)
            noise = (root @ rng.standard_normal((len(group), len(eye), 1)))[..., 0]
            points = np.vstack([mean[group] + noise, mean[group] - noise])
            nudged = (points + _NUDGE * np.vstack([0 * eye[0], eye])[:, None]).reshape(-1, len(eye))
            at, *above = (
                _log_odds(whole.pieces[0], nudged, state.constants).reshape(-1, len(points)).mean(axis=1)
            )
            slope = (np.array(above) - at) / _NUDGE
            lines.append((at - slope @ points.mean(axis=0), slope))
        constant, slopes = map(np.array, zip(*lines, strict=True))
        return Calling(constant, slopes, state.constants)

    @property
    def presence(self) -> Floats:
        """The weights that pick presence from the parts."""
        return np.asarray(np.eye(len(self.parts))[PRESENCE])

    @cached_property
    def coords(self) -> dict[str, list[Any]]:
        grouping = self.grouping
        return {
            "species": [sample.species for sample in self.samples],
            "term": list(grouping.matrix.terms),
            "presence_term": list(grouping.matrix.terms),
            "random_term": [term.name for term in grouping.terms],
            "level": [f"{term.name}[{level}]" for term in grouping.terms for level in term.levels],
            "aspect": ["density", "noise", "loudness"],
            "site": list(grouping.sites.levels) if grouping.sites else [],
            "group": group_names(grouping.keys, ":") if len(grouping.keys.columns) else ["all"],
            "part": list(self.parts),
        }


def _log_odds(piece: terms.Piece, points: Floats, constants: Constants) -> Floats:
    """(points,): those of a call in any window, if the blocks of each class are like all of the piece's."""
    density, rows = Density(piece, points.T[None].astype(np.float32), constants), piece.open
    grade, blocks = piece.units.grade[rows.unit], piece.counts[0]
    active = (density.active * density.total)[0, grade]
    share = rows.windows / rows.windows.sum() * blocks.sum() / blocks[grade]
    if piece.terms is not None:
        unheard = OpenRows(piece)
        active *= (unheard.chances(density) * NODE_SHARES).sum(axis=0)[unheard.row]
    expected = share @ active
    return np.asarray(special.logit(expected.clip(1e-12, 0.999)))
