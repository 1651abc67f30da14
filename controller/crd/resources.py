"""Owners that are described by an attrs class, and their CRDs."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeVar, dataclass_transform

import attrs
import orjson

from slicekit.controller.crd.conformance import misfits
from slicekit.controller.crd.constraints import Rule, constrain
from slicekit.controller.crd.conversion import from_json
from slicekit.controller.crd.docstrings import description
from slicekit.controller.crd.schemas import Place, schema_of
from slicekit.controller.kinds import Kind, Object
from slicekit.labels.syntax import is_reserved, subdomain_problem

Class = TypeVar("Class", bound=type)

_DECLARATION = "__slicekit_resource__"
_NAME = re.compile("[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_MAX_MISFITS = 5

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
    },
}
_STATUS = {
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
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
    {"name": "Items", "type": "integer", "jsonPath": ".status.items"},
    {"name": "Slices", "type": "integer", "jsonPath": ".status.slices"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


@attrs.frozen
class _Declaration:
    cls: type
    kind: Kind
    short_names: Sequence[str]
    spec_schema: Object
    columns: list[Object]


@dataclass_transform(kw_only_default=True, field_specifiers=(attrs.field,))
def custom_resource(
    api_version: str,
    *,
    plural: str | None = None,
    short_names: Sequence[str] = (),
    namespaced: bool = True,
    rules: Sequence[Rule] = (),
) -> Callable[[Class], Class]:
    """Makes a class the `spec` of a custom kind of the same name, with `rules` across its fields.

    A plain class becomes a frozen attrs class. Raises ValueError for what a CRD cannot express.
    """
    if not isinstance(api_version, str):
        raise ValueError('give a group and version, as in @custom_resource("example.com/v1")')
    if isinstance(short_names, str):
        raise ValueError(f"short_names takes a list, such as [{short_names!r}]")
    if isinstance(rules, Rule) or not all(isinstance(rule, Rule) for rule in rules):
        raise ValueError("rules takes a list of Rule(expression, message)")

    def declare(cls: Class) -> Class:
        if "__attrs_attrs__" not in vars(cls):
            _check_plain(cls)
            cls = attrs.frozen(cls, kw_only=True)
        kind = Kind(api_version, cls.__name__, namespaced=namespaced)
        kind = attrs.evolve(kind, plural=plural or kind.plural)
        _check_names(kind, short_names)
        place = Place(kind.name, ".spec", columns=[])
        schema = schema_of(cls, place)
        for rule in rules:
            schema = constrain(schema, rule)
        setattr(cls, _DECLARATION, _Declaration(cls, kind, short_names, schema, place.columns))
        return cls

    return declare


def kind_of(owner: Kind | type) -> Kind:
    return owner if isinstance(owner, Kind) else _declaration(owner).kind


def parse_spec(cls: type, obj: Object) -> Any:
    """Raises ValueError, saying which fields do not fit."""
    spec = obj.get("spec", {})
    if found := list(islice(misfits(spec, _declaration(cls).spec_schema, "spec"), _MAX_MISFITS)):
        raise ValueError("; ".join(found))
    return from_json(spec, cls, "spec")


def crd_of(cls: type) -> Object:
    """The CustomResourceDefinition of a `@custom_resource` class."""
    declared = _declaration(cls)
    kind = declared.kind
    names: Object = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    if declared.short_names:
        names["shortNames"] = declared.short_names
    version = {
        "name": _version(kind),
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*declared.columns, *_COLUMNS],
        "schema": {"openAPIV3Schema": _root_schema(cls, declared.spec_schema)},
    }
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version],
        },
    }
    # Schemas share parts, which YAML would print as aliases. This copy shares none.
    return dict(orjson.loads(orjson.dumps(crd)))


def _root_schema(cls: type, spec: Object) -> Object:
    root = {"type": "object", **description(cls.__doc__)}
    if "required" in spec or "x-kubernetes-validations" in spec:
        return root | {"required": ["spec"], "properties": {"spec": spec, "status": _STATUS}}
    return root | {"properties": {"spec": spec | {"default": {}}, "status": _STATUS}}


def _declaration(cls: type) -> _Declaration:
    declared = getattr(cls, _DECLARATION, None)
    if not isinstance(declared, _Declaration):
        raise ValueError(f"the owner {cls!r} is neither a Kind nor a @custom_resource class")
    if declared.cls is not cls:
        raise ValueError(f"{cls.__name__} needs @custom_resource as its topmost decorator")
    return declared


def _version(kind: Kind) -> str:
    return kind.api_version.rpartition("/")[2]


def _check_plain(cls: type) -> None:
    if dataclasses.is_dataclass(cls):
        raise ValueError(f"{cls.__name__} needs no @dataclass; remove it")
    for name, value in vars(cls).items():
        is_hinted = name in inspect.get_annotations(cls)
        if name[0].islower() and not (is_hinted or hasattr(value, "__get__")):
            raise ValueError(f"{cls.__name__}.{name} needs a type hint to be a field")


def _check_names(kind: Kind, short_names: Sequence[str]) -> None:
    if "." not in kind.group or subdomain_problem(kind.group) or is_reserved(kind.group):
        raise ValueError(
            f"{kind.api_version!r} is not a domain of your own and a version, like example.com/v1"
        )
    for name in (_version(kind), kind.name.lower(), kind.plural, *short_names):
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"{kind.name}: {name!r} is not a lower-case letter, then letters, digits and '-'"
            )
