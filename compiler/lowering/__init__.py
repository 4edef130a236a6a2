"""From the IR to a plan: number formats, range checks and instructions."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from obliq.compiler.calibration import Calibration, exponent_above
from obliq.compiler.graph import Graph, Node, Origin
from obliq.compiler.lowering import comparisons
from obliq.compiler.lowering.assembler import Form, TooWideError, Wire
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.fixed import Constant, Context, Fixed, Value
from obliq.compiler.lowering.rules import RULES, Step
from obliq.errors import UnsupportedModelError
from obliq.runtime.plan import InputSpec, Layer, Link, OutputSpec, Plan, Weights

# The client rounds its own input for free, so it enters with bits to spare.
_INPUT_BITS = 48
_OUTPUT_EXTRA_BITS = 6
_CURE = "Declare narrower input_ranges, or calibrate on data without extreme values."


def lower(
    graph: Graph, calibration: Calibration, precision: int, link: Link, table_slack: int = 0
) -> tuple[Plan, Weights]:
    """`precision` is the number of bits to keep below each value's typical magnitude."""
    context = Context(precision, link, table_slack)
    nodes = graph.nodes()
    readers = Counter(source for node in nodes for source in node.inputs)
    readers.update(output.node for output in graph.outputs)
    values: dict[Node, Value] = {}
    numbers: dict[Origin, int] = {}
    layers: dict[Origin, Layer] = {}
    inputs: list[InputSpec] = []
    for node in nodes:
        if node.op == "constant":
            values[node] = Constant(node.attributes["value"], node.attributes["public"])
            continue
        context.assembler.layer = numbers.setdefault(node.origin, len(numbers))
        try:
            if node.op == "input":
                value = _enter(context, node, calibration, inputs)
            else:
                operands = [values[source] for source in node.inputs]
                value = RULES[node.op](Step(context, node, operands, calibration))
            layers[node.origin] = Layer(
                node.origin.name, node.origin.op, value.bits, value.fraction
            )
        except TooWideError as error:
            raise UnsupportedModelError(
                f"{node.origin.name} ({node.origin.op}) cannot be compiled: {error}. {_CURE}"
            ) from None
        values[node] = replace(value, seen=calibration.values[node], exact=node.kind != "float")
        for source in node.inputs:
            readers[source] -= 1
            if not readers[source]:
                del values[source]

    context.assembler.layer = len(layers)
    try:
        results = [_rounded(context, values[output.node]) for output in graph.outputs]
        _reveal(context, results)
        registers, instructions = context.assembler.finish()
    except TooWideError as error:
        raise UnsupportedModelError(f"The model cannot be compiled: {error}. {_CURE}") from None
    plan = Plan(
        registers=registers,
        instructions=instructions,
        layers=(*layers.values(), Layer("outputs", "Reveal", results[0].bits, results[0].fraction)),
        inputs=tuple(inputs),
        outputs=tuple(
            OutputSpec(output.name, output.node.shape, output.dtype, result.fraction)
            for output, result in zip(graph.outputs, results, strict=True)
        ),
        checked=bool(context.digests),
        link=link,
    )
    return plan, context.weights


def _enter(context: Context, node: Node, calibration: Calibration, specs: list[InputSpec]) -> Fixed:
    name, dtype = node.attributes["name"], node.attributes["dtype"]
    low, high, is_id = calibration.inputs[name]
    fraction = _INPUT_BITS - exponent_above(max(-low, high) or 1.0) if node.kind == "float" else 0
    bounds = Bounds.between(low, high, node.shape).rounded(2.0**-fraction)
    wire, form = (
        Wire(bounds.low.size, with_client=True),
        Form("input", {"position": len(specs)}, []),
    )
    context.assembler.emit([], [wire], lambda _: form, kept=True)
    specs.append(InputSpec(name, node.shape, dtype, fraction, low, high, is_id))
    return Fixed(wire, node.shape, fraction, bounds)


def _rounded(context: Context, value: Value) -> Fixed:
    """Bits far below the precision hold only rounding noise, which the client should not see."""
    x = context.materialise(value)
    fraction = (
        context.fraction_for(min(x.stats.typical, 2**8 * x.stats.smallest)) + _OUTPUT_EXTRA_BITS
    )
    return x if x.exact else context.with_fraction(x, min(fraction, x.fraction))


def _reveal(context: Context, results: list[Fixed]) -> None:
    verdict = context.verdict()
    for position, x in enumerate(results):
        bits = 1 if x.xor else x.bits
        if verdict is not None:
            x = comparisons.select(context, comparisons.shared_bit(verdict, ()), x)
        context.reveal(x.wire, bits, position)
    if verdict is not None:
        context.reveal(verdict, 1, len(results))
