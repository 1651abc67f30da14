"""`slicekit explain` on real probes, which need a network of the test's own."""

import json

from admission import policy
from running import slicekit
from waiting import eventually, eventually_equal

from slicekit.controller.testing import service
from tests.traffic.publishers import PROBE, addresses

GOOD, FAILING, DEAD, REFUSED = addresses(4)


def test_explain_quotes_a_probes_answer_and_a_refusal(here):
    def explained():
        result = slicekit(here.cluster, "explain", "db", "-n", here.name, "-o", "json")
        return {each["address"]: each for each in json.loads(result.stdout)["addresses"]}

    here.machines.alive.update([GOOD, FAILING, REFUSED])
    here.machines.failing.add(FAILING)
    here.api.create(service("db", here.name))
    spec = {"serviceName": "db", "addresses": addresses(4), "probe": PROBE}
    allowed = f"!has(object.endpoints) || object.endpoints.all(e, e.addresses[0] != '{REFUSED}')"
    refusing = policy(here.cluster, here.name, allowed, "not that one")
    with refusing, here.replica(enable=["external-backends"]):
        here.apply("slicekit.dev/v1alpha1", "ExternalBackend", "db", spec=spec)
        eventually_equal(lambda: [k for k, v in explained().items() if v["traffic"]], [GOOD])
        eventually(lambda: "not that one" in explained()[REFUSED]["message"])
        found = explained()
    assert (found[FAILING]["reason"], found[DEAD]["reason"]) == ("ProbeFailed", "NoAnswer")
    assert "503" in found[FAILING]["message"]
    assert all(found[each]["since"] and found[each]["advice"] for each in (FAILING, DEAD, REFUSED))
