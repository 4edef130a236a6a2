"""What a program costs, layer by layer, and what it makes public."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from obliq import _kernels
from obliq.formatting import format_bytes, printable
from obliq.plan import Layer, Plan, PublicValue, Rounding
from obliq.plan import instructions as ops
from obliq.plan.accuracy import Accuracy
from obliq.plan.choice import batch_of
from obliq.plan.decoding import CHUNK, STEP, capacity_of
from obliq.runtime.bundle.contents import Bundle
from obliq.runtime.bundle.public import fingerprint
from obliq.runtime.report import privacy
from obliq.runtime.text import bucket_of

COLUMNS = ("layer", "op", "protocol", "format", "offline", "online", "rounds")
NOTE = (
    "A format is a signed width / the bits after the binary point. Independent layers share "
    "their rounds. The bytes are those of a connection's first query."
)


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    protocol: str
    bits: int
    fraction: int
    offline_bytes: int
    online_bytes: int
    rounds: int

    def cells(self) -> tuple[str, ...]:
        return (
            printable(self.name),
            printable(self.op),
            self.protocol,
            f"{self.bits}/{self.fraction}" if self.bits else "",
            format_bytes(self.offline_bytes),
            format_bytes(self.online_bytes),
            str(self.rounds),
        )


@dataclass(frozen=True)
class Totals:
    """Exactly what a connection's first query moves, with the replies that are sent only once."""

    offline_bytes: int
    online_bytes: int
    rounds: int
    # Of each further query on that connection.
    later_offline_bytes: int

    def fact(self) -> str:
        sizes = self.offline_bytes, self.online_bytes, self.later_offline_bytes
        first, online, later = map(format_bytes, sizes)
        fact = f"A query moves {later} offline and {online} online, in {self.rounds} rounds"
        return fact if first == later else f"{fact}. A connection's first moves {first} offline"

    def cells(self) -> tuple[str, ...]:
        sizes = map(format_bytes, (self.offline_bytes, self.online_bytes))
        return ("total", "", "", "", *sizes, str(self.rounds))


@dataclass(frozen=True)
class EntryPoint:
    name: str
    # The rows of its cache. Padding takes up to 16 of them.
    capacity: int
    # Of one run in a whole block. The first run of a block also opens the cache again, and the
    # online bytes hold each run's share of that for a full one.
    offline_bytes: int
    online_bytes: int
    rounds: int

    @staticmethod
    def of(plan: Plan) -> EntryPoint:
        own = plan.schedule
        offline, online = own.offline.bytes // own.runs, own.online.bytes
        online += own.catch_up_bytes // own.runs
        return EntryPoint(plan.entry or "", capacity_of(plan), offline, online, own.online.rounds)

    def fact(self) -> str:
        run = "a new token moves" if self.name == STEP else f"{CHUNK} tokens of a prompt move"
        offline, online = map(format_bytes, (self.offline_bytes, self.online_bytes))
        return (
            f"With up to {self.capacity} rows in the cache, {run} {offline} offline and at most "
            f"{online} online, in {self.rounds} rounds"
        )


@dataclass(frozen=True)
class Report:
    nodes: list[Node]
    totals: Totals
    # The memory that one prepared query takes in either party, at most.
    stock_bytes: int
    error: dict[str, float]
    accuracy: Accuracy | None
    public: list[str]
    public_values: list[PublicValue]
    rounding: Rounding
    # Of one query. It bounds what a cheating client learns, unless `unbounded_by` names a reason.
    revealed_bits: int
    unbounded_by: list[str]
    fingerprint: str
    model_id: str
    revision: str | None
    # Of a text model: the bucket that the nodes describe, and all that it has.
    tokens: int | None
    buckets: list[int]
    # Of a table model: the rows of the query that the nodes describe, and then its other batches.
    batches: list[int]
    # Those whose protocol "vole" is made from LPN, not from RLWE.
    lpn_layers: list[str]
    # Of a model that generates text: the cost of each run, for each capacity of its cache.
    entry_points: list[EntryPoint]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def facts(self) -> list[str]:
        facts = [self.totals.fact()]
        if self.entry_points:
            facts = ["A query is one run: a new token, or a chunk of a prompt", *facts]
            facts += [entry.fact() for entry in self.entry_points]
        facts += [
            f"Largest error of {name!r} on the calibration data: {value:.3g}"
            for name, value in self.error.items()
        ]
        facts += self.accuracy.facts() if self.accuracy else []
        facts.append(privacy.rounding_fact(self.rounding))
        facts.append(privacy.cheating_fact(self.revealed_bits, self.unbounded_by))
        if self.tokens:
            buckets = ", ".join(map(str, self.buckets))
            facts.append(f"Costs are for {self.tokens} tokens. Length buckets: {buckets}")
        if self.batches:
            sizes = ", ".join(map(str, sorted(self.batches)))
            facts.append(f"Costs are for a batch of {self.batches[0]}. Batch sizes: {sizes}")
        if self.lpn_layers:
            names = printable(", ".join(self.lpn_layers))
            facts.append(f"LPN VOLE in place of RLWE, as it costs less on this link: {names}")
        facts.append(f"Memory of a prepared query: {format_bytes(self.stock_bytes)} in each party")
        if self.revision:
            facts.append(f"Revision of the model: {printable(self.revision)}")
        facts.append(f"Model id: {self.model_id}")
        facts.append(f"Fingerprint: {self.fingerprint}")
        return facts

    def __str__(self) -> str:
        rows = [COLUMNS, *(node.cells() for node in self.nodes), self.totals.cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{align}{width}}"
                for cell, align, width in zip(row, "<<<>>>>", widths, strict=True)
            )
            for row in rows
        ]
        public = [f"  - {fact}" for fact in self.public]
        return "\n".join([*lines, "", NOTE, *self.facts(), "", "Both parties learn:", *public])


