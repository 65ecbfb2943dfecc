import json
import threading
import time

import pytest

from podcourier.cloud.ingest.decoding import DecodedMessage
from podcourier.cloud.ingest.nodes.history_budget import HistoryBudget
from podcourier.cloud.ingest.nodes.queries import forget_node
from podcourier.cloud.ingest.transaction import Ingest
from podcourier.cloud.store.retention import prune
from podcourier_schemas.crash_logs import digest_of
from podcourier_schemas.times import from_milliseconds
from tests.support.samples.crashes import crashed, exit_of, log_of, send_logs, unhealthy
from tests.support.samples.sites import HOUR, FakeSite, assess, record, removal, rows

NOW = int(time.time()) - 60
TILL = crashed("till", NOW)
LINES = "opening the database\ndatabase disk image is malformed"
FAILS = "container app fails its health check"


@pytest.fixture
def site(database):
    return FakeSite(database, "shop")


@pytest.fixture
def sqlite_site(sqlite_database):
    return FakeSite(sqlite_database, "shop")


def logs(database, columns="log"):
    assess(database)
    found = rows(database, f"SELECT {columns} FROM crashes ORDER BY happened_at, container")
    return found if "," in columns else [log for (log,) in found]


def causes(database):
    assess(database)
    [(of_pod,)], [(of_workload,)] = (rows(database, f"SELECT cause FROM {v}") for v in ("pods", "workloads"))
    assert of_pod == of_workload
    return of_pod


def test_a_log_finds_its_crash_whether_it_comes_before_with_or_after_it(site, database):
    early, along, late = (crashed(name, NOW + at) for at, name in enumerate(("early", "along", "late")))
    send_logs(site, log_of(early, "one"))
    send_logs(site, log_of(along, "two"), records=[early, along, late, removal("late")])
    assert logs(database) == ["one", "two", None]
    send_logs(site, log_of(late, "three"))
    assert logs(database) == ["one", "two", "three"]


def test_a_crash_keeps_its_first_text_and_a_text_replaces_a_note(site, database):
    send_logs(site, log_of(TILL, Missing="reading it took too long"), records=[TILL])
    assert logs(database) == ["(no log: reading it took too long)"]
    send_logs(site, log_of(TILL, LINES), log_of(TILL, "another"))
    send_logs(site, log_of(TILL, "a third"), log_of(TILL, Missing="it is gone"))
    assert logs(database) == [LINES]


def test_each_container_and_each_run_has_its_own_log(sqlite_site, sqlite_database):
    first, later = crashed("till", NOW), crashed("till", NOW + 20, restarts=4)
    for each in (first, later):
        each["Status"]["initContainerStatuses"] = [{"name": "init", "state": exit_of(NOW - 5)}]
    sent = log_of(later, "fifth run"), log_of(first, "set-up", "init"), log_of(first, "first run")
    send_logs(sqlite_site, *sent, records=[first, later])
    assert logs(sqlite_database, "container, times, log") == [
        ("init", 1, "set-up"),
        ("app", 1, "first run"),
        ("app", 4, "fifth run"),
    ]


def test_the_log_of_a_withdrawn_crash_shows_nowhere(sqlite_site, sqlite_database):
    stopped = crashed("till", NOW, code=143)
    send_logs(sqlite_site, log_of(stopped, LINES), records=[stopped], now=NOW)
    assert logs(sqlite_database) == [LINES]
    sqlite_site.report(removal("till", at=NOW + 1), now=NOW + 1)
    assert logs(sqlite_database) == []


def test_a_repeat_has_the_whole_log_and_the_ack_names_one_that_cannot(site, database):
    again, unknown = crashed("till", NOW + 5, restarts=1), crashed("till", NOW + 9, restarts=2)
    send_logs(site, log_of(TILL, LINES), records=[TILL, again, unknown])
    repeats = log_of(again, Repeats=digest_of(LINES)), log_of(unknown, Repeats=digest_of("other"))
    assert send_logs(site, *repeats) == [digest_of("other")]
    assert logs(database) == [LINES, LINES, None]
    assert send_logs(FakeSite(database, "another-shop"), repeats[0]) == [digest_of(LINES)]


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("\n".join(map(str, range(1000))), "\n".join(map(str, range(920, 1000)))),
        ("é" * 200_000 + "!", "é" * 2047 + "!"),
        ("a\x00b\ud800", "a\ufffdb\ufffd"),
        (" \n", "(no log: it printed nothing)"),
        ("(no log: so it says)", "(no log: so it says)\n"),
    ],
    ids=["many lines", "a long line", "unstorable", "blank", "like a note"],
)
def test_the_cloud_keeps_any_senders_log_within_the_limits(database, sent, stored):
    report = {"stream": "s", "after": 0, "records": [TILL], "logs": [log_of(TILL, sent)]}
    payload = json.dumps(report, ensure_ascii=len(sent) < 10).encode()
    Ingest(database).store([DecodedMessage.of("shop", payload)], time.time())
    assert logs(database) == [stored]


