"""A site's page."""

import re
import time
from functools import partial

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import MARKUP, card, follow, names, visit_each
from tests.cloud.web.harbour import LOG
from tests.support.samples.incidents import add_incident, change_incident
from tests.support.samples.sites import FakeSite, record


def test_what_was_recorded_offline_stands_apart(page, fleet):
    offline = ["Running", "CrashLoopBackOff", "CrashLoopBackOff"]
    page.goto(f"{fleet.url}#/node?node=shop-001")

    expect(card(page, "Outages")).to_contain_text("1 outage, 1h 30m in all")
    follow(page, "What happened", "shop-001")
    expect(card(page, "Changes during that outage").locator(".badge")).to_have_text(offline)
    card(page, "Pods").get_by_role("link", name="pos", exact=True).click()
    expect(page.locator(".offline .badge")).to_have_text(offline)
    expect(page.locator(".change")).to_have_count(4)
    expect(page.locator(".lane .is-offline")).to_have_count(1)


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


def lane(page, name):
    return page.get_by_role("listbox", name=name, exact=True)


def test_one_look_tells_a_sites_day(page, harbour):
    page.goto(f"{harbour.url}#/node?node=harbour")

    kinds = ["Agent stopped", "Shut down", "Power cut", "Link down"]
    expect(card(page, "Outages").locator(".badge")).to_have_text(kinds)
    assert sorted(page.locator(".axis.outage span").all_text_contents()) == sorted(kinds)
    expect(lane(page, "till").locator(".is-crash")).to_have_count(3)
    expect(page.locator(".lane-row", has=lane(page, "till"))).to_contain_text("2h 1m down3 crashes")
    expect(page.locator(".heading .chip")).to_have_text(["kind=shop, large", "region=coast"])
    expect(page.locator(".heading .badge")).to_have_text("Degraded")
    expect(page.locator("main .notice")).to_contain_text("scale is missing")
    expect(card(page, "Workloads").locator("tr", has_text="scale").locator(".badge")).to_have_text("Missing")
    expect(page.locator(".facts")).to_contain_text(re.compile("Disk41% used.*Certificate.* in 200d"))
    # With every colour made the same, each look still differs from the others.
    looks = page.locator(".caption .mark").evaluate_all(
        """marks => marks.map((mark) => {
            mark.style.setProperty("--fill", "black");
            const style = getComputedStyle(mark);
            return [style.height, style.backgroundImage, style.boxShadow, style.clipPath].join();
        })"""
    )
    assert len(set(looks)) == len(looks) == 8

    follow(page, "kind=shop, large", "Sites")
    expect(names(page)).to_have_text(["harbour"])


def test_the_keyboard_reaches_each_stretch_and_keeps_its_place_through_a_refresh(page, harbour):
    page.goto(f"{harbour.url}#/node?node=harbour")
    readout = page.locator(".readout")

    lane(page, "Site").press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(readout).to_contain_text(re.compile(r"Link down.* to .*\(1h\)the link was down"))
    page.keyboard.press("Escape")
    expect(readout).to_have_count(0)
    lane(page, "till").press("End")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    expect(readout.locator("pre")).to_have_text(LOG)  # It comes with a refresh.
    expect(lane(page, "till")).to_be_focused()
    expect(lane(page, "till").get_by_role("option", selected=True)).to_have_accessible_name(
        re.compile("^Crash, ")
    )
    zoom = page.get_by_role("link", name="Zoom in")
    zoom.press("Enter")
    expect(lane(page, "till").locator(".is-crash")).to_have_count(1)
    expect(zoom).to_be_focused()


def test_a_finger_picks_a_thin_stretch_and_sees_what_it_changes(page, harbour):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(f"{harbour.url}#/node?node=harbour")
    thin = lane(page, "till").locator(".is-down").last
    beside = thin.evaluate("mark => mark.offsetLeft + mark.offsetWidth + 5")

    lane(page, "till").click(position={"x": beside, "y": 30})
    expect(page.locator(".readout .badge")).to_have_text(re.compile("Down|Crash"))
    expect(page.locator(".readout .badge")).to_be_in_viewport()

    page.get_by_role("link", name="What happened").last.click()
    changes = card(page, "Changes during that outage")
    expect(changes.locator(".badge")).to_have_text(["Running", "Error"])
    expect(changes.locator(".change").first).to_be_in_viewport()


def test_the_span_stays_in_the_address_and_a_bad_one_leaves_the_page(page, harbour):
    page.goto(f"{harbour.url}#/node?node=harbour")
    page.get_by_role("link", name="6h").click()
    expect(card(page, "Outages").locator(".badge")).to_have_text(["Agent stopped"])
    page.get_by_role("link", name="Earlier").click()
    page.reload()
    expect(card(page, "Outages").locator(".badge")).to_have_text(["Shut down", "Power cut"])

    bad = {
        "since=soon": "'soon' is not a time",
        "outage=abc": "It must be a whole number",
        "outage=999": "has no ended outage 999",
    }
    visit_each(page, harbour, {f"node?node=harbour&{query}": words for query, words in bad.items()})
    expect(page.locator("h1")).to_have_text("harbour")
    page.get_by_role("link", name="All changes").click()
    expect(page.locator(".change").first).to_be_visible()
    expect(page.locator(".changes-place")).to_be_focused()


def test_ticks_are_round_hours_of_the_wall_clock_when_it_changes(browser, harbour):
    with browser.new_page(timezone_id="Europe/Oslo", locale="en-US") as page:
        page.goto(harbour.url)
        ticks = partial(
            page.evaluate,
            """async ([from, until]) => (await import("./static/timeline/ticks.js"))
                .ticks(Date.parse(from), Date.parse(until), 6).map(({ text }) => text).join(" ")""",
        )
        assert ticks(["2026-10-24T17:10Z", "2026-10-25T09:10Z"]) == "21:00 Oct 25 03:00 06:00 09:00"
        assert ticks(["2026-10-25T01:05Z", "2026-10-25T01:55Z"]) == "02:10 02:20 02:30 02:40 02:50"
        assert ticks(["2026-03-28T23:50Z", "2026-03-29T01:40Z"]) == "01:00 01:30 03:00 03:30"


def test_a_silent_sites_backlog_is_not_known(page, fleet):
    page.goto(f"{fleet.url}#/node?node=shop-002")

    expect(page.locator(".facts")).to_contain_text("BacklogNot known")
    expect(card(page, "Outages")).to_contain_text("no more is known while the site is away")
