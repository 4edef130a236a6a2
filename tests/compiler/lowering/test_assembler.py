import numpy as np
import pytest
from obliq.compiler.lowering.assembler import Assembler, TooWideError


def assembled(revealed_bits):
    assembler = Assembler()
    source = assembler.weight(np.arange(4))
    assembler.scale(source, [3])
    result = assembler.scale(assembler.rescale(source, 10, 32, 32), [4])
    assembler.reveal(result, revealed_bits, 0)
    registers, instructions = assembler.finish()
    return [(i.op, registers[i.outputs[0]].ring) for i in instructions[:-1]]


def test_a_rescaling_is_local_while_the_ring_does_not_grow():
    assert assembled(20) == [("weight", 28), ("truncate", 18), ("scale", 20)]


def test_a_wide_demand_ends_at_the_rescaling():
    assert assembled(50) == [("weight", 32), ("rescale", 48), ("scale", 50)]


def test_no_ring_has_more_than_64_bits():
    with pytest.raises(TooWideError):
        assembled(65)
