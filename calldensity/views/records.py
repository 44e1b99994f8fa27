"""Verified records under Darwin Core's terms: as a table, as GeoJSON, or as an archive with their effort."""

import io
import json
import uuid
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, get_args

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.arrays import Ints
from calldensity.choices import Names
from calldensity.display import plural, some_of
from calldensity.files import check_path, write_durably
from calldensity.review.folder import protect_answers
from calldensity.review.labels import ADOPTED, Answer, Label, latest
from calldensity.review.options import scores_of, species_in
from calldensity.review.review import Review
from calldensity.scores import folded
from calldensity.scores.covariates import load_table
from calldensity.scores.groups import UNSURE_HOURS, unsure_hours
from calldensity.tables import Headings, write_table
from calldensity.views.pages import as_ranges, render
from calldensity.views.places import (
    Coordinates,
    coordinates_of,
    disclosed,
    how_to_add_coordinates,
    voucher,
    write_geojson,
)

Scientific: TypeAlias = Mapping[str, str] | pd.DataFrame | str | PathLike[str] | None
_SUFFIXES = (".zip", ".geojson", ".csv", ".tsv", ".xlsx", ".parquet")
_PROTOCOL = "Passive acoustic recording; classifier scores; clips verified by listening"
_NAMESPACE = uuid.UUID("5b0f5c0e-6f0a-4c59-9a53-3c1d7e0b8a11")  # of our ids, which must never change


def records(
    review: Review,
    out: str | PathLike[str] | None = None,
    *,
    coordinates: Coordinates = None,
    listeners: bool = False,
    scientific: Scientific = None,
    species: Names = None,
) -> pd.DataFrame:
    """The calls that listeners confirmed, with their names, places and times, for an archive or a GIS.

    Parameters
    ----------
    review
        A review with answers. A clip is a record if most of its listeners who were sure said yes.
    out
        A file to write: .zip for a Darwin Core archive with the sampling events, .geojson, or a table.
    coordinates
        The degrees to round them to, such as 0.1; "exact"; or "withheld". With `out` you must choose.
    listeners
        Include the listeners' names and notes.
    scientific
        Scientific names, where the scores had none: a dictionary, or a table of `species` and `scientific`.
        "same" if the species go by those already.
    species
        Only some of the review's species.

    Returns
    -------
    DataFrame
        A row for each verified call, in order of site and time, under Darwin Core's headings.
    """
    chosen = species_in(review, species)
    path = None if out is None else check_path(Path(out).expanduser(), *_SUFFIXES)
    if path is not None:
        protect_answers(path)
    review = with_details(review)
    coordinates = "exact" if coordinates is None and out is None else coordinates
    timed = hours_known(review) or (out is None and review.blocks.attrs[UNSURE_HOURS] != "dates")
    names, clips = _scientific_names(review, scientific), hearings(review, chosen, timed)
    events, positions, event_of = _events(review, clips, timed)
    places, calls = disclosed(positions, coordinates), clips[clips["label"] == "yes"]
    calls = calls.assign(event=event_of[calls["block"]]).join(events[["eventID", "locationID"]], on="event")
    calls = calls.sort_values("locationID", kind="stable", ignore_index=True)
    table = _occurrences(calls, review.origin.classifier, names, coordinates, listeners)
    table = table.join(places.take(calls["event"].tolist()).reset_index(drop=True))

    suffix, lacking = path and path.suffix.lower(), {}
    if unnamed := sorted(set(calls["species"]) - set(names)):
        lacking[".zip"] = (
            f"There is no scientific name for {some_of(unnamed)}. Give {option('scientific')} a table of "
            f"species and scientific; or {option(scientific='same')}, if these are the scientific names."
        )
    elif (events["eventDate"] == "").any():
        lacking[".zip"] = f"Some recordings have no date. Read the scores with {option('timezone')}."
    if coordinates != "withheld" and positions.isna().any(axis=None):
        lacking[".geojson"] = f"Some sites have no coordinates. {how_to_add_coordinates()}"
    if suffix in lacking:
        raise ValueError(lacking[suffix])
    for message in lacking.values():
        warnings.warn(message, stacklevel=2)
    if path and suffix == ".zip":
        _write_archive(path, events.join(places), table, {name: names.get(name) for name in chosen})
    elif path:
        (write_geojson if suffix == ".geojson" else write_table)(table, path)
    return table


