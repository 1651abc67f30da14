"""Manifests for the linter's tests, and a short view of its findings."""

import json
import subprocess
import textwrap
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from slicekit.controller.cli import main
from slicekit.labels import lint_objects, lint_text

MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
SERVICE_NAME = "kubernetes.io/service-name"
CONTAINER = {"name": "app", "image": "registry.example.com/app:1"}


def brief(report):
    """Each finding's rule, with a `?` after that of a warning."""
    return [each.rule + "?" * (each.severity == "warning") for each in report.findings]


def found(*objects, **options):
    return brief(lint_objects(objects, **options))


def found_in(text, **options):
    return brief(lint_text(textwrap.dedent(text), **options))


@pytest.fixture(autouse=True)
def in_empty_repository(tmp_path, monkeypatch):
    """Import it into a module of tests to use it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    # The least that Git takes for a repository. Starting `git init` for each test adds up.
    for folder in ("objects", "refs"):
        Path(".git", folder).mkdir(parents=True)
    Path(".git/HEAD").write_text("ref: refs/heads/main\n")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("add", "--all")
    git("commit", "--no-gpg-sign", "--no-verify", "--message=Change")


def as_yaml(data):
    return yaml.dump(json.loads(json.dumps(data)), Dumper=yaml.CSafeDumper)


def save(name, *documents):
    """Each document is text, or data to write as YAML."""
    texts = [
        textwrap.dedent(each) if isinstance(each, str) else as_yaml(each) for each in documents
    ]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("---\n".join(texts))


def kustomize(folder, *objects, **fields):
    save(f"{folder}/all.yaml", *objects)
    save(f"{folder}/kustomization.yaml", {"resources": ["all.yaml"], **fields})


def lint(*arguments, **options):
    return CliRunner().invoke(main, ["lint", *arguments], catch_exceptions=False, **options)


def linted(*arguments, **options):
    """The command's report, as data."""
    return json.loads(lint("--format=json", *arguments, **options).stdout)


def found_by(*arguments, **options):
    """The file and rule of each finding of the command."""
    return [(each["file"], each["rule"]) for each in linted(*arguments, **options)["findings"]]


def brief_of(*arguments):
    """As `brief`, for the command."""
    findings = linted(*arguments)["findings"]
    return [each["rule"] + "?" * (each["severity"] == "warning") for each in findings]


def labelled(*lines):
    """The YAML of a ConfigMap whose labels start on line 6."""
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: demo\n  labels:\n"
    return head + "".join(f"    {line}\n" for line in lines)


def manifest(api_version, kind, name="demo", labels=None, metadata=None, **fields):
    metadata = {"name": name, **({"labels": labels} if labels else {}), **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def pod_with(**spec):
    return manifest("v1", "Pod", spec={"containers": [CONTAINER], **spec})


def template(labels, **spec):
    return {"metadata": {"labels": labels}, "spec": {"containers": [CONTAINER], **spec}}


def workload(kind="Deployment", name="demo", selector=None, labels=None, container=None, **spec):
    labels = {"app": "web"} if labels is None else labels
    pods = template(labels, containers=[CONTAINER | (container or {})])
    selector = {"matchLabels": labels} if selector is None else selector
    return manifest("apps/v1", kind, name, spec={"selector": selector, "template": pods, **spec})


def job_with(labels, name="migrate", metadata=None, **spec):
    return manifest(
        "batch/v1", "Job", name, None, metadata, spec={"template": template(labels), **spec}
    )


def budget(labels, name="demo"):
    spec = {"selector": {"matchLabels": labels}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)


def in_namespace(namespace, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def network_policy(selector):
    return manifest("networking.k8s.io/v1", "NetworkPolicy", spec={"podSelector": selector})


def expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def node_affinity(*expressions, required=True):
    term = {"matchExpressions": list(expressions)}
    if required:
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    else:
        terms = [{"weight": 1, "preference": term}]
        affinity = {"preferredDuringSchedulingIgnoredDuringExecution": terms}
    return pod_with(affinity={"nodeAffinity": affinity})


def service_with(name="web", labels=None, **spec):
    return manifest(
        "v1", "Service", name, labels, spec={"ports": [{"name": "http", "port": 80}], **spec}
    )


def endpoint_slice(name="web-1", labels=None, metadata=None, address="192.0.2.1", **fields):
    """A label whose value is None is left out."""
    labels = {SERVICE_NAME: "web", MANAGED_BY: "edge.example.com", **(labels or {})}
    usual = {
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]}],
        "ports": [{"name": "http", "port": 8080}],
    }
    labels = {key: value for key, value in labels.items() if value is not None}
    return manifest(
        "discovery.k8s.io/v1", "EndpointSlice", name, labels, metadata, **usual | fields
    )


def containers_in(value):
    """Each dict or list under `value`, once with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from containers_in(value[key])
