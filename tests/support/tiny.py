"""Models that compile in a moment, each with its float result."""

import json
from dataclasses import replace

import numpy as np
import obliq
import onnx
from onnx import TensorProto, helper, numpy_helper

FEATURES = 8
WORDS = ["[PAD]", "[UNK]", "[CLS]", "good", "bad", "film"]
TOLERANCE = 0.02

_random = np.random.default_rng(7)
_W1, _W2, _TABLE = (
    _random.normal(0, 0.4, shape).astype(np.float32)
    for shape in [(FEATURES, 16), (16, 3), (len(WORDS), 2)]
)


def rows(count=1, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, FEATURES)).astype(np.float32)


def mlp_result(x):
    return np.maximum(x @ _W1, 0) @ _W2


def is_right(result, x):
    actual, expected = np.asarray(result), mlp_result(x)
    return actual.shape == expected.shape and np.abs(actual - expected).max() < TOLERANCE


def mlp_model(scale=1.0, input_name="x", layer_name="first"):
    nodes = [
        helper.make_node("MatMul", [input_name, "w1"], ["hidden"], name=layer_name),
        helper.make_node("Relu", ["hidden"], ["active"], name="relu"),
        helper.make_node("MatMul", ["active", "w2"], ["y"], name="second"),
    ]
    return _model(
        nodes,
        [(input_name, TensorProto.FLOAT, ["batch", FEATURES])],
        [("y", TensorProto.FLOAT, ["batch", 3])],
        {"w1": _W1, "w2": _W2 * np.float32(scale)},
    )


def compile_mlp(batch=1, **options):
    name = options.get("input_name", "x")
    return obliq.compile(mlp_model(**options), rows(batch), input_ranges={name: (-1, 1)})


def gate_program():
    """Doubles its one input. Its range bit is that input's sign: a check fails unless x > 0."""
    model = _model(
        [
            helper.make_node("Add", ["x", "x"], ["y"]),
            helper.make_node("Greater", ["x", "zero"], ["held"]),
        ],
        [("x", TensorProto.FLOAT, [1, 1])],
        [("y", TensorProto.FLOAT, [1, 1]), ("held", TensorProto.BOOL, [1, 1])],
        {"zero": np.zeros((), np.float32)},
    )
    program = obliq.compile(model, np.ones((1, 1), np.float32), input_ranges={"x": (-2, 2)})
    assert not program.plan.has_range_bit
    plan = replace(program.plan, outputs=program.plan.outputs[:1], has_range_bit=True, rowwise=True)
    return obliq.Program(plan, program.weights, {})


def text_result(text):
    return _TABLE[[WORDS.index(word) for word in ["[CLS]", *text.split()]]].sum(0, keepdims=True)


def tokenizer_json():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A", special_tokens=[("[CLS]", WORDS.index("[CLS]"))]
    )
    tokenizer.enable_truncation(3)
    return tokenizer.to_str()


def save_text_model(folder):
    """A Hugging Face folder with an ONNX classifier that sums its words' rows."""
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"]),
        helper.make_node("Cast", ["attention_mask"], ["kept"], to=TensorProto.FLOAT),
        helper.make_node("Unsqueeze", ["kept", "last"], ["column"]),
        helper.make_node("Mul", ["embedded", "column"], ["masked"]),
        helper.make_node("ReduceSum", ["masked", "words"], ["logits"], keepdims=0),
    ]
    model = _model(
        nodes,
        [(name, TensorProto.INT64, ["batch", "n"]) for name in ("input_ids", "attention_mask")],
        [("logits", TensorProto.FLOAT, ["batch", 2])],
        {"table": _TABLE, "last": np.array([2]), "words": np.array([1])},
    )
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    (folder / "tokenizer.json").write_text(tokenizer_json())
    config = {"id2label": {"0": "NO", "1": "YES"}, "max_position_embeddings": 32}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _model(nodes, inputs, outputs, weights):
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info(*info) for info in inputs],
        [helper.make_tensor_value_info(*info) for info in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
