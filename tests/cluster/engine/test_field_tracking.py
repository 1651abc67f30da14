"""Updates clear a child's `managedFields`, except where somebody needs them."""

import uuid

import pytest
from admission import webhook
from engines import Library, verbs
from waiting import eventually_equal

from slicekit.controller import Template


@pytest.fixture
def library(cluster, namespace):
    library = Library(cluster, namespace)
    library.add(a="0")
    return library


def change(library, started):
    text = library.books["shelf"]["a"] = str(int(library.books["shelf"]["a"]) + 1)
    eventually_equal(library.stored, {"a": text})
    started.settle()


def metadata(library):
    (child,) = library.children()
    return child["metadata"]


def operations(library):
    return [entry["operation"] for entry in metadata(library).get("managedFields", ())]


def add_label(child):
    child["metadata"]["labels"]["example.com/request"] = uuid.uuid4().hex


def test_an_update_ends_the_tracking(library):
    with library.running() as started:
        started.settle()
        assert operations(library) == ["Update"]
        for _ in range(2):
            change(library, started)
            assert operations(library) == []
    with library.running() as restarted:
        assert restarted.settle() == []


def test_a_client_that_applies_can_still_remove_its_field(library):
    def apply(**annotations):
        name = {field: metadata(library)[field] for field in ("name", "namespace")}
        head = {"apiVersion": "v1", "kind": "ConfigMap"}
        library.api.apply(head | {"metadata": name | {"annotations": annotations}})
        started.settle()

    with library.running() as started:
        change(library, started)
        change(library, started)
        apply(seen="yes")
        for _ in range(2):
            change(library, started)
        assert metadata(library)["annotations"]["seen"] == "yes"
        apply()
        assert "seen" not in metadata(library)["annotations"]


def test_a_label_added_while_nothing_ran_is_removed_from_an_untracked_child(library):
    with library.running() as started:
        started.settle()
        change(library, started)
    library.api.patch(library.children()[0], {"metadata": {"labels": {"stray": "yes"}}})
    assert operations(library) == []
    with library.running() as restarted:
        assert verbs(restarted.settle()) == ["update"]
    assert "stray" not in metadata(library)["labels"]


def test_a_restart_writes_nothing_after_a_new_webhook_has_labelled_a_child(
    library, cluster, namespace
):
    template = {"template": lambda _: Template(labels={"ours": "yes"})}
    with library.running(**template) as started:
        started.settle()
        change(library, started)
    with webhook(cluster, namespace, add_label) as hook:
        with library.running(**template) as started:
            change(library, started)
        assert operations(library) == []
        hook.requests.clear()
        with library.running(**template) as started:
            assert started.settle() == []
            assert [request["dryRun"] for request in hook.requests] == [True]
            change(library, started)

        # That write has turned the tracking on again, so now not even a dry run is needed.
        hook.requests.clear()
        with library.running(**template) as started:
            started.settle()
        assert hook.requests == []

        with library.running() as started:
            assert verbs(started.settle()) == ["update"]
        assert "ours" not in metadata(library)["labels"]
