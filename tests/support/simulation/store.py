"""The versioned store that the engine assumes: preconditions, and a log of changes for each kind.

It validates and defaults nothing. What a real server does is for the cluster tests to show.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import orjson

from slicekit.controller.kinds import key_of, split_key
from slicekit.controller.kube.errors import ApiError

_REQUIREMENT = re.compile(r"(!?)([^,!= ]+)(?:(=|!=| in | notin )(\([^)]*\)|[^,]*))?")


def failure(status, message="", **details):
    return ApiError(
        "write", status, {"kind": "Status", "message": message, "details": {"name": "x", **details}}
    )


class Change(NamedTuple):
    version: int
    old: dict | None
    new: dict | None


class Store:
    def __init__(self):
        self.objects = defaultdict(dict)
        """By plural, then by key. Treat them as read-only."""
        self.logs = defaultdict(list)
        self.listeners = defaultdict(list)
        """By plural. Each is called with every `Change`."""
        self.admit = lambda plural, obj: obj
        """Gets what a request would store, and changes it or raises ApiError."""
        self.version = 1

    def put(self, plural, obj):
        """Stores an object as some other client would."""
        key = key_of(obj)
        old = self.objects[plural].get(key)
        metadata = dict(obj["metadata"])
        metadata["uid"] = old["metadata"]["uid"] if old else f"uid-{self.version}"
        if "spec" in obj:
            last = old["metadata"].get("generation", 0) if old else 0
            metadata["generation"] = last + (not old or old.get("spec") != obj["spec"])
        new = {**obj, "metadata": metadata}
        if old and at_version(new, old["metadata"]["resourceVersion"]) == old:
            return old
        new = self.objects[plural][key] = at_version(new, self.version + 1)
        self._record(plural, old, new)
        return new

    def delete(self, plural, key):
        self._record(plural, self.objects[plural].pop(key), None)

    def request_deletion(self, plural, key):
        """Deletes an object, or if it has finalizers, marks it to go with the last of them."""
        obj = self.objects[plural][key]
        if obj["metadata"].get("finalizers"):
            metadata = obj["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}
            self.put(plural, {**obj, "metadata": metadata})
        else:
            self.delete(plural, key)

    def execute(self, request):
        """The reply, or an ApiError."""
        try:
            return orjson.dumps(self._execute(request))
        except ApiError as error:
            return error.with_traceback(None)

    def _record(self, plural, old, new):
        self.version += 1
        self.logs[plural].append(change := Change(self.version, old, new))
        for listener in self.listeners[plural]:
            listener(change)

    def _execute(self, request):
        plural, key, body = request.plural, request.key, request.body
        old = self.objects[plural].get(key)
        if request.method == "POST":
            if old:
                raise failure(409, "already exists")
        elif not old:
            raise failure(404, "not found")
        elif request.method == "GET":
            return old
        else:
            wanted = body["preconditions"] if request.method == "DELETE" else body["metadata"]
            assert "resourceVersion" in wanted, f"{request} has no precondition"
            if wanted["resourceVersion"] != old["metadata"]["resourceVersion"]:
                raise failure(409, "conflict")
        if request.method == "DELETE":
            self.delete(plural, key)
            return {}
        if request.is_status:
            return self.put(plural, {**old, "status": _merged(old.get("status"), body["status"])})
        if request.method == "PATCH":
            body = _merged(old, body)
        # Fields are never tracked here.
        metadata = {k: v for k, v in body["metadata"].items() if k != "managedFields"}
        if namespace := split_key(key)[0]:
            metadata["namespace"] = namespace
        obj = self.admit(plural, {**body, "metadata": metadata})
        if "dryRun" in request.params:
            return obj
        had_finalizers = old and old["metadata"].get("finalizers")
        if had_finalizers and "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            self.delete(plural, key)
            return obj
        return self.put(plural, obj)


def at_version(obj, version):
    return {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(version)}}


def matcher(namespace, params):
    """Says whether an object, or None, belongs to the answer to a list or a watch."""
    name = params.get("fieldSelector", "").removeprefix("metadata.name=")
    requirements = _REQUIREMENT.findall(params.get("labelSelector", ""))

    def matches(obj):
        if obj is None:
            return False
        metadata = obj["metadata"]
        if namespace not in ("", metadata.get("namespace")) or name not in ("", metadata["name"]):
            return False
        labels = metadata.get("labels") or {}
        for negation, key, operator, values in requirements:
            is_met = labels.get(key) in values.strip("()").split(",") if operator else key in labels
            if is_met == bool(negation or operator in ("!=", " notin ")):
                return False
        return True

    return matches


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {name: _merged(old.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if value is not None}
