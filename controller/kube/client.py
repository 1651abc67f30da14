"""HTTP to the API server."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from urllib.parse import urlencode

import aiohttp
import msgspec
import orjson
from yarl import URL

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.advice import no_answer, on_refusal
from slicekit.controller.kube.credentials import NO_CREDENTIALS, Credentials
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.renewal import Renewal
from slicekit.controller.kube.renewal import Target as Target
from slicekit.controller.kube.sessions import Sessions
from slicekit.controller.kube.warning_headers import WarningLog, warnings_in

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
PAGE_SIZE = 500
TIMEOUT = 65
"""The server gives up on a request after 60 seconds, and its own answer says more than ours."""
_CONNECT_TIMEOUT = 5
_MAX_RETRIES = 10
_NO_ANSWER = (aiohttp.ClientError, OSError, ValueError)
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class _PageMetadata(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str = ""


class Page(msgspec.Struct):
    """A page of a list, its items still encoded."""

    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


_decode_page = msgspec.json.Decoder(Page).decode


def name_selector(name: str) -> str:
    """The field selector for the object of that name."""
    return "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)


@asynccontextmanager
async def connect(
    target: Target, *, retry_reads: bool = True, pinned: bool = True, lazy: bool = False
) -> AsyncIterator["Client"]:
    """With `retry_reads`, a read that the server throttles is made again when the server says.

    A client that is not `pinned` follows its kubeconfig to another context or server. A `lazy` one
    loads its credentials for its first request, and until it has them each request gets no answer.
    """
    renewal, sessions = Renewal(target, is_pinned=pinned), Sessions()
    try:
        first = NO_CREDENTIALS if lazy else await renewal.current()
        yield Client(sessions, renewal, first, retry_reads=retry_reads)
    finally:
        await renewal.close()
        await sessions.close()


class Client:
    """Makes each write once. Callers know whether a retry is safe, and when."""

    def __init__(
        self, sessions: Sessions, renewal: Renewal, credentials: Credentials, *, retry_reads: bool
    ) -> None:
        self.credentials = credentials
        """Those of the latest request."""
        self._sessions = sessions
        self._renewal = renewal
        self._retry_reads = retry_reads
        self._warning_log = WarningLog()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = TIMEOUT,
        compress: bool = False,
        warnings: list[str] | None = None,
    ) -> bytes:
        """The body of the reply. Raises ApiError for anything but success.

        A `body` of bytes is sent as it is. The server's warnings, on a refusal too, are appended
        to `warnings` if that is given, and are otherwise logged. `timeout` includes any retries.
        """
        action = f"{_VERBS[method]} {path}"
        compress = compress and self.credentials.may_compress
        headers = {"Accept": accept, "Accept-Encoding": "gzip" if compress else "identity"}
        data = None
        if body is not None:
            headers["Content-Type"] = content_type
            data = body if isinstance(body, bytes) else orjson.dumps(body)
        retries = _MAX_RETRIES if self._retry_reads and method == "GET" else 0
        deadline = time.monotonic() + timeout
        while True:
            limit = aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_TIMEOUT)
            try:
                reply = await self._open(
                    action, method, path, params, headers, data, limit, warnings
                )
                return await reply.read()
            except _NO_ANSWER as error:
                raise no_answer(action, error, self.credentials) from error
            except ApiError as error:
                pause = error.retry_after or 1
                timeout = deadline - time.monotonic() - pause
                if error.status != 429 or not retries or timeout <= 0:
                    raise
            retries -= 1
            await asyncio.sleep(pause)

    async def get(self, path: str) -> Object:
        found: Object = orjson.loads(await self.request("GET", path))
        return found

    async def pages(
        self,
        kind: Kind,
        namespace: str = "",
        selector: str = "",
        *,
        name: str = "",
        size: int = PAGE_SIZE,
        timeout: float = TIMEOUT,
        metadata_only: bool = False,
    ) -> AsyncGenerator[Page]:
        """One consistent list, of all objects or of the one with `name`. `timeout` is per page.

        A 410 on the way means that it must be started again.
        """
        path, accept = kind.path(namespace), _METADATA_LIST if metadata_only else JSON
        params = {"limit": str(size), "labelSelector": selector}
        if name:
            params["fieldSelector"] = name_selector(name)
        while True:
            reply = await self.request(
                "GET", path, params=params, accept=accept, timeout=timeout, compress=True
            )
            try:
                page = _decode_page(reply)
            except (ValueError, RecursionError) as error:
                message = f"the reply is not a list ({error})"
                raise ApiError(f"list {path}", 0, {"message": message}) from None
            yield page
            if not page.metadata.token:
                return
            params["continue"] = page.metadata.token

    async def objects(
        self, kind: Kind, namespace: str = "", selector: str = "", *, metadata_only: bool = False
    ) -> AsyncIterator[Object]:
        """Every object of a kind, a page at a time."""
        async for page in self.pages(kind, namespace, selector, metadata_only=metadata_only):
            for item in page.items or ():
                found = orjson.loads(memoryview(item))
                yield {**found, "apiVersion": kind.api_version, "kind": kind.name}

    async def lines(
        self, path: str, params: Mapping[str, str], *, silence: float
    ) -> AsyncGenerator[list[bytes]]:
        """The lines of a watch, in batches as they arrive. `silence` marks a dead connection."""
        limit = aiohttp.ClientTimeout(connect=2 * _CONNECT_TIMEOUT, sock_read=silence)
        headers = {"Accept-Encoding": "identity"}
        action = f"watch {path}"
        try:
            async with await self._open(action, "GET", path, params, headers, None, limit) as reply:
                # Split here, because aiohttp's readline refuses lines as long as a large object.
                unfinished: list[bytes] = []
                async for chunk in reply.content.iter_any():
                    unfinished.append(chunk)
                    if b"\n" in chunk:
                        *lines, rest = b"".join(unfinished).split(b"\n")
                        unfinished = [rest] if rest else []
                        yield lines
        except _NO_ANSWER as error:
            raise no_answer(action, error, self.credentials) from error

    async def current_credentials(self) -> Credentials:
        """Raises SlicekitError if there are none."""
        self.credentials = await self._renewal.current(_CONNECT_TIMEOUT)
        return self.credentials

    async def exchange(
        self,
        credentials: Credentials,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        data: object,
        timeout: aiohttp.ClientTimeout,
        *,
        read_bufsize: int | None = None,
    ) -> aiohttp.ClientResponse:
        """The reply to one request, whatever its status."""
        reply = await self._sessions.through(credentials.proxy).request(
            method,
            url,
            data=data,
            headers=[*headers.items(), *credentials.headers],
            timeout=timeout,
            ssl=credentials.tls,
            allow_redirects=False,
            read_bufsize=read_bufsize,
        )
        if reply.status == 401:
            self._renewal.note_refusal(credentials)
        return reply

    async def _open(
        self,
        action: str,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        headers: dict[str, str],
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
        warnings: list[str] | None = None,
    ) -> aiohttp.ClientResponse:
        """A successful reply. It keeps its connection until it has been read or closed."""
        try:
            credentials = await self.current_credentials()
        except SlicekitError as error:
            raise ApiError(action, 0, {"message": str(error)}) from error
        query = _query(*params.items()) if params else ""
        url = URL(credentials.server + path + query, encoded=True)
        reply = await self.exchange(credentials, method, url, headers, data, timeout)
        if "Warning" in reply.headers:
            report = self._warning_log.add if warnings is None else warnings.append
            for warning in warnings_in(reply.headers.getall("Warning")):
                report(warning)
        if reply.status >= 300:
            body, retry_after = await reply.read(), reply.headers.get("Retry-After", "")
            advice = on_refusal(reply.status, body, credentials)
            raise ApiError.from_reply(action, reply.status, body, retry_after, advice)
        if reply.content_type != JSON:
            reply.close()
            raise ValueError(f"it sends {reply.content_type}, so it is no API server")
        return reply


@lru_cache(maxsize=16)  # Nearly every write has the same.
def _query(*params: tuple[str, str]) -> str:
    return f"?{urlencode(params)}"
