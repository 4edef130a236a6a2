"""From the IR to a plan: number formats, range checks and instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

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
from obliq.compiler.lowering.pools import finish_together
from obliq.compiler.lowering.rules import RULES, Step
from obliq.compiler.lowering.state import VERDICT, state_formats
from obliq.compiler.passes.pooling import rectified_maxima
from obliq.compiler.settings import Settings
from obliq.errors import UnsupportedModelError
from obliq.ir.formulas import lossless_nodes
from obliq.ir.graph import KEEPING, Graph, Node, Origin
from obliq.plan import InputSpec, Layer, OutputSpec, Plan, Weights

_OUTPUT_EXTRA_BITS = 6
_CURE = "Declare narrower input_ranges, or calibrate on data without extreme values."


class Entry(NamedTuple):
    """One graph of a model. Entry points have names, and run in turn on one state."""

    graph: Graph
    calibration: Calibration
    name: str | None = None
    # So many runs in a row share their triples.
    runs: int = 1


class Lowered(NamedTuple):
    plan: Plan
    # The operand of each `argmax`: its register, its fraction and its width.
    scores: list[tuple[int, int, int]]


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
    (lowered,), weights = lower_entries(
        [Entry(graph, calibration)],
        precision,
        settings,
        table_slack,
        parameters=parameters,
        check_assumptions=check_assumptions,
    )
    return lowered.plan, weights


def lower_entries(
    entries: Sequence[Entry],
    precision: int,
    settings: Settings,
    table_slack: int = 0,
    *,
    parameters: Parameters | None = None,
    check_assumptions: bool = False,
) -> tuple[list[Lowered], Weights]:
    """As `lower`, for graphs that share their weights, their pools and their states."""
    states = None
    if any(entry.name for entry in entries):
        states = state_formats([entry[:2] for entry in entries], precision)
    known, demands = parameters or Parameters(), dict[Parameter, int]()
    while True:
        first = Assembler(settings.rounding)
        contexts = [
            Context(
                precision,
                settings.link,
                table_slack,
                check_assumptions,
                _lookup_risk(entry.graph),
                first.sibling(),
                known,
                demands,
                states,
                entry.runs,
            )
            for entry in entries
        ]
        drafts = [_drafted(*pair, settings) for pair in zip(contexts, entries, strict=True)]
        # Where a later use of a parameter wanted more bits, all its uses now get those.
        if not any(context.has_new_demands for context in contexts):
            break
    with _refusing("The model"):
        listings = finish_together([context.pools for context in contexts])
    lowered = [
        Lowered(
            replace(draft, registers=registers, instructions=instructions),
            [
                (context.assembler.numbers[x], fraction, bits)
                for x, fraction, bits in context.scores
            ],
        )
        for context, draft, (registers, instructions) in zip(
            contexts, drafts, listings, strict=True
        )
    ]
    if any(plan.schedule.failure > failure.OF_A_QUERY for plan, _ in lowered):
        raise UnsupportedModelError(
            "One query of this size would fail more than once in 2^40. Use a smaller batch."
        )
    return lowered, first.weights


def _lookup_risk(graph: Graph) -> float:
    """Half of a query's chance to fail is for its lookups. The kernels keep the rest below that."""
    lookups = sum(x.op in ("gather", "lookup") and embedding.is_hashed(x) for x in graph.nodes())
    return failure.OF_A_QUERY / 2 / max(lookups, 1)


@contextmanager
def _refusing(part: object) -> Iterator[None]:
    try:
        yield
    except TooWideError as error:
        raise UnsupportedModelError(f"{part} cannot be compiled: {error}. {_CURE}") from None


def _drafted(context: Context, entry: Entry, settings: Settings) -> Plan:
    """Emit the graph's instructions. Return its plan without them, since no ring is known yet."""
    graph, calibration = entry.graph, entry.calibration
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
        with _refusing(node.origin):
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
        values[node] = replace(value, seen=calibration.values[node], exact=node.kind != "float")
        for source in sources[node]:
            readers[source] -= 1
            if not readers[source]:
                del values[source]

    context.assembler.layer = len(layers)
    outputs = [output for output in graph.outputs if output.node.op not in KEEPING]
    with _refusing("The model"):
        results = [_rounded(context, values[output.node]) for output in outputs]
        if entry.name:
            context.checks.carry_over(VERDICT)
        if results:
            _reveal(context, results)
    bits, fraction = (results[0].bits, results[0].fraction) if results else (0, 0)
    return Plan(
        registers=(),
        instructions=(),
        layers=(*layers.values(), Layer("outputs", "Reveal", bits, fraction)),
        inputs=tuple(inputs),
        outputs=tuple(
            OutputSpec(output.name, output.node.shape, output.dtype, result.fraction)
            for output, result in zip(outputs, results, strict=True)
        ),
        has_range_bit=bool(results and context.checks.digests),
        link=settings.link,
        rounding=settings.rounding,
        faults=tuple(context.checks.faults),
        entry=entry.name,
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
