import shutil

import pytest

import calldensity as cd
from calldensity.review.origin import locate_recordings


def review_with(field, prefix, slash="/"):
    table = field.table.assign(file=prefix + field.table["file"].str.replace("/", slash))
    return cd.draw(cd.read_scores(table), 40, rng=0)


def test_audio_that_moved_with_the_review_is_found(field, tmp_path_factory):
    moved = shutil.move(field.root, tmp_path_factory.mktemp("new") / "project")
    review = cd.load_review(moved / "owl")
    assert locate_recordings(review) == {file: moved / "audio" / file for file in review.drawn["file"]}


def test_windows_paths_are_found_in_a_folder_here(field):
    found = locate_recordings(review_with(field, "E:\\Survey\\", "\\"), field.audio)
    assert len(found) == 4
    assert all(name.endswith(f"\\{path.parent.name}\\{path.name}") for name, path in found.items())


def test_recordings_converted_to_flac_are_found(field):
    for path in list(field.audio.rglob("*.wav")):
        path.rename(path.with_suffix(".FLAC"))
    assert len(locate_recordings(review_with(field, ""), field.audio)) == 4


def test_names_are_tried_beside_a_scores_file(field):
    field.table.to_csv(field.audio / "scores.csv", index=False)
    assert len(locate_recordings(cd.draw(cd.read_scores(field.audio / "scores.csv"), 40, rng=0))) == 4


@pytest.mark.parametrize("prefix", ["", "/gone/audio/", "E:/audio/"])
@pytest.mark.parametrize("kept", ["north", "south"])
def test_another_sites_namesake_is_never_played(field, prefix, kept):
    review = review_with(field, prefix)
    shutil.rmtree(field.audio / ({"north", "south"} - {kept}).pop())
    for root in (field.audio, field.audio / kept):
        found = locate_recordings(review, root)
        assert set(found) == {f"{prefix}{kept}/{path.name}" for path in (field.audio / kept).iterdir()}


def test_namesakes_that_cannot_be_told_apart_are_not_guessed(field):
    flat = (field.audio / "north").rename(field.root / "flat")
    assert locate_recordings(review_with(field, ""), flat) == {}


def test_a_namesake_at_a_site_that_was_not_analysed_is_not_played(field):
    north = field.table[field.table["site"] == "north"]
    shutil.rmtree(field.audio / "north")
    assert locate_recordings(cd.draw(cd.read_scores(north), 20, rng=0), field.audio) == {}
