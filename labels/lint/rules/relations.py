"""The rules that compare the objects of one build with each other."""

from slicekit.labels.lint.rules.alternatives import Alternatives
from slicekit.labels.lint.rules.backends import Backends
from slicekit.labels.lint.rules.duplicates import Duplicates
from slicekit.labels.lint.rules.installs import Installs
from slicekit.labels.lint.rules.matching import Coverage, Matching
from slicekit.labels.lint.rules.services import Services
from slicekit.labels.lint.rules.slices import Slices
from slicekit.labels.lint.rules.subject import Subject


class Relations:
    """Keeps a summary of each object, and reports when it has them all."""

    def __init__(self, *, is_live: bool) -> None:
        self._alternatives = Alternatives()
        self._duplicates = Duplicates()
        self._services = Services()
        self._slices = Slices(self._services, is_live=is_live)
        self._backends = Backends(self._services)
        self._installs = Installs()
        self._matching = Matching(self._alternatives)

    def add(self, subject: Subject) -> None:
        self._alternatives.add(subject)
        self._duplicates.add(subject)
        self._services.add(subject)
        self._slices.add(subject)
        self._backends.add(subject)
        self._installs.add(subject)
        self._matching.add(subject)

    def add_target(self, subject: Subject) -> None:
        """An object that selectors may match, and that is not itself checked."""
        self._matching.add(subject)

    def finish(self, coverage: Coverage) -> None:
        has_all_services = "Service" in coverage.kinds
        self._duplicates.finish()
        self._installs.finish()
        self._slices.finish(has_all_services=has_all_services)
        selections = list(self._backends.finish(has_all_services=has_all_services))
        self._matching.finish(coverage, selections)
