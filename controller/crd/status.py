"""The status of a custom kind: the fields that every kind has, and those of its author."""

from typing import Any

import attrs

from slicekit.controller.crd.schemas import Place, schema_of
from slicekit.controller.crd.selector_schema import within_cost
from slicekit.controller.kinds import Object

_CONDITION = {
    "type": "object",
    "required": ["type", "status"],
    "properties": {
        "type": {"type": "string"},
        "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
        "reason": {"type": "string"},
        "message": {"type": "string"},
        "lastTransitionTime": {"type": "string", "format": "date-time"},
        "observedGeneration": {"type": "integer", "format": "int64"},
        "reportedBy": {"type": "string", "description": "The identity that wrote it."},
    },
}
_STATUS: Object = {
    "type": "object",
    "description": "What the controller has published.",
    "properties": {
        "observedGeneration": {
            "type": "integer",
            "format": "int64",
            "description": "The generation that this status is about.",
        },
        "items": {"type": "integer", "description": "How many items the children hold."},
        "slices": {"type": "integer", "description": "How many children there are."},
        "conditions": {
            "type": "array",
            "description": "Ready is True when every item is published, and otherwise says why.",
            "items": _CONDITION,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
    },
}
_READY = '.status.conditions[?(@.type=="Ready")]'
STANDARD_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
    {"name": "Items", "type": "integer", "jsonPath": ".status.items"},
    {"name": "Slices", "type": "integer", "jsonPath": ".status.slices"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def own_fields(cls: type | None, place: Place) -> Object:
    """The schema of each field of an author's status class, by its JSON name."""
    if cls is None:
        return {}
    if not (isinstance(cls, type) and attrs.has(cls)):
        raise place.error(f"status takes a class under @attrs.frozen, not {cls!r}")
    fields: Object = within_cost(schema_of(cls, place))["properties"]
    if taken := fields.keys() & _STATUS["properties"].keys():
        raise place.error(f"slicekit writes {min(taken)} itself; give the field another name")
    return fields


def status_schema(fields: Object, waiting_message: str | None) -> Object:
    schema = _STATUS | {"properties": _STATUS["properties"] | fields}
    if waiting_message is None:
        return schema
    ready = {"type": "Ready", "status": "Unknown", "reason": "Waiting", "message": waiting_message}
    return schema | {"default": {"conditions": [ready]}}


def merge_patch(old: Object, new: Object) -> Object:
    """The JSON merge patch that turns `old` into `new`. None and a missing key are the same."""
    patch: Object = {}
    for key in old | new:
        before: Any = old.get(key)
        after: Any = new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            if changes := merge_patch(before, after):
                patch[key] = changes
        elif before != after:
            patch[key] = after
    return patch
