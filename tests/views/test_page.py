"""The listening page, in a real browser."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main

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
        for key in ("1", "ArrowLeft", "ArrowDown", "Enter", "Enter"):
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
        for control in tab.locator("body :is(button, input, select):not(#list *):visible").all():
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


def test_the_page_draws_rounds_until_the_budget_is_spent_and_sums_up(field, tabs, steady_fits):
    folder = survey(field, 9)
    with cd.listen(folder, listener="First", budget=24, port=0) as page:
        tab, cost = tabs(page.url), 0
        settle(tab)
        assert "up to" in tab.inner_text("#left")
        while tab.wait_for_selector("#clip:visible, #next-step:visible").get_attribute("id") == "clip":
            settle(tab)
            rows = tab.locator("#list li:visible").count()
            # A screen can hold the clips of two rounds, each with its cost.
            assert cost <= int(tab.inner_text("#progress").removesuffix(" of 24 answers")) < 24
            cost += min(rows, 3) or 1
            press(tab, "Enter" if rows else "n")
        assert 21 <= cost <= 24
        tab.click("#sum-up")
        tab.wait_for_selector("#settled td")
        assert tab.locator("#settled tr").count() == 1 + len(BIRDS)
        assert not re.search("north|south", tab.inner_text("#so-far"))
        spent = tab.inner_text("#progress").split()[0]
        assert f"after {spent} answers of the budget's 24" in tab.inner_text("#so-far-heading")
        (_, *words), *rows = (row.split("\t") for row in tab.locator("#settled tr").all_inner_texts())
    review = cd.load_review(folder)
    found = cd.estimate(review, by="site", rng=0).presence(printed=True).table
    counts = {
        (name, word): int(n) for name, *row in rows for word, n in zip(words, row, strict=True) if n != "0"
    }
    assert counts == found.value_counts(["species", "finding"]).to_dict()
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
    assert tab.evaluate("[...document.images].map((image) => image.naturalWidth > 500)") == [True] * 5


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


def said(folder):
    """The answers that stand, as (species, label, note, other species), in the order first given."""
    review = cd.load_review(folder)
    species = dict(zip(review.drawn["clip"], review.drawn["species"], strict=True))
    return list(
        {a.clip: (species[a.clip], a.label, a.note, a.other_species) for a in review.answers}.values()
    )


def ticks(tab):
    settle(tab)
    return tab.locator("#list li[data-label=yes] span").all_inner_texts()


def test_a_change_to_an_earlier_answer_is_saved_however_the_screen_is_left(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        for key in "nyb":
            press(tab, key)
        tab.keyboard.type("tfaint")
        tab.click("#back")
        settle(tab)
        tab.keyboard.type("oWren\n")
        for key in "fsfb":
            press(tab, key)
        assert (tab.input_value("#note"), tab.get_attribute("#star", "aria-pressed")) == ("faint", "true")
        assert [row[1:] for row in said(field.folder)] == [("no", "", "Wren"), ("yes", "faint", "")]
        press(tab, "u")
        assert "from yes to unsure" in tab.inner_text("#message")


def test_a_tick_and_a_star_on_an_earlier_checklist_are_saved_and_shown(field, tabs):
    folder = field.together(BIRDS, 4)
    with cd.listen(folder, audio=field.audio, listener="First", port=0) as page:
        tab = tabs(page.url)
        for key in ("Enter", "1"):
            press(tab, key)
        tab.keyboard.type("wren\n6")
        tab.get_by_text("Wren from no to yes").wait_for()
        for key in "21":
            press(tab, key)
        assert (ticks(tab), tab.get_attribute("#star", "aria-pressed")) == (["Wren"], "true")
    assert [name for name, label, *_ in said(folder) if label == "yes"] == ["Wren"]


def test_it_cannot_be_heard_keeps_a_note_and_its_own_goes_with_a_real_answer(field, tabs):
    moved = field.audio.rename(field.root / "unplugged")
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        settle(tab)
        tab.fill("#note", "ask Ben")
        tab.click("#unplayable")
        press(tab, "b")
        assert said(field.folder)[0][1:3] == ("unsure", "ask Ben The recording could not be played.")
        moved.rename(field.audio)
        tab.wait_for_selector("#figure")  # the disk is noticed with no click
        press(tab, "y")
    assert said(field.folder)[0][1:3] == ("yes", "ask Ben")


def test_back_retraces_the_screens_when_a_later_round_asks_about_a_window_again(field, tabs):
    table = pd.concat(field.table[:3].assign(species=name) for name in ("Owl", "Wren"))
    scores, folder = cd.read_scores(table), field.root / "birds"
    reviews = (cd.draw(scores, 1, species="all", design="uniform", bins=1, rng=k) for k in range(100))
    review = next(review for review in reviews if review.drawn["start"].is_unique)
    review.save(folder)
    screens = []
    with cd.listen(folder, audio=field.audio, listener="First", port=0) as page:
        tab = tabs(page.url)
        while clip_on(tab) and tab.is_visible("#clip"):
            if len(screens) == 1:
                cd.draw_top(review, 3, scores=scores).save(folder)
            assert tab.inner_text("#progress").startswith(f"{len(screens)} of")
            screens.append((clip_on(tab), tab.inner_text("#species"), f"note {len(screens)}"))
            tab.keyboard.type(f"9{screens[-1][2]}\n")
            press(tab, "Enter" if tab.is_visible("#checklist") else "n")
    assert len(screens) > 3
    before = cd.load_review(folder).answers
    with cd.listen(folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        for screen in reversed(screens):
            press(tab, "1")
            assert (clip_on(tab), tab.inner_text("#species"), tab.input_value("#note")) == screen
        for _ in screens:
            press(tab, "Enter" if tab.is_visible("#checklist") else "n")
    assert cd.load_review(folder).answers == before


@pytest.mark.parametrize("size", [(375, 667), (1280, 700)])
def test_no_control_moves_from_screen_to_screen(field, tabs, size):
    names = ["Owl", "Black-throated Green Warbler of the northern forests, second song type", *BIRDS]
    table = pd.concat(
        field.table.assign(species=name, score=field.table["score"].sample(frac=1, random_state=k).to_numpy())
        for k, name in enumerate(names)
    )
    scores = cd.read_scores(table, recordings=field.audio)
    cd.draw_top(cd.draw(scores, budget=3, rng=0), 1, species=names[:3], scores=scores).save(
        field.root / "birds"
    )
    with cd.listen(field.root / "birds", listener="First", port=0) as page:
        tab, places, asked = tabs(page.url), set(), set()
        tab.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))

        def look():
            settle(tab)
            parts = tab.locator("#answers, #actions button, #remarks input, #preset").all()
            places.add(str([part.bounding_box() for part in parts]))
            asked.add(tab.inner_text("#species"))

        while clip_on(tab) and tab.is_visible("#clip"):
            press(tab, "7")
            look()
            press(tab, "Enter" if tab.is_visible("#checklist") else "n")
        look()
        before, back = cd.load_review(field.root / "birds").answers, tab.locator("#back").bounding_box()
        assert back["y"] + back["height"] <= size[1]
        while tab.is_enabled("#back"):
            tab.mouse.click(back["x"] + 5, back["y"] + 5)
            look()
    assert len(asked) > 2
    assert len(places) == 1
    assert cd.load_review(field.root / "birds").answers == before


CODED = [
    *("Barred Owl", "Black-backed Woodpecker", "Blackburnian Warbler", "Eastern Whip-poor-will"),
    *("Eastern Wood-Pewee", "Northern Cardinal", "Winter Wren", "Wood Thrush"),
]


def test_a_checklist_ticks_only_what_is_surely_meant_and_its_button_says_what_it_does(field, tabs):
    folder = field.together(CODED, 4)
    (folder / "references").mkdir()
    for name in ("BarredOwl", "winterwren", "Dodo"):
        shutil.copy(field.audio / "north/a.wav", folder / f"references/{name}.wav")
    with cd.listen(folder, audio=field.audio, listener="First", port=0) as page:
        tab = tabs(page.url)
        settle(tab)
        assert "Not used as examples: Dodo.wav." in tab.text_content("#notices")
        for typed, shown in (
            ("n", "Northern Cardinal"),
            ("blbw", CODED[2]),
            ("bado", CODED[0]),
            ("wood", CODED[7]),
        ):
            tab.keyboard.type(f"{typed}\n")
            tab.click("#submit")
            assert shown in tab.locator("#list span:visible").all_inner_texts()
            assert (ticks(tab), tab.inner_text("#ticked")) == ([], "Type on, or choose with ↓")
            press(tab, "Escape")
        tab.keyboard.type("eawp\nwinter")
        assert tab.inner_text("#ticked") == "Tick Winter Wren"
        tab.click("#submit")
        assert not said(folder)
        press(tab, "5")
        assert tab.inner_text("#caption").endswith("winterwren.wav")
        tab.keyboard.type("bado")
        for key in ("ArrowDown", "Enter", "5"):
            press(tab, key)
        assert tab.inner_text("#caption").endswith("BarredOwl.wav")
        tab.keyboard.type("8wood thrush, Raven")
        tab.click("#submit")
        for key in ("ArrowDown", "ArrowDown", "ArrowRight"):
            press(tab, key)
        first, chosen = (tab.locator(one).first.bounding_box() for one in ("#list li", "#list .chosen"))
        assert chosen["y"] > first["y"]
        assert first["x"] < chosen["x"] < first["x"] + 1.5 * first["width"]
    heard = [(name, other) for name, label, _, other in said(folder) if label == "yes"]
    assert heard == [(CODED[at], "Raven") for at in (0, 4, 6, 7)]


def test_a_preset_keeps_a_chosen_speed_and_a_bad_setting_is_not_kept(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs(page.url)
        settle(tab)
        for preset, speed in (("0,150,16", "16"), ("0,2000,1", "1")):
            tab.select_option("#preset", preset)
            tab.wait_for_function("(speed) => document.getElementById('speed').value === speed", arg=speed)
        tab.fill("#speed", "0.5")
        tab.keyboard.press("Enter")
        tab.select_option("#preset", "0,3000,1")
        tab.get_by_text("3000 Hz").wait_for()
        for box, value, old in (("low", "3500", "0"), ("speed", "0", "0.5")):
            tab.fill(f"#{box}", value)
            tab.keyboard.press("Enter")
            tab.get_by_text("That setting is not kept").click()
            tab.wait_for_function("([id, old]) => document.getElementById(id).value === old", arg=[box, old])
        tab.reload()
        settle(tab)
        assert tab.is_visible("#figure")
        assert [tab.input_value(box) for box in ("#low", "#high", "#speed")] == ["0", "3000", "0.5"]


# The player's own nodes, in a context that renders a second of sound to memory.
TO_MEMORY = """{
    const memory = (window.memory = new OfflineAudioContext(1, 96000, 48000));
    window.AudioContext = function () { return Object.assign(memory, { resume() {} }); };
}"""


def test_the_highest_gain_does_not_clip(field, tabs):
    with cd.listen(field.folder, listener="First", port=0) as page:
        tab = tabs("data:,")
        tab.add_init_script(TO_MEMORY)
        tab.goto(page.url)
        while field.labels[clip_on(tab)] == "no":
            press(tab, "n")
        tab.fill("#gain", "40")
        press(tab, "r")
        samples = tab.evaluate("memory.startRendering().then((sound) => [...sound.getChannelData(0)])")
        assert 0.5 < max(map(abs, samples)) < 1


def test_some_species_end_by_saying_that_others_wait_and_a_name_may_hold_a_joiner(field, tabs):
    folder, name = field.apart(["Owl", "Wren"], 2), "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"
    with cd.listen(folder, listener=name, species="Owl", port=0) as page:
        tab = tabs(page.url)
        for key in "nn":
            press(tab, key)
        assert "still has 2 unanswered questions" in tab.inner_text("#ending")
    assert {answer.listener for answer in cd.load_review(folder).answers} == {name}


def test_rounds_go_on_once_the_page_is_told_where_the_audio_went(field, tabs):
    folder, moved = survey(field, 9), field.root / "disk/audio"
    one, *_ = files = cd.load_review(folder).drawn["file"].unique()
    assert len(files) > 1
    (field.root / "part" / one).parent.mkdir(parents=True)
    shutil.copy(field.audio / one, field.root / "part" / one)
    moved.parent.mkdir()
    field.audio.rename(moved)
    with cd.listen(folder, listener="First", budget=15, port=0) as page:
        tab = tabs(page.url)
        for place, reply in ((field.root / "part", "Still not found"), (moved.parent, "That folder holds")):
            settle(tab)
            while not tab.is_visible("#folder"):
                press(tab, "Enter" if tab.is_visible("#checklist") else "n")
            tab.fill("#folder", str(place))
            press(tab, "Enter")
            assert reply in tab.inner_text("#message")
        while tab.wait_for_selector("#clip:visible, #next-step:visible").get_attribute("id") == "clip":
            press(tab, "Enter" if tab.is_visible("#checklist") else "n")
    assert len(cd.load_review(folder).rounds) > 1
    assert len(cd.draw_more(cd.load_review(folder), budget=3, rng=0).rounds) == 3


# The same page, exported.


def sent(tab, folder):
    settle(tab)
    with tab.expect_download() as download:
        tab.click("#send")
    path = folder / f"{len(list(folder.glob('*.csv')))} {download.value.suggested_filename}"
    download.value.save_as(path)
    return path


def label(folder, *files):
    return CliRunner().invoke(main, ["label", *map(str, [folder, *files])])


def test_an_export_is_answered_from_the_disk_and_comes_back_in_parts(field, tabs):
    cd.export_clips(field.saved(), field.root / "out")
    field.audio.rename(field.root / "gone")
    url = (field.root / "out/listen.html").as_uri()
    tab = tabs(url)
    sign_in(tab, "=Zoë")
    assert (tab.inner_text("#species"), tab.evaluate("window.ran")) == (field.species, None)
    assert not re.search(r"north|south|score", tab.inner_text("body"))
    tab.evaluate(SPY)
    first = clip_on(tab)
    tab.keyboard.type('t=1+1, "far"\n')
    press(tab, "u")
    for _ in range(4):
        press(tab, "w")
        window = "Array.from(sound.getChannelData(0))"
        heard = field.has_tone(tab.evaluate(window), tab.evaluate("sound.sampleRate"))
        assert heard or field.labels[clip_on(tab)] == "no"
        press(tab, field.labels[clip_on(tab)][0])
    early = sent(tab, field.root)
    assert "\"'=1+1" in early.read_text("utf-8")
    assert label(field.folder, early).exit_code == 0
    assert (len(said(field.folder)), said(field.folder)[0][1:3]) == (5, ("unsure", '=1+1, "far"'))

    tab.close()
    tab = tabs(url)
    press(tab, "Enter")
    assert tab.inner_text("#progress") == "5 of 12 answered"
    for _ in range(5):
        press(tab, "b")
    tab.fill("#note", "")
    tab.click(f"#{field.labels[first]}")
    while clip_on(tab) and tab.is_visible("#clip"):
        press(tab, field.labels[clip_on(tab)][0])
    late = sent(tab, field.root)
    assert label(field.folder, late, early, late).exit_code == 0
    assert field.saved().labels == field.labels
    assert said(field.folder)[0][2] == ""
    assert {answer.listener for answer in field.saved().answers} == {"=Zoë"}

    cd.draw(field.scores, 40, rng=1).save(field.root / "other")  # it has every one of those clips too
    assert "another review" in label(field.root / "other", late).output
    assert not cd.load_review(field.root / "other").answers


def test_an_export_has_checklists_examples_settings_and_a_share_for_each_listener(field, tabs):
    folder = field.together(BIRDS, 12)
    (folder / "references").mkdir()
    shutil.copy(field.audio / "north/a.wav", folder / "references/Wren.wav")
    export = cd.export_clips(
        cd.load_review(folder), field.root / "out", audio=field.audio, listeners=["Ana", "Ben"]
    )
    tab = tabs((field.root / "out/listen.html").as_uri())
    sign_in(tab, "Cy")
    assert "Ana, Ben" in tab.inner_text("#message")
    sign_in(tab, "ana")
    tab.keyboard.type("wren\n5")
    assert tab.locator("#caption").get_by_text("Wren.wav").wait_for() is None
    set_range(tab, 1000)
    assert (
        tab.locator("#spectrogram").bounding_box()["height"]
        > 3.9 * tab.locator("#picture").bounding_box()["height"]
    )
    tab.keyboard.type("9near\n")
    for name in ("Ben", None):
        while clip_on(tab) and tab.is_visible("#clip"):
            press(tab, "Enter")
        assert label(folder, sent(tab, field.root)).exit_code == 0
        if name:
            tab.click("#who")
            sign_in(tab, name)
    review = cd.load_review(folder)
    assert {(a.clip, a.listener) for a in review.answers} == set(
        zip(export.sheet["clip"], export.sheet["listener"], strict=True)
    )
    assert (review.sheet().empty, len(review.answers) > len(review.drawn)) == (True, True)
    assert [(a.label, a.listener) for a in review.answers if a.note] == [("yes", "Ana")]
