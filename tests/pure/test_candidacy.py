import re

from slicekit.controller import POD, SERVICE, ConfigMaps, Controller, Polled
from slicekit.controller.kube.lease import holder_of, released
from slicekit.controller.runtime.candidacy import Candidacy, Scope, candidacies

IDENTITY = "edge.example.com"


def scope(namespaces="", owners=""):
    return Scope(frozenset(namespaces.split()), frozenset(owners.split()))


def lease_of(holder, install=None, duration=15):
    return Candidacy(IDENTITY, install or scope()).bid("home", holder, duration, 2)


def having_seen(lease, now=100):
    candidacy = Candidacy(IDENTITY, scope())
    candidacy.observe(IDENTITY, lease, now)
    return candidacy


def test_a_missing_released_or_own_lease_is_open_at_once():
    for lease in (None, released(lease_of("other")), lease_of("me")):
        assert having_seen(lease).is_open_to("me", 100)


def test_a_held_lease_opens_after_its_own_duration_on_our_clock():
    lease = lease_of("other", duration=40)
    lease["spec"]["renewTime"] = "1999-01-01T00:00:00.000000Z"
    candidacy = having_seen(lease)
    candidacy.observe(IDENTITY, lease, 139)
    assert not candidacy.is_open_to("me", 139.9)
    assert candidacy.is_open_to("me", 140)


def test_a_renewal_starts_the_wait_again():
    lease = lease_of("other")
    candidacy = having_seen(lease)
    candidacy.observe(IDENTITY, {**lease, "spec": {**lease["spec"], "renewTime": "later"}}, 110)
    assert not candidacy.is_open_to("me", 124)
    assert candidacy.is_open_to("me", 125)


def test_deleting_a_held_lease_does_not_open_it_early():
    candidacy = having_seen(lease_of("other"))
    for now in (110, 120):
        candidacy.observe(IDENTITY, None, now)
    assert not candidacy.is_open_to("me", 124)
    assert candidacy.is_open_to("me", 125)


def test_a_lease_is_vacant_only_since_we_last_saw_it_change():
    free = released(lease_of("other"))
    candidacy = having_seen(free)
    candidacy.observe(IDENTITY, free, 105)
    assert candidacy.is_vacant_since(101)
    candidacy.observe(IDENTITY, released(having_seen(free).bid("home", "third", 15, 2)), 110)
    assert not candidacy.is_vacant_since(101)
    held = having_seen(lease_of("other"))
    assert (held.is_vacant_since(109.9), held.is_vacant_since(110)) == (False, True)


def test_a_bid_counts_transitions_and_keeps_what_others_added():
    lease = lease_of("other")
    lease["metadata"]["labels"]["team"] = "a"
    taken = having_seen(lease).bid("home", "me", 15, 2)
    renewed = having_seen(taken).bid("home", "me", 15, 2)
    assert (holder_of(renewed), renewed["spec"]["leaseTransitions"]) == ("me", 1)
    assert renewed["spec"]["acquireTime"] == taken["spec"]["acquireTime"]
    assert renewed["metadata"]["labels"]["team"] == "a"
    assert re.fullmatch(r"[-\d]+T[:\d]+\.\d{6}Z", renewed["spec"]["renewTime"])


def test_only_an_install_with_other_work_stands_for_another_lease():
    main = lease_of("other", scope("a b", "services"))

    def name(install):
        return Candidacy(IDENTITY, install).name_beside(main)

    overlapping = scope("", "services"), scope("b c", "services"), scope("a", "services pods")
    assert set(map(name, overlapping)) == {IDENTITY}
    apart = scope("c", "services"), scope("d", "services"), scope("a b", "pods")
    assert len({IDENTITY, *map(name, apart)}) == 4


def test_each_identity_has_one_candidacy_in_a_fixed_order():
    def controller(identity, owner):
        return Controller(identity, owner=owner, children=ConfigMaps(), source=Polled(print))

    declared = [("z.example.com", POD), (IDENTITY, POD), (IDENTITY, SERVICE)]
    found = candidacies([controller(*each) for each in declared], ["a"])
    assert [(each.identity, each.scope) for each in found] == [
        (IDENTITY, scope("a", "pods services")),
        ("z.example.com", scope("a", "pods")),
    ]
