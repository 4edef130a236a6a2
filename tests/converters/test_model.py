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


def refusal(proto, shapes=None):
    with pytest.raises(UnsupportedModelError) as caught:
        convert(proto, shapes)
    return [line.strip() for line in str(caught.value).splitlines() if line.startswith(" ")]


def test_a_refusal_has_one_line_for_each_kind():
    chain = " ".join(f"[n{i}] x{i + 1} = com.example.Custom(x{i})" for i in range(12))
    proto = model(f"(float[2] x0) => (int64 y) {{ {chain} [last] y = NonZero(x12) }}")
    custom, last = refusal(proto)
    assert custom.startswith("n0, n1, n2, ... (Custom, 12 nodes): this operator of the domain")
    assert last.startswith("last (NonZero): ")


def test_faults_that_differ_in_their_shapes_are_of_one_kind():
    text = "(float[2] x) => (float y, float z) { [a] y = Add(x, v) [b] z = Add(x, w) }"
    (line,) = refusal(model(text, v=normal(3), w=normal(2, 5)))
    assert line.startswith("a, b (Add, 2 nodes): the shapes (2,), (3,) do not broadcast")


def test_a_fault_behind_another_is_found_from_inferred_shapes_and_named_axes():
    proto = model(
        """(float[N,2,2] x) => (float y, float z) <float[N] e> {
        [first] d = Det(x) [second] y = Add(d, w)
        [third] e = com.example.Custom(x) [fourth] z = Mul(e, w) }""",
        w=normal(3),
    )
    lines = refusal(proto, {"x": (5, 2, 2)})
    assert [line.split()[0] for line in lines] == ["first", "second", "third", "fourth"]


def test_attributes_and_bodies_are_checked_behind_a_result_of_unknown_shape():
    proto = model(
        """(float[2] x) => (float y) { [first] c = com.example.Custom(x)
        [second] n = BatchNormalization<training_mode=1>(c, w, w, w, w)
        y = If<then_branch = yes () => (float a) { [third] a = Det(n) },
               else_branch = no () => (float b) { b = Relu(n) }>(c) }""",
        w=normal(2),
    )
    assert [line.split()[0] for line in refusal(proto)] == ["first", "second", "third"]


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
