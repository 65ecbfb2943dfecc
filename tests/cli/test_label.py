import pytest

from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.watch import poll
from tests.support.samples.sites import FakeSite, record, rows


@pytest.fixture
def label(run, db, database):
    return lambda *arguments: run("label", *arguments, "--db", db)


@pytest.fixture
def labels(run, db):
    return lambda: {row["node"]: row["labels"] for row in run("get", "nodes", "-o", "json", "--db", db).json}


def test_labels_are_set_and_removed_before_and_after_a_site_reports(label, labels, database):
    assert "shop-1, shop-2" in label("shop-1", "SHOP-2", "kind=shop", "a.io/note=x=y, ø-", "pilot=").out
    assert rows(database, "SELECT DISTINCT state FROM nodes") == [("unseen",)]
    FakeSite(database, "shop-1").report(record("till"), labels={"kind": "depot"})
    assert (
        label("shop-1", "pilot-", "a.io/note-", "region=north").out == "Changed the labels of 1 of 1 site.\n"
    )
    assert "no node shop-3" in label("shop-3", "kind-").err
    assert labels() == {
        "shop-1": {"kind": "shop", "region": "north"},
        "shop-2": {"kind": "shop", "a.io/note": "x=y, ø-", "pilot": ""},
    }


def test_every_command_that_reads_chooses_sites_by_label(label, run, db, database):
    for node, address in (("a", "10.0.0.1"), ("b", "10.0.0.2")):
        till = record("till")
        till["Status"]["podIP"] = address
        FakeSite(database, node).report(till)
    label("b", "empty", "city=Mo i Rana")

    def ask(*command, selector="city=Mo i Rana"):
        return run(*command, "--node-selector", selector, "--db", db)

    for command in (["get", "pods"], ["get", "containers"], ["history"], ["history", "--at", "now"]):
        assert ask(*command, "-o", "json").column("node") == ["b"]
    assert ask("get", "nodes", "-o", "json").column("node") == ["b", "empty"]
    assert ask("lookup", "pod-ip", "--uid", "uid-till", selector="!city").out == "10.0.0.1\n"
    assert "No site matches 'city=Oslo'" in ask("get", "pods", selector="city=Oslo").err
    assert ask("get", "pods", selector="city=a=b").code == 2


def test_a_file_changes_only_its_own_columns_and_sites(label, labels, tmp_path):
    label("a", "b", "kind=shop", "pilot=yes")
    (tmp_path / "sites.csv").write_text("node;region;pilot\nA;north;\n")
    assert label("-f", tmp_path / "sites.csv").code == 0
    assert labels() == {"a": {"kind": "shop", "region": "north"}, "b": {"kind": "shop", "pilot": "yes"}}


def test_nothing_is_changed_if_one_site_would_have_too_many(label, labels):
    assert label("b", *(f"k{n}=v" for n in range(64))).code == 0
    before = labels()
    refused = label("a", "b", "more=v")
    assert (refused.code, labels()) == (2, before)
    assert "b would have 65 labels" in refused.err
    assert label("b", "more=v", "k0-").code == 0


def test_a_running_cloud_hears_of_a_change_and_only_of_a_change(label, database):
    changes, heard = Changes(), []
    label("a", "kind=shop")
    label("b", "kind=depot")
    poll(database, changes)
    with changes.listening(heard.append):
        label("a", "b", "kind=shop")
        poll(database, changes)
    assert heard == [{"b": None}]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["shop-1"], "Give nodes and labels"),
        (["kind=shop"], "Give nodes and labels"),
        (["shop-1", "city=Mo", "i", "Rana"], "a value with a space in quotes"),
        (["node", "shop-1", "kind=shop"], "leave out the word 'node'"),
        (["shop_1", "kind=shop"], "cannot be a node's name"),
        (["shop-1", "a/b/c=d"], "cannot be a label's key"),
        (["shop-1", f"{'k' * 64}=v"], "cannot be a label's key"),
        (["shop-1", "kind=\udcff"], "is not text"),
        (["shop-1", "kind=shop", "kind-"], "given twice"),
        (["-f", "no-such.csv"], "No such file"),
        (["-f", "sites.csv", "shop-1"], "either"),
    ],
)
def test_a_mistake_is_explained_before_the_store_is_opened(run, tmp_path, arguments, words):
    outcome = run("label", *arguments, "--db", tmp_path / "store.db")
    assert (outcome.code, list(tmp_path.iterdir())) == (2, [])
    assert words in outcome.err
