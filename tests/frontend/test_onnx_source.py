import pickle

import onnx
import pytest
from obliq.errors import InputError
from obliq.frontend.onnx_reading import read_model, read_with_weights
from support.onnx_models import model, normal

LINEAR = model("(float[1,30] x) => (float[1,30] y) { y = MatMul(x, w) }", w=normal(30, 30))
CONTENT = LINEAR.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (CONTENT[:2], "truncated"),
        (CONTENT[: len(CONTENT) // 2], "truncated"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX file"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (pickle.dumps([1]), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "m.onnx")


def test_a_folder_is_no_file(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_model(tmp_path)


def test_a_huge_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="as external data"):
        read_model(tmp_path / "m.onnx")


def test_external_data_is_read_and_must_be_whole(tmp_path):
    path, weights = tmp_path / "m.onnx", tmp_path / "weights"
    onnx.save(onnx.load_from_string(CONTENT), path, save_as_external_data=True, location="weights")
    assert read_with_weights(path).proto.graph.initializer[0].raw_data == normal(30, 30).tobytes()
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(InputError, match="in another file"):
        read_with_weights(path)
    weights.unlink()
    with pytest.raises(InputError, match="in another file"):
        read_with_weights(path)
