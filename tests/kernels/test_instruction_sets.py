import numpy as np
import pytest
from numpy.testing import assert_array_equal
from obliq import _kernels

from .parties import Parties
from .sketch import every_instruction, random_secrets

SKETCH = every_instruction(random_secrets(3), random_secrets(4), 520)


@pytest.fixture(scope="module")
def portable_outputs():
    _kernels.use_instruction_set("portable")
    outputs = np.concatenate(SKETCH.simulate())
    _kernels.use_instruction_set(_kernels.instruction_sets()[-1])
    return outputs


def test_each_path_agrees_with_the_portable_one(portable_outputs, instruction_set):
    assert_array_equal(np.concatenate(SKETCH.simulate()), portable_outputs)
    with Parties() as parties:
        assert_array_equal(np.concatenate(parties.setup().query(SKETCH)), portable_outputs)


def test_one_path_can_finish_what_another_prepared(portable_outputs, parties, instruction_set):
    schedule = SKETCH.schedule()
    model = _kernels.EncodedWeights(schedule, SKETCH.weights)
    _kernels.use_instruction_set(_kernels.instruction_sets()[-1])
    stocks = parties.prepare(schedule, model)
    _kernels.use_instruction_set(instruction_set)
    outputs = parties.run(schedule, stocks, SKETCH.inputs)
    assert_array_equal(np.concatenate(outputs), portable_outputs)


def test_an_unknown_path_is_refused():
    with pytest.raises(ValueError, match="no instruction set 'neon'"):
        _kernels.use_instruction_set("neon")
