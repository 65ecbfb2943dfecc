"""A pod's page."""

import re

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import card
from tests.cloud.web.harbour import LOG
from tests.support.samples.sites import FakeSite, record


def test_f19_what_goes_stale_loses_its_green_without_a_reload(page, store, sqlite_database, serve):
    site = FakeSite(sqlite_database, "shop")
    site.report(record("pos"))
    page.goto(f"{serve(store).url}#/pod?node=shop&uid=uid-pos")
    expect(page.locator(".badge.ok")).to_have_count(3)
    page.get_by_text("Status as reported").click()
    page.get_by_role("link", name="default").focus()

    site.bye()

    expect(page.locator(".heading .badge")).to_have_text("Stale: was Running")
    expect(page.locator(".badge.ok")).to_have_count(0)
    expect(page.locator("details pre")).to_be_visible()
    expect(page.get_by_role("link", name="default")).to_be_focused()


def test_a_pods_lane_is_down_through_a_power_cut_and_its_crashes_have_their_lines(page, harbour):
    page.goto(f"{harbour.url}#/pod?node=harbour&uid=uid-till")

    expect(
        page.get_by_role("option", name=re.compile(r"^Down, .*\(1h\): the machine lost power"))
    ).to_be_visible()
    crashes = card(page, "Crashes").locator("li")
    expect(crashes).to_contain_text([LOG, "The same last lines", "only an edge with --crash-logs"])

    page.get_by_role("option", name="Link down").click()
    page.get_by_role("link", name="What happened").click()
    expect(card(page, "Changes during that outage").locator(".badge")).to_have_text(["Running", "Error"])


def test_a_removed_pod_has_its_image_and_a_finished_job_no_time_down(page, harbour):
    page.goto(f"{harbour.url}#/pod?node=harbour&uid=uid-sign&changes=1")
    expect(page.locator(".facts")).to_contain_text("Removed2h")
    expect(page.locator(".facts")).to_contain_text("Imageshop/sign:7")

    page.goto(f"{harbour.url}#/pod?node=harbour&uid=uid-migrate")
    expect(page.locator(".heading .badge.done")).to_have_text("Completed")
    expect(page.locator(".facts")).not_to_contain_text(re.compile(r"for|\dy"))


def test_an_unknown_pod_has_no_green_badge_of_its_own(page, store, sqlite_database, serve):
    lost = record("lost")
    lost["Status"]["phase"] = "Unknown"
    FakeSite(sqlite_database, "shop").report(lost)
    page.goto(f"{serve(store).url}#/pod?node=shop&uid=uid-lost")

    expect(page.locator(":is(.heading, .change) .badge:not(.ok)")).to_have_text(["Unknown", "Unknown"])


def test_an_image_change_at_the_edge_of_a_page_is_shown(page, store, sqlite_database, serve):
    later = (record("pos", image="pos:2", restarts=count) for count in range(25))
    FakeSite(sqlite_database, "shop").report(record("pos", image="pos:1"), *later)
    page.goto(f"{serve(store).url}#/pod?node=shop&uid=uid-pos")

    expect(card(page, "Changes").locator(".pager")).to_contain_text("25 of 26")
    expect(page.locator(".change").last).to_contain_text("pos:2was pos:1")
