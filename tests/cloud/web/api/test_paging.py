"""Names sort naturally across pages, and a cursor skips and repeats no row while the list changes."""

from contextlib import closing
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from podcourier.cloud.queries.fetching.natural_order import key_prefix, natural
from podcourier.cloud.queries.fetching.paging import Window, page_of_keys
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema import views
from podcourier.cloud.web.endpoints import ENDPOINTS
from tests.cloud.web.night import play_night
from tests.support.samples.sites import FakeSite, assess, record, removal

NUMBERS = [1, 2, 9, 10, 11, 100]
LISTS = [
    *(("nodes", {}), ("nodes", {"sort": "name"}), ("pods", {}), ("pods", {"workload": "pos"})),
    *(("workloads", {}), ("node_workloads", {}), ("workload_history", {}), ("rollouts", {})),
    *(("history", {}), ("history", {"node": "shop-001"}), ("crashes", {}), ("incidents", {"state": "all"})),
]


def read(database, endpoint, **parameters):
    """Without the server, whose cache would hide a change for a second."""
    with database.reading(snapshot=True) as connection:
        return (
            ENDPOINTS[endpoint]
            .of((name, str(value)) for name, value in parameters.items())
            .respond(connection)
        )


def walk(database, endpoint, between=lambda: None, **parameters):
    pages = [read(database, endpoint, **parameters)]
    while pages[-1]["next"]:
        between()
        pages.append(read(database, endpoint, after=pages[-1]["next"], **parameters))
    return pages


def column(pages, *keys):
    return [" ".join(item[key] for key in keys) for page in pages for item in page["items"]]


@pytest.fixture(scope="module")
def night(module_db):
    with closing(open_store(module_db)) as database:
        play_night(database)
        yield database


def test_the_natural_order():
    names = ["1", "2", "10", "a", "a-2-z", "a-10-b", "A01", "a1", "a2", f"a{'9' * 30}", "B", "c"]

    assert sorted(set(names), key=natural) == names


@given(st.lists(st.text("aAß-019", max_size=11), max_size=12))
def test_names_with_one_prefix_are_neighbours(names):
    prefixes = [key_prefix(name) for name in sorted(names, key=natural)]

    assert prefixes == sorted(prefixes)
    assert all(natural(name).startswith(key_prefix(name)) for name in names)


@pytest.mark.parametrize(("endpoint", "parameters"), LISTS)
def test_cursors_both_ways_and_offsets_give_the_same_pages(night, endpoint, parameters):
    whole = read(night, endpoint, limit=500, **parameters)["items"]
    limit = max(len(whole) // 5, 1)
    pages = walk(night, endpoint, limit=limit, **parameters)

    assert len(pages) > 1 and pages[0]["previous"] is None
    assert [item for page in pages for item in page["items"]] == whole
    for earlier, page in pairwise(pages):
        assert read(night, endpoint, limit=limit, offset=page["offset"], **parameters) == page
        assert read(night, endpoint, limit=limit, before=page["previous"], **parameters) == earlier
    assert read(night, endpoint, offset=len(whole) + 7, **parameters)["items"] == []


@pytest.mark.parametrize("limit", [1, 14])
def test_sorting_only_the_part_around_a_page_gives_the_same_page(night, limit):
    pod = views.pods.c
    keys = select((pod.restarts % 3).label("rank"), (pod.name + pod.node).label("name"), pod.node, pod.uid)
    with night.reading() as connection:
        for offset in range(0, 42, 5):
            page = page_of_keys(connection, keys, Window(limit, offset))
            for start in ({"offset": offset}, {"after": page.next}, {"before": page.previous}):
                window = Window(limit, **start)
                whole = page_of_keys(connection, keys, window)
                assert page_of_keys(connection, keys, window, sorted_whole=0) == whole


def test_names_sort_naturally_across_pages(database):
    for number in NUMBERS:
        FakeSite(database, f"shop-{number}").report(record("till-10"), record("till-9"))
    assess(database)
    nodes = [f"shop-{number}" for number in NUMBERS]
    at_nodes = [f"{name} {node}" for name in ("till-9", "till-10") for node in nodes]

    assert column(walk(database, "nodes", limit=2), "node") == nodes
    assert column(walk(database, "pods", limit=5), "name", "node") == at_nodes
    assert column(walk(database, "node_workloads", limit=5), "workload", "node") == at_nodes
    assert column(walk(database, "workloads", limit=1), "workload") == ["till-9", "till-10"]
    assert [node for node, _ in read(database, "fleet")["map"]] == nodes


def test_pods_that_crash_come_and_go_make_no_page_skip_or_repeat(database):
    site, names = FakeSite(database, "shop"), [f"pod-{number}" for number in range(1, 13)]
    site.report(*(record(name, waiting="CrashLoopBackOff") for name in names))
    edges = iter(names[2::3])

    def change():
        """The row that the cursor names goes, one comes before it, and the last pod crashes again."""
        edge = next(edges)
        crash = record(names[-1], waiting="CrashLoopBackOff", restarts=site.seq)
        site.report(removal(edge), *(record(f"a-{edge}-{n}", waiting="Error") for n in range(2)), crash)

    assert column(walk(database, "pods", change, show="not-ready", limit=3), "name") == names


def test_by_name_a_change_of_health_moves_no_node(database):
    sites = [FakeSite(database, f"shop-{number}") for number in NUMBERS]
    for site in sites:
        site.report()
    last_first = reversed(sites)

    pages = walk(database, "nodes", lambda: next(last_first).bye(), sort="name", limit=2)
    assert column(pages, "node") == [site.node for site in sites]


def test_a_newer_image_repeats_no_roll_out(database):
    old, new = FakeSite(database, "old"), FakeSite(database, "new")
    old.report(record("db", image="db:1"), record("pos", image="pos:1"))
    new.report(record("db", image="db:2"), record("pos", image="pos:2"))

    pages = walk(database, "rollouts", lambda: new.report(record("db", image="db:3")), limit=1)
    assert column(pages, "workload") == ["db", "pos"]


def test_new_changes_repeat_no_row_of_history(database):
    site = FakeSite(database, "shop")
    site.report(*(record("pos", restarts=restarts) for restarts in range(6)))

    pages = walk(database, "history", lambda: site.report(record("pos", restarts=site.seq)), limit=2)
    assert [item["restarts"] for page in pages for item in page["items"]] == [5, 4, 3, 2, 1, 0]
