"""The dashboard in headless Chromium."""

import re
import time
from datetime import datetime, timedelta
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from podcourier.cloud.process.stats import Stats
from tests.cloud.web.shops import OLD_POS, ON_OLD_POS, cause_conflict, open_shops
from tests.support.samples.incidents import add_incident, change_incident
from tests.support.samples.sites import FakeSite, record
from tests.support.web import served

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;?a=b%"
# Far quicker than loading the page anew, and the last page's text cannot be mistaken for the next one's.
GO_AND_CLEAR = """hash => new Promise((done) => {
    addEventListener("hashchange", () => done(document.querySelector("main").replaceChildren()), { once: true });
    location.hash = hash;
})"""
PAGES_OF_ONE_POD = {
    "": "Fleet",
    "nodes": "Nodes",
    "node?node=shop": "shop",
    "pods": "Pods",
    "workload?workload=pos": "pos",
    "workloads": "Workloads",
    "search?q=s": "Search",
    "pod?node=shop&uid=uid-pos": "pos",
}


@pytest.fixture
def fleet(db, database, serve):
    open_shops(database)
    return serve(db)


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title, exact=True))


def follow(page, name, title):
    page.get_by_role("link", name=name, exact=True).first.click()
    expect(page.locator("h1")).to_have_text(title)


def test_the_first_page_says_what_is_down_since_when_and_why(page, fleet):
    page.goto(fleet.url)

    nodes, pods = (card(page, title).locator("tbody tr") for title in ("Nodes in trouble", "Pods not ready"))
    expect(nodes.locator(".name")).to_have_text([f"shop-00{number}" for number in (3, 2, 8, 6, 4, 5)])
    expect(nodes.nth(1)).to_contain_text(re.compile("Offline3h.*lost its link"))
    expect(nodes.nth(4)).to_contain_text(re.compile(r"Degraded4\dm.*pos is down"))
    expect(pods.last).to_contain_text(re.compile(r"shop-004CrashLoopBackOff4\dm.*code 137"))


def test_one_click_finds_the_sites_on_the_old_image(page, fleet):
    page.goto(fleet.url)
    card(page, "Roll-outs").get_by_role("link", name="pos").click()

    old = page.locator(".image", has_text=OLD_POS)
    expect(old.locator(".chip")).to_have_text(["shop-002 (stale)", "shop-009", "shop-011"])
    follow(page, OLD_POS, "Pods")
    expect(page.locator("td.host")).to_have_text(ON_OLD_POS)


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


def test_a_nodes_changes_show_an_upgrade_in_place_or_by_a_new_pod(page, db, database, serve):
    FakeSite(database, "shop").report(
        record("pos", image="pos:1"),
        record("db", image="db:1"),
        record("pos", image="pos:1", waiting="Error"),
        record("db", image="db:2"),
        record("pos", image="pos:2", uid="replacement"),
    )
    page.goto(f"{serve(db).url}#/node?node=shop")
    expect(page.locator(".change code")).to_have_text(["pos:2", "db:2", "db:1", "pos:1"])


def test_f19_what_goes_stale_loses_its_green_without_a_reload(page, db, database, serve):
    site = FakeSite(database, "shop")
    site.report(record("pos"))
    page.goto(f"{serve(db).url}#/pod?node=shop&uid=uid-pos")
    expect(page.locator(".badge.ok")).to_have_count(3)
    page.get_by_text("Status as reported").click()
    page.get_by_role("link", name="default").focus()

    site.bye()

    expect(page.locator(".heading .badge")).to_have_text("Stale: was Running")
    expect(page.locator(".badge.ok")).to_have_count(0)
    expect(page.locator("details pre")).to_be_visible()
    expect(page.get_by_role("link", name="default")).to_be_focused()


@pytest.mark.parametrize("cause", ["offline", "overdue", "source", "conflict"])
def test_f19_no_page_shows_a_stale_pod_in_green(cause, page, db, database, serve):
    site = FakeSite(database, "shop", heartbeat=30 if cause == "overdue" else 3600)
    an_hour_ago = time.time() - 3600
    site.report(record("pos"), now=an_hour_ago, source_error="denied" if cause == "source" else None)
    if cause == "offline":
        site.bye()
    if cause == "conflict":
        cause_conflict(database, "shop")
    url = serve(db).url

    for address, title in PAGES_OF_ONE_POD.items():
        page.goto(f"{url}#/{address}")
        expect(page.locator("h1")).to_have_text(title)
        # The lanes and the list of states are the past, which is known.
        green = page.locator("main .ok:not(.lane *, [data-key='Ups and downs'] *)")
        assert green.count() == 0, address
    expect(page.locator(".lane").first.locator("span").last).to_have_class("stale")


def test_an_answer_that_the_cloud_kept_for_long_is_not_called_live(page, db, database, serve):
    def delayed(route):
        answer = route.fetch().json()
        read_at = datetime.fromisoformat(answer["as_of"]) - timedelta(minutes=5)
        route.fulfill(json=answer | {"as_of": read_at.isoformat()})

    page.route("**/api/v1/nodes", delayed)
    page.goto(f"{serve(db).url}#/nodes")
    expect(page.locator("#freshness .stale")).to_have_text(re.compile(r"[45]m old"))
    page.unroute_all(behavior="wait")
    expect(page.locator("#freshness .ok")).to_have_text("Live")


