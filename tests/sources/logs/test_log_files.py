"""Files and folders: every row is read, or a message says which was not and why."""

import gzip
import pickle
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import sketch_pe as spe
from tests.support.logs import steps_of

TABLE = pd.DataFrame({"x": range(40), "a": ["on", "off"] * 20, "r": 0.5, "end": 1, "note": "ok"})
TEXT = TABLE.to_csv(index=False)


def read(path, **changes):
    roles = {"observations": "x", "actions": "a", "rewards": "r", "terminations": "end"}
    return spe.Log.from_table(path, **roles | changes)


STEPS = steps_of(read(TABLE))


def notes(*texts, **options):
    return TABLE.assign(note=[*texts, *["ok"] * (40 - len(texts))]).to_csv(index=False, **options)


@pytest.mark.parametrize(
    "text",
    [
        notes("'90s", "ok", "theirs'"),
        notes("two\nlines, and\r\nmore", 'a "quote"'),
        notes(*["a, b, c, d, e, f, g"] * 40, sep="\t"),
        notes("x" * 200_000),
        TEXT.replace("ok", '5" pipe', 2),
        TEXT.replace("\n", "\r", 9).replace("\n", "\r\n", 9),
        TEXT.replace(",ok", ""),
        TEXT.replace("ok\n", "ok,,\n"),
        TEXT.replace(",", "  "),
        "sep=|\nThe a and r of each x at the end\n" + TEXT.replace(",", "|"),
        TABLE[:9].to_csv(index=False) + "\ufeff" + TABLE[9:].to_csv(index=False),
    ],
    ids=range(11),
)
def test_text_files_lose_no_row(text, tmp_path):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert steps_of(read(tmp_path / "log.csv")) == STEPS


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.replace("4,on,0.5,1,ok", '4,on,0.5,1,"open', 1).encode(), "row 5 below .* quote"),
        (notes("ok", "Orléans").encode("cp1252"), "Line 3 of 'log' is not UTF-8"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (TEXT.encode("utf-16-le"), "UTF-8"),
        (flipped(gzip.compress(TEXT.encode(), 0), 35), "'log'.* damaged.*CRC"),
        (gzip.compress(TEXT.encode())[:-20], "'log'.* cut short"),
        (TEXT.encode() + b"Total,,20,,\n", "row 41 below the header"),
        (b'{"x": 1, "a": 0, "r": 1, "end": 1}\n{"x": 1, "a', "Line 2 of 'log' is not a JSON"),
        (b'{"x": 1, "a": 0, "end": 1}\n', "lacks a column. Unknown column 'r'"),
        (b"PK\x03\x04 and no more", "'log'.* damaged"),
        (b"\xd0\xcf\x11\xe0....", "Save it as a plain .xlsx"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_read_says_why(data, message, tmp_path):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "log")


def test_zstd_and_an_archive_of_several_files(tmp_path):
    with pa.CompressedOutputStream(str(tmp_path / "log.csv.zst"), "zstd") as file:
        file.write(TEXT.encode())
    assert steps_of(read(tmp_path / "log.csv.zst")) == STEPS
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log/10.parquet", TABLE[9:].to_parquet())
        archive.writestr("log/9.csv", TABLE[:9].to_csv())
        archive.writestr("__MACOSX/log/._9.csv", b"\0")
    assert steps_of(read(tmp_path / "log.zip")) == STEPS


def test_each_sheet_that_holds_the_columns_is_read(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["A trial"]}).to_excel(book, sheet_name="Notes")
        TABLE[:9].to_excel(book, sheet_name="May", startrow=3, startcol=2)
        TABLE[9:].to_excel(book, sheet_name="June")
    assert steps_of(read(path)) == STEPS
    book = openpyxl.load_workbook(path)
    for row in range(2, 33):
        book["June"].cell(row, 2, "=1+1")
    book.save(path)
    with pytest.raises(ValueError, match=r"'x' in sheet 'June'.* formulas"):
        read(path)


def test_no_file_of_a_folder_is_skipped_in_silence(tmp_path):
    (folder := tmp_path / "log").mkdir()
    (tmp_path / "elsewhere").mkdir()
    TABLE[:9].to_csv(folder / "1.dat")
    TABLE[9:].to_csv(tmp_path / "elsewhere" / "rest")
    (folder / "2").symlink_to(tmp_path / "elsewhere")
    (folder / "latest").symlink_to(folder / "1.dat")
    (folder / "loop").symlink_to(folder)
    (folder / "empty.csv").touch()
    assert steps_of(read(folder)) == STEPS
    (folder / "README.md").write_text("Ask me for a copy of it.\n")
    (folder / "about.json").write_text('{\n "by": "me"\n}\n')
    (folder / "plot.png").write_bytes(b"\x89PNG\0")
    TABLE.to_csv(folder / "_draft.csv")
    with pytest.warns(RuntimeWarning, match="README.md.*_draft.csv.*about.json.*plot.png"):
        assert steps_of(read(folder)) == STEPS
    TABLE.drop(columns="r").to_csv(folder / "3.dat")
    with pytest.raises(ValueError, match=r"'3.dat' lacks a column"):
        read(folder)


def test_names_and_cells_are_only_ever_text(tmp_path):
    name, label = "x\"'); drop table texts; --", "2024-01-01'); select 1; --"
    table = TABLE.assign(**{name: "13/01/2024", "a": label})
    table.to_csv(path := tmp_path / "x=[*].csv")
    log = pickle.loads(pickle.dumps(read(path, observations=name)))
    assert (log.reader.labels, log.reader.schema.observations[0].kind) == ([label], "date")
