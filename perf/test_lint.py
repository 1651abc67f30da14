"""Linting a repository of manifests, against only parsing it."""

import pytest
import yaml

from slicekit.labels import lint_paths, lint_text


def application(number):
    """What a small Helm chart renders: mostly labels and workloads, which cost the linter most."""
    name = f"web-{number}"
    chosen = {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": "shop"}
    labels = chosen | {
        "app.kubernetes.io/version": f"1.{number}.0",
        "app.kubernetes.io/managed-by": "Helm",
        "helm.sh/chart": f"web-0.{number}.0",
    }
    container = {
        "name": "app",
        "image": f"registry.example.com/web:1.{number}.0",
        "args": ["--listen=:8080", "--log-level=info"],
        "env": [{"name": f"SETTING_{each}", "value": f"value-{each}"} for each in range(4)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": chosen}}
    pod = {
        "containers": [container],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }
    selector = {"matchLabels": chosen}
    specs = {
        ("apps/v1", "Deployment"): {
            "selector": selector,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
        ("v1", "Service"): {"selector": chosen, "ports": [{"name": "http", "port": 80}]},
        ("policy/v1", "PodDisruptionBudget"): {"selector": selector, "maxUnavailable": 1},
        ("monitoring.coreos.com/v1", "ServiceMonitor"): {
            "selector": selector,
            "endpoints": [{"port": "http"}],
        },
    }
    metadata = {"name": name, "namespace": "shop", "labels": labels}
    return [
        {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        for (api_version, kind), spec in specs.items()
    ]


class WithoutAliases(yaml.CSafeDumper):
    def ignore_aliases(self, data):
        return True


@pytest.fixture(scope="module", params=[1, 10], ids=["1MB", "10MB"])
def files(request, tmp_path_factory):
    folder, written, size = tmp_path_factory.mktemp("manifests"), [], 0
    while size < request.param * 10**6:
        written.append(folder / f"{len(written)}.yaml")
        text = yaml.dump_all(application(len(written)), Dumper=WithoutAliases)
        size += written[-1].write_text(text)
    return written


def test_lint(benchmark, files):
    report = benchmark.pedantic(lint_paths, [files[0].parent], rounds=3)
    assert (report.objects, report.findings) == (4 * len(files), ())


def test_compose_all(benchmark, files):
    def compose():
        return sum(
            1 for file in files for _ in yaml.compose_all(file.read_bytes(), yaml.CSafeLoader)
        )

    assert benchmark.pedantic(compose, rounds=3) == 4 * len(files)


@pytest.mark.parametrize("count", [2_000, 20_000])
def test_misses(benchmark, count):
    """In one namespace, every tenth Service has a typo, and every tenth selects unseen Pods."""
    objects = []
    for number in range(count // 4):
        deployment, service, *others = application(number)
        name = {0: f"wbe-{number}", 5: f"database-{number}"}.get(number % 10)
        if name:
            service["metadata"] = service["metadata"] | {"name": f"extra-{number}"}
            service["spec"]["selector"] = service["spec"]["selector"] | {
                "app.kubernetes.io/name": name
            }
        objects += [deployment, service, *others]
    text = yaml.dump_all(objects, Dumper=WithoutAliases)
    report = benchmark.pedantic(lint_text, [text], rounds=3)
    assert [each.rule for each in report.findings] == ["selects-nothing"] * (count // 40)
