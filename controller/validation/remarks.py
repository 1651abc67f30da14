"""An API server's answer to a dry run, as remarks on fields."""

import re
from collections.abc import Iterable

import attrs

from slicekit.controller.kube.errors import ApiError
from slicekit.labels.lint.rules import Severity

_STRICT_FIELD = re.compile(r'(?:unknown|duplicate) field "((?:[^"\\]|\\.)*)"')
_OUTSIDE_RANGE = re.compile(
    r"provided (IP \(.*\) is not in the valid range|network does not match)"
)


@attrs.frozen
class Remark:
    """The server's words about one field, or about the object if `field` is empty."""

    severity: Severity
    message: str
    field: str = ""
    lacks_crd: bool = False
    """The server could not judge the object, since no CRD defines its kind."""


def of_warnings(warnings: Iterable[str]) -> list[Remark]:
    return [Remark("warning", text, text.partition(": ")[0]) for text in warnings]


def of_refusal(error: ApiError) -> list[Remark]:
    # The server validates before it stores, so an object that exists already has passed.
    if error.reason == "AlreadyExists":
        return []
    message = error.body.get("message", f"HTTP {error.status}")
    return (
        of_unknown_fields(error)
        or [_of_field(*each) for each in error.fields]
        or [Remark("error", message)]
    )


def of_unknown_fields(error: ApiError) -> list[Remark]:
    message = error.body.get("message", "")
    if error.status != 400 or "strict decoding error" not in message:
        return []
    return [Remark("error", each[0], each[1]) for each in _STRICT_FIELD.finditer(message)]


def _of_field(field: str, words: str) -> Remark:
    message = f"{field}: {words}" if field else words
    if _OUTSIDE_RANGE.search(words):
        return Remark("warning", f"{message} (your cluster's range may differ)", field)
    return Remark("error", message, field)
