import datetime
import ssl

import obliq
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from obliq import _kernels
from obliq.runtime.network import tls
from obliq.runtime.network.address import Address
from obliq.runtime.server.listener import check_exposure
from support import tiny
from support.relay import Relay, cut, inside
from support.servers import dial, serving, serving_process, wait_until

PAST = datetime.datetime(2001, 1, 1, tzinfo=datetime.UTC)


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self._ca, self._folder, self.pem = trustme.CA(), folder, folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.pem)

    def issue(self, name="127.0.0.1", **options):
        """The paths of a certificate and its key."""
        issued = self._ca.issue_cert(name, **options)
        paths = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(paths[0])
        issued.private_key_pem.write_to_path(paths[1])
        return paths


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path / "theirs")


@pytest.fixture
def secure(mlp_program, authority):
    with serving(mlp_program, tls.server_context(*authority.issue(), None)) as running:
        yield running


def test_nothing_travels_in_the_clear(secure, authority, mlp_program, still_serves):
    with Relay(secure.address) as relay:
        still_serves(relay.address, ca=authority.pem)
    assert b"OBLQ\x01" not in relay.to_server
    assert mlp_program.bundle.public[:32] not in relay.to_client
    wait_until(secure.is_empty)


def test_tls_over_an_emulated_link(secure, authority, still_serves):
    still_serves(secure.address, ca=authority.pem, emulate="lan")


@pytest.mark.parametrize("phase", ["setup", "offline", "online"])
def test_a_lost_peer(secure, authority, clean_stats, still_serves, phase):
    with (
        Relay(secure.address, cut, inside(clean_stats, phase)) as relay,
        pytest.raises(obliq.PeerError),
    ):
        still_serves(relay.address, ca=authority.pem)
    wait_until(secure.is_empty)
    still_serves(secure.address, ca=authority.pem)


def test_a_changed_record_is_refused(secure, authority, clean_stats):
    def flip(relay, piece, to_server):
        return piece if to_server else piece[:-1] + bytes([piece[-1] ^ 1])

    with (
        Relay(secure.address, flip, inside(clean_stats, "offline")) as relay,
        obliq.connect(relay.address, authority.pem) as session,
        pytest.raises(obliq.PeerError, match="bad record mac"),
    ):
        session.run(tiny.rows())


def shake_hands(authority, issued_to, expected):
    """A client's and a server's records after a handshake in memory."""
    contexts = (
        tls.client_context(authority.pem, None, None),
        tls.server_context(*authority.issue(issued_to), None),
    )
    client, server = (_kernels.TlsRecords(context, expected, 1000) for context in contexts)
    assert not client.handshake(b"")
    assert not server.handshake(client.outgoing())
    assert client.handshake(server.outgoing())
    assert server.handshake(client.outgoing())
    return client, server


def test_the_fastest_cipher_is_chosen(authority):
    client, server = shake_hands(authority, "127.0.0.1", b"127.0.0.1")
    assert client.cipher == "TLS_AES_128_GCM_SHA256"
    assert server.decrypt(client.encrypt(b"hello"), 2) == b"he"
    assert server.pending
    assert server.decrypt(b"", 100) == b"llo"
    assert not server.pending


@pytest.mark.parametrize(
    ("issued_to", "right", "wrong"),
    [
        ("a.obliq.invalid", b"a.obliq.invalid", b"b.obliq.invalid"),
        ("*.obliq.invalid", b"a.obliq.invalid", b"a.b.obliq.invalid"),
        ("::1", b"::1", b"127.0.0.1"),
    ],
)
def test_a_certificate_serves_for_its_own_name_alone(authority, issued_to, right, wrong):
    shake_hands(authority, issued_to, right)
    with pytest.raises(_kernels.CertificateError, match="mismatch"):
        shake_hands(authority, issued_to, wrong)


@pytest.mark.parametrize("name", [b"", b".obliq.invalid", b"a.obliq.invalid\0"])
def test_a_name_that_would_weaken_the_check_is_refused(authority, name):
    with pytest.raises(_kernels.TlsError, match="not valid"):
        shake_hands(authority, "a.obliq.invalid", name)


def test_without_an_authority_the_systems_decide(secure, authority, monkeypatch, still_serves):
    monkeypatch.setattr(Address, "is_loopback", False)
    with pytest.raises(obliq.PeerError, match="not trusted"):
        obliq.connect(secure.address)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.pem))
    still_serves(secure.address)


def test_a_key_with_a_passphrase_is_refused_without_a_prompt(authority):
    cert, key = authority.issue()
    locked = serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"secret"),
    )
    key.write_bytes(locked)
    with pytest.raises(obliq.InputError, match="without a passphrase"):
        tls.server_context(cert, key, None)


