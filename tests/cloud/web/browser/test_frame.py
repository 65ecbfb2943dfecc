"""What all pages share: the sign-in, the theme, and text that stays text."""

import time
from urllib.parse import urlencode

from playwright.sync_api import expect

from podcourier.cloud.labels.writing import label_sites
from tests.cloud.web.browser.steps import MARKUP, visit_each
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, assess, record


def test_a_shared_link_opens_after_signing_in(page, store, sqlite_database, serve):
    FakeSite(sqlite_database, "shop").report(record("pos"))
    page.goto(f"{serve(store, token='s3cret').url}#/node?node=shop")

    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wröng\n")
    expect(page.locator(".notice")).to_contain_text("refused")
    page.keyboard.type("s3cret\n")
    expect(page.locator("h1")).to_have_text("shop")
    assert "s3cret" not in page.url

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_the_theme_follows_the_system_until_one_is_chosen(page, store, sqlite_database, serve):
    page.emulate_media(color_scheme="dark")
    page.goto(serve(store).url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")

    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")


def test_each_page_of_an_empty_store_says_so(page, store, sqlite_database, serve):
    pages = {
        "": "No site has reported yet",
        **{f"{noun}s": f"No {noun} has been reported yet" for noun in ("pod", "workload")},
        "nodes": "No site has been reported yet",
        "incidents": "No incident is open",
        "incidents?state=ended": "No incident is on record",
        "?node_selector=a%3Db": "No site has these labels",
        "search?q=pos": "Nothing matches",
        "node?node=shop": "There is no node shop",
        "pod?node=shop&uid=u1": "shop has no pod",
        "pod": "That link is not valid",
        "constructor": "no such page",
    }
    visit_each(page, serve(store), pages)


def test_a_sites_text_stays_text_and_fits_on_each_page(page, store, sqlite_database, serve):
    node, name = "n" * 200, MARKUP + "w" * 200
    details = {"uid": name, "namespace": MARKUP, "image": name, "waiting": name, "labels": {MARKUP: name}}
    odd = record(name, **details)
    odd["Status"]["message"] = name
    bare = {"UID": "..", "Name": "bare", "Status": {"containerStatuses": [{}]}, "At": -(10**13)}
    FakeSite(sqlite_database, node).report(odd, bare, {"UID": MARKUP}, version=MARKUP)
    FakeSite(sqlite_database, "other").report(record(name, **details | {"image": "b"}), source_error=name)
    label_sites(sqlite_database, {node: {"region": name}})
    crash = crashed(name, time.time(), namespace=MARKUP, uid="crashed")
    send_logs(FakeSite(sqlite_database, "third"), log_of(crash, name * 3), records=[crash])
    assess(sqlite_database)
    details = {"namespace": MARKUP, "workload": name, "cause": name, "muted_by": name}
    add_incident(sqlite_database, "crash-loop", "third", time.time() - 60, **details)

    addresses = [
        "?group_by=region",
        "incidents",
        "incident?id=1",
        "nodes",
        "pods",
        "workloads",
        "search?q=img",
        f"node?node={node}",
    ]
    addresses += [
        f"pod?{urlencode({'node': node, 'uid': name})}",
        f"workload?{urlencode({'workload': name})}",
    ]
    bare_pages = {f"pod?node={node}&uid=..": "the time is a guess", "workload?workload=bare": "no image"}
    visit_each(page, serve(store), dict.fromkeys(addresses, MARKUP) | bare_pages)
