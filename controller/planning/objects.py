"""Whole objects as children: each item is one object, with exactly the name that it is given."""

from collections.abc import Iterator, Mapping
from typing import Any

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Kind, Object, key_of
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.configmaps import secret_data
from slicekit.controller.planning.items import Entries, Group, Item
from slicekit.controller.planning.manifests import fields_of
from slicekit.controller.planning.shapes import MAX_BYTES, Shape
from slicekit.labels.syntax import subdomain_problem

APPLIED_ANNOTATION = "slicekit.dev/applied"
"""JSON: the key of the object that it was written for, and the `Fields` of its manifest.

Without it, a field that the item has dropped would pass for someone else's. Unlike the server's
own record, it survives a restore. In 0.1.0 it was a hash of the item.
"""

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
_METADATA_MAPS = ("labels", "annotations")


class Objects(Shape):
    """Children that are made whole from `item(name, manifest)`."""

    def __init__(self, kind: Kind, *, name: str = "objects") -> None:
        super().__init__(kind, "spec", layout="map", max_items=1, max_bytes=MAX_BYTES, name=name)

    def item(self, name: str, manifest: Mapping[str, Any]) -> Item:
        """`manifest` needs no apiVersion, kind or name. It may have labels and annotations."""
        return Item(manifest, key=name, name=name, shape=self)


class ObjectCodec(Codec):
    most_items = 1
    is_whole_object = True

    def check(self, key: str, item: Item) -> None:
        if item.name != key or not isinstance(item.value, Mapping):
            raise ValueError("make it with item(name, manifest) of the Objects that is to hold it")
        if item.value.get("kind", self.shape.kind.name) != self.shape.kind.name:
            raise ValueError(f"its kind is not {self.shape.kind.name}")
        metadata = item.value.get("metadata") or {}
        if metadata.get("name", key) != key:
            raise ValueError("its metadata has another name")
        if others := metadata.keys() - {"name", *_METADATA_MAPS}:
            raise ValueError(f"its metadata may have labels and annotations, not {min(others)}")

    def name_problem(self, name: str) -> str | None:
        return subdomain_problem(name)

    def stored_form(self, value: Any) -> Any:
        metadata = value.get("metadata") or {}
        content = {key: field for key, field in value.items() if key not in _NOT_CONTENT}
        if self.is_secret and "stringData" in content:
            # The server moves these into `data`, where an apply that drops one would leave it.
            texts = content.pop("stringData") or {}
            encoded = {key: secret_data(text) for key, text in texts.items()}
            content["data"] = {**(content.get("data") or {}), **encoded}
        return {
            **content,
            "metadata": {part: {**(metadata.get(part) or {})} for part in _METADATA_MAPS},
        }

    def body(self, metadata: Object, group: Group, entries: Entries) -> Object:
        """`metadata` has our marks, the name and the namespace, and nothing else."""
        (data,) = entries.values()
        manifest, kind = self.value(data), self.shape.kind
        maps = {part: manifest["metadata"][part] | metadata[part] for part in _METADATA_MAPS}
        fields = fields_of({**manifest, "metadata": maps})
        applied = {"for": key_of({"metadata": metadata}), "fields": fields}
        maps["annotations"][APPLIED_ANNOTATION] = canonical(applied).decode()
        head = {"apiVersion": kind.api_version, "kind": kind.name}
        return {**manifest, **head, "metadata": metadata | maps}

    def _payload(self, child: Object) -> Iterator[tuple[str | None, Any]]:
        yield child["metadata"]["name"], self.stored_form(child)
