"""ResourceSlices as children: each item is one device, and each published name is a pool."""

from collections.abc import Mapping
from typing import Any

import attrs

from slicekit.controller.kinds import Kind, Object
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.items import BadKey, Item
from slicekit.controller.planning.shapes import Shape
from slicekit.labels.syntax import MAX_NAME, dns_label_problem, subdomain_problem

RESOURCE_SLICE = Kind("resource.k8s.io/v1", "ResourceSlice", namespaced=False)
MAX_DEVICES = 128

_DRIVER, _POOL, _NODE_NAME = "spec.driver", "spec.pool.name", "spec.nodeName"
_OTHER_NODES = ("spec.allNodes", "spec.nodeSelector", "spec.perDeviceNodeSelection")
"""A slice says in exactly one of these, or by a Node's name, where its devices can be used."""


@attrs.frozen(init=False)
class ResourceSlices(Shape):
    """Children that hold `Item({"name": ...})`, the devices of a DRA driver."""

    driver: str = attrs.field(kw_only=True)

    def __init__(
        self, driver: str, *, max_items: int = MAX_DEVICES, name: str | None = None
    ) -> None:
        if not isinstance(driver, str) or subdomain_problem(driver) or len(driver) > MAX_NAME:
            raise ValueError(
                f"a driver is a domain of up to {MAX_NAME} characters, such as gpu.example.com"
            )
        if max_items > MAX_DEVICES:
            raise ValueError(f"a ResourceSlice holds at most {MAX_DEVICES} devices")
        self.__attrs_init__(
            RESOURCE_SLICE,
            "spec.devices",
            key="name",
            header=(_DRIVER, _POOL, _NODE_NAME, *_OTHER_NODES),
            immutable=(_DRIVER, _POOL, _NODE_NAME),
            max_items=max_items,
            name=name,
            count="spec.pool.resourceSliceCount",
            generation="spec.pool.generation",
            driver=driver,
        )


class DeviceCodec(Codec):
    shape: ResourceSlices
    most_items = MAX_DEVICES
    has_node_label = True

    def check(self, key: str, item: Item) -> None:
        if problem := dns_label_problem(key):
            raise BadKey(f"a device's name {problem}")

    def default_header(self, given: Mapping[Any, Any], name: str, node: str | None) -> Object:
        return {_POOL: name, _NODE_NAME: node, **super().default_header(given, name, node)}

    def full_header(self, header: Object, default: Object, name: str | None) -> Object:
        """A group cannot choose another pool, since the slices are counted for each name."""
        header = {**default, **header, _DRIVER: self.shape.driver}
        header[_POOL] = name or default.get(_POOL) or header.get(_POOL)
        if any(header.get(path) for path in _OTHER_NODES):
            return {**header, _NODE_NAME: None}
        return header if header.get(_NODE_NAME) else {**header, "spec.allNodes": True}

    def normal_header(self, header: Object) -> Object:
        return {path: value for path, value in header.items() if value is not False}
