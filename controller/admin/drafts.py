"""Showing the engine a cluster in which some objects have been applied, although they have not."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any
from uuid import uuid4

import msgspec
import orjson

from slicekit.controller.crd.conformance import with_defaults
from slicekit.controller.kinds import Kind, Object, key_of
from slicekit.controller.kube.client import Client, Page
from slicekit.controller.kube.errors import ApiError


async def as_stored(client: Client, kind: Kind, draft: Object, schema: Object | None) -> Object:
    """What the server would store, by a dry run. Without the right to that, `schema` decides.

    Raises ValueError for what it would refuse.
    """
    metadata = draft["metadata"]
    namespace = metadata.get("namespace", "")
    path = kind.path(namespace, metadata["name"])
    try:
        stored = await client.get(path)
    except ApiError as error:
        if error.status != 404:
            raise
        stored = {"metadata": {"uid": str(uuid4()), "generation": 1, "resourceVersion": ""}}
    kept = {key: stored["metadata"].get(key) for key in ("uid", "generation", "resourceVersion")}
    draft = {
        **draft,
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": metadata | kept,
    }
    method, path = ("PUT", path) if kept["resourceVersion"] else ("POST", kind.path(namespace))
    try:
        params = {"dryRun": "All", "fieldValidation": "Strict"}
        result: Object = orjson.loads(await client.request(method, path, draft, params=params))
    except ApiError as error:
        if not (error.lacks_right and schema):
            raise ValueError(f"the server would refuse it: {error.message}") from None
        spec = with_defaults(draft.get("spec", {}), schema["properties"]["spec"], "spec")
        result = draft | {"spec": spec, "status": stored.get("status", {})}
    result["metadata"]["resourceVersion"] = kept["resourceVersion"] or "1"
    return result


class DraftClient(Client):
    """Lists the drafts in place of the stored objects of the same names."""

    def __init__(self, client: Client, drafts: Sequence[tuple[Kind, Object]]) -> None:
        vars(self).update(vars(client))
        self._drafts: dict[str, dict[str, Object]] = {}
        """By plural, then by key."""
        for kind, draft in drafts:
            self._drafts.setdefault(kind.plural, {})[key_of(draft)] = draft

    async def pages(
        self, kind: Kind, namespace: str = "", selector: str = "", **options: Any
    ) -> AsyncGenerator[Page]:
        # A selector that is not the kind's own is that of a watch on children.
        drafts = {} if selector and not kind.selector else self._drafts.get(kind.plural, {})
        shown = [
            msgspec.Raw(orjson.dumps(draft))
            for draft in drafts.values()
            if namespace in ("", draft["metadata"].get("namespace", namespace))
            and options.get("name", "") in ("", draft["metadata"]["name"])
            and (not kind.selector or kind.selector.matches(draft["metadata"].get("labels", {})))
        ]
        async with aclosing(super().pages(kind, namespace, selector, **options)) as pages:
            async for page in pages:
                if drafts:
                    stored = page.items or ()
                    page.items = [e for e in stored if key_of(orjson.loads(bytes(e))) not in drafts]
                    page.items += [] if page.metadata.token else shown
                yield page

    async def lines(
        self, path: str, params: Mapping[str, str], *, silence: float
    ) -> AsyncGenerator[list[bytes]]:
        drafts = self._drafts.get(path.rpartition("/")[2], {})

        def is_hidden(line: bytes) -> bool:
            obj = orjson.loads(line)["object"]
            return "name" in obj.get("metadata", ()) and key_of(obj) in drafts

        async with aclosing(super().lines(path, params, silence=silence)) as batches:
            async for batch in batches:
                yield [line for line in batch if not (drafts and is_hidden(line))]