def test_a_bad_log_is_rejected_and_the_rest_of_its_report_is_kept(sqlite_site, sqlite_database):
    bad = [{"UID": "u", "Text": "x"}, 7, log_of(TILL, 7), log_of(TILL, "x", Run="r" * 5000)]
    assert send_logs(sqlite_site, *bad, log_of(TILL, LINES), records=[TILL]) == []
    assert logs(sqlite_database) == [LINES]
    assert rows(sqlite_database, "SELECT reason FROM rejects") == [("bad log: Container: Field required",)]


def test_logs_count_towards_the_history_budget(sqlite_site, sqlite_database):
    sqlite_site._ingest = Ingest(sqlite_database, history_budget=HistoryBudget(20_000))
    send_logs(sqlite_site, *(log_of(TILL, f"{n:4000}", Run=f"#{n}") for n in range(100)))
    assert rows(sqlite_database, "SELECT count(*) FROM log_text_rows") == [(5,)]


def test_a_log_lasts_as_long_as_the_last_crash_that_has_it(site, database):
    old = crashed("till", NOW - 2 * HOUR)
    new = crashed("till", NOW, restarts=1)
    send_logs(site, log_of(old, LINES), records=[old], now=NOW - 2 * HOUR)
    send_logs(site, log_of(new, Repeats=digest_of(LINES)), records=[new], now=NOW)
    assess(database)
    forget_node(database, "shop")
    assert logs(database) == [LINES, LINES]
    for cutoff, left in ((NOW - HOUR, 1), (NOW + HOUR, 0)):
        prune(database, *[from_milliseconds(cutoff * 1000)] * 2, threading.Event())
        assert logs(database) == [LINES] * left
        for table in ("crash_log_rows", "log_text_rows"):
            assert rows(database, f"SELECT count(*) FROM {table}") == [(left,)]


def check(text):
    return {"UID": "uid-till", "Container": "app", "Text": text}


def test_a_checks_output_is_the_cause_until_the_check_passes_and_is_never_history(site, database):
    site.report(unhealthy("till"))
    assert causes(database) == FAILS
    send_logs(site, check("curl: (7)\nconnection refused"))
    assert causes(database) == f"{FAILS}: curl: (7) connection refused"
    site.report(unhealthy("till", labels={"changed": "meanwhile"}))
    assert causes(database) == f"{FAILS}: curl: (7) connection refused"
    site.report(record("till"))
    assert causes(database) is None
    site.report(unhealthy("till"))
    assert causes(database) == FAILS
    assert "refused" not in str(
        [rows(database, f"SELECT * FROM {v}") for v in ("history", "workload_history")]
    )


def test_each_pod_gets_its_own_checks_output(site, database):
    outputs = (check(name) | {"UID": f"uid-{name}"} for name in ("db", "web"))
    send_logs(site, *outputs, records=[unhealthy("db"), unhealthy("web")])
    assert rows(database, "SELECT cause FROM pods ORDER BY name") == [(f"{FAILS}: db",), (f"{FAILS}: web",)]


def test_a_checks_output_explains_no_other_failure(sqlite_site, sqlite_database):
    send_logs(sqlite_site, check("refused"), records=[unhealthy("till")])
    send_logs(sqlite_site, check("refused"), check("x") | {"UID": "unknown"}, records=[TILL])
    assert causes(sqlite_database) == "container app exited with code 3 (Error)"


def test_a_delayed_report_does_not_bring_back_an_old_output(sqlite_site, sqlite_database):
    send_logs(sqlite_site, check("new"), records=[unhealthy("till"), record("till"), unhealthy("till")])
    sqlite_site.send({"stream": "s1", "after": 1, "conn": "c1", "logs": [check("old")]})
    assert causes(sqlite_database) == f"{FAILS}: new"
