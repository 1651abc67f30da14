"""The manual, followed as a reader would. Installing and replacing have their own test files."""

import runpy

import pytest
from installing import Shell
from manual import manual_blocks, script_of
from operating import create_slice
from slices import MANAGED_BY, addresses_in, slices_of

from slicekit.controller.demo.stage import SERVICE
from slicekit.controller.testing import ControlPlane, node, pod, service, settle


@pytest.fixture(scope="module")
def plane():
    """The pages speak of whole clusters, so they have their own, with the demo's Service."""
    with ControlPlane() as own:
        own.api.create(node("one"))
        own.api.create(service(SERVICE, "default", selector={"app": "shop"}))
        own.api.create(pod("shop", "default", "10.0.0.1", labels={"app": "shop"}, node="one"))
        yield own


@pytest.fixture
def shell(plane, tmp_path):
    return Shell(tmp_path, plane.kubeconfig)


def follow(shell, page):
    result = shell.attempt(script_of(page))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_tutorial(plane, shell):
    output = follow(shell, "tutorial.md")
    assert "1 passed" in output
    assert "SourceFailed" in output
    published = addresses_in(slices_of(plane, "default", "intranet"))
    assert published == ["192.0.2.10", "192.0.2.11", "192.0.2.20"]
    assert plane.api.find("Deployment", "fleet-example-com", "slicekit")
    assert not plane.api.get("Service", "intranet", "default")["spec"].get("selector")


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("services.md", "10.0.0.1"),
        ("mirroring.md", "No changes."),
        ("commands.md", "10.0.0.1"),
        ("lint.md", "exit status 1"),
    ],
)
def test_a_page_of_commands(shell, page, words):
    assert words in follow(shell, page)


def test_the_verdict_on_one_manifest_differs_between_versions(shell):
    output = follow(shell, "validate.md")
    assert "web.yaml:7:" in output
    assert 'unknown field "spec.trafficDistribution"' in output
    assert ["Service", "web", "refused", "accepted"] in map(str.split, output.splitlines())
    assert output.endswith("exit status 1\n")


def test_removal_deletes_the_slices_of_one_identity(plane, shell):
    for manager in ("default.slicekit.dev", "other.example.com"):
        create_slice(plane, "kube-public", manager, {MANAGED_BY: manager}, ["192.0.2.1"])
    follow(shell, "operating.md")
    left = [each["metadata"]["name"] for each in slices_of(plane, "kube-public")]
    assert left == ["other.example.com"]


def loaded(page, heading, folder):
    text = manual_blocks(page, heading, "python")
    (folder / "block.py").write_text(text)
    return runpy.run_path(str(folder / "block.py"))


def test_the_test_on_the_testing_page(cluster, namespace, tmp_path):
    loaded("testing.md", None, tmp_path)["test_a_new_pod_is_one_update"](cluster, namespace)


def test_the_controller_of_the_api_reference(cluster, namespace, tmp_path):
    controller = loaded("api.md", None, tmp_path)["controller"]
    cluster.api.create(node(namespace, labels={"example.com/rack": "r7"}))
    cluster.api.create(pod("a", namespace, labels={"app": "web"}, node=namespace))
    for name, labels in (("web", {"example.com/racks": ""}), ("other", {})):
        cluster.api.create(service(name, namespace, selector={"app": "web"}, labels=labels))
    (write,) = settle(cluster, controller, namespace=namespace)
    assert (write.name, write.object["data"]) == ("web-racks-0", {"a": f"{namespace} r7"})
