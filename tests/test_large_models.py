"""Weights never pass through a serialised proto, so that only memory bounds a model."""

import copy
import pickle

import numpy as np
import obliq
import onnx
import pytest
import torch
import transformers
from obliq.converters.split_model import split_model
from obliq.frontend import onnx_reading
from obliq.frontend.onnx_sessions import nudged, reference_session
from obliq.frontend.onnx_source import OnnxSource
from obliq.ir.builder import is_constant, value_of
from obliq.models.checkpoint import load_model
from obliq.models.hub import Repository
from obliq.models.text_model import TextModel
from obliq.torch_plugin.exporting import export_split
from obliq.torch_plugin.source import ModuleSource
from support.onnx_models import assert_close, float_outputs, model, normal

TYPES = onnx.TensorProto
X, W = normal(1, 64), normal(64, 128)
PRODUCT = "(float[1,64] x) => (float[1,128] y) { y = MatMul(x, w) }"


def saved(proto, folder):
    path = folder / "m.onnx"
    onnx.save(copy.deepcopy(proto), path, save_as_external_data=True, location="m.data")
    return path


def add_external(proto, name, dims, location, **span):
    weight = proto.graph.initializer.add(name=name, data_type=TYPES.FLOAT, dims=dims)
    weight.data_location = TYPES.EXTERNAL
    for key, value in {"location": location, **span}.items():
        weight.external_data.add(key=key, value=str(value))


def with_external_weight(folder, dims, length, location="m.data"):
    """The data is a hole in its file, which takes no space."""
    proto = model(PRODUCT)
    add_external(proto, "w", dims, location)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with (folder / location).open("wb") as file:
        file.truncate(length)
    return folder / "m.onnx"


def shares_a_constant(graph, array):
    return any(np.shares_memory(value_of(x), array) for x in graph.nodes() if is_constant(x))


@pytest.mark.parametrize("opset", [6, 21])
@pytest.mark.parametrize("form", ["proto", "file", "external data"])
def test_an_onnx_models_weights_are_held_once_and_in_no_proto(tmp_path, form, opset):
    proto = model(PRODUCT, opset, w=W)
    path = saved(proto, tmp_path)
    if form == "file":
        onnx.save(proto, path)
    source = OnnxSource(proto if form == "proto" else path)
    # A program compiles further shapes later, when the files may be gone.
    (tmp_path / "m.data").unlink()
    source = pickle.loads(pickle.dumps(source))
    (weight,) = source.split.weights.values()
    assert source.model.ByteSize() < 1000
    assert shares_a_constant(source.to_graph(None, {}, None, True), weight)
    assert_close(source.float_outputs({"x": X}), {"y": X @ W}, 1e-5)
    assert_close(source.second_opinion({"x": X}), {"y": X @ W}, 1e-5)
    assert proto.graph.initializer[0].raw_data == W.tobytes()


