"""`obliq.serve`, and new weights without a restart."""

import gc
import inspect
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import ExitStack, nullcontext
from pathlib import Path

import numpy as np
import obliq
import onnx
import pytest
from obliq.cli.serve import serve as command
from support import tiny
from support.servers import free_port, serving_process, wait_until

X = tiny.rows()


@pytest.fixture(scope="module")
def negated():
    """The tiny MLP with the signs of its outputs turned."""
    model = tiny.mlp_model()
    last = model.graph.node[-1]
    last.output[0] = "before"
    model.graph.node.append(onnx.helper.make_node("Neg", ["before"], ["y"]))
    return obliq.compile(model, X, calibration=[tiny.rows(20)])


def sign_of(result):
    y = result.outputs["y"]
    (sign,) = [sign for sign in (1, -1) if tiny.is_right(sign * y, X)]
    return sign


def test_it_has_every_option_of_the_command():
    options = set(inspect.signature(command).parameters) - {"folder", "until_stdin_closes"}
    assert options == set(inspect.signature(obliq.serve).parameters) - {"program"}


def test_open_sessions_keep_their_model_and_new_ones_get_the_next(mlp_bundle, negated):
    with obliq.serve(mlp_bundle) as server:
        first_model = weakref.ref(server._service.model)
        with obliq.connect(server.address) as old:
            old.prepare(1)
            server.reload(negated)
            with obliq.connect(server.address) as new:
                assert [sign_of(session.run(X)) for session in (old, old, new)] == [1, 1, -1]
                assert old.run(X).model_id == old.model_id != new.model_id == server.model_id
        wait_until(lambda: gc.collect() >= 0 and first_model() is None)
    with pytest.raises(obliq.PeerError, match="Cannot reach"):
        obliq.connect(server.address)


def test_the_id_follows_the_bundle_and_not_a_guess_at_its_weights(mlp_program, tmp_path):
    mlp_program.save(tmp_path)
    assert obliq.load(tmp_path).bundle.model_id == mlp_program.bundle.model_id
    assert tiny.compile_mlp().bundle.model_id != mlp_program.bundle.model_id


def test_sighup_reloads_and_a_damaged_bundle_leaves_the_old_model(mlp_bundle, negated, tmp_path):
    folder = shutil.copytree(mlp_bundle, tmp_path / "bundle")

    def sign():
        with obliq.connect(server.address) as session:
            return sign_of(session.run(X))

    with serving_process(folder, tmp_path / "log") as server:
        next(folder.glob("private-*")).write_bytes(b"cut")
        server.child.send_signal(signal.SIGHUP)
        wait_until(lambda: server.events("failed"))
        assert "old model stays" in server.events("failed")[0]["cause"]
        assert sign() == 1
        negated.save(folder)
        server.child.send_signal(signal.SIGHUP)
        wait_until(lambda: server.events("reloaded"))
        assert sign() == -1


def test_no_query_fails_during_reloads(mlp_program, negated):
    signs = {mlp_program.bundle.model_id: 1, negated.bundle.model_id: -1}
    done = threading.Event()

    def reload():
        while not done.wait(0.01):
            server.reload(negated if signs[server.model_id] == 1 else mlp_program)

    with obliq.serve(mlp_program) as server:
        reloading = threading.Thread(target=reload)
        reloading.start()
        try:
            for _ in range(12):
                with obliq.connect(server.address) as session:
                    assert sign_of(session.run(X)) == signs[session.model_id]
        finally:
            done.set()
            reloading.join()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"listen": "0.0.0.0:0"}, "needs TLS"),
        ({"max_queries": 0}, "max_queries is 0"),
        ({"max_memory": "much"}, "is no size"),
        ({"idle_timeout": -1}, "idle timeout"),
    ],
)
def test_a_bad_option_is_named(mlp_program, options, words):
    with pytest.raises(obliq.InputError, match=words):
        obliq.serve(mlp_program, **options)


def test_a_process_ends_cleanly_with_a_server_and_a_session_left_open(mlp_bundle):
    code = (
        "import obliq, sys; server = obliq.serve(sys.argv[1]); "
        "session = obliq.connect(server.address, keep_prepared=500)"
    )
    done = subprocess.run([sys.executable, "-c", code, mlp_bundle], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_stocked_session_outlives_a_restart(mlp_program, negated, text_bundle):
    address = f"127.0.0.1:{free_port()}"
    with obliq.serve(mlp_program, address):
        session = obliq.connect(address, keep_prepared=2)
        assert sign_of(session.run(X)) == 1
    with session:
        with pytest.raises(obliq.PeerError, match="Cannot reach"):
            session.run(X)
        with obliq.serve(negated, address) as server:
            assert sign_of(session.run(X)) == -1
            assert session.model_id == server.model_id
            wait_until(lambda: session.prepared == 2)
        with (
            obliq.serve(text_bundle, address),
            pytest.raises(obliq.PeerError, match="other inputs"),
        ):
            session.run(X)


@pytest.mark.slow
def test_a_thousand_queries_across_three_reloads_and_a_restart(mlp_program, negated, tmp_path):
    programs, folder = {1: mlp_program, -1: negated}, tmp_path / "bundle"
    signs = {program.bundle.model_id: sign for sign, program in programs.items()}
    address, sign, refused, sizes = f"127.0.0.1:{free_port()}", 1, 0, []
    mlp_program.save(folder)

    def start(name):
        return stack.enter_context(serving_process(folder, tmp_path / name, "--listen", address))

    with ExitStack() as stack:
        server = start("first.log")
        lasting = stack.enter_context(obliq.connect(address, keep_prepared=2))
        for number in range(1000):
            if number in (200, 400, 800):
                sign = -sign
                programs[sign].save(folder)
                server.child.send_signal(signal.SIGHUP)
            if number == 600:
                server.child.kill()
                server.child.wait()
            if number == 603:
                server = start("second.log")
            try:
                with nullcontext(lasting) if number % 10 else obliq.connect(address) as session:
                    result = session.run(X)
                assert sign_of(result) == signs[result.model_id]
            except obliq.PeerError:
                refused += 1
            if number in (150, 599, 700, 999):
                own = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
                sizes.append((server.resident_bytes(), own))
    print(f"{refused} refused; bytes of the server and the client: {sizes}")
    assert refused == 3
    assert (np.max(sizes, 0) < 1.1 * np.array(sizes[0])).all()
