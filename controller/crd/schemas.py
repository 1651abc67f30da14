"""The structural OpenAPI schema of a type hint."""

import enum
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import attrs
import orjson

from slicekit.controller.crd.conformance import misfits, without_dropped_nulls
from slicekit.controller.crd.constraints import Column, Rule, Schema, compares_with_old, constrain
from slicekit.controller.crd.conversion import json_name, to_json
from slicekit.controller.crd.docstrings import description, field_docstrings
from slicekit.controller.crd.selector_schema import SELECTOR_SCHEMA
from slicekit.controller.kinds import Object
from slicekit.labels import Selector

_SCALARS: dict[type, Object] = {
    str: {"type": "string"},
    int: {"type": "integer", "format": "int64"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
}
_SUPPORTED = (
    "str, int, float, bool, Literal, an Enum, list[X], set[X], dict[str, X], X | None, "
    "Selector, Any or an attrs class"
)


@attrs.frozen
class Place:
    """Where in a class the walk has got to."""

    name: str
    """For the author, such as `Inventory.probe.port`."""
    json_path: str | None
    """None inside a list or dict, where a field has no single value."""
    columns: list[Object]
    """Collects the printer columns that are met."""
    classes: tuple[type, ...] = ()
    is_in_list: bool = False
    is_status: bool = False
    """A status holds what the controller wrote, so nothing in it is required or has a default."""

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.name}: {problem}")

    def field(self, cls: type, name: str) -> "Place":
        json_path = self.json_path and f"{self.json_path}.{json_name(name)}"
        return attrs.evolve(
            self, name=f"{self.name}.{name}", json_path=json_path, classes=(*self.classes, cls)
        )

    def in_list(self) -> "Place":
        return attrs.evolve(self, json_path=None, is_in_list=True)

    def in_dict(self) -> "Place":
        return attrs.evolve(self, json_path=None)


def schema_of(hint: Any, place: Place) -> Object:
    """Raises ValueError, naming the field, for what a CRD cannot express."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _annotated(schema_of(arguments[0], place), arguments[1:], place)
    if origin in (typing.Union, types.UnionType) and arguments[2:] == ():
        others = [each for each in arguments if each is not types.NoneType]
        if len(others) == 1:
            return schema_of(others[0], place) | {"nullable": True}
    if origin is Literal:
        return _choice(arguments, place)
    if (origin in (list, Sequence) and arguments) or (origin is tuple and arguments[1:] == (...,)):
        return {"type": "array", "items": _element(arguments[0], place.in_list())}
    if origin in (set, frozenset) and arguments:
        return _set(schema_of(arguments[0], place.in_list()), place)
    if origin in (dict, Mapping) and arguments[:1] == (str,):
        return {"type": "object", "additionalProperties": _element(arguments[1], place.in_dict())}
    if hint is Any:
        return {"x-kubernetes-preserve-unknown-fields": True}
    if hint is Selector:
        return SELECTOR_SCHEMA
    if isinstance(hint, type):
        if hint in _SCALARS:
            return _SCALARS[hint]
        if issubclass(hint, enum.Enum):
            return _choice([member.value for member in hint], place)
        if attrs.has(hint):
            return _object(hint, place)
    shown = hint.__name__ if isinstance(hint, type) else hint
    raise place.error(f"a CRD cannot hold {shown}; use {_SUPPORTED}")


def _element(hint: Any, place: Place) -> Object:
    """In a list or dict, Any includes null. As a field, a null stands for the default."""
    schema = schema_of(hint, place)
    return _admitting_null(schema) if "type" in schema else schema | {"nullable": True}


def _admitting_null(schema: Object) -> Object:
    """The server refuses null beside an `enum`, but does not look into `allOf` for a null."""
    if not (schema.get("nullable") and "enum" in schema):
        return schema
    rest = {key: value for key, value in schema.items() if key != "enum"}
    if schema["type"] == "string":  # The server estimates the cost of a Rule from this.
        rest.setdefault("maxLength", max(map(len, schema["enum"])))
    return rest | {"allOf": [{"enum": schema["enum"]}]}


def _annotated(schema: Object, annotations: Iterable[object], place: Place) -> Object:
    for each in annotations:  # Those of other libraries are passed over, as PEP 593 asks.
        if isinstance(each, Column):
            place.columns.append(_column(each, schema, place))
        elif isinstance(each, Rule) and place.is_in_list and compares_with_old(each):
            raise place.error("inside a list there is no oldSelf; put the Rule on the list")
        elif isinstance(each, Schema | Rule):
            try:
                schema = constrain(schema, each)
            except ValueError as error:
                raise place.error(str(error)) from None
        elif isinstance(each, type) and each in (Schema, Rule, Column):
            raise place.error(f"write {each.__name__}(...), with its arguments")
    return schema


def _column(column: Column, schema: Object, place: Place) -> Object:
    if place.json_path is None or not _is_scalar(schema):
        raise place.error("a Column shows one string, number or bool, outside any list or dict")
    shown = {"name": column.name, "type": schema["type"], "jsonPath": place.json_path}
    return shown | {"priority": 1} if column.wide else shown


def _choice(values: Sequence[object], place: Place) -> Object:
    kinds = {type(value) for value in values}
    if kinds == {int}:
        return {"type": "integer", "enum": list(values)}
    if kinds == {str}:
        return {"type": "string", "enum": list(values)}
    raise place.error("the values of a Literal or Enum must be all strings or all integers")


def _set(element: Object, place: Place) -> Object:
    if not _is_scalar(element) or element.get("nullable"):
        raise place.error("a set holds strings, numbers or bools; use a list")
    return {"type": "array", "items": element, "x-kubernetes-list-type": "set"}


def _is_scalar(schema: Object) -> bool:
    return schema.get("type") in ("string", "integer", "number", "boolean")


def _object(cls: type, place: Place) -> Object:
    if cls in place.classes:
        raise place.error(f"{cls.__name__} contains itself, which a CRD cannot express")
    try:
        attrs.resolve_types(cls, include_extras=True)
    except NameError as error:
        raise place.error(f"{error}; define it above {cls.__name__}, in the module") from None
    docstrings = field_docstrings(cls)
    properties, required = {}, []
    for field in (each for each in attrs.fields(cls) if each.init):
        name, inner = json_name(field.name), place.field(cls, field.name)
        if name in properties:
            raise inner.error(f"another field is also called {name} in JSON")
        properties[name] = _field(field, inner) | description(docstrings.get(field.name))
        if field.default is attrs.NOTHING and not place.is_status:
            required.append(name)
    schema = {"type": "object", **description(cls.__doc__), "properties": properties}
    return schema | {"required": required} if required else schema


def _field(field: "attrs.Attribute[Any]", place: Place) -> Object:
    if field.type is None:
        raise place.error("it needs a type hint")
    schema, default = schema_of(field.type, place), field.default
    if place.is_status:
        return _not_nullable(schema)
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        factory: Any = default
        default = attrs.NOTHING if factory.takes_self else factory.factory()
    if default is attrs.NOTHING:
        return _admitting_null(schema)
    stored = without_dropped_nulls(to_json(default), schema)
    if misfit := next(misfits(stored, schema, "the default"), None):
        raise place.error(misfit)
    try:
        orjson.dumps(stored)
    except TypeError as error:
        raise place.error(f"the default is not JSON ({error})") from None
    if default is None:
        # The server then drops a null, so that has() in a rule means "has a value".
        return _not_nullable(schema)
    return _admitting_null(schema) | {"default": stored}


def _not_nullable(schema: Object) -> Object:
    return {key: value for key, value in schema.items() if key != "nullable"}
