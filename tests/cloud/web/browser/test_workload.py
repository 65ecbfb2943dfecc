"""A workload's page, and the fleet's availability."""

import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import card, choose, follow, names, visit_each
from tests.cloud.web.harbour import open_harbour
from tests.cloud.web.night import LOG
from tests.cloud.web.shops import NEW_POS, OLD_POS, ON_OLD_POS
from tests.support.samples.sites import FakeSite, assess, record


def test_one_click_finds_the_sites_on_the_old_image(page, fleet):
    page.goto(fleet.url)
    card(page, "Roll-outs").get_by_role("link", name="pos").click()

    old = page.locator(".image", has_text=OLD_POS)
    expect(old.locator(".chip")).to_have_text(["shop-002 (stale)", "shop-009", "shop-011"])
    follow(page, OLD_POS, "Pods")
    expect(page.locator("td.host")).to_have_text(ON_OLD_POS)


def test_an_images_sites_are_in_natural_order_and_unfold_by_keyboard(page, store, sqlite_database, serve):
    shops = [f"shop-{number}" for number in range(1, 15)]
    for shop in shops:
        FakeSite(sqlite_database, shop).report(record("pos"))
    assess(sqlite_database)
    page.goto(f"{serve(store).url}#/workload?workload=pos")

    page.get_by_role("link", name="and 2 more").press("Enter")

    expect(page.locator(".image .chip")).to_have_text(shops)
    expect(page.get_by_role("link", name="Show fewer")).to_be_focused()


def test_it_shows_where_it_fails_and_the_sites_filter_narrows_all_of_it(page, night):
    page.goto(f"{night.url}#/workload?workload=pos")
    expect(names(card(page, "Where it is not up"))).to_contain_text(["shop-004", "shop-012", "shop-002"])
    expect(card(page, "Crashes by image")).to_contain_text(re.compile(f"{NEW_POS}.* at 3 sites"))

    page.goto(f"{night.url}#/workload?workload=pos&node_selector=region%3Dwest")

    west = ["shop-004", "shop-008", "shop-012"]
    expect(page.locator(".image .chip")).to_contain_text(west)
    expect(page.locator(".image .chip")).to_have_count(3)
    expect(names(card(page, "Availability by site"))).to_have_text(["shop-004", "shop-012", "shop-008"])
    expect(card(page, "Crashes by image")).to_contain_text("at 2 sites")
    expect(card(page, "Crashes by image").locator("pre")).to_have_text(LOG)
    expect(card(page, "Availability by day")).to_contain_text("UTC")


def test_one_that_is_missing_or_gone_everywhere_still_has_its_page(page, harbour):
    pages = {
        "workload?workload=scale": re.compile("Missing at 1 site.*it is expected.*0%"),
        "workload?workload=sign": re.compile("It has no pod at any site.*Availability by site.*harbour"),
        "workload?workload=till&node_selector=region%3Dinland": "no pod at the chosen sites",
        "workload?workload=never": "Not found",
        "availability?since=2001-01-01&until=2001-02-01": "Nothing is known of this period",
        "availability?since=soon": "'soon' is not a time",
    }
    visit_each(page, harbour, pages)


def test_a_period_by_region_downloads_behind_a_token(page, store, sqlite_database, serve):
    open_harbour(sqlite_database)
    client = serve(store, token="s3cret")
    page.goto(f"{client.url}#/availability")
    page.get_by_label("Token").fill("s3cret")
    page.keyboard.press("Enter")

    choose(page, "Last month")
    expect(page).to_have_url(re.compile(r"since=[-\d]+-01&until=[-\d]+-01$"))
    choose(page, "7 days")
    page.get_by_label("Group by").select_option("region")
    regions = card(page, "Availability by region")
    expect(names(regions)).to_have_text(["coast"])
    with page.expect_download() as download:
        regions.get_by_role("button", name="Download CSV").click()

    assert urlsplit(page.url).fragment.endswith("by=region")
    assert download.value.suggested_filename.startswith("availability-by-region-")
    assert (
        download.value.path().read_text().startswith("region,up_s,down_s,unknown_s,planned_s,percent\ncoast,")
    )
