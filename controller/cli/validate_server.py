"""Asking a local API server what it makes of some objects."""

import asyncio
import io
import json
import re
import ssl
from collections.abc import Sequence
from urllib.parse import quote

import aiohttp
import attrs

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import CRD, NAMESPACE, Kind, Object
from slicekit.controller.localcluster.plane import ControlPlane
from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.rules import Severity

# As in a real cluster, except that nothing is refused for want of what that cluster would hold.
_FLAGS = ("--allow-privileged=true", "--disable-admission-plugins=Priority,RuntimeClass")
_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}
_AT_ONCE = 16
_TIMEOUT = 120

_STRICT_FIELD = re.compile(r'(?:unknown|duplicate) field "((?:[^"\\]|\\.)*)"')
_WARNING = re.compile(r'299 \S+ "(.*)"')
_OUTSIDE_RANGE = re.compile(
    r"provided (IP \(.*\) is not in the valid range|network does not match)"
)


@attrs.frozen
class Remark:
    """The server's words about one field, or about the object if `field` is empty."""

    severity: Severity
    message: str
    field: str = ""


def ask(
    version: str | None, objects: Sequence[Object], *, needs_crds: bool
) -> tuple[str, list[list[Remark]]]:
    """The exact version of the server that was started, and its remarks on each object."""
    with ControlPlane(version, _FLAGS) as plane:
        exact = ".".join(map(str, plane.version))
        if version and not f"{exact}.".startswith(f"{version}."):
            raise SlicekitError(
                f"SLICEKIT_BINARIES holds Kubernetes {exact}, not {version}; unset it to have "
                f"{version} fetched"
            )
        try:
            return exact, asyncio.run(_ask(plane, objects, needs_crds))
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "timed out"
            raise SlicekitError(f"the local API server {exact} gave no answer: {cause}") from error


async def _ask(
    plane: ControlPlane, objects: Sequence[Object], needs_crds: bool
) -> list[list[Remark]]:
    tls = ssl.create_default_context(cafile=plane.ca_file)
    async with aiohttp.ClientSession(
        plane.url,
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {plane.token}", "User-Agent": "slicekit"},
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT),
        max_field_size=2**16,  # Warnings come as headers, long and many.
        max_headers=2**12,
    ) as session:
        return await _Server(session, needs_crds).judge(objects)


@attrs.frozen
class _Reply:
    status: int
    body: Object
    warnings: list[str]

    def remarks(self) -> list[Remark]:
        found = [Remark("warning", text, text.partition(": ")[0]) for text in self.warnings]
        # The server validates before it stores, so an object that exists already has passed.
        if self.status < 300 or self.body.get("reason") == "AlreadyExists":
            return found
        message = self.body.get("message", f"HTTP {self.status}")
        if self.is_about_unknown_fields:
            return [Remark("error", each[0], each[1]) for each in _STRICT_FIELD.finditer(message)]
        causes = (self.body.get("details") or {}).get("causes") or ()
        return found + ([_of_cause(each) for each in causes] or [Remark("error", message)])

    @property
    def is_about_unknown_fields(self) -> bool:
        message = self.body.get("message", "") if self.status == 400 else ""
        return "strict decoding error" in message and bool(_STRICT_FIELD.search(message))


def _of_cause(cause: Object) -> Remark:
    field, words = cause.get("field", "").removeprefix("<nil>"), cause.get("message", "")
    message = f"{field}: {words}" if field else words
    if _OUTSIDE_RANGE.search(words):
        return Remark("warning", f"{message} (your cluster's range may differ)", field)
    return Remark("error", message, field)


