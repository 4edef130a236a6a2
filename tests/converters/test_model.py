import numpy as np
import onnx
import pytest
from obliq.compiler.passes import simplify
from obliq.converters import convert
from obliq.errors import InputError, UnsupportedModelError
from support.onnx_models import model, normal, simplified

DYNAMIC = model("(float[N,T] x, float[N,T] z) => (float[N,T] y) { y = Add(x, z) }")


def test_every_unsupported_node_is_listed_at_once():
    proto = model(
        """(float[2,2] x, int64[2] shape) => (int64 n, float z, float w) {
        [first] d = Det(x) r = Relu(d) [second] y = Round(r) [third] n = NonZero(y)
        [fourth] z = Reshape(x, shape) [fifth] w = com.example.Custom(x) }"""
    )
    with pytest.raises(UnsupportedModelError) as caught:
        convert(proto)
    listed = [line.split()[0] for line in str(caught.value).splitlines() if line.startswith(" ")]
    assert listed == ["first", "third", "fourth", "fifth"]
    assert "its shape depends on the input, which is secret" in str(caught.value)


def test_a_fault_behind_another_is_found_where_the_model_declares_its_shapes():
    proto = model(
        """(float[2,1,1] x) => (float[2] y) <float[2] d> {
        [first] d = Det(x) [second] y = Cast<to=17>(d) }"""
    )
    with pytest.raises(UnsupportedModelError, match=r"(?s)first \(Det\).*second \(Cast\)"):
        convert(proto)


@pytest.mark.parametrize(
    ("body", "weights", "message"),
    [
        ("y = Add(x, w)", {"w": [1.0, np.nan]}, r"w \(Initializer\): it holds NaN"),
        ("y = Add(x, w)", {"w": [1.0, np.inf]}, "NaN, infinite"),
        ("y = Add(x, w)", {"w": [1.0, 2.0, 3.0]}, "do not broadcast"),
        ("y = Add(x, nowhere)", {}, "nothing before it defines 'nowhere'"),
        ("y = Concat(x, x)", {}, "attribute 'axis' is missing"),
        ("y = Expand(x, shape)", {"shape": [2**40, 2]}, "past the limit"),
        ("c = Greater(x, w) y = Compress(x, c)", {"w": 0.0}, "which is secret"),
        ("r = RandomNormal<shape=[2]>() y = Add(x, r)", {}, "RandomNormal"),
    ],
)
def test_a_faulty_model_is_refused_with_the_cause(body, weights, message):
    with pytest.raises(UnsupportedModelError, match=message):
        simplify(convert(model(f"(float[2] x) => (float[2] y) {{ {body} }}", **weights)))


def test_an_endless_loop_is_refused():
    proto = model(
        """(float[2] x) => (float[2] y) { y = Loop<body = turn (int64 i, bool c, float[2] a)
        => (bool d, float[2] b) { d = Identity(c) b = Relu(a) }>("", yes, x) }""",
        yes=True,
    )
    with pytest.raises(UnsupportedModelError, match="more than 4096 turns"):
        convert(proto)


def test_a_named_axis_is_fixed_once_for_all_inputs():
    assert [node.shape for node in convert(DYNAMIC, {"x": (3, 7)}).inputs] == [(3, 7), (3, 7)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({}, "--shape x=1,32"), ({"w": (1, 2)}, "no input 'w'"), ({"x": (2,)}, r"not \[2\]")],
)
def test_wrong_shapes_are_an_input_error(shapes, message):
    with pytest.raises(InputError, match=message):
        convert(DYNAMIC, shapes)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_has_each_opsets_own_meaning(opset):
    proto = model("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", opset)
    softmax = next(
        n for n in simplified(proto, {"x": normal(2, 3, 4)}).nodes() if n.op == "softmax"
    )
    assert softmax.shape[-1] == (12 if opset == 11 else 3)


def test_an_operator_without_a_rule_is_folded_on_constants_and_stays_secret():
    proto = model("(float[2] x) => (float[2] y) { d = Det(w) y = Mul(x, d) }", w=normal(3, 3))
    factor = simplified(proto, {"x": normal(2)}).outputs[0].node.inputs[1]
    assert not factor.attributes["public"]


def test_no_weight_reaches_an_attribute_or_a_public_constant():
    def public_part(seed):
        values = {name: normal(3, seed=seed + i) for i, name in enumerate("abcd")}
        proto = model(
            f"""(float[2,3] x) => (float[2,3] y) {{
            k = Constant<value_floats={values.pop("d").tolist()}>()
            s = ai.onnx.ml.Scaler<offset=[{seed}.5], scale=[1.{seed}]>(x)
            n = BatchNormalization(s, a, b, c, variance) p = PRelu(n, slope) q = Div(p, k)
            r = Clip(q, slope, ceiling) y = Gemm(r, w, a) }}""",
            variance=values["a"] ** 2,
            slope=0.1 * seed,
            ceiling=1.0 + seed,
            w=normal(3, 3, seed=seed),
            **values,
        )
        nodes = simplified(proto, {"x": normal(2, 3)}).nodes()
        return [
            (node.op, node.shape, node.attributes.get("public", True) and repr(node.attributes))
            for node in nodes
        ]

    assert public_part(1) == public_part(2)


def test_local_functions_are_inlined():
    proto = model("(float[2] x) => (float[2] y) { y = local.Twice(x) }")
    proto.opset_import.append(onnx.helper.make_opsetid("local", 1))
    text = '<domain: "local", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }'
    proto.functions.append(onnx.parser.parse_function(text))
    assert simplified(proto, {"x": normal(2)}).outputs[0].node.op == "add"
