"""Runs the files in examples/, and holds each to its model's bar."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import obliq
import pytest
from fastapi.testclient import TestClient
from support import tiny

EXAMPLES = Path(__file__).parents[1] / "examples"
RUNNER = EXAMPLES.parent / "benchmarks/example.py"


def run(name):
    """In a process of its own, so that the peak memory is the example's."""
    command = [sys.executable, RUNNER, EXAMPLES / name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output)
    return json.loads(output.splitlines()[-1])


def test_scikit_learn():
    assert run("scikit_learn.py")["error"] <= 0.01


def test_credit_score():
    assert run("credit_score.py")["error"] <= 0.005


@pytest.mark.slow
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
def test_generation():
    assert run("generation.py")["error"] == 0


@pytest.mark.slow
def test_resnet():
    assert run("resnet.py")["same_top"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reranking", "entities", "image_resnet", "image_vit"])
def test_a_task_answers_as_its_pipeline(name):
    result = run(f"{name}.py")
    assert result["same_answers"]
    assert result["error"] <= 0.01


@pytest.mark.slow
def test_question_answering():
    assert run("question_answering.py")["same_answers"]


@pytest.mark.slow
def test_private_search():
    assert run("private_search.py")["error"] == 0


def test_the_index_lists_every_example():
    index = (EXAMPLES / "README.md").read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f"({path.name})" not in index] == []


def test_fastapi_service(mlp_program):
    make_app, x = runpy.run_path(EXAMPLES / "fastapi_service.py")["make_app"], tiny.rows(3)
    with obliq.serve(mlp_program) as server, TestClient(make_app(server.address)) as client:
        answer = client.post("/predict", json=x.tolist()).json()
        assert tiny.is_right(np.array(answer["outputs"]["y"]), x)
        assert answer["model_id"] == server.model_id
        x[1] *= 1000
        refusal = client.post("/predict", json=x.tolist())
        assert (refusal.status_code, refusal.json()["detail"]["rows"]) == (422, [1])
