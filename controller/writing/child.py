"""One stored child, and how it is read from what the server sends."""

import zlib
from collections.abc import Iterable, Mapping

import attrs
import msgspec
import orjson

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Object, split_key, split_path
from slicekit.controller.kube.fields import Encoded
from slicekit.controller.planning.items import Entries, Group, Tally
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.marks import ITEM_NAMED_ANNOTATION, Marks, Ownership, Stamp
from slicekit.controller.writing.objects import Difference, Part, StoredObject
from slicekit.controller.writing.tracking import Managers, Tracking, last_writer, unmanaged_labels

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@attrs.frozen(kw_only=True)
class Child:
    owner_key: str
    published_name: str
    """The value of its name label, or the name of a whole object."""
    _metadata: bytes = attrs.field(converter=canonical)  # A third of the size of its dicts.
    group: Group
    entries: Entries
    length: int
    """The number of items that the server stores in it."""
    content_hash: int
    """Of everything but its metadata and status, as the server encodes it."""
    is_verified: bool = False
    """If so, `entries` are what we send, and the server may store them with additions."""
    stamp: Stamp | None = None
    """What this version was written with, if this process wrote it."""
    admitted_labels: tuple[str, ...] = ()
    """The labels that no client has set, and that admission must therefore have added."""
    tracking: Tracking
    last_writer: str = ""
    """The field manager that wrote it last, unless that was this process."""
    is_stray: bool = False
    """It has our labels, but nothing shows that we made or adopted it. It is never deleted."""
    tally: Tally | None = None
    whole: StoredObject | None = None
    """Only for a whole object."""

    @property
    def metadata(self) -> Object:
        metadata: Object = orjson.loads(self._metadata)
        return metadata

    @property
    def item_name(self) -> str | None:
        """The `name` of its items. None if they are published under the template's."""
        is_named = ITEM_NAMED_ANNOTATION in self.metadata.get("annotations", ())
        return self.published_name if is_named else None

    @property
    def item_namespace(self) -> str | None:
        """The `namespace` of its items. None if they follow the template, or their owner."""
        is_free = self.item_name and not split_key(self.owner_key)[0]
        return self.metadata.get("namespace") if is_free else None

    @property
    def is_tidy(self) -> bool:
        """False if its payload holds duplicates, or what is no item."""
        return self.is_verified or self.length == len(self.entries)

    def is_same_as(self, encoded: bytes, possibly_admitted: Iterable[str]) -> bool:
        """Whether another version has the same content and labels, apart from admission's.

        A label in `possibly_admitted` is admission's if that version has it too, with any value.
        """
        fields = _split_fields(encoded)
        labels = orjson.loads(memoryview(fields["metadata"])).get("labels", {})
        admitted = dict.fromkeys([*self.admitted_labels, *(labels.keys() & possibly_admitted)])
        has_same_labels = labels | admitted == self.metadata["labels"] | admitted
        if (
            self.whole
            and self.whole.named_status != StoredObject.of(orjson.loads(encoded)).named_status
        ):
            return False
        return _hash(fields) == self.content_hash and has_same_labels

    def ownership(self, stamp: Stamp | None) -> Ownership:
        if stamp is None:
            return Ownership.SUPERSEDED
        # If admission alters our marks, writing them again would never end.
        if self.stamp is stamp or self.stamp == stamp:
            return Ownership.RIGHT
        return stamp.ownership(self.metadata, self.admitted_labels)


