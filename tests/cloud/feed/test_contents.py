"""Which of a node's topics the feed reads for a change."""

import pytest

from podcourier.cloud.feed.contents import Contents
from podcourier.cloud.ingest.listening_lease import write_lease
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.changes import Parts
from podcourier.link.topics import Topics
from tests.support.samples.sites import FakeSite, assess, record, removal

TOPICS = Topics()


def _feed(database):
    """A site with two pods, and a function that reads some of its parts, as a feed that has published all."""
    site, contents = FakeSite(database, "shop"), Contents(database, TOPICS)
    site.report(record("till"), record("scale"))
    assess(database)
    contexts = {"shop": contents.of_nodes({"shop": None}, {})["shop"].context}
    return site, lambda parts: contents.of_nodes({"shop": parts}, contexts)["shop"]


def test_the_changed_parts_have_the_versions_that_a_whole_read_gives(database):
    site, read = _feed(database)
    site.report(
        record("till", uid="newer"), record("scale", uid="newer-scale"), removal("scale", uid="newer-scale")
    )
    pods = [("newer", "default", "till"), ("newer-scale", "default", "scale"), ("gone", "default", "door")]
    some, whole = read(Parts(pods, [("default", "till"), ("default", "door")])), read(None).entries
    del whole[TOPICS.workload("shop", "default", "scale")]
    assert {topic: each.version for topic, each in some.entries.items()} == {
        topic: each.version for topic, each in whole.items()
    }
    assert some.looked_up - some.entries.keys() == {
        TOPICS.pod("shop", "default", "door"),
        TOPICS.workload("shop", "default", "door"),
    }


@pytest.mark.parametrize(("leases", "topics"), [([-1], 5), ([-1, 3600], 1)], ids=["expired", "back again"])
def test_a_lapse_of_the_lease_has_pods_read_only_while_it_lasts(sqlite_database, leases, topics):
    _, read = _feed(sqlite_database)
    for lasts_s in leases:
        with sqlite_database.writing() as connection:
            write_lease(connection, lasts_s)
    assert len(read(Parts()).entries) == topics


def test_new_labels_have_every_workload_read(sqlite_database):
    _, read = _feed(sqlite_database)
    label_sites(sqlite_database, {"shop": {"region": "north"}})
    assert len(read(Parts()).entries) == 5
