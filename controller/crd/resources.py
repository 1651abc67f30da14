"""Owners that are described by an attrs class, and their CRDs."""

import dataclasses
import inspect
import re
import reprlib
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeVar, dataclass_transform

import attrs
import orjson

from slicekit.controller.crd.conformance import misfits, without_dropped_nulls
from slicekit.controller.crd.constraints import Rule, constrain
from slicekit.controller.crd.conversion import from_json, to_json
from slicekit.controller.crd.docstrings import description
from slicekit.controller.crd.schemas import Place, schema_of
from slicekit.controller.crd.selector_schema import within_cost
from slicekit.controller.crd.status import STANDARD_COLUMNS, merge_patch, own_fields, status_schema
from slicekit.controller.kinds import Kind, Object
from slicekit.labels.syntax import is_reserved, subdomain_problem

Class = TypeVar("Class", bound=type)

_DECLARATION = "__slicekit_resource__"
_NAME = re.compile("[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_MAX_MISFITS = 5


@attrs.frozen(kw_only=True)
class _Declaration:
    cls: type
    kind: Kind
    short_names: Sequence[str]
    categories: Sequence[str]
    older_versions: Sequence[str]
    spec_schema: Object
    status_class: type | None
    status_fields: Object
    """The schema of each field of `status_class`, by its JSON name."""
    waiting_message: str | None
    columns: list[Object]


@dataclass_transform(kw_only_default=True, field_specifiers=(attrs.field,))
def custom_resource(
    api_version: str,
    *,
    plural: str | None = None,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    namespaced: bool = True,
    rules: Sequence[Rule] = (),
    status: type | None = None,
    waiting_message: str | None = None,
    older_versions: Sequence[str] = (),
) -> Callable[[Class], Class]:
    """Makes a class the `spec` of a custom kind of the same name, with `rules` across its fields.

    A plain class becomes a frozen attrs class. Raises ValueError for what a CRD cannot express.

    `status` is an attrs class whose fields join the standard ones in the kind's status. With a
    `waiting_message`, an object has Ready=Unknown and that message until a controller serves it.
    `older_versions` stay served, with the same fields and a warning.
    """
    if not isinstance(api_version, str):
        raise ValueError('give a group and version, as in @custom_resource("example.com/v1")')
    lists = {"short_names": short_names, "categories": categories, "older_versions": older_versions}
    for argument, names in lists.items():
        if isinstance(names, str):
            raise ValueError(f"{argument} takes a list, such as [{names!r}]")
    if isinstance(rules, Rule) or not all(isinstance(rule, Rule) for rule in rules):
        raise ValueError("rules takes a list of Rule(expression, message)")
    if not isinstance(waiting_message, str | None):
        raise ValueError("waiting_message takes the text to show")

    def declare(cls: Class) -> Class:
        if "__attrs_attrs__" not in vars(cls):
            _check_plain(cls)
            cls = attrs.frozen(cls, kw_only=True)
        kind = Kind(api_version, cls.__name__, namespaced=namespaced)
        kind = attrs.evolve(kind, plural=plural or kind.plural)
        _check_names(kind, [*short_names, *categories])
        _check_older_versions(kind, older_versions)
        place = Place(kind.name, ".spec", columns=[])
        schema = within_cost(schema_of(cls, place))
        for rule in rules:
            schema = constrain(schema, rule)
        in_status = Place(f"{kind.name}.status", ".status", place.columns, is_status=True)
        declared = _Declaration(
            cls=cls,
            kind=kind,
            short_names=short_names,
            categories=categories,
            older_versions=older_versions,
            spec_schema=schema,
            status_class=status,
            status_fields=own_fields(status, in_status),
            waiting_message=waiting_message,
            columns=place.columns,
        )
        setattr(cls, _DECLARATION, declared)
        return cls

    return declare


def kind_of(owner: Kind | type) -> Kind:
    return owner if isinstance(owner, Kind) else _declaration(owner).kind


def parse_spec(cls: type, obj: Object) -> Any:
    """Raises ValueError, saying which fields do not fit."""
    spec = obj.get("spec", {})
    _check_fit(spec, _declaration(cls).spec_schema, "spec")
    return from_json(spec, cls, "spec")


def spec_json(instance: object) -> Object:
    """The `spec` that an instance of a `@custom_resource` class stands for."""
    spec: Object = without_dropped_nulls(
        to_json(instance), _declaration(type(instance)).spec_schema
    )
    return spec


def status_json(owner: Kind | type, instance: object) -> Object:
    """Every field of the owner's status class under its JSON name, with None for an unset one.

    Raises TypeError for an instance of another class. Raises ValueError for a value that does not
    fit its field, because the server would refuse the whole status for it.
    """
    declared = None if isinstance(owner, Kind) else _declaration(owner)
    name = kind_of(owner).name
    if declared is None or declared.status_class is None:
        raise TypeError(f"{name} has no status class; declare one with custom_resource(status=...)")
    if not isinstance(instance, declared.status_class):
        raise TypeError(
            f"the status of {name} is an instance of {declared.status_class.__name__}, "
            f"not {reprlib.repr(instance)}"
        )
    schema = {"type": "object", "properties": declared.status_fields}
    values = without_dropped_nulls(to_json(instance), schema)
    _check_fit(values, schema, "status")
    # The copy is what the server will hold, whatever later happens to the instance's lists.
    copy = orjson.loads(orjson.dumps(values))
    return {key: copy.get(key) for key in declared.status_fields}


def unset_status(owner: Kind | type) -> Object:
    """What `status_json` gives when no field is set."""
    return {} if isinstance(owner, Kind) else dict.fromkeys(_declaration(owner).status_fields)


def status_patch(fields: Object, stored: Object) -> Object:
    """The merge patch that gives the `stored` status these `fields`. Empty if it has them.

    `fields` alone would leave behind the keys that a dict or a nested class no longer has.
    """
    return merge_patch({key: stored.get(key) for key in fields}, fields)


def crd_of(cls: type) -> Object:
    """The CustomResourceDefinition of a `@custom_resource` class."""
    declared = _declaration(cls)
    kind = declared.kind
    names: Object = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    if declared.short_names:
        names["shortNames"] = declared.short_names
    if declared.categories:
        names["categories"] = declared.categories
    version = {
        "name": _version(kind),
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*declared.columns, *STANDARD_COLUMNS],
        "schema": {"openAPIV3Schema": _root_schema(declared)},
    }
    # With no conversion, versions share the stored object. A schema with fewer fields would make
    # each write through its version erase the others.
    older = [
        version | {"name": name, "storage": False, "deprecated": True}
        for name in declared.older_versions
    ]
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version, *older],
        },
    }
    # Schemas share parts, which YAML would print as aliases. This copy shares none.
    return dict(orjson.loads(orjson.dumps(crd)))


