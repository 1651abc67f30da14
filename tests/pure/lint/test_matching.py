"""Selectors against their targets."""

import copy
import random

import pytest
from linting import (
    SERVICE_NAME,
    brief_of,
    budget,
    containers_in,
    endpoint_slice,
    expression,
    found,
    found_by,
    in_empty_repository,  # noqa: F401
    in_namespace,
    job_with,
    linted,
    manifest,
    network_policy,
    save,
    service_with,
    template,
    workload,
)

from slicekit.labels import Policy, Selector, lint_objects
from slicekit.labels.lint.rules.expressions import Condition

CART = {"app": "cart"}
HTTP = {"ports": [{"name": "http", "containerPort": 8080}]}
COMPLETE = Policy(complete=True)
NOTHING, TOO_MUCH, PORT = ["selects-nothing?"], ["selects-too-much?"], ["target-port?"]
LOST = ["selects-nothing"]


def cart(labels=CART, name="cart", **options):
    return workload(name=name, labels=labels, container=HTTP, **options)


def monitor(kind, labels, **spec):
    spec["selector"] = {"matchLabels": labels}
    return manifest("monitoring.coreos.com/v1", kind, spec=spec)


def peer(**selectors):
    allowed = {name: {"matchLabels": labels} for name, labels in selectors.items()}
    spec = {"podSelector": {}, "ingress": [{"from": [allowed]}]}
    return manifest("networking.k8s.io/v1", "NetworkPolicy", spec=spec)


def backend(kind="PodBackend", service="web", **spec):
    return manifest("slicekit.dev/v1alpha1", kind, spec={"serviceName": service, **spec})


def placed(affinity, labels, own=None, **term):
    term |= {"topologyKey": "zone", "labelSelector": {"matchLabels": labels}}
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    own = own or {"app": "other"}
    return workload(labels=own, template=template(own, affinity={affinity: terms}))


SELECTING_PODS = {
    "Service": lambda labels: service_with(selector=labels),
    "budget": budget,
    "policy": lambda labels: network_policy({"matchLabels": labels}),
    "peer": lambda labels: peer(podSelector=labels),
    "affinity": lambda labels: placed("podAffinity", labels),
    "anti-affinity": lambda labels: placed("podAntiAffinity", labels),
    "PodMonitor": lambda labels: monitor("PodMonitor", labels),
    "PodBackend": lambda labels: backend(selector={"matchLabels": labels}),
}


@pytest.mark.parametrize("make", SELECTING_PODS.values(), ids=SELECTING_PODS)
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (CART, []),
        ({"app": "carts"}, NOTHING),
        ({"app": "Cart"}, NOTHING),
        ({"app": "crat"}, NOTHING),
        ({"apps": "cart"}, NOTHING),
        ({"app.kubernetes.io/name": "cart"}, NOTHING),
        ({"app": "cart", "tier": "api"}, NOTHING),
        ({"only-on": "deployment"}, NOTHING),
        ({"app": "postgres"}, []),
        ({"app": "cart-2"}, []),
        ({"app": "cart", "role": "master"}, []),
        ({"app": "cart", "operator": "leader"}, []),
        ({"app": "cart", "statefulset.kubernetes.io/pod-name": "cart-0"}, []),
    ],
)
def test_no_match_is_a_finding_only_beside_a_near_miss(make, labels, expected):
    deployment = cart()
    deployment["metadata"]["labels"] = {"only-on": "deployment"}
    # The Pods of `tier=api` may be a part of the application that an operator makes.
    is_lost = make is SELECTING_PODS["Service"] and expected and "tier" not in labels
    assert found(deployment, make(labels)) == (LOST if is_lost else expected)


def test_the_near_miss_is_named_with_its_place():
    save("a.yaml", cart())
    save("b.yaml", service_with(selector={"app": "carts"}))
    (finding,) = linted(".")["findings"]
    assert finding["file"] == "b.yaml"
    assert "Deployment cart (a.yaml:11) has 'app=cart' where 'app=carts'" in finding["message"]


