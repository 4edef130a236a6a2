import numpy as np
from support.graphs import Compiled, secret


def test_the_stated_error_covers_every_sample():
    random = np.random.default_rng(0)
    weights, samples = random.normal(size=(16, 4)), random.normal(size=(40, 2, 16))
    samples[1] *= 30
    model = Compiled(lambda b, x: b.matmul(x, secret(b, weights)), list(samples))
    errors = [np.abs(model.simulate(x) - model.expected(x)).max() for x in samples.astype("f4")]
    assert np.argmax(errors) == 1
    assert model.program.error["y"] >= 0.999 * errors[1]
