"""Telling a template that was never rendered from YAML that is simply broken."""

import re

from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.yamltree import YamlReader

PROBLEM = "this is a template that has not been rendered"
FIX = "render it first, as in `helm template CHART | slicekit lint -`"

_ACTIONS = re.compile(r"\{\{(?:(?!\{\{).)*?\}\}|\{%(?:(?!\{%).)*?%\}", re.DOTALL)
_LINE_OF_ACTIONS = re.compile(r"^[ \t]*+(?:\0[ \t]*+)++\r?$", re.MULTILINE)
_HELM = re.compile(r"\{\{[^{}]*?(?:\.(?:Values|Release|Chart|Capabilities)\b|include \")")
_PLACEHOLDER = re.compile(r"\{\{|\{%|\$\{")


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def first_action(section: str) -> int | None:
    """Where the first action stands, if actions are why `section` is not YAML.

    Alert rules and dashboards hold `{{ }}` in their strings, so braces alone prove nothing.
    """
    first = _ACTIONS.search(section)
    if not first:
        return None
    if not _HELM.search(section):
        masked = _LINE_OF_ACTIONS.sub("", _ACTIONS.sub("\0", section)).replace("\0", "x")
        try:
            YamlReader().documents(masked)
        except Unreadable:
            return None
    return first.start()
