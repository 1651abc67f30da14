"""The schema of a standard label selector, with the checks that built-in kinds make on one."""

import math

from slicekit.controller.kinds import Object
from slicekit.labels.selectors import OPERATORS

_MAX_TERMS = 64
# The server refuses a CRD whose rules could cost too much, as these would for more selectors.
_MAX_CHECKED = 4730
_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = f"^({_PART}([.]{_PART})*/)?{_NAME}$"
_VALUE = {"type": "string", "maxLength": 63, "pattern": f"^({_NAME})?$"}

_EXPRESSION = {
    "type": "object",
    "required": ["key", "operator"],
    "properties": {
        "key": {"type": "string", "maxLength": 317, "pattern": _KEY},
        "operator": {"type": "string", "enum": list(OPERATORS), "maxLength": 12},
        "values": {"type": "array", "maxItems": 256, "items": _VALUE},
    },
    "x-kubernetes-validations": [
        {
            "rule": "(self.operator in ['In', 'NotIn'])"
            " == (has(self.values) && size(self.values) > 0)",
            "message": "In and NotIn need values; Exists and DoesNotExist take none",
        }
    ],
}

SELECTOR_SCHEMA: Object = {
    "type": "object",
    "x-kubernetes-map-type": "atomic",
    "properties": {
        "matchLabels": {
            "type": "object",
            "description": "Labels that must all be present, with these values.",
            "maxProperties": _MAX_TERMS,
            "additionalProperties": _VALUE,
            "x-kubernetes-validations": [
                {
                    "rule": f"self.all(key, key.matches('{_KEY}'))",
                    "message": "every key must be a legal label key",
                }
            ],
        },
        "matchExpressions": {
            "type": "array",
            "description": "Conditions on labels that must all hold.",
            "maxItems": _MAX_TERMS,
            "items": _EXPRESSION,
        },
    },
}


def within_cost(schema: Object) -> Object:
    """`schema`, without the selectors' CEL rules in its lists and dicts if those can be long.

    What those rules would have refused is then found when the object is read.
    """
    return _lightened(schema) if _most_selectors(schema) > _MAX_CHECKED else schema


def _is_selector(schema: Object) -> bool:
    return schema.get("properties") is SELECTOR_SCHEMA["properties"]


def _most_selectors(schema: Object) -> float:
    if _is_selector(schema):
        return 1
    for element, limit in (("items", "maxItems"), ("additionalProperties", "maxProperties")):
        if element in schema and (in_each := _most_selectors(schema[element])):
            return in_each * float(schema.get(limit, math.inf))
    return sum(map(_most_selectors, schema.get("properties", {}).values()))


def _lightened(schema: Object, is_repeated: bool = False) -> Object:
    if _is_selector(schema):
        return (
            schema | {"properties": _without_rules(schema["properties"])} if is_repeated else schema
        )
    for element in schema.keys() & {"items", "additionalProperties"}:
        return schema | {element: _lightened(schema[element], is_repeated=True)}
    fields = {
        name: _lightened(each, is_repeated) for name, each in schema.get("properties", {}).items()
    }
    return schema | {"properties": fields} if fields else schema


def _without_rules(part: Object) -> Object:
    return {
        key: _without_rules(value) if isinstance(value, dict) else value
        for key, value in part.items()
        if key != "x-kubernetes-validations"
    }
