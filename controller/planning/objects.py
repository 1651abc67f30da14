"""Whole objects as children: each item is one object, with exactly the name that it is given."""

import base64
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import orjson

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import CONFIG_MAP, SECRET, Kind, Object, field_at, key_of
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.configmaps import secret_data
from slicekit.controller.planning.items import Entries, Group, Item, Tally
from slicekit.controller.planning.manifests import Fields, fields_of, named_part
from slicekit.controller.planning.shapes import MAX_BYTES, Shape
from slicekit.labels.syntax import subdomain_problem

APPLIED_ANNOTATION = "slicekit.dev/applied"
"""JSON: the key of the object that it was written for, and the `Fields` of its manifest.

Without it, a field that the item has dropped would pass for someone else's. Unlike the server's
own record, it survives a restore. In 0.1.0 it was a hash of the item.
"""
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
"""`kubectl apply` leaves a copy of the object in it, which would keep a Secret's revoked keys."""

_NOT_CONTENT = ("apiVersion", "kind", "metadata")
_METADATA_MAPS = ("labels", "annotations")
_SECRET_FIELDS = {"data": Mapping, "stringData": Mapping, "type": str, "immutable": bool}

_KEPT_SECONDS = {
    "services": 300,  # A new one would have other addresses.
    "namespaces": math.inf,
    "persistentvolumes": math.inf,
    "persistentvolumeclaims": math.inf,
    "customresourcedefinitions.apiextensions.k8s.io": math.inf,
}


@attrs.frozen(init=False)
class Objects(Shape):
    """Children that are made whole from `item(name, manifest)`."""

    recreate: bool = attrs.field(default=False, kw_only=True)
    """Whether to delete an object and make it again, if no update can give it its manifest."""
    delete_after: float = attrs.field(default=0, kw_only=True)
    """The seconds for which an object outlasts its item."""

    def __init__(
        self,
        kind: Kind,
        *,
        name: str = "objects",
        recreate: bool = False,
        delete_after: float | None = None,
        merge: Callable[[list[Object]], Object] | None = None,
    ) -> None:
        if delete_after is None:
            delete_after = _KEPT_SECONDS.get(kind.resource, 0) if isinstance(kind, Kind) else 0
        if not (isinstance(delete_after, int | float) and delete_after >= 0):
            raise ValueError("delete_after is a number of seconds, from 0 up")
        self.__attrs_init__(
            kind,
            "spec",
            layout="map",
            max_items=1,
            max_bytes=MAX_BYTES,
            name=name,
            recreate=recreate,
            wait_when_empty=delete_after > 0,
            delete_after=delete_after,
            merge=merge,
        )

    def item(self, name: str, manifest: Mapping[str, Any], *, namespace: str | None = None) -> Item:
        """`manifest` needs no apiVersion, kind or name. It may have labels and annotations."""
        return Item(manifest, key=name, name=name, namespace=namespace, shape=self)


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
        if self.is_secret:
            _check_secret(item.value)

    def name_problem(self, name: str) -> str | None:
        return subdomain_problem(name)

    def stored_form(self, value: Any) -> Any:
        metadata = value.get("metadata") or {}
        content = {key: field for key, field in value.items() if key not in _NOT_CONTENT}
        if self.is_secret and "stringData" in content:
            # The server moves these into `data`, and never gives them back.
            texts = content.pop("stringData") or {}
            encoded = {key: secret_data(text) for key, text in texts.items()}
            content["data"] = {**(content.get("data") or {}), **encoded}
        maps = {part: {**(metadata.get(part) or {})} for part in _METADATA_MAPS}
        maps["annotations"].pop(APPLIED_ANNOTATION, None)
        if self.is_secret:
            maps["annotations"].pop(LAST_APPLIED_ANNOTATION, None)
        return _without_nulls({**content, "metadata": maps})

    def body(
        self, metadata: Object, group: Group, entries: Entries, tally: Tally | None = None
    ) -> Object:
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
        """Our marks stay in it, so that it never passes for a manifest without being compared."""
        fields = with_presumed_fields(applied_fields(child["metadata"]), self.shape.kind, child)
        named = named_part(child, fields)
        named.setdefault("metadata", {"labels": child["metadata"]["labels"]})
        yield child["metadata"]["name"], self.stored_form(named)


def _check_secret(manifest: Mapping[str, Any]) -> None:
    """The server would refuse these too, in words that may quote a value and so are never shown."""
    for field, value in manifest.items():
        if value is None or field in _NOT_CONTENT:
            continue
        if field not in _SECRET_FIELDS:
            raise ValueError(f"a Secret has no field {field!r:.100}")
        if not isinstance(value, _SECRET_FIELDS[field]):
            raise ValueError(f"its {field} cannot be of type {type(value).__name__}")
    for key, text in (manifest.get("data") or {}).items():
        try:
            if text is not None:
                base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
        except (AttributeError, TypeError, ValueError):
            raise ValueError(
                f"data[{key!r:.100}] is not base64; plain text goes in stringData"
            ) from None


def applied_fields(metadata: Object) -> Fields:
    """The fields that an object's last manifest named."""
    if isinstance(fields := _applied(metadata).get("fields"), dict):
        return fields
    # 0.1.0 used server-side apply, so the server has the record.
    managers = metadata.get("managedFields") or ()
    ours = (m for m in managers if (m.get("manager"), m.get("operation")) == ("slicekit", "Apply"))
    fields = _managed_fields(field_at(next(ours, None), "fieldsV1") or {})
    maps = fields.pop("metadata", None) or {}
    return fields | {"metadata": {part: maps.get(part) or {} for part in _METADATA_MAPS}}


def with_presumed_fields(fields: Fields, kind: Kind, stored: Object) -> Fields:
    """Once the record is lost, keys count as the last manifest's, since they may grant something.

    Any record names our labels. The Secret of a service account is filled by Kubernetes.
    """
    is_token = stored.get("type") == "kubernetes.io/service-account-token"
    if field_at(fields, "metadata.labels") or kind not in (SECRET, CONFIG_MAP) or is_token:
        return fields
    return fields | {"data": "", "binaryData": ""}


def applied_key(metadata: Object) -> str | None:
    """The key of the object that these marks were written for. None if they do not say."""
    key = _applied(metadata).get("for")
    return key if isinstance(key, str) else None


def _applied(metadata: Object) -> Object:
    try:
        applied = orjson.loads(field_at(metadata, ("annotations", APPLIED_ANNOTATION)))
    except orjson.JSONDecodeError:
        return {}
    return applied if isinstance(applied, dict) else {}


def _managed_fields(managed: Object) -> Fields:
    """The other keys stand for the elements of a list."""
    named = {key[2:]: inner for key, inner in managed.items() if key.startswith("f:")}
    return {key: _managed_fields(inner) or "" for key, inner in named.items()}


def _without_nulls(value: Any) -> Any:
    """A merge patch cannot store a null, so one counts as a field that is not named."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(each) for key, each in value.items() if each is not None}
