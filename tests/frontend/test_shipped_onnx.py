"""Files from onnxruntime's quantisers and optimiser give onnxruntime's answers."""

import json
import warnings

import numpy as np
import obliq
import onnx
import onnxruntime
import pytest
from obliq.converters.split_model import SplitModel
from obliq.frontend.onnx_sessions import reference_session
from support import exported_bert
from support.exported_bert import bert, texts
from support.onnx_models import float_outputs, model, normal
from support.shipped_models import (
    INT8,
    QDQ,
    QOPERATOR,
    UINT8,
    QuantType,
    cnn,
    dynamic,
    gated,
    mlp,
    operators,
    optimized,
    samples,
    saved_by_a_session,
    static,
    weights,
)
from support.text_models import save_tokenizer

pytestmark = pytest.mark.filterwarnings("error::obliq.AccuracyWarning")
TOLERANCE = 0.005


def compiled(proto, feeds=None, **options):
    first, *others = feeds or samples(proto, 16)
    return obliq.compile(proto, first, calibration=others, **options)


def worst_error(found, expected):
    """As a share of each column's size. Each argument has a list of outputs for each sample."""
    shares = []
    for own, wanted in zip(zip(*found, strict=True), zip(*expected, strict=True), strict=True):
        sizes = np.abs(wanted).reshape(-1, wanted[0].shape[-1]).max(0)
        shares.append((np.abs(np.subtract(own, wanted)) / np.where(sizes, sizes, 1)).max())
    return max(shares)


def assert_matches(program, proto, feeds, tolerance=TOLERANCE):
    """The first sample goes through the real protocols, and the others through the simulator."""
    results = [program.run(**feeds[0]), *(program.simulate(**feed) for feed in feeds[1:])]
    session = reference_session(SplitModel(proto))
    expected = [session.run(None, feed) for feed in feeds]
    assert worst_error([list(x.outputs.values()) for x in results], expected) < tolerance


def optimized_bert(layers=1, **options):
    return optimized(bert(layers), "bert", exported_bert.HEADS, exported_bert.WIDTH, **options)


