"""ValidatingAdmissionPolicies, for the rules that RBAC cannot express."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import orjson

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.pod_backends import PodBackend
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.install.crds import NEVER_PRUNED, crds
from slicekit.controller.install.installation import Installation, labels_for
from slicekit.controller.kinds import CRD, Kind, Object
from slicekit.controller.planning.objects import APPLIED_ANNOTATION, Objects
from slicekit.controller.planning.shapes import Shape
from slicekit.labels.identity import digest, manager_label

BACKENDS = (PodBackend, ExternalBackend)

_API_VERSION = "admissionregistration.k8s.io/v1"
_KEEP_CRDS_FINALIZER = "slicekit.dev/keep-crds"

_SAME_CONTENT = """\
oldObject != null &&
dyn(object).all(field, field == 'metadata' ||
  field in dyn(oldObject) && dyn(object)[field] == dyn(oldObject)[field]) &&
size(dyn(object)) == size(dyn(oldObject))"""

# What the garbage collector does to orphan a child or to end its deletion. It is told by the
# change, since the collector's user name differs between distributions.
_ONLY_LETS_GO = f"""\
{_SAME_CONTENT} &&
object.metadata.?labels == oldObject.metadata.?labels &&
object.metadata.?annotations == oldObject.metadata.?annotations &&
object.metadata.?finalizers.orValue([]).all(finalizer,
  finalizer in oldObject.metadata.?finalizers.orValue([])) &&
object.metadata.?ownerReferences.orValue([]).all(now,
  oldObject.metadata.?ownerReferences.orValue([]).exists(before,
    now.uid == before.uid && now.name == before.name && now.kind == before.kind &&
    now.apiVersion == before.apiVersion && now.?controller == before.?controller))
"""

# Other controllers work on whole objects too, as when a load balancer puts its finalizer and its
# annotations on a Service. They must leave our marks as they are.
_ONLY_ADDS_METADATA = f"""\
{_SAME_CONTENT} &&
'{APPLIED_ANNOTATION}' in oldObject.metadata.?annotations.orValue({{}}) &&
object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
oldObject.metadata.labels.all(key,
  object.metadata.?labels[key] == oldObject.metadata.?labels[key]) &&
oldObject.metadata.annotations.all(key, !key.startsWith('slicekit.dev/') ||
  object.metadata.?annotations[key] == oldObject.metadata.?annotations[key])
"""

_MAY_UPDATE_SERVICE = """\
authorizer.group('').resource('services').namespace(request.namespace)
  .name(object.spec.serviceName).check('update').allowed()
"""

_KEEPS_FIELDS = """\
oldObject.spec.versions.all(old, object.spec.versions.all(new, new.name != old.name ||
  ['spec', 'status'].all(part,
    dyn(old.schema).openAPIV3Schema.properties[part].properties.all(field,
      field in dyn(new.schema).openAPIV3Schema.properties[part].properties))))
"""

_RANGES = """\
variables.allowCIDRs.map(each,
  each.contains('/') ? each : each + (each.contains(':') ? '/128' : '/32')
).filter(each, isCIDR(each)).map(each, cidr(each))
"""

# What the backend has already may stay, so that a narrower list blocks no other edit.
_NEW_OUTSIDE = """\
variables.addresses.filter(address, isIP(address) &&
  !variables.ranges.exists(range, range.containsIP(address)) && !(address in variables.before))
