"""Verified records, the Darwin Core archive, GeoJSON and the statement."""

import base64
import io
import json
import re
import shutil
import zipfile
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main

OWL, CREEK = 'Owl <b>&"x"', '=creek, "upper" 森 </script>'
PLACES = pd.DataFrame(
    {"site": [CREEK, "ridge"], "latitude": [54.65432, 54.7], "longitude": [-124.43219, -124.5]}
)
FILES = {CREEK: "a/S4_2023050{}_045950_[54.65432-124.43219].wav", "ridge": "b/S4_2023050{}_045950.wav"}
# The terms that we use, as the standard's list spells them (github.com/tdwg/dwc, dist/all_dwc_vertical.csv).
TERMS = """basisOfRecord informationWithheld dataGeneralizations dynamicProperties occurrenceID recordNumber
occurrenceStatus associatedMedia occurrenceRemarks eventID eventDate samplingProtocol sampleSizeValue
sampleSizeUnit samplingEffort eventRemarks locationID decimalLatitude decimalLongitude geodeticDatum
coordinateUncertaintyInMeters coordinatePrecision identifiedBy identificationVerificationStatus
identificationRemarks scientificName kingdom vernacularName"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three days at two sites. The owl is in four windows at the creek, and Bo doubts the last two."""
    root, rows = tmp_path_factory.mktemp("records"), []
    for site, pattern in FILES.items():
        for day in (1, 2, 5):
            (path := root / "audio" / pattern.format(day)).parent.mkdir(parents=True, exist_ok=True)
            calls = np.isin(np.arange(8), {1: [1], 2: [], 5: [4, 5, 6]}[day]) & (site == CREEK)
            tone = np.sin(np.arange(8 * 12_000) * np.pi / 2) * calls.repeat(12_000)
            soundfile.write(path, 0.2 * tone + np.random.default_rng(day).normal(0, 0.01, len(tone)), 4000)
            rows += [(pattern.format(day), 3.0 * k, site, call) for k, call in enumerate(calls)]
    truth = pd.DataFrame(rows, columns=["file", "start", "site", "label"])
    score = np.random.default_rng(0).normal(4 * truth["label"]).round(3)
    table = truth.assign(end=truth["start"] + 3, species=OWL, scientific_name="Strix varia", score=score)
    table.drop(columns="label").to_csv(root / "scores.csv", index=False)
    options = {
        "recordings": root / "audio",
        "timezone": "America/Vancouver",
        "clock": "UTC-7",
        "place": PLACES,
    }
    review = cd.draw_top(cd.draw(cd.read_scores(root / "scores.csv", **options), 20, by="site", rng=0), 5)
    sheet = review.sheet().drop(columns="label").merge(truth).sort_values(["file", "start"])
    review = review.with_labels(sheet.assign(note="nest\nnearby"), listener="Ana Ruiz")
    doubts = sheet[sheet["label"]].tail(2).assign(label=["unsure", "no"])
    review.with_labels(doubts, listener="Bo").save(root / "review")
    (root / "scores.csv").unlink()
    return root / "review"


@pytest.fixture(scope="module")
def review(folder):
    return cd.load_review(folder)


@pytest.fixture(scope="module")
def fit(review):
    return cd.estimate(review, by="site", rng=0)


def test_each_verified_call_has_its_name_place_and_time_without_the_scores(review):
    table = cd.records(review)
    times = ["2023-05-01T04:59:53-07:00", "2023-05-05T05:00:02-07:00", "2023-05-05T05:00:05-07:00"]
    assert table["eventDate"].tolist() == times
    same = ["scientificName", "vernacularName", "locationID", "decimalLatitude", "decimalLongitude"]
    assert table[same].drop_duplicates().to_numpy().tolist() == [
        ["Strix varia", OWL, CREEK, 54.65432, -124.43219]
    ]
    assert table["associatedMedia"][0] == FILES[CREEK].format(1) + " at 3 s"
    assert table["identificationVerificationStatus"].str.contains("disagreed").tolist() == [
        False,
        False,
        True,
    ]
    assert table["identificationRemarks"][2].endswith("Answers: 1 yes, 1 unsure.")
    assert table["occurrenceID"].nunique() == 3
    assert table["occurrenceID"].equals(cd.records(review, coordinates=1)["occurrenceID"])
    named = cd.records(review, listeners=True)
    assert (named["identifiedBy"][2], named["occurrenceRemarks"][2]) == ("Ana Ruiz", "nest nearby")


