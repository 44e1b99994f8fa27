"""A review as the model takes it: its groups, and every species' windows and answers in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calldensity.arrays import Ints, Mapper
from calldensity.review.answering import split_by_file, uneven_columns, uneven_within
from calldensity.review.evidence import Evidence
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.scores.groups import PERIODS
from calldensity.stats.design import DRAWS
from calldensity.stats.listeners import READINGS
from calldensity.stats.model import terms
from calldensity.stats.model.effects import Design
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.sampling import BRIEF, THOROUGH, Thoroughness, approximate
from calldensity.stats.model.survey import Factor, Survey
from calldensity.workers import side_by_side

MAX_PAIRS = 500_000
_SKETCHED_IN_ALL, _FEWEST_SKETCHED = 200_000, 24  # draws
_WORTH_THREADS = 100  # pairs


@dataclass(frozen=True, eq=False)
class Modelled:
    """All species of a review, in groups that split those asked for.

    Attributes
    ----------
    counted
        With context on, each species' windows by block and kind.
    uneven
        The columns along which the answered clips bunch.
    """

    groups: Groups
    survey: Survey
    counted: Sequence[terms.Counted]
    priors: Priors
    uneven: tuple[str, ...]

    @classmethod
    def of(
        cls,
        review: Review,
        by: Sequence[str],
        *,
        context: bool,
        priors: Priors | None = None,
        samples: Sequence[Evidence] | None = None,
    ) -> "Modelled":
        """The groups are those of the sites, of `by`, and of whatever clips were drawn by.

        `samples` are the clips of the species to model: all of the review's unless given.
        """
        priors, samples = (
            priors or Priors(),
            samples or [Evidence.of(review, name) for name in review.species],
        )
        sited = "site" in review.blocks and bool(review.blocks["site"].notna().all())
        columns = list(
            dict.fromkeys([*["site"] * sited, *(name for r in review.rounds for name in r.by), *by])
        )
        groups = review.groups(columns)
        uneven = list(dict.fromkeys(name for sample in samples for name in uneven_columns(sample, tuple(by))))
        if not context and (bunched := next((s for s in samples if uneven_within(s, groups)), None)):
            groups, columns, uneven = (
                split_by_file(bunched, groups),
                [*columns, "file name"],
                [*uneven, "file name"],
            )
        if len(groups.keys) * len(samples) > MAX_PAIRS:
            raise ValueError(
                f"{len(samples):,} species in {len(groups.keys):,} groups are more than the "
                f"{MAX_PAIRS:,} pairs that one fit can hold. Use coarser groups, such as weeks."
            )
        site, factors = _sites_and_factors(groups, columns, sited)
        answers = _answers(samples, priors, context)
        if uneven:
            # The groups that a sorted sheet reached are no random sample, so the rest may all differ one way.
            reached = np.isin(np.arange(len(site)), groups.codes[np.concatenate([a.block for a in answers])])
            factors += [Factor("reached", reached * 1)] * (not reached.all())
        if not context:
            species = [
                _without_context(sample, groups, own) for sample, own in zip(samples, answers, strict=True)
            ]
            return cls(groups, Survey(species, site, factors), (), priors, tuple(uneven))
        assert review.surroundings is not None
        counted = [
            terms.Counted(sample.census.windows, *review.surroundings.kinds[sample.species], own)
            for sample, own in zip(samples, answers, strict=True)
        ]
        species = terms.with_context(counted, groups.codes, review.surroundings.strength())
        return cls(groups, Survey(species, site, factors), counted, priors, tuple(uneven))

    @property
    def each(self) -> Mapper:
        """What works through the species."""
        return side_by_side if self.survey.pairs >= _WORTH_THREADS else map

    def fit(
        self,
        draws: int,
        rng: np.random.Generator,
        tick: Callable[[], object] = lambda: None,
        *,
        effort: Thoroughness = THOROUGH,
        design: Design | None = None,
    ) -> Posterior:
        states = approximate(self.survey, self.priors, effort, rng, self.each, design, tick)
        return Posterior(states, draws, int(rng.integers(2**63)))

    def sketch(self, rng: np.random.Generator, tick: Callable[[], object] = lambda: None) -> Posterior:
        """A brief fit, which is enough to choose clips by."""
        draws = int(np.clip(_SKETCHED_IN_ALL / self.survey.cost, _FEWEST_SKETCHED, DRAWS))
        return replace(self.fit(draws, rng, tick, effort=BRIEF), most_tries=1, sketch=True)


def _sites_and_factors(groups: Groups, columns: Sequence[str], sited: bool) -> tuple[Ints, list[Factor]]:
    """Without sites, the groups of the columns that are no periods stand in for them."""
    levels = {name: np.unique(groups.factors[:, n], return_inverse=True)[1] for n, name in enumerate(columns)}
    places = ["site"] if sited else [name for name in columns if name not in PERIODS]
    site = np.unique(
        [0 * groups.factors.sum(axis=1), *(levels[n] for n in places)], axis=1, return_inverse=True
    )[1]
    site = site.ravel()

    def adds(name: str, level: Ints) -> bool:
        """Whether it divides the groups, and not just as the sites do."""
        crossed = len(np.unique(level * (site.max() + 1) + site))
        return bool(level.any() and not crossed == level.max() + 1 == site.max() + 1)

    return site, [Factor(name, level, name in PERIODS) for name, level in levels.items() if adds(name, level)]


def _answers(samples: Sequence[Evidence], priors: Priors, context: bool) -> list[terms.Answers]:
    """Only with context off can the model weigh clips that were drawn from other scores."""
    doubted = any(len(sample.weighed.clip) or (sample.label == "unsure").any() for sample in samples)
    readings, answers = READINGS if doubted else READINGS[:1], []
    for sample in samples:
        worth = sample.ignorable * 1.0 if context else sample.informative * sample.worth()
        odds = np.select([sample.label == "yes", sample.label == "no"], [terms.CERTAIN, -terms.CERTAIN])
        odds = np.repeat(odds[:, None], len(readings), axis=1)
        odds[sample.label == "unsure"] = priors.unsure[0] + priors.unsure[1] * readings
        weighed = sample.weighed.among(worth > 0)
        odds[weighed.clip] = weighed.odds[weighed.pattern][:, : len(readings)].clip(-15, 15)
        used = np.isin(sample.label, ["yes", "no"]) | (sample.label == "unsure") & (worth > 0)
        kind = sample.kind if context else sample.census.bin_of_cell(sample.census.curve_edges)[sample.cell]
        assert kind is not None
        answers.append(
            terms.Answers(*(column[used] for column in (sample.block.astype(np.int64), kind, odds, worth)))
        )
    return answers


def _without_context(sample: Evidence, groups: Groups, answers: terms.Answers) -> terms.Species:
    census = sample.census
    windows = census.on_curve(census.by_group(groups))
    return terms.without_context(windows, answers._replace(block=groups.codes[answers.block]))
