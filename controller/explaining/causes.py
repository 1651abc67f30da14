"""What each reason means for an address, and what to do about it."""

from slicekit.controller.explaining.explanation import Cause

_LOGS = "read the controller's log"
_REASONS: dict[str, tuple[str, str | None]] = {
    # Of an address, in a backend's status.
    "LastKnown": ("its source is unreachable, so it stays", "mend the DNS name or the cluster"),
    "LastHealthy": ("it drains, but no other address is healthy", "mend its successors"),
    "FailingOpen": (
        "it fails its probe, but no address is healthy",
        "mend the servers, and check that the controller's Pods can reach them",
    ),
    "Handover": (
        "it waits for the write that moves the traffic",
        "wait a few seconds, or see its backend's problem",
    ),
    "Standby": (
        "a backend with a lower priority number has the traffic",
        "nothing, or give this backend the same spec.priority",
    ),
    "FailbackDelay": (
        "its backend has not been healthy for long enough",
        "wait, or lower spec.failbackSeconds",
    ),
    "SrvPriority": ("another SRV record has a lower priority number", "nothing, or change them"),
    "Duplicate": ("another backend publishes it", None),
    "Starting": ("another backend has yet to give its first answer", "wait a few seconds"),
    "Unprobed": ("it has not been probed yet", "wait a few seconds, or mend the probe's Secret"),
    "ProbeFailed": ("it answers its probe with a no", "mend the server, or spec.probe"),
    "NoAnswer": (
        "it does not answer its probe",
        "check that it listens, and that the controller's Pods can reach it",
    ),
    "Follower": ("it says that it does not lead", "nothing, unless no address leads"),
    "SeveralLeaders": ("another address says that it leads too", "demote one of them"),
    "Unconfirmed": ("its source has been unreachable for long", "mend the DNS name or the cluster"),
    "NotReady": ("its publisher lists it as not ready", "make it ready where it is listed"),
    "Terminating": ("it is going away, and serves only if no address is ready", "nothing"),
    "NotAllowed": ("it may not be published", "see its backend's problem"),
    "NotStored": ("the write that publishes it has not been stored", "see its backend's problem"),
    "Paused": ("its owner is paused", "remove the annotation slicekit.dev/paused"),
    # Of an address or of a whole owner.
    "AddressNotAllowed": ("", "add its range to --allow-cidr (allowCIDRs in the chart)"),
    "WrongAddressFamily": (
        "the Service's ipFamilies lack its family",
        "make the Service dual-stack, or use an address of its family",
    ),
    "RefNotPermitted": ("", "have the Pods' namespace allow it with a ReferenceGrant"),
    "ServiceNotFound": ("the Service does not exist", "create it, or mend the name"),
    "ServiceHasSelector": ("", "remove the Service's selector"),
    "ServiceIsExternalName": (
        "the Service is an ExternalName, which uses no endpoints",
        "nothing, or to use a backend, give it type ClusterIP once that has no other problem",
    ),
    "PortNotFound": ("", "use the name and protocol of the Service's port"),
    "PortNotResolved": ("", "give the port's number, or that name to a container's port"),
    "NodeNotFound": ("", "have the Pod's Node join the cluster, or delete the Pod"),
    "LocalTrafficPolicy": (
        "the Service's internalTrafficPolicy is Local, and the address is on no Node",
        "set the policy to Cluster, or give the address a nodeName",
    ),
    "WriteFailed": ("", "have the server, or its admission policy, accept the write"),
    "ItemSkipped": ("", "mend the item, or the admission policy that refuses it"),
    "ProbeNotAllowed": ("", "drop spec.probe, or select other Pods"),
    "LeftoverEndpoints": ("", "delete them, or make the backends agree with them"),
    "BackendGone": (
        "no backend of the Service keeps this slice up to date",
        "delete it, unless it goes by itself within seconds",
    ),
    "SecretNotUsable": ("", "mend the Secret or its annotation; until then, nothing is probed"),
    "AllProbesFailing": ("", "mend the servers, or spec.probe"),
    "CacheBehind": ("", "let the controller list and watch that, or mend the way to its cluster"),
    "SourceFailed": ("", _LOGS),
    "DNSFailed": ("", "mend the name, or the controller's --nameserver"),
    "NoLeader": ("", "start the controller; until then, what it has published stays as it is"),
    "NoLease": ("", "check that it is installed; with --no-leader-elect or --node, this is normal"),
    "NoController": ("", "install the controller, or mend spec.controllerName"),
    "Waiting": ("", _LOGS),
    "Outdated": ("", f"wait, or {_LOGS}"),
    # Of what no publisher lists.
    "PodNotReady": ("", "see the Pod's readiness probe, with kubectl describe pod"),
    "PodHasNoAddress": ("", "see why, with kubectl describe pod"),
    "NotSelected": ("", "mend the selector, or the Pod's labels"),
    "NotListed": ("no backend, slice or selector names it", "add it to a backend"),
    "NotPublished": (
        "it is asked for, but in no slice",
        "see the log of whoever should publish it",
    ),
    "NoPublisher": ("it has no selector, backend or slice", "create a backend for it"),
    "NoAddress": ("it has no address to send to", None),
    "NotGiven": ("the owner's source does not give it", "check the key, and the source"),
    "NotInChildren": (
        "no child that was read has it",
        "pass the controller's file with --controller, to ask its source",
    ),
}
_DETAIL_SUFFICES = "ServiceNotFound", "ServiceIsExternalName", "WrongAddressFamily"
"""What a status says with these repeats their meaning."""


def cause(reason: str, detail: str | None = None, since: str | None = None) -> Cause:
    """`detail` is what a status, a Pod or an Event has said."""
    meaning, advice = _REASONS.get(reason, ("", "look the reason up in docs/reasons.md"))
    if detail and reason in _DETAIL_SUFFICES:
        meaning = ""
    return Cause(reason, ": ".join(filter(None, [meaning, detail])), since, advice)


def event_cause(reason: str, message: str | None, since: str) -> Cause:
    """Anyone may record an Event, so the manual need not know its reason."""
    if reason in _REASONS:
        return cause(reason, message, since)
    return Cause(reason, message or "", since)
