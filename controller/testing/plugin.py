"""The pytest fixtures. Every pytest run loads this module, so it starts nothing until asked."""

from collections.abc import Iterator

import pytest

from slicekit.controller.errors import SlicekitError
from slicekit.controller.localcluster.plane import ControlPlane


@pytest.fixture(scope="session")
def cluster() -> Iterator[ControlPlane]:
    """A control plane that all tests share."""
    try:
        with ControlPlane() as plane:
            yield plane
    except SlicekitError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture
def namespace(cluster: ControlPlane) -> str:
    """The name of a new, empty namespace."""
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "test-"}}
    return str(cluster.api.create(manifest)["metadata"]["name"])
