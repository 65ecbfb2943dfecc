"""Which crash a mirror's name leads to, and what kubectl's flags do to its lines."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.store.database import open_store
from podcourier_schemas.times import format_time
from tests.cloud.serve_logs.kubelet_client import log_server
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.sites import HOUR, FakeSite, assess, record, removal

AT = int(time.time()) - HOUR
CRASH_TIME = format_time(datetime.fromtimestamp(AT, UTC))
LINES = "one\n\ttwo\nthree\n"
ODD_NAMES = ["Pos_DB_1", "pos-db-1", "x" * 250, "a.b..c.", "___", "till-shop"]


def crash(site, name, text, at=AT, container="app", **details):
    made = crashed(name, at, **details)
    made["Status"]["containerStatuses"][0]["name"] = made["Pod"]["spec"]["containers"][0]["name"] = container
    send_logs(site, log_of(made, text, container), records=[made], now=at)


@pytest.fixture(scope="module")
def kubelet(module_db):
    with closing(open_store(module_db)) as database:
        shop, other = FakeSite(database, "shop"), FakeSite(database, "north.shop")
        crash(shop, "till", "an older crash\n", AT - 60)
        crash(shop, "till", LINES, restarts=1)
        crash(other, "till", "of the other site\n")
        crash(shop, "till", "of the other namespace\n", namespace="Back_Office", uid="office")
        for name in ODD_NAMES:
            crash(shop, name, f"of {name}\n", container="Main_App", uid=f"odd-{ODD_NAMES.index(name)}")
        crash(shop, "noisy", "\x1b[2Jcleared\rover\n")
        shop.report(crashed("mute", AT))
        crash(shop, "recreated", "of the earlier pod\n")
        shop.report(removal("recreated"), record("recreated", uid="new"), record("fine"))
        shop.bye()
        assess(database)
    with log_server(module_db) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, LINES),
        ({"previous": "true", "follow": "true"}, LINES),
        ({"tailLines": 2}, "\ttwo\nthree\n"),
        ({"tailLines": 4}, LINES),
        ({"tailLines": 0}, ""),
        ({"tailLines": 2, "limitBytes": 3}, "\ttw"),
        ({"tailLines": 1, "timestamps": "true"}, f"{CRASH_TIME[:-1]}.000000000Z three\n"),
        ({"sinceSeconds": 2**63 - 1, "limitBytes": 2**63 - 1}, LINES),
        ({"sinceTime": CRASH_TIME}, LINES),
    ],
    ids=range(9),
)
def test_kubectls_flags_choose_among_the_newest_crashs_lines(kubelet, query, expected):
    assert kubelet.logs("till", **query) == expected


def test_one_name_at_two_sites_and_in_two_namespaces_has_three_logs(kubelet):
    assert kubelet.logs("till", node="north.shop") == "of the other site\n"
    assert kubelet.logs("till", at_site="Back_Office") == "of the other namespace\n"


def test_names_that_were_changed_or_cut_to_fit_kubernetes_are_found(kubelet):
    assert [kubelet.logs(name, container="Main_App") for name in ODD_NAMES] == [
        f"of {n}\n" for n in ODD_NAMES
    ]


@pytest.mark.parametrize(
    ("pod", "details", "words"),
    [
        ("fine", {}, "no crash is on record for container app of fine at shop"),
        ("till", {"container": "sidecar"}, "no crash is on record for container sidecar"),
        ("till", {"sinceSeconds": 60}, "Its newest was at"),
        ("mute", {}, "--crash-logs"),
        ("recreated", {}, "give --previous"),
    ],
)
def test_with_no_lines_to_show_one_line_says_why(kubelet, pod, details, words):
    [line] = kubelet.logs(pod, **details).splitlines()
    assert line.startswith("podcourier: ") and words in line


def test_previous_reaches_the_pod_that_this_one_replaced(kubelet):
    assert kubelet.logs("recreated", previous="true") == "of the earlier pod\n"


def test_a_log_cannot_move_the_cursor(kubelet):
    text = kubelet.logs("noisy")
    assert "cleared" in text and text.replace("\n", "").isprintable()


def test_a_log_is_given_only_in_the_namespace_of_its_mirror(kubelet, module_db):
    assert kubelet.ask_for("till", namespace="default")[0] == 400
    keeping = ForwardSettings(None, keep_namespaces=True, allowed_namespaces=("default",))
    with log_server(module_db, keeping) as kept:
        assert kept.logs("till", namespace="default") == LINES
        assert kept.ask_for("till", namespace="podcourier")[0] == 400
        assert kept.logs("till", at_site="Back_Office") == "of the other namespace\n"


@pytest.mark.parametrize(
    ("pod", "query", "words"),
    [
        ("unheard-of", {}, "is not the mirror of a pod"),
        ("till", {"tailLines": -1}, "tailLines must be"),
        ("till", {"sinceTime": "noon"}, "sinceTime must be"),
    ],
)
def test_a_bad_request_gets_its_cause(kubelet, pod, query, words):
    status, text = kubelet.ask_for(pod, **query)
    assert status == 400 and words in text


def test_a_metrics_scraper_is_told_that_there_are_only_logs(kubelet):
    status, text = kubelet.ask("/metrics/resource")
    assert status == 501 and "Only `kubectl logs` works" in text
