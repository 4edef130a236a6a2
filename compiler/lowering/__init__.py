"""From the IR to a plan: number formats, range checks and instructions."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from obliq._kernels import failure
from obliq.compiler.calibration import Calibration, exponent_above
from obliq.compiler.lowering import formats
from obliq.compiler.lowering.assembler import Assembler, TooWideError
from obliq.compiler.lowering.bounds import Bounds
from obliq.compiler.lowering.context import Context
from obliq.compiler.lowering.fixed import INPUT_BITS, Constant, Fixed, Value
from obliq.compiler.lowering.linear.convolution import convolution_of
from obliq.compiler.lowering.lookups import embedding
from obliq.compiler.lowering.noise import Noise
from obliq.compiler.lowering.nonlinear import comparisons
from obliq.compiler.lowering.nonlinear.guards import guarded_dividends
from obliq.compiler.lowering.parameters import Parameter, Parameters
from obliq.compiler.lowering.rules import RULES, Step
from obliq.compiler.passes.pooling import rectified_maxima
from obliq.compiler.settings import Settings
from obliq.errors import UnsupportedModelError
from obliq.ir.formulas import lossless_nodes
from obliq.ir.graph import Graph, Node, Origin
from obliq.plan import InputSpec, Layer, OutputSpec, Plan, Weights

_OUTPUT_EXTRA_BITS = 6
_CURE = "Declare narrower input_ranges, or calibrate on data without extreme values."


def lower(
    graph: Graph,
    calibration: Calibration,
    precision: int,
    settings: Settings,
    table_slack: int = 0,
    *,
    parameters: Parameters | None = None,
    check_assumptions: bool = False,
) -> tuple[Plan, Weights]:
    """`precision` is the number of bits to keep below each value's typical magnitude.

    `parameters` holds what other plans of the same model have made of its weights.
    """
    # Half of a query's chance to fail is for its lookups. The kernels keep the rest below that.
    lookups = sum(x.op in ("gather", "lookup") and embedding.is_hashed(x) for x in graph.nodes())
    risk = failure.OF_A_QUERY / 2 / max(lookups, 1)
    known, demands = parameters or Parameters(), dict[Parameter, int]()
    while True:
        assembler = Assembler(settings.rounding)
        context = Context(
            precision,
            settings.link,
            table_slack,
            check_assumptions,
            risk,
            assembler,
            known,
            demands,
        )
        plan = _lowered(context, graph, calibration, settings)
        # Where a later use of a parameter wanted more bits, all its uses now get those.
        if not context.has_new_demands:
            break
    if plan.schedule.failure > failure.OF_A_QUERY:
        raise UnsupportedModelError(
            "One query of this size would fail more than once in 2^40. Use a smaller batch."
        )
    return plan, assembler.weights


def _lowered(context: Context, graph: Graph, calibration: Calibration, settings: Settings) -> Plan:
    convolutions = {node: convolution_of(node, context.link) for node in graph.nodes()}
    sources = {
        node: (found.image, *node.inputs[1:]) if found else node.inputs
        for node, found in convolutions.items()
    }
    readers = Counter(output.node for output in graph.outputs)
    for node in reversed(sources):
        readers.update(sources[node] if readers[node] else ())
    lossless, rectifiers = lossless_nodes(graph), rectified_maxima(graph)
    dividends = guarded_dividends(graph, calibration.zero_rows)
    noise = Noise(graph, calibration, context.precision, settings.tolerance)
    values: dict[Node, Value] = {}
    numbers: dict[Origin, int] = {}
    layers: dict[Origin, Layer] = {}
    inputs: list[InputSpec] = []
    for node in [node for node in sources if readers[node] or node.op == "input"]:
        if node.op == "constant":
            values[node] = Constant(node.attributes["value"], node.attributes["public"])
            continue
        context.assembler.layer = numbers.setdefault(node.origin, len(numbers))
        try:
            if node.op == "input":
                value = _enter(context, node, calibration, inputs)
            else:
                operands = [values[source] for source in sources[node]]
                dividend = values.get(dividends[node]) if node in dividends else None
                facts = node in lossless, dividend, convolutions[node], rectifiers.get(node)
                value = RULES[node.op](Step(context, node, operands, calibration, noise, *facts))
            layers[node.origin] = Layer(
                node.origin.name, node.origin.op, value.bits, value.fraction
            )
        except TooWideError as error:
            raise UnsupportedModelError(
                f"{node.origin} cannot be compiled: {error}. {_CURE}"
            ) from None
        values[node] = replace(value, seen=calibration.values[node], exact=node.kind != "float")
        for source in sources[node]:
            readers[source] -= 1
            if not readers[source]:
                del values[source]

    context.assembler.layer = len(layers)
    try:
        results = [_rounded(context, values[output.node]) for output in graph.outputs]
        _reveal(context, results)
        registers, instructions = context.pools.finish()
    except TooWideError as error:
        raise UnsupportedModelError(f"The model cannot be compiled: {error}. {_CURE}") from None
    return Plan(
        registers=registers,
        instructions=instructions,
        layers=(*layers.values(), Layer("outputs", "Reveal", results[0].bits, results[0].fraction)),
        inputs=tuple(inputs),
        outputs=tuple(
            OutputSpec(output.name, output.node.shape, output.dtype, result.fraction)
            for output, result in zip(graph.outputs, results, strict=True)
        ),
        has_range_bit=bool(context.checks.digests),
        link=settings.link,
        rounding=settings.rounding,
        faults=tuple(context.checks.faults),
    )


def _enter(context: Context, node: Node, calibration: Calibration, specs: list[InputSpec]) -> Fixed:
    name, dtype = node.attributes["name"], node.attributes["dtype"]
    low, high, is_id = calibration.inputs[name]
    fraction = INPUT_BITS - exponent_above(max(-low, high) or 1.0) if node.kind == "float" else 0
    bounds = Bounds.between(low, high, node.shape).rounded(2.0**-fraction)
    wire = context.assembler.input(len(specs), bounds.low.size)
    specs.append(InputSpec(name, node.shape, dtype, fraction, low, high, is_id))
    return Fixed(wire, node.shape, fraction, bounds)


def _rounded(context: Context, value: Value) -> Fixed:
    """Drop an output's lowest bits. They hold only noise, which the client need not see."""
    x = formats.materialise(context, value)
    fraction = (
        context.fraction_for(min(x.stats.typical, 2**8 * x.stats.smallest)) + _OUTPUT_EXTRA_BITS
    )
    # A whole number stays whole.
    return x if x.exact else formats.with_fraction(context, x, min(max(fraction, 0), x.fraction))


def _reveal(context: Context, results: list[Fixed]) -> None:
    range_bit = context.checks.range_bit()
    for position, x in enumerate(results):
        bits = 1 if x.xor else x.bits
        if range_bit is not None:
            x = comparisons.select(context, comparisons.shared_bit(range_bit, ()), x)
        context.assembler.reveal(x.wire, bits, position)
    if range_bit is not None:
        context.assembler.reveal(range_bit, 1, len(results))
