import zoneinfo
from datetime import datetime

import pytest

from podcourier.cloud.assess.rules import SiteRules, parse_rules

HOUR_MS = 3_600_000
NIGHTS = "{time_zone: Europe/Oslo, days: [mon, tue, wed, thu, fri, sat], from: '22:00', to: '06:00'}"
SUNDAYS = "{time_zone: Europe/Oslo, days: [sun]}"


def site(text, **labels):
    return parse_rules(text).at_site(labels)


def ms(utc):
    return int(datetime.fromisoformat(f"2026-{utc}Z").timestamp()) * 1000


def test_the_highest_min_of_the_rules_that_select_the_site_counts():
    text = "expect: [{workload: till, nodes: kind=shop}, {workload: 'ti*', nodes: 'tills>1', min: 2}]"
    assert site(text).expected("pos", "till") == 0
    assert site(text, kind="shop").expected("pos", "till") == 1
    assert site(text, kind="shop", tills="3").expected("pos", "till") == 2
    assert site(text, kind="shop").expected("pos", "till-2") == 0


def test_a_sites_rules_are_the_same_after_they_were_stored():
    rules = site(f"{{expect: [{{workload: till, min: 2}}], ignore: [{{namespace: a}}], closed: [{NIGHTS}]}}")
    assert {SiteRules.from_json(rules.to_json())} == {rules}


def test_only_a_star_is_special_in_a_pattern():
    rules = site("ignore: [{workload: 'a?[b].*'}, {namespace: 'kube-*'}]")
    assert rules.is_ignored("default", "a?[b].c") and rules.is_ignored("kube-system", "dns")
    assert not rules.is_ignored("default", "axb.c") and not rules.is_ignored("my-kube-system", "dns")


def test_what_is_ignored_is_not_expected():
    rules = site("{expect: [{workload: till}], ignore: [{workload: till, nodes: refit}]}", refit="")
    assert (rules.expected("default", "till"), rules.missing([])) == (0, {})


@pytest.mark.parametrize(
    ("expect", "present", "last_ran", "missing"),
    [
        ("{workload: till}", [("pos", "till")], [], {}),
        ("{workload: till}", [], [], {("default", "till"): 1}),
        ("{workload: till}", [], [("a", "db"), ("new", "till"), ("old", "till")], {("new", "till"): 1}),
        ("{workload: till, namespace: pos}", [("test", "till")], [("old", "till")], {("pos", "till"): 1}),
        ("{workload: till, min: 2}, {workload: till, namespace: pos}", [], [], {("pos", "till"): 2}),
        ("{workload: 'till-*'}", [("pos", "till-2")], [("pos", "till-1")], {}),
        ("{workload: 'till-*'}", [], [("pos", "till-1")], {("pos", "till-1"): 1}),
        ("{workload: 'till-*', namespace: 'p*'}", [], [], {("default", "till-*"): 1}),
    ],
)
def test_a_missing_workload_is_named_by_its_rule_or_as_it_last_ran(expect, present, last_ran, missing):
    assert site(f"expect: [{expect}]").missing(present, last_ran) == missing


@pytest.mark.parametrize(
    ("saturday", "sunday", "hours"), [("01-10", "01-11", 8), ("03-28", "03-29", 7), ("10-24", "10-25", 9)]
)
def test_a_night_crosses_midnight_and_follows_daylight_saving(saturday, sunday, hours):
    ((since, until),) = site(f"closed: [{NIGHTS}]").closed_between(
        ms(f"{saturday} 12:00"), ms(f"{sunday} 23:59")
    )
    oslo = zoneinfo.ZoneInfo("Europe/Oslo")
    assert [datetime.fromtimestamp(edge / 1000, oslo).hour for edge in (since, until)] == [22, 6]
    assert until - since == hours * HOUR_MS


def test_closings_that_touch_are_one_and_are_cut_to_the_time_asked_for():
    rules = site(f"closed: [{NIGHTS}, {SUNDAYS}]")
    assert rules.closed_between(ms("01-10 03:00"), ms("01-12 22:00")) == [
        (ms("01-10 03:00"), ms("01-10 05:00")),
        (ms("01-10 21:00"), ms("01-11 23:00")),
        (ms("01-12 21:00"), ms("01-12 22:00")),
    ]
    assert rules.next_change(ms("01-10 05:00")) == ms("01-10 21:00")
    assert rules.next_change(ms("01-10 21:00")) == ms("01-11 23:00")
    assert site("").next_change(0) is None


@pytest.mark.parametrize(
    ("times", "since", "until"),
    [
        ("from: '18:00'", "01-10 18:00", "01-11 00:00"),
        ("to: '09:30'", "01-10 00:00", "01-10 09:30"),
        ("from: '18:00', to: '00:00'", "01-10 18:00", "01-11 00:00"),
        ("from: '18:00', to: '18:00'", "01-10 18:00", "01-11 18:00"),
        ("time_zone: Pacific/Auckland", "01-09 11:00", "01-10 11:00"),
    ],
)
def test_a_closing_runs_from_midnight_to_midnight_in_utc_unless_it_says_otherwise(times, since, until):
    rules = site(f"closed: [{{days: [sat], {times}}}]")
    assert rules.closed_between(ms("01-08 00:00"), ms("01-13 00:00")) == [(ms(since), ms(until))]
