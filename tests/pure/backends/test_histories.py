"""Seeded histories of one Service. The checker knows the manual's rules, and none of the table."""

import os
import random
from collections import defaultdict

import pytest
from simulation.consumers import FOR_ANY_ADDRESS, FOR_PODS
from simulation.site import NXDOMAIN, PROBE, SERVFAIL, SILENT

MACHINES = [f"10.0.0.{number}" for number in range(1, 7)]
LOCAL, REMOTE = MACHINES[:3], MACHINES[2:5]
NAMES = "a", "b", "c", "d"
LONG = 100  # Seconds in which every doubt and delay has ended.


class History:
    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.specs = {}
        self.pods = {"": {}, "east": {}}  # By address: ready, unready or deleted.
        self.known_remote = {}  # The remote's Pods as they were last seen.
        self.is_remote_down = False
        self.records = []  # The name's last answer.
        self.log = []
        self.snapshots = []
        site.store.listeners["endpointslices"].append(self._written)
        site.zone["db.test"] = self.records = MACHINES[3:]
        for address in MACHINES:
            site.machines[address] = "replica"
        site.machines[self.random.choice(MACHINES)] = "primary"
        for cluster, addresses in ("", LOCAL), ("east", REMOTE):
            for address in addresses:
                self._set_pod(cluster, address, "ready")
        site.start()

    # The rules.

    def offered(self, spec):
        """Each address of a backend that is ready apart from its probe, and if that is doubted."""
        if "selector" not in spec:
            is_denied = self.site.zone["db.test"] == NXDOMAIN
            named = dict.fromkeys(self.records, is_denied) if "dnsNames" in spec else {}
            return named | dict.fromkeys(spec["addresses"], False)
        pods = self.known_remote if "cluster" in spec else self.pods[""]
        is_doubted = "cluster" in spec and self.is_remote_down and "probe" not in spec
        return {address: is_doubted for address, state in pods.items() if state == "ready"}

    def passes(self, spec, address):
        return "probe" not in spec or self.site.machines[address] == spec["probe"]["path"][1:]

    def meant(self):
        """Where traffic is to go. None if that depends on the past, as when nothing is healthy."""
        for wants_doubted in (False, True):
            tiers, least, found = defaultdict(set), defaultdict(int), set()
            for spec in self.specs.values():
                for address, is_doubted in self.offered(spec).items():
                    if is_doubted == wants_doubted and self.passes(spec, address):
                        tiers[spec["priority"]].add(address)
                        least[spec["priority"]] = max(least[spec["priority"]], spec["minHealthy"])
            for priority, addresses in sorted(tiers.items()):
                found |= addresses - self.site.refused
                if len(addresses - self.site.refused) >= least[priority]:
                    break
            if found:
                return found
        return None

    def _written(self, _):
        slices = self.site.store.objects["endpointslices"].values()
        states, leaders = defaultdict(set), set()
        for piece in slices:
            spec = self.specs.get(piece["metadata"]["ownerReferences"][0]["name"], {})
            for each in piece.get("endpoints") or ():
                states[each["addresses"][0]].add(str(each["conditions"]))
                if spec.get("probe", {}).get("leaderOnly"):
                    leaders.add(each["addresses"][0])
        self.snapshots.append((self.site.endpoints(), states, leaders))

    def step(self):
        site, before, served = self.site, self.meant(), self.site.serving()
        listed = set(site.listed())
        self.snapshots.clear()
        (change,) = self.random.choices(list(self.STEPS), self.STEPS.values())
        self.log.append([change.__name__])
        self.may_have_gap = False
        site.run(change(self) or 14)
        after = self.meant()
        unfit = {a for pods in self.pods.values() for a, state in pods.items() if state != "ready"}
        ready_pods = {f"pod-{a[-1]}" for a, state in self.pods[""].items() if state == "ready"}
        for endpoints, states, leaders in self.snapshots:
            assert all(len(each) == 1 for each in states.values()), "two copies disagree"
            assert len(leaders) <= 1
            for consumer in (*FOR_ANY_ADDRESS, *FOR_PODS) if after else ():
                # Kubernetes too lists a Pod that is unready or terminating.
                assert consumer(endpoints, ready_pods) <= listed | after | unfit, consumer
            for consumer in FOR_ANY_ADDRESS if before and after and not self.may_have_gap else ():
                assert consumer(endpoints, ready_pods), f"{consumer} has nowhere to send traffic"
        assert len(site.listed()) == len(set(site.listed())), "an address appears twice"
        if after:
            for consumer in FOR_ANY_ADDRESS:
                assert after <= consumer(site.endpoints(), ready_pods) <= after | unfit, consumer
            for consumer in FOR_PODS:
                assert consumer(site.endpoints(), ready_pods) <= after, consumer
            assert site.serving() == after
        elif not any(spec.get("probe", {}).get("failOpen") for spec in self.specs.values()):
            assert site.serving() <= served | unfit
        for name in self.specs:
            assert site.status(name)["readyAddresses"] <= len(site.serving())

    # The steps. Each may return how long to wait.

    def _say(self, *words):
        self.log[-1] += words

    @property
    def _has_leader_only(self):
        return any(spec.get("probe", {}).get("leaderOnly") for spec in self.specs.values())

    def set_backend(self):
        choose, name = self.random.choice, self.random.choice(NAMES)
        spec = {"priority": choose([0, 0, 1, 2]), "minHealthy": choose([1, 1, 1, 2])}
        spec["failbackSeconds"] = choose([0, 0, 3])
        if name == "a":
            spec["selector"] = {}
        elif name == "b":
            if self.is_remote_down:
                return
            spec |= {"selector": {}, "cluster": "east"}
        else:
            spec["addresses"] = self.random.sample(MACHINES, choose([1, 2, 3]))
            if name == "d" and isinstance(self.site.zone["db.test"], list):
                spec["dnsNames"] = ["db.test"]
        # A backend keeps its kind of probe: a new one would start from the old one's results.
        probe = self.specs[name].get("probe") if name in self.specs else self._new_probe()
        spec |= {"probe": probe} if probe else {}
        self.may_have_gap = bool(probe and probe.get("leaderOnly")) or bool(self.site.refused)
        self._say(name, spec)
        removed = dict.fromkeys(self.specs.get(name, {}).keys() - spec.keys())
        self.specs[name] = spec
        self.site.set_backend(name, **spec, **removed)
        return

    def _new_probe(self):
        replica, primary = PROBE | {"path": "/replica"}, PROBE | {"path": "/primary"}
        return self.random.choice(
            [
                None,
                replica,
                replica | {"failOpen": True},
                primary | {"failOpen": False},
                primary | {"leaderOnly": True},
            ]
        )

    def delete_backend(self):
        if self.specs:
            name = self.random.choice(sorted(self.specs))
            self._say(name)
            self.may_have_gap = bool(self.site.refused)
            self.site.delete_backend(name, collected_after=0.1)
            del self.specs[name]

    def change_machine(self):
        address = self.random.choice(MACHINES)
        state = self.random.choice(["replica", "replica", "down", SILENT])
        self._say(address, state)
        self.may_have_gap = self._has_leader_only or bool(self.site.refused)
        self.site.machines[address] = state

    def switch_over(self):
        machines, new = self.site.machines, self.random.choice(MACHINES)
        self._say(new)
        # Each backend hears of it by its own probes, so for a moment any may seem to be the best.
        self.site.history.clear()
        for address in MACHINES:
            if machines[address] == "primary":
                machines[address] = "replica"
        machines[new] = "primary"
        self.site.run(14)
        self.snapshots[:] = [(self.site.endpoints(), *rest) for _, *rest in self.snapshots]
        return 0.1

    def change_pod(self):
        cluster = self.random.choice(["", "east"])
        if cluster and self.is_remote_down:
            return
        address = self.random.choice(REMOTE if cluster else LOCAL)
        state = self.random.choice(["ready", "ready", "unready", "deleted", "gone"])
        self._say(cluster, address, state)
        self.may_have_gap = self._has_leader_only or bool(self.site.refused)
        # A backend that is alone publishes each Pod as it comes.
        self.may_have_gap |= len(self.specs) == 1
        self._set_pod(cluster, address, state)

    def _set_pod(self, cluster, address, state):
        name, pods = f"pod-{address[-1]}", self.pods[cluster]
        if state != "gone":
            pods[address] = state
            options = {"ready": state != "unready", "deleted": state == "deleted"}
            self.site.set_pod(name, address, cluster=cluster, **options)
        elif pods.pop(address, None):
            self.site.delete_pod(name, cluster)
        if cluster:
            self.known_remote = dict(pods)

    def change_name(self):
        is_failing = isinstance(self.site.zone["db.test"], str)
        good = self.random.sample(MACHINES, self.random.choice([1, 2]))
        answer = good if is_failing else self.random.choice([good, good, SERVFAIL, NXDOMAIN])
        self._say(answer)
        self.may_have_gap = self._has_leader_only or bool(self.site.refused)
        self.site.zone["db.test"] = answer
        self.records = answer if answer is good else self.records
        self._denied_at = self.site.now
        return 45

    def toggle_remote(self):
        self.is_remote_down = not self.is_remote_down
        self.site.cut_off_remote(self.is_remote_down)
        return LONG

    def toggle_refusal(self):
        unlisted = sorted(set(MACHINES) - set(self.site.listed()))
        if not self.site.refused:
            self.site.refused.update(self.random.sample(unlisted, min(2, len(unlisted))))
            self._say(*self.site.refused)
            return None
        self.site.refused.clear()
        return self._mend_everything(330)

    def _mend_everything(self, seconds=0):
        """A new process cannot know what an unreachable source had, beyond what is stored."""
        if self.is_remote_down:
            seconds = max(seconds, self.toggle_remote())
        if isinstance(self.site.zone["db.test"], str):
            self.site.zone["db.test"], seconds = self.records, max(seconds, 45)
        return seconds

    def change_leader(self):
        if seconds := self._mend_everything():
            return seconds
        site = self.site
        site.run(3)
        if self.random.random() < 0.5:
            site.change_leader()
        else:
            site.restart()
            site.slow_remote(0.5)
        writes = site.writes_in(20)
        assert site.refused or writes == [], "a change of leader has written"
        return 0.1

    STEPS = {  # noqa: RUF012
        set_backend: 6,
        delete_backend: 1,
        change_machine: 4,
        switch_over: 2,
        change_pod: 4,
        change_name: 1,
        toggle_remote: 0.5,
        toggle_refusal: 0.5,
        change_leader: 3,
    }

    def run(self, steps):
        self._denied_at = 0
        try:
            for _ in range(steps):
                # A name that is denied for five minutes loses its addresses.
                if self.site.zone["db.test"] == NXDOMAIN and self.site.now > self._denied_at + 120:
                    self.site.zone["db.test"] = self.records
                    self.site.run(45)
                self.step()
        except AssertionError as error:
            error.add_note("\n".join(map(str, self.log)))
            error.add_note(f"{self.specs}\n{dict(self.site.machines)}\n{self.pods}")
            error.add_note("\n".join(str(each) for _, each, _ in self.snapshots))
            raise


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
def test_every_consumer_sends_traffic_where_it_is_meant_to_go(site, seed):
    History(site, seed).run(30)
