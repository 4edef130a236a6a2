"""Walks an ONNX graph, applies the rules, and collects what cannot be converted."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from obliq.converters import rules  # noqa: F401 (importing it fills the registry)
from obliq.converters.algebra import wrapped
from obliq.converters.functions import instantiated, subgraphs
from obliq.converters.liveness import live_nodes
from obliq.converters.quantizer import Quantizer
from obliq.converters.registry import RULES, STANDARD_DOMAINS, Operator, Outputs, Value, rule_name
from obliq.converters.rules.classical import result_type
from obliq.converters.split_model import SplitModel
from obliq.converters.stand_ins import result_types
from obliq.converters.strings import Strings
from obliq.converters.tensors import read_tensor
from obliq.errors import UnsupportedModelError
from obliq.ir.builder import Builder, GraphError, is_constant, value_of
from obliq.ir.faults import Faults
from obliq.ir.graph import Disclosure, Node, Origin

# Counts each turn of a loop.
MAX_OPERATORS = 100_000
OLDEST_OPSET = 7
# A later opset may give an operator a new attribute, which its rule would overlook.
NEWEST_OPSET = 29
_DEEPEST_CALL = 64

_TYPES = onnx.TensorProto
_DEFAULT_TYPES = {"float": _TYPES.FLOAT, "int": _TYPES.INT64, "bool": _TYPES.BOOL}
# Operands that tell no more than the tensors' shapes, which are public anyway.
_SHAPE_ROLES = frozenset(
    {"shape", "axes", "axis", "repeats", "split", "sizes", "depth", "block_shape", "image_shape"}
)


class _AlreadyReportedError(Exception):
    """A value is missing because the node that makes it could not be converted."""


@dataclass
class _Budget:
    """The operators that a model may still have. All of its scopes share one."""

    left: int = MAX_OPERATORS


class Scope:
    """The values that one graph can see. A subgraph gets a scope of its own."""

    def __init__(self, model: SplitModel, has_literals: bool, rounds_activations: bool) -> None:
        self.faults = Faults()
        self.disclosures: list[Disclosure] = []
        self.strings = Strings(model.proto)
        self._model = model
        self._has_literals = has_literals
        self._quantizer = Quantizer(rounds_activations)
        self._opsets = _opsets(model.proto.opset_import)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self._depth = 0
        self._values: ChainMap[str, tuple[Value, int] | None] = ChainMap()
        self._budget = _Budget()

    def define(self, name: str, value: Value, element: int = 0) -> None:
        kind = value.kind if isinstance(value, Node) else "float"
        self._values[name] = value, element or _DEFAULT_TYPES[kind]

    def look_up(self, name: str) -> tuple[Value, int]:
        if name not in self._values:
            raise GraphError(f"nothing before it defines {name!r}; export the model again")
        found = self._values[name]
        if found is None:
            raise _AlreadyReportedError
        return found

    @contextmanager
    def reporting(self, origin: Origin, outputs: Sequence[str]) -> Iterator[None]:
        """Record a failure, and go on to find the others."""
        try:
            yield
        except _AlreadyReportedError:
            self._values.update(dict.fromkeys(outputs))
        except (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
            # Rules trust their node to be valid ONNX, so anything else means that it is not.
            reason = error if isinstance(error, GraphError) else f"it is not valid ONNX ({error!r})"
            self.faults.add(origin, str(reason))
            self._values.update(dict.fromkeys(outputs))

    def convert_graph(self, graph: onnx.GraphProto, outputs: Sequence[onnx.ValueInfoProto]) -> None:
        """Nodes that feed none of `outputs` are left out, and so disclose nothing."""
        for stored in (*graph.initializer, *graph.sparse_initializer):
            tensor = stored.values if isinstance(stored, onnx.SparseTensorProto) else stored
            origin = Origin(tensor.name, "Initializer")
            with self.reporting(origin, [tensor.name]):
                weight = Builder(origin).constant(
                    read_tensor(stored, self.strings, self._model),
                    public=False,
                    sources=[tensor.name],
                )
                self.define(tensor.name, weight, tensor.data_type)
        described = (*graph.input, *graph.value_info, *graph.output)
        declared = {info.name: info.type.tensor_type for info in described}
        for proto in live_nodes(graph, (info.name for info in outputs)):
            origin = _origin(proto)
            with self.reporting(origin, proto.output):
                self._convert_node(Builder(origin), proto)
            if self.faults and not all(map(self._values.get, filter(None, proto.output))):
                self._look_inside(proto, set())
                self._stand_in(Builder(origin), proto, declared)

    def _stand_in(
        self, b: Builder, proto: onnx.NodeProto, declared: Mapping[str, onnx.TypeProto.Tensor]
    ) -> None:
        """Give a failed node results of the right types, to check the nodes after it."""
        known = ((name, self._values.get(name)) for name in proto.input)
        operands = {name: (x[0], x[1]) for name, x in known if x and isinstance(x[0], Node)}
        if all(is_constant(x) for x, _ in operands.values()):
            return  # Its results might have been constants.
        types = result_types(proto, operands, declared, self._opsets.get("", 0))
        for name, (shape, element) in types.items():
            with suppress(GraphError, KeyError):
                dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
                self.define(name, b.input(name, shape, dtype.name), element)

    def _look_inside(self, proto: onnx.NodeProto, entered: set[tuple[str, str, str]]) -> None:
        """Report the obstacles that the bodies of a failed node show without their operands."""
        bodies, key = list(subgraphs([proto])), (proto.domain, proto.op_type, proto.overload)
        if key in self._functions and key not in entered:
            entered.add(key)
            bodies.append(instantiated(self._functions[key], proto))
        for body in bodies:
            for node in live_nodes(body, (info.name for info in body.output)):
                if (node.domain, node.op_type, node.overload) not in self._functions:
                    for reason in _obstacles(node):
                        self.faults.add(_origin(node), reason)
                self._look_inside(node, entered)

    def _convert_node(self, b: Builder, proto: onnx.NodeProto) -> None:
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            self._call(function, proto)
            return
        rule, obstacles = RULES.get(rule_name(proto)), _obstacles(proto)
        may_fold = not rule and proto.domain in STANDARD_DOMAINS
        if obstacles and not (may_fold and all(self._values.get(x, True) for x in proto.input)):
            for reason in obstacles:
                self.faults.add(b.origin, reason)
            raise _AlreadyReportedError
        found = [self.look_up(name) if name else (None, 0) for name in proto.input]
        self._count_operator()
        inputs, types = [value for value, _ in found], [element for _, element in found]
        body_types: list[int] = []
        inline = partial(self._inline, types, body_types)
        expand = partial(inline, has_literals=True)
        opset = self._opsets.get("", 0)
        op = Operator(
            proto,
            opset,
            inputs,
            types,
            inline,
            expand,
            self._has_literals,
            self._quantizer,
            self.strings,
        )
        results = rule.convert(b, op) if rule else self._fold(b, op)
        results = results if isinstance(results, tuple) else (results,)
        results = self._account_for(b, op, results)
        for index, name in enumerate(proto.output):
            result = results[index] if index < len(results) else None
            if name and result is None:
                raise GraphError(f"its output {index} is not supported; leave it out")
            if name and result is not None:
                element = self._output_type(op, index, body_types)
                if proto.op_type in _CAN_OVERFLOW and isinstance(result, Node):
                    result = wrapped(b, result, element)
                self.define(name, result, element)

    def _account_for(
        self, b: Builder, op: Operator, results: tuple[Value | None, ...]
    ) -> tuple[Value | None, ...]:
        """A secret that has steered a rule is disclosed, unless it only made other secrets."""
        steering = [node for node, role in op.disclosed if role not in _SHAPE_ROLES]
        if not steering:
            return results
        constants = [x for x in results if isinstance(x, Node) and is_constant(x)]
        if len(constants) == len(results):
            return tuple(b.derived(value_of(x), [x, *steering]) for x in constants)
        self.disclosures += [
            Disclosure(node, role, b.origin) for node, role in op.disclosed if node in steering
        ]
        return results

    def _count_operator(self) -> None:
        self._require_room(1)
        self._budget.left -= 1

    def _require_room(self, operators: int) -> None:
        if operators > self._budget.left:
            reason = f"it has more than {MAX_OPERATORS:,} operators; use a smaller model"
            self.faults.add(None, reason)
            self._budget.left = 0
            raise _AlreadyReportedError

    def _inline(
        self,
        operand_types: Sequence[int],
        result_types: list[int],
        graph: onnx.GraphProto,
        inputs: Sequence[Value],
        turns_left: int = 0,
        has_literals: bool = False,
    ) -> list[Value]:
        """Fills `result_types`. `turns_left` lets a loop that is too long be refused at once."""
        inner, before = copy(self), self._budget.left
        inner._has_literals |= has_literals
        inner._values = self._values.new_child()
        # A body need not declare its inputs' types. They are those of the node's last operands.
        types = [*[0] * len(inputs), *operand_types][len(operand_types) :]
        for info, value, element in zip(graph.input, inputs, types, strict=True):
            inner.define(info.name, value, info.type.tensor_type.elem_type or element)
        inner.convert_graph(graph, graph.output)
        results = [inner.look_up(info.name) for info in graph.output]
        self._require_room(turns_left * (before - self._budget.left))
        result_types[:] = [element for _, element in results]
        return [value for value, _ in results]

    def _call(self, function: onnx.FunctionProto, call: onnx.NodeProto) -> None:
        """A function sees only its arguments, and has opsets of its own."""
        if self._depth == _DEEPEST_CALL:
            self._budget.left = 0
            raise GraphError(f"its calls nest more than {_DEEPEST_CALL} deep; remove the recursion")
        self._count_operator()
        body, inner = instantiated(function, call), copy(self)
        inner._values, inner._depth = ChainMap(), self._depth + 1
        inner._opsets = self._opsets | _opsets(function.opset_import)
        for info, name in zip(body.input, filter(None, call.input), strict=True):
            inner.define(info.name, *self.look_up(name))
        inner.convert_graph(body, body.output)
        for info, name in zip(body.output, filter(None, call.output), strict=True):
            self.define(name, *inner.look_up(info.name))

    def _fold(self, b: Builder, op: Operator) -> Outputs:
        """An operator without a rule can still be computed if all its inputs are constants."""
        named = {name: op[index] for index, name in enumerate(op.proto.input) if name}
        random = op.proto.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        if random or not all(map(is_constant, named.values())):
            raise _no_rule(op.proto)
        from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

        feeds = {
            name: value_of(node).astype(onnx.helper.tensor_dtype_to_np_dtype(self.look_up(name)[1]))
            for name, node in named.items()
        }
        try:
            values = ReferenceEvaluator(op.proto, opsets=dict(self._opsets)).run(None, feeds)
        except Exception as error:
            raise _no_rule(op.proto) from error
        return tuple(b.derived(np.asarray(value), named.values()) for value in values)

    def _output_type(self, op: Operator, index: int, body_types: Sequence[int]) -> int:
        """The element type, where it is not the default of its kind. 0 otherwise."""
        rule = RULES.get(rule_name(op.proto))
        if rule and rule.element:
            return rule.element(op, index)
        if op.proto.domain == "ai.onnx.ml":
            return result_type(op, index)
        match op.proto.op_type:
            case "If" | "Scan":
                return body_types[index] if body_types else op.types[0]
            case "Loop":
                return (body_types[1:] or op.types[2:])[index]
            case "SequenceInsert":
                return op.types[1]
            case name if "Sequence" in name and name not in ("SequenceLength", "SequenceEmpty"):
                return op.types[0]
            case "EyeLike":
                return int(op.attribute("dtype", op.types[0]))
            case "Cast":
                return int(op.attribute("to"))
            case "Constant" | "ConstantOfShape":
                return int(getattr(op.attribute("value", None), "data_type", 0))
        if op.proto.domain not in STANDARD_DOMAINS or not onnx.defs.has(op.proto.op_type):
            return 0
        schema = onnx.defs.get_schema(op.proto.op_type)
        wanted = schema.outputs[min(index, len(schema.outputs) - 1)].type_str
        pairs = zip(schema.inputs, op.types, strict=False)
        return next((element for formal, element in pairs if formal.type_str == wanted), 0)


_CAN_OVERFLOW = frozenset({"Add", "Sub", "Mul", "Neg", "Abs", "Sum", "Pow", "Einsum"})


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {entry.domain.removesuffix("ai.onnx"): entry.version for entry in imports}
    if not OLDEST_OPSET <= opsets.get("", NEWEST_OPSET) <= NEWEST_OPSET:
        raise UnsupportedModelError(
            f"The model uses opset {opsets['']}. "
            f"Export it at one from {OLDEST_OPSET} to {NEWEST_OPSET}."
        )
    return opsets


def _obstacles(proto: onnx.NodeProto) -> list[str]:
    """Why the node cannot be converted, as far as that shows without its operands."""
    rule = RULES.get(rule_name(proto))
    return list(rule.obstacles(proto)) if rule else [str(_no_rule(proto))]


def _no_rule(proto: onnx.NodeProto) -> GraphError:
    if proto.domain not in STANDARD_DOMAINS:
        return GraphError(
            f"this operator of the domain {proto.domain!r} is not supported; export with standard "
            "operators"
        )
    if proto.op_type in ("NonZero", "Unique", "NonMaxSuppression"):
        return GraphError(
            "its result's shape would reveal the input, which is secret; keep the shape fixed, "
            "and select with Where"
        )
    return GraphError("this operator is not supported; write that step with operators that are")


def _origin(proto: onnx.NodeProto) -> Origin:
    """Named after the torch module that made the node, where the exporter recorded it."""
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            # The enclosing modules' paths, then the name of the call.
            *modules, call = re.findall(r"'([^']*)'", entry.value) or [proto.name]
            path = re.sub(r"^wrapped_module(\.|$)", "", modules[-1]) if modules else ""
            return Origin(path or call, proto.op_type)
    return Origin(proto.name or next(iter(proto.output), ""), proto.op_type)
