"""Each of onnxruntime's own operators, and each quantised one, against onnxruntime."""

import numpy as np
import onnx
import pytest
from obliq.compiler.passes import simplify
from obliq.converters import convert
from obliq.converters.registry import RULES
from obliq.errors import UnsupportedModelError
from obliq.ir.evaluate import evaluate
from onnx import helper
from support.onnx_models import assert_close, float_outputs, normal


class Secret:
    """An operand that the client gives. All others are initializers."""

    def __init__(self, value):
        self.value = np.asarray(value)


def x(*shape, seed=0):
    return Secret(normal(*shape, seed=seed))


def w(*shape, seed=1):
    return normal(*shape, seed=seed) / 2


def levels(*shape, seed=0, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(
        limits.min, limits.max, shape, dtype, True
    )


def q(*shape, seed=0, dtype=np.uint8):
    return Secret(levels(*shape, seed=seed, dtype=dtype))


def ints(*values):
    return Secret(np.int32(values))


def grid(scale, zero, dtype=np.uint8):
    return np.float32(scale), np.asarray(zero, dtype)


def case(name, *operands, outputs=("y",), **attributes):
    feeds, weights = {}, []
    names = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    for label, value in zip(names, operands, strict=True):
        if isinstance(value, Secret):
            feeds[label] = value.value
        elif label:
            weights.append(onnx.numpy_helper.from_array(np.asarray(value), label))
    domain = "com.microsoft" * (f"com.microsoft.{name}" in RULES)
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **attributes)],
        name,
        [
            helper.make_tensor_value_info(label, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for label, v in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(label) for label in outputs if label],
        weights,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return pytest.param(
        helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds, id=name
    )


def attention(*optional, outputs=("y",), **attributes):
    operands = x(2, 4, 6), w(6, 18), w(18), *optional
    return case("Attention", *operands, outputs=outputs, num_heads=2, **attributes)


def multi_head(*optional, keys=4, **attributes):
    operands = x(2, 4, 6), x(2, keys, 6, seed=1), x(2, keys, 6, seed=2), *optional
    return case("MultiHeadAttention", *operands, num_heads=2, **attributes)


PADDING = ints([1, 1, 1, 0], [0, 0, 1, 1])
IDS, TYPES = ints([3, 1, 4, 1], [5, 0, 2, 6]), ints([0, 0, 1, 1], [0, 1, 1, 0])
TABLES = w(7, 8), w(9, 8), w(2, 8), w(8), w(8, seed=2)
A, B, Y = grid(0.031, 120), grid(0.017, 99), grid(0.043, 131)
COLUMNS = grid([0.011, 0.007, 0.013], [127, 90, 140])
SIGNED = grid(0.029, -7, np.int8)
SCALES = np.abs(w(5, 3)) / 4

FUSED = [
    case("CDist", x(2, 4), w(5, 4), metric="euclidean"),
    case("CDist", x(2, 4), w(5, 4), metric="sqeuclidean"),
    case("Gelu", x(3, 4)),
    case("BiasGelu", x(3, 4), w(4)),
    case("FastGelu", x(3, 4)),
    case("FastGelu", x(3, 4), w(4)),
    case("QuickGelu", x(3, 4)),
    case("QuickGelu", x(3, 4), alpha=1.0),
    case("SimplifiedLayerNormalization", x(2, 3, 4), w(3, 4), axis=1, epsilon=0.1),
    case("SkipLayerNormalization", x(2, 3, 4), x(3, 4, seed=1), w(4), epsilon=0.1),
    case(
        "SkipLayerNormalization",
        *(x(2, 3, 4), x(2, 3, 4, seed=1), w(4), w(4, seed=2), w(4, seed=3)),
        outputs=("y", "", "", "sum"),
    ),
    case(
        "SkipSimplifiedLayerNormalization",
        *(x(2, 3, 4), x(2, 3, 4, seed=1), w(4), w(4, seed=2)),
        outputs=("y", "", "", "sum"),
    ),
    case("EmbedLayerNormalization", IDS, TYPES, *TABLES, PADDING, outputs=("y", "ends", "sum")),
    case(
        "EmbedLayerNormalization",
        *(IDS, None, *TABLES[:2], None, *TABLES[3:], None, ints([2, 3, 4, 8])),
        outputs=("y", "ends"),
    ),
    case("FusedMatMul", x(2, 4, 3), w(5, 4), transA=1, transB=1, alpha=0.3),
    case("FusedMatMul", x(3, 2, 4), x(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    case("FusedGemm", x(3, 4), w(5, 4), w(5), transB=1, beta=0.5, activation="Tanh"),
    case("FusedGemm", x(3, 4), w(4, 5), activation="LeakyRelu", activation_alpha=0.2),
    case("FusedConv", x(1, 2, 5, 5), w(3, 2, 3, 3), w(3), x(1, 3, 3, 3), activation="Relu"),
    case("FusedConv", x(1, 2, 5), w(3, 2, 3), activation="Clip", activation_params=[0.0, 0.6]),
    attention(),
    attention(PADDING, scale=0.2),
    attention(ints([0, 0, 0, 0], [1, 0, 1, 1]), mask_filter_value=-3.4e38),
    attention(PADDING, mask_filter_value=-2.0),
    attention(ints(3, 1)),
    attention(ints(4, 3, 1, 0)),
    attention(Secret((levels(2, 4, 4) > 60).astype(np.int32))),
    attention(None, None, x(1, 2, 4, 4)),
    attention(unidirectional=1),
    attention(PADDING, unidirectional=1),
    attention(None, x(2, 2, 2, 3, 3), unidirectional=1, outputs=("y", "present")),
    attention(qkv_hidden_sizes=[4, 4, 10]),
    multi_head(w(18), keys=5),
    multi_head(None, PADDING, x(2, 1, 4, 4)),
    multi_head(None, ints(2, 4)),
    multi_head(w(18), PADDING, unidirectional=1),
    multi_head(
        *(w(18), None, None, x(2, 2, 3, 3), x(2, 2, 3, 3, seed=1)),
        unidirectional=1,
        outputs=("y", "keys", "values"),
    ),
    case("MultiHeadAttention", x(2, 4, 6), x(2, 2, 5, 3), x(2, 2, 5, 3, seed=1), num_heads=2),
]
QUANTIZED = [
    case("QuantizeLinear", x(4, 3), *COLUMNS, axis=1),
    case("DequantizeLinear", q(4, 3), *COLUMNS, axis=1),
    case("MatMulInteger", q(2, 4, 5), levels(5, 3), A[1], COLUMNS[1]),
    case("ConvInteger", q(1, 2, 5, 5), levels(3, 2, 3, 3), A[1], B[1], pads=[1, 1, 1, 1]),
    case("QLinearMatMul", q(4, 5), *A, levels(5, 3), *COLUMNS, *Y),
    case("QLinearMatMul", q(2, 4, 5), *A, q(2, 5, 3), *B, *grid(0.2, 128)),
    case(
        "QLinearConv",
        *(q(1, 2, 5, 5), *A, levels(3, 2, 3, 3), COLUMNS[0], B[1], *Y, np.int32([900, -40, 7])),
        strides=[2, 2],
        pads=[1, 1, 1, 1],
    ),
    case(
        "QGemm", q(5, 4), *A, levels(5, 3), *COLUMNS, np.int32([900, -40, 7]), transA=1, alpha=0.7
    ),
    case("QGemm", q(4, 5), *A, levels(3, 5), *COLUMNS, None, *Y, transB=1),
    case("DynamicQuantizeMatMul", x(4, 5), levels(5, 3), *COLUMNS, w(3)),
    case("MatMulIntegerToFloat", q(4, 5), levels(5, 3), A[0], COLUMNS[0], A[1], COLUMNS[1], w(3)),
    case("QLinearAdd", q(4, 5), *A, levels(5), *B, *Y),
    case("QLinearAdd", q(9, dtype=np.int8), *SIGNED, q(1, dtype=np.int8), *SIGNED, Y[0]),
    case("QLinearMul", q(4, 5), *A, q(4, 1), *B, *Y),
    case("QLinearSigmoid", q(40), *A, *grid(1 / 256, 0)),
    case("QLinearLeakyRelu", q(40), *A, *Y, alpha=0.13),
    case("QLinearSoftmax", q(3, 4, 5), *A, *grid(1 / 256, 0), axis=1, opset=13),
    case("QLinearSoftmax", q(9, 2, 2), *A, *grid(1 / 255, 0), axis=1, opset=11),
    case("QLinearGlobalAveragePool", q(2, 3, 3, 5), *A, *B, channels_last=1),
    case("QLinearAveragePool", q(1, 2, 5, 5), *A, *B, kernel_shape=[3, 3], pads=[1, 1, 0, 0]),
    case("QLinearConcat", *Y, q(2, 3), *A, q(2, 4), *B, axis=1),
    case("QLinearWhere", Secret(levels(4, 5) > 128), q(4, 5), *A, q(5), *B, *Y),
    case(
        "QAttention",
        *(q(2, 4, 6), levels(6, 18), w(18), A[0], np.float32(0.003), PADDING, A[1], B[1]),
        num_heads=2,
    ),
    case(
        "QEmbedLayerNormalization",
        *(IDS, TYPES, levels(7, 8), levels(9, 8), levels(2, 8), levels(8), levels(8, seed=1)),
        *(PADDING, A[0], B[0], Y[0], A[0], B[0], A[1], B[1], Y[1], B[1], A[1]),
        outputs=("y", "ends"),
    ),
    case(
        "DynamicQuantizeLSTM",
        *(x(3, 1, 4), levels(2, 4, 12), levels(2, 3, 12), w(2, 24), None, None, None, None),
        *(*grid([0.004, 0.005], [120, 130]), *grid([0.006, 0.003], [128, 110])),
        outputs=("y", "hidden", "memory"),
        hidden_size=3,
        direction="bidirectional",
    ),
    case("MatMulNBits", x(2, 40), levels(5, 3, 8), SCALES, K=40, N=5, block_size=16),
    case(
        "MatMulNBits",
        *(x(2, 3, 48), levels(5, 3, 8), SCALES, levels(5, 2), None, w(5)),
        K=48,
        N=5,
        block_size=16,
    ),
    case("MatMulNBits", x(2, 48), levels(5, 3, 8), SCALES, w(5, 3), K=48, N=5, block_size=16),
    case("MatMulNBits", x(2, 48), levels(5, 3, 16), SCALES, K=48, N=5, block_size=16, bits=8),
    case("MatMulNBits", x(2, 48), levels(5, 3, 4), SCALES, K=48, N=5, block_size=16, bits=2),
    case(
        "MatMulNBits",
        *(x(2, 96), levels(5, 3, 16), SCALES),
        K=96,
        N=5,
        block_size=32,
        accuracy_level=4,
    ),
    case("GatherBlockQuantized", levels(5, 24), ints(4, 0, 2), SCALES, block_size=16),
    case("GatherBlockQuantized", levels(5, 24), ints(4, 0), SCALES, levels(5, 2), block_size=16),
]


@pytest.mark.parametrize(("proto", "feeds"), [*FUSED, *QUANTIZED])
def test_a_rule_gives_what_onnxruntime_does(proto, feeds):
    outputs, expected = evaluate(simplify(convert(proto)), feeds), float_outputs(proto, feeds)
    assert [y.dtype for y in outputs.values()] == [y.dtype for y in expected.values()]
    # A fill of -10000 leaves a float32 score only 10 bits.
    is_filled = "Attention" in proto.graph.name
    assert_close(outputs, expected, 1e-3 if is_filled else 2e-5)


def test_each_of_these_operators_has_a_case():
    tested = {param.id for param in [*FUSED, *QUANTIZED]}
    assert {name.rpartition(".")[2] for name in RULES if "." in name} <= tested


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (attention(do_rotary=1), "attribute 'do_rotary'"),
        (attention(of_a_later_release=0), "attribute 'of_a_later_release'"),
        (attention(None, None, None, np.int32(1)), "input 'past_sequence_length'"),
        (attention(Secret(np.ones((2, 1, 4, 4), np.int32))), "a mask of shape"),
        (case("Gelu", x(3), w(3)), "its input 1"),
        (case("MultiHeadAttention", x(1, 4, 2, 3, 3), num_heads=2), "packed operands"),
        (case("SkipLayerNormalization", x(3, 4), x(3, 4), w(4), outputs="ym"), "its output 1"),
        (case("FusedGemm", x(3, 4), w(4, 5), activation="ScaledTanh"), "activation ScaledTanh"),
        (case("MatMulNBits", x(16), levels(1, 6), SCALES, K=16, N=1, block_size=16, bits=3), "3 b"),
        (case("QuantizeLinear", x(3), *grid(0, 0)), "its scale is not positive"),
    ],
)
def test_what_a_rule_does_not_implement_is_refused(refused, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        convert(refused.values[0])
