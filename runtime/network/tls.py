"""TLS 1.3 settings for both parties, and its failures in words."""

from __future__ import annotations

import os
import ssl
from contextlib import suppress

from obliq import _kernels
from obliq.errors import InputError

File = str | os.PathLike[str] | None

# The first byte of a TLS connection.
HANDSHAKE_RECORD = b"\x16"


def client_context(ca: File, cert: File, key: File) -> _kernels.TlsContext:
    """Checks the chain and the host name: against `ca`, or else the system's authorities."""
    context = _kernels.TlsContext(server=False)
    if ca is None:
        _load_system_authorities(context)
    else:
        _load_authority(context, ca)
    if cert is not None or key is not None:
        _load_identity(context, cert, key)
    return context


def server_context(cert: File, key: File, client_ca: File) -> _kernels.TlsContext | None:
    """None if no file is given."""
    if cert is None and key is None and client_ca is None:
        return None
    context = _kernels.TlsContext(server=True)
    _load_identity(context, cert, key)
    if client_ca is not None:
        _load_authority(context, client_ca)
    return context


def explain(error: ssl.SSLError) -> str:
    """Why a client's TLS connection failed, and the cure."""
    reason = error.args[-1]
    if isinstance(error, _kernels.CertificateError):
        return (
            f"its certificate is not trusted: {reason}. Check the host "
            "name and the certificate's dates, and give its authority with --ca (ca=)"
        )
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


def _load_system_authorities(context: _kernels.TlsContext) -> None:
    """Python knows where they are. A wheel's OpenSSL knows only the system that built it."""
    places = ssl.get_default_verify_paths()
    if places.cafile:
        # Without this file the folder may still serve, and else no server is trusted.
        with suppress(_kernels.TlsError):
            context.trust_file(os.fsencode(places.cafile))
    if places.capath:
        context.trust_folder(os.fsencode(places.capath))


def _load_authority(context: _kernels.TlsContext, path: str | os.PathLike[str]) -> None:
    try:
        context.trust_file(os.fsencode(path))
    except _kernels.TlsError as error:
        raise InputError(
            f"Cannot read the authority {path}: {error.args[0]}. Give a PEM certificate."
        ) from error


def _load_identity(context: _kernels.TlsContext, cert: File, key: File) -> None:
    if cert is None or key is None:
        raise InputError("TLS needs both a certificate and its key: give --cert and --key.")
    try:
        context.identify(os.fsencode(cert), os.fsencode(key))
    except _kernels.TlsError as error:
        raise InputError(
            f"Cannot use the certificate {cert} with the key {key}: {error.args[0]}. Give "
            "matching PEM files, the key without a passphrase."
        ) from error
