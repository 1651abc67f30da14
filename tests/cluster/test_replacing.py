"""docs/replacing.md, there and back, against the real kube-controller-manager."""

from auditing import auditing
from installing import Shell, replica_of
from manual import manual_blocks
from operating import add_pod, add_service, wait_for_pod
from slices import MANAGED_BY, addresses_in, slices_of
from waiting import eventually_equal

from slicekit.controller.testing import ControlPlane, service
from slicekit.labels.identity import BUILT_IN_MANAGERS

EDGE, NAMESPACE = "edge.example.com", "default"


def mirror(cluster, count):
    addresses = [f"192.0.2.{number}" for number in range(count)]
    subset = {"addresses": [{"ip": each} for each in addresses], "ports": [{"port": 5432}]}
    metadata = {"name": "db", "namespace": NAMESPACE}
    cluster.api.apply(
        {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": [subset]}
    )
    eventually_equal(lambda: addresses_in(slices_of(cluster, NAMESPACE, "db")), sorted(addresses))


def managers(cluster, service_name):
    slices = slices_of(cluster, NAMESPACE, service_name)
    return {each["metadata"]["uid"]: each["metadata"]["labels"][MANAGED_BY] for each in slices}


def test_taking_over_and_going_back_never_drops_an_endpoint(tmp_path):
    their_flags = ["--max-endpoints-per-slice=3"]
    with ControlPlane() as cluster:
        shell = Shell(tmp_path, cluster.kubeconfig)
        cluster.start_controller_manager(flags=their_flags)
        add_service(cluster, NAMESPACE)
        cluster.api.create(service("db", NAMESPACE))
        addresses = [add_pod(cluster, NAMESPACE, number) for number in range(1, 8)]
        eventually_equal(lambda: addresses_in(slices_of(cluster, NAMESPACE, "web")), addresses)
        mirror(cluster, 150)
        at_start = managers(cluster, "web") | managers(cluster, "db")

        with auditing(cluster, NAMESPACE, foreign=["kubernetes"]):
            cluster.start_controller_manager(["garbage-collector-controller"])
            shell.run(manual_blocks("replacing.md", "Taking over"))
            deployment = cluster.api.get("Deployment", "edge-example-com", "slicekit")
            with replica_of(cluster, deployment):
                wait_for_pod(cluster, NAMESPACE, 8)
                mirror(cluster, 151)
                ours = managers(cluster, "web") | managers(cluster, "db")
                assert ours.items() >= dict.fromkeys(at_start, EDGE).items()
                assert len(managers(cluster, "db")) == 2

            shell.run(manual_blocks("replacing.md", "Going back"))
            before = managers(cluster, "web")
            cluster.start_controller_manager(flags=their_flags)
            wait_for_pod(cluster, NAMESPACE, 9)
            mirror(cluster, 152)
            assert managers(cluster, "web").keys() >= before.keys()

        for name, manager in zip(("web", "db"), BUILT_IN_MANAGERS, strict=True):
            assert set(managers(cluster, name).values()) == {manager}