# Weights of 7 bits keep onnxruntime's sums exact on every processor.
NARROW = {"per_channel": True, "reduce_range": True}
QUANTIZED = {
    "dynamic": (lambda: dynamic(mlp()), "MatMulInteger"),
    "dynamic by channel": (lambda: dynamic(mlp(), INT8, **NARROW), "MatMulInteger"),
    "dynamic convolutions": (lambda: dynamic(cnn()), "ConvInteger"),
    "dynamic and fused": (lambda: saved_by_a_session(dynamic(mlp())), "DynamicQuantizeMatMul"),
    "QDQ": (lambda: static(mlp(), QDQ), "QuantizeLinear"),
    "QDQ in int8": (lambda: static(cnn(), QDQ, INT8, INT8, **NARROW), "QuantizeLinear"),
    "QOperator": (lambda: static(mlp(), QOPERATOR, INT8, INT8), "QGemm"),
    "QOperator convolutions": (
        lambda: static(cnn(), QOPERATOR, UINT8, INT8, **NARROW),
        "QLinearConv",
    ),
    "QOperator functions": (lambda: static(gated(), QOPERATOR), "QLinearSoftmax"),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantised_model_matches_on_inputs_that_it_never_saw(name):
    make, operator = QUANTIZED[name]
    proto = make()
    assert operator in operators(proto)
    assert_matches(compiled(proto), proto, samples(proto, 24, seed=3))


@pytest.mark.parametrize("options", [{"rounding": "fast"}, {"link": "wan"}])
@pytest.mark.parametrize("name", ["dynamic", "QDQ"])
def test_other_settings_round_alike(name, options):
    proto = QUANTIZED[name][0]()
    assert_matches(compiled(proto, **options), proto, samples(proto, 12, seed=3))


@pytest.mark.parametrize(
    ("options", "operator"),
    [({}, "Attention"), ({"use_multi_head_attention": True}, "MultiHeadAttention")],
)
def test_an_optimised_transformer_matches(options, operator):
    proto = optimized_bert(**options)
    fused = {operator, "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    assert fused <= operators(proto)
    program = compiled(proto, texts(8))
    assert_matches(program, proto, texts(8, seed=3))
    assert_matches(program, proto, texts(2, batch=3))


def test_an_optimised_and_quantised_transformer_matches():
    proto = dynamic(optimized_bert())
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators(proto)
    assert_matches(compiled(proto, texts(8)), proto, texts(8, seed=3))


def test_wide_layers_before_a_rounding_keep_the_digits_of_float32():
    """The outliers leave a ring no room for the low bits of the scores and the squares."""
    proto = model(
        """(float[8,64] x) => (float[8,64] n, float[8,8] s, uint8[8,8] q) {
        h = MatMul(x, w) n = LayerNormalization(h, gain) t = Transpose(n) s = MatMul(n, t)
        q = QuantizeLinear(s, scale) }""",
        w=weights(64, 64) * np.float32([30] + [1] * 63),
        gain=np.float32([0.1, 8] + [1] * 62),
        scale=1e3,
    )
    x = normal(8, 64)
    found, expected = obliq.compile(proto, x).run(x).outputs, float_outputs(proto, {"x": x})
    for name in "ns":
        assert np.abs(found[name] - expected[name]).max() < 2**-17 * np.abs(expected[name]).max()


def test_a_tiny_output_column_keeps_its_digits_behind_a_rounding():
    plain = model(
        """(float[N,12] x) => (float[N,4] y) {
        a = MatMul(x, v) t = Tanh(a) m = MatMul(t, w) y = LayerNormalization(m, gain) }""",
        v=weights(12, 8),
        w=weights(8, 4),
        gain=np.float32([1, 1e-8, 1, 1]),
    )
    proto = dynamic(plain)
    assert_matches(compiled(proto), proto, samples(proto, 8, seed=3))


def test_a_quantised_mask_is_refused_where_it_erases_the_scores():
    plain = model(
        """(float[1,4] x, bool[1,4] keep) => (float[1,4] y) {
        mask = Where(keep, zero, lowest) s = Add(x, mask) y = Softmax(s) }""",
        zero=0.0,
        lowest=np.finfo(np.float32).min,
    )
    whole = [{"x": x, "keep": np.ones((1, 4), bool)} for x in normal(8, 1, 4)]
    padded = [feed | {"keep": feed["x"] > -1} for feed in whole]
    options = {"op_types_to_quantize": ["Add"]}
    proto = static(plain, QDQ, feeds=whole, **options)
    assert_matches(compiled(proto, whole), proto, padded)
    with pytest.raises(obliq.UnsupportedModelError, match="its scale spans an attention mask"):
        compiled(static(plain, QDQ, feeds=padded, **options), padded)


def test_weights_of_four_bits_match():
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    plain = model("(float[N,64] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(64, 8))
    quantizer = MatMulNBitsQuantizer(plain, block_size=32, accuracy_level=4)
    quantizer.process()
    proto = quantizer.model.model
    assert operators(proto) == {"MatMulNBits"}
    assert_matches(compiled(proto), proto, samples(proto, 12, seed=3))


@pytest.mark.parametrize("scale", [0.5, 1 / 255, 0.037])
@pytest.mark.parametrize("zero", [np.uint8(3), np.int8(-128), np.int16(77)])
def test_a_static_rounding_is_exact_at_and_around_every_tie(scale, zero):
    ties = (np.arange(-260, 260, dtype=np.float32) + 0.5) * np.float32(scale)
    x = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    text = f"(float[3,520] x) => ({zero.dtype}[3,520] y) {{ y = QuantizeLinear(x, scale, zero) }}"
    proto = model(text, scale=scale, zero=zero)
    found = obliq.compile(proto, x).run(x).outputs["y"]
    np.testing.assert_array_equal(found, float_outputs(proto, {"x": x})["y"])


@pytest.mark.parametrize("size", [1e-5, 1, 1e4])
def test_a_dynamic_rounding_is_exact_on_inputs_of_few_values(size):
    """Counts and pixels put whole groups of entries on a tie, so the scale's last bit matters."""
    proto = model(
        """(float[17] x) => (uint8[17] y, uint8 zero) {
        y, scale, zero = DynamicQuantizeLinear(x) }"""
    )
    steps = np.float32(size) * np.arange(17, dtype=np.float32)
    inputs = [factor * (steps - steps[shift]) for factor in (1, 0.3, 0.7) for shift in (0, 8, 16)]
    inputs += [*np.float32(8 * size) * normal(8, 17), 0 * steps]
    program = obliq.compile(proto, steps, calibration=inputs)
    for number, x in enumerate(inputs):
        found = (program.simulate if number else program.run)(x).outputs
        np.testing.assert_equal(found, float_outputs(proto, {"x": x}))


@pytest.mark.parametrize(
    "quantize", [dynamic, lambda x: static(x, QDQ), lambda x: static(x, QOPERATOR)]
)
def test_no_scale_or_zero_point_is_public(quantize):
    with warnings.catch_warnings():
        warnings.simplefilter("error", obliq.DisclosureWarning)
        first, second = (compiled(quantize(mlp(seed))).report().to_dict() for seed in (1, 2))
    assert first["public_values"] == second["public_values"]
    assert {entry["value"] for entry in first["public_values"]} <= {255}


def test_the_rows_of_a_dynamic_batch_share_their_scale(tmp_path):
    proto = dynamic(mlp())
    program = compiled(proto)
    batch = {"x": normal(3, 12) * np.float32([[1], [0.1], [1]])}
    alone = float_outputs(proto, {"x": batch["x"][1:2]})["y"]
    assert np.abs(float_outputs(proto, batch)["y"][1] - alone).max() > 1e-3
    assert_matches(program, proto, [batch], 1e-3)
    program.save(tmp_path)
    with pytest.raises(obliq.InputError, match="shape"):
        obliq.load(tmp_path).simulate(**batch)


def test_the_rows_of_a_static_batch_stay_independent(tmp_path):
    proto = static(mlp(), QDQ)
    compiled(proto).save(tmp_path)
    assert_matches(obliq.load(tmp_path), proto, samples(proto, 3, batch=5))


def test_noise_far_below_the_tolerance_is_not_paid_for():
    def rounds(proto, **options):
        program = compiled(proto, **options)
        assert_matches(program, proto, samples(proto, 8), options.get("tolerance", TOLERANCE))
        return sum(node["rounds"] for node in program.report().to_dict()["nodes"])

    proto = static(mlp(), QDQ)
    assert 2 * rounds(proto, tolerance=0.2) < rounds(proto)
    assert rounds(static(cnn(), QDQ, QuantType.QUInt16)) < rounds(static(cnn(), QDQ))


def test_a_model_too_deep_to_imitate_warns_of_its_true_cause():
    layers = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(m{i})" for i in range(8))
    matrices = {f"w{i}": 1.5 * weights(32, 32, seed=i) for i in range(8)}
    proto = dynamic(model(f"(float[48,32] x0) => (float[48,32] x8) {{ {layers} }}", **matrices))
    with pytest.warns(obliq.AccuracyWarning, match="rounds its activations.*float file") as caught:
        obliq.compile(proto, normal(48, 32), calibration=list(normal(3, 48, 32)))
    assert not any("fault in obliq" in str(warning.message) for warning in caught)


def test_sums_that_overflow_in_onnxruntime_are_named_and_not_imitated():
    proto = dynamic(mlp(), INT8, per_channel=True)
    feeds, usual = samples(proto, 16), onnxruntime.InferenceSession(proto.SerializeToString())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = compiled(proto, feeds)
    assert_matches(program, proto, feeds)
    found = [list(program.simulate(**feed).outputs.values()) for feed in feeds]
    overflows = worst_error(found, [usual.run(None, feed) for feed in feeds]) > TOLERANCE
    assert ["reduce_range" in str(warning.message) for warning in caught] == [True] * int(overflows)


def test_a_fused_kernel_that_rounds_in_another_way_is_named():
    proto = static(gated(), QDQ)
    with pytest.warns(obliq.AccuracyWarning, match="its fused kernels round in another way"):
        program = compiled(proto)
    assert_matches(program, proto, samples(proto, 8))


def test_a_quantised_text_model_compiles_from_its_folder_and_warns_of_padding(tmp_path):
    onnx.save(dynamic(bert()), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"pad_token_id": 1}))
    save_tokenizer(tmp_path, types=True)
    with pytest.warns(obliq.AccuracyWarning) as caught:
        program = obliq.compile(tmp_path, tokens=[12])
    assert any("padding takes part" in str(warning.message) for warning in caught)
    assert_matches(program, dynamic(bert()), [program.tokenize("Who wrote it?")], 0.02)


@pytest.mark.slow
def test_a_real_quantised_model_matches_but_for_rare_near_ties():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    path = hf_hub_download(name, "onnx/model_quantized.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(8)
    subjects = "The cat", "My sister", "A tired doctor"
    sentences = [f"{who} {what}" for who in subjects for what in ("sat on the mat", "lost it all.")]
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in np.array([[x.ids] for x in tokenizer.encode_batch(sentences)])
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(rounds its activations|a near tie)")
        program = compiled(path, feeds[:3])
    session, errors = onnxruntime.InferenceSession(path), []
    for number, feed in enumerate(feeds):
        (found,) = (program.simulate if number else program.run)(**feed).outputs.values()
        (expected,) = session.run(None, feed)
        errors.append(np.abs(found - expected).max() / np.abs(expected).max())
    assert np.median(errors) < 1e-4
    assert max(errors) < 0.1