class _Server:
    def __init__(self, session: aiohttp.ClientSession, needs_crds: bool) -> None:
        self._session = session
        self._needs_crds = needs_crds
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._kinds: dict[tuple[str, str], Kind] = {}
        self._refused_groups: set[str] = set()
        self._refused_namespaces: dict[str, list[Remark]] = {}

    async def judge(self, objects: Sequence[Object]) -> list[list[Remark]]:
        crds = [each for each in objects if _is(each, CRD)]
        installed = dict(
            zip(map(id, crds), await asyncio.gather(*map(self._install, crds)), strict=True)
        )
        await self._discover()
        await self._make_namespaces(objects)

        async def remarks(obj: Object) -> list[Remark]:
            return installed[id(obj)] if id(obj) in installed else await self._dry_run(obj)

        return await asyncio.gather(*map(remarks, objects))

    async def _dry_run(self, obj: Object) -> list[Remark]:
        kind = self._kinds.get((obj["apiVersion"], obj["kind"]))
        if not kind:
            return [self._not_served(obj["apiVersion"], obj["kind"])]
        namespace = _namespace_of(obj)
        if kind.namespaced and namespace in self._refused_namespaces:
            return self._refused_namespaces[namespace]
        return await self._remarks(kind.path(namespace), obj)

    async def _remarks(self, path: str, obj: Object) -> list[Remark]:
        reply = await self._request("POST", path, obj, _DRY_RUN)
        if not reply.is_about_unknown_fields:
            return reply.remarks()
        # The server stops at unknown fields, so it is asked again for the rest.
        lenient = await self._request("POST", path, obj, _DRY_RUN | {"fieldValidation": "Ignore"})
        return reply.remarks() + lenient.remarks()

    async def _install(self, crd: Object) -> list[Remark]:
        remarks = await self._remarks(CRD.path(), crd)
        if not isinstance(crd.get("spec"), dict):
            return remarks
        # A conversion webhook would have the server call whatever address the manifest names.
        harmless = crd | {"spec": crd["spec"] | {"conversion": {"strategy": "None"}}}
        created = await self._request("POST", CRD.path(), harmless, {"fieldValidation": "Ignore"})
        if created.status < 300:
            async with asyncio.timeout(_TIMEOUT):
                while (late := await self._outcome(created.body)) is None:
                    await asyncio.sleep(0.1)
            remarks += late
        elif created.body.get("reason") != "AlreadyExists":
            self._refused_groups.add(str(crd["spec"].get("group")))
        return remarks

    async def _outcome(self, crd: Object) -> list[Remark] | None:
        """Nothing once the CRD is served, a remark if it never will be, and None until then."""
        stored = await self._request("GET", CRD.path(name=crd["metadata"]["name"]))
        for condition in stored.body.get("status", {}).get("conditions") or ():
            if (condition["type"], condition["status"]) == ("NamesAccepted", "False"):
                return [Remark("error", f"spec.names: {condition['message']}", "spec.names")]
        spec = crd["spec"]
        for version in (each["name"] for each in spec["versions"] if each["served"]):
            api_version = f"{spec['group']}/{version}"
            await self._discover_version(api_version)
            if (api_version, spec["names"]["kind"]) not in self._kinds:
                return None
        return []

    async def _make_namespaces(self, objects: Sequence[Object]) -> None:
        """With the labels that the input gives them, since those set Pod security levels."""
        labels = {
            _metadata(each, "name"): each["metadata"].get("labels")
            for each in objects
            if _is(each, NAMESPACE) and _metadata(each, "name")
        }
        for name in dict.fromkeys(map(_namespace_of, objects)):
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            reply = await self._request("POST", NAMESPACE.path(), namespace)
            if errors := [each for each in reply.remarks() if each.severity == "error"]:
                message = errors[0].message.replace("metadata.name", "metadata.namespace", 1)
                self._refused_namespaces[name] = [Remark("error", message, "metadata.namespace")]
            elif labels.get(name):
                # If these are refused, the Namespace's own dry run says so.
                patch = {"metadata": {"labels": labels[name]}}
                await self._request("PATCH", NAMESPACE.path(name=name), patch)

    async def _discover(self) -> None:
        groups = (await self._request("GET", "/apis")).body["groups"]
        versions = [each["groupVersion"] for group in groups for each in group["versions"]]
        await asyncio.gather(*map(self._discover_version, ["v1", *versions]))

    async def _discover_version(self, api_version: str) -> None:
        root = "/api/v1" if api_version == "v1" else f"/apis/{quote(api_version)}"
        for each in (await self._request("GET", root)).body.get("resources") or ():
            if "/" not in each["name"]:
                kind = Kind(
                    api_version, each["kind"], plural=each["name"], namespaced=each["namespaced"]
                )
                self._kinds[api_version, kind.name] = kind

    def _not_served(self, api_version: str, name: str) -> Remark:
        problem = f"no matches for kind {quoted(name)} in version {quoted(api_version)}"
        group = api_version.rpartition("/")[0]
        is_served = any(each.group == group for each in self._kinds.values())
        others = [
            each.api_version
            for each in self._kinds.values()
            if each.name == name and (each.group == group or "." not in group)
        ]
        if others:
            return Remark("error", f"{problem}; this server has {', '.join(others)}", "apiVersion")
        if group in self._refused_groups:
            return Remark("error", f"{problem}; a CRD of this group was refused", "kind")
        if "." not in group or (is_served and group.endswith(".k8s.io")):
            return Remark("error", f"{problem}; this server has no such kind", "kind")
        message = f"{problem}; add a CRD for it to the input"
        return Remark("error" if self._needs_crds else "warning", message, "kind")

    async def _request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        params: dict[str, str] | None = None,
    ) -> _Reply:
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with (
            self._turns,
            self._session.request(
                method,
                path,
                params=params,
                data=None if body is None else _encoded(body),
                headers={"Content-Type": media_type},
            ) as reply,
        ):
            text = await reply.text(errors="replace")
            is_json = reply.content_type == "application/json"
            headers = map(_WARNING.fullmatch, reply.headers.getall("Warning", ()))
            warnings = [re.sub(r"\\(.)", r"\1", each[1]) for each in headers if each]
            return _Reply(
                reply.status, json.loads(text) if is_json else {"message": text}, warnings
            )


def _encoded(body: Object) -> aiohttp.BytesIOPayload:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return aiohttp.BytesIOPayload(io.BytesIO(text.encode(errors="replace")))


def _is(obj: Object, kind: Kind) -> bool:
    return (obj["apiVersion"], obj["kind"]) == (kind.api_version, kind.name)


def _metadata(obj: Object, field: str) -> str:
    """Empty unless it is a string: the server is the one to say what is wrong with it."""
    metadata = obj.get("metadata")
    value = metadata.get(field) if isinstance(metadata, dict) else None
    return value if isinstance(value, str) else ""


def _namespace_of(obj: Object) -> str:
    return _metadata(obj, "namespace") or "default"
