"""The regression's model: its priors, parameters and arithmetic, and what follows from their draws.

Each parameter is a standard normal or Student's t, which a mean, a width and a scale turn into a *value*.
Sums of values make the *predictors*. A species' intercept and cell offsets are *tied* instead: each is normal
around one predictor, with a width that another gives. The arithmetic serves PyTensor variables for the PyMC
model, and NumPy draws for the results: `xp` is either library. docs/bayes.md has the equations.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse, special

from calldensity.arrays import Array, Bools, Floats, Ints
from calldensity.bayes.counts import Counts
from calldensity.bayes.formula import INTERCEPT, RESIDUAL, DesignMatrix, Grouping, RandomTerm, level_names
from calldensity.stats.beta import PRIOR
from calldensity.stats.counting import adder, binomial

Normal: TypeAlias = tuple[float, float]
Sparse: TypeAlias = "sparse.csr_array[np.float64]"


@dataclass(frozen=True, kw_only=True)
class Priors:
    """The priors of a regression, in log odds. A pair is a normal distribution's mean and standard deviation.

    A standard step is from one value of a two-valued covariate to the other, or two standard deviations
    of a continuous one. With several species, `intercept`, `effect` and `effects` are the community's.

    Attributes
    ----------
    intercept
        Logit(density) at the covariates' means.
    effect
        The standard deviation of every coefficient, per standard step.
    effects
        A pair for each term that should have its own, named as in `tidy()` and in its own units.
    spread
        The median of the log-normal prior on each random term's standard deviation.
    species_spread
        The same for the standard deviation of an effect among species, per standard step.
    score_effect, score_spread
        Multiply the priors on how far covariates, and how far groups, move the scores of calls and
        non-calls. Larger values lean less on the scores and more on the labels.
    trusted_windows
        No group's scores count for more than this many independent windows.
    bin_rate
        The constant c of the Beta(c, c) priors of method="beta", which uses no other.

    Examples
    --------
    >>> Priors(effects={"elevation": (0, 0.002)}, spread=0.5).effect
    2.5
    """

    intercept: Normal = (-2.0, 2.5)
    effect: float = 2.5
    effects: Mapping[str, Normal] = field(default_factory=dict)
    spread: float = 0.6
    species_spread: float = 0.5
    score_effect: float = 1.0
    score_spread: float = 1.0
    trusted_windows: float = 1000.0
    bin_rate: float = PRIOR

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("intercept", "effects") and (not _is_number(value) or value <= 0):
                raise ValueError(f"The prior's {name} must be a positive number; got {value!r}.")
        for name, pair in [("the intercept", self.intercept), *self.effects.items()]:
            if np.shape(pair) != (2,) or not all(map(_is_number, pair)) or pair[1] <= 0:
                raise ValueError(
                    f"The prior of {name} must be a mean and a positive standard deviation, such as (0, 1); "
                    f"got {pair!r}."
                )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(np.isfinite(value))


# What can differ between groups: logit(density), and three tilts of the scores.
ASPECTS = ("density", "background", "background_tail", "loudness")
TAILS = 5.0  # the degrees of freedom of Student's t


def _prior(mean: Any = 0.0, width: Any = 1.0, heavy: Any = False) -> Floats:
    return np.stack(np.broadcast_arrays(mean, width, heavy), axis=-1).astype(np.float64)


_PLAIN, _TAILS = _prior(), _prior(heavy=[False, True, True, False])
_SLOPE = _prior(2.0, 1.3, True)
_SCORE_EFFECTS, _SCORE_SPREADS = np.array([[0.7, 0.3, 0.7], [0.2, 0.12, 0.45]])
# Of the logarithm of a standard deviation: usually, between the groups' scores, and of a species' own.
_DOUBT, _SCORE_DOUBT, _SPECIES_DOUBT = 0.8, 0.45, 0.3
_CUT_BACKGROUND = 0.6, 0.3
_BEND, _BEND_RANGE = 1.1, 1.5
_MISSED, _CELL_WIDTH = 2.0, 5.0
_PRESENCE, _PRESENCE_EFFECT = (1.0, 1.5), 1.0
_MISFIT = (0.02, 1.0)
# Medians of the standard deviations among species. What all species share at a site has half a species' own.
_AMONG = {"intercept": 1.2, "missed": 0.8, "slope": 0.7, "presence": 1.0, "score": 0.2}
_SHARED = 0.5
_COUNTLESS, MOST_LOG_BOUTS = 50.0, 4.0


class Predictors(NamedTuple):
    """Comments give each array's last axes. The ties are the intercept and each cell's offset."""

    aspects: Any  # species, group, aspect
    cells: Any  # species, (log share of windows, log odds of a call, or in a floor of being missed), cell
    usual: Any  # species, tie
    log_width: Any  # species, tie
    presence: Any  # species, site
    log_bouts: Any  # species, site: those expected, but for the intercept
    log_misfit: Any


class Model:
    """The parameters of one regression, as one vector, and the sparse sums that lead to the predictors.

    Attributes
    ----------
    index, dims
        Each named parameter's places in the vector, and its dimensions.
    prior, scale
        Each parameter's mean, width and whether it is Student's t; and which scale multiplies it.
    at
        The places of the predictors in their own vector.
    ties
        (species, ties): the places of the tied parameters, or -1.
    tilts
        (species, 3, cells): what the last three aspects multiply.
    site
        (groups,): the site that a species may be absent from. Without absence there is only one.
    """

    def __init__(self, counts: Counts, grouping: Grouping, priors: Priors, *, bout: Floats | None) -> None:
        """`bout` is each species' calls in one bout. Without it, no species is absent from a site."""
        self.counts, self.grouping, self.priors = counts, grouping, priors
        species, groups, cells = counts.windows.shape
        self.sites = grouping.sites() if bout is not None else None
        self.site = np.zeros(groups, np.int64) if self.sites is None else self.sites.level
        self.pooled, self.anchored = species > 1, INTERCEPT in grouping.design.terms
        self.size = counts.windows.sum(axis=2).astype(np.float64)
        self.least_misfit = cells / priors.trusted_windows
        shapes = [
            (groups, len(ASPECTS)),
            (2, cells),
            (1 + cells,),
            (1 + cells,),
            *[(self.site.max() + 1,)] * 2,
        ]
        ends = np.cumsum([species * prod(shape) for shape in shapes])
        parts = np.split(np.arange(ends[-1] + 1), ends)
        sections = (part.reshape(species, *shape) for part, shape in zip(parts, shapes, strict=False))
        self.at = Predictors._make([*sections, parts[-1][0]])
        self.constant, self.log_scale = np.zeros(ends[-1] + 1), np.zeros(1)
        self.index: dict[str, Ints] = {}
        self.dims: dict[str, tuple[str, ...]] = {}
        self.coords = _coords(counts, grouping, self.sites)
        self.scales: dict[str, Ints] = {}
        self.prior, self.scale = np.empty((0, 3)), np.empty(0, np.int64)
        self._sums: list[tuple[Any, ...]] = []
        self._scale_sums: list[tuple[Any, ...]] = [(0, 0, 0.0)]

        self._add_curves()
        self._add_coefficients()
        self._add_random_terms()
        self._add_presence(bout)
        misfit = self._add("misfit_raw", (), (), _prior(np.log(_MISFIT[0]), _MISFIT[1]))
        self._sums.append((self.at.log_misfit, misfit, 1.0))
        self.sums = _matrix(self._sums, (len(self.constant), len(self.scale)))
        self.scale_sums = _matrix(self._scale_sums, (len(self.log_scale), len(self.scale)))
        self.untied = ~np.isin(np.arange(len(self.scale)), self.ties)

    def _add(
        self, name: str, dims: tuple[str, ...], shape: tuple[int, ...], prior: Any, scale: Any = 0
    ) -> Ints:
        index: Ints = len(self.scale) + np.arange(prod(shape)).reshape(shape)
        self.prior = np.vstack([self.prior, np.broadcast_to(prior, (*shape, 3)).reshape(-1, 3)])
        self.scale = np.append(self.scale, np.broadcast_to(scale, shape))
        if index.size:
            self.index[name], self.dims[name] = index, dims
        return index

    def _add_scales(
        self, name: str, dims: tuple[str, ...], median: Any, doubt: Any = _DOUBT, *, own: bool = False
    ) -> Ints:
        """Log-normal standard deviations. With `own`, each species has its own around them."""
        shape, species = np.shape(median), len(self.size)
        parts = [(self._add(f"{name}_raw", dims, shape, _PLAIN), doubt)]
        if own:
            shape = species, *shape
        if own and self.pooled:
            parts.append(
                (self._add(f"species_{name}_raw", ("species", *dims), shape, _PLAIN), _SPECIES_DOUBT)
            )
        index: Ints = len(self.log_scale) + np.arange(prod(shape)).reshape(shape)
        self.scales[name] = index
        self.log_scale = np.append(self.log_scale, np.broadcast_to(np.log(median), shape))
        self._scale_sums += [(index, *part) for part in parts]
        return index

    def _add_pooled(self, name: str, dims: tuple[str, ...], prior: Floats, among: Any) -> list[Ints]:
        """The community's values, and the species' departures if there are several: each (species, *dims)."""
        shape = len(self.size), *prior.shape[:-1]
        parts = [np.broadcast_to(self._add(f"{name}_raw", dims, shape[1:], prior), shape)]
        if self.pooled:
            scale = self._add_scales(f"{name}_spread", dims, np.broadcast_to(among, shape[1:]))
            parts.append(self._add(f"species_{name}_raw", ("species", *dims), shape, _PLAIN, scale))
        return parts

    def _add_curves(self) -> None:
        """How calls and other sounds score in a typical group."""
        counts, (species, _, cells) = self.counts, self.counts.windows.shape
        position, cut, total = counts.position, counts.cut[:, None], counts.windows.sum(axis=1) + 0.5
        floor = self.floor = cut & (np.arange(cells) == 0)
        ranked, self.rough = counts.used & ~floor, _rough_rates(counts, floor)
        self.log_share = np.log(total / total.sum(axis=1, keepdims=True))
        calls = total * self.rough * counts.used
        calls /= calls.sum(axis=1, keepdims=True)
        among_calls = special.ndtri((calls.cumsum(axis=1) - calls / 2).clip(1e-3, 1 - 1e-3))
        tail = (position.clip(min=0) ** 2 - cut * position[:, 1:2].clip(min=0) ** 2).clip(min=0) / 2
        self.tilts = np.stack([position, tail, among_calls], axis=1)

        share, curve = self.at.cells[:, 0], self.at.cells[:, 1]
        height = self._add("intercept", ("species",), (species,), _PLAIN)
        offset = self._add("cell_offset", ("species", "cell"), (species, cells), _PLAIN)
        self.ties = np.column_stack([height, np.where(counts.used, offset, -1)])
        self._sums += [(curve, height[:, None], ranked), (share, offset, counts.used)]
        self.constant[self.at.usual[:, 1:]] = self.log_share
        self.constant[self.at.log_width[:, 1:]] = np.log(_CELL_WIDTH)
        if cut.any():
            # The share of calls that a classifier with a ROC-AUC of 0.94 would leave under the cut.
            under = special.ndtr(special.ndtri(np.exp(self.log_share[:, 0])) - 2.2)
            self.constant[curve[:, 0]] = special.logit(under).clip(-5, 0.5) * counts.cut
            parts = self._add_pooled("missed", (), _prior(0, _MISSED), _AMONG["missed"])
            self._sums += [(curve, part[:, None], floor) for part in parts]

        # The curve turns on the cells whose answers say most, so that a change of slope leaves them be.
        pivot = (counts.add_up(counts.clips.weight).sum(axis=1) + 1) * self.rough * (1 - self.rough) * ranked
        rises = np.tri(cells, cells - 1, -1) * (np.diff(position) * ranked[:, 1:] * ranked[:, :-1])[:, None]
        rises = (rises - (pivot / pivot.sum(axis=1, keepdims=True))[:, None] @ rises) * ranked[..., None]
        self._sums += [
            (curve, part[:, None], rises.sum(axis=2))
            for part in self._add_pooled("slope", (), _SLOPE, _AMONG["slope"])
        ]
        middle = (position[:, 1:] + position[:, :-1]) / 2
        alike = np.exp(-np.abs(middle[..., None] - middle[:, None]) / _BEND_RANGE) + 1e-9 * np.eye(cells - 1)
        bends = self._add("bend_raw", ("species", "cell_step"), (species, cells - 1), _prior(0, _BEND, True))
        self._sums.append((curve[..., None], bends[:, None], rises @ np.linalg.cholesky(alike)))

    def _add_coefficients(self) -> None:
        design, priors = self.grouping.design, self.priors
        self.varying = np.array([term != INTERCEPT for term in design.terms])
        standard = (design.matrix @ design.standardiser())[:, self.varying]
        prior = np.empty((standard.shape[1], len(ASPECTS), 3))
        prior[:, 0] = _prior(*_effect_priors(design, priors)[self.varying].T)
        prior[:, 1:] = _prior(0, priors.score_effect * _SCORE_EFFECTS, True)
        among = [priors.species_spread, *[priors.score_effect * _AMONG["score"]] * 3]
        self.effects = self._add_pooled("effect", ("effect", "aspect"), prior, among)
        columns = standard[..., None] - standard.mean(axis=0)[:, None] * [0, 1, 1, 1]
        self._sums += [(self.at.aspects[:, :, None], part[:, None], columns) for part in self.effects]
        usual, log_width = self.at.usual[:, 0], self.at.log_width[:, 0]
        if not self.anchored:  # the intercept then changes nothing but the sampler's coordinates
            self._sums += [(usual[:, None], part[..., 0], standard.mean(axis=0)) for part in self.effects]
            self.constant[log_width] = np.log(0.2)
        elif self.pooled:
            spread = _prior(np.log(_AMONG["intercept"]), _DOUBT)
            self._sums.append((usual, self._add("intercept_raw", (), (), _prior(*priors.intercept)), 1.0))
            self._sums.append((log_width, self._add("intercept_spread_raw", (), (), spread), 1.0))
        else:
            self.constant[usual], self.constant[log_width] = priors.intercept[0], np.log(priors.intercept[1])

    def _add_random_terms(self) -> None:
        terms, priors = self.grouping.terms, self.priors
        sizes = np.array([len(term.levels) for term in terms], np.int64)
        self.term_of, first = np.repeat(np.arange(len(terms)), sizes), sizes.cumsum() - sizes
        median = np.tile([priors.spread, *(priors.score_spread * _SCORE_SPREADS)], (len(terms), 1))
        doubt = [_DOUBT, *[_SCORE_DOUBT] * 3]
        if self.counts.cut[0] and not self.pooled and self.sites is None:
            # A few detections cannot tell how much the noise differs. Left open, the calls and the noise take
            # turns at explaining all of them, and the chains seldom cross from one account to the other.
            median[:, 1], doubt[1] = priors.score_spread * _CUT_BACKGROUND[0], _CUT_BACKGROUND[1]
        scale = self._add_scales("spread", ("random_term", "aspect"), median, doubt, own=True)[
            :, self.term_of
        ]
        own = self._add("level_raw", ("species", "level", "aspect"), scale.shape, _TAILS, scale)
        # The residual has too many levels to share, and the other terms name what species have in common.
        self.shared = np.array([self.pooled and term.name != RESIDUAL for term in terms], bool)
        number = self.shared.cumsum() - 1
        scale = self._add_scales(
            "shared_spread", ("shared_term", "aspect"), _SHARED * median[self.shared], doubt
        )
        scale = scale[number[self.term_of[self.shared[self.term_of]]]]
        shared = self._add("shared_level_raw", ("shared_level", "aspect"), scale.shape, _TAILS, scale)
        self.levels = own, shared
        self.coords["shared_term"] = np.array(self.coords["random_term"])[self.shared].tolist()
        self.coords["shared_level"] = np.array(self.coords["level"])[self.shared[self.term_of]].tolist()
        first_shared = (sizes * self.shared).cumsum() - sizes
        for at, term in enumerate(terms):
            value = np.reshape(term.value, (-1, 1))
            self._sums.append((self.at.aspects, own[:, first[at] + term.level], value))
            if self.shared[at]:
                self._sums.append((self.at.aspects, shared[first_shared[at] + term.level], value))

    def _add_presence(self, bout: Floats | None) -> None:
        """A regression of its own, on the terms that have one value at each site."""
        design = self.grouping.design
        standard = (design.matrix @ design.standardiser())[:, self.varying]
        member = np.unique(self.site, return_index=True)[1]
        self.of_site = np.isclose(standard, standard[member][self.site]).all(axis=0)
        self.constant[self.at.log_bouts] = _COUNTLESS
        if self.sites is None or bout is None:
            return
        effort = np.eye(len(member))[self.site].T * (self.size.max(axis=0) + 1e-9)
        usual = effort @ standard / effort.sum(axis=1, keepdims=True)
        self.constant[self.at.log_bouts] = np.log(effort.sum(axis=1) / bout.clip(min=1e-20)[:, None])
        self._sums += [(self.at.log_bouts[..., None], part[:, None, :, 0], usual) for part in self.effects]
        self.coords["presence_term"] = [INTERCEPT, *np.array(self.coords["effect"])[self.of_site].tolist()]
        columns = np.column_stack([np.ones(len(member)), standard[member][:, self.of_site]])
        prior = _prior(*np.array([_PRESENCE, *[(0, _PRESENCE_EFFECT)] * self.of_site.sum()]).T)
        among = [_AMONG["presence"], *[self.priors.species_spread] * self.of_site.sum()]
        self.presence = self._add_pooled("presence", ("presence_term",), prior, among)
        self._sums += [(self.at.presence[..., None], part[:, None], columns) for part in self.presence]
        if self.pooled:
            scale = self._add_scales("richness_spread", (), _SHARED * _AMONG["presence"])
            sites = self._add("richness_raw", ("site",), member.shape, _PLAIN, scale)
            self._sums.append((self.at.presence, sites, 1.0))

    def centre(self) -> Floats:
        """Where the sampler starts. For it, the tied parameters are the cells' shares and log odds."""
        point, log_odds = np.zeros(len(self.scale) + 1), special.logit(self.rough)
        ranked = self.counts.used & ~self.floor
        height = np.average(log_odds, axis=1, weights=ranked * self.rough * (1 - self.rough))
        point[self.ties] = np.column_stack([height, self.log_share])
        return point[:-1]

    def standard_deviations(self, points: Floats) -> Floats:
        """(draws, scales), from (draws, parameters)."""
        return np.asarray(np.exp(self.log_scale + points @ self.scale_sums.T))

    def values(self, points: Floats) -> Floats:
        mean, width, _ = self.prior.T
        return np.asarray(mean + width * self.standard_deviations(points)[:, self.scale] * points)

    def predictors(self, values: Floats) -> Predictors:
        return self.sections(self.constant + values @ self.sums.T)

    def sections(self, vector: Any) -> Predictors:
        return Predictors._make(vector[..., at] for at in self.at)

    def shares(self, points: Floats) -> tuple[Predictors, "Shares"]:
        """What follows from (draws, parameters)."""
        given = self.predictors(self.values(points) * self.untied)
        tied = points[:, self.ties]
        return given, self.shares_of(np, given, tied[..., 0], tied[..., 1:])

    def shares_of(self, xp: ModuleType, given: Predictors, intercept: Any, offset: Any) -> "Shares":
        others = xp.exp(offset * self.counts.used) * self.counts.used
        calls = self.with_missed(xp, others * xp.exp(given.cells[..., 1, :]), given.cells)
        return self.tilted(xp, given, intercept, calls, others)

    def with_missed(self, xp: ModuleType, calls: Any, cells: Any) -> Any:
        """The calls in a floor are a multiple of those above it."""
        calls = calls * (self.counts.used & ~self.floor)
        return calls + self.floor * (xp.exp(cells[..., 1, 0]) * calls.sum(axis=-1))[..., None]

    def tilted(self, xp: ModuleType, given: Predictors, intercept: Any, calls: Any, others: Any) -> "Shares":
        """Each group's shares, from weights in proportion to a typical group's."""
        aspects, intercept = given.aspects, int(self.anchored) * intercept[..., None]
        lift, calling = self.scarcity(xp, given, intercept)
        background, tail, loudness = (aspects[..., at + 1, None] * self.tilts[:, None, at] for at in range(3))
        calls, others = (
            calls[..., None, :] * xp.exp(loudness),
            others[..., None, :] * xp.exp(background + tail),
        )
        odds = xp.exp(aspects[..., 0] + intercept + lift[..., self.site])[..., None]
        # The small constant keeps logarithms finite in the cells that a species does not use.
        calls, others = (
            weights / weights.sum(axis=-1, keepdims=True) + 1e-100 for weights in (calls, others)
        )
        return Shares(calls * (odds / (1 + odds)), others / (1 + odds), others, calling)

    def scarcity(self, xp: ModuleType, given: Predictors, intercept: Any) -> tuple[Any, Any]:
        """(species, sites) twice: how much higher the log odds are if there is any bout, and those of any.

        A scarce species may be present and never call. Where it does, one bout is more than its share.
        """
        bouts = xp.exp(xp.minimum(given.log_bouts + intercept, MOST_LOG_BOUTS))
        lift = -xp.log(-xp.expm1(-bouts))
        return lift, given.presence - lift - xp.log1p(xp.exp(given.presence - bouts))

    def firmness(self, xp: ModuleType, given: Predictors) -> Any:
        """The shape of the counts' negative binomial."""
        return 1 / (xp.exp(given.log_misfit) + self.least_misfit)

    @property
    def counted(self) -> Bools:
        """(species, groups, cells): the counts in the likelihood. A floor is just what the others leave."""
        return np.asarray((self.counts.used & ~self.floor)[:, None] & (self.size[..., None] > 0))

    def coefficients(self, effects: Any, intercept: Any) -> Any:
        """In the columns' own units, from the standard effects and the intercept at the columns' means."""
        to_units = self.grouping.design.standardiser()
        of_effects = (effects[..., None, :] * to_units[:, self.varying]).sum(axis=-1)
        return of_effects + intercept[..., None] * ~self.varying

    def reported(self, points: Floats) -> dict[str, tuple[tuple[str, ...], Array]]:
        """The dimensions and draws of what the tables are made from, and of the parameters themselves."""
        values, scales, terms = self.values(points), self.standard_deviations(points), self.grouping.terms
        to_units = self.grouping.design.standardiser()[:, self.varying]
        found: dict[str, tuple[tuple[str, ...], Array]] = {
            name: (dims, points[:, self.index[name]].astype(np.float32)) for name, dims in self.dims.items()
        }
        effects = [values[:, part[..., 0]] for part in self.effects]
        intercept = points[:, self.index["intercept"]]
        found["coefficient"] = ("species", "term"), self.coefficients(np.sum(effects, axis=0), intercept)
        if self.pooled:
            given = self.predictors(values)
            mean = self.coefficients(effects[0][:, 0], given.usual[:, 0, 0])
            among = np.exp(given.log_width[:, 0, :1]) * ~self.varying
            among[:, self.varying] = (
                scales[:, self.scales["effect_spread"][:, 0]] * to_units[self.varying].diagonal()
            )
            found |= {"community_coefficient": (("term",), mean), "species_spread": (("term",), among)}
        if terms:
            unit, (own, shared) = np.array([term.unit for term in terms]), self.levels
            random, variance = values[:, own[..., 0]], scales[:, self.scales["spread"]] ** 2
            random[..., self.shared[self.term_of]] += values[:, None, shared[:, 0]]
            variance[:, :, self.shared] += scales[:, None, self.scales["shared_spread"]] ** 2
            found["random_effect"] = ("species", "level"), (random * unit[self.term_of]).astype(np.float32)
            found["spread"] = ("species", "random_term", "aspect"), np.sqrt(variance) * unit[:, None]
        if self.sites is not None:
            to_units = np.vstack([~self.varying @ to_units, to_units[self.varying][self.of_site]])[
                :, self.of_site
            ]
            to_units = np.column_stack([np.arange(len(to_units)) == 0, to_units])
            parts = [values[:, part] @ to_units.T for part in self.presence]
            found["presence_coefficient"] = ("species", "presence_term"), np.sum(parts, axis=0)
            lift = self.scarcity(np, self.predictors(values), self.anchored * intercept[..., None])[0]
            found["scarcity"] = ("species", "site"), lift.astype(np.float32)
            if self.pooled:
                found["community_presence_coefficient"] = ("presence_term",), parts[0][:, 0]
                found["richness_spread"] = (), scales[:, self.scales["richness_spread"]]
        return found

    def main_parameters(self) -> Bools:
        """Those behind a community's coefficients and standard deviations, or all of one species'."""
        main = np.full(len(self.scale), not self.pooled)
        for name, index in self.index.items():
            if (
                any(word in name for word in ("intercept", "effect", "presence"))
                or "random_term" in self.dims[name]
            ):
                main[index[..., 0] if "aspect" in self.dims[name] else index] = True
        return main

    def prior_draws(self, draws: int, rng: np.random.Generator) -> Floats:
        shape = draws, len(self.scale)
        points = np.where(self.prior[:, 2], rng.standard_t(TAILS, shape), rng.standard_normal(shape))
        given, tied = self.predictors(self.values(points) * self.untied), self.ties >= 0
        at = self.ties[tied]
        points[:, at] = given.usual[:, tied] + np.exp(given.log_width[:, tied]) * points[:, at]
        return points


