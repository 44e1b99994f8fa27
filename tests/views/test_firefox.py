"""The main path in Firefox, driven by WebDriver BiDi. Playwright drives only a Firefox of its own."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

import calldensity as cd

ENTER, DOWN = "\ue006", "\ue015"
PREFERENCES = {"network.dns.disabled": True, "media.volume_scale": "0", "browser.download.folderList": 2}


def until(found, what):
    deadline = time.monotonic() + 120
    while not (value := found()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.03)
    return value


class Tab:
    def __init__(self, socket):
        self.socket, self.faults = socket, []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        while (reply := json.loads(self.socket.recv(120)))["type"] == "event":
            self.faults += [reply["params"]["text"]] * (reply["params"]["level"] == "error")
        assert reply["type"] == "success", reply
        return reply["result"]

    def value(self, expression):
        reply = self.send(
            "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({selector!r}).innerText")

    def settle(self):
        until(lambda: self.value("document.body.ariaBusy === 'false'"), "the page")

    def open(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")
        self.settle()

    def act(self, kind, actions):
        self.send(
            "input.performActions",
            context=self.context,
            actions=[{"type": kind, "id": kind, "actions": actions}],
        )
        self.settle()

    def press(self, keys):
        for key in keys:
            self.act("key", [{"type": way, "value": key} for way in ("keyDown", "keyUp")])

    def click(self, selector):
        x, y = (
            self.value(f"document.querySelector({selector!r}).getBoundingClientRect().{side}")
            for side in "xy"
        )
        clicks = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        self.act("pointer", [{"type": "pointerMove", "x": int(x) + 9, "y": int(y) + 9}, *clicks])


@contextmanager
def firefox(root):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        (pytest.fail if os.environ.get("CALLDENSITY_REQUIRE_ALL") == "1" else pytest.skip)("needs Firefox")
    from websockets.sync.client import connect

    (profile := root / "profile").mkdir(exist_ok=True)
    preferences = PREFERENCES | {"browser.download.dir": str(root)}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(list(one))[1:-1]});\n" for one in preferences.items())
    )
    (address := profile / "WebDriverBiDiServer.json").unlink(missing_ok=True)
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port = json.loads(until(lambda: address.exists() and address.read_text(), "Firefox"))["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
                yield (tab := Tab(socket))
                tab.send("browser.close")
            process.wait(120)
            assert not tab.faults
        finally:
            process.kill()


def answer(tab, field, clips):
    for _ in range(clips):
        assert tab.value("document.getElementById('spectrogram').getBoundingClientRect().height") > 100
        tab.press(field.labels[tab.value("document.getElementById('clip').dataset.clip")][0])


def test_the_served_page_then_an_export_across_a_restart_of_the_browser(field):
    checklists, url = (
        field.together(["Barred Owl", "Winter Wren"], 2),
        (field.root / "out/listen.html").as_uri(),
    )
    with firefox(field.root) as tab:
        with cd.listen(checklists, audio=field.audio, listener="Ana", port=0) as page:
            tab.open(page.url)
            tab.press(f"wiwr{ENTER}{ENTER}1{DOWN}?2")
            assert tab.text("#progress") == "1 of 2 answered"
        assert sorted(cd.load_review(checklists).labels.values()) == ["unsure", "yes"]

        with cd.listen(field.folder, port=0) as page:
            tab.open(page.url)
            tab.press(f"Ana{ENTER}")
            assert tab.text("#species") == field.species
            answer(tab, field, 4)
            tab.press(f"btfar{ENTER}f")
        assert [a.note for a in field.saved().answers] == ["", "", "", "", "far"]

        cd.export_clips(field.saved(), field.root / "out")
        tab.open(url)
        tab.press(f"Ben{ENTER}")
        answer(tab, field, 3)
    with firefox(field.root) as tab:
        tab.open(url)
        tab.press(ENTER)
        assert tab.text("#progress") == "3 of 8 answered"
        answer(tab, field, 5)
        tab.click("#send")
        sent = field.root / "answers-owl-Ben.csv"
        until(lambda: sent.exists() and sent.stat().st_size, "the download")
    assert field.saved().with_labels(sent).labels == field.labels
