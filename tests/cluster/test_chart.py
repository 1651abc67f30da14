"""The chart as Helm renders it. These need the program, but no server."""

import json
import re
import shlex
import shutil
from importlib.metadata import version

import pytest
import yaml
from click.testing import CliRunner
from installing import CHART, ROOT, Shell, objects_in
from manual import DOCS, manual_blocks

from slicekit.controller.cli import main, run
from slicekit.controller.cli.selection import BUILT_INS
from slicekit.labels import lint_text

LONGEST = "9" + "x" * 50 + ".example.com"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("shell"))


def render(shell, values, flags=""):
    command = f"helm template any {CHART} --include-crds --namespace ops -f - {flags}"
    text = shell.run(command, json.dumps(values))
    assert lint_text(text).passed(strict=True)
    return {
        (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each
        for each in objects_in(text)
    }


def one(objects, kind):
    (found,) = (each for each in objects.values() if each["kind"] == kind)
    return found


def normal(obj):
    """With the rules of a role as a set, since the chart does not merge them."""
    if "rules" in obj:
        rights = {
            (*rule["apiGroups"], *rule["resources"], *rule.get("resourceNames", ()), verb)
            for rule in obj["rules"]
            for verb in rule["verbs"]
        }
        return {**obj, "rules": rights}
    return obj


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ({}, ""),
        *(({"enable": [name]}, f"--enable {name}") for name in BUILT_INS),
        (
            {"enable": ["external-backends"], "namespaces": ["shop"]},
            "--enable external-backends -n shop",
        ),
        (
            {
                "namespaces": ["shop"],
                "openshift": True,
                "extraRules": [{"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get"]}],
                "extraClusterRules": [
                    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
                ],
                "env": [{"name": "A", "value": "1"}],
                "secretMounts": [{"secret": "1e3", "path": "/etc/a"}],
                "remotes": {"east": {"namespaces": ["shop"]}, "west": {}},
            },
            "-n shop --openshift --rule get:jobs.batch --cluster-rule get:nodes --env A=1"
            " --secret-mount 1e3=/etc/a --remote east=a --remote west=b"
            " --remote-namespaces east=shop",
        ),
        (
            {
                "enable": list(BUILT_INS),
                "identity": LONGEST,
                "namespaces": ["ops", "y", "1e3"],
                "allowCIDRs": ["192.0.2.0/24", "2001:db8::/32"],
                "nameservers": ["[2001:db8::1]:53"],
                "extraArgs": ["--max-per-slice=7"],
                "image": {"repository": "registry.example.com/a", "tag": "1.10"},
                "policies": {"otherWriters": ["o'neil\\\"é"]},
            },
            f"--enable {','.join(BUILT_INS)} --identity {LONGEST} -n ops -n y -n 1e3"
            " --allow-cidr 192.0.2.0/24,2001:db8::/32 --nameserver 2001:db8::1 --max-per-slice 7"
            " --image registry.example.com/a:1.10 --other-writer " + shlex.quote("o'neil\\\"é"),
        ),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "",
)
def test_the_chart_and_the_command_agree(shell, values, options):
    chart = render(shell, values, "--set policies.enabled=true")
    printed = CliRunner().invoke(
        main, f"manifests --install-namespace ops --policies --no-keep-crds {options}"
    )
    assert lint_text(printed.stdout).passed(strict=True)
    for each in objects_in(printed.stdout):
        key = each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]
        assert normal(chart.pop(key)) == normal(each)
    assert {kind for kind, _, _ in chart} <= {"CustomResourceDefinition"}


def test_the_schema_knows_every_built_in_and_every_value():
    known = json.loads((CHART / "values.schema.json").read_text())["properties"]
    assert set(known["enable"]["items"]["enum"]) == set(BUILT_INS)
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert known.keys() == {*values, "global", "enabled"}
    manual = (ROOT / "docs/installing.md").read_text()
    assert not [name for name in values if f"`{name}" not in manual]


@pytest.mark.parametrize(
    "values",
    [
        {"identity": "example.com"},
        {"identity": "Edge.example.com"},
        {"identity": "edge.k8s.io"},
        {"identity": "x" + LONGEST},
        {"enable": []},
        {"enable": ["pods"]},
        {"namespaces": ["a,b"]},
        {"allowCIDRs": ["192.0.2.0/33"]},
        {"allowCidrs": ["192.0.2.0/24"]},
        {"nameservers": ["dns.example.com"]},
        {"nameservers": ["192.0.2"]},
        {"extraArgs": ["--enable=services"]},
        {"image": {"tag": 1.10}},
        {"secretMounts": [{"secret": "db"}]},
        {"extraRules": [{"verbs": ["get"]}]},
        {"prometheusRule": {"targets": '{job="a"}'}},
    ],
    ids=str,
)
def test_the_schema_refuses(shell, values):
    result = shell.attempt(f"helm template any {CHART} -f -", json.dumps(values))
    assert result.returncode == 1
    assert "don't meet the specifications of the schema" in result.stderr
    assert next(iter(values)) in result.stderr


def test_helm_lint_passes(shell):
    assert "0 chart(s) failed" in shell.run(f"helm lint --strict {CHART}")


