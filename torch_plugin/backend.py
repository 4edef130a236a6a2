"""The backend behind `torch.compile(model, backend="obliq")`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import torch
from obliq.torch_plugin.flat_module import split_example
from obliq.torch_plugin.wrapping import SecureModule, wrap

# torch hands a graph its weights and its dynamic sizes as arguments, beside the real inputs.
Role = Literal["input", "weight", "size"]


def obliq_backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The first call with each shape calibrates. `options` are those of `obliq.wrap`."""
    placeholders = graph.graph.find_nodes(op="placeholder")
    roles = [_role(node, value) for node, value in zip(placeholders, example_inputs, strict=True)]
    places = {_name(node): i for i, node in enumerate(placeholders) if roles[i] == "input"}
    if not places:  # A part that reads weights alone has nothing of the client's to hide.
        return graph.forward
    was_training = _switch_to_evaluation(graph)
    settings = dict(options or {})
    settings["calibration"] = [
        dict(zip(places, args, strict=False)) | kwargs
        for args, kwargs in map(split_example, settings.get("calibration", ()))
    ]
    compiled: dict[Hashable, SecureModule] = {}

    def run(*args: Any) -> Any:
        inputs = {name: args[place] for name, place in places.items()}
        key = tuple(map(_identity, args, roles))
        if key not in compiled:
            module = _BoundGraph(graph, args, roles, places).train(was_training)
            compiled[key] = wrap(module, inputs, **settings)
        return compiled[key](**inputs)

    return run


class _BoundGraph(torch.nn.Module):
    """The graph as an ordinary module, which holds its weights and takes only its inputs."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        args: Sequence[Any],
        roles: Sequence[Role],
        places: Mapping[str, int],
    ) -> None:
        super().__init__()
        self.graph = graph
        self._places = places
        self._sizes = [
            arg if role == "size" else None for arg, role in zip(args, roles, strict=True)
        ]
        for place, role in enumerate(roles):
            if role == "weight":
                self.register_buffer(f"weight_{place}", args[place].detach())

    def forward(self, /, **inputs: torch.Tensor) -> Any:
        args = [getattr(self, f"weight_{place}", size) for place, size in enumerate(self._sizes)]
        for name, place in self._places.items():
            args[place] = inputs[name]
        return self.graph(*args)


def _role(placeholder: torch.fx.Node, value: Any) -> Role:
    if not isinstance(value, torch.Tensor):
        return "size"
    is_buffer = "_buffers_" in placeholder.name or hasattr(value, "_dynamo_static_input_type")
    return "weight" if is_buffer or isinstance(value, torch.nn.Parameter) else "input"


def _name(placeholder: torch.fx.Node) -> str:
    """torch calls the argument `x` `L_x_`."""
    return str(placeholder.target).removeprefix("L_").removesuffix("_")


def _identity(value: Any, role: Role) -> Hashable:
    if role == "weight":  # Changed weights need a new program.
        return value.data_ptr(), value._version
    return tuple(value.shape) if role == "input" else value


def _switch_to_evaluation(graph: torch.fx.GraphModule) -> bool:
    """Turn dropout and batch statistics off. Tells whether any was on."""
    was_training = False
    for node in graph.graph.nodes:
        if getattr(node.target, "__module__", "") != "torch.nn.functional":
            continue
        call = inspect.signature(node.target).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        has_no_statistics = call.arguments.get("running_mean", True) is None
        if call.arguments.get("training") and not has_no_statistics:
            call.arguments["training"] = False
            node.args, node.kwargs = call.args, call.kwargs
            was_training = True
    for node in graph.graph.find_nodes(op="call_method", target="add_"):
        if "num_batches_tracked" in node.args[0].name:
            graph.graph.erase_node(node)
    graph.recompile()
    return was_training
