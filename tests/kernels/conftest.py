import pytest
from obliq import _kernels

from .parties import Parties
from .sketch import Sketch


@pytest.fixture(scope="module")
def parties():
    with Parties() as pair:
        yield pair.setup()


@pytest.fixture
def recorded():
    with Parties(record=True) as pair:
        yield pair.setup()


@pytest.fixture(scope="module", params=["protocols", "simulator"])
def evaluate(request, parties):
    """Gives a sketch's outputs."""
    return parties.query if request.param == "protocols" else Sketch.simulate


@pytest.fixture(params=_kernels.instruction_sets())
def instruction_set(request):
    _kernels.use_instruction_set(request.param)
    yield request.param
    _kernels.use_instruction_set(_kernels.instruction_sets()[-1])
