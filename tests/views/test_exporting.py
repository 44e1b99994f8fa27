import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main


def test_clips_sorted_by_ear_come_back_as_the_truth(field):
    out = field.root / "clips"
    result = CliRunner().invoke(main, ["clips", str(field.folder), "--out", str(out)])
    assert "12 clips in" in result.output
    for path in list(out.glob("*/*.wav")):
        samples, rate = soundfile.read(path)
        assert len(samples) == 1.5 * rate
        verdict = path.parent / ("Positive" if field.has_tone(samples, rate) else "Negative")
        verdict.mkdir(exist_ok=True)
        path.rename(verdict / path.name)
    assert CliRunner().invoke(main, ["label", str(field.folder), str(out)]).exit_code == 0
    assert field.saved().labels == field.labels


def test_the_sheet_is_blind_and_says_where_the_window_lies(field):
    out = field.root / "clips"
    cd.export_clips(field.review, out, context=1)
    sheet = pd.read_csv(out / "sheet.csv", dtype={"label": object})
    assert list(sheet) == [*field.review.sheet(), "audio", "window_start", "window_end"]
    for row in sheet.itertuples():
        samples, rate = soundfile.read(out / row.audio)
        window = samples[round(row.window_start * rate) : round(row.window_end * rate)]
        sheet.loc[row.Index, "label"] = "yes" if field.has_tone(window, rate) else "no"
    assert field.review.with_labels(sheet).labels == field.labels


def test_the_raven_table_marks_each_window_and_reads_back(field):
    cd.export_clips(field.review, field.root / "clips", context=1, page=False)
    assert "listen.html" not in (field.root / "clips/README.txt").read_text()
    assert not list(field.root.glob("clips/listen*"))
    [path] = (field.root / "clips").glob("*/selections.txt")
    table = pd.read_csv(path, sep="\t")
    sequence = [sample for wav in sorted(path.parent.glob("*.wav")) for sample in soundfile.read(wav)[0]]
    spans = (8000 * table[["Begin Time (s)", "End Time (s)"]]).round().astype(int).to_numpy()
    table["label"] = ["y" if field.has_tone(sequence[first:last], 8000) else "n" for first, last in spans]
    pd.concat([table, table.assign(View="Waveform 1")]).to_csv(path, sep="\t", index=False)
    assert field.review.with_labels(path).labels == field.labels


def test_missing_recordings_are_reported_and_the_rest_exported(field):
    (field.audio / "north/a.wav").unlink()
    export = cd.export_clips(field.review, field.root / "clips")
    assert set(export.left_out["file"]) == {"north/a.wav"}
    assert len(export.sheet) + len(export.left_out) == 12
    assert "north/a.wav was not found" in repr(export)
    field.audio.rename(field.root / "moved")
    with pytest.raises(FileNotFoundError, match="audio="):
        cd.export_clips(field.review, field.root / "none")
    assert not (field.root / "none").exists()


def test_answered_clips_go_out_only_for_a_second_opinion_and_without_their_answers(field):
    review = field.review.with_labels(field.review.sheet().assign(label="yes"))
    with pytest.raises(ValueError, match="answered=True"):
        cd.export_clips(review, field.root / "clips")
    assert cd.export_clips(review, field.root / "clips", answered=True).sheet["label"].tolist() == [""] * 12
    with pytest.raises(FileExistsError, match="may hold answers"):
        cd.export_clips(review, field.root / "clips", answered=True)


def test_no_species_name_can_leave_the_folder_or_pass_for_a_verdict(field):
    names = ["../../up", "Positive", "Positive?", "=CON"]
    scores = cd.read_scores(pd.concat([field.table.assign(species=name) for name in names]))
    out = field.root / "clips"
    cd.export_clips(cd.draw(scores, 2, rng=0), out, audio=field.audio)
    assert sorted(path.name for path in out.glob("0*/")) == ["01 up", "02 CON", "03 Positive", "04 Positive"]
    assert ",'=CON," in (out / "sheet.csv").read_text("utf-8")


def test_second_hearings_go_out_under_the_listeners_name(field, tmp_path):
    review = field.review.with_labels(field.review.sheet().head(3).assign(label="unsure"))
    cd.export_clips(review, tmp_path / "out", second="Ben")
    sheet = pd.read_csv(tmp_path / "out" / "sheet.csv").assign(label="yes")
    assert [answer[1:3] for answer in review.with_labels(sheet).answers[3:]] == [("yes", "Ben")] * 3


def test_vouchers_are_the_calls_alone(field):
    sheet = field.review.sheet()
    with pytest.raises(ValueError, match="No answer is yes"):
        cd.export_clips(field.review, field.root / "out", vouchers=True)
    review = field.review.with_labels(sheet.assign(label=sheet["clip"].map(field.labels)))
    cd.export_clips(review, field.root / "out", vouchers=True)
    calls = {clip for clip, label in field.labels.items() if label == "yes"}
    assert {path.stem for path in field.root.glob("out/*/*.wav")} == calls != set()
    assert not (field.root / "out/listen.html").exists()


def test_shares_are_even_and_leave_no_second_hearing_that_could_be_foreseen(field):
    review = cd.draw(field.scores, 40, rng=0)
    review = review.with_labels(review.sheet().head(4).assign(label="unsure"), listener="Ana")
    sheet = cd.export_clips(review, field.root / "out", listeners=["Ana", "Ben", "Cy"]).sheet
    assert not sheet.duplicated(["clip", "listener"]).any()
    assert set(sheet["listener"][sheet["clip"].isin(review.labels)]) <= {"Ben", "Cy"}
    shares = sheet["listener"].value_counts()
    assert shares.max() - shares.min() <= 2
    sheet = sheet.assign(label="no")
    once = review.with_labels(sheet[sheet["hearing"] == ""])
    assert len(once.sheet(second="Di")) == (sheet["hearing"] == "second").sum() > 4
    assert set(review.with_labels(sheet).sheet(second="Di")["clip"]) <= set(review.labels)
    with pytest.raises(ValueError, match="one listener"):
        cd.export_clips(review, field.root / "none", listeners=["Zoë", "zoe"])


def test_a_range_that_the_recordings_lack_is_reported(field):
    export = cd.export_clips(field.review, field.root / "out", band=(20_000, 90_000))
    assert "The page cannot play 12 sounds" in repr(export)
