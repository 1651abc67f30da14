"""Bringing one whole object to its manifest. No I/O.

An update is a merge patch, worked out from the manifest, the stored object and the fields that the
last manifest named. Server-side apply would not do: it cannot remove a field that another manager
owns too, as one does after a restore.
"""

import enum

import attrs
import orjson

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import SERVICE, Object, field_at, key_of, split_key
from slicekit.controller.planning.items import Entries
from slicekit.controller.planning.manifests import Fields, merge_patch, named_part, unmet_fields
from slicekit.controller.planning.objects import (
    APPLIED_ANNOTATION,
    LAST_APPLIED_ANNOTATION,
    applied_fields,
    with_presumed_fields,
)
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.marks import Stamp
from slicekit.labels.identity import digest

CLUSTER_IP = "spec.clusterIP"


class Part(enum.Enum):
    """What one request writes. Most kinds take a status only through a subresource."""

    MAIN = enum.auto()
    STATUS = enum.auto()


@attrs.frozen
class StoredObject:
    _content: bytes = attrs.field(converter=canonical)
    _fields: bytes = attrs.field(converter=canonical)
    written: tuple[Part, Entries] | None = None
    """The part that this process has written to make this version, and for which manifest."""

    @classmethod
    def of(cls, obj: Object) -> "StoredObject":
        metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
        return cls({**obj, "metadata": metadata}, applied_fields(obj["metadata"]))

    @classmethod
    def after(cls, part: Part, stamp: Stamp, write: Write, reply: Object) -> "StoredObject":
        """The outcome of our own write."""
        stored = cls.of(reply)
        # What was sent counts, or admission that removes the annotation would cause endless writes.
        sent = manifest_body(stamp, key_of(reply), write) if part is Part.MAIN else reply
        return cls(stored.content, applied_fields(sent["metadata"]), (part, write.entries))

    @property
    def content(self) -> Object:
        content: Object = orjson.loads(self._content)
        return content

    @property
    def fields(self) -> Fields:
        """Those that its last manifest named."""
        fields: Fields = orjson.loads(self._fields)
        return fields

    @property
    def named_status(self) -> object:
        """Others may change the rest of the status as they like."""
        return named_part(self.content, self.fields).get("status")

    @property
    def has_data(self) -> bool:
        """For a Secret."""
        return any((self.content.get("data") or {}).values())

    @property
    def is_headless(self) -> bool:
        return _is_headless(self.content)


def manifest_body(stamp: Stamp, key: str, write: Write) -> Object:
    """The whole object, as a create sends it."""
    namespace, name = split_key(key)
    metadata = stamp.over({"name": name, **({"namespace": namespace} if namespace else {})})
    return stamp.marks.codec.body(metadata, write.group, write.entries)


@attrs.frozen
class Difference:
    """Between a stored object and its manifest."""

    patch: Object
    """The merge patch that ends it, status and all."""
    unmet: tuple[str, ...]
    """The fields in which it is more than the server's additions and spelling can explain."""
    has_new_fields: bool
    """Whether the manifest names other fields than the last one did."""
    has_new_status_fields: bool
    written: Part | None
    """What has just been written for this very manifest."""

    @classmethod
    def of(
        cls, stamp: Stamp, stored: StoredObject, write: Write, *, is_verified: bool = False
    ) -> "Difference":
        """If it `is_verified`, admission has made the additions to its lists, so they stay."""
        codec, found = stamp.marks.codec, stored.content
        before = with_presumed_fields(stored.fields, codec.shape.kind, found)
        body, (data,) = manifest_body(stamp, key_of(found), write), write.entries.values()
        now = applied_fields(body["metadata"])
        annotations = found["metadata"].get("annotations") or {}
        if annotations.get(APPLIED_ANNOTATION) == digest(data.decode()):
            before = now | {"metadata": before["metadata"]}  # 0.1.0 wrote this very manifest.
        manifest = {key: body[key] for key in now}
        manifest["metadata"] = {part: body["metadata"][part] for part in now["metadata"]}
        patch = merge_patch(found, manifest, before, may_trim=not is_verified)
        if codec.is_secret and LAST_APPLIED_ANNOTATION in annotations:
            changes = patch.setdefault("metadata", {}).setdefault("annotations", {})
            changes[LAST_APPLIED_ANNOTATION] = None
        if stamp.reference not in found["metadata"].get("ownerReferences", ()):
            references = stamp.over(found["metadata"])["ownerReferences"]
            patch.setdefault("metadata", {})["ownerReferences"] = references
        unmet = list(unmet_fields(found, _without_marks(codec.value(data), stamp)))
        if codec.shape.kind == SERVICE:
            unmet += _kept_service_fields(found, manifest, patch)
        part, entries = stored.written or (None, None)
        return cls(
            patch,
            tuple(unmet),
            has_new_fields=stored.fields != now,
            has_new_status_fields=before.get("status") not in (None, now.get("status")),
            written=part if entries == write.entries else None,
        )

    @property
    def may_be_none(self) -> bool:
        """Whether the server may turn the manifest into just what it stores."""
        return not (self.unmet or self.has_new_fields)

    @property
    def rejected(self) -> list[str]:
        """The fields that have just been written in vain."""
        return [path for path in self.unmet if _part_of(path) is self.written]

    def next_part(self, *, has_marks: bool, has_failed: bool) -> Part:
        """For a kind whose status is a subresource. A status that fails holds back no spec."""
        if "status" not in self.patch:
            return Part.MAIN
        # The main write replaces the only record of the fields that the status is to lose.
        if self.has_new_status_fields and not (self.written or has_failed):
            return Part.STATUS
        is_main_met = all(_part_of(path) is Part.STATUS for path in self.unmet)
        is_main_tried = self.written is Part.MAIN or len(self.patch) == 1
        is_main_done = is_main_met and is_main_tried and has_marks and not self.has_new_fields
        return Part.STATUS if is_main_done else Part.MAIN


def _part_of(path: str) -> Part:
    return Part.STATUS if path.partition(".")[0] == "status" else Part.MAIN


def _without_marks(manifest: Object, stamp: Stamp) -> Object:
    """Our marks outrank a manifest's labels and annotations, and admission may alter them."""
    for part, marks in (("labels", stamp.labels), ("annotations", stamp.annotations)):
        for key in marks:
            manifest["metadata"][part].pop(key, None)
    return manifest


def _is_headless(service: Object) -> bool:
    spec = service.get("spec") or {}
    return "None" in (spec.get("clusterIP"), *(spec.get("clusterIPs") or ()))


def _kept_service_fields(stored: Object, manifest: Object, patch: Object) -> list[str]:
    """An update that leaves out a Service's address or IP family policy keeps them.

    So this spells out the default policy in `patch`. Nothing can end being headless.
    """
    if _is_headless(stored):
        return [] if _is_headless(manifest) else [CLUSTER_IP]
    is_dropped = patch.get("spec", {}).get("ipFamilyPolicy", "") is None
    if is_dropped and field_at(manifest, "spec.type") != "ExternalName":
        patch["spec"]["ipFamilyPolicy"] = "SingleStack"
    return []
