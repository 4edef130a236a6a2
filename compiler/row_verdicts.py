"""Gives each row of a batch its own range bit, so that a failure costs only that row.

Lowering moves a batch's rows to any axis. So this follows each entry through the instructions, to
find the one row that it depends on. A check that it cannot sort by rows counts against all of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from obliq._kernels import failure, limits
from obliq.plan import Instruction, Plan, Register
from obliq.plan import instructions as ops
from obliq.plan.choice import batch_of

# For each entry of a register: a row, or one of these.
_Owners = NDArray[np.int32]
_NO_ROW, _SEVERAL = -1, 2**31 - 1


def _names(*operations: type[ops.Operation]) -> frozenset[str]:
    return frozenset(operation.name for operation in operations)


_ENTRYWISE = _names(
    *(ops.Add, ops.Sub, ops.Scale, ops.Truncate, ops.Rescale),
    *(ops.Negative, ops.IsZero, ops.Flute, ops.Spline),
)
# Each entry of their first operand serves one run of entries of the result.
_BY_RUNS = _names(ops.Select, ops.Multiply, ops.OneHot, ops.Fable)
# With an index that is out of range, these might spoil the entries of other rows.
_ACROSS_ROWS = _names(
    ops.FableShared, ops.Read, ops.Write, ops.Mark, ops.Fable, ops.Pick, ops.Scatter
)


def with_row_verdicts(plan: Plan) -> Plan:
    """Return the plan itself where that cannot help."""
    if not (plan.rowwise and plan.has_range_bit) or (rows := batch_of(plan)) == 1:
        return plan
    inners = _inner_lengths(plan, rows)
    if any(step.op in _ACROSS_ROWS for step in plan.instructions):
        checks = zip(inners.items(), plan.faults, strict=True)
        inners = {place: None if fault == "index" else x for (place, x), fault in checks}
    if not any(inners.values()):
        return plan
    registers, steps, by_row = list(plan.registers), list[Instruction](), set[int]()
    for place, step in enumerate(plan.instructions):
        is_verdict = place in inners or (step.op != ops.Select.name and by_row & {*step.inputs})
        for number in step.outputs if is_verdict else ():
            registers[number] = replace(registers[number], size=rows * registers[number].size)
            by_row.add(number)
        if place in inners and not inners[place]:
            registers.append(Register(1, limits.MAX_RING))
            steps.append(replace(step, outputs=(len(registers) - 1,)))
            step = Instruction.of(
                ops.View([rows], [0], 0), steps[-1].outputs, step.outputs, step.layer
            )
        elif is_verdict and step.op in (ops.Digest.name, ops.Sum.name):
            step = replace(step, attributes={**step.attributes, "inner": inners.get(place) or rows})
        steps.append(step)
    changed = replace(plan, registers=tuple(registers), instructions=tuple(steps))
    return changed if changed.schedule.failure <= failure.OF_A_QUERY else plan


def _inner_lengths(plan: Plan, rows: int) -> dict[int, int | None]:
    """For each check, by its place: the `inner` that makes its operand [outer, rows, inner]."""
    readers = Counter(number for step in plan.instructions for number in step.inputs)
    pools = [step.attributes for step in plan.instructions if step.op == ops.Pool.name]
    owners: dict[int, _Owners] = {}
    inners = {}
    for place, step in enumerate(plan.instructions):
        operands = [owners[number] for number in step.inputs]
        if step.op == ops.Digest.name:
            inners[place] = _inner_length(operands[0], rows)
        for number in step.outputs:
            size = plan.registers[number].size
            owners[number] = _result(step, operands, size, rows, pools).reshape(size)
        for number in step.inputs:
            readers[number] -= 1
            if not readers[number]:
                del owners[number]
    return inners


def _inner_length(owners: _Owners, rows: int) -> int | None:
    each, rest = divmod(len(owners), rows)
    # A run of row 1 starts within `inner` entries of its first entry that depends on anything.
    first = int((owners == 1).argmax())
    for inner in range(first, first // 2, -1) if not rest else ():
        if each % inner == 0:
            own = owners.reshape(-1, rows, inner)
            if ((own == np.arange(rows)[:, None]) | (own == _NO_ROW)).all():
                return inner
    return None


def _result(
    step: Instruction, operands: list[_Owners], size: int, rows: int, pools: Sequence[Any]
) -> _Owners:
    given: Mapping[str, Any] = step.attributes
    if step.op == ops.Input.name:
        return np.repeat(np.arange(rows, dtype=np.int32), size // rows)
    if not operands:
        return np.full(size, _NO_ROW, np.int32)
    x = operands[0]
    if step.op in _BY_RUNS or (step.op in _ENTRYWISE and {*map(len, operands)} == {size}):
        return reduce(_joined, (np.repeat(own, size // len(own)) for own in operands))
    match step.op:
        case ops.View.name:
            strides = [stride * x.itemsize for stride in given["strides"]]
            return np.ascontiguousarray(as_strided(x[given["offset"] :], given["shape"], strides))
        case ops.Take.name:
            return np.asarray(x.reshape(given["outer"], given["length"], -1)[:, given["indices"]])
        case ops.Concat.name:
            return np.concatenate([own.reshape(given["outer"], -1) for own in operands], 1)
        case ops.Sum.name:
            return _along(x.reshape(given["outer"], given["length"], -1), 1)
        case ops.Squares.name:
            return _along(x.reshape(size, -1), 1)
        case ops.Linear.name | ops.LpnLinear.name | ops.Matmul.name:
            return _product(operands, given["batch"], given["inner"], given["columns"], [0])
        case ops.Pooled.name:
            pool = pools[given["pool"]]
            batch, inner, columns = pool["shapes"][3 * given["member"] :][:3]
            return _product(operands, batch, inner, columns, pool.get("shifts", [0]))
    return np.full(size, _along(np.concatenate(operands), 0), np.int32)


def _product(
    operands: list[_Owners], batch: int, inner: int, columns: int, shifts: Sequence[int]
) -> _Owners:
    lines = _along(operands[0].reshape(batch, -1, inner), 2)
    count = lines.shape[1] - shifts[-1]
    left = reduce(_joined, (lines[:, shift : shift + count] for shift in shifts))[..., None]
    result = np.broadcast_to(left, (batch, count, columns))
    if len(operands) == 1:
        return np.ascontiguousarray(result)
    return _joined(result, _along(operands[1].reshape(batch, inner, columns), 1)[:, None])


def _joined(a: _Owners, b: _Owners) -> _Owners:
    return np.where(
        (a == b) | (a == _NO_ROW) | (b == _NO_ROW), np.maximum(a, b), np.int32(_SEVERAL)
    )


def _along(owners: _Owners, axis: int) -> _Owners:
    most = owners.max(axis, keepdims=True)
    is_one = ((owners == most) | (owners == _NO_ROW)).all(axis)
    return np.where(is_one, most.squeeze(axis), np.int32(_SEVERAL))
