"""Filling a probe's `${key}` from its Secret. No message here quotes a value."""

import base64
import re
from typing import Any

import attrs

from slicekit.controller import SECRET, Owner
from slicekit.controller.builtin.backends.probes.spec import Probe

CONSENT = "slicekit.dev/probed-by"
SECRETS = SECRET.only("data", ("metadata", "annotations", CONSENT)).by_name()

_PLACEHOLDER = re.compile(r"\$\{([-._a-zA-Z0-9]+)\}")
_MAX_FILLED = 8192


def filled(backend: Owner[Any]) -> Probe | str:
    """The backend's probe with the Secret's values in it, or why that cannot be."""
    probe: Probe = backend.spec.probe
    name, us = str(probe.secret_name), f"{type(backend.spec).__name__}/{backend.name}"
    secret = backend.get(SECRETS, name)
    # The process may be able to read Secrets for other ends, and must not send those anywhere.
    named = secret["metadata"].get("annotations", {}).get(CONSENT, "") if secret else ""
    if not secret or us.lower() not in named.lower().replace(",", " ").split():
        return f"there is no Secret {name} whose annotation {CONSENT} names {us}"

    def value_of(match: re.Match[str]) -> str:
        encoded = (secret.get("data") or {}).get(match[1])
        if encoded is None:
            raise ValueError(f"has no key {match[1]}")
        # `echo` and editors end a file with a line break, which is no part of a password.
        value = base64.b64decode(encoded).decode(errors="surrogateescape").rstrip("\r\n")
        if not value.isprintable() or len(value) > _MAX_FILLED:
            raise ValueError(f"has a key {match[1]} that is not one line of text, or is too long")
        return value

    def fill(text: str) -> str:
        text = _PLACEHOLDER.sub(value_of, text)
        if len(text) > _MAX_FILLED:
            raise ValueError(f"makes a text of over {_MAX_FILLED} characters")
        return text

    try:
        headers = tuple(attrs.evolve(each, value=fill(each.value)) for each in probe.headers or ())
        return attrs.evolve(probe, headers=headers, send=probe.send and fill(probe.send))
    except ValueError as error:
        return f"Secret {name} {error}"
