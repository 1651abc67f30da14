"""Warning of a path in `kind.only(...)` that names no field. It would read as a field not set."""

import logging
from collections.abc import Sequence
from typing import Any

from slicekit.controller.kinds import Kind, Object, Path
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.openapi import Schemas, fetch_schemas, unknown_fields

log = logging.getLogger("slicekit")


async def warn_of_unknown_fields(
    client: Client, samples: Sequence[tuple[Kind, Sequence[Object]]]
) -> None:
    """The schema is asked only about paths that no object of a kind's sample has."""
    schemas: dict[str, Schemas] = {}
    for kind, sample in samples:
        absent = [path for path in kind.fields or () if not any(_has(obj, path) for obj in sample)]
        if not absent:
            continue
        try:
            if kind.root not in schemas:
                schemas[kind.root] = await fetch_schemas(client, kind.root)
            _warn(kind, unknown_fields(schemas[kind.root], kind, absent))
        except (ApiError, ValueError, LookupError) as error:  # Not every server has a sound schema.
            log.debug("cannot check the fields of %s: %s", kind.name, error)


def _warn(kind: Kind, unknown: dict[Path, str]) -> None:
    for path, similar in unknown.items():
        log.warning(
            "no %s has the field %s, which `only` asks for%s",
            kind.name,
            ".".join(path),
            f"; did you mean {similar}?" if similar else "",
            extra={"reason": "UnknownField"},
        )


def _has(value: Any, path: Path) -> bool:
    if isinstance(value, list) and path:
        return any(_has(each, path) for each in value)
    return not path or (
        isinstance(value, dict) and path[0] in value and _has(value[path[0]], path[1:])
    )