def test_a_workload_of_the_same_name_is_a_near_miss():
    assert found(cart(), service_with("cart-svc", selector={"app": "basket"})) == LOST
    assert found(cart(), service_with("cart", selector=CART | {"a": "b"})) == LOST


def test_an_operator_is_no_near_miss_for_the_pods_that_it_makes():
    operator = cart({"app": "db", "component": "operator"}, "db-operator")
    metrics = service_with("metrics", selector={"app": "db", "component": "operator"})
    assert found(operator, metrics, service_with(selector={"app": "db", "component": "sql"})) == []


def test_a_selector_looks_only_in_its_namespaces():
    service = in_namespace("shop", service_with(labels=CART))
    elsewhere = in_namespace("monitoring", monitor("ServiceMonitor", CART))
    assert found(service, elsewhere) == NOTHING
    for reach in ({"any": True}, {"matchNames": ["shop"]}):
        reaching = monitor("ServiceMonitor", CART, namespaceSelector=reach)
        assert found(service, in_namespace("monitoring", reaching)) == []
    assert found(cart(), in_namespace("shop", budget(CART)), policy=COMPLETE) == []


def test_a_service_monitor_selects_the_labels_of_a_service_and_not_its_selector():
    assert found(service_with(selector=CART), monitor("ServiceMonitor", CART)) == NOTHING


def test_a_namespace_has_its_name_under_one_key_only():
    namespace = manifest("v1", "Namespace", "edge")
    assert found(namespace, peer(namespaceSelector={"name": "edge"})) == NOTHING
    assert found(namespace, peer(namespaceSelector={"kubernetes.io/metadata.name": "edge"})) == []


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"app": "broker", "part": "quorum"}, []),
        ({"app": "broker-quorum", "part": "quorum"}, NOTHING),
        ({"app": "demo"}, NOTHING),
        ({"app": "database", "part": "quorum"}, []),
        ({"app": "broker-cache"}, []),
    ],
)
def test_an_anti_affinity_may_not_nearly_match_its_own_pods(labels, expected):
    assert found(placed("podAntiAffinity", labels, {"app": "broker", "part": "quorum"})) == expected


def test_an_affinity_looks_in_the_namespaces_that_it_names():
    pods = in_namespace("shop", cart())
    assert found(pods, in_namespace("a", placed("podAffinity", CART))) == NOTHING
    assert found(pods, in_namespace("a", placed("podAffinity", CART, namespaces=["shop"]))) == []


def selecting_namespaces(labels):
    selector = {"matchLabels": labels}
    listener = {"allowedRoutes": {"namespaces": {"selector": selector}}}
    webhook = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    return [
        peer(namespaceSelector=labels),
        placed("podAffinity", CART, namespaceSelector=selector),
        manifest(*webhook, webhooks=[{"namespaceSelector": selector}]),
        manifest("gateway.networking.k8s.io/v1", "Gateway", spec={"listeners": [listener]}),
        manifest(
            "monitoring.coreos.com/v1", "Prometheus", spec={"ruleNamespaceSelector": selector}
        ),
    ]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"team": "shop"}, []),
        ({"team": "elsewhere"}, []),
        ({"team": "shpo"}, NOTHING),
        ({"name": "kube-system"}, NOTHING),
        ({"kubernetes.io/name": "kube-system"}, NOTHING),
        ({"metadata.name": "kube-system"}, NOTHING),
        ({"kubernetes.io/metadata.name": "kube-system"}, []),
        ({"name": "default"}, []),
    ],
)
def test_selectors_of_namespaces(labels, expected):
    namespace = manifest("v1", "Namespace", "default", {"team": "shop", "name": "default"})
    for each in selecting_namespaces(labels):
        assert found(namespace, each) == expected


