import io
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from obliq import InputError
from obliq.cli.files import read_texts
from obliq.cli.set_files import LabelFile, read_keys, read_set
from obliq.compiler.sets.answers import texts_of
from obliq.hashing import digests

ROWS = {"ann": {"name": "Ann; A, B", "zip": "007"}, "Zoë": {"name": "", "zip": "1,5"}}


def rows_in(path, keys):
    table = LabelFile(path)
    members = table.members()
    assert len(members) == len(keys)
    places = [(members.keys == key).all(1).argmax() for key in digests(keys)]
    assert_array_equal(members.keys[places], digests(keys))
    return dict(zip(keys, texts_of(members.rows[places], table.names), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        'id,name,zip\nann,"Ann; A, B",007\nZoë,,"1,5"\n',
        '\ufeffid;name;zip\r\n\r\n ann ;"Ann; A, B";007\r\n;;\r\nZoe\u0308;;1,5\r\n\x1a',
        "id\tname\tzip\t\rann\tAnn; A, B\t007\t\rZoë\t\t1,5\t",
        "sep=|\nid | name | zip\nann|Ann; A, B|007\n\ufeffid|name|zip\nZoë||1,5\nZoë||1,5\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "set.csv").write_bytes(text.encode())
    assert rows_in(tmp_path / "set.csv", list(ROWS)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "two columns"),
        ("id\na\n", "two columns"),
        ("id,name\n", "holds no rows"),
        ("id,name\na,x\nb,y\n\na,x\n a,z\n", "key 'a' is repeated .* lines 2 and 6"),
        ("id,name\na,x\na,x \n", "two different rows"),
        ("id,name\na\n", "Line 2 .* 1 cells, and the header 2"),
        ("id,name\na,x,y\n", "Line 2 .* 3 cells"),
        ('id,name\na,"x\n', "Line 2 .* quotes"),
        ("id,name\n,x\n", "Line 2 .* no key"),
        ('id,name\n"a\nb",x\n', "line break"),
        (",id,name\n0,a,x\n", "no name for column 1"),
        ("id,name,name\na,x,y\n", "a name twice"),
        ("17,Ann\n18,Bob\n", "header or a row"),
        ("ann@example.com,Ann\nbob@example.com,Bob\n", "header or a row"),
        ("ann,31\nbob,45\n", "header or a row"),
        ("u1001,Ann,31\nu1002,Bob,45\n", "header or a row"),
        ("ann,Ann,31\n", "header or a row"),
        ("u999,Ann\nu1000,Bob\n", "header or a row"),
        ("3fa8,Ann\nc07e,Bob\n", "header or a row"),
        ("ann,2024-01-31\nbob,\ncy,2023-12-01\n", "header or a row"),
        ("ann,gold\nbob,silver\ncy,gold\n", "header or a row"),
        ("ann,ann@example.com\nbob,bob@example.com\n", "header or a row"),
        ("id;price, net\na;1,5\n", "separated by ';' or by ','"),
        ("id,name\na," + "é" * 2048, "4,097 bytes, and the limit is 4,096"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_of_labels_is_named(tmp_path, text, message):
    (tmp_path / "set.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        LabelFile(tmp_path / "set.csv").members()


def test_a_name_may_have_digits(tmp_path):
    (tmp_path / "set.csv").write_text("id,address1,q3\nu1,12 Main St,no\n")
    assert rows_in(tmp_path / "set.csv", ["u1"]) == {"u1": {"address1": "12 Main St", "q3": "no"}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_in_many_pieces_gives_the_same_lines(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr("obliq.cli.files._PIECE_BYTES", 5)
    monkeypatch.setattr("obliq.cli.set_files._LINES_AT_ONCE", 2)
    path, lines = tmp_path / "set.txt", ["日本語 🙂", "Zoë", "a longer line", "Zoe\u0308", "b"]
    path.write_bytes("\r\n".join(lines).encode(encoding))
    assert read_texts(path) == lines
    assert list(read_set(path, 4).values()) == lines[:3] + lines[4:]
    expected = sorted(key.tobytes() for key in digests(lines[:3] + lines[4:]))
    assert [key.tobytes() for key in read_keys(path).keys] == expected
    with pytest.raises(InputError, match="at least 4 distinct lines, and the limit is 3"):
        read_set(path, 3)


def test_a_fault_in_a_later_piece_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("obliq.cli.files._PIECE_BYTES", 5)
    monkeypatch.setattr("obliq.cli.files.LONGEST_LINE", 9)
    for data, message in [(b"a\nb\nc\nd\n\xe9\n", "Line 5 "), (b"a" * 99, "over 9 characters")]:
        (tmp_path / "set.txt").write_bytes(data)
        with pytest.raises(InputError, match=message):
            read_keys(tmp_path / "set.txt")


def test_labels_may_come_through_a_pipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"id,name\na,x\n")))
    assert rows_in(Path("-"), ["a"]) == {"a": {"name": "x"}}
