"""The statement: one species at one site, with its vouchers, on a page to print and sign."""

import warnings
from collections import Counter
from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.audio.decode import cut_excerpt
from calldensity.display import amount, chance, figure, percent, plural, some_of
from calldensity.estimates.result import Estimate
from calldensity.estimates.wording import cautions
from calldensity.review.labels import ADOPTED
from calldensity.review.origin import locate_recordings
from calldensity.review.review import Review
from calldensity.views.listening.sounds import Tuning, rendered
from calldensity.views.pages import as_ranges, render
from calldensity.views.places import Coordinates, disclosed, names_without_degrees, placed, voucher
from calldensity.views.records import hearings, hours_known, with_details

_MOST_VOUCHERS, _MOST_DOUBTED, _CONTEXT_S = 4, 2, 1.0


def only(estimate: Estimate, species: list[str]) -> Estimate:
    fits, tallies = ({name: each[name] for name in species} for each in (estimate.fits, estimate.tallies))
    return replace(estimate, fits=fits, tallies=tallies, whole=estimate)  # type: ignore[arg-type]


def statement(
    estimate: Estimate,
    site: object,
    audio: str | PathLike[str] | None,
    coordinates: Coordinates,
    sensitivity: bool,
) -> bytes:
    name, *others = estimate.fits
    if others:
        raise ValueError(f"A statement is for one species. Choose it, as in {option(species=name)}.")
    presence = estimate.presence()
    review = with_details(estimate.its_review)
    column = "site" if "site" in review.blocks else next(iter(estimate.by), None)
    sites = review.blocks[column].astype(str) if column else pd.Series(str(site), review.blocks.index)
    if not (here := (sites == str(site)).to_numpy()).any():
        raise ValueError(f"There is no site {str(site)!r}, only {some_of(sorted(set(sites)))}.")
    group = review.groups(estimate.by).codes[here][0]
    if not np.array_equal(here, review.groups(estimate.by).codes == group):
        raise ValueError(
            f"A statement needs one estimate for each site: {call('estimate', 'review', by=column)}."
        )
    row = {**estimate.tidy().iloc[group], **presence.iloc[group]}
    timed = hours_known(review)
    clips, blocks = hearings(review, [name], timed), review.blocks[here]
    clips = clips[here[clips["block"]]]
    calls = clips[clips["label"] == "yes"]
    doubted = clips[clips["disputed"] | (clips["label"] == "unsure")]
    # The best, the first and the last, and then the next best.
    best = calls.sort_values("score", ascending=False, kind="stable").index
    shown = pd.Index([*best[:1], *calls.index[:1], *calls.index[-1:], *best]).unique()[:_MOST_VOUCHERS]
    shown = [*sorted(shown), *doubted.index.difference(shown)[:_MOST_DOUBTED]]

    times = blocks["time"].dropna() if "time" in blocks else pd.Series()
    drawn = review.drawn.take(review.rows_of(name))
    place = (
        coordinates not in (None, "withheld")
        and disclosed(placed(review, estimate.by).iloc[[group]], coordinates).iloc[0].to_dict()
    )
    return render(
        "statement.html",
        title=f"{name} at {site}",
        species=name,
        scientific=(review.origin.scientific or {}).get(name),
        site=site,
        place=place,
        date=date.today(),
        row=row,
        level=percent(estimate.level),
        share=lambda value: f"{figure(100 * value)}%",
        chance=chance,
        plural=plural,
        amount=amount,
        calls=[time[:10] for time in calls["time"].dropna()],
        window=f"{review.window:g} s " * bool(np.isfinite(review.window)),
        days=as_ranges(times.dt.tz_localize(None).dt.normalize()) if len(times) else "",
        hours=f"{as_ranges(times.dt.hour, hours=True)} ({times.dt.tz})" if len(times) and timed else "",
        recordings=blocks["file"].nunique(),
        classifier=review.origin.classifier,
        answers=Counter(clips["label"]),
        random=int(clips["random"].sum()),
        waiting=int(here[drawn["block"]].sum()) - len(clips),
        doubted=len(doubted),
        vouchers=_vouchers(review, clips.loc[shown], audio, coordinates),
        listeners=Counter(_who(answer.listener) for said in clips["said"] for answer in said),
        priors=estimate.sensitivity().query("term == 'density'")[group :: len(estimate.keys)]
        if sensitivity
        else None,
        inside=estimate.fit_check()["inside"],
        cautions=cautions(estimate, advice=False),
        methods=estimate.methods() if coordinates == "exact" else names_without_degrees(estimate.methods()),
    )


def _who(listener: str) -> str:
    return "Labels from another tool" if listener.startswith(ADOPTED) else listener or "An unnamed listener"


def _vouchers(
    review: Review, clips: pd.DataFrame, audio: str | PathLike[str] | None, coordinates: Coordinates
) -> list[dict[Any, Any]]:
    recordings: dict[str, Path] = locate_recordings(review, audio) if len(clips) else {}
    vouchers, problems = clips.to_dict("records"), []
    for clip in vouchers:
        clip["where"] = voucher(clip["file"], clip["start"], coordinates)
        clip["said"] = [f"{_who(answer.listener)}: {answer.label}" for answer in clip["said"]]
        try:
            if clip["file"] not in recordings:
                raise FileNotFoundError(
                    f"{clip['file']} was not found. Give its folder with {option('audio')}."
                )
            path, channel = recordings[clip["file"]], review.origin.channel()
            excerpt = cut_excerpt(path, clip["start"], clip["end"], context=_CONTEXT_S, channel=channel)
        except (ValueError, OSError) as error:
            problems.append(error)
            continue
        # A bat's call lies above the usual band, and is slowed until it can be heard.
        tuning = Tuning(high=excerpt.rate / 2, speed=0.1) if excerpt.rate > 96_000 else Tuning()
        clip |= rendered(excerpt, tuning) | {"speed": tuning.speed}
    if problems:
        warnings.warn(
            f"The sound is missing from {plural(len(problems), 'voucher')}. {problems[0]}", stacklevel=4
        )
    return vouchers
