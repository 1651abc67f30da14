"""Requests as values, and who makes them."""

import enum
from collections.abc import Callable, Mapping
from typing import Protocol

import attrs

from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.client import JSON, MERGE_PATCH
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.items import Tally
from slicekit.controller.planning.objects import LAST_APPLIED_ANNOTATION
from slicekit.controller.planning.writes import Write
from slicekit.controller.problems import Problem
from slicekit.controller.writing.child import Child
from slicekit.controller.writing.marks import Marks, Ownership, Stamp
from slicekit.controller.writing.objects import Difference, Part, manifest_body
from slicekit.controller.writing.tracking import CLEARED, Managers, Tracking, first_entry

Outcome = bytes | ApiError


@attrs.frozen(eq=False)
class Request:
    method: str
    path: str
    body: Object | None = None
    content_type: str = JSON
    params: Mapping[str, str] = attrs.Factory(dict)
    is_secret: bool = False
    """If so, the server's warnings are not logged, since a policy's can quote the values."""
    part: Part | None = None
    """What it writes of a whole object."""
    cost: float = 1
    """For how many writes the rate limit counts it."""


class Urgency(enum.IntEnum):  # A plain Enum is hashed in Python, a dozen times for each change.
    URGENT = enum.auto()
    """A change that moves traffic."""
    QUIET = enum.auto()
    """Any other change, a dry run, a status or an Event."""
    RETRY = enum.auto()
    """What has failed before, and has not changed since."""


class Requester(Protocol):
    """Waits in the writer's queue. It says what to send only when its turn has come."""

    def next_request(self, now: float) -> Request | None: ...

    def finish(self, request: Request, outcome: Outcome, now: float) -> None: ...

    def record_crash(self, error: Exception) -> None:
        """Takes what one of the other two methods has raised."""


class Outbox(Protocol):
    def submit(self, requester: Requester, namespace: str, urgency: Urgency) -> None:
        """A requester stands in the queue once, however often it is submitted."""

    def withdraw(self, requester: Requester) -> None: ...

    def is_waiting(self, requester: Requester) -> bool: ...

    def is_busy(self, now: float) -> bool:
        """Whether children are being written often enough for a change to be postponed."""

    def record_child_write(self, now: float) -> None: ...


@attrs.frozen
class Written:
    """A write to a child."""

    verb: str
    """`create`, `update` or `delete`."""
    kind: str
    namespace: str
    name: str
    object: Object = attrs.field(repr=False)
    """The child as the server stored it. Empty after a delete."""


@attrs.frozen
class WriteContext:
    """What all the sets of children of one controller share."""

    outbox: Outbox
    clock: Callable[[], float]
    is_batching: bool
    count_write: Callable[[str, float], None]
    """Takes the verb, and the seconds for which the write's oldest change has waited."""
    count_error: Callable[[str], None]
    warn: Callable[[str, Problem], None]
    """Records a Warning event on the owner with that key."""
    on_written: Callable[[Written], None] | None = None
    may_wait: bool = True
    """False in a test that has turned the waits before a removal off."""


def read_request(marks: Marks, key: str) -> Request:
    return Request("GET", marks.codec.shape.kind.path(*split_key(key)))


def delete_request(marks: Marks, key: str, child: Child) -> Request:
    preconditions = {field: child.metadata[field] for field in ("uid", "resourceVersion")}
    path = marks.codec.shape.kind.path(*split_key(key))
    return Request(
        "DELETE", path, {"preconditions": preconditions}, is_secret=marks.codec.is_secret
    )


def emptying_request(marks: Marks, key: str, child: Child) -> Request:
    """Takes the items out of a superseded child, or the values out of a whole Secret.

    It leaves the marks as they are.
    """
    path = marks.codec.shape.kind.path(*split_key(key))
    if not child.whole:
        return Request("PUT", path, marks.codec.body(child.metadata, child.group, {}, child.tally))
    secret = child.whole.content
    # Other types must have certain keys.
    data = None if secret.get("type", "Opaque") == "Opaque" else dict.fromkeys(secret["data"], "")
    metadata = {
        "resourceVersion": child.metadata["resourceVersion"],
        "annotations": {LAST_APPLIED_ANNOTATION: None},
    }
    return Request("PATCH", path, {"metadata": metadata, "data": data}, MERGE_PATCH, is_secret=True)


