"""Asking a local API server what it makes of some objects."""

import asyncio
import json
from collections.abc import Sequence

import orjson

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import CRD, NAMESPACE, Kind, Object
from slicekit.controller.kube.client import JSON, MERGE_PATCH, Client, Target, connect
from slicekit.controller.kube.discovery import Discovery
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.localcluster.plane import ControlPlane
from slicekit.controller.validation.remarks import (
    Remark,
    of_refusal,
    of_unknown_fields,
    of_warnings,
)
from slicekit.labels.lint.findings import quoted

# As in a real cluster, except that nothing is refused for want of what that cluster would hold.
_FLAGS = ("--allow-privileged=true", "--disable-admission-plugins=Priority,RuntimeClass")
_LENIENT = {"fieldValidation": "Ignore"}
_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}
_AT_ONCE = 16
_TIMEOUT = 120


def ask(
    version: str | None, objects: Sequence[Object], flags: Sequence[str] = ()
) -> tuple[str, list[list[Remark]]]:
    """The exact version of the server that was started, and its remarks on each object."""

    async def run(kubeconfig: str) -> list[list[Remark]]:
        async with connect(Target(kubeconfig)) as client:
            return await _Server(client).judge(objects)

    with ControlPlane(version, [*_FLAGS, *flags]) as plane:
        exact = ".".join(map(str, plane.version))
        if version and not f"{exact}.".startswith(f"{version}."):
            raise SlicekitError(
                f"SLICEKIT_BINARIES holds Kubernetes {exact}, not {version}; unset it to have "
                f"{version} fetched"
            )
        return exact, asyncio.run(run(str(plane.kubeconfig)))


def is_kind(obj: Object, kind: Kind) -> bool:
    return (obj["apiVersion"], obj["kind"]) == (kind.api_version, kind.name)


