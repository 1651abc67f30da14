"""The rule that a removal needs evidence, as a reader of the children can tell it."""

from simulation.layouts import WAIT_SECONDS
from simulation.scenario import MALFORMED


class Evidence:
    """Which keys of one owner no write may remove, although they are not desired."""

    def __init__(self, scenario, owner):
        self._scenario, self._owner = scenario, owner
        self._books = []
        self._desired = set()
        self._emptied = {}  # For each published name: until when, and its last keys.
        self._services = {}  # Until when.
        self._may_wait = True

    def update(self, now):
        """Call it after each change to the owner's books or mode."""
        scenario, layout = self._scenario, self._scenario.layout
        is_on = scenario.owners[self._owner].mode not in ("off", "withdrawn")
        before, self._books = self._books, scenario.books_of(self._owner) if is_on else []
        desired = scenario.desired(self._owner).keys()
        for key in filter(layout.is_service, self._desired - desired):
            self._services[key] = now + WAIT_SECONDS
        self._services = {k: until for k, until in self._services.items() if k not in desired}
        names = set(map(layout.name, self._books))
        self._emptied = {k: v for k, v in self._emptied.items() if is_on and k not in names}
        if is_on and scenario.is_change_unannounced and layout.waits and not scenario.is_combined:
            for book in before:
                key = layout.entries(book)[0][0]
                if layout.name(book) not in names and key in self._desired:
                    entry = self._emptied.setdefault(layout.name(book), (now + WAIT_SECONDS, set()))
                    entry[1].add(key)
        self._desired = set(desired)

    def forget(self, is_lasting):
        """The waits have been ended by hand, or the children belong to an earlier owner."""
        self._emptied, self._services = {}, {}
        self._may_wait &= not is_lasting

    def protected(self, now):
        layout = self._scenario.layout
        malformed = (book for book in self._books if book.text == MALFORMED)
        until = {
            key: time for time, keys in self._emptied.values() for key in keys
        } | self._services
        waiting = {key for key, time in until.items() if time > now and self._may_wait}
        return waiting | {layout.entries(book)[0][0] for book in malformed}