@pytest.mark.parametrize("element", ["BFLOAT16", "BOOL", "DOUBLE", "FLOAT16", "INT8", "INT64"])
def test_each_type_of_weight_reaches_the_plan_and_onnxruntime(tmp_path, element):
    weight = (4 * W).astype(onnx.helper.tensor_dtype_to_np_dtype(getattr(TYPES, element)))
    proto = model("(float[1,64] x) => (float[1,128] y) { f = Cast<to=1>(w) y = MatMul(x, f) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    source, expected = OnnxSource(saved(proto, tmp_path)), {"y": X @ weight.astype(np.float32)}
    assert source.model.ByteSize() < 1000
    assert_close(source.float_outputs({"x": X}), expected, 1e-5)
    assert_close(obliq.compile(source, X).simulate(X).outputs, expected)


def test_unread_weights_and_those_of_subgraphs_keep_the_check_against_onnxruntime(tmp_path):
    proto = model(
        """(float[1,64] x) => (float[1,128] y) { y = If(go) <
            then_branch = a () => (float[1,128] t) { h = MatMul(x, w) t = MatMul(h, inner) },
            else_branch = b () => (float[1,128] e) { e = MatMul(x, w) }> }""",
        go=True,
        unread=W,
        w=W,
    )
    inner = onnx.numpy_helper.from_array(normal(128, 128), "inner")
    proto.graph.node[0].attribute[0].g.initializer.append(inner)
    source, expected = OnnxSource(saved(proto, tmp_path)), float_outputs(proto, {"x": X})
    assert_close(source.float_outputs({"x": X}), expected, 1e-5)
    assert_close(obliq.compile(source, X).simulate(X).outputs, expected)


def test_a_weight_that_is_held_apart_is_nudged_too():
    split = split_model(model(PRODUCT, w=W))
    runner = reference_session(nudged(split, seed=0))
    columns = np.vstack([runner.run(None, {"x": x[None]})[0] for x in np.eye(64, dtype="f")])
    assert (columns != W).all() and (np.nextafter(columns, W) == W).all()
    np.testing.assert_array_equal(*split.weights.values(), W)


def test_a_weight_that_is_held_apart_is_checked_like_any_other():
    with pytest.raises(obliq.UnsupportedModelError, match="holds NaN"):
        obliq.compile(model(PRODUCT, w=np.where(W > 3, np.nan, W)), X)


@pytest.mark.parametrize(
    ("dims", "length", "error", "message"),
    [
        ((2**14 + 1, 2**14), 2**31, obliq.UnsupportedModelError, "'w'.*268,435,456 entries"),
        ((2**14, 2**14), 2**30, obliq.UnsupportedModelError, "1.0 GiB of weights.*0.5 GiB"),
        ((64, 128), 2**28, obliq.InputError, "too much data for 'w'"),
        ((64, 128), 400, obliq.UnsupportedModelError, "not valid ONNX"),
    ],
)
def test_external_data_of_a_wrong_size(tmp_path, monkeypatch, dims, length, error, message):
    monkeypatch.setattr(onnx_reading, "usable_memory", lambda: 2**29)
    with pytest.raises(error, match=message):
        obliq.compile(with_external_weight(tmp_path, dims, length), X)


def test_a_large_weight_must_lie_in_the_models_folder(tmp_path):
    (tmp_path / "model").mkdir()
    for location in ("../m.data", str(tmp_path / "m.data")):
        path = with_external_weight(tmp_path / "model", W.shape, W.nbytes, location)
        with pytest.raises(obliq.InputError, match="within the model's folder"):
            obliq.compile(path, X)


def test_a_modules_weights_are_not_copied_on_their_way_to_the_graph():
    layer, x = torch.nn.Linear(64, 128).eval(), torch.from_numpy(X)
    source, expected = ModuleSource(layer, x), {"output": layer(x).detach().numpy()}
    assert export_split(source.flat, source.flat.example).proto.ByteSize() < W.nbytes / 4
    assert shares_a_constant(source.to_graph(None, {}, None, True), layer.weight.detach().numpy())
    program = obliq.compile(source, x)
    layer.weight.data.zero_()
    assert_close(program.simulate(x).outputs, expected)


def test_a_modules_tensor_past_the_limit_is_refused_before_the_module_runs():
    layer = torch.nn.Linear(2**14, 2**14 + 1, device="meta")
    with pytest.raises(obliq.UnsupportedModelError, match=r"'weight'.*268,435,456 entries"):
        obliq.compile(layer, torch.zeros(1, 2**14))


def test_a_sharded_checkpoint_is_read_whole(tmp_path):
    config = transformers.BertConfig(
        vocab_size=8, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    original = transformers.BertModel(config)
    original.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 1
    assert TextModel(str(tmp_path), task="embedding").task == "embedding"
    loaded = load_model(Repository(str(tmp_path)), None)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)


class Branches(torch.nn.Module):
    """Narrow matrices are quick to compile. Side by side, their errors do not grow."""

    def __init__(self, count, rows, columns):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.randn(rows, columns) for _ in range(count))

    def forward(self, x):
        parts = x.chunk(len(self.weights), dim=1)
        return sum(part @ weight for part, weight in zip(parts, self.weights, strict=True))

    def save_as_onnx(self, path):
        count, (rows, columns) = len(self.weights), self.weights[0].shape
        parts, products = (", ".join(f"{x}{i}" for i in range(count)) for x in "xp")
        steps = " ".join(f"p{i} = MatMul(x{i}, w{i})" for i in range(count))
        proto = model(
            f"""(float[1,{count * rows}] x) => (float[1,{columns}] output) {{
            {parts} = Split<axis=1, num_outputs={count}>(x) {steps} output = Sum({products}) }}"""
        )
        with path.with_name("m.data").open("wb") as file:
            for i, weight in enumerate(self.weights):
                add_external(
                    proto, f"w{i}", weight.shape, "m.data", offset=file.tell(), length=weight.nbytes
                )
                file.write(weight.detach().numpy())
        path.write_bytes(proto.SerializeToString())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::obliq.AccuracyWarning")
def test_more_than_2_gib_of_weights_compile_simulate_save_and_load(tmp_path):
    torch.manual_seed(0)
    module, x = Branches(129, 256, 2**14).eval(), normal(1, 129 * 256)
    expected = {"output": module(torch.from_numpy(x)).detach().numpy()}

    def check(source):
        obliq.compile(source, x, tolerance=0.02).save(tmp_path / "bundle")
        assert_close(obliq.load(tmp_path / "bundle").simulate(x).outputs, expected, 0.02)

    check(module)
    module.save_as_onnx(tmp_path / "m.onnx")
    assert (tmp_path / "m.data").stat().st_size > 2**31
    del module
    source = OnnxSource(tmp_path / "m.onnx")
    check(source)
    assert_close(source.float_outputs({"x": x}), expected, 1e-4)
