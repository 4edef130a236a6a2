"""A plan may come from the peer, so nothing in it is trusted."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from obliq import _kernels

from .sketch import Sketch, every_instruction, quick_instructions, random_secrets

LIMIT = 2**28


def valid():
    return every_instruction(random_secrets(0), random_secrets(1))


def first(sketch, op):
    return next(instruction for instruction in sketch.instructions if instruction[0] == op)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("input", {"position": 1}, "position"),
        ("reveal", {"position": 5}, "position"),
        ("reveal", {"bits": 33}, "bits"),
        ("constant", {"values": [1, 2]}, "number of values"),
        ("scale", {"values": []}, "number of values"),
        ("view", {"offset": 1}, "leaves its tensor"),
        ("view", {"strides": [1, -1]}, "leaves its tensor"),
        ("view", {"strides": [1, 2**62]}, "bad axis"),
        ("view", {"strides": [1]}, "rank"),
        ("view", {"shape": [2**32, 2**32]}, "elements"),
        ("take", {"indices": [0, 100]}, "bad index"),
        ("take", {"indices": [0, -1]}, "bad index"),
        ("sum", {"length": 5}, "wrong size"),
        ("concat", {"outer": 3}, "wrong size"),
        ("one_hot", {"classes": 101}, "wrong size"),
        ("digest", {"bits": 0}, "bits"),
        ("truncate", {"shift": 9}, "too narrow"),
        ("rescale", {"bits": 3}, "bits"),
        ("negative", {"bits": 33}, "bits"),
        ("is_zero", {"bits": [1, 2]}, "bits"),
        ("flute", {"table": [0, 1, 1]}, "number of entries"),
        ("spline", {"coefficients": [0]}, "number of coefficients"),
        ("spline", {"cell_bits": 13}, "cell_bits"),
        ("spline", {"shift": 30}, "too narrow"),
        ("multiply", {"bits": 31}, "fills the ring"),
        ("linear", {"inner": LIMIT}, "elements"),
        ("matmul", {"rows": 9}, "wrong size"),
        ("squares", {"inner": 7}, "wrong size"),
        ("fable", {"buckets": 2}, "buckets"),
        ("fable", {"groups": 3}, "wrong size"),
    ],
)
def test_a_bad_attribute_is_named(op, change, message):
    s = valid()
    first(s, op)[3].update(change)
    with pytest.raises(_kernels.PlanError, match=rf"\({op}\).*{message}"):
        s.schedule()


def test_every_attribute_and_operand_is_required():
    for index, (op, inputs, outputs, attributes) in enumerate(valid().instructions):
        # Released plans have no `hidden`, and its absence means fast rounding.
        required = attributes.keys() - {"hidden"}
        # Without these, a pool is for plain shared factors, and shares reach its prime by scaling.
        optional = {"pool": {"weights", "cached", "runs"}, "pooled": {"bits", "transposed"}}
        required -= (optional | {"append": {"bits"}}).get(op, set())
        # Without these, both parties get the copy, and each index has a tree of its own.
        required -= {"refresh": {"to_client"}, "scatter": {"buckets"}}.get(op, set())
        lacking = [{k: v for k, v in attributes.items() if k != name} for name in required]
        lacking.append(attributes | {"unknown": 1})
        broken = [(op, inputs, outputs, rest) for rest in lacking]
        broken += [(op, inputs[1:], outputs, attributes)] if inputs else []
        broken += [(op, inputs, outputs[1:], attributes)] if outputs else []
        for instruction in broken:
            s = valid()
            s.instructions[index] = instruction
            with pytest.raises(_kernels.PlanError, match=f"instruction {index} "):
                s.schedule()


ENTER = ("input", [], [0], {"position": 0})


@pytest.mark.parametrize(
    ("registers", "instructions"),
    [
        ([(0, 8)], []),
        ([(LIMIT + 1, 8)], []),
        ([(-1, 8)], []),
        ([(1, 0)], []),
        ([(1, 65)], []),
        ([(1, 8)], [("open", [], [0], {})]),
        ([(1, 8)], [("input", [], [1], {"position": 0})]),
        ([(1, 8)], [("input", [], [0], {"position": 2**64})]),
        ([(1, 8)], [("input", [], [0], {"position": "0"})]),
        ([(1, 8)], [ENTER, ENTER]),
        ([(1, 8)], [("add", [0, 0], [0], {})]),
        ([(1, 8), (1, 9)], [ENTER, ("add", [0, 0], [1], {})]),
        ([(1, 8), (2, 8)], [ENTER, ("add", [0, 0], [1], {})]),
    ],
)
def test_bad_structure(registers, instructions):
    with pytest.raises(_kernels.PlanError):
        _kernels.Schedule(registers, instructions, few_bytes=False)


@pytest.mark.parametrize("holder", ["both", "server"])
def test_ids_must_be_the_clients_own(holder):
    s = Sketch()
    s.emit("one_hot", [s.value([1], 8, holder)], (4, 8), classes=4)
    with pytest.raises(_kernels.PlanError, match="client's own"):
        s.schedule()


def huge_lookups(count, groups):
    s = Sketch()
    ids = s.emit("input", [], (groups, 32), position=0)
    table = {"weight": 0, "rows": 2**24, "columns": 1, "buckets": 3}
    for _ in range(count):
        s.emit("fable", [ids], (3 * groups, 18), (3 * groups, 18), groups=groups, **table)
    return s


@pytest.mark.parametrize(("count", "groups"), [(3, 1), (1, 2**25)], ids=["memory", "overflow"])
def test_a_short_plan_cannot_ask_for_unbounded_tables(count, groups):
    with pytest.raises(_kernels.PlanError):
        huge_lookups(count, groups).schedule()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda weights: weights[:-1],
        lambda weights: [*weights[:-1], weights[-1][:-1]],
        lambda weights: [*weights[:-1], weights[-1].astype(np.int64)],
        lambda weights: [*weights[:-1], weights[-1].astype(np.float16)],
        lambda weights: [*weights[:-1], np.repeat(weights[-1], 2)[::2]],
        lambda weights: [*weights[:-1], np.zeros(300, "V0")],
    ],
    ids=["missing", "short", "wide", "float", "strided", "void"],
)
def test_weights_must_fit(spoil):
    s = quick_instructions(random_secrets(0), random_secrets(1))
    with pytest.raises(_kernels.PlanError, match="weights"):
        _kernels.EncodedWeights(s.schedule(), spoil(s.weights))
    with pytest.raises(_kernels.PlanError, match="weights"):
        s.schedule().simulate(spoil(s.weights), s.inputs)


def test_inputs_must_fit():
    s = valid()
    for inputs in (s.inputs[:-1], s.inputs[::-1], [*s.inputs, s.inputs[0]]):
        with pytest.raises(_kernels.PlanError, match="inputs"):
            s.schedule().simulate(s.weights, inputs)


NUMBERS = st.integers(-1, 66) | st.sampled_from([4096, LIMIT, 2**32, 2**63 - 1, -(2**63)])


@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_plan_is_refused_or_runs_at_its_declared_cost(parties, data):
    s = valid()
    _, inputs, outputs, attributes = data.draw(st.sampled_from(s.instructions))
    place = data.draw(st.sampled_from([*attributes, *inputs, *outputs]))
    if place in attributes:
        attributes[place] = data.draw(NUMBERS | st.lists(NUMBERS, max_size=3))
    elif place in inputs and data.draw(st.booleans()):
        inputs[inputs.index(place)] = data.draw(st.integers(0, len(s.registers)))
    else:
        size, ring = s.registers[place]
        number = data.draw(NUMBERS)
        s.registers[place] = data.draw(st.sampled_from([(number, ring), (size, number)]))
    try:
        expected = s.simulate()
    except _kernels.PlanError:
        return
    assert list(map(len, parties.query(s))) == list(map(len, expected))