class Shares(NamedTuple):
    """(species, groups, cells): the share of a group's windows that lie in a cell with a call, and without.

    `alone` is the share in the cell if the species has no call at the site, and `calling` is
    (species, sites): the log odds that it has any.
    """

    calls: Any
    others: Any
    alone: Any
    calling: Any


def _coords(counts: Counts, grouping: Grouping, sites: RandomTerm | None) -> dict[str, list[Any]]:
    keys, terms, cells = grouping.groups.keys, grouping.terms, counts.windows.shape[2]
    names = level_names(keys) if len(keys.columns) else ["all"] * len(keys)
    if len(set(names)) < len(names):
        names = [f"{name}#{number}" for number, name in enumerate(names)]
    return {
        "species": list(counts.species),
        "term": list(grouping.design.terms),
        "effect": [term for term in grouping.design.terms if term != INTERCEPT],
        "random_term": [term.name for term in terms],
        "level": [f"{term.name}[{level}]" for term in terms for level in term.levels],
        "site": list(sites.levels) if sites else [],
        "aspect": list(ASPECTS),
        "group": names,
        "cell": list(range(cells)),
        "cell_step": list(range(1, cells)),
        "clip": counts.clips.name.tolist(),
    }


def _matrix(sums: list[tuple[Any, ...]], shape: tuple[int, int]) -> Sparse:
    """From rows, columns and weights that broadcast together."""
    parts = [[array.ravel() for array in np.broadcast_arrays(*one)] for one in sums]
    row, column, weight = map(np.concatenate, zip(*parts, strict=True))
    matrix = sparse.csr_array((weight.astype(np.float64), (row, column)), shape=shape)
    matrix.eliminate_zeros()
    return matrix


