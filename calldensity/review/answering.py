"""Clips that were drawn but not answered, and whether the rest are still a random sample."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from calldensity.advice import call, option
from calldensity.arrays import Bools, Ints
from calldensity.review.clips import listening_order
from calldensity.review.evidence import Evidence
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.scores.groups import KNOWN_FROM, only_in_sheet
from calldensity.stats.strata import clustered

_STRETCHES = 12
# The mean length of a run of answers, or of blanks, that is taken for a block of work.
_BLOCK = 5
# Standard errors by which the answered clips' scores differ from the blanks'.
_LIKELY, _SURE = 2, 3.5
_TALLIES = ["yes", "no", "answered", "holes", "excess", "variance"]


def answered_part(review: Review, species: str) -> Evidence:
    """A species' clips, with each round's chances scaled by the share of it that was answered."""
    sample = Evidence.of(review, species)
    heard = (sample.random | sample.borrowed) & (sample.label != "")
    if not heard.any() and not sample.informative.any():
        raise ValueError(
            f"Nothing is known of how the clips of {species!r} were chosen, so they give no density. "
            f"Add random ones with {call('draw_more', 'review', n=200)}. Labels that were chosen by these "
            f"scores alone can be adopted with {option(chosen='by_score')}."
        )
    if not heard.any():
        raise ValueError(
            f"No clip of {species!r} has been answered yet. Fill in its rows of the sheet"
            + (f", or leave it out with {option('species')}." if len(review.species) > 1 else " first.")
        )
    if (sample.label[heard] == "unsure").all():
        raise ValueError(
            f"Every answer on {species!r} is unsure, which says nothing of its density. "
            "Answer some clips yes or no."
        )
    return with_answered_chances(sample)


def answered_community(review: Review) -> dict[str, Evidence]:
    """Every species' clips. One that nobody has heard yet is judged by the others."""
    samples = {name: Evidence.of(review, name) for name in review.species}
    if not any(
        (sample.ignorable & np.isin(sample.label, ["yes", "no"])).any() for sample in samples.values()
    ):
        raise ValueError("No clip has been answered yes or no yet. Listen, or fill in the sheet, first.")
    return {name: with_answered_chances(sample) for name, sample in samples.items()}


def with_answered_chances(sample: Evidence) -> Evidence:
    """The clips, once their blanks are checked, with each round's chances scaled by its answered share."""
    review, species, heard = sample.review, sample.species, sample.random & (sample.label != "")
    _check_implied_recordings(review)
    if (sample.label[sample.random | sample.informative] == "").any():
        check_blanks(review, species)
    if (heard == sample.random).all():
        return sample
    rounds = []
    for number, round in enumerate(review.rounds, 1):
        drawn = sample.random & (sample.round == number)
        chance = {species: round.chance[species] * heard[drawn].mean()} if heard[drawn].any() else {}
        rounds.append(replace(round, chance=chance))
    return replace(sample, review=replace(review, rounds=tuple(rounds)))


def uneven_columns(sample: Evidence, by: tuple[str, ...]) -> list[str]:
    """The columns along which the answered clips bunch, as when a sheet is sorted and then half done."""
    if (sample.label[sample.random] != "").all():
        return []
    columns = dict.fromkeys([*sample.with_design(by), *{"site"}.intersection(sample.review.blocks)])
    return [name for name in columns if _bunched(sample, sample.review.groups([name]).codes, sample.random)]


def uneven_within(sample: Evidence, groups: Groups) -> bool:
    """Whether answers bunch along the file names, even among the groups that have any."""
    if (sample.label[sample.random] != "").all():
        return False
    group = groups.codes[sample.block]
    started = np.isin(group, group[sample.random & (sample.label != "")])
    return _bunched(sample, np.arange(len(groups.codes)), sample.random & started)


def split_by_file(sample: Evidence, groups: Groups) -> Groups:
    """The groups, cut into runs of file names, so that runs nobody reached can differ from the rest."""
    cuts = np.quantile(sample.block[sample.random], np.arange(1, _STRETCHES) / _STRETCHES)
    stretch = np.unique(np.searchsorted(cuts, np.arange(len(groups.codes))), return_inverse=True)[1]
    pairs, codes = np.unique(groups.codes * _STRETCHES + stretch, return_inverse=True)
    group, stretch = np.divmod(pairs, _STRETCHES)
    factors = np.column_stack([groups.factors[group], stretch])
    return replace(groups, keys=groups.keys.take(group).reset_index(drop=True), codes=codes, factors=factors)


def _check_implied_recordings(review: Review) -> None:
    """Refuse if the recordings known only from a deployment sheet go unheard, as when they were not kept.

    They are the quietest, so the others cannot stand in for them.
    """
    if KNOWN_FROM not in review.blocks:
        return
    drawn, block = review.drawn, review.drawn["block"].to_numpy()
    site = pd.factorize(review.blocks["site"])[0][block] if "site" in review.blocks else 0
    clips = drawn.assign(
        heard=np.isin(review.said, ["yes", "no"]),
        implied=only_in_sheet(review.blocks)[block],
        site=site,
        species=drawn["species"].mask(drawn.duplicated(["round", "file", "start"], keep=False), ""),
    )
    # People work through a round, a species or a site at a time, so only clips that share all are compared.
    like = ["round", "species", "site"]
    windows = clips.groupby([*like, "file", "start"])[["heard", "implied"]].any()
    counts = windows.assign(both=windows["heard"] & windows["implied"], all=1).groupby(like).sum()
    counts = counts[(counts["heard"] > 0) & (counts["all"] > 1)]
    share = counts["implied"] / counts["all"]
    variance = counts["heard"] * share * (1 - share) * (counts["all"] - counts["heard"]) / (counts["all"] - 1)
    both, expected = counts["both"].sum(), (counts["heard"] * share).sum()
    if expected - both > max((_SURE if both else _LIKELY + 0.5) * np.sqrt(variance.sum()), expected / 10):
        raise ValueError(
            f"Of the clips in recordings that are known only from the deployment sheet, {both:,} have a yes "
            f"or no, where about {expected:,.0f} would if they were heard like the others. So the calls that "
            "the classifier missed there are not measured. Connect the audio and hear them. If those "
            "recordings were never made, correct the sheet. If they were not kept, only the others can be "
            f"studied, whose density is higher than the site's: {call('scores.filter', known_from='scores')}."
        )


