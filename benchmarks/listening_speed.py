"""Time from an answer's key to the next clip on screen and playing, early and late in a long review.

python benchmarks/listening_speed.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from playwright.sync_api import sync_playwright

import calldensity as cd

SPECIES, CLIPS, ANSWERED, TIMED = 30, 350, 10_000, 40
FILES, WINDOWS, RATE = 6000, 20, 48_000
LISTENING_MS = 1000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# From the key going down, to the frame after the sound has started.
WATCH = """() => {
    window.waits = [];
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
    const start = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function (...args) {
        start.apply(this, args);
        requestAnimationFrame(() => setTimeout(() => waits.push(performance.now() - pressed)));
    };
}"""


def make_review(root):
    rng = np.random.default_rng(0)
    soundfile.write(root / "noise.wav", rng.normal(0, 0.05, 3 * WINDOWS * RATE), RATE)
    (root / "audio").mkdir()
    files = [f"{number}.wav" for number in range(FILES)]
    for file in files:
        (root / "audio" / file).hardlink_to(root / "noise.wav")
    start = np.tile(np.arange(WINDOWS) * 3.0, len(files))
    windows = pd.DataFrame({"file": np.repeat(files, WINDOWS), "start": start, "end": start + 3})
    tables = (windows.assign(species=f"bird {k}", score=rng.random(len(start))) for k in range(SPECIES))
    return cd.draw(cd.read_scores(pd.concat(tables)), CLIPS, species="all", rng=0)


def open_tab(browser, page):
    tab = browser.new_page()
    tab.goto(page.url)
    tab.wait_for_selector("#clip")
    tab.evaluate(WATCH)
    return tab


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    root = Path(scratch)
    review = make_review(root)
    review.save(root / "0")
    answered = review.sheet().sample(ANSWERED, random_state=0).assign(label="no")
    review.with_labels(answered, listener="first").save(root / str(ANSWERED))
    chromium = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[*OFFLINE, "--mute-audio"]
    )
    pages = {
        n: cd.listen(root / str(n), audio=root / "audio", listener="first", port=0) for n in (0, ANSWERED)
    }
    tabs = {before: open_tab(chromium, page) for before, page in pages.items()}
    # The two take turns, so that other work on the computer slows both alike.
    for count in range(TIMED):
        for tab in tabs.values():
            tab.wait_for_timeout(LISTENING_MS)
            tab.keyboard.press("Enter" if tab.is_visible("#checklist") else "n")
            tab.wait_for_function("(count) => waits.length > count", arg=count, polling=200)
    for before, tab in tabs.items():
        median, high, most = np.percentile(tab.evaluate("waits"), [50, 95, 100])
        print(f"after {before:>6,} answers: median {median:.0f} ms, 95% {high:.0f}, longest {most:.0f}")
