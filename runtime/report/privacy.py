"""What a plan tells the two parties, in words and in bits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from obliq.formatting import format_bytes, format_list, printable
from obliq.plan import (
    InputSpec,
    Instruction,
    OutputSpec,
    Plan,
    PublicValue,
    Rounding,
    make_schedule,
)
from obliq.plan import instructions as ops
from obliq.plan.choice import batch_of
from obliq.plan.decoding import CHUNK
from obliq.plan.table import Table
from obliq.runtime.bundle.public import PublicPart

_MEANINGS: dict[Rounding, str] = {
    "hidden": "the client's shares tell it nothing about how hidden values were rounded",
    "fast": "a client that repeats a query can read hidden layers and weights from the rounding. "
    "Use it only for weights that are public",
}


def public_facts(plan: Plan, public: PublicPart) -> list[str]:
    facts = [
        "the graph: its layers' names, operators and shapes",
        "each tensor's number format, a coarse bound from the weights and the calibration data",
        *(
            f"input {spec.name!r}: {spec.dtype} {tuple(spec.shape)}, "
            f"within [{spec.low:g}, {spec.high:g}]"
            for spec in plan.inputs
        ),
        *(f"output {spec.name!r}: {spec.dtype} {tuple(spec.shape)}" for spec in plan.outputs),
        "the number of queries",
    ]
    specs: list[InputSpec | OutputSpec] = [*plan.inputs, *plan.outputs]
    facts += [
        f"the columns of {spec.name!r} are scaled by 2 to the {format_list(scales.exponents)}"
        for spec in specs
        if (scales := spec.scales)
    ]
    facts += [
        f"a row of {spec.name!r} is all 0, or reaches {spec.least.size:g}"
        for spec in plan.inputs
        if spec.least
    ]
    uses = [
        (_number(step.attributes["pool"]), _number(step.attributes["member"]))
        for step in plan.instructions
        if step.op == ops.Pooled.name
    ]
    if len(set(uses)) < len(uses):
        facts.append("which layers have the same weights")
    if public.decoding:
        facts.append(f"how many chunks of {CHUNK} tokens each prompt has before its last token")
        facts.append("the steps of each reply: those that are prepared, and those that run")
    elif public.vocabulary:
        facts.append("the length bucket of each text")
    if public.table:
        sizes = format_list(sorted(map(batch_of, public.plans)))
        facts.append(f"each query's batch size, from {sizes}, and so about how many rows there are")
        has_categories = any(x.categories is not None or x.accepted for x in public.table.columns)
        facts.append(
            "the categories' names are public, and are listed here; what was fitted to them is not"
            if has_categories
            else "no category's name is public, since the model lists none"
        )
    for item in public_values(plan, public):
        shown = format_list(item.value) if isinstance(item.value, list) else item.value
        facts.append(printable(f"{item.name}: {shown}"))
    if plan.public_values is None:
        facts.append(
            "constant indices, exponents and single constants of the model, which this bundle is "
            "too old to list. Convert the model again to keep them secret or see them here"
        )
    return facts


def public_values(plan: Plan, public: PublicPart) -> list[PublicValue]:
    values = list(plan.public_values or ())
    values += _of_table(public.table) if public.table else []
    values += [PublicValue("task", public.task)] if public.task else []
    if decoding := public.decoding:
        values.append(PublicValue("tokens of a prompt and its reply, at most", decoding.tokens))
        values.append(PublicValue("end tokens", list(decoding.end_ids)))
        values += [PublicValue("chat template", "its whole text")] * bool(decoding.chat_template)
    if image := public.image:
        values.append(PublicValue("image settings", "its sizes, filter and scales of colours"))
        values += [PublicValue("labels", list(image.labels))] if image.labels else []
    if vocabulary := public.vocabulary:
        size = format_bytes(len(vocabulary.tokenizer_json.encode()))
        values.append(PublicValue("tokenizer", f"its whole definition, {size}"))
        values += [PublicValue("labels", list(vocabulary.labels))] if vocabulary.labels else []
        values += [PublicValue("prompt", vocabulary.prompt)] if vocabulary.prompt else []
    return values


def _of_table(table: Table) -> list[PublicValue]:
    lists: dict[str, Sequence[object]] = {"columns": table.names or (), "classes": table.classes}
    lists |= {f"labels of {labels.output!r}": labels.values for labels in table.labels}
    for column in table.columns:
        own = column.accepted if column.categories is None else column.categories
        name = f"categories of column {table.name_of(column.position)}"
        lists[name] = list(dict.fromkeys([*lists.get(name, ()), *(own or ())]))
    lenient = [table.name_of(x.position) for x in table.columns if x.accepts_missing]
    lists["columns of numbers that may be missing"] = lenient
    return [PublicValue(name, list(map(str, own))) for name, own in lists.items() if own]


def revealed_bits(plan: Plan) -> int:
    """Count what one query opens to the client, the range bit included."""
    return sum(
        plan.registers[step.inputs[0]].size * _number(step.attributes["bits"])
        for step in plan.instructions
        if step.op == ops.Reveal.name
    )


def unbounded_by(plan: Plan) -> list[str]:
    """Name the instructions through which a cheating client may learn more than those bits."""
    steps = zip(plan.instructions, plan.schedule.costs, strict=True)
    return sorted({step.op for step, cost in steps if not cost.withstands_cheating})


def rounding_fact(rounding: Rounding) -> str:
    return f"Rounding is {rounding}: {_MEANINGS[rounding]}"


def cheating_fact(bits: int, exceptions: list[str]) -> str:
    if exceptions:
        return (
            f"A query reveals {bits:,} bits to an honest client. There is no bound for one that "
            f"cheats: its messages in {' and '.join(exceptions)} are not checked"
        )
    return (
        f"A client that cheats learns at most the {bits:,} bits that each query reveals. It may "
        "spend those of many queries on a key of the server, and a key that falls opens all that "
        "it masks"
    )


def other_rounding_fact(plan: Plan) -> str:
    """Estimate from the same instructions. The range checks would differ too."""
    other: Rounding = "fast" if plan.rounding == "hidden" else "hidden"
    steps = [_with_rounding(plan, step, other) for step in plan.instructions]
    schedule = make_schedule(plan.registers, steps, plan.link)
    return (
        f"With --rounding {other} a query would move about {format_bytes(schedule.offline.bytes)} "
        f"offline and {format_bytes(schedule.online.bytes)} online, in {schedule.online.rounds} "
        f"rounds in place of {plan.schedule.online.rounds}"
    )


def _with_rounding(plan: Plan, step: Instruction, rounding: Rounding) -> Instruction:
    changes: ops.Attributes = {}
    if step.op in (ops.Truncate.name, ops.Rescale.name, ops.Spline.name):
        changes = {"hidden": int(rounding == "hidden")}
    elif step.op == ops.Pooled.name and rounding == "hidden":
        pools = [other.attributes for other in plan.instructions if other.op == ops.Pool.name]
        pool: Mapping[str, Any] = pools[_number(step.attributes["pool"])]
        if ops.Pool(**pool).has_slots:  # The operands would have to reach its prime exactly.
            changes = {"bits": [min(plan.registers[x].ring, pool["bits"]) for x in step.inputs]}
    return replace(step, attributes={**step.attributes, **changes})


def _number(attribute: int | list[int]) -> int:
    return attribute[0] if isinstance(attribute, list) else attribute