@pytest.mark.parametrize(("release", "expected"), [("shop", []), ("shops", NOTHING)])
def test_selectors_of_other_kinds(release, expected):
    labels, selector = {"release": "shop"}, {"matchLabels": {"release": release}}
    prometheus, role = "monitoring.coreos.com/v1", ("rbac.authorization.k8s.io/v1", "ClusterRole")
    for target, selecting in [
        (
            (prometheus, "PrometheusRule"),
            manifest(prometheus, "Prometheus", spec={"ruleSelector": selector}),
        ),
        (
            ("v1", "PersistentVolume"),
            manifest("v1", "PersistentVolumeClaim", spec={"selector": selector}),
        ),
        (role, manifest(*role, "all", aggregationRule={"clusterRoleSelectors": [selector]})),
    ]:
        assert found(manifest(*target, labels=labels, spec={}), selecting) == expected


@pytest.mark.parametrize(("port", "gets_traffic"), [(8080, True), ("http", False)])
def test_a_pod_that_lacks_the_named_port_is_not_said_to_get_traffic(port, gets_traffic):
    service = service_with(selector=CART, ports=[{"port": 80, "targetPort": port}])
    (finding,) = lint_objects([cart(), job_with(CART), service]).findings
    assert ("can then get traffic" in finding.message) == gets_traffic
    check = manifest("v1", "Pod", "check", CART, {"annotations": {"helm.sh/hook": "test"}})
    assert found(cart(), check, service) == TOO_MUCH * gets_traffic


@pytest.mark.parametrize(("labels", "expected"), [(CART, []), ({"app": "other"}, NOTHING)])
def test_a_spread_constraint_must_count_some_pods(labels, expected):
    constraint = {"topologyKey": "zone", "labelSelector": {"matchLabels": labels}}
    assert found(cart(template=template(CART, topologySpreadConstraints=[constraint]))) == expected


def test_in_complete_input_no_match_is_enough_except_for_peers_elsewhere():
    assert found(budget(CART), policy=COMPLETE) == NOTHING
    assert found(service_with(selector=CART), policy=COMPLETE) == LOST
    assert found(peer(podSelector={"k8s-app": "dns"}, namespaceSelector={}), policy=COMPLETE) == []


@pytest.mark.parametrize("use", ["Service", "budget", "PodBackend"])
def test_pods_that_run_once_are_too_much(use):
    exact = CART | {"component": "api"}
    hook = {"annotations": {"helm.sh/hook": "test"}}
    for passing in (job_with(CART), manifest("v1", "Pod", "check", CART, hook)):
        assert found(cart(exact), passing, SELECTING_PODS[use](CART)) == TOO_MUCH
        assert found(cart(exact), passing, SELECTING_PODS[use](exact)) == []


def test_a_service_may_be_for_a_job_and_a_policy_may_cover_one():
    assert found(job_with(CART), service_with(selector=CART)) == []
    assert found(cart(CART | {"a": "b"}), job_with(CART), SELECTING_PODS["policy"](CART)) == []


def test_one_overlap_is_one_finding():
    assert found(cart(), job_with(CART)) == TOO_MUCH
    assert found(cart(), job_with(CART), service_with(selector=CART)) == TOO_MUCH
    assert found(cart(), cart(name="worker")) == TOO_MUCH


def test_a_pod_may_have_only_one_budget():
    pods = cart(CART | {"team": "a"})
    assert found(pods, budget(CART, "a"), budget({"team": "a"}, "b")) == TOO_MUCH
    assert found(pods, budget(CART, "a"), budget({}, "all")) == TOO_MUCH
    assert found(pods, budget(CART, "a"), in_namespace("other", budget(CART, "b"))) == []


def test_two_workloads_may_share_a_service_if_both_have_its_port():
    service = service_with(selector=CART, ports=[{"port": 80, "targetPort": 8080}])
    stable = cart(CART | {"track": "stable"})
    assert found(service, stable, cart(CART | {"track": "canary"}, "canary")) == []
    assert found(service, stable, workload(labels=CART | {"track": "worker"})) == TOO_MUCH


