"""Rare but valid ONNX, each against onnxruntime."""

import numpy as np
import obliq
import onnx
import onnx.parser
import pytest
from obliq.converters import scope
from support.onnx_models import assert_close, float_outputs, model, normal

X = normal(2, 4)


def assert_right(proto, source=None, **inputs):
    inputs = inputs or {"x": X}
    found = obliq.compile(source or proto, inputs).run(**inputs).outputs
    assert_close(found, float_outputs(proto, inputs))


def with_functions(body, functions):
    header = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'
    return onnx.parser.parse_model(
        f"{header} model (float[2,4] x) => (float[2,4] y) {{ {body} }} {functions}"
    )


LEAKY = """<domain: "own", opset_import: ["": 21]>
    Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""


@pytest.mark.parametrize("call", ["own.Leaky(x)", "own.Leaky<slope=0.9>(x)", "own.Outer(x)"])
def test_a_functions_attribute_and_its_default(call):
    outer = """<domain: "own", opset_import: ["": 21, "own": 1]>
        Outer <slope: float = 0.25> (a) => (b) { b = own.Leaky<slope: float = @slope>(a) }"""
    assert_right(with_functions(f"y = {call}", LEAKY + outer))


def test_a_function_at_another_opset_and_without_its_optional_input():
    function = """<domain: "own", opset_import: ["": 13]>
        Cut (a, low) => (b) { c = Clip(a, low) b = Relu(c) }"""
    found = obliq.compile(with_functions("y = own.Cut(x)", function), X).run(X).outputs
    assert_close(found, {"y": X.clip(0)})


def test_a_function_that_calls_itself_is_refused():
    function = """<domain: "own", opset_import: ["": 21, "own": 1]>
        Again (a) => (b) { c = own.Again(a) d = own.Again(a) b = Add(c, d) }"""
    with pytest.raises(obliq.UnsupportedModelError, match="recursion"):
        obliq.compile(with_functions("y = own.Again(x)", function), X)


@pytest.mark.parametrize(
    "body",
    [
        """kept = If(flag) <then_branch = a () => (uint8[2] p) { p = Identity(x) },
        else_branch = b () => (uint8[2] q) { q = Add(x, x) }>""",
        """kept = Loop(two, flag, x) <body = a (int64 i, bool go, uint8[2] v)
        => (bool on, uint8[2] w) { on = Identity(go) w = Identity(v) }>""",
        "both = SequenceConstruct(x, x) kept = SequenceAt(both, zero)",
    ],
    ids=["if", "loop", "sequence"],
)
def test_a_narrow_integer_wraps_after_control_flow(body):
    proto = model(
        f"""(uint8[2] x) => (float[2] y) {{ {body} sum = Add(kept, kept) y = Cast<to=1>(sum) }}""",
        flag=True,
        two=2,
        zero=0,
    )
    assert_right(proto, x=np.array([200, 7], np.uint8))


def test_opset_6_is_lifted():
    text = "(float[2,4] x) => (float[2,4] y) { s = Add<broadcast=1>(x, w) y = Relu(s) }"
    found = obliq.compile(model(text, opset=6, w=normal(4)), X).run(X).outputs
    assert_close(found, {"y": (X + normal(4)).clip(0)})


@pytest.mark.parametrize("places", [[1, 7], [[0, 1], [2, 1]]], ids=["flat", "coordinates"])
def test_a_sparse_initializer(places):
    proto = model("(float[2,4] x) => (float[2,3] y) { y = MatMul(x, w) }")
    values, indices = (
        onnx.numpy_helper.from_array(array, name)
        for array, name in ((np.array([2, -3], np.float32), "w"), (np.array(places), "places"))
    )
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4, 3]))
    assert_right(proto)


def test_bfloat16_weights_are_read_as_floats():
    proto = model("(float[2,4] x) => (float[2,4] y) { f = Cast<to=1>(w) y = Mul(x, f) }")
    bits = np.array([0x3FC0, 0xC000, 0x3E80, 0], np.uint16).tobytes()
    weights = onnx.helper.make_tensor("w", onnx.TensorProto.BFLOAT16, [4], bits, raw=True)
    proto.graph.initializer.append(weights)
    assert_close(obliq.compile(proto, X).run(X).outputs, {"y": X * [1.5, -2, 0.25, 0]})


def test_affine_grid_for_a_batch_of_one():
    proto = model(
        "(float[1,2,3] x) => (float[1,3,4,2] y) { y = AffineGrid(x, size) }", size=[1, 1, 3, 4]
    )
    assert_right(proto, x=normal(1, 2, 3))


@pytest.mark.parametrize("store", ["blobs", "elsewhere"])
def test_external_data_behind_a_link(tmp_path, store):
    proto = model("(float[2,4] x) => (float[2,300] y) { y = MatMul(x, w) }", w=normal(4, 300))
    folder = tmp_path / "snapshots" / "main"
    folder.mkdir(parents=True)
    stored = onnx.ModelProto.FromString(proto.SerializeToString())
    onnx.save(stored, folder / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / store).mkdir()
    (folder / "m.data").symlink_to((folder / "m.data").rename(tmp_path / store / "0a1b"))
    if store == "blobs":
        assert_right(proto, folder / "m.onnx")
    else:
        with pytest.raises(obliq.InputError, match="within the model's folder"):
            obliq.compile(folder / "m.onnx", X)


def test_nested_loops_past_the_limit_are_refused_after_one_turn(monkeypatch):
    def loop(name, step):
        return f"""Loop(turns, go, {name}) <body = b (int64 i, bool c{name}, float[2,4] {name}1)
            => (bool d{name}, float[2,4] {name}2)
            {{ d{name} = Identity(c{name}) {name}2 = {step} }}>"""

    converted, real = [], scope.Scope._convert_node
    monkeypatch.setattr(scope.Scope, "_convert_node", lambda *x: converted.append(real(*x)))
    text = f"(float[2,4] x) => (float[2,4] y) {{ y = {loop('x', loop('x1', 'Neg(x11)'))} }}"
    with pytest.raises(obliq.UnsupportedModelError, match="more than 100,000 operators"):
        obliq.compile(model(text, turns=1000, go=True), X)
    assert len(converted) < 3000


@pytest.mark.parametrize("body", ["y = Det(x)", "y = Mul(x, huge)"])
def test_a_nodes_name_stays_on_its_line(body):
    proto = model(f"(float[2,2] x) => (float[2,2] y) {{ {body} }}", huge=1e35)
    proto.graph.node[0].name = "a\nerror: forged"
    with pytest.raises(obliq.UnsupportedModelError) as caught:
        obliq.compile(proto, normal(2, 2))
    assert r"a\nerror: forged" in str(caught.value) and "client" not in str(caught.value)
