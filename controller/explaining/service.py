"""Explaining a Service. Its slices say who gets traffic, and statuses and Pods say why. No I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher

import attrs

from slicekit.controller.builtin.backends.allowlist import parse_address
from slicekit.controller.builtin.backends.multus import network_addresses
from slicekit.controller.builtin.backends.spec import BACKENDS
from slicekit.controller.builtin.pods import pod_addresses
from slicekit.controller.explaining.causes import cause
from slicekit.controller.explaining.explanation import Cause, Entry, Explanation
from slicekit.controller.kinds import Object, field_at
from slicekit.controller.writing.marks import OWNER_ANNOTATION, controller_reference
from slicekit.labels import Selector
from slicekit.labels.identity import ENDPOINTSLICE_PREFIX, manager_label

_MANAGED_BY = manager_label(ENDPOINTSLICE_PREFIX)
_MOST_NEAR_MISSES = 5
_UNTRUSTED = "NoLeader", "NoController", "Outdated", "Waiting"
"""With these, a backend's status is not about the present."""
_SAYS_NO = "ProbeFailed", "Follower"


@attrs.frozen(kw_only=True)
class Scene:
    """What the cluster has that bears on one Service."""

    namespace: str
    name: str
    service: Object | None
    slices: list[Object]
    backends: dict[str, Object]
    """By Kind/name."""
    troubles: dict[str, Cause]
    """Of the owners that are not Ready or not served, by Kind/name."""
    pods: list[Object]
    events: list[Cause]
    unread: list[str]


def explain_service(scene: Scene, wanted: str | None) -> Explanation:
    """`wanted` is one address, whose port is ignored, or the name of a Pod. None stands for all."""
    if with_port := re.fullmatch(r"([\d.]+):\d+|\[(.+)\](?::\d+)?", wanted or ""):
        wanted = with_port[1] or with_port[2]
    explainer = _Explainer(scene, wanted and _normal(wanted))
    everything = explainer.entries()
    entries = [each for each in everything if explainer.is_wanted(each.key, each.pod)]
    if wanted and not entries:
        entries = [Entry(key=wanted, is_served=False, cause=explainer.why_unlisted())]
    return Explanation(
        subject=f"Service {scene.namespace}/{scene.name}",
        is_service=True,
        entries=sorted(entries, key=_order),
        problems=list(explainer.problems(everything)),
        unread=list(dict.fromkeys(scene.unread)),
    )


