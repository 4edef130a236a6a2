"""A model's boundary: its inputs, outputs and opset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import onnx
from obliq.converters.scope import Scope
from obliq.converters.split_model import SplitModel
from obliq.converters.tables.views import without_table
from obliq.errors import InputError, UnsupportedModelError
from obliq.ir.builder import Builder, GraphError
from obliq.ir.graph import LAYOUT, Graph, Node, Origin, Output

_TYPES = onnx.TensorProto
# NumPy has no bfloat16.
DTYPES: dict[int, str] = {
    _TYPES.BFLOAT16: "float32",
    _TYPES.FLOAT: "float32",
    _TYPES.DOUBLE: "float64",
    _TYPES.FLOAT16: "float16",
    _TYPES.BOOL: "bool",
    **{getattr(_TYPES, f"INT{bits}"): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(_TYPES, f"UINT{bits}"): f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def convert(
    model: onnx.ModelProto | SplitModel,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    has_literals: bool = False,
    outputs: Sequence[str] | None = None,
    rounds_activations: bool = True,
) -> Graph:
    """`shapes` fixes the inputs' dynamic axes. An open first axis defaults to 1.

    `has_literals` says that obliq has exported the model itself, so that no Constant is a weight.
    `outputs` names those to keep. Without `rounds_activations`, a quantised model's activations
    keep their fractions.

    Raises `UnsupportedModelError`, which lists every node that cannot be converted.
    """
    split = _as_split(model)
    scope = Scope(split, has_literals, rounds_activations)
    return without_table(_converted(split.proto, scope, shapes or {}, outputs, _dtype))


def convert_table(
    model: onnx.ModelProto | SplitModel,
    operands: Mapping[str, Sequence[int] | Node],
    outputs: Sequence[str] | None,
) -> Graph:
    """As `convert`, but strings are codes, and the ops of tables are left for `with_views`.

    An input is given by its shape, or as a node of the graph that this one continues.
    """
    split = _as_split(model)
    scope = Scope(split, has_literals=False, rounds_activations=True)
    return _converted(split.proto, scope, operands, outputs, _dtype_or_code)


def _as_split(model: onnx.ModelProto | SplitModel) -> SplitModel:
    return model if isinstance(model, SplitModel) else SplitModel(model)


def _converted(
    model: onnx.ModelProto,
    scope: Scope,
    operands: Mapping[str, Sequence[int] | Node],
    outputs: Sequence[str] | None,
    dtype_of: Callable[[int], str],
) -> Graph:
    wanted = _wanted_outputs(model, outputs)
    shapes = {name: x.shape if isinstance(x, Node) else x for name, x in operands.items()}
    inputs = []
    for info, shape in zip(client_inputs(model), _input_shapes(model, shapes), strict=True):
        origin, given = Origin(info.name, "Input"), operands.get(info.name)
        with scope.reporting(origin, [info.name]):
            if 0 in shape:
                raise GraphError("it is empty; give it at least one entry")
            element = info.type.tensor_type.elem_type
            own = Builder(origin).input(info.name, shape, dtype_of(element))
            inputs.append(given if isinstance(given, Node) else own)
            scope.define(info.name, inputs[-1], element)
    scope.convert_graph(model.graph, wanted)
    results = []
    for info in wanted:
        with scope.reporting(Origin(info.name, "Output"), []):
            results += _outputs(scope, info, dtype_of)
    if scope.faults:
        raise UnsupportedModelError(
            "The model cannot be compiled:\n"
            + "\n".join(f"  {fault}" for fault in scope.faults)
            + "\nThe supported operators are listed in docs/reference/operators.md."
        )
    if not inputs or not results:
        raise UnsupportedModelError("The model needs at least one input and one output.")
    return Graph(tuple(inputs), tuple(results), tuple(scope.disclosures))


def client_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs, less the initializers that older exporters list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {sparse.values.name for sparse in model.graph.sparse_initializer}
    return [info for info in model.graph.input if info.name not in weights]


def _wanted_outputs(
    model: onnx.ModelProto, wanted: Sequence[str] | None
) -> list[onnx.ValueInfoProto]:
    names = [info.name for info in model.graph.output]
    if unknown := [name for name in wanted or () if name not in names]:
        raise InputError(f"outputs names {unknown}, but the model's outputs are {names}.")
    return [info for info in model.graph.output if info.name in (wanted or names)]


def _dtype(element: int) -> str:
    if element not in DTYPES:
        name = _TYPES.DataType.Name(element) if element in _TYPES.DataType.values() else element
        raise GraphError(f"it must be a tensor of floats, integers or booleans, not of {name}")
    return DTYPES[element]


def _dtype_or_code(element: int) -> str:
    return "int64" if element == _TYPES.STRING else _dtype(element)


def _input_shapes(
    model: onnx.ModelProto, given: Mapping[str, Sequence[int]]
) -> list[tuple[int, ...]]:
    declared = {info.name: _declared_shape(info) for info in client_inputs(model)}
    symbols: dict[int | str, int] = {}
    for name, shape in given.items():
        if name not in declared:
            raise InputError(f"The model has no input {name!r}. Its inputs are {list(declared)}.")
        axes = declared[name]
        if axes is None:
            continue
        if len(axes) != len(shape) or any(
            length < 0 or (isinstance(axis, int) and axis != length)
            for axis, length in zip(axes, shape, strict=True)
        ):
            raise InputError(f"The input {name!r} has the shape {axes}, not {list(shape)}.")
        symbols |= {axis: length for axis, length in zip(axes, shape, strict=True) if axis != "?"}
    return [
        tuple(map(int, given[name])) if name in given else _resolved(name, axes, symbols)
        for name, axes in declared.items()
    ]


def _declared_shape(info: onnx.ValueInfoProto) -> list[int | str] | None:
    if not info.type.HasField("tensor_type"):
        raise UnsupportedModelError(f"The input {info.name!r} is no tensor. Make it one.")
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or "?"
        for axis in info.type.tensor_type.shape.dim
    ]


def _resolved(
    name: str, axes: list[int | str] | None, symbols: Mapping[int | str, int]
) -> tuple[int, ...]:
    lengths = [symbols.get(axis, axis) for axis in axes or []]
    if axes is None or any(isinstance(length, str) for length in lengths[1:]):
        raise InputError(
            f"The input {name!r} has the open shape {axes}. Give an example input, or fix it "
            f"with shapes={{{name!r}: ...}} (--shape {name}=1,32 on the command line)."
        )
    return tuple(length if isinstance(length, int) else 1 for length in lengths)


def _outputs(
    scope: Scope, info: onnx.ValueInfoProto, dtype_of: Callable[[int], str]
) -> list[Output]:
    node, element = scope.look_up(info.name)
    if not isinstance(node, Node):
        raise GraphError("it is a sequence; return its tensors one by one")
    if 0 in node.shape:
        raise GraphError("it is empty; remove it from the model")
    if info.type.tensor_type.elem_type == _TYPES.STRING and _passes_an_input_on(node):
        raise GraphError("it gives back a string of the input; remove it from the model")
    return [Output(info.name, node, dtype_of(info.type.tensor_type.elem_type or element))]


def _passes_an_input_on(strings: Node) -> bool:
    """All strings that the model does not list have one code, so none of them can come back."""
    pending, seen = [strings], {strings}
    for node in pending:
        is_move = node.op in LAYOUT or node.op in ("concat", "read", "write")
        sources = node.inputs[1:] if node.op == "where" else node.inputs if is_move else ()
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return any(node.op == "input" for node in pending)
