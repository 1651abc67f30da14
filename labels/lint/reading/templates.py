"""Telling a template that was never rendered from YAML that is simply broken."""

import re

from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.yamltree import YamlReader

PROBLEM = "this is a template that has not been rendered"
FIX = "lint what it renders, as in `helm template CHART | slicekit lint -`"

_ACTIONS = re.compile(r"\{\{(?:(?!\{\{).)*?\}\}|\{%(?:(?!\{%).)*?%\}", re.DOTALL)
_LINE_OF_ACTIONS = re.compile(r"^[ \t]*+(?:\0[ \t]*+)++\r?$", re.MULTILINE)
_HELM = re.compile(r"\{\{[^{}]*?(?:\.(?:Values|Release|Chart|Capabilities)\b|include \")")
_VARIABLE = re.compile(r"\$[{(A-Za-z_]")
# SOPS can encrypt any value.
_PLACEHOLDER = re.compile(rf"\{{\{{|\{{%|{_VARIABLE.pattern}|^ENC\[")


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def variable_advice(text: str) -> str | None:
    """What to do about the variable in `text`. None if it holds none."""
    found = _VARIABLE.search(text)
    if not found or "{{" in text:
        return None
    if found[0] == "$(":
        return "lint the output of the script or of the Kustomize `vars` that fill it in"
    if found[0] == "${":
        return (
            "lint it together with the Flux Kustomization whose postBuild fills it in, or pipe it "
            "through `flux envsubst` or `envsubst` first"
        )
    return "pipe it through `envsubst` first, or write ${NAME} if Flux is to fill it in"


def first_action(section: str) -> int | None:
    """Where the first action stands, if actions are why `section` is not YAML.

    Alert rules and dashboards hold `{{ }}` in their strings, so braces alone prove nothing.
    """
    first = _ACTIONS.search(section)
    if not first:
        return None
    if not _HELM.search(section):
        masked = _ACTIONS.sub("\0", _ACTIONS.sub("\0", section))  # An action can quote others.
        try:
            YamlReader().documents(_LINE_OF_ACTIONS.sub("", masked).replace("\0", "x"))
        except Unreadable:
            return None
    return first.start()
