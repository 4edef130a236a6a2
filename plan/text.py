"""A plan as text, as `obliq inspect --plan` shows it.

Each instruction has one line, under the name of its layer. `r3: 8 x 21` is register 3, which has 8
entries in a ring of 21 bits.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from obliq.formatting import format_list, printable

if TYPE_CHECKING:
    from obliq.plan import Instruction, Plan


def plan_text(plan: Plan) -> str:
    lines = [f"link {plan.link}" + ", independent rows" * plan.rowwise]
    lines += [
        f"input {position} {x.name!r}: {x.dtype}{list(x.shape)}, fraction {x.fraction}, "
        f"within [{x.low:g}, {x.high:g}]"
        for position, x in enumerate(plan.inputs)
    ]
    lines += [
        f"output {position} {y.name!r}: {y.dtype}{list(y.shape)}, fraction {y.fraction}"
        for position, y in enumerate(plan.outputs)
    ]
    if plan.has_range_bit:
        lines.append(f"output {len(plan.outputs)}: the range bit")
    number = None
    for instruction in plan.instructions:
        if instruction.layer != number:
            number = instruction.layer
            lines.append(f"# {plan.layers[number].name} ({plan.layers[number].op})")
        lines.append(f"  {_instruction_text(plan, instruction)}")
    return "\n".join(map(printable, lines))


def _instruction_text(plan: Plan, instruction: Instruction) -> str:
    results = ", ".join(
        f"r{r}: {plan.registers[r].size} x {plan.registers[r].ring}" for r in instruction.outputs
    )
    arguments = [f"r{r}" for r in instruction.inputs] + [
        f"{name}={format_list(value) if isinstance(value, list) else value}"
        for name, value in instruction.attributes.items()
    ]
    call = f"{instruction.op}({', '.join(arguments)})"
    return f"{results} = {call}" if results else call
