"""The requests that read a collection: its pages, its current version and its events."""

import re
from collections.abc import AsyncGenerator

import attrs
import msgspec

from slicekit.controller.kinds import Kind
from slicekit.controller.kube.client import TIMEOUT, Client, Page
from slicekit.controller.kube.errors import ApiError

_decode_page = msgspec.json.Decoder(Page).decode


@attrs.frozen
class Collection:
    """The objects of a kind in one namespace or in all, or with `name` the one of that name."""

    client: Client
    kind: Kind
    namespace: str = ""
    name: str = ""
    selector: str = ""

    def __str__(self) -> str:
        place = f" in namespace {self.namespace}" if self.namespace else ""
        return f"{self.kind.resource}{f'/{self.name}' if self.name else ''}{place}"

    async def pages(self, size: int) -> AsyncGenerator[Page]:
        """One consistent list. A 410 on the way means that it must be started again."""
        params = {**self._selectors(), "limit": str(size)}
        while True:
            page = await self._page(self.namespace, params)
            yield page
            if not page.metadata.token:
                return
            params["continue"] = page.metadata.token

    async def current_version(self) -> int:
        """The version of the server's storage, which no lagging cache can answer for it.

        A list of one name in one namespace reads one key, however large the collection is.
        """
        params = {"fieldSelector": _named(self.name or "slicekit-version-probe")}
        page = await self._page(self.namespace or "default", params, timeout=10)
        return int(page.metadata.version)

    def lines(self, version: int, seconds: int, silence: float) -> AsyncGenerator[list[bytes]]:
        """The events after `version`, in batches, until the server ends them after `seconds`."""
        params = {
            **self._selectors(),
            "watch": "true",
            "resourceVersion": str(version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        return self.client.lines(self.kind.path(self.namespace), params, silence=silence)

    def _selectors(self) -> dict[str, str]:
        by_name = {"fieldSelector": _named(self.name)} if self.name else {}
        return {"labelSelector": self.selector, **by_name}

    async def _page(self, namespace: str, params: dict[str, str], timeout: float = TIMEOUT) -> Page:
        path = self.kind.path(namespace)
        reply = await self.client.request(
            "GET", path, params=params, timeout=timeout, compress=True
        )
        try:
            page = _decode_page(reply)
            int(page.metadata.version)
        except (ValueError, RecursionError) as error:
            message = f"the reply is not a list with a version ({error})"
            raise ApiError(f"list {path}", 0, {"message": message}) from None
        return page


def _named(name: str) -> str:
    return "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
