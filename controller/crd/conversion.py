"""Between the classes of a custom resource and its JSON, where names are in camelCase."""

from typing import Any

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, override
from cattrs.preconf.json import make_converter

from slicekit.labels import Selector

_converter = make_converter()


def json_name(field: str) -> str:
    """`service_name` gives serviceName, `cluster_IP` clusterIP, and `from_` from."""
    first, *rest = field.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def from_json(value: Any, cls: type, path: str) -> Any:
    """For a value of the right types. Raises ValueError with what a class's own checks say."""
    try:
        return _converter.structure(value, cls)
    except cattrs.BaseValidationError as error:
        found = cattrs.transform_error(error, path, lambda cause, _: str(cause))
        parts = (each.rpartition(" @ ") for each in found)
        raise ValueError("; ".join(f"{json_name(at)}: {why}" for why, _, at in parts)) from error


def to_json(value: Any) -> Any:
    return _converter.unstructure(value)


@_converter.register_structure_hook_factory(attrs.has)
def _structure_camel_case(cls: type) -> Any:
    renames: dict[str, Any] = {
        field.name: override(rename=json_name(field.name)) for field in attrs.fields(cls)
    }
    return make_dict_structure_fn(cls, _converter, **renames)


def _unstructure_camel_case(instance: Any) -> Any:
    fields = attrs.asdict(instance, recurse=False, filter=lambda field, _: field.init)
    return {json_name(name): to_json(value) for name, value in fields.items()}


def _unstructure_selector(selector: Selector) -> Any:
    expressions = [
        {"key": each.key, "operator": each.operator, "values": sorted(each.values)}
        for each in selector.requirements
    ]
    return {"matchExpressions": expressions} if expressions else {}


_converter.register_unstructure_hook_func(attrs.has, _unstructure_camel_case)
_converter.register_unstructure_hook(Selector, _unstructure_selector)
_converter.register_structure_hook(Selector, lambda value, _: Selector.from_spec(value))
# Sorted, so that a CRD reads the same each time that it is printed.
_converter.register_unstructure_hook_func(
    lambda cls: cls in (set, frozenset), lambda values: sorted(map(to_json, values))
)