class _Explainer:
    def __init__(self, scene: Scene, wanted: str | None) -> None:
        self._scene, self._wanted = scene, wanted
        self._spec: Object = scene.service["spec"] if scene.service else {}
        self._pods = {(p["metadata"]["namespace"], p["metadata"]["name"]): p for p in scene.pods}
        self._states = defaultdict[tuple[str, str], list[Object]](list)
        """The rows of the backends' statuses, by backend and address."""
        for name, backend in scene.backends.items():
            for row in field_at(backend, "status.addressStates") or ():
                self._states[name, row["address"]].append(row)
        self._families_with_ready = {
            each["addressType"]
            for each in scene.slices
            if any(_conditions(it).get("ready", True) for it in each.get("endpoints") or ())
        }

    def is_wanted(self, address: str, pod: str | None) -> bool:
        return self._wanted is None or self._wanted in (address, pod)

    def entries(self) -> list[Entry]:
        entries = [each for slice_ in self._scene.slices for each in self._published(slice_)]
        known = defaultdict[tuple[str | None, str], list[tuple[int, ...]]](list)
        for each in entries:
            known[each.owner, each.key].append(each.ports)
        for each in self._held_back():
            if not any(set(each.ports) <= set(ports) for ports in known[each.owner, each.key]):
                known[each.owner, each.key].append(each.ports)
                entries.append(each)
        addresses = {each.key for each in entries}
        entries += [each for each in self._asked_for() if each.key not in addresses]
        entries += self._unselected({each.pod for each in entries})
        serving = defaultdict[str, list[Entry]](list)
        for each in entries:
            serving[each.key] += [each] if each.is_served else []
        return [_with_rival(each, serving[each.key]) for each in self._without_other_roles(entries)]

    def _without_other_roles(self, entries: list[Entry]) -> Iterator[Entry]:
        """Drops an address's failed probe if it passes another backend's.

        A replica says no to the primary's probe, and the primary to the replicas'. Neither is
        broken, and the backend whose probe it passes says whether it gets traffic.
        """
        passing = {
            (each.key, each.ports)
            for each in entries
            if field_at(self._scene.backends.get(each.owner or ""), "spec.probe")
            if (each.cause.reason == "Standby" if each.cause else each.is_served)
        }
        for each in entries:
            says_no = not each.child and each.cause and each.cause.reason in _SAYS_NO
            if not (says_no and (each.key, each.ports) in passing):
                yield each

    def problems(self, entries: Iterable[Entry]) -> Iterator[tuple[str, Cause]]:
        scene, subject = self._scene, f"Service/{self._scene.name}"
        if unusable := self._unusable():
            yield subject, unusable
        elif not (scene.slices or scene.backends or self._spec.get("selector")):
            yield subject, cause("NoPublisher")
        elif not any(each.is_served for each in entries):
            yield subject, cause("NoAddress")
        yield from scene.troubles.items()
        yield from () if scene.unread else self._abandoned_slices()
        for owner, _, namespace, selector in self._selectors():
            pods = (p for p in scene.pods if p["metadata"]["namespace"] == namespace)
            if not scene.unread and not any(selector.matches(_labels(pod)) for pod in pods):
                yield owner, cause("NotSelected", f"no Pod in {namespace} matches {selector}")
        for name, backend in scene.backends.items():
            if counts := _uncounted(backend):
                words = f"its status has no room to name all addresses; it also has {counts}"
                yield name, Cause("MoreAddresses", words)
        yield from ((f"Event on {subject}", each) for each in scene.events)

    def why_unlisted(self) -> Cause:
        hidden = [
            f"{name} may have it, behind a name or in another cluster"
            for name, backend in self._scene.backends.items()
            if "cluster" in backend["spec"] or _uncounted(backend)
        ]
        return cause("NotListed", "; ".join(hidden))

    def _abandoned_slices(self) -> Iterator[tuple[str, Cause]]:
        kinds = {kind.resource: kind.name for kind in BACKENDS}
        for metadata in (each["metadata"] for each in self._scene.slices):
            owner = metadata.get("annotations", {}).get(OWNER_ANNOTATION, "")
            resource, _, name = owner.partition("/")
            if resource in kinds and f"{kinds[resource]}/{name}" not in self._scene.backends:
                words = f"it was written for {kinds[resource]}/{name}"
                yield f"EndpointSlice/{metadata['name']}", cause("BackendGone", words)

    def _unusable(self) -> Cause | None:
        if not self._scene.service:
            return cause("ServiceNotFound")
        return cause("ServiceIsExternalName") if self._spec["type"] == "ExternalName" else None

    def _published(self, slice_: Object) -> Iterator[Entry]:
        metadata, ports = slice_["metadata"], slice_.get("ports") or ()
        reference = controller_reference(metadata)
        owner = reference and f"{reference['kind']}/{reference['name']}"
        numbers = tuple(sorted(each["port"] for each in ports if each.get("port")))
        for endpoint in slice_.get("endpoints") or ():
            address, target = _normal(endpoint["addresses"][0]), endpoint.get("targetRef") or {}
            name = target.get("name") if target.get("kind") == "Pod" else None
            pod = self._pods.get((target.get("namespace", metadata["namespace"]), name))
            is_served, why = self._judge(slice_, endpoint, pod)
            row = self._row(owner or "", address, numbers)
            # A backend knows why it lists an address as it does, but a Pod's own words say more.
            if row and (not why or why.reason == "NotReady"):
                why = self._from_status(owner or "", row)
            trouble = self._scene.troubles.get(owner or "")
            if why and why.reason == "PortNotFound" and trouble:
                why = trouble if trouble.reason == "PortNotResolved" else why
            yield Entry(
                key=address,
                is_served=is_served,
                cause=why,
                manager=metadata["labels"].get(_MANAGED_BY),
                owner=owner or None,
                child=f"EndpointSlice/{metadata['name']}",
                pod=name,
                ports=numbers,
            )

    def _judge(
        self, slice_: Object, endpoint: Object, pod: Object | None
    ) -> tuple[bool, Cause | None]:
        """As kube-proxy does, or for a headless Service as DNS does."""
        spec, conditions = self._spec, _conditions(endpoint)
        is_headless = spec.get("clusterIP") == "None"
        if unusable := self._unusable():
            return False, unusable
        if slice_["addressType"] not in spec["ipFamilies"]:
            return False, cause("WrongAddressFamily")
        ports = spec.get("ports") or ()
        # kube-proxy ignores a port that has no number.
        numbered = [each for each in slice_.get("ports") or () if each.get("port")]
        offered = {(each.get("name", ""), each["protocol"]) for each in numbered}
        lacking = [p for p in ports if (p.get("name", ""), p["protocol"]) not in offered]
        why = _port_cause(lacking, offered, pod) if lacking else None
        if why and len(lacking) == len(ports) and not is_headless:
            return False, why
        is_local = spec.get("internalTrafficPolicy") == "Local" and spec["type"] == "ClusterIP"
        if is_local and not is_headless and "nodeName" not in endpoint:
            return False, cause("LocalTrafficPolicy")
        if conditions.get("ready", True):
            return True, why
        if conditions.get("terminating"):
            is_needed = not is_headless and slice_["addressType"] not in self._families_with_ready
            return is_needed and conditions.get("serving", True), cause("Terminating")
        return False, (pod and _pod_cause(pod)) or cause("NotReady")

    def _row(self, owner: str, address: str, ports: tuple[int, ...]) -> Object | None:
        rows = self._states.get((owner, address), ())
        return next((each for each in rows if each.get("port") in (None, *ports)), None)

    def _from_status(self, owner: str, row: Object) -> Cause:
        reason, detail = row["reason"], row.get("message")
        trouble = self._scene.troubles.get(owner)
        if trouble and trouble.reason in _UNTRUSTED:
            return attrs.evolve(trouble, message=f"{trouble.message}; it was last {reason}")
        if trouble and reason == "NotStored":
            return attrs.evolve(trouble, since=row["since"])
        if reason == "NotAllowed" and detail:
            reason, _, detail = detail.partition(": ")
        elif reason == "Standby":
            detail = ", ".join(self._scene.backends[owner]["status"].get("activeBackends", ()))
        return cause(reason, detail, row["since"])

    def _held_back(self) -> Iterator[Entry]:
        for (owner, address), rows in self._states.items():
            for row in rows:
                yield Entry(
                    key=address,
                    is_served=False,
                    cause=self._from_status(owner, row),
                    manager=self._scene.backends[owner]["spec"]["controllerName"],
                    owner=owner,
                    pod=row.get("pod"),
                    ports=(row["port"],) if "port" in row else (),
                )

    def _asked_for(self) -> Iterator[Entry]:
        """Every address that a spec or a selector names, as if nothing else were known of it."""
        for owner, backend in self._scene.backends.items():
            spec, why = backend["spec"], self._why_absent(owner)
            listed = (each["address"] for each in spec.get("endpoints", ()))
            for address in dict.fromkeys(map(_normal, (*spec.get("addresses", ()), *listed))):
                manager = spec["controllerName"]
                yield Entry(key=address, is_served=False, cause=why, manager=manager, owner=owner)
        for owner, manager, namespace, selector in self._selectors():
            why = self._why_absent(owner)
            network = field_at(self._scene.backends.get(owner), "spec.network")
            for (place, name), pod in self._pods.items():
                if place == namespace and selector.matches(_labels(pod)):
                    own = None if _is_running(pod) else _pod_cause(pod)
                    yield from (
                        Entry(
                            key=address,
                            is_served=False,
                            cause=own or why,
                            manager=manager,
                            owner=owner,
                            pod=name,
                        )
                        for address in self._addresses_of(pod, network)
                    )

    def _addresses_of(self, pod: Object, network: str | None) -> list[str]:
        """Those that could be published, or else an empty one."""
        addresses = pod_addresses(pod) if _is_running(pod) else []
        if network:
            addresses = []
            with suppress(ValueError):
                addresses = list(map(str, network_addresses(pod, network)))
        families = self._spec.get("ipFamilies") or ("IPv4", "IPv6")
        usable = [each for each in addresses if ("IPv6" if ":" in each else "IPv4") in families]
        return list(map(_normal, usable or addresses)) or [""]

    def _why_absent(self, owner: str) -> Cause:
        trouble = self._scene.troubles.get(owner)
        if trouble and trouble.reason in _UNTRUSTED:
            return trouble
        counts = _uncounted(self._scene.backends.get(owner, {}))
        if len(counts) == 1 and not counts.keys() & {"NotAllowed", "NotStored"}:
            return cause(*counts)
        return trouble or self._unusable() or cause("NotPublished")

    def _selectors(self) -> Iterator[tuple[str, str | None, str, Selector]]:
        """Each with its owner, manager and namespace."""
        scene = self._scene
        if labels := self._spec.get("selector"):
            yield f"Service/{scene.name}", None, scene.namespace, Selector.from_labels(labels)
        for owner, backend in scene.backends.items():
            spec = backend["spec"]
            if "selector" in spec and "cluster" not in spec:
                with suppress(ValueError):  # The backend's own problem then says so.
                    selector = Selector.from_spec(spec["selector"])
                    place = spec.get("namespace", scene.namespace)
                    yield owner, spec["controllerName"], place, selector

    def _unselected(self, listed: set[str | None]) -> Iterator[Entry]:
        """The Pod that was asked about, or else those that a selector has nearly matched."""
        for owner, _, namespace, selector in self._selectors():
            misses = []
            for (place, name), pod in self._pods.items():
                unmet = [it for it in selector.requirements if not it.matches(_labels(pod))]
                if place != namespace or not unmet or name in listed:
                    continue
                words = f"{owner} selects {', '.join(map(str, unmet))}, and the Pod has "
                words += ", ".join(f"{k}={v}" for k, v in _labels(pod).items()) or "no labels"
                is_near = len(unmet) == 1 and _resembles(str(unmet[0]), _labels(pod))
                why = cause("NotSelected", words)
                misses += [
                    Entry(key=address, is_served=False, cause=why, pod=name)
                    for address in pod_addresses(pod) or [""]
                    if (self.is_wanted(address, name) if self._wanted else is_near)
                ]
            yield from misses[:_MOST_NEAR_MISSES]


