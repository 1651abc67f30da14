"""Random declarations of fields, each with a way to make values that it should hold."""

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import attrs

from slicekit.controller import Rule, Schema, Selector, custom_resource


class Field(NamedTuple):
    hint: object
    sample: object
    """Makes a value, and its JSON."""


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


_PATTERN_PARTS = r"""
    a b é . ^ $ | ( ( ) ) ) * + ? {2} {,2} {2,} {1,40} {999} {1001} { } ] - \d \W \S \b
    \A \Z \1 \0 \101 \x61 \u0061 \é \- \_ [a-c] [^\W] []a] [\b] [\1] [[:alpha:]] [(?=]
    (?: (?i) (?i: (?-i: (?x) (?a) (?s) (?= (?! (?<= (?<! (?> (?P<n> (?P=n) (?#c) (?(1)
"""


def declare(name, fields):
    """`fields` maps a name to its hint, and perhaps a default."""
    body = {key: attrs.field(default=each[1]) for key, each in fields.items() if each[1:]}
    body["__annotations__"] = {key: each[0] for key, each in fields.items()}
    return custom_resource("crds.test/v1")(type(name, (), body))


def random_pattern(rng):
    return "".join(rng.choices(_PATTERN_PARTS.split(), k=rng.randint(1, 6)))


def random_field(rng, depth=3):
    makers = [_optional, _optional, _list, _list, _dict, _class, _ruled] if depth else []
    return rng.choice([_scalar, _scalar, *makers])(rng, depth - 1)


def _scalar(rng, _):
    def one_of(hint, *values):
        return Field(hint, lambda: (rng.choice(values),) * 2)

    selector = Selector.from_labels({"a": "b"}), {"matchLabels": {"a": "b"}}
    return rng.choice(
        [
            one_of(str, "", "null", "é"),
            one_of(int, 0, -(2**63), 2**63 - 1),
            one_of(float, 0.5, 2.0, 1e300),
            one_of(bool, True, False),
            one_of(Literal["a", ""], "a", ""),
            one_of(Literal[0, 7], 0, 7),
            one_of(Any, 1, "a", [None], {"a": None}, {}),
            one_of(dict[str, Any], {"a": None}, {"a": {"b": None}}),
            one_of(list[Any], [None, 1]),
            one_of(Annotated[int, Schema(minimum=0.5, maximum=2**63 - 1)], 1, 2**62),
            one_of(Annotated[int, Schema(minimum=-math.inf, maximum=1e30)], -1),
            one_of(Annotated[str, Schema(format="ip")], "192.0.2.1", "2001:db8::1"),
            one_of(Annotated[str, Schema(pattern=r"^\W\D$")], "é٣", "--"),
            Field(Level, lambda: (Level.HIGH, "high")),
            Field(Selector, lambda: selector),
            Field(frozenset[Level], lambda: (frozenset(Level), ["low", "high"])),
        ]
    )


def _optional(rng, depth):
    inner = random_field(rng, depth)
    return Field(inner.hint | None, lambda: rng.choice([(None, None), inner.sample()]))


def _list(rng, depth):
    inner = random_field(rng, depth)
    hint, kind = rng.choice(
        [
            (list[inner.hint], list),
            (Sequence[inner.hint], tuple),
            (tuple[inner.hint, ...], tuple),
            (Annotated[list[inner.hint], Schema(max_length=rng.choice([2, 100, 5000]))], list),
        ]
    )

    def sample():
        pairs = [inner.sample() for _ in range(rng.randrange(3))]
        return kind(value for value, _ in pairs), [json for _, json in pairs]

    return Field(hint, sample)


def _dict(rng, depth):
    inner = random_field(rng, depth)

    def sample():
        value, json = inner.sample()
        return {"some_key": value}, {"some_key": json}

    return Field(rng.choice([dict, Mapping])[str, inner.hint], sample)


def _class(rng, depth):
    inner = random_field(rng, depth)
    default = rng.choice([attrs.NOTHING, inner.sample()[0]])
    fields = {"in_it": attrs.field(type=inner.hint, default=default)}
    cls = attrs.make_class("Part", fields, frozen=True)

    def sample():
        value, json = inner.sample()
        return cls(value), {"inIt": json}

    return Field(cls, sample)


def _ruled(rng, depth):
    inner = random_field(rng, depth)
    rule = Rule(rng.choice(["true", "dyn(oldSelf) != 0.25", "true // not oldSelf"]), "never")
    return Field(Annotated[inner.hint, rule], inner.sample)
