"""Whether a kind has a field, by the server's own schema."""

from collections.abc import Iterable
from difflib import get_close_matches

import msgspec
import orjson

from slicekit.controller.kinds import Kind, Object, Path
from slicekit.controller.kube.client import Client

Schemas = dict[str, msgspec.Raw]
"""By name. The core group's have 1.5 MB, so only those on a path are decoded."""


class _Components(msgspec.Struct):
    schemas: Schemas


class _Document(msgspec.Struct):
    components: _Components


class _Identity(msgspec.Struct, rename={"kinds": "x-kubernetes-group-version-kind"}):
    kinds: list[dict[str, str]] = []


async def fetch_schemas(client: Client, root: str) -> Schemas:
    """Of the group and version at that URL path."""
    reply = await client.request("GET", f"/openapi/v3{root}", compress=True)
    return msgspec.json.decode(reply, type=_Document).components.schemas


def unknown_fields(schemas: Schemas, kind: Kind, paths: Iterable[Path]) -> dict[Path, str]:
    """The paths that no object of `kind` can have, each with a similar one that it can, or ""."""
    for encoded in schemas.values():
        kinds = msgspec.json.decode(encoded, type=_Identity).kinds
        if any(each["kind"] == kind.name for each in kinds):
            root = orjson.loads(memoryview(encoded))
            found = {path: _correction(root, path, schemas) for path in paths}
            return {path: similar for path, similar in found.items() if similar is not None}
    return {}


def _correction(schema: Object, path: Path, schemas: Schemas) -> str | None:
    """None if the schema allows the path."""
    for depth, name in enumerate(path):
        schema = _resolved(schema, schemas)
        properties = schema.get("properties", {})
        if name in properties:
            schema = properties[name]
        elif isinstance(schema.get("additionalProperties"), dict):
            schema = schema["additionalProperties"]
        elif schema.get("x-kubernetes-preserve-unknown-fields") or (
            not properties and schema.get("type", "object") == "object"
        ):
            return None
        else:
            by_lower_case = {each.lower(): each for each in properties}
            close = get_close_matches(name.lower(), by_lower_case, n=1)
            if not close:
                return ""
            return ".".join((*path[:depth], by_lower_case[close[0]], *path[depth + 1 :]))
    return None


def _resolved(schema: Object, schemas: Schemas) -> Object:
    """Follows references, and goes through lists as paths do."""
    while True:
        if "$ref" in schema:
            schema = orjson.loads(memoryview(schemas[schema["$ref"].rpartition("/")[2]]))
        elif "items" in schema:
            schema = schema["items"]
        elif "allOf" in schema and "type" not in schema:
            schema = schema["allOf"][0]
        else:
            return schema
