"""The front page, and the filter by the sites' labels."""

import re
import time

from playwright.sync_api import expect

from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.queries.site_labels import MAX_VALUES
from tests.cloud.web.browser.steps import card, follow, names
from tests.cloud.web.night import CRASH_CAUSE
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, record


def test_open_incidents_come_first_with_cause_start_who_was_told_and_last_lines(page, night):
    page.goto(night.url)

    expect(page.locator("main h2").first).to_have_text("Open incidents")
    incidents = page.locator(".incident")
    titles = ["pos at shop-012", "shop-003", "pos at shop-004", "shop-002", "printer at shop-005"]
    expect(incidents.locator("h3")).to_have_text(titles)
    expect(incidents.first.locator("p")).to_have_text(CRASH_CAUSE)
    expect(incidents.first.locator("pre")).to_have_text(re.compile(r"^applying.*\n.*\npanic: .*database$"))
    expect(incidents.first.locator("footer")).to_have_text(re.compile(r"Since .*\d.*Notified .*\d"))
    expect(incidents.nth(3)).to_contain_text("for 3h")
    expect(incidents.last).to_contain_text("Muted by silence 1")


def test_the_first_page_says_what_is_down_since_when_and_why(page, fleet):
    page.goto(fleet.url)

    nodes, pods = (card(page, title).locator("tbody tr") for title in ("Sites in trouble", "Pods not ready"))
    expect(nodes.locator(".name")).to_have_text([f"shop-00{number}" for number in (3, 2, 8, 6, 4, 5)])
    expect(nodes.nth(1)).to_contain_text(re.compile("Offline3h.*lost its link"))
    expect(nodes.nth(4)).to_contain_text(re.compile(r"Degraded[45]\dm.*pos is down"))
    expect(pods.filter(has_text="shop-004")).to_contain_text(re.compile(r"CrashLoopBackOff[45]\dm.*code 137"))


def test_many_muted_incidents_do_not_hide_one_that_nobody_was_told_of(page, store, sqlite_database, serve):
    now = time.time()
    add_incident(sqlite_database, "cloud", None, now - 60, workload="broker")
    for number in range(8):
        add_incident(sqlite_database, "node-offline", f"shop-{number}", now, muted_by="incident 1")
    page.goto(serve(store).url)

    expect(page.locator(".incident").first).to_contain_text(re.compile("broker.*Nobody has been notified"))
    expect(card(page, "Open incidents")).to_contain_text("9 open, of which 8 muted")
    expect(page.locator(".kinds a")).to_have_text(["Cloud 1", "Site offline 8"])
    follow(page, "incident 1", "The cloud's broker")


def test_the_backlog_of_a_site_that_is_cut_off_is_not_zero(page, store, sqlite_database, serve):
    site = FakeSite(sqlite_database, "shop")
    site.report(record("pos"))
    site.bye()
    page.goto(serve(store).url)
    expect(page.locator(".tile", has_text="Changes waiting")).to_have_text(
        "Changes waiting?not known at 1 site"
    )


def test_one_filter_narrows_every_page_and_stays_in_the_address(page, night):
    west = ["shop-004", "shop-008", "shop-012"]
    page.goto(night.url)
    page.get_by_role("combobox", name="region").select_option(label="west (3)")

    expect(page.locator(".map a")).to_have_count(3)
    expect(page.locator(".incident h3")).to_have_text(["pos at shop-012", "pos at shop-004"])
    follow(page, "Incidents", "Incidents")
    expect(page.locator(".incident")).to_have_count(2)
    follow(page, "Workloads", "Workloads")
    expect(card(page, "All workloads").locator("td[data-title=Sites]")).to_have_text(["3"] * 3)
    expect(card(page, "Roll-outs")).to_contain_text("the same images everywhere")
    follow(page, "Availability", "Availability")
    page.get_by_role("combobox", name="kind").select_option("kind=shop")
    expect(page.get_by_role("searchbox", name="Sites by label")).to_have_value("region=west,kind=shop")
    page.go_back()
    expect(page.get_by_role("combobox", name="kind")).to_have_value("")
    expect(names(page)).to_have_count(3)
    expect(page.get_by_label("From")).not_to_have_value("")
    expect(page.get_by_label("Group by")).to_have_value("node")
    follow(page, "Pods", "Pods")
    expect(page.locator("td.host")).to_have_text(west * 3)
    page.keyboard.type("/shop-00")
    expect(names(card(page, "Sites"))).to_have_text(west[:2])
    follow(page, "shop-004", "shop-004")
    follow(page, "Sites", "Sites")
    page.reload()
    expect(names(page)).to_have_text(west)
    expect(page.get_by_role("combobox", name="region")).to_have_value("region=west")

    page.get_by_role("searchbox", name="Sites by label").fill("region in (")
    expect(page.locator(".empty")).to_contain_text("Cannot read the site selector")
    page.keyboard.type("south,west)")
    expect(names(page)).to_have_count(6)
    page.get_by_role("combobox", name="kind").select_option("kind=kiosk")
    expect(names(page)).to_have_text(["shop-007"])
    page.get_by_role("link", name="Clear").click()
    expect(names(page)).to_have_count(13)
    expect(page.get_by_role("searchbox", name="Sites by label")).to_have_value("")


def test_a_new_filter_takes_each_list_to_its_start_and_a_cut_menu_says_so(
    page, store, sqlite_database, serve
):
    for node in ("a", "b"):
        pods = (record(f"app{number}", image=f"app{number}:{node}") for number in range(11))
        FakeSite(sqlite_database, node).report(*pods)
    label_sites(sqlite_database, {node: {"region": "west"} for node in ("a", "b")})
    label_sites(sqlite_database, {f"c{number}": {"till": str(number)} for number in range(MAX_VALUES + 2)})
    page.goto(f"{serve(store).url}#/workloads")
    rollouts = card(page, "Roll-outs")
    rollouts.get_by_role("link", name="Next").click()
    expect(names(rollouts)).to_have_count(1)

    page.get_by_role("combobox", name="region").select_option("region=west")
    expect(names(rollouts)).to_have_count(10)
    expect(page.locator("#sites option:disabled")).to_have_text("For 2 more, type a selector")


def test_a_wrong_selector_is_no_dead_end(page, night):
    page.goto(night.url)
    page.get_by_role("searchbox", name="Sites by label").fill("region in (")
    expect(page.locator("h1")).to_have_text("Sites by label")
    expect(page.locator(".empty")).to_contain_text("node_selector: Cannot read the site selector")
    follow(page, "Back to the fleet", "Fleet")


def test_the_map_is_grouped_by_a_label_whose_values_may_be_any_text(page, store, sqlite_database, serve):
    odd = 'Oslo, "east" (2) \\'
    for node in ("a", "b", "c", "d"):
        FakeSite(sqlite_database, node).report(record("pos"))
    label_sites(sqlite_database, {"a": {"city": odd}, "b": {"city": "Bergen"}, "c": {"city": odd}})
    page.goto(serve(store).url)

    page.get_by_label("Group by").select_option("city")
    expect(page.locator(".group h3")).to_have_text(["Bergen", odd, "No city"])
    page.get_by_role("link", name=odd).click()
    expect(page.locator(".map a")).to_have_count(2)
    page.get_by_role("combobox", name="city").first.select_option("city=Bergen")
    expect(page.locator(".group h3")).to_have_text(["Bergen"])
