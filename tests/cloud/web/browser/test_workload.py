"""A workload's page."""

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import card, follow
from tests.cloud.web.shops import OLD_POS, ON_OLD_POS


def test_one_click_finds_the_sites_on_the_old_image(page, fleet):
    page.goto(fleet.url)
    card(page, "Roll-outs").get_by_role("link", name="pos").click()

    old = page.locator(".image", has_text=OLD_POS)
    expect(old.locator(".chip")).to_have_text(["shop-002 (stale)", "shop-009", "shop-011"])
    follow(page, OLD_POS, "Pods")
    expect(page.locator("td.host")).to_have_text(ON_OLD_POS)
