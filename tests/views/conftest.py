import os
import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest
import soundfile

import calldensity as cd

matplotlib.use("agg")
RATE, WINDOW, TONE_HZ = 8000, 1.5, 1000
SPECIES = '<img src=x onerror="window.ran=1"> $Owl$'


class Field:
    """Two sites whose files have the same names. A call is a tone that fills its window."""

    species = SPECIES

    def __init__(self, root):
        rng, rows = np.random.default_rng(0), []
        self.root, self.audio, self.folder = root, root / "audio", root / "owl"
        tone = 0.2 * np.sin(2 * np.pi * TONE_HZ * np.arange(int(RATE * WINDOW)) / RATE)
        for site in ("north", "south"):
            (self.audio / site).mkdir(parents=True)
            for name in ("a.wav", "b & 'c'.wav"):
                calls = rng.random(10) < 0.4
                samples = np.concatenate([call * tone for call in calls])
                soundfile.write(self.audio / site / name, samples + rng.normal(0, 0.01, len(samples)), RATE)
                rows += [(f"{site}/{name}", WINDOW * k, site, call) for k, call in enumerate(calls)]
        self.truth = pd.DataFrame(rows, columns=["file", "start", "site", "call"])
        table = self.truth.drop(columns="call").assign(end=self.truth["start"] + WINDOW, species=SPECIES)
        self.table = table.assign(score=rng.normal(2 * self.truth["call"]).round(6))
        self.scores = cd.read_scores(self.table, recordings=self.audio)
        self.review = cd.draw(self.scores, 12, by="site", rng=0)
        self.review.save(self.folder)
        clips = self.review.drawn.merge(self.truth)
        self.labels = dict(zip(clips["clip"], np.where(clips["call"], "yes", "no").tolist(), strict=True))

    def apart(self, names, clips):
        """A saved review of several species, no two of which are asked about the same window."""
        scores = cd.read_scores(
            pd.concat(self.table.assign(species=name) for name in names), recordings=self.audio
        )
        reviews = (
            cd.draw(scores, clips, species="all", design="uniform", bins=1, rng=k) for k in range(1000)
        )
        next(r for r in reviews if not r.drawn.duplicated(["file", "start"]).any()).save(self.root / "birds")
        return self.root / "birds"

    def together(self, names, windows):
        """A saved review in which every window is asked about every species."""
        table = pd.concat(self.table[:windows].assign(species=name) for name in names)
        cd.draw(cd.read_scores(table), windows, species="all", rng=0).save(self.root / "birds")
        return self.root / "birds"

    def saved(self):
        return cd.load_review(self.folder)

    @staticmethod
    def has_tone(samples, rate):
        spectrum = abs(np.fft.rfft(samples))
        return spectrum[round(TONE_HZ * len(samples) / rate)] > 100 * np.median(spectrum)


@pytest.fixture
def field(tmp_path):
    return Field(tmp_path)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CALLDENSITY_REQUIRE_ALL") == "1" else pytest.skip)("needs Chromium")
    from playwright.sync_api import sync_playwright

    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*offline, "--mute-audio"])


@pytest.fixture
def tabs(browser):
    """Opens tabs, and fails the test on an error in the page's script or a request to anywhere else."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 760}), []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: faults.append(error.error))
    local = ("http://127.0.0.1:", "data:", "file:")
    context.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))

    def open_tab(url):
        tab = context.new_page()
        tab.goto(url)
        return tab

    yield open_tab
    context.close()
    assert not faults
