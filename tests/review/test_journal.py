"""No answer is lost or passed over, whatever happens to a review's folder."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import calldensity as cd
from calldensity.review.folder import review_locked
from calldensity.review.labels import Answer
from calldensity.review.review import open_to_answer


@pytest.fixture(scope="module")
def review(study):
    return cd.draw(study.scores, 30, design="log", rng=0)


@pytest.fixture
def sheet(study, review):
    return study.fill(review.sheet())


@pytest.fixture
def folder(review, tmp_path):
    review.save(tmp_path / "owl")
    return tmp_path / "owl"


def labels_of(sheet):
    return dict(zip(sheet["clip"], sheet["label"], strict=True))


def record(folder, *answers):
    """As the listening page does."""
    with review_locked(folder):
        open_to_answer(folder)[1].append(answers)


class Killed(BaseException):
    pass


def failing_after(steps, error):
    """Makes the disk fail from some step on: each sync and each rename is one."""
    left, sync, rename = itertools.count(steps, -1), os.fsync, os.replace

    def guarded(action):
        def step(*arguments):
            if next(left) <= 0:
                raise error
            action(*arguments)

        return step

    return mock.patch.multiple(os, fsync=guarded(sync), replace=guarded(rename))


@pytest.mark.parametrize("error", [OSError("disk full"), Killed()], ids=["disk full", "killed"])
def test_a_save_happens_whole_or_not_at_all(study, review, tmp_path, error):
    later, outcomes = study.answer(cd.draw_more(review, 10, rng=0)), set()
    for steps in range(0, 24, 2):
        review.save(folder := tmp_path / str(steps))
        with failing_after(steps, error), warnings.catch_warnings(action="ignore"):
            try:
                later.save(folder)
                raised = False
            except type(error):
                raised = True
        loaded = cd.load_review(folder)
        outcomes.add((len(loaded.drawn), len(loaded.labels)))
        assert isinstance(error, Killed) or raised == (not loaded.labels)
    assert outcomes == {(30, 0), (40, 40)}


def test_a_first_save_that_fails_can_be_repeated(review, tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("new", "empty"):
        with failing_after(5, OSError("disk full")), pytest.raises(OSError, match="disk full"):
            review.save(tmp_path / name)
    assert not (tmp_path / "new").exists()
    review.save(tmp_path / "empty")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a fork server")
def test_real_kills_lose_nothing():
    script = Path(__file__).parents[2] / "benchmarks/kills.py"
    run = subprocess.run([sys.executable, script, "6"], capture_output=True, text=True, check=True)
    assert "lost 0, half saved 0" in run.stdout


def test_answers_recorded_at_once_are_all_kept(review, folder):
    answers = [Answer(clip, "yes", "=listener", note='a, "b"') for clip in review.sheet()["clip"][:8]]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda answer: record(folder, answer), answers))
    assert set(cd.load_review(folder).answers) == set(answers)
    assert set(review.with_labels(folder / "labels.csv").answers) == set(answers)


@pytest.mark.parametrize("file", ["labels.csv", "journal/*"])
def test_a_file_cut_anywhere_loses_nothing_and_invents_no_listener(sheet, folder, file):
    record(folder, *(Answer(clip, label, "first") for clip, label in labels_of(sheet).items()))
    path, expected = next(folder.glob(file)), cd.load_review(folder).answers
    content = path.read_bytes()
    for cut in (0, 20, *range(len(content) - 19, len(content), 3)):
        path.write_bytes(content[:cut])
        assert set(cd.load_review(folder).answers) == set(expected)
    cd.load_review(folder).save(folder)
    assert pd.read_csv(folder / "labels.csv")["listener"].tolist() == ["first"] * 30


def test_when_every_copy_is_lost_it_is_said(review, sheet, folder):
    review.with_labels(sheet).save(folder)
    for path in [folder / "labels.csv", *folder.glob("journal/*"), *folder.glob("tables/answers-*")]:
        path.unlink()
    with pytest.warns(UserWarning, match="30 of the 30 answers .* are missing"):
        cd.load_review(folder)


def test_one_listener_in_two_copies_makes_a_clip_unsure(sheet, folder):
    copy, clip = shutil.copytree(folder, folder.with_name("copy")), sheet["clip"][0]
    record(folder, Answer(clip, "yes", "First"))
    record(copy, Answer(clip, "no", "first"))
    shutil.copytree(copy / "journal", folder / "journal", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match=f"same listener.*{clip}"):
        cd.load_review(folder).save(folder)
    assert cd.load_review(folder).labels == {clip: "unsure"}


def test_an_edit_of_labels_csv_is_named_and_kept(review, sheet, folder):
    review.with_labels(sheet.assign(label="no")).save(folder)
    edited = pd.read_csv(folder / "labels.csv")
    edited.loc[3, "label"] = "yes"
    edited.to_csv(folder / "labels.csv", sep=";", index=False)
    typed = (folder / "labels.csv").read_bytes()
    with pytest.warns(UserWarning, match="labels.csv"):
        loaded = cd.load_review(folder)
    with pytest.warns(UserWarning, match=f"differs from the journal.*{sheet['clip'][3]}"):
        loaded.with_labels(folder / "labels.csv", replace=True).save(folder)
    assert (folder / "labels-kept-1.csv").read_bytes() == typed
    assert cd.load_review(folder).labels[sheet["clip"][3]] == "yes"


def test_a_typing_slip_in_labels_csv_is_named_and_set_aside(review, sheet, folder):
    answered, path = review.with_labels(sheet.assign(label="no")), folder / "labels.csv"
    answered.save(folder)
    path.write_bytes(slip := path.read_bytes().replace(b",no,", b",yse,", 1))
    with pytest.warns(UserWarning, match="yse"):
        review.save(folder)
    assert (folder / "labels-kept-1.csv").read_bytes() == slip
    assert len(pd.read_csv(path)) == len(cd.load_review(folder).answers) == 30


def sorted_into(folder, sheet):
    (folder / "clips/Negative").mkdir(parents=True)
    (folder / f"clips/Negative/{sheet['clip'][0]}.wav").touch()


def on_two_worksheets(folder, sheet):
    with pd.ExcelWriter(folder / "sheet.xlsx") as book:
        sheet.assign(label="").to_excel(book, sheet_name="All", index=False)
        sheet[["clip", "label"]].to_excel(book, sheet_name="Mine", index=False, header=False)


def beside(heading, word=None):
    def write(folder, sheet):
        table = sheet.assign(label="", **{heading: word or sheet["label"]})
        table.to_csv(folder / "sheet.csv", index=False)

    return write


ELSEWHERE = {
    "30 in column 7, which has no heading": beside(""),
    "no heading": beside("", "x"),
    "column 'heard'": beside("heard"),
    "Mine": on_two_worksheets,
    "monday.tsv": lambda folder, sheet: sheet.to_csv(folder / "monday.tsv", sep="\t", encoding="utf-16"),
    "notes.txt": lambda folder, sheet: (folder / "notes.txt").write_text(f"{sheet['clip'][0]} yes\n"),
    "sorted clips": sorted_into,
}


@pytest.mark.parametrize("named", ELSEWHERE)
def test_answers_that_are_not_read_are_named_and_kept(review, sheet, folder, named):
    ELSEWHERE[named](folder, sheet)
    written = {path: path.read_bytes() for path in folder.glob("[smn]*.*") if b"yes" in path.read_bytes()}
    cd.draw_more(review, 5, rng=0).save(folder)
    with pytest.warns(UserWarning, match=named):
        assert not cd.load_review(folder).labels
    assert all(path.read_bytes() == content for path, content in written.items())
    if named != "no heading":
        review.with_labels(sheet.assign(label="no") if named == "sorted clips" else sheet).save(folder)
        assert named == "notes.txt" or cd.load_review(folder).labels


def test_other_files_and_columns_raise_no_alarm(study, review, sheet, folder):
    partly = sheet.assign(label=sheet["label"][:10], wind="strong")
    partly.to_csv(folder / "Copy of sheet.csv")
    study.table.to_csv(folder / "scores.csv")
    loaded = cd.load_review(folder)
    loaded.clips().to_csv(folder / "clips.csv")
    assert cd.load_review(folder).labels == labels_of(sheet[:10])


def test_a_frame_with_answers_under_another_heading_is_named(review, sheet):
    with pytest.warns(UserWarning, match="column 'answer'"):
        review.with_labels(sheet.assign(label="", answer=sheet["label"]))


def test_an_old_sheet_does_not_undo_a_correction_but_a_list_of_corrections_does(review, sheet):
    old, clip = sheet.assign(label="no"), sheet["clip"][0]
    corrected = review.with_labels(old).with_labels(old[:1].assign(label="yes"), replace=True)
    old.loc[1, "label"] = "unsure"
    with pytest.warns(UserWarning, match=f"corrected since.*{clip}"):
        after = corrected.with_labels(old, replace=True)
    assert (after.labels[clip], after.labels[sheet["clip"][1]]) == ("yes", "unsure")
    assert corrected.with_labels(old[:1], replace=True).labels[clip] == "no"


@pytest.mark.parametrize("name", ["ZOË B", "Zoe\u0308  B.", "zoe_b", "Zo\ufffd B"])
def test_a_name_is_one_listener_however_it_is_written(review, sheet, folder, name):
    review.with_labels(sheet, listener="Zoë B").save(folder)
    review.with_labels(sheet, listener=name).save(folder)
    loaded = cd.load_review(folder).with_labels(sheet, listener=name)
    assert {answer.listener for answer in loaded.answers} == {"Zoë B"}
    assert "agree on 30" in repr(loaded.with_labels(sheet, listener="Zoë C"))


def test_a_sheet_signed_and_changed_in_place_is_a_correction(review, sheet, folder):
    sheet.assign(label="no").to_csv(folder / "sheet.csv", index=False)
    unsigned = cd.load_review(folder)
    unsigned.save(folder)
    signed = sheet.assign(label=["yes"] + ["no"] * 29, listener="first")
    signed.to_csv(folder / "sheet.csv", index=False)
    with pytest.raises(ValueError, match="was no, now yes"):
        cd.load_review(folder)
    unsigned.with_labels(signed, replace=True).save(folder)
    assert cd.load_review(folder).labels == labels_of(signed)
    assert "agree" not in repr(cd.load_review(folder))


def test_notes_are_kept_with_their_answers(sheet, folder):
    sheet.to_csv(folder / "sheet.csv", index=False)
    cd.load_review(folder).save(folder)
    sheet.assign(Notes="=faint", **{"Other species": "Wren"})[:1].to_csv(folder / "sheet.csv", index=False)
    for _ in range(2):
        cd.load_review(folder).save(folder)
    assert cd.load_review(folder).answers[30:] == (
        (*sheet.loc[0, ["clip", "label"]], "", 2, "=faint", "Wren"),
    )


def test_a_sheet_that_is_open_in_excel_is_left_and_new_clips_go_on_another(review, folder, monkeypatch):
    rename = os.replace

    def held(source, target):
        if Path(target).name == "sheet.csv":
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    monkeypatch.setattr(os, "replace", held)
    cd.draw_more(review, 5, rng=0).save(folder)
    assert [len(pd.read_csv(folder / name)) for name in ("sheet.csv", "sheet-2.csv")] == [30, 5]


def test_no_folder_is_named_and_the_scores_are_found_when_the_review_moves_alone(study, tmp_path):
    (tmp_path / "secret/project").mkdir(parents=True)
    study.table.to_csv(tmp_path / "secret/project/scores.csv", index=False)
    review = cd.draw(cd.read_scores(tmp_path / "secret/project/scores.csv"), 12, design="log", rng=0)
    review.save(tmp_path / "shared/owl")
    moved = shutil.move(tmp_path / "shared/owl", tmp_path / "owl")
    assert not any(b"secret" in path.read_bytes() for path in moved.rglob("*.*"))
    assert len(cd.draw_more(cd.load_review(moved), 4, rng=0).sheet()) == 16


def chances(review):
    return review.clips().set_index("clip")["inclusion"].sort_index()


class Folders(RuleBasedStateMachine):
    """Two copies of a review, the answers that were acknowledged in each, and a review that adopts them.

    A clip's first letter says who may answer it, so that nobody contradicts themselves in two places.
    """

    sides, picks = st.sampled_from([0, 1]), st.integers(0, 10**6)
    words = st.sampled_from(["yes", "no", "unsure"])
    review, readings, seen = None, (), Counter()

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folders, self.promised = [self.root / "here", self.root / "there"], [set(), set()]
        self.old_files, self.damaged = [{}, {}], [False, False]
        self.drawn = [set(), set()]
        self.heir, self.inherited, self.corrected = None, set(), {}
        for folder in self.folders:
            self.review.save(folder)

    def teardown(self):
        shutil.rmtree(self.root)

    def load(self, side):
        return cd.load_review(self.folders[side], scores=self.review.scores)

    def keep(self, side, review):
        review.save(self.folders[side])
        self.promised[side] |= {answer[:4] for answer in review.answers}
        self.drawn[side] |= set(review.drawn["clip"])
        self.damaged[side] = False

    def answered(self, review, side, pick, word):
        rows = review.drawn.query("clip >= 'm'").sample(3, random_state=pick)[["clip"]].assign(label=word)
        return review.with_labels(rows, listener=f"listener {side}", replace=True)

    @initialize(side=sides, pick=picks, word=words)
    def begin_apart(self, side, pick, word):
        """Or most steps would meet copies that are alike, and have no answer to lose."""
        self.answer_without_a_name(word)
        for own in (0, 1):
            self.draw_more(own, pick + own * side, top=False)
            self.answer_or_correct_by_sheet(own, pick, word)
        self.grow_or_read_in_another_way(0, pick)

    @rule(side=sides, pick=picks, word=words)
    def answer_or_correct_by_sheet(self, side, pick, word):
        self.keep(side, self.answered(self.load(side), side, pick, word))

    @rule(side=sides, pick=picks, word=words)
    def answer_or_correct_on_the_page(self, side, pick, word):
        review, name = self.load(side), f"listener {side}"
        clip = self.review.drawn.query("clip >= 'm'")["clip"].iloc[pick % 4]
        revision = 1 + sum((answer.clip, answer.listener) == (clip, name) for answer in review.answers)
        record(self.folders[side], Answer(clip, word, name, revision))
        self.promised[side].add((clip, word, name, revision))

    @rule(word=words)
    def answer_without_a_name(self, word):
        review = self.load(0)
        self.keep(0, review.with_labels(review.sheet().query("clip < 'm'")[:4].assign(label=word)))

    @rule(side=sides, pick=picks, top=st.booleans())
    def draw_more(self, side, pick, top):
        review = self.load(side)
        more = cd.draw_top(review, 1 + pick % 3, rng=0) if top else cd.draw_more(review, 4, rng=pick % 3)
        self.keep(side, more)

    @rule(side=sides)
    def adopt_the_other_copy(self, side):
        self.keep(side, after := cd.adopt_labels(before := self.load(side), self.load(1 - side)))
        self.seen["adopted answers"] += len(after.answers) > len(before.answers)
        self.seen["adopted rounds"] += len(after.rounds) > len(before.rounds)

    @rule(side=sides, pick=picks)
    def grow_or_read_in_another_way(self, side, pick):
        source = self.heir or self.load(side)
        fitting = [one for one in self.readings if set(one.blocks["file"]) >= set(source.blocks["file"])]
        self.heir = cd.adopt_labels(scores := fitting[pick % len(fitting)], source)
        self.seen["grew"] += scores.blocks["file"].nunique() > source.blocks["file"].nunique()
        self.seen["read in another way"] += scores not in self.readings[::4]
        assert self.heir.labels == source.labels
        assert chances(self.heir).equals(chances(source))
        self.inherited |= {answer[:4] for answer in source.answers}

    @rule(side=sides, pick=picks)
    def correct_the_heir_and_adopt_again(self, side, pick):
        for clip in sorted(clip for clip in self.heir.labels if clip < "m")[pick % 2 :][:1]:
            self.corrected[clip] = "no" if self.heir.labels[clip] == "yes" else "yes"
            correction = pd.DataFrame({"clip": [clip], "label": self.corrected[clip]})
            self.heir = self.heir.with_labels(correction, replace=True)
            self.seen["corrected and adopted again"] += 1
        self.load(side).save(renamed := self.root / f"copy {len(list(self.root.iterdir()))}")
        self.heir = cd.adopt_labels(self.heir, renamed)
        self.inherited |= self.promised[side]

    @rule(side=sides)
    def merge(self, side):
        self.seen["joined rounds"] += not (self.drawn[0] <= self.drawn[1] or self.drawn[1] <= self.drawn[0])
        self.keep(side, self.load(1 - side))

    @rule()
    def copy_one_folder_over_the_other(self):
        shutil.copytree(self.folders[0], self.folders[1], dirs_exist_ok=True)
        self.promised[1] |= self.promised[0]
        self.drawn[1] |= self.drawn[0]
        self.load(1).save(self.folders[1])

    @rule(side=sides, pick=picks, how=st.sampled_from(["older", "cut", "conflicted copy"]))
    def damage_a_file(self, side, pick, how):
        """One file at a time: no format can notice that a whole folder was put back."""
        folder = self.folders[side]
        if self.damaged[side]:
            self.load(side).save(folder)
        paths = [folder / "labels.csv", folder / "review.json", *sorted(folder.glob("journal/*"))[-1:]]
        path = paths[pick % len(paths)]
        older = self.old_files[side].get(path, [b""])
        if how == "conflicted copy":
            shutil.copy(path, path.with_stem(f"{path.stem} (conflicted copy)"))
        path.write_bytes(path.read_bytes()[: pick % 400] if how == "cut" else older[pick % len(older)])
        self.damaged[side] = True

    @rule(pick=picks, word=words, steps=st.integers(0, 20))
    def be_killed_while_saving(self, pick, word, steps):
        before = self.load(0)
        if self.damaged[0]:
            self.keep(0, before)
        after = self.answered(cd.draw_more(before, 4, rng=pick), 0, pick, word)
        with failing_after(steps, Killed()), suppress(Killed):
            after.save(self.folders[0])
        states = [(set(state.answers), len(state.drawn)) for state in (self.load(0), before, after)]
        assert states[0] in states[1:]
        self.damaged[0] = True

    @invariant()
    def every_answer_is_there(self):
        for side, folder in enumerate(self.folders):
            review = cd.load_review(folder)
            assert {answer[:4] for answer in review.answers} >= self.promised[side]
            assert set(review.drawn["clip"]) >= self.drawn[side]
            for path in (folder / "labels.csv", folder / "review.json"):
                self.old_files[side].setdefault(path, []).append(path.read_bytes())

    @invariant()
    def the_heir_has_every_answer_with_its_meaning(self):
        if heir := self.heir:
            assert {answer[:4] for answer in heir.answers} >= self.inherited
            assert {answer.listener for answer in heir.answers} <= {"", "listener 0", "listener 1"}
            assert self.corrected.items() <= heir.labels.items()
            assert heir.informative.all()
            assert (heir.clips().query("random")["inclusion"] > 0).all()


# By chance a sheet can repeat one answer and take back another, as an old copy does.
@pytest.mark.filterwarnings("ignore:The sheet repeats answers that were corrected since")
def test_no_sequence_of_events_loses_an_answer_or_changes_its_meaning():
    files = [f"{site}/S4_2024050{day}_045000.wav" for site in ("bog", "fen") for day in (1, 2, 3)]
    table = pd.DataFrame({"file": files}).merge(pd.DataFrame({"start": np.arange(80) * 30.0}), how="cross")
    table = table.assign(end=table["start"] + 30, score=np.random.default_rng(0).normal(size=len(table)))
    early = table[~table["file"].str.contains("0503")]
    first = {"site": "folder", "timezone": "UTC-7"}
    others = [first, first | {"place": (54.6, -124.4)}, {"site": r"_(\d{6})", "timezone": "UTC+5:30"}, {}]
    Folders.readings = [cd.read_scores(part, **options) for part in (table, early) for options in others]
    Folders.review = cd.draw(cd.read_scores(early, **first), 30, by="site", design="log", rng=0)
    run_state_machine_as_test(Folders, settings=settings(max_examples=12, stateful_step_count=14))
    assert len(+Folders.seen) == 6, Folders.seen
