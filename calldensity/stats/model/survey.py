"""A survey as the model takes it, and the effects that its sites and other columns bring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calldensity.arrays import Ints, Mapper
from calldensity.stats.model.effects import Column, Design
from calldensity.stats.model.priors import Prior, Priors
from calldensity.stats.model.terms import Species

# The parts that a column such as habitat or week can move.
_BY_FACTOR = ("presence", "activity", "missed", "noise")
_MOST_KNOTS, _MOST_LEVELS = 26, 60
_LEVELS_TRUST = 0.5
_ROWS_A_PAIR = 80  # that cost as much
_NO_TRUST = 1e-6  # a dispersion under which any counts are as likely as any others
# Where a site has several groups, most of the logistic noise of presence is the site's, and each group has
# the third that is left. The two add up to about one logistic, so `presence` keeps its scale.
PLACE_PRESENCE, STEEPNESS = 1.6, 3.0


class Factor(NamedTuple):
    """A column that the groups differ by. Neighbouring levels of an `ordered` one, like dates, are alike."""

    name: str
    level: Ints
    ordered: bool = False


@dataclass(frozen=True, eq=False)
class Survey:
    """Every species' windows and answers, in the same groups. `site` is that of each group."""

    species: Sequence[Species]
    site: Ints
    factors: Sequence[Factor] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        return self.species[0].pieces[0].parts

    @property
    def has_context(self) -> bool:
        return self.species[0].pieces[0].terms is not None

    @property
    def pairs(self) -> int:
        return len(self.species) * len(self.site)

    @property
    def cost(self) -> float:
        """A draw costs by the pairs or, where long recordings hold many kinds of window, by their rows."""
        rows = sum(len(piece.open.unit) for species in self.species for piece in species.pieces)
        return max(self.pairs, rows / _ROWS_A_PAIR)

    @property
    def counts_tell(self) -> bool:
        """With context off, a lone group's counts are its own ranks, which say nothing of its calls."""
        return self.has_context or len(self.site) > 1

    def within(self, each: Mapper) -> Mapper:
        """What works through a species' pieces: the threads that a lone species would leave idle."""
        return each if len(self.species) == 1 else map

    def dispersion(self, priors: Priors) -> float:
        """Smooth shapes fit some 30 levels of single windows worse than a few classes of blocks."""
        return (
            priors.dispersion * (1 if self.has_context else _LEVELS_TRUST) if self.counts_tell else _NO_TRUST
        )

    def table(self, priors: Priors) -> Mapping[str, Prior]:
        return priors.with_context if self.has_context else priors.without_context

    def design(self, priors: Priors) -> Design:
        """Each part has an intercept, an effect of site, and one of each factor."""
        groups, sites, several = len(self.site), int(self.site.max()) + 1, len(self.species) > 1
        divided = groups > sites > 1
        one, columns, spreads = np.ones((groups, 1)), list[Column](), dict[str, float]()
        for part in self.parts:
            mean, survey, species, site, group = self.table(priors)[part]
            if part in _BY_FACTOR:
                for factor in self.factors:
                    names = f"{factor.name}: {part}", f"{factor.name} by species: {part}"
                    columns += _columns(factor, part, names[0], names[1] if several else None)
                    spreads |= dict.fromkeys(
                        names[: 1 + several], priors.factor * species * (1 if several else 2**0.5)
                    )
            # Effects that nothing tells apart are one effect, which is then drawn from the exact density.
            if not several or sites == 1:
                site, group = 0.0, np.hypot(site, group)
            if groups == 1:
                species, group = 0.0, np.hypot(species, group)
            if not several:
                survey, species = np.hypot(survey, species), 0.0
            if self.pairs == 1:
                survey, group = 0.0, np.hypot(survey, group)
            place = np.hypot(group, PLACE_PRESENCE * (part == "presence")) * divided
            own = {"survey": survey, "species": species, "site": site, "place": place, "group": group}
            spreads |= {f"{tier}: {part}": float(spread) for tier, spread in own.items() if spread}
            columns.append(
                Column(
                    "Intercept",
                    part,
                    0 * self.site[:, None],
                    one,
                    f"survey: {part}",
                    f"species: {part}",
                    mean,
                )
            )
            if site:
                columns.append(Column("site", part, self.site[:, None], one, f"site: {part}", None))
        settled = (
            "survey: ",
            "place: presence",
            "group: scarcity",
            "species: scarcity",
            *["group: "] * (groups == 1),
        )
        doubts = {name: priors.doubt for name in spreads if not name.startswith(settled)}
        return Design(self.parts, columns, self.site if divided else None, spreads, doubts)


def _columns(factor: Factor, part: str, survey: str, species: str | None) -> list[Column]:
    """A coefficient for each level, or straight lines between knots. Other levels are too many to share."""
    levels = int(factor.level.max()) + 1
    if factor.ordered and levels > _MOST_KNOTS:
        knot, past = np.divmod(factor.level * (_MOST_KNOTS - 1 - 1e-9) / (levels - 1), 1)
        level: Ints = knot.astype(np.int64)[:, None] + np.arange(2)
        return [Column(factor.name, part, level, np.column_stack([1 - past, past]), survey, species)]
    column = Column(
        factor.name, part, factor.level[:, None], np.ones((len(factor.level), 1)), survey, species
    )
    return [column] * (levels <= _MOST_LEVELS)
