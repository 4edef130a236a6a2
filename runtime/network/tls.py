"""TLS 1.3 settings for both parties, and its failures in words."""

from __future__ import annotations

import os
import ssl

from obliq.errors import InputError

File = str | os.PathLike[str] | None

# The first byte of a TLS connection.
HANDSHAKE_RECORD = b"\x16"


def client_context(ca: File, cert: File, key: File) -> ssl.SSLContext:
    """Checks the chain and the host name: against `ca`, or else the system's authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if ca is None:
        context.load_default_certs()
    else:
        _load_authority(context, ca)
    if cert is not None or key is not None:
        _load_identity(context, cert, key)
    return context


def server_context(cert: File, key: File, client_ca: File) -> ssl.SSLContext | None:
    """None if no file is given."""
    if cert is None and key is None and client_ca is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0
    _load_identity(context, cert, key)
    if client_ca is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        _load_authority(context, client_ca)
    return context


def explain(error: ssl.SSLError) -> str:
    """Why a client's TLS connection failed, and the cure."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted: {error.verify_message.rstrip('.')}. Check the host "
            "name and the certificate's dates, and give its authority with --ca (ca=)"
        )
    reason = (getattr(error, "reason", None) or str(error)).lower().replace("_", " ")
    if "certificate required" in reason:
        return "it requires a client certificate. Give --cert and --key (cert=, key=)"
    if "certificate" in reason or "unknown ca" in reason or "decrypt error" in reason:
        return f"it refused the client certificate ({reason}). Ask its owner for a valid one"
    if "wrong version number" in reason or "record layer failure" in reason:
        return (
            "it does not speak TLS. Start it with --cert and --key, or connect without TLS: "
            "no --ca, and --insecure (insecure=True) beyond loopback"
        )
    return f"TLS failed ({reason}). Check that it is an obliq server with TLS 1.3"


def _load_authority(context: ssl.SSLContext, path: str | os.PathLike[str]) -> None:
    try:
        context.load_verify_locations(path)
    except OSError as error:
        raise InputError(
            f"Cannot read the authority {path}: {error.strerror}. Give a PEM certificate."
        ) from error


def _load_identity(context: ssl.SSLContext, cert: File, key: File) -> None:
    if cert is None or key is None:
        raise InputError("TLS needs both a certificate and its key: give --cert and --key.")
    try:
        # The empty password keeps OpenSSL from waiting at a prompt.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(
            f"Cannot use the certificate {cert} with the key {key}: {error.strerror}. Give "
            "matching PEM files, the key without a passphrase."
        ) from error