def test_an_independent_reader_opens_the_archive_with_its_effort(review, tmp_path):
    read = pytest.importorskip("dwca.read")
    table = cd.records(review, path := tmp_path / "records.zip", coordinates=0.1, listeners=True)
    term = "http://rs.tdwg.org/dwc/terms/"
    with read.DwCAReader(str(path)) as archive:
        rows = list(archive)
        calls = [call for row in rows for call in row.extensions]
        assert archive.metadata.findtext(".//commonName") == OWL
        assert not any(archive.orphaned_extension_rows().values())
    assert ({row.rowtype for row in rows}, {call.rowtype for call in calls}) == (
        {term + "Event"},
        {term + "Occurrence"},
    )
    events, calls = (pd.DataFrame([row.data for row in part]) for part in (rows, calls))
    assert {*events, *calls} <= {term + name for name in TERMS.split()}
    assert calls[term + "occurrenceID"].tolist() == table["occurrenceID"].tolist()
    assert set(calls[term + "vernacularName"]) == {OWL}
    assert events[term + "locationID"].tolist() == ["'" + CREEK] * 3 + ["ridge"] * 3
    assert events[term + "eventDate"].str[-2:].tolist() == ["01", "02", "05"] * 2
    assert events[term + "sampleSizeValue"].astype(float).tolist() == [0.4] * 6
    assert "within 04:00 to 06:00" in events[term + "samplingEffort"][0]
    assert events[term + "eventRemarks"].str.contains("disagreed on 1").tolist() == [0, 0, 1, 0, 0, 0]
    assert set(events[term + "decimalLongitude"]) == {"-124.4", "-124.5"}
    assert 6400 < float(events[term + "coordinateUncertaintyInMeters"][0]) < 6500


@pytest.mark.parametrize("name", ["a.zip", "a.csv", "a.geojson"])
def test_nothing_sensitive_leaves_unasked(review, tmp_path, name):
    with pytest.raises(ValueError, match="say how precisely"):
        cd.records(review, path := tmp_path / name)
    assert not path.exists()
    cd.records(review, path, coordinates=0.1 if name == "a.geojson" else "withheld")
    content = path.read_bytes()
    if name == "a.zip":
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    assert b"Strix varia" in content
    assert not re.search(rb"54\.65|124\.43|Ruiz|nest", content)


def test_what_is_missing_is_named_with_its_remedy(spring_fit, study, tmp_path):
    review, path = spring_fit.review, tmp_path / "a.zip"
    with pytest.raises(ValueError, match="no scientific name for Brown Creeper"):
        cd.records(review, path)
    pd.DataFrame({"Common Name": [n.upper() for n in review.species], "Latin name": "Avis rara"}).to_csv(
        names := tmp_path / "names.csv", sep=";"
    )
    with pytest.warns(UserWarning, match="Add a table of site, latitude and longitude"):
        table = cd.records(review, path, scientific=names)
    assert table["scientificName"].tolist() == ["Avis rara"] * spring_fit.presence()["heard"].sum()
    with pytest.raises(ValueError, match="no coordinates"):
        cd.records(review, tmp_path / "a.geojson", scientific="same")
    with pytest.raises(ValueError, match="no date"):
        cd.records(study.review(20), path, scientific="same", coordinates="withheld")
    with pytest.raises(ValueError, match="degrees to round to"):
        cd.records(review, coordinates="rough")


def test_no_yes_gives_an_archive_of_effort_alone(review, tmp_path):
    silent = review.with_labels(review.clips().assign(label="no"), listener="Ana Ruiz", replace=True)
    assert cd.records(silent, tmp_path / "a.zip", coordinates="exact").empty
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert len(pd.read_csv(archive.open("event.csv"))) == 6


def test_a_time_whose_clock_is_in_doubt_is_not_archived(tmp_path):
    table = pd.DataFrame(
        {"file": "a/20230501_200000.WAV", "start": [0, 3], "end": [3, 6], "score": [0.2, 0.9]}
    )
    review = cd.draw(cd.read_scores(table, timezone="UTC-7"), 2, rng=0)
    review = review.with_labels(review.sheet().assign(label="yes"))
    with pytest.warns(UserWarning, match="do not show their clock"):
        found = cd.records(review, tmp_path / "a.csv", scientific="same", coordinates="withheld")
    assert found["eventDate"].tolist() == ["2023-05-01"] * 2


def test_a_released_review_gives_records_too(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "review/stored", tmp_path / "stored")
    review = cd.load_review(stored / "owl")
    table = cd.records(review, scientific="same", coordinates="withheld")
    assert len(table) == list(review.labels.values()).count("yes") > 0


def test_geojson_has_each_sites_estimate(fit, tmp_path):
    with pytest.raises(ValueError, match="say how precisely"):
        cd.report(fit, tmp_path / "a.geojson")
    creek, ridge = json.loads(cd.report(fit, tmp_path / "a.geojson", coordinates=0.01).read_bytes())[
        "features"
    ]
    assert creek["geometry"] == {"type": "Point", "coordinates": [-124.43, 54.65]}
    assert (creek["properties"]["site"], ridge["properties"]["status"]) == (CREEK, "not heard")
    assert creek["properties"]["conf_high"] == pytest.approx(fit.tidy()["conf_high"][0])
    assert "54.654" not in json.dumps(creek)


