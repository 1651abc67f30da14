import json
import random
import re
import runpy
import sys

import pytest
from click.testing import CliRunner
from installing import ROOT, argo_health, objects_in

from slicekit.controller.cli import main, run
from slicekit.labels import lint_paths, lint_text

PRELUDE = """
from slicekit.controller import *

@custom_resource("example.com/v1")
class Pool:
    size: int = 1

def controller(identity, owner=Pool, **more):
    return Controller(identity, owner=owner, children=ConfigMaps(), source=Polled(print), **more)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return tmp_path


def write(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([PRELUDE, *lines]))
    return str(path)


def invoke(*arguments):
    return CliRunner().invoke(main, ["manifests", *arguments], catch_exceptions=False)


def manifests(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.stderr
    assert lint_text(result.stdout).passed(strict=True)
    return objects_in(result.stdout)


def rights(objects):
    return {
        (role["metadata"].get("namespace"), *rule["resources"], *rule.get("resourceNames", ())): (
            " ".join(rule["verbs"])
        )
        for role in objects
        if not role["metadata"]["name"].endswith(":view")
        for rule in role.get("rules", ())
    }


def pod_in(objects):
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]


def arguments_in(objects):
    return pod_in(objects)["containers"][0]["args"]


def test_the_generated_files_are_in_step_with_the_code():
    generated = runpy.run_path(ROOT / "manifests/generate.py")["generated"]()
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run `make manifests`, and commit what it changes"


def test_the_base_is_what_the_command_prints():
    base = ROOT / "manifests/kustomize/base"
    files = objects_in((base / "kustomization.yaml").read_text())[0]["resources"]
    text = "---\n".join((base / name).read_text() for name in files)
    assert objects_in(text) == manifests()


def test_the_checked_in_files_pass_the_linter():
    report = lint_paths(ROOT / "manifests/kustomize", ROOT / "manifests/argocd")
    assert report.passed(strict=True)


def test_crds_prints_those_of_the_chosen_controllers(folder):
    def names(*arguments):
        return [each["metadata"]["name"] for each in manifests("--crds", *arguments)]

    assert names() == ["podbackends.slicekit.dev", "externalbackends.slicekit.dev"]
    file = write(
        folder / "two.py", "a = controller('a.b.com')", "b = controller('b.b.com', name='b')"
    )
    assert names(file) == ["pools.example.com"]


def test_the_crds_are_kept_from_pruning_and_from_deletion():
    for each in manifests("--crds"):
        assert each["metadata"]["annotations"] == {
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        }
    assert manifests()[-1]["metadata"]["name"] == "keep-crds.default.slicekit.dev"
    for without in ("--no-keep-crds", "--enable=services"):
        assert not [each for each in manifests(without) if "Admission" in each["kind"]]


@pytest.mark.parametrize(
    ("value", "option"), [("allowCIDRs", "--allow-cidr"), ("nameservers", "--nameserver")]
)
def test_run_takes_every_address_that_the_chart_takes(value, option):
    schema = json.loads((ROOT / "manifests/helm/slicekit/values.schema.json").read_text())
    pattern = re.compile(schema["properties"][value]["items"]["pattern"])
    pieces = (
        *"::::.[]",
        "::",
        "0",
        "1",
        "ab",
        "192.0.2",
        "192.0.2.5",
        "/24",
        "/99",
        ":53",
        "1:2:3:4",
    )
    dice = random.Random(1)
    texts = {"".join(dice.choices(pieces, k=dice.randint(1, 7))) for _ in range(30_000)}
    taken = sorted(filter(pattern.search, texts))
    assert len(taken) > 100
    run.command.make_context("run", [f"{option}={','.join(taken)}"])


def test_rights_follow_the_declaration_and_the_namespaces(folder):
    file = write(folder / "pools.py", "a = controller('a.example.com', reads=[NODE, POD])")
    assert rights(manifests(file, "-n", "shop", "--install-namespace", "ops")) == {
        (None, "nodes"): "list watch",
        ("ops", "leases"): "create",
        ("ops", "leases", "a.example.com"): "get update",
        ("shop", "configmaps"): "get list watch create update delete",
        ("shop", "events"): "create",
        ("shop", "pods"): "list watch",
        ("shop", "pools"): "get list watch",
        ("shop", "pools/finalizers"): "update",
        ("shop", "pools/status"): "patch",
    }


def test_extra_rules_join_those_of_the_controllers():
    given = "--rule get,patch:deployments.apps/scale:web --rule get:services --openshift "
    given += "--cluster-rule list:namespaces --enable external-backends -n shop"
    assert rights(manifests(*given.split())).items() >= {
        (("shop", "deployments/scale", "web"), "get patch"),
        (("shop", "services"), "get list watch"),
        (("shop", "endpointslices/restricted"), "create"),
        ((None, "namespaces"), "list"),
    }


def test_variables_and_secrets_reach_the_container_as_they_were_given():
    given = "--env=A=$(B)=y", "--env=B=", "--secret-env=C=db/key", "--secret-mount=tls=/etc/tls/"
    pod = pod_in(manifests(*given))
    (container,), (volume,) = pod["containers"], pod["volumes"]
    assert container["env"] == [
        {"name": "A", "value": "$$(B)=y"},
        {"name": "B", "value": ""},
        {"name": "C", "valueFrom": {"secretKeyRef": {"name": "db", "key": "key"}}},
    ]
    (mount,) = container["volumeMounts"]
    assert mount == {"name": volume["name"], "mountPath": "/etc/tls", "readOnly": True}
    assert volume["secret"] == {"secretName": "tls"}


def test_a_remotes_kubeconfig_is_mounted_and_never_read():
    given = "--remote=east=my file", "--remote-namespaces=east=shop"
    objects = manifests(*given)
    (mount,) = pod_in(objects)["containers"][0]["volumeMounts"]
    passed = run.command.make_context("run", arguments_in(objects)[1:]).params
    assert passed["remotes"] == {"east": f"{mount['mountPath']}/kubeconfig"}
    assert passed["remote_namespaces"] == {"east": "shop"}
    secret = pod_in(objects)["volumes"][0]["secret"]["secretName"]
    assert (
        f"{secret} --namespace slicekit '--from-file=kubeconfig=my file'" in invoke(*given).stdout
    )


def test_the_account_in_a_remote_may_only_read_and_never_secrets(folder):
    assert rights(manifests("--remote-rbac", "-n", "shop")) == {
        (None, "nodes"): "list watch",
        ("shop", "pods"): "list watch",
        ("shop", "referencegrants"): "list watch",
    }
    source = "source=Members(POD, select=print, items=print), reads=[SECRET, NODE]"
    line = f"a = Controller('a.example.com', owner=Pool, children=ConfigMaps(), {source})"
    objects = manifests(write(folder / "pods.py", line), "--remote-rbac")
    assert rights(objects).keys() == {(None, "pods"), (None, "nodes")}


def test_a_poll_may_read_a_remote_and_the_built_ins_beside_it_may_not(folder):
    source = "source=Polled(print), reads=[NODE]"
    line = f"a = Controller('a.example.com', owner=Pool, children=ConfigMaps(), {source})"
    options = "--remote-rbac", "--enable", "services,external-backends"
    assert rights(manifests(write(folder / "poll.py", line), *options)).keys() == {(None, "nodes")}


def test_the_pod_names_no_user_and_the_image_names_one_by_number():
    assert not re.search("runAsUser|runAsGroup|fsGroup", invoke().stdout)
    assert re.search(r"^USER [1-9]\d*:\d+$", (ROOT / "Dockerfile").read_text(), re.M)


def test_roles_suffice_where_no_cluster_scoped_kind_is_read():
    objects = manifests("--enable=external-backends", "-n", "shop")
    assert {namespace for namespace, *_ in rights(objects)} == {"shop", "slicekit"}


def test_each_identity_gets_its_lease_and_its_policy(folder):
    file = write(folder / "pools.py", "a = controller('a.example.com')")
    objects = manifests(file, "--enable=services", "--identity=edge.example.com", "--policies")
    assert {key[2] for key in rights(objects) if key[2:]} == {"a.example.com", "edge.example.com"}
    assert {each["metadata"]["name"] for each in objects if "Admission" in each["kind"]} == {
        "configmaps.a.example.com",
        "keep-crds.edge.example.com",
        "endpointslices.discovery.k8s.io.edge.example.com",
    }


def test_a_namespace_that_was_named_is_not_created():
    assert "Namespace" not in {each["kind"] for each in manifests("--install-namespace=slicekit")}


def test_run_reads_the_deployments_arguments_as_they_were_given():
    given = "--enable mirroring,external-backends --identity a.example.com -n y -n 1e3 "
    given += "--allow-cidr 2001:db8::/32 --nameserver 192.0.2.53 --max-per-slice 7 "
    given += "--label-prefix example.com"
    verb, *passed = arguments_in(manifests(*given.split()))
    expected = run.command.make_context("run", [*given.split(), "--listen=:8080"]).params
    assert run.command.make_context(verb, passed).params == expected


def test_files_and_modules_get_places_in_the_image(folder):
    sources = [
        write(folder / "one/$(a) b\n.py", "a = controller('a.example.com')"),
        write(folder / "two/b.py", "b = controller('b.example.com', name='b')"),
        "pools_module",
    ]
    write(folder / "pools_module.py", "c = controller('c.example.com', name='c')")
    assert arguments_in(manifests(*sources))[1:4] == [
        "/app/one/$$(a) b\n.py",
        "/app/two/b.py",
        "pools_module",
    ]
    text = invoke(*sources).stdout
    assert f'COPY ["{folder}/two/b.py", "/app/two/b.py"]' in text
    assert "# Install the module pools_module in the image" in text


def test_the_placeholder_image_is_pointed_out():
    assert "placeholder" in invoke().stderr
    assert invoke("--image=registry.example.com/mine:1").stderr == ""


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing.py"], 1, "there is no file missing.py"),
        (["--image", "a b"], 2, "is no image name"),
        (["--install-namespace", "Ops"], 2, "--install-namespace"),
        (["--other-writer", "ann"], 2, "needs --policies"),
        (["--rule", "jobs.batch"], 2, "is not VERBS:RESOURCE[:NAME]"),
        (["--rule", "get:secrets:"], 2, "is not VERBS:RESOURCE[:NAME]"),
        (["--cluster-rule", "read:nodes"], 2, "the verb 'read' is none of get"),
        (["--remote-namespaces", "east=shop"], 2, "no --remote does"),
        (["--remote-rbac", "--enable", "mirroring"], 1, "can read another cluster"),
        (["--env", "A"], 2, "NAME=VALUE"),
        (["--env", "A=1", "--secret-env", "A=db/key"], 1, "the variable A is given twice"),
        (["--secret-env", "A=hunter2"], 2, "needs a Secret's name and a key"),
        (["--secret-mount", "db=etc/db"], 2, "is not SECRET=/FOLDER"),
        (["--secret-mount", "Db=/etc/db"], 2, "the Secret's name"),
        (["--secret-mount", "db=/app/"], 2, "would hide /app"),
        (["--secret-mount", "a=/etc/a", "--secret-mount", "b=/etc/a/"], 1, "/etc/a is given twice"),
    ],
)
def test_bad_input_prints_no_yaml(arguments, status, words):
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr
    assert "hunter2" not in result.stderr


def test_two_definitions_of_one_kind_are_refused(folder):
    first = write(folder / "first.py", "a = controller('a.example.com')")
    second = folder / "second.py"
    second.write_text(PRELUDE.replace("size", "count") + "b = controller('b.b.com', name='b')")
    assert "two classes define pools.example.com" in invoke(first, str(second)).stderr


WAITING = {"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "Waiting"}]}}


def ready(status, reason, generation=2, **fields):
    condition = {"type": "Ready", "status": status, "reason": reason, "message": "why"}
    others = {"type": "Other", "status": "False"}
    conditions = [{**condition, "observedGeneration": generation}, others]
    return {"status": {"conditions": conditions, **fields}}


@pytest.mark.parametrize("kind", ["PodBackend", "ExternalBackend"])
@pytest.mark.parametrize(
    ("fields", "health", "words"),
    [
        ({}, "Progressing", "Waiting for a controller"),
        ({"status": {}}, "Progressing", "Waiting for a controller"),
        (WAITING, "Progressing", "Waiting for a controller"),
        (ready("True", "Published", generation=1), "Progressing", "to see the change"),
        (ready("True", "Published"), "Healthy", "Published: why"),
        (ready("True", "Published", role="Down"), "Degraded", "no address to send to"),
        (ready("True", "Published", role="Down", activeBackends=[]), "Degraded", "no address"),
        (ready("True", "Published", role="Down", activeBackends=["a"]), "Healthy", "Published"),
        (ready("False", "ServiceNotFound"), "Degraded", "ServiceNotFound: why"),
        (ready("Unknown", "Paused"), "Suspended", "Paused: why"),
        (ready("Unknown", "Other"), "Progressing", "Other: why"),
    ],
)
def test_argo_cds_health_check(kind, fields, health, words):
    found = argo_health({"kind": kind, "metadata": {"generation": 2}, **fields})
    assert found["status"] == health
    assert words in found["message"]
