"""Recurrent layers, unrolled over time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx
from obliq.converters import algebra
from obliq.converters.registry import Operator, Outputs, attributes_of, rule
from obliq.converters.rules.activations import ACTIVATIONS
from obliq.ir.builder import Builder, GraphError
from obliq.ir.graph import Node

Activation = Callable[[Node], Node]
MAX_STEPS = 1024


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the input's projection and the state."""

    b: Builder
    op: Operator
    direction: int
    activations: Sequence[Activation]
    weights: Node  # [hidden, gates * hidden]
    bias: Node
    rounded: Activation

    def rnn(self, projected: Node, hidden: Node) -> list[Node]:
        return [self.activations[0](self.b.add(projected, self._recurrent(hidden)))]

    def gru(self, projected: Node, hidden: Node) -> list[Node]:
        b, size = self.b, hidden.shape[-1]
        gate, squash = self.activations
        x_gates, x_new = algebra.chunks(b, projected, -1, [2 * size, size])
        if self.op.attribute("linear_before_reset", 0):
            h_gates, h_new = algebra.chunks(b, self._recurrent(hidden), -1, [2 * size, size])
            update, reset = algebra.chunks(b, gate(b.add(x_gates, h_gates)), -1, [size] * 2)
            h_new = b.mul(reset, h_new)
        else:
            h_gates = self._recurrent(hidden, 0, 2 * size)
            update, reset = algebra.chunks(b, gate(b.add(x_gates, h_gates)), -1, [size] * 2)
            h_new = self._recurrent(b.mul(reset, hidden), 2 * size, size)
        new = squash(b.add(x_new, h_new))
        return [b.add(new, b.mul(update, b.sub(hidden, new)))]

    def lstm(self, projected: Node, hidden: Node, memory: Node) -> list[Node]:
        b, size = self.b, hidden.shape[-1]
        gate, squash, squash_memory = self.activations
        summed = b.add(projected, self._recurrent(hidden))
        before = algebra.chunks(b, summed, -1, [size] * 4)

        def opened(index: int, seen: Node) -> Node:
            if not (peepholes := self.op.optional(7)):
                return gate(before[index])
            row = algebra.entry(b, peepholes, 0, self.direction)
            return gate(b.add(before[index], b.mul(seen, b.slice(row, 0, index * size, size))))

        admit = opened(0, memory)
        retain = b.sub(1, admit) if self.op.attribute("input_forget", 0) else opened(2, memory)
        memory = b.add(b.mul(retain, memory), b.mul(admit, squash(before[3])))
        return [b.mul(opened(1, memory), squash_memory(memory)), memory]

    def _recurrent(self, hidden: Node, start: int = 0, count: int | None = None) -> Node:
        b, count = self.b, count or self.weights.shape[1]
        product = b.matmul(self.rounded(hidden), b.slice(self.weights, 1, start, count))
        return b.add(product, b.slice(self.bias, 0, start, count))


# Each layer's step, the inputs that hold its first state, and its default activations.
_LAYERS: dict[str, tuple[Callable[..., list[Node]], list[int], list[str]]] = {
    "RNN": (_Cell.rnn, [5], ["Tanh"]),
    "GRU": (_Cell.gru, [5], ["Sigmoid", "Tanh"]),
    "LSTM": (_Cell.lstm, [5, 6], ["Sigmoid", "Tanh", "Tanh"]),
}


def _clipping(proto: onnx.NodeProto) -> Iterator[str]:
    if "clip" in attributes_of(proto):
        yield "its attribute 'clip' is not supported; export it without"


@rule(
    *_LAYERS,
    note=f"At most {MAX_STEPS} steps. The sequence lengths may be secret",
    obstacles=_clipping,
)
def recurrent(b: Builder, op: Operator, rounded: Activation = lambda x: x) -> Outputs:
    """`rounded` is what a quantised layer does to a tensor before it multiplies it."""
    batch_first = op.attribute("layout", 0)
    x = b.move_axis(op[0], batch_first, 0)
    if x.shape[0] > MAX_STEPS:
        raise GraphError(f"it has {x.shape[0]} steps, past the limit of {MAX_STEPS}; use fewer")
    x = rounded(x)
    runs = [_unrolled(b, op, x, direction, rounded) for direction in range(op[1].shape[0])]
    history = algebra.stack(b, [run[0] for run in runs], 1)
    states = zip(*(run[1:] for run in runs), strict=True)
    last = [algebra.stack(b, state, batch_first) for state in states]
    return b.move_axis(history, 2, 0) if batch_first else history, *last


def _unrolled(b: Builder, op: Operator, x: Node, direction: int, rounded: Activation) -> list[Node]:
    """The hidden state at each step, then the last state."""
    step, state_inputs, defaults = _LAYERS[op.proto.op_type]
    forward, backward = (
        b.transpose(algebra.entry(b, op[index], 0, direction), [1, 0]) for index in (1, 2)
    )
    (steps, batch, _), (size, width) = x.shape, backward.shape
    biases = op.optional(3) or b.full((op[1].shape[0], 2 * width), 0, "float")
    x_bias, h_bias = algebra.chunks(b, algebra.entry(b, biases, 0, direction), 0, [width] * 2)
    activations = _activations(b, op, defaults)[direction * len(defaults) :][: len(defaults)]
    cell = _Cell(b, op, direction, activations, backward, h_bias, rounded)
    projected = b.add(b.matmul(x, forward), x_bias)
    zeros = b.full((batch, size), 0, "float")
    state = [
        algebra.entry(b, first, op.attribute("layout", 0), direction) if first else zeros
        for first in map(op.optional, state_inputs)
    ]
    lengths = b.reshape(op.optional(4) or b.full((batch,), steps, "int"), [batch, 1])
    history = [zeros] * steps
    is_reversed = direction == 1 or op.attribute("direction", "forward") == "reverse"
    for time in range(steps)[:: -1 if is_reversed else 1]:
        running = b.less(time, lengths)
        after = step(cell, algebra.entry(b, projected, 0, time), *state)
        state = [b.where(running, new, old) for new, old in zip(after, state, strict=True)]
        history[time] = b.where(running, after[0], zeros)
    started = b.less(0, lengths)
    return [algebra.stack(b, history, 0), *(b.where(started, last, zeros) for last in state)]


def _activations(b: Builder, op: Operator, defaults: list[str]) -> list[Activation]:
    # Each activation takes the next alpha and beta, if it has any use for them.
    given = [iter(op.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    spelled = {name.lower(): entry for name, entry in ACTIVATIONS.items()}

    def named(name: str) -> Activation:
        if name.lower() not in spelled:
            raise GraphError(f"its activation {name} is not supported; use another")
        apply, parameters = spelled[name.lower()]
        values = [
            next(queue, usual) for queue, usual in zip(given, parameters.values(), strict=False)
        ]
        return lambda x: apply(b, x, *values)

    return [named(name) for name in op.attribute("activations", defaults * 2)]
