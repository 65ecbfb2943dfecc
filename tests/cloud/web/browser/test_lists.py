"""Lists, their filters and the search."""

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import card
from tests.support.samples.sites import FakeSite, record


def test_search_filters_and_paging_work_by_keyboard_and_live_in_the_address(
    page, store, sqlite_database, serve
):
    FakeSite(sqlite_database, "shop").report(
        *(record(f"web-{n:02}", labels={"n": str(n)}) for n in range(60))
    )
    page.goto(serve(store).url)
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
