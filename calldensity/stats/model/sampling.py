"""One way to the posterior: expectation propagation, and independent draws that the exact density corrects.

Each group's likelihood is stood in for by normal evidence, chosen so that putting the likelihood back leaves
the posterior's mean and covariance as they are (Minka 2001). That evidence is the regression of the
likelihood's gradient on the values, over particles weighted to the exact density.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calldensity.arrays import Array, Bools, Floats, Mapper, Singles
from calldensity.stats.model.density import Constants, Density
from calldensity.stats.model.effects import Design, Found, Joint, Message, Normal, Offset
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.survey import STEEPNESS, Survey
from calldensity.stats.model.terms import OF_BLOCKS, Piece


class Thoroughness(NamedTuple):
    """The most turns before the last few, and the particles of all groups together in each."""

    turns: int
    particles: int


THOROUGH, BRIEF = Thoroughness(20, 50_000), Thoroughness(4, 5_000)
_FEWEST_PARTICLES, _MOST_PARTICLES = 72, 1024
# The share of a turn's correction that is taken. The last turns average the particles' noise away.
_STEP, _LAST_STEPS = 0.75, (0.5, 0.35, 0.3)
_FEWEST_TURNS, _AT_REST = 5, 0.3  # in posterior standard deviations a turn
# Weights are flattened until they are worth so many particles. Flatter ones hold the fit where it is.
_EVEN_ENOUGH = 30
_DEEPEST_HOLLOW, _LONGEST_MOVE = -0.3, 3.0  # in a group's posterior standard deviations
_ASTRAY, _HARDLY_FILLED = 30.0, 0.03
_PILOT_SPECIES, _PILOT_PAIRS, _PILOT_SHARE = 10, 500, 3
_KEPT_BYTES = 32_000_000
_AT_ONCE = 8000  # groups times draws: more would spill from the processor's cache


def _stand_in(evidence: Message, values: Singles, centre: Singles) -> tuple[Singles, Singles]:
    """The evidence's log-density, less that at the centre, and its gradient."""
    slope = (evidence.shift[..., None] - evidence.precision @ centre).astype(np.float32)
    away = values - centre
    bend = evidence.precision.astype(np.float32) @ away
    return (away * (slope - bend / 2)).sum(axis=1), slope - bend


def _weights(log: Singles) -> tuple[Singles, Floats]:
    """(groups, 1, particles) weights, and the power to which each group's were flattened."""
    log, power = log - log.max(axis=1, keepdims=True), np.ones(len(log))
    for _ in range(14):
        weights = np.exp(np.maximum(log, -30))
        weights /= weights.sum(axis=1, keepdims=True)
        uneven = (weights**2).sum(axis=1) * _EVEN_ENOUGH > 1
        if not uneven.any():
            break
        log[uneven] *= 0.6
        power[uneven] *= 0.6
    return weights[:, None], power


def _refined(
    piece: Piece, evidence: Message, marginal: Normal, constants: Constants, noise: Singles, step: float
) -> Message:
    root: Array = np.linalg.cholesky(marginal.covariance + 1e-9 * np.eye(len(piece.parts)))
    centre = marginal.mean[..., None].astype(np.float32)
    values = centre + root.astype(np.float32) @ noise
    density = Density(piece, values, constants)
    log, slope = _stand_in(evidence, values, centre)
    weights, power = _weights(density.log - log)
    error = density.gradient() - slope
    # A group without answers says nothing of the windows' parts, which leaves far less to solve.
    whole = (np.bincount(piece.units.group[piece.taught], minlength=len(root)) > 0) | (piece.terms is None)
    refined = Message(*(own * (1 - step) for own in evidence))
    for own, size in ((whole, len(piece.parts)), (~whole, len(OF_BLOCKS))):
        if own.any():
            block, rows = (own, slice(size), slice(size)), (own, slice(size))
            found = _regressed(
                root[block], evidence.precision[block], noise[rows], error[rows], weights[own], power[own]
            )
            change, middle, pull = found
            refined.precision[block] = evidence.precision[block] + step * change
            refined.shift[rows] = (
                evidence.shift[rows]
                + step * (change @ (marginal.mean[rows][..., None] + middle) + pull)[..., 0]
            )
    return refined