def test_scheduling_values_reach_the_pod(shell):
    values = {
        "imagePullSecrets": [{"name": "pull"}],
        "priorityClassName": "high",
        "nodeSelector": {"pool": "y"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
    }
    others = {"podAnnotations": {"a": "1"}, "podSecurityContext": {"runAsUser": 1000680000}}
    rendered = render(shell, values | others)
    template = one(rendered, "Deployment")["spec"]["template"]
    assert values.items() <= template["spec"].items()
    assert template["metadata"]["annotations"] == {"a": "1"}
    security = template["spec"]["securityContext"]
    assert (security["runAsUser"], security["runAsNonRoot"]) == (1000680000, True)


def test_labels_annotations_and_the_image_reach_their_objects(shell):
    digest = "sha256:" + "0" * 64
    values = {
        "commonLabels": {"team": "net", "tier": "1"},
        "podLabels": {"tier": "2", "slicekit.dev/identity": "other"},
        "serviceAccount": {"annotations": {"example.com/role": "a"}},
        "image": {"digest": digest, "pullPolicy": "Always"},
        **{part: {"enabled": True} for part in ("policies", "serviceMonitor", "prometheusRule")},
    }
    rendered = render(shell, values)
    for (kind, _, _), each in rendered.items():
        if kind != "CustomResourceDefinition":
            assert values["commonLabels"].items() <= each["metadata"]["labels"].items()
    deployment = one(rendered, "Deployment")["spec"]
    assert deployment["selector"] == one(render(shell, {}), "Deployment")["spec"]["selector"]
    ours = deployment["selector"]["matchLabels"]
    assert deployment["template"]["metadata"]["labels"] == {**ours, "team": "net", "tier": "2"}
    (container,) = deployment["template"]["spec"]["containers"]
    assert container["image"].endswith(f":{version('slicekit')}@{digest}")
    assert container["imagePullPolicy"] == "Always"
    assert one(rendered, "ServiceAccount")["metadata"]["annotations"] == {"example.com/role": "a"}


def test_a_parent_chart_can_switch_it_on_and_off(shell):
    shutil.copytree(CHART, shell.folder / "parent/charts/slicekit")
    dependency = {"name": "slicekit", "version": "*", "condition": "slicekit.enabled"}
    parent = {
        "apiVersion": "v2",
        "name": "parent",
        "version": "1.0.0",
        "dependencies": [dependency],
    }
    (shell.folder / "parent/Chart.yaml").write_text(json.dumps(parent))
    assert objects_in(shell.run("helm template any parent --set slicekit.enabled=true"))
    assert not objects_in(shell.run("helm template any parent --set slicekit.enabled=false"))


def test_the_release_workflow_packs_a_chart_that_names_its_image(shell):
    workflow = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())
    steps = {each.get("name"): each.get("run") for each in workflow["jobs"]["publish"]["steps"]}
    shutil.copy(ROOT / "setup.cfg", shell.folder)
    script = f"""GITHUB_REPOSITORY=Some/Fork GITHUB_ENV=variables RUNNER_TEMP=.
        {steps["Name the release"]} source variables; {steps["Build the chart"]}"""
    assert "but setup.cfg says" in shell.attempt(f"GITHUB_REF_NAME=v0.0.1 {script}").stdout
    shell.run(f"GITHUB_REF_NAME=v{version('slicekit')} {script}")
    rendered = shell.run(f"helm template any dist/slicekit-{version('slicekit')}.tgz")
    assert f'image: "ghcr.io/some/fork:{version("slicekit")}"' in rendered


def test_batching_can_be_turned_off(shell):
    pod = one(render(shell, {"batching": False}), "Deployment")["spec"]["template"]["spec"]
    verb, *arguments = pod["containers"][0]["args"]
    assert run.command.make_context(verb, arguments).params["no_batching"]


def test_the_values_of_the_first_release_suffice(shell):
    """`helm upgrade --reuse-values` knows no default that was added since."""
    added = (
        "env secretMounts extraRules extraClusterRules openshift prometheusRule remotes batching"
    )
    values = dict.fromkeys([*added.split(), "podSecurityContext", "serviceAccount"])
    assert render(shell, values | {"policies": {"protectCRDs": None}}) == render(shell, {})


def test_the_service_monitor_leads_to_the_metrics_port(shell):
    values = {"identity": LONGEST, "serviceMonitor": {"enabled": True, "labels": {"team": "net"}}}
    rendered = render(shell, values)
    monitor, service = one(rendered, "ServiceMonitor"), one(rendered, "Service")
    pod = one(rendered, "Deployment")["spec"]["template"]
    assert monitor["metadata"]["labels"]["team"] == "net"
    assert monitor["spec"]["selector"] == {"matchLabels": service["metadata"]["labels"]}
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    (scraped,), (port,) = monitor["spec"]["endpoints"], service["spec"]["ports"]
    assert scraped["port"] == port["name"]
    assert port["targetPort"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    assert re.fullmatch("[a-z][-a-z0-9]{0,61}[a-z0-9]", service["metadata"]["name"])


def test_the_manual_lists_the_alerts_and_says_how_to_aim_them(shell):
    (rendered,) = objects_in(shell.run(manual_blocks("alerts.md")))
    (group,) = rendered["spec"]["groups"]
    assert all('{job="fleet"' in rule["expr"] for rule in group["rules"])
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| (\w*) ?\|", (DOCS / "alerts.md").read_text(), re.M)
    assert rows == [(r["alert"], r["labels"]["severity"], r.get("for", "")) for r in group["rules"]]
    aimless = shell.attempt(f"helm template any {CHART} --set prometheusRule.enabled=true")
    assert "prometheusRule needs serviceMonitor.enabled" in aimless.stderr


def test_the_argo_cd_applications_parameters_fit_the_chart(shell):
    application = yaml.safe_load((ROOT / "manifests/argocd/application.yaml").read_text())
    source = application["spec"]["source"]
    assert ROOT / source["path"] == CHART
    settings = (f"--set={each['name']}={each['value']}" for each in source["helm"]["parameters"])
    rendered = render(shell, {}, shlex.join(settings))
    (container,) = one(rendered, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert "--allow-cidr=192.0.2.0/24" in container["args"]
    assert "ValidatingAdmissionPolicy" in {kind for kind, _, _ in rendered}
