"""Branches, loops and sequences, all resolved at compile time."""

from __future__ import annotations

from collections.abc import Sequence

from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, Value, attributes_of, rule
from obliq.converters.tensors import read_tensor
from obliq.ir.builder import Builder, GraphError, is_constant
from obliq.ir.graph import Node

MAX_TURNS = 4096


@rule("If", note="On a secret condition both branches run, and must give the same shapes")
def if_(b: Builder, op: Operator) -> Outputs:
    def branch(taken: bool) -> list[Value]:
        return op.inline(op.attribute("then_branch" if taken else "else_branch"), [])

    if is_constant(op[0]):
        return tuple(branch(bool(op.fixed(op[0], "condition").item())))
    pairs = list(zip(_tensors(branch(True)), _tensors(branch(False)), strict=True))
    if any(first.shape != second.shape for first, second in pairs):
        raise GraphError("its result's shape would reveal its secret condition; use equal shapes")
    return tuple(b.where(b.reshape(op[0], ()), first, second) for first, second in pairs)


@rule("Loop", note=f"Unrolled: a constant count of at most {MAX_TURNS} turns")
def loop(b: Builder, op: Operator) -> Outputs:
    count = op.number(0, "trip count", None)
    proceed = op.optional(1) or b.lift(True)
    carried = [value for value in op.inputs[2:] if value is not None]
    collected: list[list[Node]] = []
    is_counted = count is not None and count <= MAX_TURNS and _passes_its_condition_on(op)
    while len(collected) != count and op.fixed(proceed, "condition").item():
        if len(collected) == MAX_TURNS:
            raise GraphError(f"it has more than {MAX_TURNS} turns; use fewer")
        turn = len(collected)
        inputs = [b.lift(turn), proceed, *carried]
        results = op.inline(op.attribute("body"), inputs, count - turn - 1 if is_counted else 0)
        if op.optional(1):
            (proceed,) = _tensors(results[:1])
        carried = results[1 : 1 + len(carried)]
        collected.append(_tensors(results[1 + len(carried) :]))
    return *carried, *(algebra.stack(b, column, 0) for column in zip(*collected, strict=True))


def _passes_its_condition_on(loop: Operator) -> bool:
    """Whether nothing but the count can end the loop."""
    body = loop.attribute("body")
    given = body.input[1].name
    copies = [x.output[0] for x in body.node if x.op_type == "Identity" and x.input[0] == given]
    return not loop.optional(1) or body.output[0].name in [given, *copies]


@rule("Scan", note="Unrolled. From opset 9 on")
def scan(b: Builder, op: Operator) -> Outputs:
    states = len(op.inputs) - op.attribute("num_scan_inputs")
    carried, scanned = op.tensors()[:states], op.tensors()[states:]
    if _is_distance_scan(op) and [len(x.shape) for x in op.tensors()] == [2, 2]:
        return op[0], b.transpose(algebra.squared_distances(b, op[0], op[1]), [1, 0])

    def settings(side: str, count: int) -> list[tuple[int, int]]:
        axes = op.attribute(f"scan_{side}_axes", [0] * count)
        backwards = op.attribute(f"scan_{side}_directions", [0] * count)
        return [(axis, -1 if flag else 1) for axis, flag in zip(axes, backwards, strict=True)]

    feeds = [
        [algebra.entry(b, x, axis, index) for index in range(x.shape[axis])[::order]]
        for x, (axis, order) in zip(scanned, settings("input", len(scanned)), strict=True)
    ]
    collected = []
    for turn, entries in enumerate(zip(*feeds, strict=True), 1):
        inputs = [*carried, *entries]
        results = _tensors(op.inline(op.attribute("body"), inputs, len(feeds[0]) - turn))
        carried = results[:states]
        collected.append(results[states:])
    columns = zip(zip(*collected, strict=True), settings("output", len(collected[0])), strict=True)
    return *carried, *(algebra.stack(b, column[::order], axis) for column, (axis, order) in columns)


def _is_distance_scan(op: Operator) -> bool:
    """Match the loop over stored rows in which scikit-learn's exporter measures distances."""
    body = op.attribute("body")
    kinds = [node.op_type for node in body.node]
    if kinds != ["Identity", "Sub", "ReduceSumSquare", "Identity"] or len(op.proto.attribute) != 2:
        return False
    kept, gap, total, result = body.node
    rows, stored = ([info.name for info in body.input] * 2)[:2]
    settings = attributes_of(total)
    named = [x for x in body.initializer if x.name in total.input[1:]]
    axes = read_tensor(named[0]).tolist() if named else settings.get("axes")
    return (
        (list(kept.input), list(gap.input)) == ([rows], [rows, stored])
        and (total.input[0], result.input[0]) == (gap.output[0], total.output[0])
        and [info.name for info in body.output] == [kept.output[0], result.output[0]]
        and (axes, settings.get("keepdims"), op.attribute("num_scan_inputs")) == ([1], 0, 1)
    )


@rule("SequenceConstruct", "SequenceEmpty")
def sequence_construct(b: Builder, op: Operator) -> Outputs:
    return op.tensors()


@rule("SequenceAt", note="Constant position")
def sequence_at(b: Builder, op: Operator) -> Node:
    position: int = op.number(1, "position")
    return op.sequence(0)[position]


@rule("SequenceInsert", note="Constant position")
def sequence_insert(b: Builder, op: Operator) -> Outputs:
    items = list(op.sequence(0))
    items.insert(op.number(2, "position", len(items)), op[1])
    return items


@rule("SequenceErase", note="Constant position")
def sequence_erase(b: Builder, op: Operator) -> Outputs:
    items = list(op.sequence(0))
    del items[op.number(1, "position", -1)]
    return items


@rule("SequenceLength")
def sequence_length(b: Builder, op: Operator) -> Node:
    return b.lift(len(op.sequence(0)))


@rule("SplitToSequence")
def split_to_sequence(b: Builder, op: Operator) -> Outputs:
    x, axis, split = op[0], op.attribute("axis", 0), op.structure(1, "split", None)
    length = x.shape[axis]
    if split is None and not op.attribute("keepdims", 1):
        return [algebra.entry(b, x, axis, index) for index in range(length)]
    if not isinstance(split, list):
        size = split or 1
        split = [min(size, length - start) for start in range(0, length, size)]
    return algebra.chunks(b, x, axis, split)


@rule("ConcatFromSequence")
def concat_from_sequence(b: Builder, op: Operator) -> Node:
    join = algebra.stack if op.attribute("new_axis", 0) else Builder.concat
    return join(b, op.sequence(0), op.attribute("axis"))


def _tensors(values: Sequence[Value]) -> list[Node]:
    tensors = [value for value in values if isinstance(value, Node)]
    if len(tensors) != len(values):
        raise GraphError("its body gives a sequence where a tensor is needed")
    return tensors
