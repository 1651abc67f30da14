"""The server's record of who set which field of a child, its `managedFields`.

Keeping that record takes about a third of the server's CPU for an update, and it goes to every
watcher with every write. A child that one controller replaces whole has little use for it. So an
update clears it, and the server then stops tracking that child.
"""

import enum
from collections.abc import Iterable

from slicekit.controller.kinds import Object
from slicekit.controller.writing.marks import FIELD_MANAGER, Stamp

Managers = list[Object]
"""The entries of `managedFields`."""
CLEARED: Managers = [{}]
"""What an update sends to clear them."""


class Tracking(enum.Enum):
    OFF = enum.auto()
    ON = enum.auto()
    APPLIED = enum.auto()
    """Some client uses server-side apply on the child. It needs the record to remove its fields."""

    @classmethod
    def of(cls, managers: Managers) -> "Tracking":
        if not managers:
            return cls.OFF
        return cls.APPLIED if any(m.get("operation") == "Apply" for m in managers) else cls.ON


def first_entry(stamp: Stamp) -> Managers:
    """What starts the tracking again.

    The server credits a manager only with what it changes, so this claims our labels. Otherwise
    they would pass for admission's.
    """
    codec = stamp.marks.codec
    labels: Object = {f"f:{key}": {} for key in (*stamp.labels, *codec.header_labels)}
    entry = {
        "manager": FIELD_MANAGER,
        "operation": "Update",
        "apiVersion": codec.shape.kind.api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:labels": labels}},
    }
    return [entry]


def last_writer(managers: Managers) -> str:
    """Other than this process. Empty if it is not known."""
    others = [entry for entry in managers if entry.get("manager") != FIELD_MANAGER]
    last: Object = max(reversed(others), key=lambda entry: entry.get("time", ""), default={})
    return str(last.get("manager", ""))


def unmanaged_labels(labels: Iterable[str], managers: Managers) -> tuple[str, ...]:
    """The server records who set each field before it calls mutating admission."""
    managed = {
        key.removeprefix("f:")
        for entry in managers
        for key in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", ())
    }
    return tuple(key for key in labels if key not in managed)
