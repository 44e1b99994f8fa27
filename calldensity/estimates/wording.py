"""What an estimate says of itself: its printout and its methods paragraph."""

from importlib.metadata import version

import numpy as np

from calldensity.estimates.display import Printout, figure, percent, plural, spans
from calldensity.estimates.result import Estimate
from calldensity.review.labels import agreement
from calldensity.review.review import Review, Round

_PAPER = "Navine et al. (2024)"
_BINS = "a Beta({prior:g}, {prior:g}) prior on each score bin's call rate"
_METHODS = {
    "curve": "a Bayesian curve from score rank to the chance of a call, which lets each score range and "
    "group depart from it and the species be absent; heard windows counted as they were labelled",
    "beta": f"the method of {_PAPER}, with {_BINS}",
    "bin_rate": f"strategy 1 of {_PAPER}, with {_BINS}, assuming that this rate is the same in all groups",
    "mixture": f"strategy 2 of {_PAPER}, with {_BINS}, "
    "assuming that calls and non-calls score alike in all groups",
    "ensemble": f"strategy 3 of {_PAPER}, the geometric mean of strategies 1 and 2, with {_BINS}",
}
_FEW_CLIPS = 5


def estimate_printout(estimate: Estimate) -> Printout:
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
    if estimate.question.method == "curve" and (estimate.presence()["heard"] == 0).any():
        add("P(present)", [f"{p:.2f}" for p in estimate.presence()["probability"]])
    if tidy["unsure"].any():
        moved = estimate.unsure_range()
        add("unsure all no", list(map(figure, moved["if_no"])))
        add("all yes", list(map(figure, moved["if_yes"])))
    title = "Call density" + (f" of {next(iter(estimate.fits))}" if estimate.review and not several else "")
    title += f", by {' and '.join(estimate.by)}" if estimate.by else ""
    return Printout(title, table, [methods_paragraph(estimate), *_cautions(estimate)])


def methods_paragraph(estimate: Estimate) -> str:
    question, review = estimate.question, estimate.review
    yes, no, unsure = (
        int(sum(getattr(tally, name).sum() for tally in estimate.tallies.values()))
        for name in ("yes", "no", "unsure")
    )
    length = f"{review.window:g} s " if review is not None and np.isfinite(review.window) else ""
    sentences = [f"Call density is the share of analysed {length}windows that hold some part of a call."]
    if review is not None:
        sentences.append(_drawing(review, list(estimate.fits)))
    curve = question.method == "curve"
    fate = "" if not unsure else ", which could be either" if curve else ", which were left out"
    sentences.append(f"The answers were {yes:,} yes, {no:,} no and {unsure:,} unsure{fate}.")
    shared, agreed = agreement(() if review is None else review.answers)
    if shared:
        sentences.append(
            f"Listeners agreed on {agreed} of {plural(shared, 'clip')} heard by more than one; "
            "a disagreement counted as unsure."
        )
    draws = len(next(iter(estimate.fits.values())).draws)
    point = "posterior medians" if curve else "computed from the bins' posterior means"
    sentences += [
        f"Densities come from {_METHODS[question.method].format(prior=question.prior)} "
        f"(calldensity {version('calldensity')}, method {question.method!r}).",
        f"Estimates are {point}, with equal-tailed {percent(estimate.level)} intervals from {draws:,} draws.",
    ]
    over = " and ".join(question.average_over)
    weighting = f"with each {over} weighted equally" if over else "weighted by recording effort"
    return " ".join([*sentences, f"They describe these recordings, {weighting}, not other places or times."])


def _drawing(review: Review, species: list[str]) -> str:
    clips = review.drawn[review.drawn["species"].isin(species)]
    rounds = [
        f"{plural(count, 'clip')} {_design(review, round, species[0])}"
        for number, round in enumerate(review.rounds, 1)
        if (count := int((clips["round"] == number).sum()))
    ]
    text = "The review held " + ", then ".join(rounds)
    text += f", over {len(species)} species." if len(species) > 1 else "."
    if any(review.censuses[name].counts[:, [0]].count_nonzero() for name in species):
        text += (
            " Windows that the classifier did not list were counted and sampled as a stratum of their own."
        )
    return text


def _design(review: Review, round: Round, species: str) -> str:
    by = " and ".join(round.by)
    if round.design == "top":
        return f"picked as the top scores{f' of each {by}' if by else ''}, to confirm presence only"
    if round.design == "borderline":
        return (
            "picked among borderline scores to train a classifier, which were not taken for a random sample"
        )
    if round.design == "adopted":
        return "labelled elsewhere, which were not taken for a random sample"
    if round.design == "auto":
        return f"drawn at random, stratified by score{f' and {by}' if by else ''}"
    bins = max(len(edges) for edges in review.censuses[species].own_edges) + 1
    kind = "logarithmic" if round.design == "log" else "equal-sized"
    return f"drawn at random from {plural(bins, f'{kind} score bin')}{f' in each {by}' if by else ''}"


def _cautions(estimate: Estimate) -> list[str]:
    question, notes = estimate.question, []
    for species, fit in estimate.fits.items():
        tally = estimate.tallies[species]
        heard, own = int(tally.yes.sum() + tally.picked_yes.sum()), list(fit.notes)
        if tally.waiting:
            own.append(f"{plural(tally.waiting, 'clip')} not yet heard: left out, not counted as no.")
        if not heard and question.method == "curve":
            own.append(
                "No call was heard: report the upper bound, from presence(). Silence cannot tell absent from "
                "very rare, so P(present) is then mostly the prior's."
            )
        elif not heard:
            own.append(
                "No call was heard, so these figures are the prior's. This method can never reach zero."
            )
        elif heard <= _FEW_CLIPS:
            own.append(f"Presence rests on {plural(heard, 'clip')} answered yes. Listen to them again.")
        notes += [f"{species}: {note}" for note in own] if len(estimate.fits) > 1 else own
    if question.method not in ("curve", "beta") and (question.by or question.average_over):
        notes.append(
            "These intervals carry the review's uncertainty only. They are blind to shifts between groups "
            "(see shift()), and often miss. method='curve' allows for shifts."
        )
    return notes