def test_a_monitor_may_not_scrape_a_job_or_the_same_pods_twice():
    ports, pods = [{"port": "http"}], cart(CART | {"a": "b"})
    of_pods = monitor("PodMonitor", CART, podMetricsEndpoints=ports)
    listening = job_with(CART, template=template(CART, containers=[HTTP]))
    assert (found(pods, job_with(CART), of_pods), found(pods, listening, of_pods)) == ([], TOO_MUCH)
    of_services = monitor("ServiceMonitor", CART, endpoints=ports)
    usual = service_with(labels=CART, selector=CART)
    assert found(usual, service_with("headless", CART, selector=CART), of_services) == TOO_MUCH
    assert found(usual, service_with("other", CART, selector={"a": "b"}), of_services) == []


def test_a_second_service_may_not_ask_for_a_label_that_the_pods_lack():
    metrics = service_with("metrics", selector=CART | {"component": "metrics"})
    assert found(cart(), service_with(selector=CART), metrics) == NOTHING


def test_folders_of_plain_files_are_apart_if_anything_under_them_is_defined_in_both():
    for folder in ("staging", "prod"):
        save(f"{folder}/services/cart.yaml", in_namespace("shop", service_with(selector=CART)))
    save("prod/apps/cart.yaml", in_namespace("shop", cart(CART | {"a": "b"})))
    save("prod/jobs/migrate.yaml", in_namespace("shop", job_with(CART)))
    assert found_by(".") == [("prod/services/cart.yaml", "selects-too-much")]


def test_a_match_in_the_files_of_another_cluster_is_no_excuse():
    for folder, labels in {"prod": CART, "staging": {"app": "carts"}}.items():
        save(f"{folder}/service.yaml", service_with(selector=CART))
        save(f"{folder}/deployment.yaml", cart(labels))
    assert found_by(".") == [("staging/service.yaml", "selects-nothing")]


def test_folders_that_define_the_same_object_are_for_different_clusters():
    save("staging/all.yaml", in_namespace("shop", cart(name="cart-staging")))
    save("prod/all.yaml", in_namespace("shop", cart(name="cart-prod")))
    assert [rule for _, rule in found_by(".")] == ["selects-too-much"]
    for folder in ("staging", "prod"):
        save(f"{folder}/service.yaml", service_with(selector=CART))
    assert found_by(".") == []


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ({"targetPort": "http"}, []),
        ({"targetPort": 9090}, []),
        ({"targetPort": "http-envoy-prom"}, []),
        ({"targetPort": "web"}, PORT),
        ({"targetPort": "http", "protocol": "UDP"}, PORT),
    ],
)
def test_a_named_target_port_must_be_on_a_selected_pod(port, expected):
    ports = [{"port": 80, **port}]
    assert found(cart(), service_with(selector=CART, ports=[*ports, {"port": 81}])) == expected
    assert found(cart(), service_with(selector=CART, ports=ports)) == ["target-port"] * len(
        expected
    )
    chosen = backend(selector={"matchLabels": CART})
    assert found(cart(), service_with(ports=ports), chosen) == expected


def test_a_headless_service_may_have_spare_ports():
    spare, served = {"name": "tls", "targetPort": "tls"}, {"name": "http", "targetPort": "http"}
    assert found(cart(), service_with(selector=CART, clusterIP="None", ports=[spare])) == PORT
    assert found(cart(), service_with(selector=CART, clusterIP="None", ports=[spare, served])) == []


@pytest.mark.parametrize(("name", "expected"), [("http", []), ("metrics", PORT)])
def test_monitors_and_policies_name_ports_too(name, expected):
    ports = [{"port": name}]
    assert found(cart(), monitor("PodMonitor", CART, podMetricsEndpoints=ports)) == expected
    scraper = monitor("ServiceMonitor", CART, endpoints=ports)
    assert found(service_with(labels=CART), scraper) == expected
    policy = network_policy({"matchLabels": CART})
    policy["spec"]["ingress"] = [{"ports": ports}]
    assert found(cart(), policy) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda name: endpoint_slice(labels={SERVICE_NAME: name}),
        lambda name: backend("ExternalBackend", name),
        lambda name: backend("PodBackend", name),
    ],
)
def test_a_missing_service(make):
    ledger, missing = service_with("ledger"), ["missing-service?"]
    assert found(ledger, make("ledger")) == found(ledger, make("other")) == []
    assert found(ledger, make("legder")) == missing
    assert found(in_namespace("a", ledger), in_namespace("b", make("ledger"))) == missing
    assert found(ledger, make("other"), policy=COMPLETE) == missing


