"""Fuse the linear layers that read one tensor, so that it is masked and sent once."""

from __future__ import annotations

from collections import defaultdict

from obliq.ir.builder import Builder, is_constant, is_public
from obliq.ir.graph import Graph, Node, Origin
from obliq.ir.rewriting import Replacements, rewrite

_MOST_NAMES = 4


def fuse_projections(graph: Graph) -> Graph:
    siblings: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(_is_projection, graph.nodes()):
        siblings[node.inputs[0]].append(node)
    fused: dict[Node, Node] = {}

    def rule(b: Builder, node: Node, new: Replacements) -> Node | None:
        if not _is_projection(node) or len(group := siblings[node.inputs[0]]) < 2:
            return None
        x = node.inputs[0]
        if x not in fused:
            weights = b.concat([member.inputs[1] for member in group], 1)
            fused[x] = Builder(_joint_origin(group)).matmul(new[x], weights)
        start = sum(member.shape[-1] for member in group[: group.index(node)])
        return b.slice(fused[x], -1, start, node.shape[-1])

    return rewrite(graph, rule)


def _is_projection(node: Node) -> bool:
    if node.op != "matmul":
        return False
    weights = node.inputs[1]
    return is_constant(weights) and not is_public(weights) and len(weights.shape) == 2


def _joint_origin(group: list[Node]) -> Origin:
    """`layer.q`, `layer.k` and `layer.v` become `layer.q+k+v`."""
    names = list(dict.fromkeys(member.origin.name for member in group))
    parent = names[0]
    while parent and not (parent[-1] in "./" and all(name.startswith(parent) for name in names)):
        parent = parent[:-1]
    name = parent + "+".join(name.removeprefix(parent) for name in names[:_MOST_NAMES])
    return Origin(name, group[0].origin.op)
