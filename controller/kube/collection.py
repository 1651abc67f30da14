"""The requests that read a collection: its pages, its current version and its events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import attrs

from slicekit.controller.kinds import Kind
from slicekit.controller.kube.client import Client, Page, name_selector
from slicekit.controller.kube.errors import ApiError

PROBE_SECONDS = 10
"""How long the server may take to read one key."""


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
        """The server encodes each page while the caller works on the one before."""
        pages = self.client.pages(
            self.kind, self.namespace, self.selector, name=self.name, size=size
        )

        async def next_page() -> Page | None:
            return await anext(pages, None)

        coming = asyncio.create_task(next_page())
        try:
            while page := await coming:
                coming = asyncio.create_task(next_page())
                yield page
        finally:
            coming.cancel()
            await asyncio.gather(coming, return_exceptions=True)
            await pages.aclose()

    def version_of(self, page: Page) -> int:
        if not page.metadata.version.isdecimal():
            raise ApiError(f"list {self}", 0, {"message": "the reply has no numeric version"})
        return int(page.metadata.version)

    async def current_version(self) -> int:
        """The version of the server's storage, which no lagging cache can answer for it.

        A list of one name in one namespace reads one key, however large the collection is.
        """
        namespace, name = self.namespace or "default", self.name or "slicekit-version-probe"
        async with aclosing(
            self.client.pages(self.kind, namespace, name=name, timeout=PROBE_SECONDS)
        ) as pages:
            return self.version_of(await anext(pages))

    async def check_readable(self) -> None:
        """Raises ApiError unless the collection can be listed."""
        async with aclosing(
            self.client.pages(
                self.kind, self.namespace, self.selector, size=1, timeout=PROBE_SECONDS
            )
        ) as pages:
            await anext(pages)

    async def check_watchable(self) -> None:
        """Raises ApiError unless the collection can be watched.

        The oldest version gets an answer at once: its next event, or word that it has expired.
        """
        try:
            async with aclosing(self.lines(1, seconds=1, silence=PROBE_SECONDS)) as batches:
                await anext(batches, None)
        except ApiError as error:
            if error.status != 410:
                raise

    def lines(self, version: int, seconds: int, silence: float) -> AsyncGenerator[list[bytes]]:
        """The events after `version`, in batches, until the server ends them after `seconds`."""
        params = {
            "labelSelector": self.selector,
            "fieldSelector": name_selector(self.name) if self.name else "",
            "watch": "true",
            "resourceVersion": str(version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        return self.client.lines(self.kind.path(self.namespace), params, silence=silence)
