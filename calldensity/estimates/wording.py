"""What an estimate says of itself and of its listeners: its printout, cautions and methods paragraph."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.display import MOST_ROWS, Printout, amount, by_words, chance, figure, percent, plural, spans
from calldensity.estimates.fits import HELPED, Tally
from calldensity.estimates.presence import SETTLED, probability_of, unsettled_in
from calldensity.review.evidence import LEAST_SHARED, hearing_of
from calldensity.review.labels import agreement
from calldensity.review.review import Review
from calldensity.review.state import Round

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate


_PAPER = "Navine et al. (2024)"
_BINS = "a Beta({prior:g}, {prior:g}) prior on each score bin's call rate"
_METHODS = {
    "community": "a Bayesian occupancy model with false positives, in which a species is present or not at "
    "each site and active or not in each recording, a recording's scores come from its calls or from noise, "
    "and a window's chance of a call follows from its score, the detections around it and other species' "
    "scores in it",
    "curve": "a Bayesian occupancy model with false positives, in which a species is present or not at each "
    "site, and a window's score comes from a call or from noise",
    "beta": f"the method of {_PAPER}, with {_BINS}",
    "bin_rate": f"strategy 1 of {_PAPER}, with {_BINS}, assuming that this rate is the same in all groups",
    "mixture": f"strategy 2 of {_PAPER}, with {_BINS}, "
    "assuming that calls and non-calls score alike in all groups",
    "ensemble": f"strategy 3 of {_PAPER}, the geometric mean of strategies 1 and 2, with {_BINS}",
}
# How each kind of round chose its clips, and the words that lead to the columns which it went by.
_DESIGNS = {
    "top": ("picked as the top scores", "of each"),
    "borderline": ("picked among borderline scores to train a classifier", ""),
    "adopted": ("labelled elsewhere, which were not taken for a random sample", ""),
    "by_score": ("labelled elsewhere after being chosen by score", "and"),
    "carried": (
        "drawn at random for an earlier review, and weighted by the inverse of their chances there",
        "",
    ),
    "checklists": ("drawn at random for an earlier review, whatever their scores", ""),
    "auto": ("drawn at random, stratified by score", "and"),
}
_FEW_CLIPS = 5
_STEADY_DRAWS = 4000


def estimate_printout(estimate: "Estimate") -> Printout:
    several = len(estimate.fits) > 1
    title = "Call density" + (f" of {next(iter(estimate.fits))}" if estimate.review and not several else "")
    title, notes = title + by_words(estimate.by), cautions(estimate)
    if not all(fit.calibration.checks.converged for fit in estimate.fits.values() if fit.calibration):
        title = f"NOT CONVERGED: {title}"
    notes.append(
        "These figures describe these recordings, not other places or times, so more listening could remove "
        f"all of their doubt. {call('methods')} gives a paragraph to publish."
    )
    if not is_survey(estimate):
        return Printout(title, density_table(estimate), notes)
    guide = f"Of {plural(len(estimate.keys), 'group')}, those in which each species was heard"
    if estimate.question.modelled:
        guide += f", and those in which it was not but has a probability over {SETTLED:g} (unsettled)"
    guide += f". {call('tidy')} has every density; see also {call('presence')} and {call('plot')}."
    return Printout(title, species_table(estimate), [guide, *notes], whole=True)


def is_survey(estimate: "Estimate") -> bool:
    """Whether there are too many species and groups to read a row for each."""
    return (
        len(estimate.fits) > 2
        and len(estimate.keys) > 1
        and len(estimate.fits) * len(estimate.keys) > MOST_ROWS
    )


def species_table(estimate: "Estimate") -> pd.DataFrame:
    """A row for each species, the most widely heard first."""
    study, rows = estimate.whole_study(), []
    for name, fit in estimate.fits.items():
        tally = estimate.tallies[name]
        row: dict[str, object] = {"species": name, "heard in": int((tally.heard > 0).sum())}
        if estimate.question.modelled:
            row["unsettled"] = int(unsettled_in(estimate, name).sum())
        if study is not None:
            low, high = study.fits[name].interval(estimate.level)
            row["density in all"] = figure(study.fits[name].density[0])
            row[f"{percent(estimate.level)} interval"] = f"{figure(low[0])} to {figure(high[0])}"
        top = int(np.nan_to_num(fit.density).argmax())
        where = ", ".join(estimate.keys.iloc[[top]].astype(str).iloc[0])
        row["highest"] = f"{figure(fit.density[top])} ({where})" if fit.density[top] > 0 else ""
        counts = {"clips": tally.reviewed + tally.picked, "yes": tally.heard, "unsure": tally.unsure}
        rows.append(row | {column: int(count.sum()) for column, count in counts.items()})
    return pd.DataFrame(rows).sort_values("heard in", ascending=False, kind="stable")


def density_table(estimate: "Estimate") -> pd.DataFrame:
    tidy, several = estimate.tidy(), len(estimate.fits) > 1
    table = tidy[["species"] * several + list(estimate.by or ["term"])].copy()
    table["density" if estimate.by else "estimate"] = tidy["estimate"].map(figure)
    table[f"{percent(estimate.level)} interval"] = spans(tidy["conf_low"], tidy["conf_high"])
    is_density = (tidy["term"] == "density").to_numpy()

    def add(name: str, values: list[str]) -> None:
        table[name] = ""
        table.loc[is_density, name] = values

    if estimate.review is not None:
        add("windows", [f"{windows:,}" for windows in tidy.loc[is_density, "windows"]])
    for name in ("reviewed", "yes", "unsure"):
        add(name, [str(count) for tally in estimate.tallies.values() for count in getattr(tally, name)])
    tallies = estimate.tallies.values()
    if any(tally.picked.any() for tally in tallies):
        add("other clips", [str(count) for tally in tallies for count in tally.picked])
        add("their yes", [str(count) for tally in tallies for count in tally.picked_yes])
    if estimate.question.modelled:
        present = np.concatenate([probability_of(estimate, name) for name in estimate.fits])
        if (present != 1).any():
            add("P(present)", list(map(chance, present)))
    if tidy["unsure"].any() and not is_slow(estimate):
        moved = estimate.unsure_range()
        add("unsure all no", list(map(figure, moved["if_no"])))
        add("all yes", list(map(figure, moved["if_yes"])))
    return table


def is_slow(estimate: "Estimate") -> bool:
    """Whether the two more fits of `unsure_range` are too long to be made unasked."""
    return is_survey(estimate) or estimate.question.method == "community"


def review_sentences(review: Review | None, tallies: Mapping[str, Tally], modelled: bool) -> list[str]:
    """How every methods paragraph begins: what was searched, drawn and answered."""
    yes, no, unsure, picked, picked_yes = (
        int(sum(getattr(tally, name).sum() for tally in tallies.values()))
        for name in ("yes", "no", "unsure", "picked", "picked_yes")
    )
    length = f"{review.window:g} s " if review is not None and np.isfinite(review.window) else ""
    sentences = [f"Call density is the share of analysed {length}windows that hold some part of a call."]
    if review is not None:
        sentences += [_searched(review, list(tallies)), *review.origin.notes]
        sentences.append(_drawing(review, list(tallies)))
        sentences += [round.note for round in review.rounds if round.note]
    fate = "" if not unsure else ", which could be either" if modelled else ", which were left out"
    sentences.append(f"The answers were {yes:,} yes, {no:,} no and {unsure:,} unsure{fate}.")
    if picked:
        sentences.append(
            f"Of {plural(picked, 'further clip')} not drawn at random, {picked_yes:,} held a call."
        )
    return sentences + listeners_sentences(review, list(tallies), modelled)


def waiting_caution(tallies: Mapping[str, Tally]) -> list[str]:
    waiting = sum(tally.waiting for tally in tallies.values())
    return [f"{plural(waiting, 'clip')} not yet heard: left out, not counted as no."] * bool(waiting)


def methods_paragraph(estimate: "Estimate") -> str:
    question, review, curve = estimate.question, estimate.review, estimate.question.modelled
    sentences = review_sentences(review, estimate.tallies, curve)
    draws = len(next(iter(estimate.fits.values())).draws)
    point = "posterior medians" if curve else "computed from the bins' posterior means"
    model = _METHODS[question.method].format(prior=question.prior)
    model = "the default model of its day" if curve and question.priors is None else model
    sentences += [
        f"Densities come from {model} (calldensity {estimate.version}, method {question.method!r}).",
        f"Estimates are {point}, with equal-tailed {percent(estimate.level)} intervals from {draws:,} draws "
        f"(seed {estimate.seed}).",
    ]
    if question.priors is not None:
        r_hat = max(estimate.calibration(name, "").checks.r_hat for name in estimate.fits)
        sentences.append(
            f"The priors were normal in log-odds, {question.priors.source}. Heard windows counted as their "
            f"answers said. The draws were independent, by expectation propagation, with an R-hat of at most "
            f"{r_hat:.3f}."
        )
    if curve:
        surroundings = review.surroundings if review and question.method == "community" else None
        if surroundings and surroundings.lessons is not None:
            sentences.append("The model also used each window's rank by further features.")
        sentences += [note for note in next(iter(estimate.fits.values())).notes if note.startswith(HELPED)]
        sentences.append(
            "An interval that starts at zero also covers the density that the species has if it is present."
        )
    over = " and ".join(question.average_over)
    weighting = f"with each {over} weighted equally" if over else "weighted by recording effort"
    return " ".join([*sentences, f"They describe these recordings, {weighting}, not other places or times."])


def _searched(review: Review, species: list[str]) -> str:
    censuses = [review.censuses[name] for name in species]
    windows = max(int(census.windows.sum()) for census in censuses)
    named = f" ({review.origin.classifier})" if review.origin.classifier else ""
    text = f"The classifier{named} scored {plural(windows, 'window')}"
    if np.isfinite(hours := windows * review.step / 3600):
        text += f" ({amount(hours)} hours)"
    text += f" in {plural(review.blocks['file'].nunique(), 'recording')}"
    if "site" in review.blocks and (sites := review.blocks["site"].nunique()):
        text += f" at {plural(sites, 'site')}"
    if "time" in review.blocks and review.blocks["time"].notna().any():
        text += f" from {review.blocks['time'].min():%Y-%m-%d} to {review.blocks['time'].max():%Y-%m-%d}"
    if not any(census.unlisted.any() for census in censuses):
        return text + "."
    lowest = min((census.lowest for census in censuses if np.isfinite(census.lowest)), default=None)
    text += "." if lowest is None else f", and listed scores down to {lowest:.3g}."
    return text + " Windows that it did not list were counted and sampled as a stratum of their own."


def _drawing(review: Review, species: list[str]) -> str:
    clips = review.drawn[review.drawn["species"].isin(species)]
    budgeted = [number for number, round in enumerate(review.rounds, 1) if round.design == "budget"]
    rounds = []
    for number, round in enumerate(review.rounds, 1):
        if budgeted[:1] == [number]:
            rounds.append(_on_budget(review, clips[clips["round"].isin(budgeted)], budgeted))
        elif number not in budgeted and (count := int((clips["round"] == number).sum())):
            rounds.append(f"{plural(count, 'clip')} {_design(review, round, species[0])}")
    whose = f" of {len(species)} species" if len(species) > 1 else ""
    return f"The review{whose} held {', then '.join(rounds)}."


def _on_budget(review: Review, clips: pd.DataFrame, rounds: list[int]) -> str:
    by = " and ".join(dict.fromkeys(name for number in rounds for name in review.rounds[number - 1].by))
    windows, random = (
        len(rows.drop_duplicates(["file", "start"])) for rows in (clips, clips[clips["random"]])
    )
    return (
        f"{plural(len(clips), 'question')} on {plural(windows, 'window')} in {plural(len(rounds), 'round')}: "
        f"{random:,} of these windows were drawn at random and asked about every species, and the others "
        "were chosen, by their scores and the earlier answers alone, to confirm and then measure each species"
        + (f" in each {by}" if by else "")
    )


def _design(review: Review, round: Round, species: str) -> str:
    by = " and ".join(round.by)
    if round.design in _DESIGNS:
        text, before = _DESIGNS[round.design]
        return text + f" {before} {by}" * bool(before and by)
    bins = max(len(edges) for edges in review.censuses[species].own_edges) + 1
    kind = "logarithmic" if round.design == "log" else "equal-sized"
    return f"drawn at random from {plural(bins, f'{kind} score bin')}{f' in each {by}' if by else ''}"


def _unlisted_unheard(review: Review, species: str) -> bool:
    clips = review.clips_of(species)
    heard = (clips["score"].isna() & (clips["label"] != "")).any()
    return not heard and bool(review.censuses[species].unlisted.any())


def _seed_caution(estimate: "Estimate", advice: bool) -> list[str]:
    question, review = estimate.question, estimate.review
    if review is None or not question.modelled or len(estimate.fits) * len(estimate.keys) <= MOST_ROWS:
        return []
    draws = len(next(iter(estimate.fits.values())).draws)
    if 2 * draws >= _STEADY_DRAWS:
        return []
    note = "Among so many groups, some bounds move by over a tenth with the seed."
    if advice and (advised := min(_STEADY_DRAWS, question.most_draws(review))) > draws:
        note += (
            f" For figures to publish, estimate once more with more draws, such as {option(draws=advised)}."
        )
    return [note]


def cautions(estimate: "Estimate", *, advice: bool = True) -> list[str]:
    """Without `advice`, they are for a reader who has the figures and not the program."""
    question, several = estimate.question, len(estimate.fits) > 1
    concerns: dict[str, list[str]] = {}
    for species, fit in estimate.fits.items():
        heard, own = int(estimate.tallies[species].heard.sum()), list(fit.notes)
        if not heard and not question.modelled:
            own.append(
                "No call was heard, so these figures are the prior's. This method can never reach zero."
            )
        elif not heard:
            bounds = (
                f": report both bounds of {call('presence')}, the model's and that of the random clips alone"
            )
            own.append(f"No call was heard{bounds * advice}.")
        elif heard <= _FEW_CLIPS:
            few = f"{_FEW_CLIPS} clips or fewer" if several else plural(heard, "clip")
            own.append(f"Presence rests on {few} answered yes." + " Listen to them again." * advice)
        if question.method == "curve" and estimate.review and _unlisted_unheard(estimate.review, species):
            own.append(
                "Nobody has heard a window under the cut-off, so the calls there are a guess, and the "
                "interval is wide." + f" Hear some, with {call('draw_more', 'review', n=100)}." * advice
            )
        for note in (note for note in own if not note.startswith(HELPED)):
            concerns.setdefault(note, []).append(species)
    notes = waiting_caution(estimate.tallies) + [
        f"{', '.join(names)}: {note}" if len(names) < len(estimate.fits) else note
        for note, names in concerns.items()
    ]
    notes += listeners_caution(estimate, advice)
    if question.method != "community" and estimate.review and estimate.review.on_budget:
        notes.append(estimate.review.why_few_random(advice).strip())
    if advice and is_slow(estimate) and any(tally.unsure.any() for tally in estimate.tallies.values()):
        notes.append(f"{call('unsure_range')} gives the densities if every unsure clip were no, or yes.")
    notes += _seed_caution(estimate, advice)
    if not question.modelled and question.method != "beta" and (question.by or question.average_over):
        notes.append(
            "These intervals carry the review's uncertainty only. They are blind to shifts between groups "
            f"(see {call('shift')}), and often miss. The default method allows for shifts."
        )
    return notes


# The range of miss rates in two public data sets with several listeners, and a false-yes rate to illustrate.
_TYPICAL_MISS, _SOME_FALSE_YES = (0.08, 0.25), 0.01


def listeners_table(review: Review | None, level: float) -> pd.DataFrame:
    hearing = review and hearing_of(review)
    if not hearing:
        raise ValueError(
            f"Error rates need {LEAST_SHARED} clips that two listeners answered yes or no. "
            f"See {call('sheet', second=...)}."
        )
    errors, tail, rows = hearing.errors, (1 - level) / 2, []
    for number in np.unique(errors.listener):
        own = errors.listener == number
        row = {"listener": hearing.names[number], "answers": errors.answers[own].sum()}
        row["shared"] = hearing.shared[number]
        for name, draws in zip(("miss", "false_yes"), errors.mean_rates(own), strict=True):
            ends = np.quantile(draws, [0.5, tail, 1 - tail])
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))
        rows.append(row)
    return pd.DataFrame(rows).assign(conf_level=level)


def listeners_sentences(review: Review | None, species: list[str], modelled: bool) -> list[str]:
    """For the methods paragraph, which names nobody. Only the model allows for their errors."""
    own = set(review.drawn["clip"][review.drawn["species"].isin(species)]) if review else set()
    shared, agreed = agreement(a for a in (review.answers if review else ()) if a.clip in own)
    text = f"Listeners agreed on {agreed} of {plural(shared, 'clip')} heard by more than one"
    if not (modelled and review and hearing_of(review)):
        majority = [f"{text}; a clip counted as most of them said, and a tie as unsure."] * bool(shared)
        return [
            *majority,
            "Yes and no were taken as right, so the densities are those that the listeners hear.",
        ]
    table = listeners_table(review, 0.9)
    miss, false_yes = (
        " to ".join(dict.fromkeys(f"{100 * rate:.2g}%" for rate in table[name].agg(["min", "max"])))
        for name in ("miss", "false_yes")
    )
    return [
        f"{text}.",
        f"By a latent class model (Hui and Walter 1980), they missed {miss} of the calls and accepted "
        f"{false_yes} of the other windows. Each answer was weighed by its listener's rates, whose "
        "uncertainty is in the intervals; an error that all listeners make is not.",
    ]


def listeners_caution(estimate: "Estimate", advice: bool) -> list[str]:
    """How far uncorrected densities would move at typical error rates."""
    corrected = estimate.question.modelled and estimate.review and hearing_of(estimate.review)
    if corrected or not any(tally.heard.any() for tally in estimate.tallies.values()):
        return []
    densities = np.concatenate([fit.density for fit in estimate.fits.values()])
    (few, many), false_yes = _TYPICAL_MISS, _SOME_FALSE_YES
    higher = f"densities are {1 / (1 - few):.2f} to {1 / (1 - many):.2f} times these"
    lower = f"they are lower by up to {false_yes:g}"
    if len(densities) == 1:
        higher = "density is " + " to ".join(figure(min(densities[0] / (1 - m), 1)) for m in _TYPICAL_MISS)
        lower = f"it is {figure(max(densities[0] - false_yes, 0) / (1 - false_yes))}"
    lower = f"if instead {false_yes:.0%} of other windows are accepted, {lower}"
    # A listener who finds so few calls cannot be accepting that many other windows.
    if not densities.any() or densities[densities > 0].min() < 2 * false_yes:
        lower = "accepting other sounds errs the other way"
    method = "" if estimate.question.modelled else ", for the default method"
    return [
        f"Listeners in public data missed {few:.0%} to {many:.0%} of calls. At those rates the true "
        f"{higher}; {lower}."
        + f" A second listener measures both{method}: see {call('sheet', second=...)}."
        * advice
    ]
