"""Arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from obliq.converters import algebra, division, steps
from obliq.converters.registry import Operator, rule
from obliq.converters.rules.activations import log_softmax
from obliq.ir.builder import Builder, GraphError, broadcast_shape, compact, is_constant, value_of
from obliq.ir.formulas import QUOTIENT_BITS
from obliq.ir.graph import Node

_QUOTIENT_NOTE = f"A quotient of integers is exact, and has at most {QUOTIENT_BITS} bits"

_UNARY: dict[str, Callable[[Builder, Node], Node]] = {
    "Abs": algebra.absolute,
    "Neg": algebra.negative,
    "Sign": algebra.sign,
    "Expm1": lambda b, x: b.sub(b.function("exp", x), 1),
    "Log1p": lambda b, x: b.function("log", b.add(x, 1)),
    "Tan": lambda b, x: algebra.divide(b, b.function("sin", x), b.function("cos", x)),
    "Sinh": lambda b, x: b.mul(b.sub(b.function("exp", x), b.function("exp", b.mul(x, -1))), 0.5),
    "Cosh": lambda b, x: b.mul(b.add(b.function("exp", x), b.function("exp", b.mul(x, -1))), 0.5),
    "Asin": lambda b, x: _arcsine(b, x),
    "Acos": lambda b, x: b.sub(math.pi / 2, _arcsine(b, x)),
    "Acosh": lambda b, x: b.function("log", b.add(x, b.function("sqrt", b.sub(b.mul(x, x), 1)))),
    "Atanh": lambda b, x: b.mul(
        b.sub(b.function("log", b.add(x, 1)), b.function("log", b.sub(1, x))), 0.5
    ),
}

_ROUNDINGS = {"Floor": steps.floor, "Ceil": steps.ceil, "Round": steps.round_to_even}

_VARIADIC: dict[str, Callable[[Builder, Node, Node], Node]] = {
    "Add": Builder.add,
    "Sub": Builder.sub,
    "Mul": Builder.mul,
    "Sum": Builder.add,
    "Max": algebra.maximum,
    "Min": algebra.minimum,
}


@rule(*_UNARY)
def unary(b: Builder, op: Operator) -> Node:
    return _UNARY[op.proto.op_type](b, op[0])


@rule(*_ROUNDINGS)
def rounding(b: Builder, op: Operator) -> Node:
    return b.cast(_ROUNDINGS[op.proto.op_type](b, op[0], op.is_float32), op[0].kind)


@rule(*_VARIADIC)
def variadic(b: Builder, op: Operator) -> Node:
    return reduce(partial(_VARIADIC[op.proto.op_type], b), op.tensors())


@rule("Asinh", "Atan", "Cos", "Erf", "Exp", "Reciprocal", "Sin", "Sqrt")
def table_function(b: Builder, op: Operator) -> Node:
    return b.function(op.proto.op_type.lower(), op[0])


@rule("Log")
def log(b: Builder, op: Operator) -> Node:
    """A probability may be too small for fixed point while its logarithm is ordinary."""
    x = op[0]
    if x.op == "function" and x.attributes["name"] == "sigmoid":
        return algebra.negative(b, b.function("softplus", algebra.negative(b, x.inputs[0])))
    return log_softmax(b, x.inputs[0]) if x.op == "softmax" else b.function("log", x)


@rule("Mean")
def mean(b: Builder, op: Operator) -> Node:
    return b.mul(reduce(b.add, op.tensors()), 1 / len(op.inputs))


@rule("Div", note=_QUOTIENT_NOTE)
def div(b: Builder, op: Operator) -> Node:
    return (algebra.divide if op[0].kind == "float" else division.truncated_divide)(b, op[0], op[1])


@rule("Mod", note=_QUOTIENT_NOTE)
def mod(b: Builder, op: Operator) -> Node:
    return division.remainder(b, op[0], op[1], like_dividend=op.attribute("fmod", 0))


@rule("Pow", note="One constant exponent becomes public. Any other needs a positive float base")
def pow_(b: Builder, op: Operator) -> Node:
    base, exponent = op[0], op[1]
    if is_constant(base) and is_constant(exponent):
        result = b.fold(lambda x, y: x.astype(np.float64) ** y, base, exponent)
    elif is_constant(exponent) and compact(value_of(exponent)).size == 1:
        power = algebra.power(b, base, op.fixed(exponent, "exponent").flat[0].item())
        result = b.broadcast(power, broadcast_shape(base.shape, exponent.shape))
    elif base.kind == "float":
        result = b.function("exp", b.mul(b.function("log", base), exponent))
    else:
        raise GraphError("a power of an integer needs one constant exponent; cast it to float")
    return result if base.kind == "float" else steps.truncate(b, result)


@rule("Clip")
def clip(b: Builder, op: Operator) -> Node:
    x = op[0]
    for index, name, limit in ((1, "min", algebra.maximum), (2, "max", algebra.minimum)):
        bound = op.optional(index) or op.attribute(name, None)
        x = x if bound is None else limit(b, x, bound)
    return x


def _arcsine(b: Builder, x: Node) -> Node:
    cosine = b.function("sqrt", b.sub(1, b.mul(x, x)))
    return b.mul(b.function("atan", algebra.divide(b, x, b.add(cosine, 1))), 2)
