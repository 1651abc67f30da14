"""Making a whole object again, since no update can give it its manifest. No I/O."""

from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.items import Entries
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.requests import Outcome


class Recreation:
    """Puts a dry run of the create, and then a delete, in the place of a hopeless update.

    The dry run comes first so that a faulty manifest costs no object. The planner then finds the
    object missing, and creates it.
    """

    def __init__(self) -> None:
        self._manifest: Entries | None = None
        self._is_valid = False

    def start(self, update: Write) -> None:
        self._manifest, self._is_valid = update.entries, False

    def instead_of(self, write: Write) -> Write | None:
        """A create stands for its dry run."""
        if write.verb != "update" or write.entries != self._manifest:
            return None
        if self._is_valid:
            return Write("delete", write.name, write.group, {})
        return Write("create", write.name, write.group, write.entries)

    def record(self, outcome: Outcome, *, is_dry_run: bool) -> None:
        """Takes the outcome of each request for the object. Any but a passed dry run ends it.

        The server finds that the name is taken only after it has admitted and validated a create.
        """
        self._is_valid = is_dry_run and isinstance(outcome, ApiError) and outcome.status == 409
        if not self._is_valid:
            self._manifest = None
