"""`obliq psi` with --security active, and with two servers."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import numpy as np
import obliq
import pytest
import trustme
from obliq import InputError, PeerError, _kernels
from obliq.bench import run_bench
from obliq.cli.psi_modes import ClientMode, ServerMode
from obliq.hashing import digests
from obliq.runtime.client.connection import Connection
from obliq.runtime.network import psi_modes as modes
from obliq.runtime.network import wire
from obliq.runtime.network.address import Address
from obliq.runtime.network.wire import Kind
from obliq.runtime.server.psi_modes import ActiveSet, PairedSet, Pairing, table_of
from support.relay import Relay, cut
from support.servers import OBLIQ, cli, dial, free_port, wait_until

SERVED = digests(map(str, range(3000)))
ASKED = digests(map(str, range(2900, 3100)))
EXPECTED = [True] * 100 + [False] * 100


def ask(address, security="passive", max_epsilon=None, items=ASKED, **tls):
    settings = {"ca": None, "cert": None, "key": None, "insecure": False, "timeout": 20} | tls
    return ClientMode(address, security, max_epsilon).query(items, **settings)


def is_idle(server):
    return server._service.sessions.used == server._service.stock.used == 0


@pytest.fixture(scope="module")
def active():
    with obliq.serve(lambda: ActiveSet(SERVED)) as server:
        yield server


@contextmanager
def two_servers(sets=(SERVED, SERVED), roles=(1, 2), peers=(1, 0), **options):
    """`peers` has the index of each server's peer, or its address."""
    pairings = [Pairing(role, None, None) for role in roles]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(obliq.serve(lambda s=served: s, **options))
            for served in map(PairedSet, map(table_of, sets), pairings)
        ]
        for pairing, peer in zip(pairings, peers, strict=True):
            pairing.peer = Address.parse(peer if isinstance(peer, str) else servers[peer].address)
        yield ",".join(server.address for server in servers)
        wait_until(lambda: all(map(is_idle, servers)))


@pytest.fixture(scope="module")
def pair():
    with two_servers() as addresses:
        yield addresses


@contextmanager
def commands(*option_lists):
    """Each `psi serve` must listen before the next one starts."""
    with ExitStack() as stack:
        addresses = []
        for options in option_lists:
            command = [*OBLIQ, "psi", "serve", *map(str, options)]
            child = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(child.kill)
            line = child.stdout.readline()
            assert line.startswith("listening on 127.0.0.1:")
            addresses.append(line.split()[-1])
        yield ",".join(addresses)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    (tmp_path / "set.txt").write_text("Zoë\nb\nb\n007\n", "utf-8")
    (tmp_path / "same.txt").write_text("007\r\nb\r\nZoe\u0308", "utf-16")


OWN = ["--cert", "own.pem", "--key", "own.pem"]


def test_the_commands_with_an_epsilon_over_tls(files):
    options = ["--security", "active", "--epsilon", 0.5, *OWN]
    with commands(["set.txt", "--listen", "127.0.0.1:0", *options]) as address:
        query = ["psi", "query", address, "-", "--ca", "ca.pem", "--json"]
        done = cli(*query, "--security", "active", input="7\n007\nZoë\nZoë\n")
        assert "--security active" in cli(*query, input="b", check=False).stderr
    result = json.loads(done.stdout)
    assert result["matches"] == ["007", "Zoë"]
    assert list(result["stats"]) == ["setup", "offline", "online"]
    assert "epsilon 0.5" in done.stderr


def test_the_commands_of_two_servers_with_client_certificates(files):
    first, second = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    tls = [*OWN, "--client-ca", "ca.pem"]
    with commands(
        ["set.txt", "--listen", first, "--role", 1, "--peer", second, *tls],
        ["same.txt", "--listen", second, "--role", 2, "--peer", first, *tls],
    ) as addresses:
        done = cli("psi", "query", addresses, "-", "--ca", "ca.pem", *OWN, input="c\nb\nZoë")
    assert done.stdout == "b\nZoë\n"


