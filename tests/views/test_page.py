"""The listening page, in a real browser."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest

import calldensity as cd

# Counts the sounds started, and keeps how long the last was to play.
SPY = """() => {
    const start = AudioBufferSourceNode.prototype.start;
    window.played = [];
    AudioBufferSourceNode.prototype.start = function (...args) {
        played.push(args[2]);
        window.sound = this.buffer;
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
        tab.get_by_text("2000 Hz").wait_for()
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


BIRDS = ["Wren", "White-throated Sparrow", "Wood Thrush", "Émeraude", "Barred Owl"]
# The share of a sound's power that is in its changes from sample to sample: high for hiss, low for rumble.
HISS = """() => {
    const x = sound.getChannelData(0);
    const changes = x.reduce((sum, v, k) => sum + (v - (x[k - 1] ?? v)) ** 2, 0);
    return changes / x.reduce((sum, v) => sum + v * v, 0);
}"""


def set_range(tab, high):
    settle(tab)
    tab.fill("#high", str(high))
    tab.keyboard.press("Enter")
    tab.get_by_text(f"{high} Hz").wait_for()


def test_a_double_click_or_a_double_press_is_one_answer(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        settle(tab)
        tab.hover("#yes")
        for count in (1, 2):  # a slow double click, whose second half meets the next clip
            tab.mouse.down(click_count=count)
            tab.mouse.up(click_count=count)
            settle(tab)
        assert len(field.saved().labels) == 1
        tab.evaluate("""new MutationObserver((_, watch) => {
            watch.disconnect();
            const again = new KeyboardEvent("keydown", { key: "n", bubbles: true });
            setTimeout(() => document.body.dispatchEvent(again));
        }).observe(document.getElementById("clip"), { attributeFilter: ["data-clip"] })""")
        press(tab, "n")
        press(tab, "Enter")
        assert list(field.saved().labels.values()) == ["yes", "no"]


def test_species_take_turns_each_with_its_own_range_and_half_gives_an_estimate(field, tabs):
    folder = field.apart(["Owl", "Wren"], 8)
    with cd.listen(folder, listener="First", band=(0, 3000), port=0) as page:
        tab = tabs(page.url)
        set_range(tab, 1500)
        seen = []
        for _ in range(8):
            seen.append((tab.inner_text("#species"), tab.input_value("#high"), tab.is_visible("#changed")))
            press(tab, "n")
        owl, wren = ("Owl", "1500"), ("Wren", "3000")
        turn = [(*owl, True), (*owl, False), (*wren, True), (*wren, False)]
        assert seen == [(*owl, False), *turn[1:], *turn]
        tab.reload()
        settle(tab)
        assert tab.inner_text("#frequencies span:last-child") == "1500 Hz"
    assert cd.estimate(cd.load_review(folder), rng=0).tidy()["reviewed"].dropna().tolist()[:2] == [4, 4]


def test_reviews_of_one_name_have_their_own_settings_and_an_old_tab_says_what_happened(field, tabs):
    namesake = shutil.copytree(field.folder, field.root / "other/owl")
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab, port = tabs(page.url), int(re.search(r":(\d+)/", page.url)[1])
        set_range(tab, 1500)
    for folder, high in ((namesake, "4000"), (field.folder, "1500")):
        with cd.listen(folder, listener="First", port=port) as page:
            tab.reload()
            assert tab.inner_text("p").startswith("This address is incomplete, or from an earlier start")
            tab.goto(page.url)
            settle(tab)
            assert tab.input_value("#high") == high


def test_the_controls_work_by_mouse_and_key_and_the_sound_follows_the_box(field, tabs):
    with cd.listen(field.folder, listener="First", band=(0, 300), port=0) as page:
        tab = tabs(page.url)
        clip = clip_on(tab)
        tab.evaluate(SPY)
        for clicks, filtered in ((1, True), (3, False), (2, False), (1, True)):
            for _ in range(clicks):
                tab.click("#filtered")
            tab.evaluate("window.sound = null")
            tab.wait_for_function("() => (document.getElementById('replay').click(), window.sound)")
            assert (tab.is_checked("#filtered"), tab.evaluate(HISS) < 0.003) == (filtered, filtered)

        box = tab.locator("#high").bounding_box()
        for _ in range(2):
            tab.hover("#high")
            tab.mouse.click(box["x"] + box["width"] - 14, box["y"] + box["height"] / 2 - 4)
        tab.wait_for_function("() => document.getElementById('high').value === '320'")
        assert tab.evaluate("document.activeElement.id") == "high"

        tab.click("#gain")
        before = int(tab.input_value("#gain"))
        for key in ("ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowLeft"):
            press(tab, key)
        assert (tab.inner_text("#decibels"), clip_on(tab)) == (f"{before - 2} dB", clip)
        press(tab, "y")
        assert field.saved().labels == {clip: "yes"}


def test_a_review_with_a_damaged_recording_can_be_finished(field, tabs):
    (field.audio / "north/a.wav").write_bytes(b"not audio")
    damaged = set(field.review.drawn.query("file == 'north/a.wav'")["clip"])
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        for _ in field.labels:
            clip = clip_on(tab)
            tab.click("#unplayable" if clip in damaged else f"#{field.labels[clip]}")
        tab.wait_for_selector("#done")
    review = field.saved()
    assert review.labels == field.labels | dict.fromkeys(damaged, "unsure")
    assert {a.clip for a in review.answers if "could not be played" in a.note} == damaged != set()
    assert cd.estimate(review, rng=0).tidy().loc[0, "unsure"] == len(damaged)


def test_the_place_and_more_context_come_on_request_and_remarks_are_kept(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        clip = clip_on(tab)
        assert not re.search(r"north|south|\.wav", re.sub(r'src="data:[^"]*"', "", tab.content()))
        press(tab, "i")
        assert field.review.drawn.set_index("clip").loc[clip, "file"] in tab.inner_text("#source")
        tab.evaluate(SPY)
        press(tab, "c")
        assert tab.evaluate("played")[-1] >= 5.5
        tab.keyboard.type('oYellow Wren\nt=nearby, "faint"\n')
        press(tab, "n")
        assert not tab.is_visible("#source")
        assert tab.input_value("#note") == ""
        press(tab, "b")
        assert tab.input_value("#other") == "Yellow Wren"
        tab.fill("#note", "far")
        tab.click("#no")
        settle(tab)
    said = [(a.label, a.note, a.other_species) for a in field.saved().answers]
    assert said == [("no", '=nearby, "faint"', "Yellow Wren"), ("no", "far", "Yellow Wren")]


def test_a_checklist_by_keyboard_and_by_mouse(field, tabs):
    folder = field.together(BIRDS, 4)
    with cd.listen(folder, audio=field.audio, listener="First", port=0) as page:
        tab = tabs(page.url)
        settle(tab)
        assert sorted(tab.locator("#list span").all_inner_texts()) == sorted(BIRDS)
        assert tab.inner_text("#progress") == "0 of 4 answered"
        tab.keyboard.type("wtsp\nemer?wood t\nnothing\n")
        for key in ("Escape", "Enter", "Enter"):
            press(tab, key)
        tab.get_by_label("Wren", exact=True).check()
        tab.click("#rest-unsure")
        for key in ("Alt+b", "ArrowLeft", "ArrowDown", "Enter", "Enter"):
            press(tab, key)
        assert tab.inner_text("#progress") == "3 of 4 answered"
    clips = cd.load_review(folder).clips()
    windows = clips.pivot(index="start", columns="species", values="label")[BIRDS]
    assert sorted(" ".join(row) for row in windows.to_numpy()) == [
        "    ",
        "no no no no yes",
        "no yes yes unsure no",
        "yes unsure unsure unsure unsure",
    ]


def test_examples_come_from_a_folder_and_from_starred_calls(field, tabs):
    folder = field.apart(["Horned Owl", "Great Horned Owl"], 8)
    with cd.listen(folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        for key in "sne":
            press(tab, key)
        assert "no example of Great Horned Owl" in tab.inner_text("#message")
        for key in "sy":
            press(tab, key)
    (field.root / "calls").mkdir()
    shutil.copy(field.audio / "north/a.wav", field.root / "calls/XC12_great-horned_owl.wav")
    with cd.listen(folder, listener="First", references=field.root / "calls", port=0) as page:
        tab = tabs(page.url)
        press(tab, "e")
        assert "no example of Horned Owl" in tab.inner_text("#message")
        for key in "nn":
            press(tab, key)
        tab.evaluate(SPY)
        captions = [press(tab, "e") or tab.inner_text("#caption") for _ in range(2)]
        assert [caption.split(": ")[1] for caption in captions] == [
            "XC12_great-horned_owl.wav",
            "a starred clip",
        ]
        assert tab.evaluate("played")[0] == pytest.approx(15)
        assert tab.is_visible("#example img")
        assert tab.is_visible("#spectrogram")


@pytest.mark.parametrize("size", [(360, 640), (1280, 700)])
@pytest.mark.parametrize("checklist", [False, True])
def test_every_control_fits_and_the_answers_are_in_view(field, tabs, size, checklist):
    folder = (
        field.together([f"{name} {k}" for name in BIRDS for k in range(6)], 2) if checklist else field.folder
    )
    with cd.listen(folder, audio=field.audio, listener="First", port=0) as page:
        tab = tabs(page.url)
        tab.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        settle(tab)
        assert tab.evaluate("document.documentElement.scrollWidth") <= size[0]
        for control in tab.locator("#clip :is(button, input, select):not(#list *):visible").all():
            box = control.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= size[0]
        for part in tab.locator("#picture, #answers button:visible").all():
            box = part.bounding_box()
            assert box["height"] >= 44
            assert box["y"] + box["height"] <= size[1]


def survey(field, budget):
    table = pd.concat(field.table.assign(species=name) for name in BIRDS)
    table.to_csv(field.root / "scores.csv", index=False)
    scores = cd.read_scores(field.root / "scores.csv", recordings=field.audio)
    cd.draw(scores, budget=budget, by="site", rng=0).save(field.root / "survey")
    return field.root / "survey"


def test_the_page_draws_rounds_until_the_budget_is_spent_and_sums_up(field, tabs):
    folder = survey(field, 9)
    with cd.listen(folder, listener="First", budget=24, port=0) as page:
        tab, cost = tabs(page.url), 0
        settle(tab)
        assert "up to" in tab.inner_text("#left")
        while tab.wait_for_selector("#clip:visible, #next-step:visible").get_attribute("id") == "clip":
            settle(tab)
            rows = tab.locator("#list li:visible").count()
            cost += min(rows, 3) or 1
            press(tab, "Enter" if rows else "n")
        assert 21 <= cost <= 24
        tab.click("#sum-up")
        tab.wait_for_selector("#settled td")
        assert tab.locator("#settled tr").count() == 1 + len(BIRDS)
        assert not re.search("north|south", tab.inner_text("#so-far"))
    review = cd.load_review(folder)
    assert len(review.rounds) > 1
    assert review.sheet().empty


def test_scores_that_are_gone_stop_the_rounds_and_not_the_listening(field, tabs):
    folder = survey(field, 3)
    (field.root / "scores.csv").unlink()
    with cd.listen(folder, listener="First", budget=50, port=0) as page:
        tab = tabs(page.url)
        while clip_on(tab) and tab.is_visible("#clip"):
            press(tab, "Enter" if tab.is_visible("#checklist") else "n")
        tab.wait_for_selector("#next-step")
        assert "no longer where they were" in tab.text_content("#notices")
    with pytest.raises(ValueError, match="came from memory"):
        cd.listen(field.folder, budget=50)


def test_the_report_shows_its_figures_with_no_network(field, tabs):
    sheet = field.review.sheet()
    fit = cd.estimate(field.review.with_labels(sheet.assign(label=sheet["clip"].map(field.labels))), rng=0)
    tab = tabs(cd.report(fit, field.root / "report.html").as_uri())
    assert field.species in tab.inner_text("h1")
    assert tab.evaluate("[...document.images].map((image) => image.naturalWidth > 500)") == [True] * 4


def test_the_report_shows_every_row_and_a_seed_that_repeats_it(make_study, tabs, tmp_path):
    review = make_study([0.3] * 40, size=20).review(80, design="log")
    fit = cd.estimate(review, by="site", method="bin_rate")
    tab = tabs(cd.report(fit, tmp_path / "report.html").as_uri())
    table = tab.locator(".rows").first
    assert table.locator("tbody tr").count() == 40
    assert table.evaluate("(rows) => rows.scrollHeight <= rows.clientHeight")
    seed = int(re.search(r"seed (\d+)", tab.inner_text("body"))[1])
    assert cd.estimate(review, by="site", method="bin_rate", rng=seed).tidy().equals(fit.tidy())


def test_second_hearings_come_up_by_themselves(field, tabs):
    sheet = field.review.sheet().assign(label="unsure")
    field.review.with_labels(sheet.head(2), listener="First").save(field.folder)
    with cd.listen(field.folder, listener="Second", port=0) as page:
        tab = tabs(page.url)
        assert (clip_on(tab), tab.inner_text("#earlier")) == (sheet["clip"][0], "")
        assert "12 clips left (2 second hearings)" in tab.inner_text("#left")
        press(tab, "y")
        assert clip_on(tab) == sheet["clip"][1]
    assert field.saved().labels == {sheet["clip"][0]: "yes", sheet["clip"][1]: "unsure"}
