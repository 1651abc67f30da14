"""Probing addresses. What a server sends never gets into a message: tenants can read those."""

import asyncio
import os
import re
import ssl
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple, TypeVar

from slicekit.controller.builtin.backends.fairness import FairPool, Limit
from slicekit.controller.builtin.backends.probes.spec import Probe

Key = TypeVar("Key")

_STATUS_LINE = re.compile(rb"HTTP/1\.\d +(\d{3})\s")
_MAX_INTERIM_LINES = 1000


class Socket(NamedTuple):
    address: str
    port: int


class Prober:
    """Shared by all the backends of a process."""

    def __init__(self) -> None:
        self._pool = FairPool(per_batch=32, first=Limit(128, 320), others=Limit(128, 192))

    async def round(
        self,
        namespace: str,
        probe: Probe,
        sockets: Mapping[Key, Socket],
        is_wanted: Callable[[Key], bool] = lambda _: True,
    ) -> dict[Key, str | None]:
        """Why each failed, or None where it passed. `is_wanted` is asked just before a probe."""
        failures: dict[Key, str | None] = {}

        async def check(key: Key) -> None:
            if is_wanted(key):
                failures[key] = await _failure(probe, sockets[key])

        await self._pool.run(namespace, sockets, check)
        return failures


async def _failure(probe: Probe, socket: Socket) -> str | None:
    try:
        async with asyncio.timeout(probe.timeout_seconds):
            if probe.protocol == "TCP":
                loop = asyncio.get_running_loop()
                transport, _ = await loop.create_connection(asyncio.Protocol, *socket)
                transport.close()
                return None
            status = await _get(probe, socket)
    except TimeoutError:
        return f"no answer in {probe.timeout_seconds} s"
    except ssl.SSLError as error:
        # The reason is one of OpenSSL's own constants. Its errno is not the system's.
        reason = getattr(error, "reason", None) or "no reason given"
        return f"the TLS handshake failed ({reason.lower().replace('_', ' ')})"
    except (EOFError, ConnectionResetError, BrokenPipeError):
        if probe.protocol == "HTTPS":
            return "the server ended TLS without an answer; it may want a client certificate"
        return "the server closed the connection without an answer"
    except OSError as error:
        return os.strerror(error.errno).lower() if error.errno else "the connection failed"
    except ValueError:
        return "the answer is not HTTP"
    return None if 200 <= status < 400 else f"status {status}"


async def _get(probe: Probe, socket: Socket) -> int:
    """An HTTP client would refuse headers that are long, many or odd, and none of them matters."""
    name = probe.host and probe.host.removesuffix(".")
    is_tls = probe.protocol == "HTTPS"
    reader, writer = await asyncio.open_connection(
        *socket,
        ssl=_unverified_tls() if is_tls else None,
        server_hostname=(name or socket.address) if is_tls else None,
    )
    try:
        # The schema allows no space or line break in the path or the host.
        request = (
            f"GET {probe.path or '/'} HTTP/1.1\r\nHost: {name or _authority(socket, is_tls)}\r\n"
            "User-Agent: slicekit-probe\r\nAccept: */*\r\nConnection: close\r\n\r\n"
        )
        writer.write(request.encode("ascii"))
        return await _final_status(reader)
    finally:
        writer.transport.abort()  # A polite end of TLS would hold the socket until it is answered.


def _authority(socket: Socket, is_tls: bool) -> str:
    host = f"[{socket.address}]" if ":" in socket.address else socket.address
    return host if socket.port == (443 if is_tls else 80) else f"{host}:{socket.port}"


async def _final_status(reader: asyncio.StreamReader) -> int:
    """Passes over interim responses, such as 103. Raises ValueError for what is not HTTP."""
    is_in_interim = False
    for _ in range(_MAX_INTERIM_LINES):
        line = await reader.readline()
        if not line:
            raise EOFError
        if is_in_interim:
            is_in_interim = bool(line.strip())
        elif not (match := _STATUS_LINE.match(line)):
            break
        elif (status := int(match[1])) >= 200 or status == 101:
            return status
        else:
            is_in_interim = True
    raise ValueError("no status line")


@cache
def _unverified_tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["http/1.1"])
    return context
