"""The front page."""

import re

from playwright.sync_api import expect

from tests.cloud.web.browser.steps import card


def test_the_first_page_says_what_is_down_since_when_and_why(page, fleet):
    page.goto(fleet.url)

    nodes, pods = (card(page, title).locator("tbody tr") for title in ("Nodes in trouble", "Pods not ready"))
    expect(nodes.locator(".name")).to_have_text([f"shop-00{number}" for number in (3, 2, 8, 6, 4, 5)])
    expect(nodes.nth(1)).to_contain_text(re.compile("Offline3h.*lost its link"))
    expect(nodes.nth(4)).to_contain_text(re.compile(r"Degraded4\dm.*pos is down"))
    expect(pods.last).to_contain_text(re.compile(r"shop-004CrashLoopBackOff4\dm.*code 137"))
