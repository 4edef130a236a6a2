import pickle

import numpy as np
import pytest
from obliq import InputError
from obliq.cli.files import read_arrays, read_texts, replacing, write_arrays

TEXTS = ["a café, “quoted”", "日本語\u2028still one text"]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\t\n\n"])
def test_texts_as_people_save_them(tmp_path, encoding, newline):
    path = tmp_path / "texts.txt"
    path.write_bytes(("\ufeff" + newline.join(TEXTS) + newline).encode(encoding))
    assert read_texts(path) == TEXTS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("fine\ncafé".encode("cp1252"), "Line 2"),
        ("no mark".encode("utf-16-le"), "UTF-8"),
        (b" \n\n", "no text"),
    ],
)
def test_unclear_text_is_refused(tmp_path, data, words):
    (tmp_path / "texts.txt").write_bytes(data)
    with pytest.raises(InputError, match=words):
        read_texts(tmp_path / "texts.txt")


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.savez(file, x=X),
        lambda file: np.savez_compressed(file, x=np.asfortranarray(X, np.float64)),
        lambda file: np.savez(file, X.astype(np.int32)),
        lambda file: np.save(file, X),
        lambda file: write_arrays(file, {"x": X}),
    ],
)
def test_arrays_as_people_save_them(tmp_path, save):
    with (tmp_path / "x.npz").open("wb") as file:
        save(file)
    arrays = read_arrays(tmp_path / "x.npz", ["x"])
    assert {name: array.tolist() for name, array in arrays.items()} == {"x": X.tolist()}


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda file: None, "no NumPy file"),
        (lambda file: pickle.dump(X, file), "no NumPy file"),
        (lambda file: np.savez(file, x=np.array([{}])), "Python objects"),
        (lambda file: (np.savez(file, x=X), file.truncate(100)), "damaged"),
        (lambda file: np.savez(file), "no NumPy arrays"),
        (lambda file: np.save(file, X), "1 unnamed.*'x', 'z'"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, save, words):
    with (tmp_path / "x.npz").open("wb") as file:
        save(file)
    with pytest.raises(InputError, match=f"x.npz.*{words}"):
        read_arrays(tmp_path / "x.npz", ["x", "z"])


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "y.npz"
    path.write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p, p.read_bytes()) for p in tmp_path.iterdir()] == [(path, b"earlier")]