def write_request(
    stamp: Stamp,
    key: str,
    child: Child | None,
    write: Write,
    *,
    tally: Tally | None = None,
    trigger_time: str | None = None,
    notes: Mapping[str, str | None] | None = None,
    is_dry_run: bool = False,
    is_contested: bool = False,
) -> Request:
    """Creates the child, or replaces the very version that `child` is.

    If it `is_contested`, the server is to record who writes it, so that the rival can be named.
    `notes` are annotations that are never worth a write of their own. None removes one.
    """
    codec = stamp.marks.codec
    namespace, name = split_key(key)
    params = {"dryRun": "All"} if is_dry_run else {}
    metadata = stamp.over(child.metadata if child else {"name": name})
    if codec.trigger_annotation:
        metadata["annotations"].pop(codec.trigger_annotation, None)
        if trigger_time:
            metadata["annotations"][codec.trigger_annotation] = trigger_time
    for note, text in (notes or {}).items():
        metadata["annotations"].pop(note, None)
        if text:
            metadata["annotations"][note] = text
    if child:
        metadata["managedFields"] = _managed_fields(stamp, child, is_contested)
    path = codec.shape.kind.path(namespace, name if child else "")
    body = codec.body(metadata, write.group, write.entries, tally)
    method, cost = "PUT" if child else "POST", codec.cost(write.entries)
    return Request(method, path, body, params=params, is_secret=codec.is_secret, cost=cost)


def object_request(
    stamp: Stamp,
    key: str,
    child: Child | None,
    write: Write,
    *,
    is_dry_run: bool,
    has_status_subresource: bool,
    has_failed: bool,
    notes: Mapping[str, str | None],
) -> Request:
    """Creates a whole object, or patches the very version that `child` is."""
    kind, is_secret = stamp.marks.codec.shape.kind, stamp.marks.codec.is_secret
    namespace, name = split_key(key)
    params = {"dryRun": "All"} if is_dry_run else {}
    if write.verb == "create" or not (child and child.whole):
        body = manifest_body(stamp, key, write)
        body["metadata"]["annotations"] |= {note: text for note, text in notes.items() if text}
        return Request("POST", kind.path(namespace), body, JSON, params, is_secret, Part.MAIN)
    difference = Difference.of(stamp, child.whole, write, is_verified=child.is_verified)
    path, patch, part = kind.path(namespace, name), difference.patch, Part.MAIN
    if has_status_subresource:
        has_marks = child.ownership(stamp) is Ownership.RIGHT
        part = difference.next_part(has_marks=has_marks, has_failed=has_failed)
    if part is Part.STATUS:
        path, patch = f"{path}/status", {"status": patch["status"]}
    version = {"resourceVersion": child.metadata["resourceVersion"]}
    body = {**patch, "metadata": patch.get("metadata", {}) | version}
    found = child.metadata.get("annotations") or {}
    news = {note: text for note, text in notes.items() if found.get(note) != text}
    if news and part is not Part.STATUS:
        body["metadata"]["annotations"] = (body["metadata"].get("annotations") or {}) | news
    return Request("PATCH", path, body, MERGE_PATCH, params, is_secret, part)


def _managed_fields(stamp: Stamp, child: Child, is_contested: bool) -> Managers | None:
    """None leaves them as they are."""
    # With the record, the next leader tells admission's labels from others' without a request.
    if is_contested or child.admitted_labels:
        return first_entry(stamp) if child.tracking is Tracking.OFF else None
    # Until a child is verified, admission may turn our update into no change at all, which no
    # watcher hears of. Clearing the record would be a change.
    return CLEARED if child.tracking is Tracking.ON and child.is_verified else None