def test_an_active_server_answers_again(active, capsys):
    for _ in range(2):
        assert ask(active.address, "active").found.tolist() == EXPECTED
    assert "epsilon" not in capsys.readouterr().err
    wait_until(lambda: is_idle(active))


def test_the_client_bounds_its_own_leakage(capsys):
    with obliq.serve(lambda: ActiveSet(SERVED, 8)) as server:
        runs = [ask(server.address, "active", most, SERVED[:2000]) for most in (16, None, 0)]
    assert re.findall(r"with epsilon (\d+)", capsys.readouterr().err) == ["8", "1"]
    assert all(run.found.all() for run in runs)
    assert runs[0].stats.online.bytes < runs[1].stats.online.bytes < runs[2].stats.online.bytes


def test_the_client_is_told_of_leakage_before_a_server_can_hang_up(capsys):
    said = []

    def hang_up(relay, piece, to_server):
        said.append(capsys.readouterr().err)
        return cut(relay, piece, to_server)

    # That many bytes are past the terms, and within the set-up.
    with (
        obliq.serve(lambda: ActiveSet(SERVED, 8)) as server,
        Relay(server.address, hang_up, 1000) as relay,
        pytest.raises(PeerError),
    ):
        ask(relay.address, "active")
    assert "with epsilon 1," in "".join(said)


def spy(monkeypatch, owner, name, note):
    """Calls note(result, arguments) after each call of a method."""
    method = getattr(owner, name)

    def noted(*arguments):
        result = method(*arguments)
        note(result, arguments)
        return result

    monkeypatch.setattr(owner, name, noted)


def test_the_connections_end_before_the_client_looks_for_matches(active, pair, monkeypatch):
    sockets, descriptors = [], []
    spy(monkeypatch, Connection, "_dial", lambda dialled, _: sockets.append(dialled))
    for kernel in (_kernels.SetChannel, _kernels.PirQuery):
        spy(
            monkeypatch,
            kernel,
            "matches",
            lambda *_: descriptors.append([each.fileno() for each in sockets]),
        )
    assert ask(active.address, "active").found.tolist() == ask(pair).found.tolist() == EXPECTED
    assert descriptors == [[-1], [-1] * 3]


def test_two_servers_in_either_order(pair):
    for addresses in (pair, ", ".join(reversed(pair.split(",")))):
        assert ask(addresses).found.tolist() == EXPECTED


def test_parties_that_disagree_on_the_mode(active, pair, mlp_program):
    one = pair.split(",")[0]
    with obliq.serve(mlp_program) as plain:
        for address, security, message in [
            (plain.address, "active", "runs without --security active"),
            (f"{one},{plain.address}", "passive", "runs without --role"),
            (one, "active", "one of two servers"),
            (f"{one},{active.address}", "passive", "query --security active"),
            (f"{one},{one}", "passive", "two different servers"),
        ]:
            with pytest.raises(PeerError, match=message):
                ask(address, security)
    for address, message in [(one, "both addresses"), (active.address, "--security active")]:
        with pytest.raises(PeerError, match=message):
            obliq.connect(address)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"sets": (SERVED, SERVED[1:])}, "different sets"),
        ({"sets": (SERVED[:-1], SERVED[1:])}, "different sets"),
        ({"roles": (2, 2)}, "both have --role 2"),
        ({"peers": (0, 0)}, "--role 1 too"),
    ],
)
def test_two_servers_that_do_not_fit(fault, message):
    with two_servers(**fault) as addresses, pytest.raises(PeerError, match=message):
        ask(addresses)


def test_a_wrong_peer_is_named(pair):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for peer, message in [
            (f"127.0.0.1:{closed.getsockname()[1]}", "Connection refused"),
            (pair.split(",")[0], "not the client's other server"),
        ]:
            with (
                two_servers(peers=(1, peer)) as addresses,
                pytest.raises(PeerError, match=f"cannot use its peer at {peer}: .*{message}"),
            ):
                ask(addresses)