def _regressed(
    root: Floats, precision: Floats, noise: Singles, error: Singles, weights: Singles, power: Floats
) -> tuple[Floats, Floats, Floats]:
    """The change of precision that the errors call for, and the particles' mean offset and error."""
    middle, pull = noise @ weights.mT, error @ weights.mT
    away = noise - middle
    weighted = away * weights
    spread = weighted @ away.mT + np.float32(0.02) * np.eye(root.shape[1], dtype=np.float32)
    change = -np.linalg.solve(spread @ root.mT, weighted @ error.mT)
    change = (change + change.mT) / 2
    # Only particles that fit the density well can vouch for a hollow in it.
    deepest, curvature = _DEEPEST_HOLLOW * power**2, root.mT @ (precision + change) @ root
    if len(low := np.flatnonzero(~_surely_above(curvature, deepest))):
        depth, axes = np.linalg.eigh(curvature[low])
        axes = np.linalg.solve(root[low].mT, axes)
        change[low] += (axes * (deepest[low, None] - depth).clip(min=0)[:, None]) @ axes.mT
    # A steep slope with no curvature would send the next turn far off. This brake fades as the slope does.
    pull = pull.astype(np.float64)
    change += pull * (pull.mT / (_LONGEST_MOVE * np.linalg.norm(root.mT @ pull, axis=1)[:, None] + 1e-9))
    return change, root @ middle, pull


def _surely_above(matrices: Floats, least: Floats) -> Bools:
    """Whether no eigenvalue is under a negative `least`, by a bound that costs far less than finding them."""
    power = ((np.eye(matrices.shape[1]) - matrices) / (1 - least[:, None, None])).astype(np.float32)
    with np.errstate(all="ignore"):  # what overflows is not under 1
        power = np.linalg.matrix_power(power, 16)
    return np.asarray(np.einsum("gij,gij->g", power, power) < 1)


def _filled(evidence: Message, at: Floats) -> Message:
    """With no hollow left, and the same slope at these values."""
    curvature, axes = np.linalg.eigh(evidence.precision)
    filling = (axes * (-curvature).clip(min=0)[:, None]) @ axes.mT
    return Message(evidence.shift + (filling @ at[..., None])[..., 0], evidence.precision + filling)


