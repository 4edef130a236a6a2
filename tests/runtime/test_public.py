import json
import zlib
from dataclasses import replace

import pytest
from obliq import _kernels
from obliq.plan import Instruction, Register
from obliq.runtime.bundle import public
from obliq.runtime.bundle.public import FormatError, decode_public, encode_public


def test_encoding_is_stable(mlp_program):
    data = mlp_program.bundle.public
    assert encode_public(decode_public(data)) == data


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("version", 0),
        ("version", 1),
        ("version", 5),
        ("plans", []),
        ("plans.0.link", "other"),
        ("plans.0.has_range_bit", "yes"),
        ("plans.0.layers", []),
        ("plans.0.outputs", []),
        ("plans.0.registers.0.size", -1),
        ("plans.0.registers.0.size", 2**70),
        ("plans.0.registers.0.ring", 65),
        ("plans.0.instructions.0.op", "reveal_to_server"),
        ("plans.0.instructions.0.outputs", [10**6]),
        ("plans.0.inputs.0.shape", [-1, -8]),
        ("plans.0.inputs.0.shape", [1, 9]),
        ("plans.0.inputs.0.fraction", 200),
        ("plans.0.inputs.0.low", float("nan")),
        ("plans.0.outputs.0.dtype", "object"),
        ("plans.0.outputs.0.shape", [3, 1]),
        ("vocabulary", {"tokenizer_json": "", "pad_id": 2**70}),
        ("task", "other"),
        ("task", "embedding"),
    ],
)
def test_a_hostile_field_is_refused(mlp_program, path, value):
    holder = document = json.loads(zlib.decompress(mlp_program.bundle.public))
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in parents:
        holder = holder[key]
    holder[last] = value
    with pytest.raises(FormatError):
        decode_public(zlib.compress(json.dumps(document).encode()))


def test_a_plan_cannot_keep_its_reader_busy(mlp_program):
    """Each of these products takes a search for its packing."""
    count, size = 30_000, 2**26
    shape = {"batch": 1, "rows": 2**13, "inner": 2**13, "columns": 2**13, "weight": 0}
    instructions = [Instruction("input", (), (0,), {"position": 0}, 0)]
    instructions += [Instruction("linear", (0,), (i,), shape, 0) for i in range(1, count)]
    plan = replace(
        mlp_program.plan, registers=(Register(size, 32),) * count, instructions=tuple(instructions)
    )
    with pytest.raises(_kernels.PlanError, match="too long to check"):
        plan.check_within(0.05)
    with pytest.raises(FormatError, match="too long to check"):
        decode_public(mlp_program.bundle.public, 0)


def test_a_compression_bomb_is_refused():
    with pytest.raises(FormatError, match="larger than"):
        decode_public(zlib.compress(b" " * (public.MAX_BYTES + 100), 1))


def test_deep_nesting_is_refused():
    with pytest.raises(FormatError):
        decode_public(zlib.compress(b"[" * 100_000))
