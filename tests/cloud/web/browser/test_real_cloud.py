"""The dashboard of a real cloud, whose broker is stopped and whose store is locked."""

import re
import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from tests.support.programs import wait_until
from tests.support.receivers import Hook
from tests.support.scripted import ScriptedSite
from tests.support.web import Client

TITLES = {
    "incidents": "Incidents",
    "nodes": "Sites",
    "node?node=shop": "shop",
    "workloads": "Workloads",
    "workload?workload=till": "till",
    "pods": "Pods",
    "search?q=till": "Search",
    "": "Fleet",
}
REASSURING = re.compile(r"\bLive\b|Healthy|No (pod|site|incident) is ")


def assert_nothing_looks_current(page, url, cause):
    """The page that is open must notice by itself. Then each of the others is opened."""
    expect(page.locator("#freshness")).to_have_text("Not live")
    expect(page.get_by_role("alert")).to_contain_text(cause)
    expect(page.locator(".ok")).to_have_count(0)
    for address, title in TITLES.items():
        page.goto(f"{url}#/{address}")
        expect(page.locator("h1")).to_have_text(title)
        assert page.locator(".ok").count() == 0, address
        shown = page.locator("main > :not(.filters), #freshness").all_inner_texts()
        assert not REASSURING.search(" ".join(shown)), address


def assert_all_is_well(page):
    expect(page.locator("#freshness")).to_have_text("Live")
    expect(page.locator(".maps .legend")).to_have_text("Healthy1")


def test_nothing_looks_current_without_broker_or_store_and_a_messages_link_lands_on_its_incident(
    page, tmp_path, store, mosquitto, start, cleanup
):
    web, hook, site = Client(), cleanup.enter_context(Hook()), ScriptedSite(tmp_path / "shop", "shop")
    flags = ("--http", web.address, "--notify", hook.url, "--dashboard-url", web.url, "--alert-after", "1s")
    site.change("till")
    start(
        "cloud",
        "--broker",
        mosquitto.url,
        "--db",
        store,
        "--no-feed",
        *flags,
        env={"PODCOURIER_HTTP_TOKEN": "s3cret"},
    )
    start(*site.edge_arguments(mosquitto.url, "1s"))
    web.wait_until_served()
    page.goto(web.url)
    page.get_by_label("Token").fill("s3cret")
    page.keyboard.press("Enter")
    assert_all_is_well(page)

    mosquitto.kill()
    assert_nothing_looks_current(page, web.url, "broker")
    told = wait_until(lambda: next((each for each in hook.incidents if each["workload"] == "broker"), None))
    mosquitto.start()
    assert_all_is_well(page)

    with closing(sqlite3.connect(store, timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert_nothing_looks_current(page, web.url, "Nothing here is current")
    assert_all_is_well(page)

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    page.goto(told["url"])
    page.reload()  # Else the token could go into the last address's form, just before that is replaced.
    page.get_by_label("Token").fill("s3cret")
    page.keyboard.press("Enter")
    expect(page.locator(".heading")).to_contain_text(re.compile("The cloud's broker.*Ended"))
