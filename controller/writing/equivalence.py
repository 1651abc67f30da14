"""Whether a child differs from a planned write only by what the server adds. No I/O."""

from collections.abc import Iterator

import orjson

from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.objects import APPLIED_ANNOTATION
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.child import Child
from slicekit.controller.writing.marks import Ownership, Stamp
from slicekit.controller.writing.tracking import Tracking


def may_be_stored_already(
    codec: Codec, child: Child | None, stamp: Stamp | None, write: Write
) -> bool:
    """Whether a dry run could show that the write would change nothing."""
    if write.verb != "update" or not child or child.is_verified or not stamp or not child.is_tidy:
        return False
    admitted = possibly_admitted_labels(child, stamp)
    if stamp.ownership(child.metadata, admitted) is not Ownership.RIGHT:
        return False
    if not write.entries.keys() <= child.entries.keys():
        return False
    if codec.is_whole_object:
        stored = child.metadata
        marks = stamp.over({"name": stored["name"], "namespace": stamp.namespace})
        sent = codec.body(marks, write.group, write.entries)["metadata"]["annotations"]
        return bool(sent[APPLIED_ANNOTATION] == stored["annotations"].get(APPLIED_ANNOTATION))
    return _holds_all(codec, child, write)


def is_stored_already(codec: Codec, child: Child | None, stamp: Stamp | None, write: Write) -> bool:
    """Whether that is certain without asking the server, as it can be for a whole object."""
    if not codec.is_whole_object or not child:
        return False
    return may_be_stored_already(codec, child, stamp, write) and _holds_all(codec, child, write)


def possibly_admitted_labels(child: Child, stamp: Stamp | None) -> tuple[str, ...]:
    """Without the server's record of who set them, any label but ours may be admission's."""
    if child.tracking is not Tracking.OFF or not stamp:
        return child.admitted_labels
    ours = stamp.labels.keys() | stamp.marks.codec.header_labels
    return tuple(child.metadata["labels"].keys() - ours)


def _holds_all(codec: Codec, child: Child, write: Write) -> bool:
    return _covers(orjson.loads(child.group.header), orjson.loads(write.group.header)) and all(
        child.entries[key] == data or _covers(codec.value(child.entries[key]), codec.value(data))
        for key, data in write.entries.items()
    )


def _covers(stored: object, sent: object) -> bool:
    """Whether `stored` is `sent` with, at most, further fields and list elements."""
    if isinstance(sent, dict):
        return isinstance(stored, dict) and all(
            key in stored and _covers(stored[key], value) for key, value in sent.items()
        )
    if isinstance(sent, list):
        rest: Iterator[object] = iter(stored if isinstance(stored, list) else ())
        return all(any(_covers(each, value) for each in rest) for value in sent)
    return stored == sent
