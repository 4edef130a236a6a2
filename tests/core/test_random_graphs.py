import obliq
import pytest
from support.onnx_models import assert_close, float_outputs
from support.random_graphs import random_graph

QUICK = 40


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, 400))]
)
def test_onnxruntime_the_simulator_and_the_protocols_agree(seed):
    proto, (unseen, *calibration) = random_graph(seed)
    program = obliq.compile(proto, calibration=calibration, link=("lan", "wan")[seed % 2])
    expected = float_outputs(proto, unseen)
    assert_close(program.simulate(**unseen).outputs, expected)
    assert_close(program.run(**unseen).outputs, expected)
