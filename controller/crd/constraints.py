"""What `typing.Annotated` can say about a field of a custom resource."""

import re
from typing import Any, Literal

import attrs

from slicekit.controller.crd.patterns import pattern_problem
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

_CEL_TEXT = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|//.*""")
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
        for length in (self.min_length, self.max_length):
            if not isinstance(length, int | None):
                raise ValueError(f"a length is a whole number, not {length!r}")
        for bound in (self.minimum, self.maximum):
            if not isinstance(bound, int | float | None):
                raise ValueError(f"a minimum or maximum is a number, not {bound!r}")
        for low, high in ((self.minimum, self.maximum), (self.min_length, self.max_length)):
            if low is not None and high is not None and low > high:
                raise ValueError(f"no value is at least {low} and at most {high}")
        if self.pattern and (problem := pattern_problem(self.pattern)):
            raise ValueError(f"the pattern {self.pattern!r} {problem}")


@attrs.frozen
class Rule:
    """A CEL expression that the API server checks. `self` is the value, with camelCase fields."""

    expression: str
    message: str
    """What `kubectl apply` says when the expression is false."""

    def __attrs_post_init__(self) -> None:
        if not self.expression.strip():
            raise ValueError("a Rule needs an expression")
        shown = (self.message or self.expression).strip()
        if not shown or re.search("[\r\n]", shown):
            raise ValueError(f"the Rule {self.expression!r} needs a message of one line")


@attrs.frozen
class Column:
    """Shows a field in `kubectl get`, or with `wide` only in `kubectl get -o wide`."""

    name: str
    wide: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not self.name:
            raise ValueError("a Column needs a name")


def compares_with_old(rule: Rule) -> bool:
    return bool(re.search(r"(?<![\w.])oldSelf\b", _CEL_TEXT.sub("", rule.expression)))


def constrain(schema: Object, constraint: Schema | Rule) -> Object:
    """`schema` with one more constraint. Raises ValueError if its type cannot have that one."""
    if isinstance(constraint, Rule):
        if not _has_cel_type(schema):
            raise ValueError("a Rule cannot see a value of type Any; give the value a type")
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
    if type_name == "integer":
        # The server rounds a bound to a float. If that is past 64 bits, it refuses every value.
        given = {name: bound for name, bound in given.items() if -(2**63) <= float(bound) < 2**63}
    return schema | {keywords[name]: value for name, value in given.items()}


def _has_cel_type(schema: Object) -> bool:
    element = schema.get("items") or schema.get("additionalProperties")
    return _has_cel_type(element) if element else "type" in schema
