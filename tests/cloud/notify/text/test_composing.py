"""Each kind of message, as its reader sees it."""

from typing import get_args

import pytest

from podcourier.cloud.notify.text import drafts, title_of
from podcourier.cloud.notify.text.wording import duration
from podcourier.cloud.store.schema.incident_tables import SITE_FORGOTTEN
from podcourier_schemas.rules import IncidentKind
from tests.support.samples.messages import DASHBOARD, NOW, crash, incident, message

EXITED = "container till exited with code 2"


def read(*incidents, **options):
    text = next(drafts(message(*incidents, **options), NOW))
    return [text.title, *text.lines, text.link]


def test_a_start_says_what_where_why_and_since_when():
    assert read(incident(id=7, cause=EXITED, log="starting\n\npanic: locked\n")) == [
        "till is down at shop-17",
        f"Cause: {EXITED}",
        "Since: 9 Mar 14:26 UTC (4 min ago)",
        "Labels: kind=shop, region=north",
        "Last lines:",
        "│ starting",
        "│ panic: locked",
        f"{DASHBOARD}#/incident?id=7",
    ]


def test_an_end_says_how_long_it_lasted():
    ended = incident(started=1000, ended=2, labels={}, url=None)
    assert read(ended) == [
        "Resolved: till was down at shop-17 for 16 h 38 min",
        "When: 8 Mar 21:50 to 9 Mar 14:28 UTC",
        None,
    ]


def test_a_workload_that_is_down_again_is_not_called_resolved():
    both = message(incident(started=30, ended=20), incident(started=4))
    assert title_of(both) == "till is down at shop-17; earlier, till was down at shop-17 for 10 min"


def test_a_site_that_was_forgotten_is_not_said_to_be_back():
    forgotten = incident("node-offline", started=60, ended=0, cause=SITE_FORGOTTEN)
    assert title_of(message(forgotten)) == "Resolved: shop-17 was offline for 1 h"


def test_every_kind_has_words():
    assert [title_of(message(incident(kind, workload="feed"))) for kind in get_args(IncidentKind)] == [
        "podcourier's feed is failing",
        "shop-17 is offline",
        "shop-17 needs attention",
        "feed is down at shop-17",
        "feed is missing at shop-17",
        "feed keeps crashing at shop-17",
    ]


def test_a_certificate_that_ends_soon_is_not_called_a_failure():
    ending = incident("cloud", workload="broker certificate")
    assert title_of(message(ending)) == "podcourier's broker certificate needs attention"


def test_a_return_says_how_long_and_why_what_is_still_down_and_what_crashed():
    crashes = [crash("scale", 50, "no device"), crash("till", 60, "panic")]
    back = incident("node-offline", started=130, ended=2, cause="it lost power", log="no device", labels={})
    loop = incident("crash-loop", started=80, ended=60, offline=True, log="panic")
    still = incident(workload="printer", started=20)
    assert read(loop, still, back | {"crashes": crashes, "crashes_total": 7}, occasion="return")[:-1] == [
        "shop-17 is back after 2 h 8 min; printer is still down; "
        "while offline, till kept crashing for 20 min; and 1 more",
        *("Cause: it lost power", "When: 9 Mar 12:20 to 14:28 UTC", "Crashes while offline: 7", ""),
        *("Still down:", "• printer is down", "Since: 9 Mar 14:10 UTC (20 min ago)", ""),
        *("While offline:", "• till kept crashing for 20 min"),
        *("Last crash: container till exited with code 3 (Error)", "When: 9 Mar 13:10 to 13:30 UTC"),
        *("Last lines:", "│ panic", ""),
        *("• scale crashed", "Cause: container scale exited with code 3 (Error)", "When: 9 Mar 13:40 UTC"),
        *("Last lines:", "│ no device"),
    ]


@pytest.mark.parametrize("log", [None, "panic"])
@pytest.mark.parametrize("cause", [None, "it is not ready", "container till exited with code 3"])
def test_a_crash_is_told_once_with_the_incident_that_it_caused(cause, log):
    down = incident(started=9, ended=5, offline=True, cause=cause)
    back = incident("node-offline", started=12, ended=2, crashes=[crash("till", 9, log)], log=log)
    title, *lines = read(back, down, occasion="return")
    assert title == "shop-17 is back after 10 min; while offline, till was down for 4 min"
    assert sum("exited with code 3" in line for line in lines) == 1
    assert lines.count("│ panic") == bool(log)


def test_a_crash_at_another_time_than_its_workloads_incident_is_told_too():
    down = incident(started=50, ended=40, offline=True, log="no paper")
    back = incident("node-offline", started=60, ended=2, crashes=[crash("till", 9, "panic")])
    lines = read(back, down, occasion="return")
    assert [line for line in lines if line.startswith("│")] == ["│ no paper", "│ panic"]


def test_a_long_list_is_summed_up_by_kind_and_label():
    def labels(n):
        return {"kind": "shop", "region": "north" if n % 3 else "west", "city": f"city-{n}"}

    silent = [incident("node-offline", f"shop-{n}", labels=labels(n)) for n in range(120, 0, -1)]
    looping = [incident("crash-loop", f"depot-{n}", cause=EXITED, log="panic", labels={}) for n in range(4)]
    assert read(*looping, *silent) == [
        "120 sites are offline; till keeps crashing at 4 sites",
        *("• 120 sites are offline", "Since: 9 Mar 14:26 UTC (4 min ago)"),
        *("Labels: kind=shop", "By region: north 80, west 40"),
        *(f"Sites: {', '.join(f'shop-{n}' for n in range(1, 11))} and 110 more", ""),
        *("• till keeps crashing at 4 sites", f"Cause: {EXITED}", "Since: 9 Mar 14:26 UTC (4 min ago)"),
        *("Sites: depot-0, depot-1, depot-2, depot-3", "Last lines at depot-0:", "│ panic"),
        DASHBOARD,
    ]


def test_old_troubles_are_marked_as_such_with_their_year():
    old = [incident(workload=f"app{n}", started=200_000) for n in range(11)]
    title, *lines = read(*old, occasion="summary")
    assert title == "Already open: 11 workloads are down at shop-17"
    assert "Since: 21 Oct 2025 17:10 UTC (138 d 21 h ago)" in lines


@pytest.mark.parametrize(
    ("seconds", "words"), [(-5, "1 s"), (59.7, "1 min"), (3599, "59 min"), (3600, "1 h"), (90_060, "1 d 1 h")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words
