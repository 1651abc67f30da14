"""Checking a stored value against a generated schema.

The server checks an object when it is written, and against the CRD of that day. One that is older
than its class can hold anything.
"""

import ipaddress
import math
import reprlib
from collections.abc import Iterator
from typing import Any

from slicekit.controller.crd.patterns import matches
from slicekit.controller.kinds import Object

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "string": ("a string", (str,)),
    "integer": ("an integer", (int,)),
    "number": ("a number", (int, float)),
    "boolean": ("true or false", (bool,)),
    "array": ("a list", (list,)),
    "object": ("a mapping", (dict,)),
}
_SIZES = {
    "string": ("Length", "characters"),
    "array": ("Items", "items"),
    "object": ("Properties", "entries"),
}


def misfits(value: Any, schema: Object, path: str) -> Iterator[str]:
    """A sentence for each part of `value` that does not fit. CEL rules are left to the server."""
    if "type" not in schema or (value is None and schema.get("nullable")):
        return
    if problem := _problem(value, schema):
        yield f"{path} {problem}"
    elif "items" in schema:
        for index, each in enumerate(value):
            yield from misfits(each, schema["items"], f"{path}[{index}]")
    elif "additionalProperties" in schema:
        for key, each in value.items():
            yield from misfits(each, schema["additionalProperties"], f"{path}[{reprlib.repr(key)}]")
    else:
        for name, field in schema.get("properties", {}).items():
            if name in value:
                yield from misfits(value[name], field, f"{path}.{name}")
            elif name in schema.get("required", ()):
                yield f"{path}.{name} is required"


def without_dropped_nulls(value: Any, schema: Object) -> Any:
    """`value` as the server stores it, which leaves out a null field unless that is nullable."""
    if isinstance(value, list) and "items" in schema:
        return [without_dropped_nulls(each, schema["items"]) for each in value]
    if isinstance(value, dict) and "additionalProperties" in schema:
        inner = schema["additionalProperties"]
        return {key: without_dropped_nulls(each, inner) for key, each in value.items()}
    if isinstance(value, dict) and (fields := schema.get("properties")):
        return {
            name: without_dropped_nulls(each, fields.get(name, {}))
            for name, each in value.items()
            if each is not None or fields.get(name, {}).get("nullable")
        }
    return value


def with_defaults(value: Any, schema: Object, path: str) -> Any:
    """`value` with the schema's defaults. Raises ValueError for a field that it does not know."""
    if isinstance(value, list) and "items" in schema:
        return [with_defaults(each, schema["items"], f"{path}[]") for each in value]
    if not (isinstance(value, dict) and (fields := schema.get("properties"))):
        return value
    if unknown := value.keys() - fields.keys():
        raise ValueError(f"{path} has no field {min(unknown)!r}")
    defaults = {name: each["default"] for name, each in fields.items() if "default" in each}
    given = defaults | without_dropped_nulls(value, schema)
    return {
        name: with_defaults(each, fields[name], f"{path}.{name}") for name, each in given.items()
    }


def _problem(value: Any, schema: Object) -> str | None:
    noun, types = _TYPES[schema["type"]]
    if type(value) not in types:
        return f"must be {noun}, not {reprlib.repr(value)}"
    if schema["type"] in _SIZES:
        keyword, unit = _SIZES[schema["type"]]
        if len(value) < (least := schema.get(f"min{keyword}", 0)):
            return f"has {len(value)} {unit}, under the minimum of {least}"
        if len(value) > (most := schema.get(f"max{keyword}", len(value))):
            return f"has {len(value)} {unit}, over the limit of {most}"
    if demand := _unmet_demand(value, schema):
        return f"must {demand}, not {reprlib.repr(value)}"
    return None


def _unmet_demand(value: Any, schema: Object) -> str | None:
    choices = schema.get("allOf", [schema])[0].get("enum")
    if choices and value not in choices:
        return f"be one of {', '.join(map(str, choices))}"
    if schema.get("format") == "int64" and not -(2**63) <= value < 2**63:
        return "fit in 64 bits"
    if isinstance(value, float) and not math.isfinite(value):
        return "be finite"
    if "minimum" in schema and value < schema["minimum"]:
        return f"be at least {schema['minimum']}"
    if "maximum" in schema and value > schema["maximum"]:
        return f"be at most {schema['maximum']}"
    formats = [each["format"] for each in schema.get("anyOf", [schema]) if "format" in each]
    if formats and isinstance(value, str) and _ip_format(value) not in formats:
        return f"be an {' or '.join(formats)} address"
    if "pattern" in schema and not matches(schema["pattern"], value):
        return f"match {schema['pattern']}"
    return None


def _ip_format(text: str) -> str | None:
    try:
        return None if "%" in text else f"ipv{ipaddress.ip_address(text).version}"
    except ValueError:
        return None