def _with_rival(entry: Entry, serving: Iterable[Entry]) -> Entry:
    """Proxies merge a Service's slices. Of two listings, kube-proxy keeps either."""
    if not entry.is_served and entry.cause:
        for other in serving:
            if not entry.ports or set(entry.ports) & set(other.ports):
                who = other.owner or other.manager or "someone"
                words = f"{entry.cause.message}; but {who} lists it as ready in {other.child}"
                why = attrs.evolve(entry.cause, message=words)
                if entry.child:
                    words += ", and each kube-proxy follows either listing"
                    why = attrs.evolve(why, message=words, advice="remove one of the listings")
                return attrs.evolve(entry, is_served=True, cause=why)
    return entry


def _port_cause(lacking: list[Object], offered: set[tuple[str, str]], pod: Object | None) -> Cause:
    containers = field_at(pod, "spec.containers") or ()
    present = {port.get("name") for each in containers for port in each.get("ports") or ()}
    targets = [each["targetPort"] for each in lacking]
    names = [each for each in targets if isinstance(each, str) and each not in present]
    if pod and names:
        return cause("PortNotResolved", f"no container has a port named {', '.join(names)}")

    def shown(ports: Iterable[tuple[str, str]]) -> str:
        return ", ".join(f"{name or 'unnamed'}/{protocol}" for name, protocol in ports) or "none"

    wanted = shown((each.get("name", ""), each["protocol"]) for each in lacking)
    return cause("PortNotFound", f"its slice lacks {wanted}, and has {shown(sorted(offered))}")


