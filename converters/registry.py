"""The table of rules, and the view of an ONNX node that a rule gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from obliq.converters.quantizer import Quantizer
from obliq.converters.strings import Strings
from obliq.ir.builder import Builder, GraphError, compact, is_constant, is_public, value_of
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node

# A list is an ONNX sequence.
Value = Node | list[Node]

_REQUIRED: Any = object()


@dataclass(frozen=True)
class Operator:
    """An ONNX node whose inputs are converted already. `op[i]` is its input i."""

    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Value | None]
    # ONNX's element type of each input.
    types: Sequence[int]
    # Converts a graph attribute's nodes in place, on the given inputs. A third argument says how
    # many more times that is sure to happen.
    inline: Callable[..., list[Value]]
    # The same for a graph from the ONNX standard, whose constants are no secrets.
    expand: Callable[[onnx.GraphProto, Sequence[Value]], list[Value]]
    # Whether a Constant node is known to be a literal of the code. In a foreign file it may be a
    # weight that the exporter has frozen.
    has_literals: bool
    quantizer: Quantizer
    strings: Strings
    # The secret constants that `fixed` has read, each with its role.
    disclosed: list[tuple[Node, str]] = field(default_factory=list)

    def __getitem__(self, index: int) -> Node:
        node = self.optional(index)
        if node is None:
            raise GraphError(f"its input {index} is missing")
        return node

    @property
    def is_float32(self) -> bool:
        return self.types[0] == onnx.TensorProto.FLOAT

    def optional(self, index: int) -> Node | None:
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, list):
            raise GraphError(f"its input {index} is a sequence, where a tensor is needed")
        return value

    def tensors(self) -> list[Node]:
        return [self[index] for index in range(len(self.inputs))]

    def sequence(self, index: int) -> list[Node]:
        value = self.inputs[index]
        if not isinstance(value, list):
            raise GraphError(f"its input {index} is no sequence")
        return value

    def wants(self, index: int) -> bool:
        return index < len(self.proto.output) and bool(self.proto.output[index])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return _plain(onnx.helper.get_attribute_value(attribute))
        if default is _REQUIRED:
            raise GraphError(f"its attribute {name!r} is missing")
        return default

    def structure(self, index: int, name: str, default: Any = _REQUIRED) -> Any:
        """An operand that shapes the graph, and so becomes public, as a number or nested list.

        Older opsets have it as the attribute `name`.
        """
        node = self.optional(index)
        return self.attribute(name, default) if node is None else self.fixed(node, name).tolist()

    def number(self, index: int, name: str, default: Any = _REQUIRED) -> Any:
        return np.asarray(self.structure(index, name, default)).item()

    def fixed(self, node: Node, role: str) -> Array:
        """Return the value of a constant that shapes the graph. Every such use is recorded."""
        if not is_constant(node):
            raise GraphError(
                f"its {role} depends on the input, which is secret, but fixes the form of the "
                "computation; make it a constant"
            )
        if not is_public(node):
            self.disclosed.append((node, role))
        return value_of(node)

    def literal(self, b: Builder, value: Array) -> Node:
        """Return a tensor that the node holds itself."""
        if not self.has_literals:
            return b.constant(value, public=False, sources=[self.proto.output[0]])
        return b.constant(value, public=value.dtype == bool or compact(value).size <= 1)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(entry) for entry in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


# A tuple holds several outputs, with None for one that is not wanted.
Outputs = Value | tuple[Value | None, ...]
Convert = Callable[[Builder, Operator], Outputs]
AnyConvert = TypeVar("AnyConvert", bound=Convert)


# The reasons to refuse a node that its attributes and the names of its operands show. They are
# found even where an operand could not be converted.
Obstacles = Callable[[onnx.NodeProto], Iterable[str]]
# ONNX's element type of the output with this index, where the operator's schema does not tell it.
ElementType = Callable[[Operator, int], int]


@dataclass(frozen=True)
class Rule:
    convert: Convert
    # What a user should know, for docs/reference/operators.md.
    note: str
    obstacles: Obstacles
    element: ElementType | None


# An operator of another domain has that in its name, as `com.microsoft.Gelu` has.
STANDARD_DOMAINS = ("obliq", "", "ai.onnx", "ai.onnx.ml")
RULES: dict[str, Rule] = {}


def rule_name(proto: onnx.NodeProto) -> str:
    return proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"


def rule(
    *op_types: str,
    note: str = "",
    obstacles: Obstacles = lambda proto: (),
    element: ElementType | None = None,
) -> Callable[[AnyConvert], AnyConvert]:
    def register(convert: AnyConvert) -> AnyConvert:
        RULES.update(dict.fromkeys(op_types, Rule(convert, note, obstacles, element)))
        return convert

    return register


def attributes_of(proto: onnx.NodeProto) -> dict[str, Any]:
    return {x.name: _plain(onnx.helper.get_attribute_value(x)) for x in proto.attribute}
