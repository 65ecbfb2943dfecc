import pytest

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.nodes.history_budget import HistoryBudget
from podcourier.cloud.ingest.transaction import Ingest
from podcourier_schemas import encode
from tests.support.samples.sites import DAY, HOUR, record, removal, rows

START, BUDGET = 1_800_000_000, 20_000


class Site:
    """Each report goes to a new Ingest, as after a restart or in a group."""

    def __init__(self, database, node="shop"):
        self._database, self._node, self.position = database, node, {"stream": "s1", "after": 0}

    def send(self, records, now=START, budget=BUDGET, **keys):
        message = DecodedMessage.of(self._node, encode(self.position | {"records": records} | keys))
        Ingest(self._database, history_budget=HistoryBudget(budget)).store([message], now)
        self.position["after"] += len(records)

    def one(self, column, table):
        return rows(self._database, f"SELECT {column} FROM {table} WHERE node = :node", node=self._node)[0][0]

    def counts(self):
        is_over = bool(self.one("over_budget_since IS NOT NULL", "node_rows"))
        return self.one("count(*)", "history"), self.one("history_dropped", "nodes"), is_over


def changes(count, name="till"):
    return [record(name, restarts=number) for number in range(count)]


def test_past_the_budget_the_present_arrives_and_the_rest_is_counted(database):
    site, other = Site(database), Site(database, "other")
    for change in changes(50):
        site.send([change])
    stored, dropped, is_over = site.counts()
    assert (stored + dropped, is_over, site.one("restarts", "pods")) == (50, True, 49)
    assert BUDGET / 3 < site.one("sum(length(status_json))", "history_rows") < BUDGET
    other.send(changes(3))
    assert other.counts() == (3, 0, False)


@pytest.mark.parametrize(
    ("later", "budget", "renews"),
    [
        (DAY - 1, BUDGET, False),
        (-30, BUDGET, False),
        (DAY, BUDGET, True),
        (-HOUR, BUDGET, True),
        (1, 2 * BUDGET, True),
    ],
    ids=["the same day", "a member's slow clock", "the next day", "a clock set back", "a larger budget"],
)
def test_when_history_resumes(sqlite_database, later, budget, renews):
    site = Site(sqlite_database)
    site.send(changes(50))
    stored, dropped, _ = site.counts()
    site.send([], START + later, budget)
    assert site.counts() == (stored, dropped, not renews)
    site.send(changes(1), START + later, budget)
    assert site.counts() == (stored + renews, dropped + (not renews), not renews)


def test_text_counts_by_its_bytes(sqlite_database):
    site, wide = Site(sqlite_database), record("till")
    wide["Status"]["message"] = "🧾" * (BUDGET // 4)
    site.send([wide, record("till")])
    assert site.counts() == (1, 1, True)


def test_a_pod_that_history_has_still_gets_its_removal_and_no_other_does(database):
    site = Site(database)
    site.send([record("removed"), record("swept"), *changes(50), record("new"), record("new-and-swept")])
    site.send([removal("removed") | {"Status": {"message": "x" * 1000}}, removal("new")])
    site.position = {"stream": "s2", "after": 0, "replaces": "s1"}
    site.send(changes(1), live=True)
    assert rows(database, "SELECT name FROM pods") == [("till",)]
    removals = rows(database, "SELECT name, status_json FROM history WHERE removed ORDER BY id")
    assert removals == [("removed", None), ("swept", None)]