class _Server:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._kinds: dict[tuple[str, str], Kind] = {}
        self._refused_groups: set[str] = set()
        self._refused_namespaces: dict[str, list[Remark]] = {}

    async def judge(self, objects: Sequence[Object]) -> list[list[Remark]]:
        # Of several CRDs with one name, the first is installed. The others get a dry run.
        crds = {_metadata(each, "name"): each for each in reversed(objects) if is_kind(each, CRD)}
        outcomes = await asyncio.gather(*map(self._install, reversed(crds.values())))
        installed = dict(zip(map(id, reversed(crds.values())), outcomes, strict=True))
        await self._discover()
        await self._make_namespaces(objects)

        async def remarks(obj: Object) -> list[Remark]:
            return installed[id(obj)] if id(obj) in installed else await self._judge_one(obj)

        return await asyncio.gather(*map(remarks, objects))

    async def _judge_one(self, obj: Object) -> list[Remark]:
        kind = self._kinds.get((obj["apiVersion"], obj["kind"]))
        if not kind:
            return [self._not_served(obj["apiVersion"], obj["kind"])]
        namespace = _namespace_of(obj)
        if kind.namespaced and namespace in self._refused_namespaces:
            return self._refused_namespaces[namespace]
        return await self._dry_run(kind.path(namespace), obj)

    async def _dry_run(
        self, path: str, obj: Object, params: dict[str, str] = _DRY_RUN
    ) -> list[Remark]:
        warnings: list[str] = []
        refusal = await self._write("POST", path, obj, params, warnings)
        if refusal and params is _DRY_RUN and (unknown := of_unknown_fields(refusal)):
            # The server stops at unknown fields, so it is asked again for the rest.
            return unknown + await self._dry_run(path, obj, _DRY_RUN | _LENIENT)
        return of_warnings(warnings) + (of_refusal(refusal) if refusal else [])

    async def _install(self, crd: Object) -> list[Remark]:
        remarks = await self._dry_run(CRD.path(), crd)
        if not isinstance(crd.get("spec"), dict):
            return remarks
        # A conversion webhook would have the server call whatever address the manifest names.
        harmless = crd | {"spec": crd["spec"] | {"conversion": {"strategy": "None"}}}
        if await self._write("POST", CRD.path(), harmless, _LENIENT):
            self._refused_groups.add(str(crd["spec"].get("group")))
            return remarks
        try:
            async with asyncio.timeout(_TIMEOUT):
                while (late := await self._outcome(_metadata(crd, "name"))) is None:
                    await asyncio.sleep(0.1)
        except TimeoutError:
            name = _metadata(crd, "name")
            raise SlicekitError(
                f"the local API server did not serve {name} in {_TIMEOUT} s"
            ) from None
        return remarks + late

    async def _outcome(self, name: str) -> list[Remark] | None:
        """Nothing once the CRD is served, a remark if it never will be, and None until then."""
        async with self._turns:
            stored = orjson.loads(
                await self._client.request("GET", CRD.path(name=name), warnings=[])
            )
            for condition in stored.get("status", {}).get("conditions") or ():
                if (condition["type"], condition["status"]) == ("NamesAccepted", "False"):
                    return [Remark("error", f"spec.names: {condition['message']}", "spec.names")]
            spec, discovery = stored["spec"], Discovery(self._client)
            for version in (each["name"] for each in spec["versions"] if each["served"]):
                if not await self._learn(
                    discovery, f"{spec['group']}/{version}", spec["names"]["kind"]
                ):
                    return None
        return []

    async def _make_namespaces(self, objects: Sequence[Object]) -> None:
        """With the labels that the input gives them, since those set Pod security levels."""
        labels = {
            _metadata(each, "name"): each["metadata"].get("labels")
            for each in objects
            if is_kind(each, NAMESPACE) and _metadata(each, "name")
        }
        for name in dict.fromkeys(map(_namespace_of, objects)):
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            refusal = await self._write("POST", NAMESPACE.path(), namespace)
            if errors := of_refusal(refusal) if refusal else []:
                message = errors[0].message.replace("metadata.name", "metadata.namespace", 1)
                self._refused_namespaces[name] = [Remark("error", message, "metadata.namespace")]
            elif labels.get(name):
                # If these are refused, the Namespace's own dry run says so.
                patch = {"metadata": {"labels": labels[name]}}
                await self._write("PATCH", NAMESPACE.path(name=name), patch)

    async def _discover(self) -> None:
        discovery = Discovery(self._client)
        for group in await discovery.groups():
            for api_version in await discovery.api_versions(group):
                await self._learn(discovery, api_version)

    async def _learn(self, discovery: Discovery, api_version: str, name: str = "") -> bool:
        """Notes the kinds of a version, and says whether `name` is one of them."""
        for kind, _ in await discovery.resources(api_version):
            self._kinds[api_version, kind.name] = kind
        return (api_version, name) in self._kinds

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
            is_optional = "alpha" in api_version or "beta" in api_version
            hint = ", unless --runtime-config turns its API on" if is_optional else ""
            return Remark("error", f"{problem}; this server has no such kind{hint}", "kind")
        return Remark("error", f"{problem}; add a CRD for it to the input", "kind", lacks_crd=True)

    async def _write(
        self,
        method: str,
        path: str,
        body: Object,
        params: dict[str, str] | None = None,
        warnings: list[str] | None = None,
    ) -> ApiError | None:
        """The server's refusal, if it refuses. Raises ApiError if it gives no answer."""
        async with self._turns:
            # orjson would refuse the stray bytes and the huge integers that kubectl sends on.
            text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
            try:
                await self._client.request(
                    method,
                    path,
                    text.encode(errors="replace"),
                    params=params,
                    content_type=MERGE_PATCH if method == "PATCH" else JSON,
                    timeout=_TIMEOUT,
                    warnings=[] if warnings is None else warnings,
                )
            except ApiError as error:
                if not error.status:
                    raise
                return error
        return None


def _metadata(obj: Object, field: str) -> str:
    """Empty unless it is a string: the server is the one to say what is wrong with it."""
    metadata = obj.get("metadata")
    value = metadata.get(field) if isinstance(metadata, dict) else None
    return value if isinstance(value, str) else ""


def _namespace_of(obj: Object) -> str:
    return _metadata(obj, "namespace") or "default"
