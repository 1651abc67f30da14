"""Label syntax, selectors, controller identities and the linter. Needs no cluster."""

from importlib import import_module
from typing import TYPE_CHECKING

from slicekit.labels.identity import Identity
from slicekit.labels.selectors import Selector
from slicekit.labels.syntax import key_problem, value_problem

__all__ = [
    "Finding",
    "Identity",
    "Policy",
    "Report",
    "Selector",
    "key_problem",
    "lint_objects",
    "lint_paths",
    "lint_text",
    "value_problem",
]

if TYPE_CHECKING:
    from slicekit.labels.lint.findings import Finding, Report
    from slicekit.labels.lint.linter import lint_objects, lint_paths, lint_text
    from slicekit.labels.lint.policy import Policy
else:

    def __getattr__(name):
        """Loads the linter on first use, since a running controller has no need of it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "findings" if name == "Finding" else "linter"
        return getattr(import_module(f"{__name__}.lint.{module}"), name)
