import pytest
from support.onnx_models import simplified
from support.random_graphs import random_graph


@pytest.mark.parametrize("first_seed", range(0, 500, 100))
def test_the_passes_keep_the_meaning_of_random_graphs(first_seed):
    for seed in range(first_seed, first_seed + 100):
        proto, samples = random_graph(seed)
        assert simplified(proto, samples[0], tolerance=1e-3).outputs