def with_details(review: Review) -> Review:
    """Older formats kept no scientific names, coordinates or clips' times. The scores may still give them."""
    untimed = "time" in review.blocks and (review.times is None or review.times.hasnans)
    if untimed or review.origin.scientific is None:
        with suppress(ValueError):
            scores = scores_of(review)
            places = scores.blocks.filter(
                [name for name in ("latitude", "longitude") if name not in review.blocks]
            )
            origin = replace(review.origin, scientific=scores.scientific)
            return replace(review, scores=scores, origin=origin, blocks=review.blocks.join(places))
    return review


def hours_known(review: Review) -> bool:
    """Warns if they are not. A time that may be hours out must not be signed or archived."""
    again = f"Till then, files get dates alone. {call('adopt_labels')} takes the answers to new scores."
    if question := unsure_hours(review.blocks, again):
        warnings.warn(" ".join(question.lines()), stacklevel=3)
    return question is None


def hearings(review: Review, species: list[str], timed: bool) -> pd.DataFrame:
    """The answered clips in order of time, with their `label`, `time`, and the answers that were `said`."""
    clips = review.drawn.assign(label=review.drawn["clip"].map(review.labels)).dropna(subset="label")
    clips, standing = clips[clips["species"].isin(species)], latest(review.answers)
    # Without its own time, a clip has its block's date.
    days = _wall(review).take(clips["block"].tolist()).dt.strftime("%Y-%m-%d")
    times = clips["clip"].map({} if review.times is None or not timed else review.times.dropna().to_dict())
    said = [list(standing[clip].values()) for clip in clips["clip"]]
    counts = [Counter(answer.label for answer in answers) for answers in said]
    return clips.assign(
        time=[day if pd.isna(t) else t.isoformat("T", "seconds") for t, day in zip(times, days, strict=True)],
        said=pd.Series(said, clips.index, object),
        disputed=np.array(["yes" in count and len(count) > 1 for count in counts], bool),
        answers=[", ".join(f"{c[word]} {word}" for word in get_args(Label) if c[word]) for c in counts],
    ).sort_values(["time", "file", "start", "species"], ignore_index=True)


def _wall(review: Review) -> "pd.Series[pd.Timestamp]":
    if "time" in review.blocks:
        return pd.Series(review.blocks["time"].dt.tz_localize(None))
    return pd.Series(pd.NaT, review.blocks.index)


def _scientific_names(review: Review, given: Scientific) -> dict[str, str]:
    if isinstance(given, str) and given == "same":
        given = {name: name for name in review.species}
    elif given is not None and not isinstance(given, Mapping):
        table = load_table(given, Headings(["species", "scientific"], needed=["species"])).table
        latin = table.filter(regex="(?i)scientific|latin")
        common = table.drop(columns=latin.columns).filter(regex="(?i)species|common|vernacular|english")
        if latin.empty or common.empty:
            raise ValueError("The table of scientific names needs the columns species and scientific.")
        given = {
            name: row[0] for row, own in zip(latin.to_numpy(), common.to_numpy(), strict=True) for name in own
        }
    named = {folded(str(name)): one.strip() for name, one in (given or {}).items() if isinstance(one, str)}
    known = {
        name: named.get(folded(name)) or (review.origin.scientific or {}).get(name) for name in review.species
    }
    return {name: one for name, one in known.items() if one}


def _id(*parts: Any) -> str:
    return f"urn:uuid:{uuid.uuid5(_NAMESPACE, json.dumps(list(map(str, parts))))}"


