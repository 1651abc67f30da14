"""The programs that read EndpointSlices, each by its own rule.

Each takes a Service's endpoints and the Pods that are Ready, by name. It returns the addresses that
it may send a new request to.
"""

from collections import defaultdict


def _address(endpoint):
    return endpoint["addresses"][0]


def _is(endpoint, condition):
    return endpoint["conditions"].get(condition, condition != "terminating")


def _pod(endpoint):
    return endpoint.get("targetRef", {}).get("name")


def kube_proxy(endpoints, ready_pods):
    """Of two entries for one address it keeps either, so this takes the worse."""
    copies = defaultdict(list)
    for each in endpoints:
        copies[_address(each)].append(each)

    def having(*conditions):
        return {a for a, same in copies.items() if all(_is(e, c) for e in same for c in conditions)}

    return having("ready") or having("serving", "terminating")


def traefik(endpoints, ready_pods):
    return {_address(e) for e in endpoints if _is(e, "serving") and not _is(e, "terminating")}


def by_readiness(endpoints, ready_pods):
    """Istio's sidecars, Envoy Gateway, CoreDNS and Cilium."""
    return {_address(each) for each in endpoints if _is(each, "ready")}


def aws(endpoints, ready_pods):
    return {_address(e) for e in endpoints if _pod(e) in ready_pods and not _is(e, "terminating")}


def gke(endpoints, ready_pods):
    return {_address(each) for each in endpoints if not _is(each, "terminating")}


def istio_ambient(endpoints, ready_pods):
    return {_address(each) for each in endpoints if _pod(each) in ready_pods}


FOR_ANY_ADDRESS = kube_proxy, traefik, by_readiness, gke
FOR_PODS = aws, istio_ambient
