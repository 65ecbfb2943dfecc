"""Lists, their filters and the search."""

import re
import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.cloud.web.browser.steps import card, choose, follow, names, visit_each
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, record, removal

CAUSE = (
    "rpc error: code = Unknown desc = " + "failed to pull and unpack image: " * 8 + "no space left on device"
)
# Every box that hides some of its text, or reaches past the window's edge.
CUT = """() => [...document.querySelectorAll(
    "main :is(.scroller, td, td *, .incident *, .badge, .notice)")].filter((each) =>
    (each.clientWidth && each.scrollWidth > each.clientWidth + 1) ||
    (getComputedStyle(each).overflowY === "hidden" && each.scrollHeight > each.clientHeight + 1) ||
    each.getBoundingClientRect().right > innerWidth).map((each) => each.outerHTML.slice(0, 200))"""


@pytest.fixture
def shop(sqlite_database):
    return FakeSite(sqlite_database, "shop")


def looping(number, restarts=1):
    return record(f"web-{number}", waiting="CrashLoopBackOff", restarts=restarts)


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

    page.get_by_role("link", name="Pods", exact=True).press("Enter")
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}60 of 60")
    page.get_by_label("Labels, like").press_sequentially("n in (3,")
    expect(page.locator(".empty")).to_contain_text("Cannot read the label selector")
    page.keyboard.type("4)")
    expect(page.locator("td.name a")).to_have_text(["web-03", "web-04"])
    page.reload()
    expect(page.locator("td.name a")).to_have_text(["web-03", "web-04"])
    expect(page.get_by_label("Labels, like")).to_have_value("n in (3,4)")


def test_a_list_keeps_its_order_focus_and_selection_while_its_rows_change(page, store, shop, serve):
    shop.report(*map(looping, (2, 3, 10)))
    page.goto(serve(store).url)
    pods = card(page, "Pods not ready")
    expect(names(pods)).to_have_count(3)
    _, second, third = order = names(pods).all_text_contents()
    names(pods).nth(1).focus()
    pods.locator(".note").nth(2).evaluate("note => getSelection().selectAllChildren(note)")

    shop.report(looping(third[4:], restarts=2), looping(1), record(second))

    expect(pods.locator(".gone")).to_contain_text(second)
    assert [name for name in names(pods).all_text_contents() if name != "web-1"] == order
    expect(pods.get_by_role("link", name=second)).to_be_focused()
    assert page.evaluate("String(getSelection())") == "at shop"
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(names(pods).and_(page.locator(":focus"))).to_have_count(1)
    expect(pods.get_by_role("link", name=second)).to_have_count(0)


def test_paging_in_natural_order_skips_no_row_when_earlier_ones_leave(page, store, shop, serve):
    shop.report(*map(looping, range(1, 106)))
    page.goto(f"{serve(store).url}#/pods?show=not-ready")
    expect(names(page)).to_have_text([f"web-{number}" for number in range(1, 51)])
    onward = page.get_by_role("link", name="Next")
    address = onward.get_attribute("href")

    shop.report(record("web-1"), record("web-2"), looping(104, restarts=9))
    # The link is followed as it was before the rows left, whether or not a refresh has come since.
    onward.evaluate("(link, href) => { link.href = href; link.focus(); link.click(); }", address)
    expect(names(page)).to_have_text([f"web-{number}" for number in range(51, 101)])
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text([f"web-{number}" for number in range(101, 106)])
    page.get_by_role("link", name="Previous").click()
    expect(names(page).first).to_have_text("web-51")


def test_back_restores_the_scroll_position_the_focus_and_the_filter_that_is_applied(page, store, shop, serve):
    shop.report(*map(looping, range(40)))
    page.goto(f"{serve(store).url}#/pods")
    link = page.get_by_role("link", name="web-30")
    link.focus()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0

    link.press("Enter")
    expect(page.locator("h1")).to_have_text("web-30")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == scrolled

    choose(page, "Not ready")
    field = page.get_by_label("Name, UID or IP")
    field.fill("web-39")
    expect(names(page)).to_have_count(1)
    page.go_back()
    expect(names(page)).to_have_count(40)
    expect(field).to_have_value("")
    page.go_forward()
    expect(field).to_have_value("web-39")


