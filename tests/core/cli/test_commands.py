import json
import os
import pty
import signal
import socket
import subprocess
import zipfile
from contextlib import suppress

import numpy as np
import obliq
import onnx
import pytest
from support import tiny
from support.relay import Relay, stall
from support.servers import OBLIQ, cli, free_port, serving, serving_process

X = tiny.rows(2)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny.mlp_model(), "model.onnx")
    np.savez("x.npz", x=X)


@pytest.mark.parametrize(
    ("samples", "options", "batch"),
    [
        ((6, 8), [], 1),
        ((3, 2, 8), [], 2),
        ((6, 8), ["--shape", "x=4,8"], 4),
        (None, ["--range", "x=-1,1", "--link", "wan"], 1),
    ],
)
def test_convert(samples, options, batch):
    if samples:
        np.savez("calibration.npz", x=tiny.rows(6).reshape(samples))
        options = [*options, "--calibration", "calibration.npz"]
    assert cli("convert", "model.onnx", "-o", "out", *options).stdout == ""
    program = obliq.load("out")
    assert program.plan.inputs[0].shape == (batch, 8)
    assert tiny.is_right(program.run(X).outputs["y"], X)


@pytest.mark.parametrize("simulate", [[], ["--simulate"]])
def test_run(mlp_bundle, simulate):
    done = cli("run", mlp_bundle, "--input", "x.npz", "--output", "y.npz", "--json", *simulate)
    result = json.loads(done.stdout)
    assert tiny.is_right(result["outputs"]["y"], X)
    assert np.load("y.npz")["y"].tolist() == result["outputs"]["y"]
    assert (result["stats"] is None) == bool(simulate)
    assert done.stderr == ""


def test_inspect(text_bundle, tmp_path):
    done = cli("inspect", text_bundle, "--json", "--tokens", "5", "--html", "page.html")
    report = json.loads(done.stdout)
    assert (report["tokens"], report["buckets"]) == (8, [4, 8])
    keys = {"name", "op", "protocol", "offline_bytes", "online_bytes", "rounds"}
    assert report["nodes"] and all(keys <= set(node) for node in report["nodes"])
    assert report["fingerprint"] in (tmp_path / "page.html").read_text()
    assert cli("inspect", text_bundle).stdout == f"{obliq.load(text_bundle).report()}\n"


def test_serve_and_query_with_text(text_bundle, tmp_path):
    with serving_process(text_bundle, tmp_path / "log") as server:
        result = json.loads(cli("query", server.address, "--text", "bad film", "--json").stdout)
        readable = cli("query", server.address, "--text", "bad film")
    expected = tiny.text_result("bad film")
    np.testing.assert_allclose(result["outputs"]["logits"], expected, atol=tiny.TOLERANCE)
    assert f"label: {['NO', 'YES'][expected.argmax()]}" in readable.stdout
    assert "offline" in readable.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("convert missing.onnx -o out", "missing.onnx"),
        ("convert x.npz -o out", "ONNX"),
        ("convert ./no/such/model -o out", "no model"),
        ("convert model.onnx -o out --range x=1", "low and then a high"),
        ("convert model.onnx -o out --shape x=1,eight", "--shape x=1,32"),
        ("convert model.onnx -o x.npz", "is a file"),
        ("inspect nowhere", "nowhere/obliq.json"),
        ("run {bundle}", "--input X.npz or --text"),
        ("run {bundle} --input model.onnx", "no NumPy file"),
        ("run {bundle} --input x.npz --output no/y.npz", "Cannot write no/y.npz"),
        ("serve {bundle} --listen 127.0.0.1:{taken}", "in use. Choose another"),
        ("serve {bundle} --max-memory lots", "500MB"),
        ("query 127.0.0.1:{free} --input x.npz", "Cannot reach"),
        ("demo sentiment --file nothing.txt", "nothing.txt"),
    ],
)
def test_a_failure_is_one_line(mlp_bundle, arguments, words):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        places = {"bundle": mlp_bundle, "taken": listener.getsockname()[1], "free": free_port()}
        done = cli(*(word.format(**places) for word in arguments.split()), check=False)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    assert words in done.stderr


def test_a_terminal_gets_a_progress_bar(mlp_bundle):
    screen, terminal = pty.openpty()
    command = [*OBLIQ, "run", mlp_bundle, "--input", "x.npz", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        with suppress(OSError):
            while piece := os.read(screen, 4096):
                shown += piece
        assert "outputs" in json.load(run.stdout)
    os.close(screen)
    assert b"Running" in shown


def test_ctrl_c_stops_a_client_inside_the_kernels(mlp_program):
    with (
        serving(mlp_program) as server,
        Relay(server.address, stall, len(mlp_program.bundle.public) + 100) as relay,
        subprocess.Popen(
            [*OBLIQ, "query", relay.address, "--input", "x.npz"], stderr=subprocess.PIPE
        ) as client,
    ):
        assert relay.faulted.wait(30)
        client.send_signal(signal.SIGINT)
        assert client.wait(20) == 130
        assert b"Traceback" not in client.stderr.read()


@pytest.mark.parametrize("command", ["run", "convert"])
def test_a_wrong_shape_is_refused_from_its_header(command, mlp_bundle, tmp_path):
    # The header promises a terabyte, and no data follows.
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**19, 2**19)}
        np.lib.format.write_array_header_1_0(member, header)
    onnx.save(tiny.mlp_model(), tmp_path / "m.onnx")
    arguments = {
        "run": [mlp_bundle, "--input"],
        "convert": [tmp_path / "m.onnx", "-o", tmp_path / "b", "--calibration"],
    }
    done = cli(command, *arguments[command], tmp_path / "x.npz", check=False)
    assert done.returncode == 1 and "(524288, 524288)" in done.stderr


def test_a_query_takes_a_number_of_threads(mlp_bundle, tmp_path):
    np.savez(tmp_path / "x.npz", x=tiny.rows())
    done = cli("run", mlp_bundle, "--input", tmp_path / "x.npz", "--threads", "1", "--json")
    assert tiny.is_right(json.loads(done.stdout)["outputs"]["y"], tiny.rows())