def _events(review: Review, clips: pd.DataFrame, timed: bool) -> tuple[pd.DataFrame, pd.DataFrame, Ints]:
    """A sampling event for each day at each site and position; those positions; and each block's event."""
    wall, place = _wall(review), coordinates_of(review)
    grouped = place.assign(
        site=review.blocks["site"].astype(str) if "site" in review.blocks else "",
        day=wall.dt.normalize(),
        time=wall,
        hour=wall.dt.hour,
        file=review.blocks["file"].astype(str),
        windows=np.max([census.windows for census in review.censuses.values()], axis=0),
    ).groupby(["site", "day", *place.columns], dropna=False)
    days = grouped.agg({"windows": "sum", "file": "unique", "hour": "unique", "time": "min"}).reset_index()
    event_of, split = np.asarray(grouped.ngroup(), np.int64), clips["disputed"] & (clips["label"] != "yes")
    heard, lost = (np.bincount(event_of[own["block"]], minlength=len(days)) for own in (clips, clips[split]))
    rows = [
        {
            # A recording's name keeps apart the events of two projects that both have a site 1.
            "eventID": _id(day["site"], day["time"], voucher(min(day["file"]), 0)),
            "locationID": day["site"],
            "eventDate": as_ranges([day["day"]]),
            "samplingProtocol": _PROTOCOL,
            "sampleSizeValue": round(day["windows"] * review.step / 60, 3),
            "sampleSizeUnit": "minute",
            "samplingEffort": f"{plural(day['windows'], 'window')} of {review.window:g} s in "
            f"{plural(len(day['file']), 'recording')}"
            + f", within {as_ranges(day['hour'], hours=True)} local time" * timed
            + f"; {plural(clips, 'clip')} answered",
            "eventRemarks": f"Listeners disagreed on {plural(more, 'clip')}, left out." if more else "",
        }
        for day, clips, more in zip(days.to_dict("records"), heard, lost, strict=True)
    ]
    return pd.DataFrame(rows), days[place.columns], event_of


def _occurrences(
    calls: pd.DataFrame, classifier: str, names: Mapping[str, str], coordinates: Coordinates, listeners: bool
) -> pd.DataFrame:
    """`calls` have their events' id and site."""

    def each(cell: Callable[[dict[Any, Any]], str]) -> "pd.Series[str]":
        return pd.Series(map(cell, rows), calls.index, str)

    def own(row: dict[Any, Any]) -> list[Answer]:
        return [answer for answer in row["said"] if not answer.listener.startswith(ADOPTED)]

    rows = calls.to_dict("records")
    details = calls[["score", "start", "end"]].assign(classifier=classifier).to_json(orient="records")
    columns = {
        "occurrenceID": each(lambda row: _id(row["eventID"], row["clip"])),
        "eventID": calls["eventID"],
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present",
        "kingdom": "Animalia",
        "scientificName": calls["species"].map(names),
        "vernacularName": calls["species"],
        "locationID": calls["locationID"],
        "eventDate": calls["time"],
        "recordNumber": calls["clip"],
        "associatedMedia": each(lambda row: voucher(row["file"], row["start"], coordinates)),
        "identificationVerificationStatus": np.where(
            calls["disputed"], "verified; listeners disagreed", "verified"
        ),
        "identificationRemarks": each(
            lambda row: f"Scored by {classifier or 'a classifier'}. Answers: {row['answers']}."
        ),
        "dynamicProperties": list(map(json.dumps, json.loads(details))),
    }
    if listeners:
        columns |= {
            "identifiedBy": each(
                lambda row: " | ".join(a.listener for a in own(row) if a.label == "yes" and a.listener)
            ),
            "occurrenceRemarks": each(lambda row: " | ".join(a.note for a in own(row) if a.note)),
        }
    return pd.DataFrame(columns, calls.index)


def _write_archive(
    path: Path, events: pd.DataFrame, calls: pd.DataFrame, sought: Mapping[str, str | None]
) -> None:
    stream, tables = io.BytesIO(), {"Event": events, "Occurrence": calls}
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, table in tables.items():
            # Readers of archives take a line for a row.
            write_table(table.replace("[\x01-\x1f\x85\u2028\u2029]+", " ", regex=True), text := io.StringIO())
            archive.writestr(f"{name.lower()}.csv", text.getvalue())
        archive.writestr("meta.xml", render("meta.xml", tables=tables))
        about = {"id": _id(*events["eventID"]), "today": date.today(), "protocol": _PROTOCOL}
        archive.writestr("eml.xml", render("eml.xml", events=events, sought=sought, **about))
    write_durably(path, stream.getvalue())
