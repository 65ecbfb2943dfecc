"""The list of incidents, and an incident's page."""

import re
import time

from playwright.sync_api import expect

from podcourier.cloud.process.stats import Stats
from tests.cloud.web.browser.steps import card, follow, names, visit_each
from tests.cloud.web.night import CRASH_CAUSE, CRASH_LOOP, LOG, PAST_OUTAGE, SILENCED
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, assess


def test_an_incidents_page_has_its_cause_its_whole_log_and_its_crashes(page, night):
    page.goto(night.url)
    follow(page, "pos at shop-012", "pos at shop-012")

    assert page.url.endswith(f"#/incident?id={CRASH_LOOP}")
    expect(page.locator("main .notice")).to_have_text(f"Cause: {CRASH_CAUSE}")
    expect(card(page, "Last lines").locator("pre")).to_have_text(LOG)
    expect(card(page, "Crashes").locator("td[data-title='Exit code']")).to_have_text(["2"] * 3)
    follow(page, "region=west", "Sites")
    expect(names(page)).to_have_count(3)


def test_past_incidents_are_listed_and_lead_to_the_others_of_their_time(page, night):
    page.goto(night.url)
    follow(page, "Past incidents", "Incidents")

    expect(page.locator(".incident h3")).to_have_text(["pos at shop-001", "shop-001"])
    expect(page.locator(".incident").first).to_contain_text(re.compile("lasted 42m.*Recorded offline"))
    page.locator(".filters").get_by_label("Kind").select_option("node-offline")
    expect(page.locator(".incident h3")).to_have_text(["shop-001"])
    follow(page, "shop-001", "shop-001")
    expect(page.locator(".heading")).to_contain_text("Ended")
    expect(names(card(page, "Other incidents at this site"))).to_have_text(["pos at shop-001"])


def test_each_sort_of_link_to_incidents_leads_to_a_plain_answer(page, night):
    pages = {
        f"incident?id={SILENCED}": "Muted by silence 1 (new printer, until",
        f"incident?id={CRASH_LOOP}&node_selector=region%3Dnorth": CRASH_CAUSE,
        f"incidents?id={PAST_OUTAGE}&id={CRASH_LOOP}&id=99": re.compile(
            "2 incidents.*shop-012.*lasted 1h 30m", re.S
        ),
        "incident?id=99": re.compile("Not found.*99"),
        "incident?id=x": "That link is not valid",
    }
    visit_each(page, night, pages)


def test_an_outage_shows_its_crashes_lines_and_a_failing_store_is_not_called_a_missing_incident(
    page, store, sqlite_database, serve
):
    now, crash = time.time(), crashed("scale", time.time() - 5)
    send_logs(FakeSite(sqlite_database, "shop"), log_of(crash, "no such device"), records=[crash])
    assess(sqlite_database)
    add_incident(sqlite_database, "node-offline", "shop", now - 600, now + 600)
    client = serve(store, stats=Stats(problems={"store": "It is locked."}))
    visit_each(page, client, {"incident?id=1": "no such device", "incident?id=2": "appears when it is back"})