def test_the_servers_exchange_only_a_new_half_of_the_key():
    halves = []
    for _ in range(2):
        pairings = [Pairing(role, None, None) for role in (1, 2)]
        first, second = (PairedSet(table_of(SERVED), pairing) for pairing in pairings)
        with (
            obliq.serve(lambda served=first: served) as one,
            obliq.serve(lambda served=second: served) as two,
            Relay(two.address) as between,
            Relay(one.address) as from_client,
        ):
            pairings[0].peer, pairings[1].peer = map(Address.parse, (between.address, one.address))
            assert ask(f"{from_client.address},{two.address}").found.tolist() == EXPECTED
        assert len(between.to_server) == wire.HEADER.size + len(modes.hello(b"")) + 59
        halves.append(bytes(between.to_server[-modes.HALF_BYTES :]))
        assert halves[-1] not in from_client.to_client
    assert halves[0] != halves[1]


def test_a_repeated_request_gets_a_new_key_of_both_halves(pair, monkeypatch):
    calls, keys = [], []
    spy(monkeypatch, Pairing, "take_half", lambda _, arguments: calls.append(arguments))
    spy(monkeypatch, _kernels.PirTable, "answer", lambda _, arguments: keys.append(arguments[3]))
    query = _kernels.PirQuery(ASKED, len(SERVED))
    hello = modes.hello(modes.PAIRED_REQUEST.pack(modes.PAIRED, 1, bytes(modes.ID_BYTES)))
    frames = [(Kind.HELLO, hello, Kind.TERMS), (Kind.PING, b"", Kind.ACCEPT)]
    requests, tags = [], []
    for _ in range(2):
        first, second = pair.split(",")
        with Relay(first) as relay, dial(relay.address) as one, dial(second) as two:
            for kind, payload, reply in frames:
                for end in (one, two):
                    wire.send(end, kind, payload, 20)
                for end in (one, two):
                    wire.receive(end, (reply,), 20)
            for role, end in enumerate((one, two), 1):
                query.ask(modes.channel_on(end, 20, 20), role)
        assert list(query.matches()) == EXPECTED
        requests.append(relay.to_server)
        tags.append(np.frombuffer(relay.to_client[-32_000:-32], "<u8"))
        wait_until(lambda: not any(pairing._awaited for pairing, *_ in calls))
        halves = {role: half for _, role, _, half in calls}
        assert keys[-2:] == [halves[1] + halves[2]] * 2
    assert requests[0] == requests[1]
    assert np.intersect1d(*tags).size == 0


def test_max_queries():
    with obliq.serve(lambda: ActiveSet(SERVED), max_queries=1) as server:
        ask(server.address, "active")
        with pytest.raises(PeerError, match="--max-queries"):
            ask(server.address, "active")
    with two_servers(max_queries=2) as addresses:
        with pytest.raises(PeerError, match="--max-queries"):
            ask(addresses, items=SERVED)
        assert ask(addresses, items=SERVED[:2048]).found.all()


def test_max_memory():
    with obliq.serve(lambda: ActiveSet(SERVED), max_memory="1MB") as server:
        with pytest.raises(PeerError, match="no memory left"):
            ask(server.address, "active")
        wait_until(lambda: is_idle(server))


def test_max_sessions():
    with obliq.serve(lambda: ActiveSet(SERVED), max_sessions=1) as server:
        with dial(server.address) as held:
            request = modes.ACTIVE_REQUEST.pack(modes.ACTIVE, 1, 0)
            wire.send(held, Kind.HELLO, modes.hello(request), 5)
            wire.receive(held, (Kind.TERMS,), 5)
            with pytest.raises(PeerError, match="busy"):
                ask(server.address, "active")
        wait_until(lambda: is_idle(server))
        assert ask(server.address, "active").found.tolist() == EXPECTED


