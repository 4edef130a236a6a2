"""The backend behind `torch.compile(model, backend="obliq")`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import torch
from obliq.torch_plugin.flat_module import split_example
from obliq.torch_plugin.state import Snapshot
from obliq.torch_plugin.wrapping import SecureModule, wrap

# torch hands a graph its weights and its dynamic sizes as arguments, beside the real inputs.
Role = Literal["input", "weight", "size"]
# For one graph. Those that were used least recently are dropped.
_MOST_PROGRAMS = 16


def obliq_backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The first call with each shape calibrates. `options` are those of `obliq.wrap`.

    `mode` tunes torch's own compiler, and means nothing here.
    """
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
        secure = compiled.pop(key, None)
        if secure is None:
            module = _BoundGraph(graph, args, roles, places).train(was_training)
            secure = wrap(module, inputs, **settings)
        compiled[key] = secure
        if len(compiled) > _MOST_PROGRAMS:
            del compiled[next(iter(compiled))]
        *results, written = secure(**inputs)
        for name, value in written.items():
            inputs[name].detach().copy_(value)
        return tuple(results)

    return run


class _BoundGraph(torch.nn.Module):
    """The graph as an ordinary module, which holds its weights and takes only its inputs.

    After the graph's results it returns, by name, the inputs that the graph changes in place.
    """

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
        self._written = self._inputs_written({name: args[place] for name, place in places.items()})

    def forward(self, /, **inputs: torch.Tensor) -> tuple[Any, ...]:
        return *self._run(inputs), {name: inputs[name] for name in self._written}

    def _inputs_written(self, inputs: Mapping[str, torch.Tensor]) -> list[str]:
        with torch.inference_mode(False), torch.no_grad():
            state = Snapshot(self, parameters=False)
            copies = {name: x.clone() for name, x in inputs.items()}
            versions = {name: x._version for name, x in copies.items()}
            try:
                self._run(copies)
            finally:
                state.restore()
        return [name for name, x in copies.items() if x._version != versions[name]]

    def _run(self, inputs: Mapping[str, torch.Tensor]) -> Any:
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
    if role == "weight":  # A wrapped module follows the contents of the tensors that it was given.
        return value.data_ptr(), value.shape, value.stride()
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
