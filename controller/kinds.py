"""Kinds of API objects, and which of their fields a controller uses."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote

import attrs

from slicekit.labels import Selector

Object = dict[str, Any]
"""An API object, as its JSON decodes."""

Path = tuple[str, ...]


def split_path(path: str | Path) -> Path:
    """The keys of a dotted path. A tuple is for keys that hold dots themselves."""
    return tuple(path.split(".")) if isinstance(path, str) else path


def field_at(value: Any, path: str | Path) -> Any:
    """What stands at a dotted path, or None."""
    for name in split_path(path):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _split_paths(paths: Iterable[str | Path] | None) -> tuple[Path, ...] | None:
    if isinstance(paths, str):
        raise TypeError(f"fields takes a list of paths, such as [{paths!r}]")
    return None if paths is None else tuple(map(split_path, paths))


@attrs.frozen(cache_hash=True)
class Kind:
    """A kind of object, such as `Kind("apps/v1", "Deployment")`."""

    api_version: str
    name: str
    plural: str = attrs.field(kw_only=True, eq=False)
    namespaced: bool = attrs.field(kw_only=True, eq=False, default=True)
    fields: tuple[Path, ...] | None = attrs.field(
        kw_only=True, eq=False, default=None, converter=_split_paths
    )
    optional: bool = attrs.field(kw_only=True, eq=False, default=False)
    selector: Selector | None = attrs.field(kw_only=True, eq=False, default=None)
    """Set by `matching`."""
    names: tuple[str, ...] | None = attrs.field(kw_only=True, eq=False, default=None)
    """Set by `by_name`, and empty if that was given no names."""

    @plural.default
    def _regular_plural(self) -> str:
        name = self.name.lower()
        if name.endswith(("s", "x", "ch", "sh")):
            return name + "es"
        if name.endswith("y") and name[-2:-1] not in "aeiou":
            return name[:-1] + "ies"
        return name + "s"

    def only(self, *fields: str | Path) -> Self:
        """The same kind, cut down to `fields`. A change to any other field then costs nothing."""
        return attrs.evolve(self, fields=fields)

    def matching(self, selector: Selector) -> Self:
        """The same kind, narrowed by label. The server sends only the objects that match."""
        if not isinstance(selector, Selector):
            raise TypeError("matching takes a Selector, such as Selector.from_labels({'a': 'b'})")
        earlier = self.selector.requirements if self.selector else ()
        return attrs.evolve(self, selector=Selector(earlier + selector.requirements))

    def by_name(self, *names: str) -> Self:
        """The same kind, of which each object that is read by name is watched alone.

        That needs no right to list the kind. With `names`, the generated RBAC allows only those.
        """
        if not all(isinstance(name, str) and name for name in names):
            raise TypeError("by_name takes the names of objects, such as by_name('credentials')")
        return attrs.evolve(self, names=names)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """The name that kubectl and a CRD use, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def root(self) -> str:
        """The URL path of the group and version."""
        return _root(self.api_version)

    def path(self, namespace: str = "", name: str = "") -> str:
        """The URL path of one object, or with no name of the collection."""
        path = _collection_path(self.api_version, self.plural, namespace if self.namespaced else "")
        return f"{path}/{quote(name, safe='')}" if name else path


class FinalizedKind(Kind):
    """A kind that counts as served while its CRD is being deleted, as that waits for us."""

    __slots__ = ()


def _root(api_version: str) -> str:
    return f"/{'apis' if api_version.rpartition('/')[0] else 'api'}/{quote(api_version)}"


@lru_cache(maxsize=1024)
def _collection_path(api_version: str, plural: str, namespace: str) -> str:
    scope = ("namespaces", namespace) if namespace else ()
    parts = [quote(part, safe="") for part in (*scope, plural) if part]
    return "/".join([_root(api_version), *parts])


def object_key(namespace: str, name: str) -> str:
    """What tells an object from the others of its kind."""
    return f"{namespace}/{name}" if namespace else name


def key_of(obj: Object) -> str:
    metadata = obj["metadata"]
    return object_key(metadata.get("namespace", ""), metadata["name"])


def split_key(key: str) -> tuple[str, str]:
    """The namespace, which may be empty, and the name."""
    namespace, _, name = key.rpartition("/")
    return namespace, name


POD = Kind("v1", "Pod")
SERVICE = Kind("v1", "Service")
NODE = Kind("v1", "Node", namespaced=False)
NAMESPACE = Kind("v1", "Namespace", namespaced=False)
CONFIG_MAP = Kind("v1", "ConfigMap")
SECRET = Kind("v1", "Secret")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", namespaced=False)
