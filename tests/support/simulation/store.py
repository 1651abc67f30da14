"""The versioned store that the engine assumes: preconditions, and a log of changes for each kind.

It validates and defaults nothing. What a real server does is for the cluster tests to show.
"""

from collections import defaultdict
from typing import NamedTuple

import orjson

from slicekit.controller.kinds import key_of, object_key
from slicekit.controller.kube.errors import ApiError


def failure(status, message="", **details):
    return ApiError("write", status, {"message": message, "details": {"name": "x", **details}})


class Event(NamedTuple):
    key: str
    encoded: bytes
    is_deletion: bool


class Address(NamedTuple):
    plural: str
    key: str
    is_status: bool

    @classmethod
    def of(cls, request):
        _, _, namespace_onwards = request.path.partition("/namespaces/")
        namespace, plural, *rest = namespace_onwards.split("/")
        name = rest[0] if rest else request.body["metadata"]["name"]
        return cls(plural, object_key(namespace, name), rest[1:] == ["status"])


class Store:
    def __init__(self):
        self.objects = defaultdict(dict)
        """By plural, then by key. Treat them as read-only."""
        self.logs = defaultdict(list)
        self.admit = lambda plural, obj: obj
        """Gets what a request would store, and changes it or raises ApiError."""
        self._version = 1

    def put(self, plural, obj):
        """Stores an object as some other client would."""
        key = key_of(obj)
        old = self.objects[plural].get(key)
        self._version += 1
        metadata = {**obj["metadata"], "resourceVersion": str(self._version)}
        metadata["uid"] = old["metadata"]["uid"] if old else f"uid-{self._version}"
        if "spec" in obj:
            last = old["metadata"]["generation"] if old else 0
            metadata["generation"] = last + (not old or old["spec"] != obj["spec"])
        stored = self.objects[plural][key] = {**obj, "metadata": metadata}
        self.logs[plural].append(Event(key, orjson.dumps(stored), False))
        return stored

    def delete(self, plural, key):
        old = self.objects[plural].pop(key)
        self._version += 1
        last = {**old, "metadata": {**old["metadata"], "resourceVersion": str(self._version)}}
        self.logs[plural].append(Event(key, orjson.dumps(last), True))

    def execute(self, request):
        """The reply, or an ApiError."""
        try:
            return orjson.dumps(self._execute(request, Address.of(request)))
        except ApiError as error:
            return error.with_traceback(None)

    def _execute(self, request, address):
        plural, key, is_status = address
        old, body = self.objects[plural].get(key), orjson.loads(orjson.dumps(request.body))
        is_apply = "apply" in request.content_type
        if request.method == "POST" or (is_apply and not old and "uid" not in body["metadata"]):
            if old:
                raise failure(409, "already exists")
            body["metadata"]["namespace"] = key.partition("/")[0]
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
        if is_status:
            status = {**old.get("status", {}), **body["status"]}
            return self.put(
                plural, {**old, "status": {k: v for k, v in status.items() if v is not None}}
            )
        if is_apply and old:
            body["metadata"]["namespace"] = old["metadata"]["namespace"]
        body["metadata"].pop("managedFields", None)  # Fields are never tracked here.
        obj = self.admit(plural, body)
        return obj if "dryRun" in request.params else self.put(plural, obj)