def test_search_finds_what_people_paste(page, store, shop, serve):
    till = record("Till-Ärm")
    till["Status"] |= {"podIP": "10.0.0.7", "podIPs": [{"ip": "10.0.0.7"}, {"ip": "fd00::7"}]}
    till["Status"]["containerStatuses"][0]["containerID"] = "docker://" + "4f2a9c01d7e3" + "b" * 52
    shop.report(till, record("scale", uid="0b9e-77"), removal("scale", uid="0b9e-77"))
    found = dict.fromkeys(
        ["till", "TILL ", "ärm", "fd00::7", "4f2a9c01d7e3"], re.compile("PodsPod.*Till-Ärm")
    )
    found |= dict.fromkeys(["scale", "0b9e-77"], re.compile("Removed pods.*scale.*shop/pos:1"))
    visit_each(page, serve(store), {f"search?q={quote(sought)}": words for sought, words in found.items()})
    follow(page, "scale", "scale")


def test_a_label_chip_with_a_space_or_a_comma_finds_its_pods(page, store, shop, serve):
    labels = {"title": "Point of sale", "files": "a.yml,b.yml", "say": '"hi" (x)', "none": ""}
    shop.report(record("pos", labels=labels), record("db", labels={"files": "a.yml"}))
    page.goto(f"{serve(store).url}#/pod?node=shop&uid=uid-pos")
    for key, value in labels.items():
        follow(page, f"{key}={value}", "Pods")
        expect(names(page)).to_have_text(["pos"])
        page.go_back()


def test_causes_and_badges_are_whole_at_each_width(page, store, sqlite_database, serve):
    name, image = (
        "checkout-service-7d9f8b6c54-x2v9q",
        "registry.example.com/retail/checkout-service:2026.10.1",
    )
    pod = record(name, waiting="Init:CreateContainerConfigError", image=image, restarts=1234)
    pod["Status"]["containerStatuses"][0]["state"]["waiting"]["message"] = CAUSE
    site = "trondheim-city-syd-shopping-centre-2"
    FakeSite(sqlite_database, site).report(pod)
    FakeSite(sqlite_database, "bergen").report(pod, source_error=CAUSE)
    add_incident(sqlite_database, "workload-down", "bergen", time.time(), workload=name, cause=CAUSE)
    url = serve(store).url

    lists = {"": "Fleet", "incidents": "Incidents", "nodes": "Sites", "pods": "Pods"}
    details = {  # No title follows itself, or the old page could pass for the new one.
        f"pod?node={site}&uid=uid-{name}": name,
        "node?node=bergen": "bergen",
        f"workload?workload={name}": name,
    }
    for address, title in (lists | details).items():
        page.goto(f"{url}#/{address}")
        expect(page.locator("h1")).to_have_text(title)
        expect(page.get_by_text("no space left on device").first).to_be_visible()
        for width in (1280, 1024, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(CUT) == [], (address, width)


def test_an_unknown_pod_is_not_green_and_a_finished_job_is_not_waited_for(page, store, shop, serve):
    lost, job = record("lost"), record("job")
    lost["Status"]["phase"] = "Unknown"
    finished = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    job["Status"] |= {"phase": "Succeeded", "conditions": [finished]}
    job["Status"]["containerStatuses"][0] |= {
        "ready": False,
        "state": {"terminated": {"reason": "Completed"}},
    }
    job["Pod"]["spec"]["restartPolicy"] = "Never"
    shop.report(lost, job)
    page.goto(f"{serve(store).url}#/pods")

    expect(page.locator(".badge")).to_have_text(["Completed", "Unknown"])
    expect(page.locator("main .ok")).to_have_count(0)
    expect(page.locator("tbody tr").first.locator("time")).to_have_count(0)
    follow(page, "job", "job")
    expect(page.locator("main")).not_to_contain_text(re.compile("(Not ready|Down) for"))


def test_a_wrong_filter_in_the_address_gets_a_plain_message_and_can_be_removed(page, fleet):
    page.goto(f"{fleet.url}#/nodes?health=poorly")
    expect(page.locator(".empty")).to_contain_text(re.compile("health.*offline"))
    expect(page.locator(".empty")).not_to_contain_text(re.compile("Input should|literal"))
    page.get_by_role("link", name="health: poorly").click()
    expect(names(page)).to_have_count(13)