@pytest.mark.parametrize("after", [0, 5000, 50_000])
def test_a_lost_connection(active, pair, after):
    one, two = pair.split(",")
    with Relay(active.address, cut, after) as relay, pytest.raises(PeerError):
        ask(relay.address, "active")
    with Relay(two, cut, after) as relay, pytest.raises(PeerError):
        ask(f"{one},{relay.address}")
    wait_until(lambda: is_idle(active))


@pytest.mark.parametrize(("count", "epsilon"), [(0, 0), (2**22 + 1, 0), (1, np.nan), (1, -1)])
def test_an_impossible_request_is_refused(active, count, epsilon):
    with dial(active.address) as connection:
        request = modes.ACTIVE_REQUEST.pack(modes.ACTIVE, count, epsilon)
        wire.send(connection, Kind.HELLO, modes.hello(request), 5)
        assert b"impossible" in wire.receive(connection, (Kind.REFUSAL,), 5)[1]


def test_sets_past_the_limits(active, pair):
    def many(count):
        return np.broadcast_to(SERVED[0], (count, 8))

    for attempt, message in [
        (lambda: ActiveSet(many(2**22 + 1)), "4,194,305 distinct .* 4,194,304"),
        (lambda: ask(active.address, "active", items=many(2**22 + 1)), r"\(2\^22\)"),
        (lambda: table_of(many(2**24 + 1)), "16,777,216"),
        (lambda: ask(pair, items=many(2**16 + 1)), "65,536"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("mode", "arguments", "message"),
    [
        (ServerMode, ("passive", 1, None, None, None), "belongs to --security active"),
        (ServerMode, ("active", float("nan"), None, None, None), "--epsilon is nan"),
        (ServerMode, ("active", 17, None, None, None), "from 0.01 to 16"),
        (ServerMode, ("passive", None, 1, None, None), "both --role and --peer"),
        (ServerMode, ("passive", None, None, "127.0.0.1:1", None), "both --role and --peer"),
        (ServerMode, ("active", None, 1, "127.0.0.1:1", None), "take no --security active"),
        (ServerMode, ("active", None, None, None, None, True), "Drop --labels and --count"),
        (ClientMode, ("a:1,b:1", "passive", None, True), "Drop --labels and --count"),
        (ClientMode, ("a:1", "passive", 1), "belongs to --security active"),
        (ClientMode, ("a:1", "active", -1), "--max-epsilon is -1"),
        (ClientMode, ("a:1,b:1", "active", None), "take no --security active"),
        (ClientMode, ("a:1,b:1,c:1", "passive", None), "3 addresses"),
    ],
)
def test_options_that_do_not_fit(mode, arguments, message):
    with pytest.raises(InputError, match=message):
        mode(*arguments)


@pytest.mark.parametrize(
    ("size", "epsilon", "megabytes"),
    [
        (2**12, 0, 1.9),
        (2**12, 1, 1.7),
        pytest.param(2**20, 0, 64, marks=pytest.mark.slow),
        pytest.param(2**20, 1, 59, marks=pytest.mark.slow),
    ],
)
def test_the_traffic_of_the_checked_bench(size, epsilon, megabytes):
    result = run_bench("psi", checked=True, count=size, epsilon=epsilon or None)
    assert result["checked"] and result["megabytes"] < megabytes < result["paper_megabytes"]


@pytest.mark.parametrize(
    ("size", "mebibytes"), [(2**20, 0.74), pytest.param(2**24, 1.24, marks=pytest.mark.slow)]
)
def test_the_traffic_of_the_two_servers_bench(size, mebibytes):
    result = run_bench("pir-psi", table_size=size)
    assert result["checked"] and result["mebibytes"] < mebibytes < result["paper_mebibytes"]
    assert result["stats"]["online"]["rounds"] == 2
