"""A planner beside a record of what its writes have stored. Every write is judged as it is made."""

from itertools import count

from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import Group
from slicekit.controller.planning.limits import Limits, weight
from slicekit.controller.planning.planner import Planner
from slicekit.controller.planning.writes import Policy

HTTP, HTTPS, DNS = (Group(name, b"v4") for name in (b"http", b"https", b"dns"))
HTTP6 = Group(b"http6", b"v6")


def size_of(entries):
    return sum(map(weight, entries.values()))


class World:
    def __init__(self, items=3, size=1000, placeholders=()):
        self.limits = Limits(items, size)
        self.policy = Policy(tuple(placeholders))
        self.wanted = {}
        """Values by (group, key)."""
        self.slices = {}
        """(group, entries) by name."""
        self.retired = set()
        self._numbers = count()
        self.restart()

    def restart(self):
        """A new planner that is given everything: the full comparison."""
        self.planner = Planner(SliceIndex(self.limits), self.policy)
        for name in self.slices:
            self._tell(name)
        for (group, key), data in self.wanted.items():
            self.planner.index.desire(group, key, data)

    def set_policy(self, **changes):
        self.policy = self.policy._replace(**changes)
        self.planner.set_policy(self.policy)

    def desired(self):
        """What the planner takes to be desired, in the form of `wanted`."""
        parts = self.planner.index.desired()
        return {(group, key): data for group, entries in parts for key, data in entries.items()}

    def want(self, keys, data=b"1", group=HTTP):
        for key in keys:
            self.wanted[group, key] = data
            self.planner.index.desire(group, key, data)

    def unwant(self, keys, group=HTTP):
        for key in keys:
            self.wanted.pop((group, key), None)
            self.planner.index.undesire(group, key)

    def move(self, keys, old, new):
        for key in keys:
            data = self.wanted[old, key]
            self.unwant([key], old)
            self.want([key], data, new)

    def found(self, name, keys, data=b"1", group=HTTP, **standing):
        """Someone else has written this slice."""
        self.slices[name] = group, dict.fromkeys(keys, data)
        if standing.pop("retired", False):
            self.retired.add(name)
        self._tell(name, **standing)

    def lost(self, name):
        del self.slices[name]
        self.retired.discard(name)
        self.planner.index.record_gone(name)

    def step(self):
        """Makes one write, and returns its verb and the slice's name."""
        write = self.planner.next_write()
        if write is None:
            return None
        assert self.planner.next_write()  # Planning alone settles nothing.
        safe = self.stored_keys() & {key for _, key in self.wanted}
        anchor = self.policy.anchor if self.policy.anchor not in self.slices else None
        name = write.name or anchor or f"s{next(self._numbers)}"
        assert self.policy.allows(*write.target)
        assert (write.verb == "create") == (name not in self.slices)
        self.planner.index.jobs.rotate()
        if write.verb == "delete":
            self.lost(name)
        else:
            assert self.limits.allow(len(write.entries), size_of(write.entries))
            assert name not in self.retired
            assert self.slices.get(name, [write.group])[0].family == write.group.family
            self.slices[name] = write.group, dict(write.entries)
            self._tell(name)
        assert safe <= self.stored_keys(), f"{write} drops a wanted item"
        return write.verb, name

    def converge(self):
        writes = []
        while write := self.step():
            writes.append(write)
            assert len(writes) < 10 * (len(self.wanted) + len(self.slices)) + 100, "it never ends"
        return writes

    def stored_keys(self):
        return {key for _, entries in self.slices.values() for key in entries}

    def stored(self):
        """Sorted, with duplicates."""
        return sorted(
            ((group, key), data)
            for group, entries in self.slices.values()
            for key, data in entries.items()
        )

    def homes(self):
        return {(g, key): name for name, (g, entries) in self.slices.items() for key in entries}

    def layout(self):
        return {name: "".join(sorted(entries)) for name, (_, entries) in self.slices.items()}

    def _tell(self, name, **standing):
        group, entries = self.slices[name]
        self.planner.index.record_stored(
            name, group, dict(entries), is_retired=name in self.retired, **standing
        )