def _noise(groups: int, size: int, particles: int, rng: np.random.Generator) -> Singles:
    """Normal particles in opposite pairs, with exactly the right covariance, turned anew for each group."""
    half: Array = rng.standard_normal((size, particles // 2))
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    order = rng.permuted(np.tile(np.arange(size), (groups, 1)), axis=1)
    signs = rng.integers(2, size=(groups, size, 1)).astype(np.float32) * 2 - 1
    return np.asarray(np.hstack([half, -half]).astype(np.float32)[order] * signs)


@dataclass(frozen=True, eq=False)
class Approximation:
    """Normal evidence for every species and group, and the posterior that it gives."""

    survey: Survey
    prior: Design
    constants: Constants
    evidence: Sequence[Message]
    joint: Joint
    filled: float = 0.0  # the share of its hollows that the evidence lacks

    @classmethod
    def begun(
        cls, survey: Survey, design: Design, constants: Constants, each: Mapper, pilot: "Approximation | None"
    ) -> "Approximation":
        """At the prior, or where a pilot of some of the species ended."""
        size, count = (len(survey.site), len(design.parts)), len(survey.species)
        evidence = [Message(np.zeros(size), np.zeros((*size, size[1])))] * count
        last: list[dict[str, Found]] = [{}] * count
        if pilot:
            every = _pilot_step(survey)
            evidence[::every], last[::every] = pilot.evidence, pilot.joint.tallies()
        joint = Joint(pilot.joint.design if pilot else design, evidence, last, each)
        return cls(survey, design, constants, evidence, joint)

    def turned(self, step: float, particles: int, rng: np.random.Generator, each: Mapper) -> "Approximation":
        """After every group's evidence has been refined once, and the spreads revised."""

        def refine(job: tuple[int, np.random.Generator]) -> tuple[Message, dict[str, Found]]:
            (marginals, found), pieces = self.joint.branches[job[0]].marginals(self.joint.survey), []
            for piece in self.survey.species[job[0]].pieces:
                evidence = Message(*(values[piece.groups] for values in self.evidence[job[0]]))
                marginal = Normal(*(values[piece.groups] for values in marginals))
                noise = _noise(len(piece.counts), len(piece.parts), particles, job[1])
                pieces.append((piece, evidence, marginal, self.constants, noise, step))
            parts = self.survey.within(each)(lambda own: _refined(*own), pieces)
            return Message(*map(np.concatenate, zip(*parts, strict=True))), found | {
                "survey": self.joint.found
            }

        evidence, found = zip(*each(refine, list(enumerate(rng.spawn(len(self.evidence))))), strict=True)
        design, spreads = self.joint.design, {}
        # Filled evidence is too sure that the effects lie where they are, and would shrink their spreads.
        tallied = self.joint.tallied(found) if self.filled < _HARDLY_FILLED else {}
        for name, (squares, known) in tallied.items():
            # MacKay's fixed point, under a prior that is worth so many effects.
            usual, doubt = self.prior.spreads[name], design.doubts[name]
            worth = 1 / (2 * doubt**2)
            best = np.sqrt((squares + worth * usual**2) / (max(known, 0) + worth))
            spreads[name] = float(
                design.spreads[name] ** (1 - step) * min(best, usual * np.exp(3 * doubt)) ** step
            )
        design = design.with_spreads(spreads)
        joint = Joint(design, evidence, found, each)
        # Far from the answer, the groups' hollows can add up to no distribution at all.
        if any(hollow := [joint.shared.hollow or branch.hollow for branch in joint.branches]):
            jobs = list(zip(evidence, found, hollow, strict=True))
            evidence = tuple(
                each(lambda job: _filled(job[0], job[1]["group"].total) if job[2] else job[0], jobs)
            )
            joint = Joint(design, evidence, found, each)
        filled = max(self.filled * (1 - step), float(np.mean(hollow)))
        return replace(self, evidence=evidence, joint=joint, filled=filled)

    def shared(self) -> Normal:
        """The survey's coefficients or, where one species in one group has them all, its values."""
        if self.survey.pairs > 1:
            return self.joint.survey
        return Normal(*(own[0] for own in self.joint.branches[0].marginals(self.joint.survey)[0]))

    def moved(self, before: Floats) -> float:
        """How far the three most restless coefficients have moved, in their standard deviations."""
        now, variance = self.shared()
        steps = np.sort((now - before) ** 2 / (variance.diagonal() + 1e-12))
        return float(np.sqrt(steps[-3:].mean()))

    def astray(self) -> bool:
        """Whether any group's values lie further from the prior's mean than any data could take them."""
        usual = self.prior.usual()
        groups = (branch.marginals(self.joint.survey)[0].mean for branch in self.joint.branches)
        return not all((np.abs(mean - usual) < _ASTRAY).all() for mean in groups)

    def densities(
        self,
        number: int,
        piece: Piece,
        coefficients: Floats,
        places: Singles | None,
        tries: int,
        rng: np.random.Generator,
    ) -> Iterator[Density]:
        """The density at a draw of a piece's values for each draw of its species' effects, in batches."""
        design, size = self.prior, len(piece.parts)
        matrix = design.matrix[piece.groups.start * size : piece.groups.stop * size].astype(np.float32)
        evidence = Message(*(values[piece.groups] for values in self.evidence[number]))
        draws = coefficients.shape[1]
        for batch in np.array_split(np.arange(draws), -(-len(piece.counts) * draws * tries // _AT_ONCE)):
            under = (matrix @ coefficients[:, batch].astype(np.float32)).reshape(-1, size, len(batch))
            if places is not None:
                under += places[..., batch][self.survey.site[piece.groups]]
            yield self._chosen(piece, self.joint.branches[number].groups, evidence, under, tries, rng)

    def _chosen(
        self,
        piece: Piece,
        effect: Offset,
        evidence: Message,
        under: Singles,
        tries: int,
        rng: np.random.Generator,
    ) -> Density:
        """Each group's own effect is one of several tries, chosen by the density over the stand-in's."""
        offset, gain, root = (
            a[piece.groups].astype(np.float32) for a in (effect.offset, effect.gain, effect.root)
        )
        groups, _, draws = under.shape
        under[:, effect.on] += offset[..., None] - gain @ under
        values = np.tile(under, tries)
        values[:, effect.on] += root @ rng.standard_normal(
            (groups, len(effect.on), draws * tries), np.float32
        )
        if tries > 1:
            log = Density(piece, values, self.constants).log
            log -= _stand_in(evidence, values, under.mean(axis=2, keepdims=True))[0]
            log -= np.log(rng.standard_exponential(log.shape, np.float32) + 1e-30)
            best = log.reshape(groups, tries, draws).argmax(axis=1) * draws + np.arange(draws)
            values = np.take_along_axis(values, best[:, None], axis=2)
        return Density(piece, values, self.constants)


def _pilot_step(survey: Survey) -> int:
    """What all species share takes the most turns to find, so a large survey finds it on every n-th."""
    step = min(len(survey.species) // _PILOT_SPECIES, survey.pairs // _PILOT_PAIRS)
    return step if step >= _PILOT_SHARE else 1


def approximate(
    survey: Survey,
    priors: Priors,
    effort: Thoroughness,
    rng: np.random.Generator,
    each: Mapper = map,
    design: Design | None = None,
    tick: Callable[[], object] = lambda: None,
) -> list[tuple[Approximation, Approximation]]:
    """For each version of the answers, the approximation at two different turns, which R-hat compares.

    Nothing in the data tells which version is right, so each is fitted apart, starting from its neighbour.
    """
    # Once it has freed a block this large, glibc keeps freed memory, which saves a quarter of a fit's time.
    np.empty(_KEPT_BYTES, np.uint8)
    design = design or survey.design(priors)
    versions = survey.species[0].pieces[0].heard.odds.shape[1]
    particles = int(np.clip(effort.particles // survey.pairs, _FEWEST_PARTICLES, _MOST_PARTICLES)) // 2 * 2
    steepness = 1.0 if design.place is None else STEEPNESS
    first = 0 if effort == THOROUGH else versions // 2
    constants, pilot = Constants(survey.dispersion(priors), first, steepness), None
    if (every := _pilot_step(survey)) > 1:
        few = replace(survey, species=survey.species[::every])
        pilot = approximate(few, priors, effort, rng, each, design)[0][1]
    fewest, most = (-(-turns // (2 if pilot else 1)) for turns in (_FEWEST_TURNS, effort.turns))

    def turn(step: float) -> Approximation:
        tick()
        return state.turned(step, particles, rng, each)

    # A fit that runs away is begun again with shorter steps, and never reported.
    for care in (1, 3):
        state = Approximation.begun(survey, design, constants, each, pilot)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            for done in range(1, care * most + 1):
                before, state = state.shared().mean, turn(_STEP / care)
                if done >= care * fewest and state.moved(before) * care < _AT_REST * every**0.5:
                    break
            if not state.astray():
                break
    else:
        raise ValueError(
            "The model could not be fitted to these scores and answers. Try coarser groups, or more answers."
        )
    earlier = state = turn(_LAST_STEPS[0])
    if effort != THOROUGH:
        return [(state, state)]
    for step in _LAST_STEPS[1:]:
        state = turn(step)
    states = [(earlier, state)]
    for version in range(1, versions):
        state = replace(state, constants=state.constants._replace(version=version))
        earlier = state = turn(0.9)
        state = turn(_LAST_STEPS[0])
        states.append((earlier, state))
    return states
