"""Resizing. Along each axis, an output entry is a public blend of a few input entries."""

from __future__ import annotations

import math

import numpy as np
from obliq.converters import algebra
from obliq.converters.registry import Operator, rule
from obliq.ir.builder import Builder, GraphError, check_size, positive_axis
from obliq.ir.evaluate import Array
from obliq.ir.graph import Node


@rule("Resize", "Upsample", note="Constant sizes or scales")
def resize(b: Builder, op: Operator) -> Node:
    x = op[0]
    axes = [positive_axis(axis, len(x.shape)) for axis in op.attribute("axes", range(len(x.shape)))]
    mode = op.attribute("coordinate_transformation_mode", "half_pixel")
    mode = mode if op.opset >= 11 else "asymmetric"
    crops = mode == "tf_crop_and_resize"
    region = op.structure(1, "roi") if crops else [0] * len(axes) + [1] * len(axes)
    for i, (length, scale) in enumerate(_targets(op, [x.shape[axis] for axis in axes])):
        axis, old = axes[i], x.shape[axes[i]]
        check_size([length])
        if scale == 1 and not crops:
            continue
        places = _source_places(mode, old, length, scale, region[i], region[len(axes) + i])
        if op.attribute("mode", "nearest") == "nearest":
            x = b.take(x, axis, _nearest(op, places, scale).clip(0, old - 1))
        else:
            x = _blended(b, x, axis, *_taps(op, places, scale, old))
        if crops:
            outside = ((places < 0) | (places > old - 1)).reshape(
                -1, *[1] * len(x.shape[axis + 1 :])
            )
            x = b.where(b.lift(outside), op.attribute("extrapolation_value", 0.0), x)
    if op[0].kind != "float" and x.kind == "float":
        raise GraphError("it interpolates integers; cast them to float first")
    return x


def _targets(op: Operator, lengths: list[int]) -> list[tuple[int, float]]:
    """Each axis's new length and its scale."""
    sizes = op.structure(3, "sizes", None)
    if not sizes:
        scales = op.structure(2 if op.opset >= 11 else 1, "scales")
        return [(int(np.float32(s) * n), s) for s, n in zip(scales, lengths, strict=True)]
    scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
    policy = op.attribute("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(int(scale * length + 0.5), scale) for length in lengths]


def _source_places(mode: str, old: int, new: int, scale: float, start: float, end: float) -> Array:
    at, exact = np.arange(new, dtype=np.float64), scale * old
    match mode:
        case "pytorch_half_pixel" | "align_corners" if new == 1:
            return np.zeros(1)
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / exact) + (at + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "asymmetric":
            return at / scale
        case "align_corners":
            return at * (old - 1) / (new - 1)
        case "tf_crop_and_resize":
            share = at / (new - 1) if new > 1 else at + 0.5
            return (start + share * (end - start)) * (old - 1)
    raise GraphError(f"the coordinate transformation {mode!r} is not supported")


def _nearest(op: Operator, places: Array, scale: float) -> Array:
    default = "round_prefer_floor" if op.opset >= 11 else "floor" if scale > 1 else "ceil"
    places = places.round(6)  # So that a place meant to be whole, or a half, is.
    rounded: Array = {
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
        "floor": np.floor(places),
        "ceil": np.ceil(places),
    }[op.attribute("nearest_mode", default)]
    return rounded.astype(np.int64)


def _taps(op: Operator, places: Array, scale: float, length: int) -> tuple[Array, Array]:
    """[entry, tap]: the sources of each output entry, and their weights."""
    is_cubic = op.attribute("mode") == "cubic"
    squeeze = min(scale, 1) if op.attribute("antialias", 0) else 1
    reach = math.ceil((2 if is_cubic else 1) / squeeze)
    sources = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(sources - places[:, None]) * squeeze
    if is_cubic:
        a = op.attribute("cubic_coeff_a", -0.75)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    else:
        weights = np.maximum(1 - d, 0)
    if op.attribute("exclude_outside", 0):
        weights = weights * ((sources >= 0) & (sources < length))
    totals = weights.sum(1, keepdims=True)
    return sources.clip(0, length - 1), weights / np.where(totals, totals, 1)


def _blended(b: Builder, x: Node, axis: int, sources: Array, weights: Array) -> Node:
    after = x.shape[axis + 1 :]
    entries = b.reshape(b.take(x, axis, sources), [*x.shape[:axis], *sources.shape, *after])
    terms = b.mul(entries, weights.reshape(*weights.shape, *[1] * len(after)))
    return algebra.entry(b, b.sum(terms, axis + 1), axis + 1, 0)


@rule("AffineGrid", note="Constant size")
def affine_grid(b: Builder, op: Operator) -> Node:
    lengths = op.structure(1, "shape")[2:]
    check_size(lengths)
    if op.attribute("align_corners", 0):
        axes = [np.linspace(-1, 1, length) for length in lengths]
    else:
        axes = [(2 * np.arange(length) + 1) / length - 1 for length in lengths]
    # A point lists its coordinates from the last axis to the first, and ends in a 1.
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(lengths)], -1)
    moved = b.matmul(points.reshape(-1, len(lengths) + 1), b.transpose(op[0], [0, 2, 1]))
    return b.reshape(moved, [op[0].shape[0], *lengths, len(lengths)])