def build_report(bundle: Bundle, index: int = 0) -> Report:
    """For the bundle's variant with that index."""
    variant = bundle.variants[index]
    plan, schedule = variant.plan, variant.plan.schedule
    buckets = sorted(filter(None, map(bucket_of, bundle.plans))) if bundle.vocabulary else []
    later, online = schedule.offline.bytes // schedule.runs, schedule.online
    totals = Totals(schedule.replies.bytes + later, online.bytes, online.rounds, later)
    lpn = {step.layer for step in plan.instructions if step.op == ops.LpnLinear.name}
    return Report(
        nodes=_nodes(plan, totals),
        totals=totals,
        stock_bytes=schedule.stock_bytes + schedule.block_bytes // schedule.runs,
        error={name: float(value) for name, value in variant.error.items()},
        accuracy=variant.accuracy,
        public=privacy.public_facts(plan, bundle.public_part),
        public_values=privacy.public_values(plan, bundle.public_part),
        rounding=plan.rounding,
        # The client chooses among the plans.
        revealed_bits=max(map(privacy.revealed_bits, bundle.plans)),
        unbounded_by=sorted({op for each in bundle.plans for op in privacy.unbounded_by(each)}),
        fingerprint=fingerprint(bundle.public),
        model_id=bundle.model_id,
        revision=variant.revision,
        tokens=bucket_of(plan) if buckets else None,
        buckets=buckets,
        batches=[
            batch_of(x)
            for x in (plan, *bundle.plans[:index], *bundle.plans[index + 1 :])
            if bundle.table
        ],
        lpn_layers=[plan.layers[layer].name for layer in sorted(lpn)],
        entry_points=[EntryPoint.of(x) for x in bundle.plans if bundle.decoding],
    )


def _nodes(plan: Plan, totals: Totals) -> list[Node]:
    costs: defaultdict[int, list[_kernels.Cost]] = defaultdict(list)
    # The rounds that a register has waited for, by the layer that wrote it.
    depth: defaultdict[int, dict[int, int]] = defaultdict(dict)
    rounds: defaultdict[int, int] = defaultdict(int)
    for instruction, cost in zip(plan.instructions, plan.schedule.costs, strict=True):
        layer = instruction.layer
        costs[layer].append(cost)
        done = cost.rounds + max((depth[layer].get(r, 0) for r in instruction.inputs), default=0)
        depth[layer].update(dict.fromkeys(instruction.outputs, done))
        rounds[layer] = max(rounds[layer], done)
    nodes = [_node(plan.layers[layer], costs[layer], rounds[layer]) for layer in sorted(costs)]
    offline = totals.offline_bytes - sum(node.offline_bytes for node in nodes)
    online = totals.online_bytes - sum(node.online_bytes for node in nodes)
    # Frame headers and the like belong to no layer, but the rows should add up to the totals.
    return [*nodes, Node("(shared by all layers)", "Transport", "local", 0, 0, offline, online, 0)]


def _node(layer: Layer, costs: Sequence[_kernels.Cost], rounds: int) -> Node:
    protocols = dict.fromkeys(name for cost in costs for name in cost.protocol.split(","))
    protocols.pop("local", None)
    return Node(
        name=layer.name,
        op=layer.op,
        protocol=",".join(protocols) or "local",
        bits=int(layer.bits),
        fraction=int(layer.fraction),
        offline_bytes=sum(cost.reply_bytes + cost.offline_bytes for cost in costs),
        online_bytes=sum(cost.online_bytes for cost in costs),
        rounds=rounds,
    )
