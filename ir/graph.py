"""The IR: a graph of real-valued tensors with static shapes.

Each node is its own single result. Nodes are immutable, so a pass builds new ones.

    op(inputs; attributes)              meaning
    input(; name, dtype)                the client's secret
    constant(; value, public, sources)  the server's secret, unless `public`; `sources` name the
                                        weights that it derives from; a reciprocal may also have
                                        `inverts`, the divisor that it stands for
    reshape(x), broadcast(x)            to the node's shape
    transpose(x; perm)
    slice(x; axis, start, step)         as many entries as the node's shape has
    windows(x; axis, step, dilation)    out[.., i, .., j] = x[.., i*step + j*dilation, ..],
                                        where j is a new last axis
    take(x; axis, indices)              public, non-negative, one-dimensional indices
    concat(x, ...; axis)
    add(a, b), sub(a, b), mul(a, b)     with broadcasting
    matmul(a, b)                        ranks of at least 2; batch axes broadcast
    sum(x; axis), max(x; axis)          the axis stays, with length 1
    relu(x)
    floor(x)                            float to int
    exact_floor(operand, ...; formula, float32)
                                        the floor of one of `formulas.FORMULAS`, with no rounding
                                        before it but that to float32, if `float32` is set
    exact_less(operand, ...; formulas, float32)
                                        whether the first formula is below the second; `float32`
                                        rounds one that meets a constant
    remainder(a, b, quotient)           a - quotient * b, where `quotient` is the floor of a / b
    quantize(x, zero, factor [, divisor]; low, high, is_fitted)
                                        x * factor in float32, rounded half to even, plus the int
                                        `zero`, and clipped. With a `divisor` it is x / divisor,
                                        and `factor` is the reciprocal. A divisor is positive, or
                                        0 where x is. `is_fitted` says that the quotient is at most
                                        high - low + 1 in size
    level_width(span; levels)           span / levels in float32; the span is not negative, and
                                        `levels` is 127 or 255
    function(x; name)                   an entry of `functions.FUNCTIONS`
    less(a, b), equal(a, b)             numbers to bool, with broadcasting
    logic(bit, ...; table)              table[sum(bit[i] << i)], with broadcasting
    where(bit, a, b)                    a and b are numbers; with broadcasting
    cast(x)                             bool to a number, or int to float
    gather(table, ids; reason)          rows of a constant matrix at secret ids; a negative id
                                        counts from the end, and one outside is an error
    lookup(keys, table, hashes; found)  the row of `table` whose row of `keys` equals the last axis
                                        of `hashes`, or zeros; `keys` and `table` are constant. With
                                        `found`, all rows end in the same power of two
    position(ids; length)               ids from 0 up: a negative one counts from `length`, and one
                                        outside is an error. So it is in `read` and `write`
    read(array, ids)                    out[b, i, :] = array[b, ids[b, i], :]
    write(array, ids, rows; accumulate) the array after array[b, ids[b, i], :] = rows[b, i, :] for
                                        each i in turn, or += if `accumulate`
    softmax(x [, keep]; empty_rows)     over the last axis, of the entries where the bool `keep`
                                        is set; a row with none is "uniform" or "zero"
    normalize(x; epsilon, center)       c / sqrt(mean(c**2) + epsilon) over the last axis, where
                                        c is x less its mean if `center`, else x
    forest(high [, low]; forest)        for each row, the sum of the leaves that it reaches. Its
                                        features are the integers high * 2**32 + low, or `high`
    argmax(x, noise)                    the place of the largest x + noise on the last axis, which
                                        is dropped. Entries within a rounding may swap

Several graphs may be the entry points of one model, and run in turn on named states. An output
that is a `store` or an `append` is kept for later runs, and is never revealed.

    load(; state)                       what an earlier run has stored, or zeros
    store(x; state)                     x, which later runs load
    append(x; state, capacity)          the rows [batch, n, width] of earlier runs, then x,
                                        then zeros up to `capacity` rows
    cached_matmul(a, rows; transposed)  a times an `append` or its transpose; nothing else reads one

Three more ops stand only in a converted table model, until `converters/tables/` resolves them:

    is_missing(x)                       whether the user's cell was empty
    recode(x; keys, values, default)    the value at the key that equals x, or the default
    trees(x; forest, float32)           `forest` on numbers, which are first rounded if `float32`

Axes are non-negative. No tensor is empty. Every node but a constant depends on an input or a state.
The numbers that meet in one node have one kind. In `add` and `mul` a constant is the right
operand, in `sub` the left. After `passes.simplify`, constants are finite: a mask's huge constant
has become the `keep` of a softmax.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from obliq.formatting import printable
from obliq.ir.text import graph_text

Kind = Literal["float", "int", "bool"]
Shape = tuple[int, ...]

# Past this a constant stands in for infinity, like the lowest float32.
HUGE = 1e30
# These ops only move entries.
LAYOUT = frozenset({"reshape", "transpose", "slice", "broadcast", "windows", "take"})
# These ops write a state.
KEEPING = frozenset({"store", "append"})


@dataclass(frozen=True)
class Origin:
    """The part of the user's model that a node computes, for reports and errors."""

    name: str
    op: str

    def __str__(self) -> str:
        return printable(f"{self.name} ({self.op})")


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Node, ...] = field(repr=False)
    shape: Shape
    kind: Kind
    origin: Origin
    attributes: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Output:
    name: str
    node: Node
    dtype: str


@dataclass(frozen=True, eq=False)
class Disclosure:
    """A secret constant whose value has decided the graph's form."""

    constant: Node
    # What it is to the node that reads it, such as "indices".
    role: str
    reader: Origin


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Output, ...]
    disclosures: tuple[Disclosure, ...] = ()

    def nodes(self) -> list[Node]:
        """The inputs and all that the outputs need, each after its own inputs."""
        return in_order([*self.inputs, *(output.node for output in self.outputs)])

    def __str__(self) -> str:
        return graph_text(self)


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Sort topologically, without recursion: unrolled networks are deep. It stops at `known`."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done and node not in known:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return list(done)


def count_readers(graph: Graph) -> Counter[Node]:
    readers = Counter(source for node in graph.nodes() for source in node.inputs)
    readers.update(output.node for output in graph.outputs)
    return readers


def before_layout(node: Node) -> Node:
    """The node that computed these entries, before any op moved them."""
    while node.op in LAYOUT:
        node = node.inputs[0]
    return node
