"""The `kubernetes` package's client, over a process's own connections and credentials."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import attrs
from yarl import URL

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube.client import Client

_READS = ("GET", "HEAD", "OPTIONS")
_LONGEST_LINE = 2**21  # The package's own limit, for the events of a watch.


@attrs.frozen
class _Session:
    """Stands in for the package's aiohttp session, through which all its requests go."""

    client: Client
    check_write: Callable[[], None]

    async def request(
        self, method: str, url: str, headers: dict[str, str], timeout: Any, data: Any = None
    ) -> aiohttp.ClientResponse:
        credentials = await self.client.current_credentials()
        if not url.startswith(f"{credentials.server}/"):
            raise SlicekitError("owner.client() talks only to the process's own API server")
        if method not in _READS:
            self.check_write()
        if isinstance(timeout, tuple):
            timeout = aiohttp.ClientTimeout(connect=timeout[0], sock_read=timeout[1])
        elif not isinstance(timeout, aiohttp.ClientTimeout):
            timeout = aiohttp.ClientTimeout(total=timeout)
        return await self.client.exchange(
            credentials, method, URL(url), headers, data, timeout, read_bufsize=_LONGEST_LINE
        )

    async def close(self) -> None:
        """All owners share the client, so one that closes it changes nothing."""


@asynccontextmanager
async def api_client(client: Client, check_write: Callable[[], None]) -> AsyncIterator[Any]:
    """`check_write` is called just before each request that is no read, and raises to stop it."""
    server = (await client.current_credentials()).server

    def make() -> Any:
        package = importlib.import_module("kubernetes.aio.client")
        configuration = package.Configuration(host=server)
        configuration.proxy = None  # The package may take one from the environment.
        return package.ApiClient(configuration)

    # The import takes a second, for which the Lease and the other owners must not wait.
    made = await asyncio.to_thread(make)
    made.rest_client.pool_manager = _Session(client, check_write)
    yield made
