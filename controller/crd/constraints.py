"""What `typing.Annotated` can say about a field of a custom resource."""

import re
from typing import Any, Literal

import attrs

from slicekit.controller.kinds import Object

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
# The server's own ipv4 allows leading zeros, which some programs read as octal.
_IPV4 = {"format": "ipv4", "pattern": rf"^{_OCTET}(\.{_OCTET}){{3}}$"}

FORMATS: dict[str, Object] = {
    "ip": {"anyOf": [_IPV4, {"format": "ipv6"}], "maxLength": 45},
    "ipv4": {**_IPV4, "maxLength": 15},
    "ipv6": {"format": "ipv6", "maxLength": 45},
    "dns-name": {"pattern": rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$", "maxLength": 253},
    "dns-label": {"pattern": f"^{_DNS_LABEL}$", "maxLength": 63},
}

_NUMBER = {"minimum": "minimum", "maximum": "maximum"}
_KEYWORDS = {
    "integer": _NUMBER,
    "number": _NUMBER,
    "string": {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"},
    "array": {"min_length": "minItems", "max_length": "maxItems"},
    "object": {"min_length": "minProperties", "max_length": "maxProperties"},
}


@attrs.frozen(kw_only=True)
class Schema:
    """Limits on a value, as in `Annotated[int, Schema(minimum=1)]`. Bounds are inclusive."""

    minimum: float | None = None
    maximum: float | None = None
    min_length: int | None = None
    """Of a string, list, set or dict."""
    max_length: int | None = None
    pattern: str | None = None
    """A regular expression, in the syntax that Go and Python share. Anchor it with ^ and $."""
    format: Literal["ip", "ipv4", "ipv6", "dns-name", "dns-label"] | None = None

    def __attrs_post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"the format {self.format!r} is none of {', '.join(FORMATS)}")
        if self.format and self.pattern:
            raise ValueError("give a format or a pattern, not both; a Rule can add to either")
        for low, high in ((self.minimum, self.maximum), (self.min_length, self.max_length)):
            if low is not None and high is not None and low > high:
                raise ValueError(f"no value is at least {low} and at most {high}")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"the pattern {self.pattern!r} is not valid: {error}") from error


@attrs.frozen
class Rule:
    """A CEL expression that the API server checks. `self` is the value, with camelCase fields."""

    expression: str
    message: str
    """What `kubectl apply` says when the expression is false."""


@attrs.frozen
class Column:
    """Shows a field in `kubectl get`, or with `wide` only in `kubectl get -o wide`."""

    name: str
    wide: bool = attrs.field(default=False, kw_only=True)


def constrain(schema: Object, constraint: Schema | Rule) -> Object:
    """`schema` with one more constraint. Raises ValueError if its type cannot have that one."""
    if isinstance(constraint, Rule):
        rule = {"rule": constraint.expression, "message": constraint.message}
        rules = [*schema.get("x-kubernetes-validations", ()), rule]
        return {**schema, "x-kubernetes-validations": rules}
    given: dict[str, Any] = attrs.asdict(constraint, filter=lambda _, value: value is not None)
    type_name = schema.get("type", "any")
    if constraint.format and type_name == "string":
        schema = schema | FORMATS[given.pop("format")]
    keywords = _KEYWORDS.get(type_name, {})
    if misplaced := given.keys() - keywords.keys():
        raise ValueError(f"{min(misplaced)} does not apply to a value of type {type_name}")
    return schema | {keywords[name]: value for name, value in given.items()}
