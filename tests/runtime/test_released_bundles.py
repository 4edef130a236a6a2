"""Bundles that commit 9551fa0 wrote. They stand for what users have saved: never make them again.

Each `.npz` holds a bundle's inputs, and as `expected` what its torch module answered. The logits
of the text models are those of their float models too.
"""

from pathlib import Path

import numpy as np
import obliq
import pytest
from obliq.plan.instructions import OPERATIONS
from support.servers import serving

FIXTURES = Path(__file__).parent / "fixtures"
FINGERPRINTS = {
    "bundle-v1": "2d8ac60c6ec739f0",
    "bundle-v1-columns": "7b028e6cd7ae8f38",
    "bundle-v1-lookups": "886dfe39886840af",
    "bundle-v1-memory": "429f709a0b7386ff",
    "bundle-v1-rows": "69f318e2feb70c0d",
    "bundle-v1-text": "62730dd3104e7e1d",
}


@pytest.mark.parametrize("name", ["columns", "lookups", "memory", "rows"])
def test_it_answers_as_its_model_did(name):
    program = obliq.load(FIXTURES / f"bundle-v1-{name}")
    inputs = dict(np.load(FIXTURES / f"bundle-v1-{name}.npz"))
    expected = inputs.pop("expected")
    np.testing.assert_allclose(program.run(**inputs).outputs["output"], expected, atol=0.005)


@pytest.mark.parametrize(
    ("name", "text", "logits", "label"),
    [
        ("bundle-v1", "good film", [0.2946, -0.0955], "NO"),
        ("bundle-v1-text", "good film", [-2.2695, -0.7761], "YES"),
        ("bundle-v1-text", "a very very bad film", [-1.4636, -0.7625], "YES"),
    ],
)
def test_a_text_bundle_is_served(name, text, logits, label):
    program = obliq.load(FIXTURES / name)
    with serving(program) as server, obliq.connect(server.address) as session:
        found = session.run(**session.tokenize(text)).outputs["logits"]
        assert session.fingerprint.startswith(FINGERPRINTS[name])
        assert session.labels[found.argmax()] == label
        with pytest.warns(obliq.AccuracyWarning, match="too old"):
            best = session.predict(text)[0]
    chance = np.exp(max(logits)) / np.exp(logits).sum()
    assert best == {"label": label, "score": pytest.approx(chance, abs=0.01)}
    np.testing.assert_allclose(found, [logits], atol=0.02)


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_saving_it_again_keeps_its_fingerprint_and_weights(name, tmp_path):
    released = obliq.load(FIXTURES / name)
    released.save(tmp_path)
    again = obliq.load(tmp_path)
    assert again.report().fingerprint.startswith(FINGERPRINTS[name])
    assert again.plan.rounding == "fast"
    for saved, original in zip(again.weights, released.weights, strict=True):
        np.testing.assert_array_equal(saved, original, strict=True)


def test_they_hold_every_instruction_that_the_released_compiler_emits():
    plans = [plan for name in FINGERPRINTS for plan in obliq.load(FIXTURES / name).bundle.plans]
    held = {instruction.op for plan in plans for instruction in plan.instructions}
    only_in_benchmarks = {"rotl", "vole", "ope"}
    later = {"pool", "pooled", "load", "store", "append", "set_lookup"}
    later |= {"pick", "scatter", "keep_last"}
    assert OPERATIONS.keys() - held == only_in_benchmarks | later
