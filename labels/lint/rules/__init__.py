"""Every rule. Names are kept for ever, since settings and annotations hold them.

`places` walks an object to wherever labels and selectors stand, and hands them to `pairs` and
`expressions`. `matching`, `slices`, `backends` and `installs` compare the objects of a cluster.
"""

import enum
from typing import Literal

Severity = Literal["error", "warning"]


class Rule(enum.Enum):
    """An error is what a server refuses, now or later, or what loses traffic."""

    def __init__(self, severity: Severity, summary: str) -> None:
        self.severity = severity
        self.summary = summary

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")

    UNREADABLE = "error", "The input cannot be read, or is past a limit."
    UNRENDERED_TEMPLATE = "error", "A template has not been rendered."
    NO_MANIFESTS = "error", "No Kubernetes object was checked."
    WRONG_KIND = "error", "A built-in kind is misspelt, in another group, or in a removed version."
    DEPRECATED_KIND = "warning", "A hand-made object is of a kind that is deprecated."
    DUPLICATE_OBJECT = "warning", "A file defines one object twice, in different ways."

    LABEL_KEY = "error", "A label key is illegal."
    LABEL_VALUE = "error", "A label value is illegal."
    LABEL_TYPE = "error", "A label or selector has the wrong type."
    NULL_VALUE = "warning", "A label value is null."
    DUPLICATE_KEY = "warning", "A key is given twice, so one value is lost."
    REWRITTEN_KEY = "warning", "YAML turns a key into another."
    NAME_TOO_LONG = "error", "A name is too long for the label that is made from it."

    SELECTOR_OPERATOR = "error", "An operator is unknown, or has the wrong values."
    SELECTOR_SHAPE = "error", "A selector is missing, not allowed, or in the wrong form."
    SELECTOR_CONTRADICTION = "warning", "A selector can match nothing."
    SELECTOR_MISMATCH = "error", "A workload's selector misses its own template."

    SELECTS_NOTHING = "error", "A selector matches nothing in the input."
    SELECTS_TOO_MUCH = "warning", "A selector also matches Pods that are not meant."
    GENERIC_SELECTOR = "warning", "A selector names no application."
    RELEASE_COLLISION = "warning", "Two releases of a chart would select each other's Pods."
    TARGET_PORT = "error", "A port is named that nothing selected has."
    VERSION_IN_IMMUTABLE = "warning", "A label that changes with each release cannot be changed."
    IMMUTABLE_CHANGE = "error", "Labels that cannot be changed differ from the base commit's."

    MISSING_SERVICE_NAME = "error", "A slice names no Service."
    MISSING_MANAGED_BY = "warning", "A slice names no manager."
    BUILT_IN_MANAGER = "error", "A slice claims the name of a built-in controller."
    IDENTITY_DOMAIN = "error", "An identity is not a name under a domain of yours."
    OWNER_KEY_VALUE = "warning", 'A per-owner key is not "true".'
    OWNER_KEY_MISMATCH = "warning", "A per-owner key disagrees with the standard label."
    MULTIPLE_OWNER_KEYS = "warning", "An object has more than one per-owner key."
    OWNER_KEY_ON_SERVICE = "warning", "A per-owner key stands on a Service or Endpoints."
    DUPLICATE_IDENTITY = "error", "Two workloads run with one identity."
    ORPHAN = "warning", "A child in a cluster has lost its Service or owner."
    DUPLICATE_ADDRESS = "warning", "Two managers in a cluster publish one address."

    SLICE_PORT = "error", "A slice's ports do not match those of its Service."
    SLICE_FQDN = "error", "A slice holds host names, which kube-proxy ignores."
    SLICE_BESIDE_SELECTOR = "warning", "A Service has both a selector and hand-made slices."
    SLICE_BESIDE_ENDPOINTS = "warning", "A Service has both Endpoints and hand-made slices."
    MISSING_SERVICE = "error", "A slice or backend names a Service that is not there."
    BACKEND_SERVICE = "warning", "A backend's Service has a selector, or is an ExternalName."
    BACKEND_PORT = "warning", "An ExternalBackend's ports do not match those of its Service."

    MISSPELT_PREFIX = "warning", "A key's prefix is nearly a well-known one."
    RESERVED_PREFIX = "warning", "A key is invented under kubernetes.io or k8s.io."
    DEPRECATED_KEY = "warning", "A key is deprecated."
    APP_PROTOCOL = "error", "An appProtocol is illegal or unconventional."
    CRD_GROUP = "warning", "A CRD's group spells a version or a scope."

    REQUIRED_LABEL = "warning", "A label that the policy requires is missing or empty."
    ALLOWED_PREFIX = "warning", "A key has a prefix that the policy does not allow."
    VALUE_PATTERN = "warning", "A value does not match the policy's pattern."
    UNKNOWN_IDENTITY = "warning", "An identity is not one that the policy knows."
    UNKNOWN_RULE = "warning", "An exemption names no rule."
    UNUSED_EXEMPTION = "warning", "An exemption excuses no finding."
    UNUSED_SETTING = "warning", "A setting can match nothing."


BY_NAME = {str(rule): rule for rule in Rule}
