"""A small blocking client for setting up a cluster and looking at it."""

from __future__ import annotations

import builtins
import http.client
import json
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object

TIMEOUT = 120


class Refused(SlicekitError):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Admin:
    """Objects are plain dicts. A kind is named as `Pod`, or as `Widget.example.com`.

    Safe to share between threads.
    """

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self._address = urlsplit(url).netloc
        self._ca_file = ca_file
        self._token = token
        self._idle: deque[http.client.HTTPSConnection] = deque()
        self._resources: dict[str, Object] = {}

    def create(self, manifest: Object) -> Object:
        """Creates the object, then gives it the manifest's `status`, as a kubelet would."""
        created = self.request("POST", self._path_of(manifest, named=False), manifest)
        return self._with_status(created, manifest)

    def create_all(self, manifests: Iterable[Object]) -> builtins.list[Object]:
        """`create`, several at a time."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, manifests))

    def apply(self, manifest: Object) -> Object:
        """Server-side apply, with the status as for `create`."""
        path = self._path_of(manifest) + "?fieldManager=admin&force=true"
        applied = self.request("PATCH", path, manifest, "application/apply-patch+yaml")
        return self._with_status(applied, manifest)

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        found: Object = self.request("GET", self._path(kind, namespace, name))
        return found

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """`get`, or None if there is no such object."""
        try:
            return self.get(kind, name, namespace)
        except Refused as error:
            if error.status != 404:
                raise
        return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = ""
    ) -> builtins.list[Object]:
        query = urlencode({"labelSelector": labels})
        found = self.request("GET", f"{self._path(kind, namespace)}?{query}")
        header = {"apiVersion": found["apiVersion"], "kind": kind.partition(".")[0]}
        return [header | each for each in found["items"]]

    def patch(
        self, target: Object, changes: Object | builtins.list[Object], *, subresource: str = ""
    ) -> Object:
        """A merge patch, or a JSON patch if `changes` is a list."""
        flavour = "json" if isinstance(changes, list) else "merge"
        path = f"{self._path_of(target)}/{subresource}".rstrip("/")
        patched: Object = self.request("PATCH", path, changes, f"application/{flavour}-patch+json")
        return patched

    def replace(self, manifest: Object, *, subresource: str = "") -> Object:
        path = f"{self._path_of(manifest)}/{subresource}".rstrip("/")
        replaced: Object = self.request("PUT", path, manifest)
        return replaced

    def delete(
        self, target: Object, *, grace_period: int = 0, propagation: str = "Background"
    ) -> None:
        """With a grace period a Pod stays terminating, as no kubelet ends it."""
        options = {"gracePeriodSeconds": grace_period, "propagationPolicy": propagation}
        self.request("DELETE", self._path_of(target), options)

    def watch(
        self, kind: str, namespace: str | None = None, *, labels: str = "", since: str | None = None
    ) -> Watch:
        """The changes from now on, or after the resource version `since`."""
        path = f"{self._path(kind, namespace)}?{urlencode({'labelSelector': labels})}"
        version = since or self.request("GET", f"{path}&limit=1")["metadata"]["resourceVersion"]
        connection = self._connect(timeout=None)
        path += f"&watch=true&resourceVersion={version}"
        try:
            return Watch(connection, self._send(connection, "GET", path))
        except BaseException:
            connection.close()
            raise

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> Any:
        """Any other call. Returns decoded JSON, or else text."""
        connection = self._take_connection()
        try:
            response = self._send(connection, method, path, body, content_type)
            data = response.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return _decoded(response, data)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _with_status(self, stored: Object, manifest: Object) -> Object:
        status = manifest.get("status")
        if status and stored.get("status") != status:
            stored = self.patch(stored, {"status": status}, subresource="status")
        return self._served(stored)

    def _served(self, written: Object) -> Object:
        """Waits, after the write of a CustomResourceDefinition, until its versions can be used."""
        if written["kind"] != "CustomResourceDefinition":
            return written
        spec = written["spec"]
        versions = [each["name"] for each in spec["versions"] if each["served"]]
        kinds = [f"{spec['names']['kind']}.{spec['group']}/{version}" for version in versions]
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                self._discover()  # What was found before may name a version that has gone.
                for kind in kinds:
                    self.request("GET", f"{self._path(kind, None)}?limit=1")
            except SlicekitError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
            else:
                return written

    def _connect(self, timeout: float | None) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self._ca_file)
        return http.client.HTTPSConnection(self._address, timeout=timeout, context=context)

    def _take_connection(self) -> http.client.HTTPSConnection:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                # An idle connection is readable only if the server has closed it.
                if connection.sock and not _is_readable(connection.sock):
                    return connection
                connection.close()
        return self._connect(TIMEOUT)

    def _send(
        self,
        connection: http.client.HTTPSConnection,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = "application/json",
    ) -> http.client.HTTPResponse:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": content_type,
            "User-Agent": "admin",
        }
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        if response.status >= 400:
            reply = _decoded(response, response.read())
            raise Refused(response.status, reply["message"] if isinstance(reply, dict) else reply)
        return response

    def _path_of(self, manifest: Object, *, named: bool = True) -> str:
        metadata, version = manifest["metadata"], manifest["apiVersion"]
        return self._path(
            f"{manifest['kind']}.{version}",
            metadata.get("namespace", "default"),
            metadata["name"] if named else None,
        )

    def _path(self, kind: str, namespace: str | None, name: str | None = None) -> str:
        if kind not in self._resources:
            self._discover()
        if not (resource := self._resources.get(kind)):
            raise SlicekitError(f"the cluster serves no kind {kind}; is its CRD applied?")
        parts = [resource["name"], name] if name else [resource["name"]]
        if resource["namespaced"] and (namespace or name):
            parts = ["namespaces", namespace or "default", *parts]
        return "/".join([resource["root"], *(quote(part, safe="") for part in parts)])

    def _discover(self) -> None:
        groups = self.request("GET", "/apis")["groups"]
        resources: dict[str, Object] = {}
        for version in ["v1", *(v["groupVersion"] for each in groups for v in each["versions"])]:
            root = "/api/v1" if version == "v1" else f"/apis/{version}"
            with suppress(Refused):  # The group of a CRD that has just been deleted.
                for resource in self.request("GET", root)["resources"]:
                    if "/" not in resource["name"]:
                        kind, group = resource["kind"], version.rpartition("/")[0]
                        for name in (kind, f"{kind}.{group}", f"{kind}.{version}"):
                            resources.setdefault(name, resource | {"root": root})
        self._resources = resources


class Watch:
    """Yields (`ADDED`, `MODIFIED` or `DELETED`, object) until any thread closes it."""

    def __init__(
        self, connection: http.client.HTTPSConnection, response: http.client.HTTPResponse
    ) -> None:
        self._connection = connection
        self._response = response

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[tuple[str, Object]]:
        with suppress(OSError, http.client.HTTPException):
            while (line := self._response.readline()).endswith(b"\n"):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]

    def close(self) -> None:
        if sock := self._connection.sock:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # Wakes a reader; leaves TLS be.
            sock.close()


def _is_readable(sock: socket.socket) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))


def _decoded(response: http.client.HTTPResponse, data: bytes) -> Any:
    is_json = response.headers.get_content_type() == "application/json"
    return json.loads(data) if is_json else data.decode()
