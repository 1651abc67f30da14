"""Connections through a SOCKS5 proxy."""

from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError


class SocksConnector(ProxyConnector):
    """Fails as aiohttp's own connector does. The library's exceptions have no common base."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        try:
            return await super().connect(*arguments, **options)
        except (ProxyConnectionError, ProxyError, ProxyTimeoutError, EOFError) as error:
            raise aiohttp.ClientConnectionError(str(error)) from error
