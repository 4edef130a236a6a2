"""What the rules for onnxruntime's own operators share.

Those operators have no versions, and gain attributes and inputs from one release to the next. So
each rule names what it implements, and all else is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping

import onnx
from obliq.converters.registry import AnyConvert, ElementType, attributes_of, rule

DOMAIN = "com.microsoft"
WINDOW_ATTRIBUTES = ("auto_pad", "kernel_shape", "pads", "strides")
_CURE = "convert the file from before onnxruntime's tools changed it"


def contrib_rule(
    *op_types: str,
    inputs: int | None,
    attributes: Collection[str] = (),
    unset: Collection[str] = (),
    refused_inputs: Mapping[int, str] = {},
    element: ElementType | None = None,
    note: str = "",
    domain: str = DOMAIN,
) -> Callable[[AnyConvert], AnyConvert]:
    """A rule that implements so many `inputs`, and these `attributes`. Those in `unset` may be 0.

    `refused_inputs` has the names of the further inputs that are known.
    """

    def obstacles(proto: onnx.NodeProto) -> Iterator[str]:
        for name, value in attributes_of(proto).items():
            if name not in attributes and (value or name not in unset):
                yield f"its attribute {name!r} is not supported; {_CURE}"
        for index, name in enumerate(proto.input):
            if name and (index in refused_inputs or (inputs is not None and index >= inputs)):
                yield f"its input {refused_inputs.get(index, index)!r} is not supported; {_CURE}"

    left_out = ", ".join(f"`{name}`" for name in (*unset, *refused_inputs.values()))
    notes = ". ".join(filter(None, (note, left_out and f"Without {left_out}")))
    names = (f"{domain}.{name}" if domain else name for name in op_types)
    return rule(*names, note=notes, obstacles=obstacles, element=element)
