"""A site's page."""

import re
import time

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import MARKUP, card, follow, visit_each
from tests.support.samples.incidents import add_incident, change_incident
from tests.support.samples.sites import FakeSite, record


def test_what_was_recorded_offline_stands_apart(page, fleet):
    offline = ["Running", "CrashLoopBackOff", "CrashLoopBackOff"]
    page.goto(f"{fleet.url}#/node?node=shop-001")

    expect(card(page, "Ups and downs")).to_contain_text("1 outage, 1h 30m in all")
    follow(page, "What happened", "shop-001")
    expect(card(page, "Changes during that outage").locator(".badge")).to_have_text(offline)
    card(page, "Pods").get_by_role("link", name="pos", exact=True).click()
    expect(page.locator(".offline .badge")).to_have_text(offline)
    expect(page.locator(".change")).to_have_count(4)
    expect(page.locator(".lane .outage")).to_have_count(1)


def test_a_nodes_changes_show_an_upgrade_in_place_or_by_a_new_pod(page, store, sqlite_database, serve):
    FakeSite(sqlite_database, "shop").report(
        record("pos", image="pos:1"),
        record("db", image="db:1"),
        record("pos", image="pos:1", waiting="Error"),
        record("db", image="db:2"),
        record("pos", image="pos:2", uid="replacement"),
    )
    page.goto(f"{serve(store).url}#/node?node=shop")
    expect(page.locator(".change code")).to_have_text(["pos:2", "db:2", "db:1", "pos:1"])


def test_a_sites_page_shows_its_open_incidents_with_their_causes_as_text(page, store, sqlite_database, serve):
    FakeSite(sqlite_database, "shop").report(record("pos"))
    now, cause = time.time(), f"its check says {MARKUP}\x1b[2J{'w' * 900}"
    add_incident(
        sqlite_database, "workload-down", "shop", now - 600, workload=MARKUP, namespace="a", cause=cause
    )
    add_incident(
        sqlite_database, "node-failing", "shop", now - 7200, cause="its disk is full", muted_by="silence 1"
    )
    add_incident(sqlite_database, "node-offline", "other", now)
    visit_each(page, serve(store), {"node?node=shop": "Open incidents"})

    lines = card(page, "Open incidents").locator("tbody tr")
    expect(lines).to_contain_text([cause, re.compile("Site failing2h.*silence 1its disk is full")])
    change_incident(sqlite_database, 1, ended=now)
    expect(lines).to_have_count(1)
