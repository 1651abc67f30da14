"""One cluster and one set of consumers for all scenarios, and a namespace for each."""

import runpy
from contextlib import closing
from functools import partial

import pytest
from isolated import Machines, claim_networks
from operating import install_backends
from outside import serving

from slicekit.controller.crd.resources import crd_of
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.testing import ControlPlane
from tests.traffic.clients import Canary, Clients
from tests.traffic.consumers import Consumers
from tests.traffic.publishers import NETWORK, README_CONTROLLER, Namespace


@pytest.fixture(scope="session")
def cluster():
    claim_networks(NETWORK)
    with ControlPlane(apiserver_flags=["--bind-address=0.0.0.0"]) as plane:  # For the nodes.
        install_backends(plane)
        plane.api.apply(crd_of(runpy.run_path(str(README_CONTROLLER))["Fleet"]))
        yield plane


@pytest.fixture(scope="session")
def machines(cluster):
    with serving(Machines()) as server:
        yield server


@pytest.fixture(scope="session")
def consumers(cluster):
    with closing(Nursery()) as nursery:
        yield Consumers(cluster, nursery)


@pytest.fixture(scope="session")
def clients_of(cluster, machines, consumers):
    """`Clients`, with its first two arguments given."""
    return partial(Clients, consumers, Canary(cluster.api, machines))


@pytest.fixture
def here(cluster, namespace, machines):
    yield Namespace(cluster, namespace, machines)
    machines.alive.clear()
    machines.failing.clear()
    # In a user namespace, kube-proxy cannot write the rules for more than some dozen endpoints.
    for kind in ("Ingress", "Service", "EndpointSlice"):
        for each in cluster.api.list(kind, namespace):
            cluster.api.delete(each)
