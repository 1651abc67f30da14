"""Whether a child differs from a planned write only by what the server adds. No I/O."""

import orjson

from slicekit.controller.kinds import POD
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.manifests import covers
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.child import Child
from slicekit.controller.writing.marks import Ownership, Stamp
from slicekit.controller.writing.objects import Difference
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
    if child.whole:
        return Difference.of(stamp, child.whole, write).may_be_none
    return _holds_all(codec, child, write)


def is_stored_already(codec: Codec, child: Child | None, stamp: Stamp | None, write: Write) -> bool:
    """Whether that is certain without asking the server, as it can be for a whole object."""
    if not (child and child.whole and stamp and may_be_stored_already(codec, child, stamp, write)):
        return False
    return not Difference.of(stamp, child.whole, write).patch


def is_shown_equivalent(
    child: Child, stamp: Stamp, write: Write, dry_run: bytes | ApiError
) -> bool:
    """Whether the outcome of a dry run shows that the write would change nothing."""
    if not isinstance(dry_run, ApiError):
        return child.is_same_as(dry_run, possibly_admitted_labels(child, stamp))
    # Admission adds to a new Pod's lists, and no update may take that out again.
    if child.whole and stamp.marks.codec.shape.kind == POD and dry_run.status == 422:
        return not Difference.of(stamp, child.whole, write, is_verified=True).patch
    return False


def possibly_admitted_labels(child: Child, stamp: Stamp | None) -> tuple[str, ...]:
    """Without the server's record of who set them, any label but ours may be admission's."""
    if child.tracking is not Tracking.OFF or not stamp:
        return child.admitted_labels
    ours = stamp.labels.keys() | stamp.marks.codec.header_labels
    return tuple(child.metadata["labels"].keys() - ours)


def _holds_all(codec: Codec, child: Child, write: Write) -> bool:
    return covers(orjson.loads(child.group.header), orjson.loads(write.group.header)) and all(
        child.entries[key] == data or covers(codec.value(child.entries[key]), codec.value(data))
        for key, data in write.entries.items()
    )
