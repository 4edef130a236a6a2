"""Rewrites that keep a graph's meaning and lower its cost."""

from __future__ import annotations

from obliq.compiler.passes.activations import recognise_activations
from obliq.compiler.passes.affine import fold_affine_maps
from obliq.compiler.passes.dead_rows import drop_dead_rows
from obliq.compiler.passes.duplicates import merge_duplicates
from obliq.compiler.passes.finite import require_finite_constants
from obliq.compiler.passes.masks import recognise_masks
from obliq.compiler.passes.normalization import recognise_normalization
from obliq.compiler.passes.pooling import postpone_relus
from obliq.compiler.passes.projections import fuse_projections
from obliq.ir.graph import Graph
from obliq.ir.verify import verify

PASSES = (
    merge_duplicates,  # Patterns compare nodes by identity.
    recognise_normalization,
    recognise_activations,
    recognise_masks,
    require_finite_constants,
    merge_duplicates,
    fold_affine_maps,
    drop_dead_rows,
    merge_duplicates,
    fuse_projections,
    postpone_relus,
)


def simplify(graph: Graph) -> Graph:
    """Raises `UnsupportedModelError` if a constant that is no mask is not finite."""
    verify(graph)
    for run_pass in PASSES:
        graph = run_pass(graph)
        verify(graph)
    return graph