def test_a_page_that_loses_the_cloud_turns_grey_until_it_is_back(page, db, database):
    FakeSite(database, "shop").report(record("pos"))
    with served(db) as client:
        page.goto(f"{client.url}#/nodes")
        expect(page.locator("#freshness")).to_have_text("Live")

    expect(page.get_by_role("alert")).to_contain_text("The cloud does not answer. This page is")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    with served(db, port=client.port, stats=Stats(problems={"broker": "Connection refused."})):
        expect(page.get_by_role("alert")).to_have_text("The cloud's broker: Connection refused.")
        expect(page.locator("main")).to_have_css("filter", "none")


def test_search_filters_and_paging_work_by_keyboard_and_live_in_the_address(page, db, database, serve):
    FakeSite(database, "shop").report(*(record(f"web-{n:02}", labels={"n": str(n)}) for n in range(60)))
    page.goto(serve(db).url)
    expect(page.locator("h1")).to_have_text("Fleet")

    page.keyboard.type("/web-07")
    expect(card(page, "Pods").locator("td.name a")).to_have_text(["web-07"])
    card(page, "Pods").get_by_role("link", name="web-07").press("Enter")
    expect(page).to_have_title("web-07 · podcourier")
    expect(page.locator("main")).to_be_focused()

    page.get_by_role("link", name="Pods").press("Enter")
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}60 of 60")
    page.get_by_label("Labels").press_sequentially("n in (3,")
    expect(page.locator(".empty")).to_contain_text("Cannot read the label selector")
    page.keyboard.type("4)")
    expect(page.locator("td.name a")).to_have_text(["web-03", "web-04"])
    page.reload()
    expect(page.locator("td.name a")).to_have_text(["web-03", "web-04"])
    expect(page.get_by_label("Labels")).to_have_value("n in (3,4)")


def test_a_shared_link_opens_after_signing_in(page, db, database, serve):
    FakeSite(database, "shop").report(record("pos"))
    page.goto(f"{serve(db, token='s3cret').url}#/node?node=shop")

    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wröng\n")
    expect(page.locator(".notice")).to_contain_text("refused")
    page.keyboard.type("s3cret\n")
    expect(page.locator("h1")).to_have_text("shop")
    assert "s3cret" not in page.url

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_sites_page_shows_its_open_incidents_with_their_causes_as_text(page, db, database, serve):
    FakeSite(database, "shop").report(record("pos"))
    now, cause = time.time(), f"its check says {MARKUP}\x1b[2J{'w' * 900}"
    add_incident(database, "workload-down", "shop", now - 600, workload=MARKUP, namespace="a", cause=cause)
    add_incident(database, "node-failing", "shop", now - 7200, cause="its disk is full", muted_by="silence 1")
    add_incident(database, "node-offline", "other", now)
    visit_each(page, serve(db), {"node?node=shop": "Open incidents"})

    lines = card(page, "Open incidents").locator("tbody tr")
    expect(lines).to_contain_text([cause, re.compile("Site failing2h.*its disk is fullsilence 1")])
    change_incident(database, 1, ended=now)
    expect(lines).to_have_count(1)


def test_the_theme_follows_the_system_until_one_is_chosen(page, db, database, serve):
    page.emulate_media(color_scheme="dark")
    page.goto(serve(db).url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")

    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")


def visit_each(page, client, pages):
    """Each address shows its words, and is no wider than a desktop or a phone."""
    page.goto(f"{client.url}#/start")
    for address, words in pages.items():
        page.evaluate(GO_AND_CLEAR, f"#/{address}")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main img")).to_have_count(0)
        for width in (1360, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, address


def test_each_page_of_an_empty_store_says_so(page, db, database, serve):
    pages = {
        "": "No site has reported yet",
        **{f"{noun}s": f"No {noun} has been reported yet" for noun in ("node", "pod", "workload")},
        "search?q=pos": "Nothing matches",
        "node?node=shop": "There is no node shop",
        "pod?node=shop&uid=u1": "shop has no pod",
        "pod": "That link is not valid",
        "constructor": "no such page",
    }
    visit_each(page, serve(db), pages)


def test_a_sites_text_stays_text_and_fits_on_each_page(page, db, database, serve):
    node, name = "n" * 200, MARKUP + "w" * 200
    details = {"uid": name, "namespace": MARKUP, "image": name, "waiting": name, "labels": {MARKUP: name}}
    odd = record(name, **details)
    odd["Status"]["message"] = name
    bare = {"UID": "..", "Name": "bare", "Status": {"containerStatuses": [{}]}, "At": -(10**13)}
    FakeSite(database, node).report(odd, bare, {"UID": MARKUP}, version=MARKUP)
    FakeSite(database, "other").report(record(name, **details | {"image": "b"}), source_error=name)

    addresses = ["", "nodes", "pods", "workloads", "search?q=img", f"node?node={node}"]
    addresses += [
        f"pod?{urlencode({'node': node, 'uid': name})}",
        f"workload?{urlencode({'workload': name})}",
    ]
    bare_pages = {f"pod?node={node}&uid=..": "the time is a guess", "workload?workload=bare": "no image"}
    visit_each(page, serve(db), dict.fromkeys(addresses, MARKUP) | bare_pages)
