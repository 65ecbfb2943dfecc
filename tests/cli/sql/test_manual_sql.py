"""docs/reference/sql.md, run as it is written."""

import re
import shlex

import pytest
from sqlalchemy import insert, select, text

from podcourier.cloud.store.schema.tables import forward_rows, pod_rows, settings
from podcourier.cloud.store.schema.views import ALL
from tests.support.manual import DOCS, INDEXED_QUESTIONS, blocks, sections, ten_questions
from tests.support.samples.sites import HOUR, FakeSite, record
from tests.support.samples.times import stamp

# For each question: the columns that are checked, and their rows.
ANSWERS = {
    1: ("node name status", [("shop-18", "printer", "ImagePullBackOff")]),
    2: ("node health pods", [("shop-19", "offline", 1)]),
    3: ("node name node_health", [("shop-19", "pos-1", "offline")]),
    4: (
        "node workload container crashes exit_code",
        [("shop-17", "pos", "app", 3, 137), ("shop-18", "pos", "app", 1, 2)],
    ),
    5: (
        "status restarts offline",
        [("Running", 4, False), ("CrashLoopBackOff", 5, True), ("Running", 7, True)],
    ),
    6: (
        "node images release",
        [
            ("shop-17", ["shop/pos:1"], "old"),
            ("shop-18", ["shop/pos:2"], "other"),
            ("shop-19", ["shop/pos:2"], "other"),
        ],
    ),
    7: ("name status", [("printer", "ImagePullBackOff"), ("cache", "Terminating")]),
    8: ("workload health", [("migrate", "up"), ("pos", "down")]),
    9: ("node outages minutes", [("shop-17", 2, 150), ("shop-19", 1, pytest.approx(62, abs=2))]),
    10: ("name", []),
}


@pytest.mark.parametrize("number", ANSWERS)
def test_each_question_gets_its_answer(ask, fleet, number):
    crash = stamp(fleet.now - 4 * HOUR).replace("T", " ").replace("Z", ".000")
    question = ten_questions(fleet.database.is_sqlite, at=crash)[number]
    columns, expected = ANSWERS[number]
    rows = ask("sql", question.sql, "-o", "json").json
    assert [tuple(row[column] for column in columns.split()) for row in rows] == expected


def test_question_five_counts_a_change_from_before_the_outage_was_noticed(run, db, database):
    site, cut = FakeSite(database, "shop-17", heartbeat=HOUR), 1_700_000_000
    site.report(record("pos-0", at=cut), now=cut)
    site.bye(now=cut + 90)
    site.report(record("pos-0", at=cut + 10, waiting="Error"), now=cut + HOUR)
    question = ten_questions(database.is_sqlite)[5]
    assert run("sql", question.sql, "--db", db, "-o", "json").column("offline") == [False, True]


def test_question_ten_lists_what_waits_for_the_api_server(run, db, database):
    FakeSite(database, "a").report(record("done"), record("refused"), record("waiting"))
    with database.writing() as connection:
        connection.execute(insert(settings).values(name="forwarding", value="on"))
        digests = dict(connection.execute(select(pod_rows.c.name, pod_rows.c.digest)).all())
        for name, state, error in (("done", "done", None), ("refused", "blocked", "quota exceeded")):
            row = {"node": "a", "uid": f"uid-{name}", "digest": digests[name], "state": state, "error": error}
            connection.execute(insert(forward_rows).values(row))
    rows = run("sql", ten_questions(database.is_sqlite)[10].sql, "--db", db, "-o", "json").json
    assert [(row["name"], row["forward_state"], row["forward_error"]) for row in rows] == [
        ("refused", "blocked", "quota exceeded"),
        ("waiting", "pending", None),
    ]


@pytest.mark.parametrize("number", INDEXED_QUESTIONS)
def test_a_question_about_one_node_pod_or_workload_uses_an_index(fleet, number):
    query = ten_questions(fleet.database.is_sqlite)[number].sql
    with fleet.database.reading() as connection:
        if fleet.database.is_sqlite:
            plan = "\n".join(step.detail for step in connection.execute(text(f"EXPLAIN QUERY PLAN {query}")))
            assert "USING INDEX" in plan
            assert not re.search(r"SCAN (?!(r|assessor_rows)\b)", plan), plan  # That table has one row.
        else:
            connection.execute(text("SET LOCAL enable_seqscan = off"))  # The tables are tiny.
            plan = "\n".join(connection.scalars(text(f"EXPLAIN {query}")))
            assert re.search(r"Index Cond: .*(shop-17|'pos)", plan), plan
            assert not re.search("Seq Scan on (?!assessor_rows)", plan), plan


def test_the_page_lists_every_column_of_the_views(ask):
    views = {
        title.strip("`"): body
        for title, body in sections("reference/sql.md", "###").items()
        if title[0] == "`"
    }
    assert len(views) == len(ALL)
    for view, body in views.items():
        listed = re.findall(r"^- (`[^:]*`):", body.partition("\n## ")[0], re.MULTILINE)
        columns = ask("sql", f"SELECT * FROM {view} LIMIT 0", "-o", "csv").out.strip().split(",")
        assert sorted(re.findall(r"\w+", " ".join(listed))) == sorted(columns)


def test_the_pages_commands_answer(ask):
    (commands,) = blocks((DOCS / "reference/sql.md").read_text(), "sh")
    down, states = (ask(*shlex.split(line)[1:]).out for line in commands.splitlines())
    assert down.split()[3:] == ["shop-18", "printer", "ImagePullBackOff"]
    assert states == "node,state\nshop-17,online\nshop-18,online\nshop-19,offline\n"
