import base64
import io
import json
import mimetypes
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
import soundfile

import calldensity as cd
from calldensity.views.listening.rounds import Rounds
from calldensity.views.listening.server import make_app
from calldensity.views.listening.session import Session, Visitor


def session_of(field):
    return Session(field.folder)


@pytest.fixture
def client(field):
    session = session_of(field)
    return make_app(Rounds(session), "key").test_client()


def answer(client, clip, label="yes", listener="First", **options):
    return client.post("/key/answer", json={"labels": {clip: label}, "listener": listener}, **options)


def test_each_clip_is_its_own_window_and_tells_no_score_or_place(field, client):
    for clip, label in field.labels.items():
        shown = client.get(f"/key/clips/{clip}").json
        assert set(shown) == {"window", "duration", "band", "png", "wav"}
        samples, rate = soundfile.read(io.BytesIO(base64.b64decode(shown["wav"])))
        first, last = (round(seconds * rate) for seconds in shown["window"])
        assert last - first == 1.5 * rate < len(samples)
        assert field.has_tone(samples[first:last], rate) == (label == "yes")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:8888"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example"},
    ],
)
def test_other_sites_are_refused(field, client, headers):
    clip = next(iter(field.labels))
    assert answer(client, clip, headers=headers).status_code in (400, 403)
    assert client.get(f"/key/clips/{clip}", headers=headers).status_code in (400, 403)
    assert not field.saved().labels
    assert answer(client, clip, headers={"Origin": "http://localhost"}).status_code == 200


def test_only_the_page_and_the_reviews_clips_are_served(field, client):
    clip = next(iter(field.labels))
    for path in ("/", "/review", f"/wrong/clips/{clip}", "/k\N{GREEK SMALL LETTER EPSILON}y/"):
        assert client.get(path).status_code == 403
    for path in (
        "clips/bbbb-bbbb-bbbb",
        "clips/north%2Fa.wav",
        "labels.csv",
        "../routes.py",
        "..%2Froutes.py",
    ):
        assert client.get(f"/key/{path}").status_code == 404
    assert client.post("/key/answer", data={"clip": clip, "label": "yes", "listener": "A"}).status_code == 415


@pytest.mark.parametrize(
    "fault",
    [{"label": "maybe"}, {"label": 1}, {"listener": " "}, {"listener": "adopted from x"}, {"clip": "x"}],
)
def test_a_bad_answer_is_refused_with_a_reason(field, client, fault):
    reply = answer(client, **{"clip": next(iter(field.labels))} | fault)
    assert reply.status_code >= 400
    assert reply.json["problem"]
    assert not field.saved().labels


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("low=5000&high=9000", "stops at 4000 Hz"),
        ("low=9&high=3", "must rise"),
        ("speed=0", "speed"),
        ("low=nan", "rise"),
    ],
)
def test_an_impossible_range_is_explained(field, client, query, problem):
    assert problem in client.get(f"/key/clips/{next(iter(field.labels))}?{query}").json["problem"]


def test_a_damaged_recording_is_explained(field, client):
    clip, file = field.review.drawn.loc[0, ["clip", "file"]]
    (field.audio / file).write_bytes(b"not audio")
    assert "corrupt or not audio" in client.get(f"/key/clips/{clip}").json["problem"]


def test_two_listeners_at_once_get_different_clips_until_few_are_left(field):
    session, one, two = session_of(field), Visitor("First"), Visitor("Second")
    hands = [[task["clip"] for task in session.state(listener)["queue"]] for listener in (one, two)]
    assert not set(hands[0]) & set(hands[1])
    while queue := session.state(two)["queue"]:
        session.answer(two, {queue[0]["clip"]: "no"})
    assert len(field.saved().labels) == 12


def test_two_servers_on_one_folder_keep_every_answer(field):
    def hear(name):
        session = session_of(field)
        for clip, label in field.labels.items():
            session.answer(Visitor(name), {clip: label})

    with ThreadPoolExecutor() as pool:
        list(pool.map(hear, ["First", "Second"]))
    assert len(field.saved().answers) == 24
    assert session_of(field).progress()["agreed"] == 12


