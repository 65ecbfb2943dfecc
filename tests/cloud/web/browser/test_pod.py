"""A pod's page."""

from playwright.sync_api import expect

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