def observed_child(
    marks: Marks, metadata: Object, encoded: Encoded, before: Child | None
) -> Child | None:
    """A version that someone else wrote. None if it is not ours, or is being deleted."""
    owner_key = marks.owner_key(metadata)
    if owner_key is None or "deletionTimestamp" in metadata:
        return None
    fields = _split_fields(encoded)
    if managers := _managers(fields):
        admitted = unmanaged_labels(metadata["labels"], managers)
    else:
        admitted = before.admitted_labels if before else ()
    if before and marks.codec.uses_metadata and not _only_adds(before.metadata, metadata):
        before = None
    whole = (
        StoredObject.of(orjson.loads(memoryview(encoded))) if marks.codec.is_whole_object else None
    )
    if before and before.whole and whole and before.whole.named_status != whole.named_status:
        before = None
    if before and before.content_hash == _hash(fields):
        group, entries, length = before.group, before.entries, before.length
    else:
        before = None
        group, entries, length = marks.codec.decode(orjson.loads(memoryview(encoded)))
    return Child(
        owner_key=owner_key,
        published_name=_published_name(marks, metadata),
        metadata=metadata,
        group=group,
        entries=entries,
        length=length,
        content_hash=_hash(fields),
        is_verified=before is not None and before.is_verified,
        admitted_labels=admitted,
        tracking=Tracking.of(managers),
        last_writer=last_writer(managers),
        tally=marks.codec.tally(orjson.loads(memoryview(encoded)))
        if marks.codec.shape.count
        else None,
        is_stray=marks.is_stray(metadata),
        whole=whole,
    )


def written_child(
    marks: Marks,
    owner_key: str,
    stamp: Stamp | None,
    write: Write,
    sent: Object,
    metadata: Object,
    reply: bytes,
) -> Child:
    """The outcome of our own write.

    It holds the items that we sent, not those in the reply: server defaults would look like a
    difference and cause endless rewrites. But an item that the reply lacks is left out.
    """
    codec, fields = marks.codec, _split_fields(reply)
    entries, length = write.entries, len(write.entries)
    top = split_path(codec.shape.payload)[0]
    if not _is_reordering(orjson.dumps(sent[top]), fields.get(top)):
        _, stored, length = codec.decode(orjson.loads(reply))
        entries = {key: data for key, data in entries.items() if key in stored}
    return Child(
        owner_key=owner_key,
        published_name=_published_name(marks, sent["metadata"]),
        metadata=metadata,
        group=write.group,
        entries=entries,
        length=length,
        content_hash=_hash(fields),
        is_verified=True,
        stamp=stamp,
        admitted_labels=tuple(
            metadata.get("labels", {}).keys() - sent["metadata"]["labels"].keys()
        ),
        tracking=Tracking.of(_managers(fields)),
        tally=codec.tally(sent) if codec.shape.count else None,
    )


def written_object(
    owner_key: str, stamp: Stamp, write: Write, part: Part, metadata: Object, reply: bytes
) -> Child:
    """The outcome of our own write of a whole object. It holds the item only if the reply does."""
    obj = orjson.loads(reply)
    whole = StoredObject.after(part, stamp, write, obj)
    is_verified = Difference.of(stamp, whole, write).may_be_none
    return Child(
        owner_key=owner_key,
        published_name=metadata["name"],
        metadata=metadata,
        group=write.group,
        entries=write.entries if is_verified else stamp.marks.codec.decode(obj)[1],
        length=1,
        content_hash=_hash(_split_fields(reply)),
        is_verified=is_verified,
        stamp=stamp if is_verified or part is Part.MAIN else None,
        tracking=Tracking.of(obj["metadata"].get("managedFields")),
        whole=whole,
    )


def _hash(fields: Mapping[str, msgspec.Raw]) -> int:
    return hash(frozenset([(k, bytes(v)) for k, v in fields.items() if k not in _NOT_CONTENT]))


def _is_reordering(sent: bytes, stored: msgspec.Raw | None) -> bool:
    """A quick way to see that the server has only put the keys in an order of its own.

    The lower half of an Adler-32 checksum is the sum of the bytes, whatever their order.
    """
    if stored is None or len(stored) != len(sent):
        return False
    return (zlib.adler32(stored) ^ zlib.adler32(sent)) & 0xFFFF == 0


def _only_adds(before: Object, after: Object) -> bool:
    parts = ("labels", "annotations")
    return all(before.get(part, {}).items() <= after.get(part, {}).items() for part in parts)


def _published_name(marks: Marks, metadata: Object) -> str:
    if marks.codec.is_whole_object:
        return str(metadata["name"])
    return str(metadata["labels"].get(marks.codec.name_label, ""))


def _managers(fields: Mapping[str, msgspec.Raw]) -> Managers:
    return orjson.loads(memoryview(fields["metadata"])).get("managedFields") or []
