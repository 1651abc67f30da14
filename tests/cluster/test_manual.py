"""The manual, followed as a reader would. Installing and replacing have their own test files."""

import re
import runpy
import subprocess

import pytest
from installing import Shell
from manual import DOCS, manual_blocks, script_of
from operating import create_slice
from running import SLICEKIT, running
from slices import MANAGED_BY, slices_of
from waiting import eventually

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


def test_the_tutorial_in_its_playground(tmp_path):
    (command,) = re.findall("run `slicekit (demo.*?)`", (DOCS / "tutorial.md").read_text())
    with subprocess.Popen([*SLICEKIT, *command.split()], stdout=subprocess.PIPE, text=True) as demo:
        try:
            export = next(line for line in demo.stdout if "KUBECONFIG=" in line)
            shell = Shell(tmp_path, export.partition("=")[2].strip())
            output = follow(shell, "tutorial.md")
            assert "2 passed" in output
            assert "SourceFailed" in output
            assert "orphans: 0, conflicts: 0" in output
            slices = "endpointslices -l kubernetes.io/service-name=intranet"
            published = shell.run(f"kubectl get {slices} -o jsonpath={{..addresses[0]}}").split()
            assert sorted(published) == ["192.0.2.10", "192.0.2.11"]
            assert "1 passed" in shell.attempt("pytest -k its_role").stdout  # Also after the edit.
            shell.run("kubectl get deployment fleet-example-com --namespace slicekit")
        finally:
            demo.terminate()


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("services.md", "10.0.0.1"),
        ("services.md", "No changes."),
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
    tests = loaded("testing.md", None, tmp_path)
    tests["test_a_new_pod_is_one_update"](cluster, namespace)
    tests["test_a_pod_that_goes_leaves_the_list"]()


def test_a_controller_s_own_setting_metric_and_log_line(cluster, namespace, tmp_path):
    file = tmp_path / "greeter.py"
    file.write_text(manual_blocks("developing.md", None, "python"))
    Shell(tmp_path, cluster.kubeconfig).run(
        "slicekit manifests --crds greeter.py | kubectl apply -f -; "
        "kubectl wait --for=condition=Established crd/greeters.example.com"
    )
    metadata = {"name": "door", "namespace": namespace}
    greeter = {"apiVersion": "example.com/v1", "kind": "Greeter", "metadata": metadata}
    cluster.api.create(greeter | {"spec": {"names": ["ann"]}})
    options = "-n", namespace, "--no-leader-elect", "--log-level=debug"
    with running(cluster, file, *options, env={"GREETING": "Hi"}) as process:
        (child,) = eventually(lambda: cluster.api.list("ConfigMap", namespace))
        assert child["data"] == {"ann": "Hi, ann"}
        assert 'greeter_lookups_total{outcome="found"}' in process.get("/metrics")[1]
        assert '"logger":"greeter","message":"greeting 1 for door"' in process.log


def test_the_controller_of_the_api_reference(cluster, namespace, tmp_path):
    controller = loaded("api.md", None, tmp_path)["controller"]
    cluster.api.create(node(namespace, labels={"example.com/rack": "r7"}))
    cluster.api.create(pod("a", namespace, labels={"app": "web"}, node=namespace))
    for name, labels in (("web", {"example.com/racks": ""}), ("other", {})):
        cluster.api.create(service(name, namespace, selector={"app": "web"}, labels=labels))
    (write,) = settle(cluster, controller, namespace=namespace)
    assert (write.name, write.object["data"]) == ("web-racks-0", {"a": f"{namespace} r7"})
