"""The Grafana dashboard's queries, put to a real Prometheus that scrapes a real process."""

import json
import math
from contextlib import closing, suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from backends import Backends
from installing import ROOT
from operating import samples
from running import running
from waiting import eventually, eventually_equal

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import fetch

DASHBOARD = json.loads((ROOT / "manifests/grafana/slicekit.json").read_text())


def start_prometheus(nursery, target):
    """Returns a function that gives a query's values."""
    port, settings = nursery.reserve_port(), nursery.folder / "prometheus.json"
    job = {"job_name": "slicekit", "static_configs": [{"targets": [target]}]}
    settings.write_text(json.dumps({"scrape_configs": [job | {"scrape_interval": "500ms"}]}))
    flags = f"--config.file={settings}", f"--web.listen-address=127.0.0.1:{port}"
    nursery.spawn("prometheus", [fetch("prometheus") / "prometheus", *flags], cwd=nursery.folder)

    def values(expression):
        query = expression.replace("$job", "slicekit").replace("$__rate_interval", "5m")
        url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}"
        with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
            found = (float(each["value"][1]) for each in json.load(reply)["data"]["result"])
            return sorted(each for each in found if not math.isnan(each))
        return []

    return values


def test_every_query_has_an_answer_and_the_series_of_backends_are_bounded(cluster, namespace):
    identity = f"{namespace}.example.com"
    backends = Backends(cluster, namespace, ExternalBackend, identity)
    for name in "abc":
        backends.add_service(name)
        backends.add(name, serviceName=name, addresses=["192.0.2.1"])
    options = "--enable=external-backends", f"--identity={identity}", f"--namespace={namespace}"
    options += "--allow-cidr=192.0.2.0/24", "--backend-metrics=2", "--no-leader-elect"
    with running(cluster, *options) as replica, closing(Nursery()) as nursery:
        values = start_prometheus(nursery, f"127.0.0.1:{replica.port}")
        eventually_equal(lambda: values("slicekit_backend_ready_addresses"), [3])
        backends.change("c", endpoints=[{"address": "192.0.2.2", "ready": False}])

        def shown(title):
            (panel,) = (each for each in DASHBOARD["panels"] if each["title"] == title)
            return [values(each["expr"]) for each in panel["targets"]]

        eventually_equal(lambda: shown("Addresses of backends"), [[4], [3], [3]])
        for panel in DASHBOARD["panels"]:
            eventually(lambda panel=panel: all(shown(panel["title"])))
        assert shown("Leaders") == [[1]]
        assert shown("Unhealthy addresses, by backend") == [[1]]
        named = {each.labels.get("backend") for each in samples(replica)}
        assert named == {None, f"{namespace}/a", f"{namespace}/c"}  # Trouble comes first.
        assert values("slicekit_per_backend_omitted") == [1]
