"""Pools of connections, direct or through a proxy."""

import socket

import aiohttp

from slicekit.controller.kube.proxies import Proxy

# An idle connection is probed, and any connection ends after 10 to 15 s with no acknowledgement.
# A server that is only slow still acknowledges. Each system has only some of these options.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 5,
    "TCP_KEEPALIVE": 5,
    "TCP_KEEPINTVL": 2,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 10_000,
}
_SOCKS_PORT = 1080


class Sessions:
    """One session for each proxy that the credentials have named, as watches outlive a change."""

    def __init__(self) -> None:
        self._sessions: dict[Proxy | None, aiohttp.ClientSession] = {}

    def through(self, proxy: Proxy | None) -> aiohttp.ClientSession:
        if proxy not in self._sessions:
            self._sessions[proxy] = aiohttp.ClientSession(
                connector=_connector(proxy),
                proxy=proxy.url if proxy and not proxy.is_socks else None,
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "slicekit"},
                max_field_size=2**16,  # Warnings come as headers, long and many.
                max_headers=2**12,
            )
        return self._sessions[proxy]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


def _connector(proxy: Proxy | None) -> aiohttp.TCPConnector:
    # No limit on connections: callers bound their own, and a watch or Lease never waits for one.
    if not proxy or not proxy.is_socks:
        return aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket)
    from slicekit.controller.kube.socks import (
        SocksConnector,  # Few need it, and it is slow to load.
    )

    url = proxy.url
    port = url.port or _SOCKS_PORT
    return SocksConnector(url.host or "", port, username=url.user, password=url.password, limit=0)


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, *_ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
