"""TLS contexts that accept what Go's do, on every version of Python.

`certificate-authority` may hold a root, an intermediate or the server's own certificate. Without
it, the system's authorities are used. `tls-server-name` replaces the host as the name to expect.
"""

import os
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
# Python's own list, but at the level that admits RSA keys of 1,024 bits, as Go does.
_CIPHERS = "@SECLEVEL=1:ECDH+AESGCM:ECDH+CHACHA20:ECDH+AES:DHE+AES:!aNULL:!eNULL:!aDSS:!AESCCM"


def certificates_in(pem: bytes) -> str:
    """Without the text around them, in which Python refuses anything but ASCII."""
    return "".join(f"{each.decode()}\n" for each in _CERTIFICATE.findall(pem))


def verify_as_go_does(context: ssl.SSLContext) -> None:
    # A cluster's authority may be an intermediate one, and an old one lacks key identifiers.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_ciphers(_CIPHERS)


def expect_name(context: ssl.SSLContext, name: str) -> None:
    """Asks for and checks `name`, whatever host is dialled.

    aiohttp has an argument for this, which its SOCKS connector ignores.
    """
    wrap_bio = context.wrap_bio

    def wrap_with_name(*buffers: Any, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = name
        return wrap_bio(*buffers, **options)

    context.wrap_bio = wrap_with_name  # type: ignore[method-assign]


def present_certificate(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Raises OSError if they are not a pair, or if the key is encrypted."""
    with _as_file(certificates_in(certificate).encode()) as chain_file, _as_file(key) as key_file:
        context.load_cert_chain(chain_file, key_file, password="")  # Else OpenSSL would prompt.


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Python takes a key only from a file, and a Pod may have no folder that it can write to."""
    if sys.platform == "win32":
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pem").write_bytes(content)
            yield str(Path(folder, "pem"))
    else:
        outlet, inlet = os.pipe()
        os.set_blocking(inlet, False)  # What is too long for a pipe is no key, and must not hang.
        os.write(inlet, content)
        os.close(inlet)
        try:
            yield f"/dev/fd/{outlet}"
        finally:
            os.close(outlet)
