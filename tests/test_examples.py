"""Runs the files in examples/, and holds each to its model's bar."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# In a process of its own, so that the peak memory is the example's.
RUNNER = """import json, resource, runpy, sys
names = runpy.run_path(sys.argv[1])
private, plain = names["private"], names["plain"]
print(json.dumps({
    "cosine": float(names.get("cosine", 0)),
    "error": abs(private - plain).max().item(),
    "same_top": bool(private.argmax() == plain.argmax()),
    "used_torch": "torch" in sys.modules,
    "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
}))"""


def run(name):
    command = [sys.executable, "-c", RUNNER, EXAMPLES / name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output)
    return json.loads(output.splitlines()[-1])


def test_scikit_learn():
    assert run("scikit_learn.py")["error"] <= 0.01


def test_binary_search():
    assert run("binary_search.py")["error"] == 0


@pytest.mark.slow
def test_onnx_file():
    result = run("onnx_file.py")
    assert result["cosine"] >= 0.999
    assert not result["used_torch"]


@pytest.mark.slow
def test_bert():
    result = run("bert.py")
    assert result["cosine"] >= 0.999
    assert result["peak_bytes"] <= 12e9


@pytest.mark.slow
def test_gpt2():
    assert run("gpt2.py")["same_top"]


@pytest.mark.slow
def test_resnet():
    pytest.importorskip("timm")
    assert run("resnet.py")["same_top"]
