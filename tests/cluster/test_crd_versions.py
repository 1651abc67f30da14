"""The manual's steps for moving a kind to a new version."""

import json
import runpy

from engines import engine
from installing import Shell
from manual import DOCS, blocks_in
from slices import addresses_in, slices_of


def test_a_kind_moves_to_a_new_version_and_retires_the_old(cluster, namespace, tmp_path):
    section = (DOCS / "custom-resources.md").read_text().partition("## Moving to a new version")[2]
    program, apply_crd, store_again = (each.text for each in blocks_in(section))
    shell = Shell(tmp_path, cluster.kubeconfig)

    def saved(text):
        (tmp_path / "rack.py").write_text(text)
        return runpy.run_path(str(tmp_path / "rack.py"))["controller"]

    def apply(version, *addresses):
        rack = {"apiVersion": f"example.com/{version}", "kind": "Rack"}
        rack |= {"metadata": {"name": "web"}, "spec": {"addresses": addresses}}
        return shell.attempt(f"kubectl apply --server-side -n {namespace} -f -", json.dumps(rack))

    def published():
        (child,) = slices_of(cluster, namespace, "web")
        return child["metadata"]["ownerReferences"][0]["apiVersion"], addresses_in([child])

    def verbs(controller):
        with engine(cluster, namespace, controller) as running:
            return [write.verb for write in running.settle()]

    final = program.replace(', older_versions=["v1alpha1"]', "")
    first = saved(final.replace("example.com/v1", "example.com/v1alpha1"))
    shell.run(apply_crd)
    assert verbs(first) == []
    assert apply("v1alpha1", "192.0.2.1").returncode == 0
    assert verbs(first) == ["create"]

    second = saved(program)
    shell.run(apply_crd)
    through_old = apply("v1alpha1", "192.0.2.2")
    assert through_old.returncode == 0
    assert "v1alpha1 Rack is deprecated; use example.com/v1 Rack" in through_old.stderr
    assert published() == ("example.com/v1alpha1", ["192.0.2.1"])
    assert verbs(second) == ["update"]
    assert published() == ("example.com/v1", ["192.0.2.2"])
    assert apply("v1", "192.0.2.2").returncode == 0

    third = saved(final)
    assert "storedVersions" in shell.attempt(apply_crd).stderr
    shell.run(store_again)
    shell.run(apply_crd)
    assert verbs(third) == []
    after = apply("v1", "192.0.2.3")
    assert after.returncode == 0, after.stderr
    assert verbs(third) == ["update"]
    assert published() == ("example.com/v1", ["192.0.2.3"])
