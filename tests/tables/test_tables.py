import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calldensity.tables import name_rows, read, read_table, to_numbers, write_table

EXPECT = ("file", "duration")
CLEAN = [["é a.wav", "60", "NA"], ["b.wav", "1.5", ""]]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("file,duration,note\né a.wav,60,NA\nb.wav,1.5,\n", [2, 3]),
        ("\ufeffFILE;Duration;note\r\né a.wav;60;NA\r\nb.wav;1.5;", [2, 3]),
        ("file\tduration\tnote\ré a.wav\t60\tNA\rb.wav\t1.5\r", [2, 3]),
        ("sep=;\nfile;duration;note\né a.wav;60;NA\nb.wav;1.5;\n", [3, 4]),
        ("Spring, 2023\n\nfile,duration,note,,\né a.wav,60,NA,,\n,,,,\n\nb.wav,1.5,,,\n", [4, 7]),
        (' file , duration , note\n "é a.wav", 60 , NA\nb.wav,1.5\n', [2, 3]),
        (",file,duration,note\n0,é a.wav,60,NA\n1,b.wav,1.5,\n", [2, 3]),
    ],
)
def test_resavings_read_alike_and_keep_their_row_numbers(tmp_path, text, rows):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", expect=EXPECT)
    assert list(table) == ["file", "duration", "note"]
    assert table.to_numpy().tolist() == CLEAN
    assert list(table.index) == rows


def test_gzip_parquet_and_the_second_worksheet(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(
        gzip.compress("file,duration,note\né a.wav,60,NA\nb.wav,1.5,\n".encode())
    )
    pd.DataFrame(CLEAN, columns=["File", "duration", "note"]).replace("", None).to_parquet(
        tmp_path / "t.parquet"
    )
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["Survey"], [], ["File", "duration", "note"], ["é a.wav", 60, "NA"], ["b.wav", 1.5]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    for name in ("t.csv.gz", "t.parquet", "t.xlsx"):
        assert read_table(tmp_path / name, expect=EXPECT).to_numpy().tolist() == CLEAN
    assert list(read_table(tmp_path / "t.xlsx", expect=EXPECT).index) == [4, 5]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "no header"),
        ("t.csv", b"file,FILE\na,b\n", "more than one column named 'file'"),
        ("t.csv", b"file,duration\na,1\nb,2,3\n", "row 3: 3 cells under a header of 2"),
        ("t.csv", b'file,duration\na,1\n"b,2\nc,3\n', "row 3.*quotation"),
        ("t.csv", "file\né\n".encode("cp1252"), "not UTF-8"),
        ("t.csv", "file\na\n".encode("utf-16"), "not UTF-8"),
        ("t.csv.gz", gzip.compress(b"file\n" * 1000)[:-12], "cut off"),
        ("t.xlsx", b"file\n", "not a readable .xlsx"),
        ("t.parquet", b"file\n" * 9, "not a readable Parquet"),
        ("t.xls", b"", "Save the table as"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_a_message(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name, expect=EXPECT)


def test_other_encodings_can_be_let_through(tmp_path):
    (tmp_path / "t.csv").write_bytes("file,duration\né,60\n".encode("cp1252"))
    assert read_table(tmp_path / "t.csv", expect=EXPECT, errors="replace")["duration"].tolist() == ["60"]


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "MAX_BYTES", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"file\n" * 1000))
    with pytest.raises(ValueError, match="limit"):
        read_table(tmp_path / "t.csv.gz", expect=EXPECT)


def test_numbers():
    column = pd.Series(["0,5", "3,600", " 1e-3", "\N{MINUS SIGN}2", "", "NA"], name="x")
    np.testing.assert_array_equal(to_numbers(column, source="t"), [0.5, 3.6, 0.001, -2, np.nan, np.nan])


@pytest.mark.parametrize("bad", ["3,600", "60 s", "1.200,5", "1:00"])
def test_doubtful_numbers_are_named(bad):
    with pytest.raises(ValueError, match=f"t.csv, row 7: x is '{bad}'"):
        to_numbers(pd.Series(["60", bad], [2, 7], name="x"), source="t.csv")


def test_many_rows_are_cut_short():
    assert name_rows(pd.RangeIndex(2, 2000)) == "rows 2, 3, 4, 5, 6 and 1,993 more"


@settings(max_examples=25)
@given(st.lists(st.text("=+-@'\"aé1,;\n", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_text_survives_a_round_trip(tmp_path_factory, words):
    folder = tmp_path_factory.mktemp("round")
    for name in ("t.csv", "t.xlsx"):
        write_table(pd.DataFrame({"file": words, "duration": -1.5}), folder / name)
        assert read_table(folder / name, expect=EXPECT).to_numpy().tolist() == [
            [word, "-1.5"] for word in words
        ]


def test_formulas_stay_text(tmp_path):
    frame = pd.DataFrame({"=name": pd.Categorical(["=1+1", "@cmd", "-5"])})
    write_table(frame, tmp_path / "t.xlsx")
    write_table(frame, tmp_path / "t.csv")
    assert {row[0].data_type for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows} == {"s"}
    assert (tmp_path / "t.csv").read_text("utf-8").split() == ["\ufeff'=name", "'=1+1", "'@cmd", "-5"]


def test_a_stream_can_be_continued():
    stream = io.StringIO()
    write_table(pd.DataFrame({"a": [1]}), stream)
    write_table(pd.DataFrame({"a": [2]}), stream, header=False)
    assert stream.getvalue() == "a\n1\n2\n"


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_table(pd.DataFrame({"file": ["old"]}), tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="cannot be stored"):
        write_table(pd.DataFrame({"file": ["a\x01b"]}), tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", expect=EXPECT)["file"].tolist() == ["old"]
    assert len(list(tmp_path.iterdir())) == 1
