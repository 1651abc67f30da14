"""What a server serves, asked in a way that needs no rights on CRDs."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import FinalizedKind, Kind, Object
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError

_POLL_SECONDS = 0.5


class Resource(NamedTuple):
    """A kind as the server knows it."""

    kind: Kind
    verbs: frozenset[str]


class Discovery:
    """Fetches each discovery document once. Make a new one to see a later state."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._documents: dict[str, Object] = {}

    async def groups(self) -> list[str]:
        """The names of the served groups. That of the core group is empty."""
        return ["", *(each["name"] for each in await self._groups())]

    async def api_versions(self, group: str) -> list[str]:
        """The served versions of a group, such as `apps/v1`, with the preferred one first."""
        if not group:
            return ["v1"]
        return [
            version["groupVersion"]
            for each in await self._groups()
            if each["name"] == group
            for version in each["versions"]
        ]

    async def resources(self, api_version: str) -> list[Resource]:
        """The kinds of one group and version, without subresources."""
        document = await self._document(Kind(api_version, "").root)
        return [
            Resource(
                Kind(api_version, each["kind"], plural=each["name"], namespaced=each["namespaced"]),
                frozenset(each["verbs"]),
            )
            for each in document.get("resources") or ()
            if "/" not in each["name"]
        ]

    async def find(self, api_version: str, name: str) -> Resource | None:
        """`name` is a kind's name or its plural."""
        resources = await self.resources(api_version)
        return next((r for r in resources if name in (r.kind.name, r.kind.plural)), None)

    async def _groups(self) -> list[Object]:
        return (await self._document("/apis")).get("groups") or []

    async def _document(self, path: str) -> Object:
        if path not in self._documents:
            try:
                self._documents[path] = await self._client.get(path)
            except ApiError as error:
                if error.status != 404 or path == "/apis":
                    raise
                # Every API server has that list. A proxy that has lost its route says 404 to all.
                await self._groups()
                self._documents[path] = {}
        return self._documents[path]


async def is_served(client: Client, kind: Kind) -> bool:
    """False also while the kind's CRD is being deleted. Raises if `kind` is declared wrongly."""
    resource = await Discovery(client).find(kind.api_version, kind.name)
    if resource is None:
        return False
    served = resource.kind
    if (served.plural, served.namespaced) != (kind.plural, kind.namespaced):
        raise SlicekitError(
            f"the server knows {kind.name} otherwise than it is declared; give it "
            f"plural={served.plural!r}, namespaced={served.namespaced}"
        )
    if isinstance(kind, FinalizedKind):
        return True
    # A CRD that is being deleted loses the verbs that make and change objects.
    return "create" in resource.verbs or "deletecollection" not in resource.verbs


def may_be_custom(kind: Kind) -> bool:
    """Whether a CRD could define the kind. A CRD's group must hold a dot."""
    return "." in kind.group and kind.group != "discovery.k8s.io"


async def wait_until_served(
    client: Client,
    kinds: Sequence[Kind],
    on_waiting: Callable[[list[Kind], str], None],
) -> None:
    """Calls `on_waiting` after each look that does not find all of `kinds`. It may raise.

    It gets the kinds that are not known to be served, and why discovery failed, or else "".
    """
    backoff = Backoff(first=_POLL_SECONDS, longest=2)
    missing = list(kinds)
    while True:
        failure, pause = "", _POLL_SECONDS
        try:
            missing = [kind for kind in kinds if not await is_served(client, kind)]
        except ApiError as error:
            failure, pause = str(error), backoff.next(error.retry_after)
        if not missing:
            return
        on_waiting(missing, failure)
        await asyncio.sleep(pause)