def _effect_priors(design: DesignMatrix, priors: Priors) -> Floats:
    """(terms, 2): the mean and standard deviation of each standard coefficient."""
    if unknown := [name for name in priors.effects if name not in design.terms or name == INTERCEPT]:
        named = ", ".join(term for term in design.terms if term != INTERCEPT) or "none"
        raise ValueError(f"The priors name the effect {unknown[0]!r}. The formula's effects are: {named}.")
    units = zip(design.terms, design.standardiser().diagonal(), strict=True)
    pairs = [np.divide(priors.effects.get(term, (0, priors.effect * unit)), unit) for term, unit in units]
    return np.array(pairs, dtype=np.float64)


def _rough_rates(counts: Counts, floor: Bools) -> Floats:
    """(species, cells): the share of calls. One more yes than was heard would put as many calls in the floor
    as above it, and as many in a low cell as in the next."""
    clips, windows = counts.clips, counts.windows.sum(axis=1) + 0.5
    yes = counts.add_up(counts.answers * clips.weight).sum(axis=1)
    heard = counts.add_up(clips.weight).sum(axis=1)
    rate = (yes + 0.3) / (heard + 0.6)
    for cell in range(rate.shape[1] - 2, -1, -1):
        rate[:, cell] = (yes[:, cell] + 0.3) / (heard[:, cell] + 0.3 + 1 / rate[:, cell + 1])
    above = (windows * rate * counts.used * ~floor).sum(axis=1, keepdims=True)
    reach = counts.add_up(clips.weight * np.exp(clips.offset.clip(max=4))).sum(axis=1)
    return np.asarray(np.where(floor, (yes + 1) / (reach + 1 + windows / above), rate))


