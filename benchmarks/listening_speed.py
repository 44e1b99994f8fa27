"""Time from an answer's key to the next clip on screen and playing, and for an export to open.

The served page is timed early and late in a long review, and the exported one with few clips and many.

python benchmarks/listening_speed.py
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from playwright.sync_api import sync_playwright

import calldensity as cd

SPECIES, CLIPS, ANSWERED, TIMED = 30, 350, 10_000, 40
FILES, WINDOWS, RATE = 6000, 20, 48_000
LISTENING_MS = 500
EXPORTED, OPENINGS = (10, 1000), 9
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
FIRST_CLIP = """new MutationObserver(() => (window.opened ??= performance.now()))
    .observe(document, { subtree: true, attributeFilter: ["data-clip"] })"""


def make_scores(root):
    rng = np.random.default_rng(0)
    soundfile.write(root / "noise.wav", rng.normal(0, 0.05, 3 * WINDOWS * RATE), RATE)
    (root / "audio").mkdir()
    files = [f"{number}.wav" for number in range(FILES)]
    for file in files:
        (root / "audio" / file).hardlink_to(root / "noise.wav")
    start = np.tile(np.arange(WINDOWS) * 3.0, len(files))
    windows = pd.DataFrame({"file": np.repeat(files, WINDOWS), "start": start, "end": start + 3})
    tables = (windows.assign(species=f"bird {k}", score=rng.random(len(start))) for k in range(SPECIES))
    return cd.read_scores(pd.concat(tables))


def open_tab(browser, url):
    tab = browser.new_page()
    tab.goto(url)
    tab.wait_for_selector("#clip")
    tab.evaluate(WATCH)
    return tab


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    root = Path(scratch)
    scores = make_scores(root)
    review = cd.draw(scores, CLIPS, species="all", rng=0)
    review.save(root / "0")
    answered = review.sheet().sample(ANSWERED, random_state=0).assign(label="no")
    review.with_labels(answered, listener="first").save(root / str(ANSWERED))
    chromium = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[*OFFLINE, "--mute-audio"]
    )
    pages = {
        n: cd.listen(root / str(n), audio=root / "audio", listener="first", port=0) for n in (0, ANSWERED)
    }
    exports = {}
    for clips in EXPORTED:
        out, few = root / f"export {clips}", cd.draw(scores, clips, species="bird 0", rng=0)
        began = time.process_time()
        cd.export_clips(few, out, audio=root / "audio", listeners="first")
        size = sum(path.stat().st_size for path in out.rglob("*.*")) / 1e6
        print(f"exporting {clips:,} clips: {time.process_time() - began:.1f} s of CPU, {size:,.0f} MB")
        exports[f"exported, {clips:,} clips"] = (out / "listen.html").as_uri()

    # The pages take turns, so that other work on the computer slows all alike.
    openings = {name: [] for name in exports}
    for name, url in [*exports.items()] * OPENINGS:
        with chromium.new_page() as tab:
            tab.add_init_script(FIRST_CLIP)
            tab.goto(url)
            openings[name].append(tab.wait_for_function("() => window.opened", polling=200).json_value())
    for name, waits in openings.items():
        print(f"{name}: first clip after a median {np.median(waits):.0f} ms")
    urls = {f"served, after {before:,} answers": page.url for before, page in pages.items()}
    tabs = {name: open_tab(chromium, url) for name, url in [*urls.items(), [*exports.items()][-1]]}
    for count in range(TIMED):
        for tab in tabs.values():
            tab.wait_for_timeout(LISTENING_MS)
            tab.wait_for_selector("body[aria-busy=false]")
            tab.keyboard.press("Enter" if tab.is_visible("#checklist") else "n")
            tab.wait_for_function("(count) => waits.length > count", arg=count, polling=200)
    for name, tab in tabs.items():
        median, high, most = np.percentile(tab.evaluate("waits"), [50, 95, 100])
        print(f"{name}: next clip after a median {median:.0f} ms, 95% {high:.0f}, longest {most:.0f}")