def test_both_directions_at_once_do_not_deadlock(authority):
    """The ReLU's messages cross, and are larger than any socket's buffers."""
    program, x = tiny.compile_mlp(batch=20_000), tiny.rows(20_000)
    with (
        serving(program, tls.server_context(*authority.issue(), None)) as server,
        obliq.connect(server.address, authority.pem, timeout=30) as session,
    ):
        assert tiny.is_right(session.run(x).outputs["y"], x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "other.invalid"}, "mismatch"),
        ({"not_before": PAST, "not_after": PAST + datetime.timedelta(1)}, "expired"),
    ],
)
def test_a_wrong_server_certificate(mlp_program, authority, options, words):
    context = tls.server_context(*authority.issue(**options), None)
    with serving(mlp_program, context) as server, pytest.raises(obliq.PeerError, match=words):
        obliq.connect(server.address, ca=authority.pem)


def test_another_authority_is_not_trusted_even_with_insecure(secure, stranger):
    with pytest.raises(obliq.PeerError, match="not trusted"):
        obliq.connect(secure.address, ca=stranger.pem, insecure=True)


def test_client_certificates(mlp_program, authority, stranger, still_serves):
    with serving(mlp_program, tls.server_context(*authority.issue(), authority.pem)) as server:
        with pytest.raises(obliq.PeerError, match="requires a client certificate"):
            obliq.connect(server.address, authority.pem)
        with pytest.raises(obliq.PeerError, match="refused the client certificate"):
            obliq.connect(server.address, authority.pem, *stranger.issue("client"))
        cert, key = authority.issue("client")
        still_serves(server.address, ca=authority.pem, cert=cert, key=key)


def test_parties_that_disagree_on_tls_say_so(server, secure, authority):
    with pytest.raises(obliq.PeerError, match="requires TLS"):
        obliq.connect(secure.address)
    with pytest.raises(obliq.PeerError, match="does not speak TLS"):
        obliq.connect(server.address, ca=authority.pem)


def test_tls_1_2_is_refused(secure, authority):
    context = ssl.create_default_context(cafile=authority.pem)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with dial(secure.address) as plain, pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        context.wrap_socket(plain, server_hostname="127.0.0.1")


def test_beyond_loopback_a_client_needs_tls_or_insecure(server, monkeypatch, still_serves):
    monkeypatch.setattr(Address, "is_loopback", False)
    with pytest.raises(obliq.PeerError, match=r"does not speak TLS.*--insecure"):
        obliq.connect(server.address)
    still_serves(server.address, insecure=True)


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_beyond_loopback_a_server_needs_tls_or_insecure(host):
    check_exposure(Address("localhost", 1), None, insecure=False)
    check_exposure(Address(host, 1), None, insecure=True)
    with pytest.raises(obliq.InputError, match="--insecure"):
        check_exposure(Address(host, 1), None, insecure=False)


def test_unusable_files_are_named(authority, stranger, tmp_path):
    with pytest.raises(obliq.InputError, match=r"missing\.pem"):
        tls.client_context(tmp_path / "missing.pem", None, None)
    with pytest.raises(obliq.InputError, match="matching PEM"):
        tls.server_context(authority.issue()[0], stranger.issue()[1], None)
    with pytest.raises(obliq.InputError, match="--cert and --key"):
        tls.server_context(None, None, authority.pem)


def test_each_certificate_has_a_budget_of_its_own(mlp_program, authority, still_serves):
    context = tls.server_context(*authority.issue(), authority.pem)
    with serving(mlp_program, context, queries=1) as server:
        for name in ("first", "second"):
            cert, key = authority.issue(name)
            still_serves(server.address, ca=authority.pem, cert=cert, key=key)
        with pytest.raises(obliq.PeerError, match="--max-queries"):
            still_serves(server.address, ca=authority.pem, cert=cert, key=key)


def test_a_long_session_renews_its_keys(secure, authority, monkeypatch, still_serves):
    def sent():
        with Relay(secure.address) as relay:
            still_serves(relay.address, ca=authority.pem)
        return len(relay.to_server)

    usual = sent()
    monkeypatch.setattr(_kernels, "RECORDS_PER_KEY", 4)
    # Each KeyUpdate is a record of 27 bytes.
    assert sent() >= usual + 3 * 27


def test_only_the_ciphers_of_openssls_settings_serve(mlp_bundle, authority, tmp_path, monkeypatch):
    settings = tmp_path / "openssl.cnf"
    settings.write_text(
        "openssl_conf = all\n[all]\nssl_conf = tls\n[tls]\nsystem_default = rules\n"
        "[rules]\nCiphersuites = TLS_AES_256_GCM_SHA384\n"
    )
    monkeypatch.setenv("OPENSSL_CONF", str(settings))
    cert, key = authority.issue()
    with serving_process(mlp_bundle, tmp_path / "log", "--cert", cert, "--key", key) as server:
        context = ssl.create_default_context(cafile=authority.pem)
        with context.wrap_socket(dial(server.address), server_hostname="127.0.0.1") as connection:
            assert connection.cipher()[0] == "TLS_AES_256_GCM_SHA384"