@pytest.mark.parametrize(
    ("spec", "ports", "expected"),
    [
        ({}, [{"name": "http", "port": 81}], []),
        ({"selector": CART}, [], ["backend-service?"]),
        ({"type": "ExternalName"}, [], ["backend-service?"]),
        ({}, [{"name": "web", "port": 81}], ["backend-port?"]),
        ({"ports": [{"name": "http", "targetPort": "web"}]}, [], ["backend-port?"]),
        ({"ports": [{"name": "http", "targetPort": "web"}]}, [{"name": "http", "port": 81}], []),
    ],
)
def test_a_backend_against_its_service(spec, ports, expected):
    assert found(service_with(**spec), backend("ExternalBackend", ports=ports)) == expected


@pytest.mark.long
def test_no_field_of_the_wrong_type_raises():
    ports = [{"port": "http", "name": "http", "targetPort": "http"}]
    objects = [
        cart(),
        job_with(CART),
        service_with(labels=CART, ports=ports),
        peer(podSelector={"app": "carts"}, namespaceSelector=CART),
        monitor("ServiceMonitor", CART, endpoints=ports, namespaceSelector={"matchNames": ["a"]}),
        backend(selector={"matchExpressions": [expression("app", "In", "carts")]}),
        backend("ExternalBackend", ports=ports),
    ]
    objects, rules = copy.deepcopy(objects), set()
    for obj in objects:
        for holder, key in list(containers_in(obj)):
            right = holder[key]
            for holder[key] in (None, "x", [None], {"": {}}):
                rules.update(found(obj, objects[0], objects[2], policy=COMPLETE))
            holder[key] = right
    assert {*NOTHING, *TOO_MUCH, *PORT, "backend-port?"} <= rules


def test_the_index_finds_a_match_exactly_when_there_is_one():
    draw = random.Random(1)
    choices = [("Exists",), ("DoesNotExist",), ("In", "p"), ("In", "p", "q"), ("NotIn", "p")]
    outcomes = set()
    for _ in range(100):
        pods = [{key: draw.choice("pqr") for key in draw.sample("abc", 2)} for _ in range(3)]
        spec = {
            "matchExpressions": [
                expression(k, *draw.choice(choices)) for k in draw.sample("abc", 2)
            ]
        }
        objects = [manifest("v1", "Pod", labels=each) for each in pods]
        matches = any(map(Selector.from_spec(spec).matches, pods))
        assert found(*objects, network_policy(spec), policy=COMPLETE) == NOTHING * (not matches)
        outcomes.add(matches)
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["web-{}", "wbe-{}", "made-by-an-operator-{}"])
def test_comparisons_grow_no_faster_than_the_input(monkeypatch, name):
    holds, calls = Condition.holds, []
    monkeypatch.setattr(Condition, "holds", lambda *both: calls.append(1) or holds(*both))

    def comparisons(count):
        calls.clear()
        shop = {"instance": "shop"}
        objects = [cart(shop | {"app": f"web-{n}"}, f"d{n}") for n in range(count)]
        objects += [budget(shop | {"app": name.format(n)}, f"b{n}") for n in range(count)]
        lint_objects(objects)
        return len(calls)

    assert 0 < comparisons(200) <= 12 * comparisons(20)


def test_a_monitor_of_one_namespace_is_not_held_to_the_ports_of_a_sample_without_one():
    reach = {"matchNames": ["shop"]}
    scraper = monitor("ServiceMonitor", CART, endpoints=[{"port": "a"}], namespaceSelector=reach)
    save("monitoring/monitor.yaml", scraper)
    save("samples/service.yaml", service_with(labels=CART))
    assert brief_of() == []
    save("samples/service.yaml", in_namespace("shop", service_with(labels=CART)))
    assert brief_of() == ["target-port?"]