def _check_fit(value: object, schema: Object, path: str) -> None:
    if found := list(islice(misfits(value, schema, path), _MAX_MISFITS)):
        raise ValueError("; ".join(found))


def _root_schema(declared: _Declaration) -> Object:
    root = {"type": "object", **description(declared.cls.__doc__)}
    spec = declared.spec_schema
    status = status_schema(declared.status_fields, declared.waiting_message)
    if "required" in spec or "x-kubernetes-validations" in spec:
        return root | {"required": ["spec"], "properties": {"spec": spec, "status": status}}
    return root | {"properties": {"spec": spec | {"default": {}}, "status": status}}


def _declaration(cls: type) -> _Declaration:
    declared = getattr(cls, _DECLARATION, None)
    if not isinstance(declared, _Declaration):
        raise ValueError(f"{cls!r} is neither a Kind nor a @custom_resource class")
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


def _check_names(kind: Kind, aliases: Sequence[str]) -> None:
    if "." not in kind.group or subdomain_problem(kind.group) or is_reserved(kind.group):
        raise ValueError(
            f"{kind.api_version!r} is not a domain of your own and a version, like example.com/v1"
        )
    for name in (_version(kind), kind.name.lower(), kind.plural, *aliases):
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"{kind.name}: {name!r} is not a lower-case letter, then letters, digits and '-'"
            )
    if len(f"{kind.name}List") > 63 or subdomain_problem(kind.resource):
        raise ValueError(f"{kind.name}: a kind has up to 59 characters, and PLURAL.GROUP up to 253")


def _check_older_versions(kind: Kind, older_versions: Sequence[str]) -> None:
    for name in older_versions:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{kind.name}: the older version {name!r} is not one like 'v1alpha1'")
        if [_version(kind), *older_versions].count(name) > 1:
            raise ValueError(f"{kind.name}: the version {name} is given twice")