"""


def policies(install: Installation, other_writers: Iterable[str]) -> Iterator[Object]:
    writers = [install.user, *other_writers]
    groups = defaultdict(list)
    for controller in install.controllers:
        for shape in controller.shapes:
            groups[controller.identity, shape.kind.resource].append(shape)
    for (identity, _), shapes in groups.items():
        yield from children_policy(identity, shapes, writers)
    for identity in sorted({c.identity for c in install.controllers if c.owner in BACKENDS}):
        yield from backends_policy(identity)
        yield from crds_policy(identity)
    for identity in sorted({c.identity for c in install.controllers if c.owner is ExternalBackend}):
        yield from addresses_policy(identity, install.ranges)


def children_policy(
    identity: str, shapes: Sequence[Shape], writers: Sequence[str]
) -> Iterator[Object]:
    """Only `writers` may create or change a child that is, or was, labelled with `identity`.

    The shapes are all of one kind.
    """
    kind = shapes[0].kind
    allowances = {"onlyLetsGo": _ONLY_LETS_GO}
    if any(isinstance(shape, Objects) for shape in shapes):
        allowances["onlyAddsMetadata"] = _ONLY_ADDS_METADATA
    variables = {"writers": orjson.dumps(writers).decode(), **allowances}
    conditions = ["request.userInfo.username in variables.writers"]
    conditions += [f"variables.{name}" for name in allowances]
    labels = dict.fromkeys(manager_label(shape.label_domain) for shape in shapes)
    for label in labels:
        spec = {
            "matchConstraints": {
                "resourceRules": [_writes_to(kind)],
                "objectSelector": {"matchLabels": {label: identity}},
            },
            "variables": [{"name": name, "expression": text} for name, text in variables.items()],
            "validations": [
                {
                    "expression": " || ".join(conditions),
                    "reason": "Forbidden",
                    "message": f"only the controller {identity} may write what carries its name "
                    f"in the label {label}",
                }
            ],
        }
        subject = kind.resource if len(labels) == 1 else f"{digest(label)}.{kind.resource}"
        yield from _bound(identity, subject, spec)


def backends_policy(identity: str) -> Iterator[Object]:
    """Only someone who may update a Service may have `identity` send its traffic elsewhere."""
    spec = {
        "matchConstraints": {"resourceRules": [_writes_to(kind_of(each)) for each in BACKENDS]},
        "matchConditions": [
            {"name": "ours", "expression": f"object.spec.controllerName == '{identity}'"},
            {
                "name": "spec-changes",
                "expression": "oldObject == null || object.spec != oldObject.spec",
            },
        ],
        "validations": [
            {
                "expression": _MAY_UPDATE_SERVICE,
                "reason": "Forbidden",
                "messageExpression": "'only someone who may update the Service '"
                " + object.spec.serviceName + ' may point a backend at it'",
            }
        ],
    }
    return _bound(identity, "backends", spec)


def addresses_policy(identity: str, ranges: Sequence[str]) -> Iterator[Object]:
    """Refuses an address that the controller would leave out. With no `ranges`, it refuses none."""

    def addresses_of(obj: str) -> str:
        return (
            f"{obj}.spec.?addresses.orValue([]) + "
            f"{obj}.spec.?endpoints.orValue([]).map(each, each.address)"
        )

    ours = f"object.spec.controllerName == '{identity}'"
    variables = {
        "allowCIDRs": orjson.dumps(ranges).decode(),
        "ranges": _RANGES,
        "addresses": addresses_of("object"),
        "before": f"oldObject == null || oldObject.spec.controllerName != '{identity}' ? [] : "
        + addresses_of("oldObject"),
        "outside": _NEW_OUTSIDE,
    }
    spec = {
        "matchConstraints": {"resourceRules": [_writes_to(kind_of(ExternalBackend))]},
        "matchConditions": [{"name": "ours", "expression": ours}],
        "variables": [{"name": name, "expression": text} for name, text in variables.items()],
        "validations": [
            {
                "expression": "size(variables.allowCIDRs) == 0 || size(variables.outside) == 0",
                "reason": "Forbidden",
                "messageExpression": "'the address ' + string(variables.outside[0]) + "
                f"' is outside the ranges that {identity} allows'",
            }
        ],
    }
    return _bound(identity, "addresses", spec)


def keep_crds_policy(install: Installation) -> Iterator[Object]:
    """`kubectl delete` obeys no annotation, so a policy refuses it the CRDs.

    The same command deletes the policy, and no admission can refuse that. A finalizer keeps it in
    force for the next attempt. kubectl does not wait for it, since the CRDs have made it fail.
    """
    names = [each["metadata"]["name"] for each in crds(install.controllers)]
    if not names:
        return
    rule = {**_writes_to(CRD), "operations": ["DELETE"], "resourceNames": names}
    binding = f"validatingadmissionpolicybinding keep-crds.{install.identity}"
    refusal = {
        "expression": "false",
        "reason": "Forbidden",
        "message": "this CRD is kept, since all its objects and what they publish would go with "
        f"it; if you mean that, first remove the finalizer of {binding}, and delete that",
    }
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}
    for each in _bound(install.identity, "keep-crds", spec):
        # Like the CRDs, it outlasts pruning, and an uninstall by the identity's label.
        metadata = {"name": each["metadata"]["name"], "annotations": dict(NEVER_PRUNED)}
        yield each | {"metadata": metadata | {"finalizers": [_KEEP_CRDS_FINALIZER]}}


def crds_policy(identity: str) -> Iterator[Object]:
    """An older CRD would make the server drop the newer fields from every stored backend."""
    names = [kind_of(each).resource for each in BACKENDS]
    rule = {**_writes_to(CRD), "operations": ["UPDATE"], "resourceNames": names}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [
            {
                "expression": _KEEPS_FIELDS,
                "reason": "Forbidden",
                "message": f"this CRD is older than the one that {identity} uses, and would drop "
                "fields; leave it out, as with Helm's --skip-crds, and keep the newer one",
            }
        ],
    }
    return _bound(identity, "crds", spec)


def _writes_to(kind: Kind) -> Object:
    return {
        "apiGroups": [kind.group],
        "apiVersions": [kind.api_version.rpartition("/")[2]],
        "resources": [kind.plural],
        "operations": ["CREATE", "UPDATE"],
    }


def _bound(identity: str, subject: str, spec: Object) -> Iterator[Object]:
    name = f"{subject}.{identity}"
    metadata = {"name": name, "labels": labels_for(identity)}
    for kind, body in (
        ("ValidatingAdmissionPolicy", {"failurePolicy": "Fail", **spec}),
        ("ValidatingAdmissionPolicyBinding", {"policyName": name, "validationActions": ["Deny"]}),
    ):
        yield {"apiVersion": _API_VERSION, "kind": kind, "metadata": metadata, "spec": body}
