"""The kernels' list of instructions, against all that has to keep up with it."""

from dataclasses import fields

from obliq import _kernels
from obliq.plan.instructions import OPERATIONS

from .sketch import constant_secrets, every_instruction


def test_python_has_each_instruction_with_its_attributes():
    typed = {name: {field.name for field in fields(kind)} for name, kind in OPERATIONS.items()}
    assert typed == {name: set(names) for name, names in _kernels.INSTRUCTIONS.items()}


def test_each_instruction_joins_the_privacy_and_fuzz_tests():
    sketch = every_instruction(constant_secrets(0), constant_secrets(0))
    assert {op for op, *_ in sketch.instructions} == _kernels.INSTRUCTIONS.keys()
