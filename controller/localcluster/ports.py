"""Loopback ports for servers that must be told their port before they start."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserved_port() -> Iterator[int]:
    """A TCP port that the kernel gives to no other socket until the block ends.

    A port that was merely found free can go to any listener or outgoing connection on the machine
    before its server starts, or while that restarts. So a socket stays bound to it, and never
    listens. A server that sets SO_REUSEADDR, as Go's and asyncio's do, can listen beside it, and
    while none does, connections are refused.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()  # Elsewhere it would keep the server out too, so the race remains.
        yield port
