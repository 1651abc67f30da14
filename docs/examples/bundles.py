"""One CA bundle, as a ConfigMap in every namespace that has a label."""

from collections.abc import Iterator

import slicekit.controller as sk

files = sk.Objects(sk.Kind("v1", "ConfigMap"))


@sk.custom_resource("example.com/v1", namespaced=False)
class Bundle:
    """A ConfigMap of the same name, with the file ca.crt, in each selected namespace."""

    namespaces: sk.Selector
    certificates: str


def items(bundle: sk.Owner[Bundle], namespace: sk.Object) -> Iterator[sk.Item]:
    metadata = namespace["metadata"]
    if "deletionTimestamp" not in metadata:
        manifest = {"data": {"ca.crt": bundle.spec.certificates}}
        yield files.item(bundle.name, manifest, namespace=metadata["name"])


source = sk.Members(sk.NAMESPACE.only(), select=lambda bundle: bundle.spec.namespaces, items=items)
controller = sk.Controller("bundles.example.com", owner=Bundle, children=files, source=source)