def text_of(path):
    return " ".join(
        unescape(re.sub("<style.*</style>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.S)).split()
    )


def test_a_statement_holds_its_vouchers(fit, tmp_path):
    path = cd.report(fit, tmp_path / "a.html", site=CREEK)
    html, text = path.read_text("utf-8"), text_of(path)
    for fact in (
        f"{OWL} was heard at {CREEK}",
        "in 3 clips, on 2 days: 2023-05-01 at the earliest and 2023-05-05 at the latest",
        "2023-05-01 to 2023-05-02, 2023-05-05",
        "04:00 to 06:00 (America/Vancouver)",
        "Bo (2 clips)",
        "Not confirmed, as listeners disagreed",
    ):
        assert fact in text
    assert not re.search(r"</script|<b>&|54\.65|nest\b", re.sub('base64,[^"]*', "", html))
    sounds = [soundfile.read(io.BytesIO(base64.b64decode(x))) for x in re.findall('wav;base64,([^"]*)', html)]
    assert len(sounds) == html.count("image/png") == 4
    assert all(
        abs(np.fft.rfft(sound)).argmax() * rate / len(sound) == pytest.approx(1000) for sound, rate in sounds
    )
    assert "Latitude 54.7," in text_of(cd.report(fit, path, site=CREEK, coordinates=0.1))


def test_a_statement_of_silence_gives_the_bounds(fit, spring_fit, tmp_path):
    text, row = text_of(cd.report(fit, tmp_path / "a.html", site="ridge")), fit.presence().iloc[1]
    assert f"No call of {OWL} was confirmed at ridge" in text
    for bound in ("random_bound", "detectable"):
        assert f"{100 * row[bound]:.3g}%" in text
    with pytest.raises(ValueError, match="no site 'bog'"):
        cd.report(fit, tmp_path / "a.html", site="bog")
    with pytest.raises(ValueError, match="for one species"):
        cd.report(spring_fit, tmp_path / "a.html", site="site00")
    with pytest.raises(ValueError, match="one estimate for each site"):
        cd.report(cd.estimate(fit.review, rng=0), tmp_path / "a.html", site="ridge")
    heard = spring_fit.presence().query("heard > 0").iloc[0]
    with pytest.warns(UserWarning, match="Give its folder with audio="):
        cd.report(spring_fit, tmp_path / "a.html", species=heard["species"], site=heard["site"])


def test_a_recording_that_was_left_out_does_not_give_its_place_away(field, tmp_path):
    (field.audio / "north/REC [54.65432-124.43219].wav").write_bytes(b"no audio")
    review = cd.draw(cd.read_scores(field.table, recordings=field.audio), 12, by="site", rng=0)
    sheet = review.sheet().merge(field.truth)
    fit = cd.estimate(review.with_labels(sheet.assign(label=sheet["call"])), by="site", draws=300, rng=0)
    for site in (None, "north"):
        assert "REC […-…].wav" in text_of(cd.report(fit, tmp_path / "a.html", site=site))


def test_the_commands(folder, fit, tmp_path):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words))).output

    assert "--coordinates 0.1 rounds" in run("records", folder, "--out", tmp_path / "a.zip")
    assert "Wrote 3 records" in run("records", folder, "--out", tmp_path / "a.zip", "--coordinates", "0.1")
    assert "a place for answers" in run("records", folder, "--out", folder / "labels.csv")
    fit.save(saved := tmp_path / "a.estimate")
    for source in (folder, saved):
        assert "Wrote" in run(
            "report", source, "--species", OWL, "--site", "ridge", "--out", tmp_path / "a.html"
        )
        assert "No call of" in text_of(tmp_path / "a.html")
    run("report", saved, "--out", tmp_path / "b.html")
    assert "calldensity estimate --by site" in text_of(tmp_path / "b.html")


def test_a_statement_needs_no_times_or_coordinates(field):
    review = field.review.with_labels(pd.DataFrame(field.labels.items(), columns=["clip", "label"]))
    fit = cd.estimate(review, by="site", rng=0)
    site = fit.presence().query("heard > 0")["site"].iloc[0]
    text = text_of(cd.report(fit, field.root / "a.html", site=site))
    assert f"{field.species} was heard at {site}" in text
    assert "Dates not known" in text
    assert "Listeners in public data missed" in text
    assert not re.search(r"\w\(|\w=", text[text.index("Limits") :])  # no calls or options of the program
