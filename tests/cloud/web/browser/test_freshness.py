"""What may be out of date does not look current."""

import re
import time
from datetime import datetime, timedelta

from playwright.sync_api import expect

from podcourier.cloud.process.stats import Stats
from tests.cloud.web.shops import cause_conflict
from tests.support.samples.sites import FakeSite, assess, record
from tests.support.web import served

# The status is asked for twice, and the first request fails after the second has been answered.
FAIL_LATE = """async () => {
    const { checkCloud } = await import("./static/frame/freshness.js");
    const [realFetch, hanging] = [fetch, Promise.withResolvers()];
    window.fetch = () => hanging.promise;
    const first = checkCloud().catch(() => {});
    window.fetch = realFetch;
    await checkCloud();
    hanging.reject(new TypeError());
    await first;
    return document.getElementById("alerts").textContent;
}"""


def test_f19_no_page_shows_a_stale_pod_in_green(page, store, sqlite_database, serve):
    nodes = ("offline", "overdue", "source", "conflict")
    for node in nodes:
        site = FakeSite(sqlite_database, node, heartbeat=30 if node == "overdue" else 86_400)
        site.report(
            record("pos"), now=time.time() - 3600, source_error="denied" if node == "source" else None
        )
        if node == "offline":
            site.bye()
    cause_conflict(sqlite_database, "conflict")
    url = serve(store).url
    titles = {"": "Fleet", "nodes": "Sites", "pods": "Pods", "workload?workload=pos": "pos"}
    titles |= {"workloads": "Workloads", "search?q=o": "Search"}
    for node in nodes:
        titles |= {f"node?node={node}": node, f"pod?node={node}&uid=uid-pos": "pos"}

    for address, title in titles.items():
        page.goto(f"{url}#/{address}")
        expect(page.locator("h1")).to_have_text(title)
        expect(page.locator("#freshness")).to_have_text("Live")  # Else no page has any green.
        # The lanes and the days are the past, which is known.
        assert page.locator("main .ok:not(.mark)").count() == 0, address
        if address.startswith("pod?"):
            expect(page.locator(".lane").last.locator(".mark").last).to_contain_class("is-unknown")


def test_an_answer_that_the_cloud_kept_for_long_is_not_called_live(page, store, sqlite_database, serve):
    def delayed(route):
        answer = route.fetch().json()
        read_at = datetime.fromisoformat(answer["as_of"]) - timedelta(minutes=5)
        route.fulfill(json=answer | {"as_of": read_at.isoformat()})

    page.route("**/api/v1/nodes?*", delayed)
    page.goto(f"{serve(store).url}#/nodes")
    expect(page.locator("#freshness .stale")).to_have_text(re.compile(r"[45]m old"))
    expect(page.locator("#freshness")).to_have_attribute("aria-live", "off")
    page.unroute_all(behavior="wait")
    expect(page.locator("#freshness .ok")).to_have_text("Live")


def test_a_page_that_loses_the_cloud_turns_grey_until_it_is_back(page, store, sqlite_database):
    FakeSite(sqlite_database, "shop").report(record("pos"))
    assess(sqlite_database)
    with served(store) as client:
        page.goto(f"{client.url}#/nodes")
        expect(page.locator("#freshness")).to_have_text("Live")
        assert page.evaluate(FAIL_LATE) == ""

    expect(page.get_by_role("alert")).to_contain_text("The cloud does not answer.")
    expect(page.locator("main .badge")).to_have_text("Not known")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    with served(
        store,
        port=client.port,
        stats=Stats(problems={"feed": "Not authorized.", "forwarder": "Not authorized."}),
    ):
        expect(page.get_by_role("alert")).to_have_text("The cloud's feed and forwarder: Not authorized.")
        expect(page.locator("main .badge.ok")).to_have_text("Healthy")
        expect(page.locator("main")).to_have_css("filter", "none")


def test_a_page_whose_query_hangs_still_learns_that_the_store_fails(page, store, sqlite_database, serve):
    FakeSite(sqlite_database, "shop").report(record("pos"))
    stats, hanging = Stats(), []
    page.goto(f"{serve(store, stats=stats).url}#/pods")
    expect(page.locator("main .badge.ok")).to_have_text("Running")
    with page.expect_request("**/api/v1/pods?*"):
        page.route("**/api/v1/pods?*", lambda route: hanging.append(route))
    stats.problems["store"] = "It is locked."

    expect(page.get_by_role("alert")).to_contain_text("The cloud's store: It is locked.")
    expect(page.locator("#freshness")).to_have_text("Not live")
    expect(page.locator("main .badge")).to_have_text("Not known")
    for route in hanging:
        route.abort()
