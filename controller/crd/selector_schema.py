"""The schema of a standard label selector, with the checks that built-in kinds make on one."""

from slicekit.controller.kinds import Object
from slicekit.labels.selectors import OPERATORS

_MAX_TERMS = 64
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