def test_clips_and_sheets_added_while_listening_are_taken_in(field):
    session, one = session_of(field), Visitor("First")
    first, second = (task["clip"] for task in session.state(one)["queue"][:2])
    pd.DataFrame({"clip": [second], "label": ["no"]}).to_csv(field.folder / "sheet-two.csv", index=False)
    cd.draw_more(field.saved(), 5, scores=field.scores, rng=1).save(field.folder)
    session.answer(one, {first: "yes"})
    state = session.state(one)
    assert (state["total"], state["answered"], session.missing()) == (17, 2, 0)
    assert field.saved().labels == {first: "yes", second: "no"}


def test_it_binds_to_loopback_and_frees_its_port(field):
    with cd.listen(field.folder, port=0) as page:
        port = urlsplit(page.url).port
        assert page._server.socket.getsockname() == ("127.0.0.1", port)
        with build_opener(ProxyHandler({})).open(f"{page.url}review") as reply:
            assert json.load(reply)["total"] == 12
        with pytest.raises(OSError, match=f"Cannot use port {port}"):
            cd.listen(field.folder, port=port)
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
def test_the_command_stops_cleanly_at_ctrl_c(field):
    code = "import signal; signal.signal(2, signal.default_int_handler)\n"
    code += "from calldensity.cli.main import main; main()"
    options = ["--no-browser", "--port", "0", "--band", "0", "2000", "--listener", "First"]
    with subprocess.Popen(
        [sys.executable, "-c", code, "listen", field.folder, *options], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with build_opener(ProxyHandler({})).open(f"{url}review") as reply:
                review = json.load(reply)
        finally:
            server.send_signal(signal.SIGINT)
        assert "Next: calldensity estimate" in server.stdout.read()
    assert server.returncode == 0
    assert (review["listener"], review["tuning"]["high"]) == ("First", 2000)


def test_a_colleagues_copy_merges_back_with_its_corrections(field):
    copy = shutil.copytree(field.folder, field.root / "copy")
    session, clip = Session(copy), next(iter(field.labels))
    session.answer(Visitor("Second"), {clip: "yes"})
    session.answer(Visitor("second"), {clip: "no"}, was={clip: "yes"})
    cd.load_review(copy).save(field.folder)
    assert field.saved().labels == {clip: "no"}


def test_what_cannot_be_listened_to_is_refused_at_the_start(field, tmp_path):
    with pytest.raises(TypeError, match="folder of a saved review"):
        cd.listen(field.review)
    with pytest.raises(FileNotFoundError, match="no audio folder"):
        cd.listen(field.folder, audio=tmp_path / "nowhere")
    cd.draw(cd.read_scores(field.table[["score"]]), 5, rng=0).save(tmp_path / "bare")
    with pytest.raises(ValueError, match="how long a window is"):
        cd.listen(tmp_path / "bare")


def test_a_fault_in_someones_sheet_is_shown_and_stops_nobody(field):
    session, one = session_of(field), Visitor("First")
    clip = session.state(one)["queue"][0]["clip"]
    (field.folder / "sheet-two.csv").write_text(f"clip,label\n{clip},perhaps\n")
    session.answer(one, {clip: "yes"})
    assert "perhaps" in session.state(one)["notices"][0]
    (field.folder / "sheet-two.csv").unlink()
    assert session.state(one)["notices"] == []
    assert field.saved().labels == {clip: "yes"}


def test_an_answer_neither_reads_the_review_again_nor_rewrites_a_file(field, monkeypatch):
    session, one = session_of(field), Visitor("First")
    monkeypatch.setattr(session, "_open", None)
    written = {}
    for clip, label in field.labels.items():
        session.answer(one, {clip: label})
        now = {path: path.read_bytes() for path in field.folder.rglob("*.*")}
        assert all(now[path].startswith(content) for path, content in written.items())
        written = now


def test_scripts_and_styles_keep_their_types_whatever_the_system_says(client, monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_, **__: ("text/plain", None))
    for name, kind in (("", "text/html"), ("page.js", "text/javascript"), ("page.css", "text/css")):
        with client.get(f"/key/{name}") as reply:
            assert reply.mimetype == kind


def test_the_listener_hears_the_channel_that_was_scored_even_without_the_run(tmp_path):
    (tmp_path / "audio").mkdir()
    noise = np.random.default_rng(0).normal(0, 0.01, 75 * 8000)
    soundfile.write(tmp_path / "audio/a.wav", np.column_stack([30 * noise, noise]), 8000)
    cd.detectors.detect("energy", tmp_path / "audio", tmp_path / "run", channel=2, workers=1)
    cd.draw(cd.read_scores(tmp_path / "run"), 4, rng=0).save(tmp_path / "owl")
    shutil.rmtree(tmp_path / "run")
    session = Session(tmp_path / "owl")
    assert session.sounds.excerpt(next(iter(session.rows.values())).window, 0).samples.std() == pytest.approx(
        0.01, rel=0.1
    )


def test_second_hearings_come_up_for_another_listener_and_never_displace_what_was_fetched(field):
    session, one, two = session_of(field), Visitor("First"), Visitor("Second")
    fetched = session.state(two)["queue"]
    doubted = session.state(one)["queue"][0]["clip"]
    session.answer(one, {doubted: "unsure"})
    assert session.state(one)["asked"] == 0
    assert (session.state(two)["asked"], session.state(two)["queue"]) == (1, fetched)
    session.answer(two, {fetched[0]["clip"]: "no"})
    assert session.state(two)["queue"][-1]["clip"] == doubted
    session.answer(two, {doubted: "yes"})
    assert (session.state(two)["asked"], field.saved().labels[doubted]) == (0, "yes")


def test_nobody_is_asked_to_repeat_unsigned_answers_which_may_be_their_own(field):
    field.review.with_labels(field.review.sheet().assign(label="unsure")).save(field.folder)
    assert session_of(field).state(Visitor("First"))["queue"] == []


def test_the_methods_quote_the_agreement_on_the_estimated_species_alone(field):
    review = cd.load_review(field.apart(["Owl", "Wren"], 4))
    sheet = review.sheet().assign(label="yes")
    review = review.with_labels(sheet, listener="Ana")
    review = review.with_labels(sheet.assign(label=sheet["species"] == "Owl"), listener="Ben")
    assert "agreed on 4 of 4" in cd.estimate(review, species="Owl", draws=300, rng=0).methods()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
def test_moved_scores_are_named_by_an_option_that_listen_takes_and_ctrl_c_leaves_no_warning(field):
    field.table.to_csv(field.root / "scores.csv", index=False)
    scores = cd.read_scores(field.root / "scores.csv", recordings=field.audio)
    cd.draw(scores, budget=3, rng=0).save(folder := field.root / "survey")
    moved = (field.root / "scores.csv").rename(field.root / "moved.csv")
    code = "import signal; signal.signal(2, signal.default_int_handler)\n"
    code += "from calldensity.cli.main import main; main()"
    command = [sys.executable, "-c", code, "listen", folder, "--no-browser", "--port", "0", "--budget", "9"]

    def once_drawn(*options):
        with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
            try:
                url = server.stdout.readline().decode().split()[-1]
                asking = Request(f"{url}state", b'{"listener": "A"}', {"Content-Type": "application/json"})
                for _ in range(1200):
                    with build_opener(ProxyHandler({})).open(asking) as reply:
                        if not (state := json.load(reply))["undrawn"]:
                            break
                    time.sleep(0.1)
            finally:
                server.send_signal(signal.SIGINT)
            assert server.communicate()[1] == b""
        return state

    assert "--scores" in once_drawn()["notices"][0]
    assert once_drawn("--scores", moved)["cost"] > 6
