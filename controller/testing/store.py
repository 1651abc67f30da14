"""The versioned store that the engine assumes: preconditions, and a log of changes for each kind.

It validates and defaults nothing. What a real server does is for tests on one to show.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson

from slicekit.controller.engine.events import timestamp
from slicekit.controller.kinds import Kind, Object, key_of, object_key, split_key
from slicekit.controller.kube.errors import ApiError

_PATH = re.compile(
    r"(/api/v1|/apis/[^/]+/[^/]+)(?:(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(/status)?)?)?"
)
_REQUIREMENT = re.compile(r"(!?)([^,!= ]+)(?:(=|!=| in | notin )(\([^)]*\)|[^,]*))?")
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "update", "DELETE": "delete", "GET": "get"}

Matcher = Callable[[Object | None], bool]


def failure(status: int, message: str = "", **details: object) -> ApiError:
    body = {"kind": "Status", "message": message, "details": {"name": "x", **details}}
    return ApiError("write", status, body)


class Address(NamedTuple):
    """The parts of a URL path. Those that it lacks are empty."""

    root: str = ""
    namespace: str = ""
    plural: str = ""
    name: str = ""
    status: str = ""

    @classmethod
    def of(cls, path: str) -> "Address":
        found = _PATH.fullmatch(path)
        return cls(*found.groups("")) if found else cls()


class Request(NamedTuple):
    """For one object."""

    method: str
    plural: str
    key: str
    is_status: bool
    params: Mapping[str, str]
    body: Any

    @classmethod
    def of(cls, method: str, to: Address, params: Mapping[str, str], body: Any) -> "Request":
        body = orjson.loads(body if isinstance(body, bytes) else orjson.dumps(body))
        key = object_key(to.namespace, unquote(to.name) or body["metadata"]["name"])
        return cls(method, to.plural, key, bool(to.status), params, body)

    @property
    def verb(self) -> str:
        """As for `Written`, or `get`, `trial` or `status`."""
        if self.is_status:
            return "status"
        return "trial" if "dryRun" in self.params else _VERBS[self.method]


class Change(NamedTuple):
    version: int
    old: Object | None
    new: Object | None

    def event(self, matches: Matcher) -> bytes | None:
        """The line that a watch sends for it, if any."""
        if self.new and matches(self.new):
            event_type, obj = "MODIFIED" if matches(self.old) else "ADDED", self.new
        elif self.old and matches(self.old):
            event_type, obj = "DELETED", _at_version(self.old, self.version)
        else:
            return None
        return orjson.dumps({"type": event_type, "object": obj})


class Store:
    def __init__(self) -> None:
        self.objects: defaultdict[str, dict[str, Object]] = defaultdict(dict)
        """By plural, then by key. Treat them as read-only."""
        self.logs: defaultdict[str, list[Change]] = defaultdict(list)
        self.listeners: defaultdict[str, list[Callable[[Change], None]]] = defaultdict(list)
        """By plural."""
        self.admit: Callable[[str, Object], Object] = lambda plural, obj: obj
        """Gets what a request would store, and changes it or raises ApiError."""
        self.version = 1

    def put(self, plural: str, obj: Object) -> Object:
        """Stores an object as some other client would."""
        key = key_of(obj)
        old = self.objects[plural].get(key)
        metadata = dict(obj["metadata"])
        metadata["uid"] = old["metadata"]["uid"] if old else f"uid-{self.version}"
        if "spec" in obj:
            last = old["metadata"].get("generation", 0) if old else 0
            metadata["generation"] = last + (not old or old.get("spec") != obj["spec"])
        new = {**obj, "metadata": metadata}
        if old and _at_version(new, old["metadata"]["resourceVersion"]) == old:
            return old
        new = self.objects[plural][key] = _at_version(new, self.version + 1)
        self._record(plural, old, new)
        return new

    def delete(self, plural: str, key: str) -> None:
        self._record(plural, self.objects[plural].pop(key), None)

    def request_deletion(self, plural: str, key: str) -> None:
        """Deletes an object, or if it has finalizers, marks it to go with the last of them."""
        obj = self.objects[plural][key]
        if obj["metadata"].get("finalizers"):
            metadata = {"deletionTimestamp": timestamp(), **obj["metadata"]}
            self.put(plural, {**obj, "metadata": metadata})
        else:
            self.delete(plural, key)

    def execute(self, request: Request) -> bytes | ApiError:
        try:
            return orjson.dumps(self._execute(request))
        except ApiError as error:
            return error.with_traceback(None)

    def bookmark(self) -> bytes:
        """The line with which a watch says that it has sent all changes so far."""
        obj = {"metadata": {"resourceVersion": str(self.version)}}
        return orjson.dumps({"type": "BOOKMARK", "object": obj})

    def _record(self, plural: str, old: Object | None, new: Object | None) -> None:
        self.version += 1
        self.logs[plural].append(change := Change(self.version, old, new))
        for listener in self.listeners[plural]:
            listener(change)

    def _execute(self, request: Request) -> Object:
        plural, key, body = request.plural, request.key, request.body
        old = self.objects[plural].get(key, {})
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
            return self.put(plural, {**old, "status": merged(old.get("status"), body["status"])})
        if request.method == "PATCH":
            body = merged(old, body)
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


def document(path: str, kinds: list[Kind]) -> Object:
    """What a server of these kinds has at a path that names none of them. Raises ApiError."""
    if path == "/version":
        return {"gitVersion": "v1.34.0"}
    if not Address.of(path).root:
        raise failure(404, "not found")
    resources = [
        {"kind": each.name, "name": each.plural, "namespaced": each.namespaced, "verbs": []}
        for each in kinds
        if each.root == path
    ]
    return {"resources": resources}


def matcher(namespace: str, params: Mapping[str, str]) -> Matcher:
    """Says whether an object, or None, belongs to the answer to a list or a watch."""
    name = params.get("fieldSelector", "").removeprefix("metadata.name=")
    requirements = _REQUIREMENT.findall(params.get("labelSelector", ""))

    def matches(obj: Object | None) -> bool:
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


def merged(old: Any, patch: Any) -> Any:
    """The result of a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    both = old | {name: merged(old.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in both.items() if value is not None}


def _at_version(obj: Object, version: object) -> Object:
    return {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(version)}}