def _is_running(pod: Object) -> bool:
    return bool(pod_addresses(pod)) and pod["status"].get("phase") not in ("Succeeded", "Failed")


def _pod_cause(pod: Object) -> Cause | None:
    status = pod.get("status", {})
    ready: Object = next((c for c in status.get("conditions", ()) if c["type"] == "Ready"), {})
    since = ready.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
    if not _is_running(pod):
        return cause("PodHasNoAddress", f"the Pod is {status.get('phase', 'Pending')}", since)
    if ready.get("status") == "True":
        return None
    return cause("PodNotReady", ready.get("message") or "the Pod is not Ready", since)


def _uncounted(backend: Object) -> dict[str, int]:
    """By reason, the unusual addresses that the status counts and does not name."""
    counts = Counter(field_at(backend, "status.addressReasons"))
    counts -= Counter(each["reason"] for each in field_at(backend, "status.addressStates") or ())
    return {reason: count for reason, count in counts.items() if reason != "Healthy"}


def _resembles(requirement: str, labels: dict[str, str]) -> bool:
    return any(
        SequenceMatcher(a=requirement, b=f"{k}={v}").ratio() > 0.8 for k, v in labels.items()
    )


def _conditions(endpoint: Object) -> Object:
    return endpoint.get("conditions") or {}


def _labels(pod: Object) -> dict[str, str]:
    return pod["metadata"].get("labels") or {}


def _normal(text: str) -> str:
    try:
        return str(parse_address(text))
    except ValueError:
        return text


def _order(entry: Entry) -> tuple[object, ...]:
    return not entry.is_served, len(entry.key), entry.key, entry.owner or "", entry.pod or ""
