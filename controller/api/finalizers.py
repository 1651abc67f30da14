"""The finalizer that a controller with `finalize` puts on its owners."""

import shlex

import orjson

from slicekit.controller.kinds import Kind, Object, split_key

_PREFIX = "slicekit.dev/"


def finalizer_of(identity: str) -> str:
    return _PREFIX + identity


def identity_behind(finalizer: str) -> str | None:
    """None if the finalizer is not a slicekit controller's."""
    return finalizer.removeprefix(_PREFIX) if finalizer.startswith(_PREFIX) else None


def finalizers_on(metadata: Object) -> list[str]:
    return metadata.get("finalizers") or []


def removal_command(kind: Kind, key: str, finalizers: list[str], finalizer: str) -> str:
    """The kubectl command that takes one of an object's finalizers off, and never another."""
    namespace, name = split_key(key)
    path = f"/metadata/finalizers/{finalizers.index(finalizer)}"
    patch = [{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}]
    place = ["-n", namespace] if namespace else []
    options = ["--type=json", "-p", orjson.dumps(patch).decode()]
    return shlex.join(["kubectl", "patch", kind.resource, name, *place, *options])
