"""One probe of one address. What a server sends never gets into a message: tenants read those."""

import asyncio
import os
import ssl
from functools import cache, partial
from typing import cast

from slicekit.controller.builtin.backends.probes.dialogues import (
    PASSED,
    Dialogue,
    HttpDialogue,
    Result,
    TextDialogue,
)
from slicekit.controller.builtin.backends.probes.spec import Probe


async def check(probe: Probe, address: str, port: int) -> Result:
    is_tls = probe.protocol in ("TLS", "HTTPS")
    name = probe.host and probe.host.removesuffix(".")
    dialogue = _dialogue(probe, name, address, port)
    try:
        async with asyncio.timeout(probe.timeout_seconds):
            transport, connection = await asyncio.get_running_loop().create_connection(
                partial(_Connection, dialogue) if dialogue else asyncio.Protocol,
                address,
                port,
                ssl=_unverified_tls(probe.protocol) if is_tls else None,
                server_hostname=(name or address) if is_tls else None,
            )
            try:
                return await connection.result if isinstance(connection, _Connection) else PASSED
            finally:
                # A polite end of TLS would hold the socket until it is answered.
                transport.abort()
    except TimeoutError:
        so_far = dialogue and dialogue.ended()
        return so_far or Result(f"no answer in {probe.timeout_seconds} s", is_silence=True)
    except ssl.SSLError as error:
        # The reason is one of OpenSSL's own constants. Its errno is not the system's.
        reason = getattr(error, "reason", None) or "no reason given"
        return Result(f"the TLS handshake failed ({reason.lower().replace('_', ' ')})")
    except (EOFError, ConnectionResetError, BrokenPipeError):
        if is_tls:
            return Result(
                "the server ended TLS without an answer; it may want a client certificate"
            )
        return Result("the server closed the connection without an answer", is_silence=True)
    except OSError as error:
        # A refusal answers only the question whether the port is open. A firewall may send it too.
        is_no = isinstance(error, ConnectionRefusedError) and not dialogue
        words = os.strerror(error.errno).lower() if error.errno else "the connection failed"
        return Result(words, is_silence=not is_no)


def _dialogue(probe: Probe, name: str | None, address: str, port: int) -> Dialogue | None:
    if probe.protocol in ("TCP", "TLS"):
        return TextDialogue(probe) if probe.send or probe.expect else None
    authority = name or _authority(address, port, probe.protocol == "HTTPS")
    if probe.protocol == "GRPC":
        # Imported on use, as it would cost every other process memory.
        from slicekit.controller.builtin.backends.probes.grpc import GrpcDialogue

        return GrpcDialogue(probe, authority)
    return HttpDialogue(probe, authority)


class _Connection(asyncio.Protocol):
    """Carries a dialogue."""

    def __init__(self, dialogue: Dialogue) -> None:
        self.result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._dialogue = dialogue

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if not self.result.done():
            reply, result = self._dialogue.received(data)
            if reply:
                self._transport.write(reply)
            if result:
                self.result.set_result(result)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.result.done():
            if result := self._dialogue.ended():
                self.result.set_result(result)
            else:
                self.result.set_exception(error or EOFError())
                self.result.exception()  # Or asyncio logs it, if the probe has timed out.


def _authority(address: str, port: int, is_tls: bool) -> str:
    host = f"[{address}]" if ":" in address else address
    return host if port == (443 if is_tls else 80) else f"{host}:{port}"


@cache
def _unverified_tls(protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # Python's own list lacks suites that Go, and so the kubelet, still offers.
    context.set_ciphers("DEFAULT:@SECLEVEL=1")
    if protocol == "HTTPS":
        context.set_alpn_protocols(["http/1.1"])
    return context
