"""The listening page, in a real browser."""

import re
import subprocess
import sys
from contextlib import contextmanager

import calldensity as cd

# Counts the sounds started, and keeps how long the last was to play.
SPY = """() => {
    const start = AudioBufferSourceNode.prototype.start;
    window.played = [];
    AudioBufferSourceNode.prototype.start = function (...args) {
        played.push(args[2]);
        start.apply(this, args);
    };
}"""


def settle(tab):
    tab.wait_for_selector("body[aria-busy=false]", state="attached")


def press(tab, key):
    settle(tab)
    tab.keyboard.press(key)
    settle(tab)


def clip_on(tab):
    settle(tab)
    return tab.get_attribute("#clip", "data-clip")


def sign_in(tab, name):
    tab.fill("#name", name)
    press(tab, "Enter")


@contextmanager
def command(folder):
    """`calldensity listen` in a process of its own, which is killed without warning at the end."""
    run = [sys.executable, "-c", "from calldensity.cli.main import main; main()"]
    with subprocess.Popen(
        [*run, "listen", folder, "--no-browser", "--port", "0"], stdout=subprocess.PIPE
    ) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline().decode())[0]
        finally:
            server.kill()


def test_label_by_keyboard_kill_the_server_go_on_and_estimate(field, tabs):
    with command(field.folder) as url:
        tab = tabs(url)
        sign_in(tab, "Noyu")  # typing n, y and u here must answer nothing
        for count in range(1, 6):
            press(tab, field.labels[clip_on(tab)][0])
            assert len(field.saved().labels) == count
    unheard = clip_on(tab)
    press(tab, "y")
    assert "Not saved" in tab.inner_text("#message")
    assert clip_on(tab) == unheard

    with command(field.folder) as url:
        tab = tabs(url)
        settle(tab)
        assert tab.input_value("#name") == "Noyu"
        assert tab.inner_text("#progress") == "5 of 12 answered"
        press(tab, "Enter")
        assert clip_on(tab) == unheard
        for _ in range(7):
            press(tab, field.labels[clip_on(tab)][0])
        assert tab.is_visible("#done")
        press(tab, "u")
    review = field.saved()
    assert review.labels == field.labels
    assert {answer.listener for answer in review.answers} == {"Noyu"}
    assert cd.estimate(review, rng=0).tidy().loc[0, "reviewed"] == 12


def test_names_stay_text_and_the_keys_play_and_go_back(field, tabs):
    with cd.listen(field.folder, listener="=<b>First</b>", port=0) as page:
        tab = tabs(page.url)
        first = clip_on(tab)
        assert tab.inner_text("#species") == field.species
        assert tab.inner_text("#who") == "=<b>First</b>"
        assert tab.evaluate("window.ran") is None
        assert tab.evaluate("document.getElementById('spectrogram').decode().then(() => true)")
        assert not re.search("score|bin", tab.inner_text("body"), re.IGNORECASE)

        tab.evaluate(SPY)
        press(tab, "r")
        press(tab, "w")
        with_context, window = tab.evaluate("played")
        assert with_context > 1.9
        assert abs(window - 1.5) < 0.01

        tab.keyboard.down("y")
        settle(tab)
        tab.keyboard.down("y")  # a key held down repeats
        tab.keyboard.up("y")
        second = clip_on(tab)
        assert field.saved().labels == {first: "yes"}
        press(tab, "b")
        assert (clip_on(tab), tab.inner_text("#earlier")) == (first, "You answered yes.")
        press(tab, "u")
        assert clip_on(tab) == second

        tab.select_option("#preset", label="Humpbacks and fish")
        settle(tab)
        tab.reload()
        assert clip_on(tab) == second
        assert tab.inner_text("#frequencies span:last-child") == "2000 Hz"
    answers = [answer[1:4] for answer in field.saved().answers]
    assert answers == [("yes", "=<b>First</b>", 1), ("unsure", "=<b>First</b>", 2)]


def test_a_second_tab_and_a_second_listener_lose_nothing(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        one, two = tabs(page.url), tabs(page.url)
        clip = clip_on(one)
        assert clip_on(two) == clip
        press(one, "y")
        press(two, "n")
        assert "another tab" in two.inner_text("#message")
        assert field.saved().labels == {clip: "yes"}

        two.click("#who")
        two.check("[value=answered]")
        sign_in(two, "Second")
        assert (clip_on(two), two.inner_text("#earlier")) == (clip, "")
        press(two, "n")
        assert "agree on 0 of the 1" in two.inner_text("#agreement")
        assert "agree on 0 of the 1" in page.progress()
    review = field.saved()
    assert [(a.listener, a.label) for a in review.answers] == [("First", "yes"), ("Second", "no")]
    assert review.labels == {clip: "unsure"}


def test_a_missing_recording_is_explained_and_can_be_pointed_to(field, tabs):
    moved = field.audio.rename(field.root / "elsewhere")
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        skipped = clip_on(tab)
        assert ".wav was not found" in tab.inner_text("#problem")
        press(tab, "n")
        assert not field.saved().labels
        tab.click("#skip")
        assert clip_on(tab) != skipped

        tab.fill("#folder", str(field.folder))
        press(tab, "Enter")
        assert "none of this review's recordings" in tab.inner_text("#message")
        tab.fill("#folder", f'"{moved}"')
        press(tab, "Enter")
        press(tab, "n")
        assert field.saved().labels == {skipped: "no"}
    with cd.listen(field.folder, port=0) as page:
        assert "No recording" not in page.progress()


def test_the_page_works_inside_a_notebooks_frame(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        (field.root / "notebook.html").write_text(page._repr_html_())
        frame = tabs((field.root / "notebook.html").as_uri()).frame_locator("iframe")
        frame.locator("#yes").click()
        frame.get_by_text("1 of 12 answered").wait_for()
    assert list(field.saved().labels.values()) == ["yes"]


def test_the_report_shows_its_figures_with_no_network(field, tabs):
    sheet = field.review.sheet()
    fit = cd.estimate(field.review.with_labels(sheet.assign(label=sheet["clip"].map(field.labels))), rng=0)
    tab = tabs(cd.report(fit, field.root / "report.html").as_uri())
    assert field.species in tab.inner_text("h1")
    assert tab.evaluate("[...document.images].map((image) => image.naturalWidth > 500)") == [True] * 4
