import json
import runpy

from operating import NODE_RULES, READ, add_pod, add_service, grant, replica
from running import slicekit
from slices import addresses_in, recording, slices_of
from waiting import eventually

from slicekit.controller.testing import pod_status, service, settle

FILES = """
from slicekit.controller import SERVICE, ConfigMaps, Controller, Item, Kind, Polled

async def files(service):
    if service.name == "broken":
        raise OSError("the source is \\x1b[31mdown")
    return [Item("text", key=f"file-{number}") for number in range(3)]

shape = ConfigMaps(names="ordinal", max_items=2, keep_empty=True)
working = Controller("files.example.com", owner=SERVICE, children=shape, source=Polled(files))
"""
WIDGETS = """
widget = Kind("absent.example.com/v1", "Widget")
waiting = Controller("files.example.com", owner=widget, children=shape, source=Polled(files))
"""
SHARED_NAME = """
from slicekit.controller import SERVICE, ConfigMaps, Controller, Item, Polled, Template

controller = Controller(
    "shared.example.com",
    owner=SERVICE,
    children=ConfigMaps(names="ordinal", keep_empty=True),
    source=Polled(lambda service: [Item("", key=service.name)]),
    template=lambda service: Template(name="shared"),
)
"""
SLIPS = """
import logging
import aiohttp.log
import slicekit.controller as sk

def items(service, pod):
    logging.debug("mapping %s", service.name)
    aiohttp.log.client_logger.handle(
        logging.LogRecord("aiohttp", logging.DEBUG, aiohttp.__file__, 1, "a token", (), None)
    )
    if service.name == "raises":
        raise KeyError("podIp")
    yield sk.endpoint(pod.get("status", {}).get("podIp", ""))

source = sk.Members(sk.POD.only("status.podIp"), select=lambda _: sk.Selector(), items=items)
controller = sk.Controller(
    "slips.example.com", owner=sk.SERVICE, children=sk.EndpointSlices(), source=source
)
"""
VERBS = {"ADDED": "create", "MODIFIED": "update", "DELETED": "delete"}


def test_it_foretells_the_writes_of_run_with_read_rights_alone(cluster, namespace):
    resources = ["services", "pods", "endpointslices"]
    rule = {"apiGroups": ["", "discovery.k8s.io"], "resources": resources, "verbs": READ}
    grant(cluster, namespace, [rule], namespace)
    grant(cluster, namespace, NODE_RULES)
    reader = cluster.kubeconfig_for("reader", namespace)

    def plan(*arguments):
        choice = "--enable=services", "--max-per-slice=2", f"--namespace={namespace}"
        return slicekit(cluster, "plan", *choice, f"--kubeconfig={reader}", *arguments)

    def check_against_run():
        result = plan("--format=json", "--exit-code")
        assert (result.returncode, result.stderr) == (1, "")
        (owner,) = json.loads(result.stdout)["owners"]
        seen = []
        with recording(cluster, namespace) as writes:
            with replica(cluster, namespace, "--max-per-slice=2"):
                eventually(lambda: seen.extend(writes.take()) or len(seen) >= len(owner["writes"]))
            seen += writes.take()
        foretold = [(each["verb"], each["name"]) for each in owner["writes"]]
        assert [(VERBS[change], each["metadata"]["name"]) for change, each in seen] == foretold

    add_service(cluster, namespace)
    addresses = [add_pod(cluster, namespace, number) for number in range(1, 6)]
    check_against_run()
    assert addresses_in(slices_of(cluster, namespace)) == addresses
    result = plan("--exit-code")
    assert (result.returncode, result.stdout) == (0, "No changes.\n")

    first, second, *_ = cluster.api.list("Pod", namespace)
    cluster.api.patch(first, pod_status(ready=False), subresource="status")
    cluster.api.delete(second)
    add_pod(cluster, namespace, 6)
    web = cluster.api.get("Service", "web", namespace)
    cluster.api.patch(web, {"metadata": {"labels": {"tier": "front"}}})
    result = plan()
    assert result.returncode == 0
    for line in (
        f"Service {namespace}/web (services)\n",
        f"~ 10.0.0.1 {namespace}/web-1: conditions.serving true -> false\n",
        f"- 10.0.0.2 {namespace}/web-2\n",
        f"+ 10.0.0.6 {namespace}/web-6: {{",
        '+ metadata.labels[tier]: "front"\n',
        "Slices: 0 to create, 3 to update, 0 to delete.\n",
    ):
        assert line in result.stdout
    # A slice's hashed name may begin with `web-3`, so the unchanged Pod is sought by its address.
    assert "10.0.0.3" not in result.stdout
    check_against_run()


def test_a_failed_source_is_not_shown_as_no_change(cluster, namespace, tmp_path):
    (tmp_path / "files.py").write_text(FILES)
    for name in ("web", "broken"):
        cluster.api.create(service(name, namespace))
    result = slicekit(cluster, "plan", tmp_path / "files.py", "-n", namespace)
    assert result.returncode == 1
    assert "! SourceFailed: OSError: the source is \\x1b[31mdown" in result.stdout
    assert f"create ConfigMap {namespace}/web-0" in result.stdout
    assert f"create ConfigMap {namespace}/web-1" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("Incomplete")


def test_an_author_s_slips_show_as_they_do_under_run(cluster, namespace, tmp_path):
    (tmp_path / "slips.py").write_text(SLIPS)
    add_pod(cluster, namespace, 1)
    cluster.api.create(service("web", namespace))
    result = slicekit(cluster, "plan", tmp_path / "slips.py", "-n", namespace)
    assert result.returncode == 1
    assert "! ItemSkipped" in result.stdout
    assert "No changes" not in result.stdout
    assert "no Pod has the field status.podIp" in result.stderr
    assert "mapping web" not in result.stderr

    cluster.api.create(service("raises", namespace))
    result = slicekit(cluster, "plan", tmp_path / "slips.py", "-n", namespace, "--log-level=debug")
    assert "mapping web" in result.stderr
    assert "Traceback" in result.stderr
    assert "a token" not in result.stderr


def test_a_missing_crd_is_not_shown_as_no_change(cluster, namespace, tmp_path):
    (tmp_path / "files.py").write_text(FILES + WIDGETS)
    result = slicekit(cluster, "plan", tmp_path / "files.py", "-n", namespace, "-o", "json")
    plan = json.loads(result.stdout)
    assert (result.returncode, plan["complete"], plan["owners"]) == (1, False, [])
    assert "widgets.absent.example.com" in plan["missing"][0]


def test_a_denied_list_is_an_error(cluster, namespace):
    nobody = cluster.kubeconfig_for("nobody", namespace)
    result = slicekit(cluster, "plan", "--enable=services", f"--kubeconfig={nobody}")
    assert (result.returncode, result.stdout) == (1, "")
    assert "forbidden" in result.stderr
    assert "Traceback" not in result.stderr


def test_it_chooses_the_names_that_run_chooses(cluster, namespace, tmp_path):
    """One name is a stranger's, and two owners want the others."""
    file = tmp_path / "shared.py"
    file.write_text(SHARED_NAME)
    metadata = {"name": "shared-1", "namespace": namespace}
    cluster.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    controller = runpy.run_path(str(file))["controller"]
    settle(cluster, controller, service("first", namespace), namespace=namespace)
    cluster.api.create(service("second", namespace))
    result = slicekit(cluster, "plan", file, "-n", namespace, "--format=json")
    planned = [w["name"] for owner in json.loads(result.stdout)["owners"] for w in owner["writes"]]
    written = [each.name for each in settle(cluster, controller, namespace=namespace)]
    assert planned == written == ["shared-2"]
