"""ONNX's own node tests, in the form that obliq compiles."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

# The inputs that fix a result's shape or layout. A case feeds them; a real model holds them.
_STRUCTURE = {
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Compress", "CumProd", "CumSum"), (1,)),
    **dict.fromkeys(("Expand", "OneHot", "Reshape", "ReverseSequence"), (1,)),
    **dict.fromkeys(("ScatterND", "Split", "SplitToSequence"), (1,)),
    **dict.fromkeys(("Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "Upsample"), (1,)),
    "Col2Im": (1, 2),
    "Dropout": (1, 2),
    "Loop": (0, 1),
    "Pad": (1, 3),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: list

    def mismatch(self, outputs, tolerance):
        """What is wrong, or None. Floats may be off by `tolerance` times max(1, the largest)."""
        for (name, got), wanted in zip(outputs.items(), self.outputs, strict=True):
            if got.shape != wanted.shape:
                return f"{name} has the shape {got.shape}, not {wanted.shape}"
            exact = wanted.dtype.kind in "biu"
            coarse = max(tolerance, 2e-2) if wanted.dtype.itemsize == 2 else tolerance
            wanted = wanted.astype(np.float64)
            largest = np.abs(wanted).max(initial=1, where=np.isfinite(wanted))
            atol = 0 if exact else coarse * largest
            if not np.allclose(got, wanted, rtol=0, atol=atol, equal_nan=True):
                return f"{name} is off by {np.abs(got - wanted).max():.3g}, of {largest:.3g}"
        return None


@cache
def node_cases():
    """Without the `_expanded` ones."""
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [_case(case) for case in cases if "_expanded" not in case.name]


def _case(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    values, outputs = ([_array(x) for x in side] for side in case.data_sets[0])
    inputs = {info.name: x for info, x in zip(model.graph.input, values, strict=False)}
    for node in model.graph.node:
        places = (1,) if node.op_type.startswith("Reduce") else _STRUCTURE.get(node.op_type, ())
        for place, name in enumerate(node.input):
            if place in places and name in inputs:
                model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
    return Case(case.name, model, inputs, outputs)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value