_CELLS_AT_ONCE = 200_000
_WIDEST_DEPARTURE = 0.5  # in log odds


def in_parts(model: Model, draws: int) -> Iterator[slice]:
    step = max(_CELLS_AT_ONCE // max(model.counts.windows.size, len(model.counts.clips.place)), 1)
    return (slice(start, start + step) for start in range(0, draws, step))


def clip_log_odds(counts: Counts, shares: Shares, xp: ModuleType = np) -> Any:
    """(clips,): those of a call, if the species is present."""
    at = (..., *np.unravel_index(counts.clips.place, counts.windows.shape))
    return xp.log(shares.calls / shares.others)[at] * counts.clips.steepness + counts.clips.offset


def group_calls(model: Model, points: Floats, reading: Ints, rng: np.random.Generator) -> Ints:
    """(draws, species, groups): windows with a call, if the species is at the site.

    Heard ones follow their answers, and the rest are drawn. `reading` says which of the clips' odds hold in
    each draw.
    """
    counts, clips, parts = model.counts, model.counts.clips, []
    heard = counts.add_up(np.ones(len(clips.place))).astype(np.int64)
    unheard = (counts.windows - heard - counts.known_yes - counts.known_no).ravel()
    by_cell = adder(clips.place, counts.windows.size)
    for span in in_parts(model, len(points)):
        given, shares = model.shares(points[span])
        before = clip_log_odds(counts, shares).T
        expected, chance = special.expit(before), special.expit(before + clips.odds[:, reading[span]])
        log_odds = (np.log(shares.calls / shares.others) + counts.unheard_offset).reshape(-1, len(unheard)).T
        if len(model.site) > 1:
            # Where the counts stray from the mixture, the calls within a cell do too. A floor has no count.
            firm = np.maximum(model.firmness(np, given) / 2, _WIDEST_DEPARTURE**-2)
            firm = np.where(model.counted.reshape(-1, 1), firm, _WIDEST_DEPARTURE**-2)
            firm = firm + by_cell @ (clips.weight[:, None] * expected * (1 - expected))
            surprise = by_cell @ (clips.weight[:, None] * (chance - expected))
            log_odds = log_odds + surprise / firm + rng.standard_normal(firm.shape) / np.sqrt(firm)
        calls = binomial(unheard, special.expit(log_odds), rng) + by_cell @ (
            rng.random(chance.shape) < chance
        )
        calls = calls.T.reshape(shares.calls.shape).sum(axis=-1)
        parts.append(calls.astype(np.int64) + counts.known_yes.sum(axis=-1))
    return np.concatenate(parts)


def replicate(model: Model, points: Floats, present: Floats | None, rng: np.random.Generator) -> list[Array]:
    """Each clip's chance of a call and a new answer, as (draws, clips), and new counts.

    `present` is each species' chance of being at each site, where the data have a say in it.
    """
    counts, parts = model.counts, []
    species, group, _ = np.unravel_index(counts.clips.place, counts.windows.shape)
    for span in in_parts(model, len(points)):
        given, shares = model.shares(points[span])
        there = np.where(model.sites is None, 1, special.expit(shares.calling))
        there = there if present is None else present[span]
        here, chance = (
            (rng.random(there.shape) < there)[..., model.site],
            special.expit(clip_log_odds(counts, shares)),
        )
        answer = (rng.random(chance.shape) < chance) & here[:, species, group]
        expected = np.where(here[..., None], shares.calls + shares.others, shares.alone)
        table = draw_counts(model, expected, model.firmness(np, given)[:, None, None, None], rng)
        parts.append(
            (chance * there[:, species, model.site[group]], answer.astype(np.int8), table.astype(np.int32))
        )
    return list(map(np.concatenate, zip(*parts, strict=True)))


def draw_counts(model: Model, shares: Floats, firmness: Floats, rng: np.random.Generator) -> Ints:
    """Negative binomial counts, scaled to each group's windows."""
    varied = shares * np.where(model.counted, rng.gamma(firmness, 1 / firmness, shares.shape), 1) + 1e-100
    return rng.multinomial(model.size.astype(np.int64), varied / varied.sum(axis=-1, keepdims=True))