def check_blanks(review: Review, species: str) -> None:
    """Refuse a species whose blanks are not what someone who merely stopped would leave.

    That person leaves the answers in a few blocks, in the order of the sheet, of the page, or of a column
    that they sorted by. Answers scattered in every such order were chosen, which is harmless only if the
    choice did not follow the sound. It did if they score unlike the blanks, or are nearly all yes.
    """
    rounds = review.derived(_scattered_rounds)
    own = rounds[rounds["species"] == species]
    # A habit shows across the species even where each has too few clips to show it.
    if own.empty or not (habit := _habit(own) or _habit(rounds)):
        return
    raise ValueError(
        f"The answers on {species!r} are scattered among blanks, and {habit}. A blank means not yet heard. "
        "Write yes, no or unsure beside each clip that was heard, or answer the sheet from the top."
    )


def _habit(rounds: pd.DataFrame) -> str | None:
    yes, no, answered, holes, excess, variance = rounds[_TALLIES].sum()
    z, gaps = excess / np.sqrt(variance or 1), holes / (holes + answered)
    if no <= 0.2 * (yes + no) and holes >= 3 and gaps >= 0.1 and z > _LIKELY:
        return "the blanks are the low scores, as if only calls were marked"
    if no <= 0.1 * (yes + no) and yes >= 10 and holes >= 5 and gaps >= 0.2:
        return "nearly all are yes, as if only calls were marked"
    if abs(z) > _SURE:
        side = "low" if z > 0 else "high"
        return f"the blanks are the {side} scores, as if clips were skipped for what they held"
    return None


def _scattered_rounds(review: Review) -> pd.DataFrame:
    """A row for each species and round whose answers lie in blocks in no order, with their tallies."""
    drawn, label = review.drawn, review.said
    heard, score = label != "", drawn["score"].fillna(-np.inf).to_numpy()
    sample = np.flatnonzero((drawn["random"].to_numpy() | review.informative) & ~_set_aside(review, heard))
    orders, rows = functools.cache(lambda: _orders(review)), []
    for members in drawn.take(sample).groupby(["species", "round"]).indices.values():
        at = sample[members]
        if _in_blocks(heard[at]) or any(
            _in_blocks(heard[at[np.argsort(key[at], kind="stable")]]) for key in orders()
        ):
            continue
        inner = at[_between_ends(heard[at])]
        chosen, blank = inner[heard[inner]], at[~heard[at]]
        rank = rankdata(score[np.concatenate([chosen, blank])]) / (len(chosen) + len(blank))
        excess = (rank[: len(chosen)] - rank.mean()).sum()
        variance = rank.var() * len(chosen) * len(blank) / max(len(rank) - 1, 1)
        yes, no = ((label[chosen] == word).sum() for word in ("yes", "no"))
        species = drawn["species"].iloc[at[0]]
        rows.append((species, yes, no, heard[at].sum(), len(inner) - len(chosen), excess, variance))
    return pd.DataFrame(rows, columns=["species", *_TALLIES])


def _set_aside(review: Review, heard: Bools) -> Bools:
    """The clips of groups that nobody began, such as a site whose recordings are on another disk."""
    block, aside = review.drawn["block"].to_numpy(), np.zeros(len(heard), bool)
    columns = {name for round in review.rounds for name in round.by} | {"site"}.intersection(review.blocks)
    for name in columns:
        group = review.groups([name]).codes[block]
        aside |= ((np.bincount(group, heard) == 0) & (np.bincount(group) >= 2 * _BLOCK))[group]
    return aside


def _orders(review: Review) -> list[Ints]:
    """Keys for the other orders in which people work."""
    drawn = review.drawn
    block, start = drawn["block"].to_numpy(), drawn["start"].to_numpy()
    by_column = (pd.factorize(column, sort=True)[0][block] for _, column in review.blocks.items())
    return [
        np.argsort(listening_order(drawn)),
        np.argsort(np.lexsort((start, block))),
        *(pd.factorize(drawn[name], sort=True)[0] for name in ("clip", "start")),
        drawn.groupby(["file", "start"])["clip"].transform("size").to_numpy(),  # checklists left for last
        *by_column,
    ]


def _between_ends(heard: Bools) -> slice:
    """All but the first and the last run of answers or of blanks."""
    turns = np.flatnonzero(heard[1:] != heard[:-1]) + 1
    return slice(turns[0], turns[-1]) if len(turns) else slice(0)


def _in_blocks(heard: Bools) -> bool:
    inner = heard[_between_ends(heard)]
    begins = np.diff(inner, prepend=~inner[:1])
    return all((inner == kind).sum() >= _BLOCK * (begins & (inner == kind)).sum() for kind in (True, False))


def _bunched(sample: Evidence, position: Ints, among: Bools) -> bool:
    # Ties must not stay in the sheet's order, in which the first clips are rightly the answered ones.
    order = np.lexsort((sample.start, sample.block, position[sample.block]))
    heard, among, round = (sample.label != "")[order], among[order], sample.round[order]
    return any(clustered(heard[among & (round == number)]) for number in np.unique(round))
