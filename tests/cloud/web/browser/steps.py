"""Steps that the tests of several pages take."""

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;?a=b%"
# Far quicker than loading the page anew, and the last page's text cannot be mistaken for the next one's.
GO_AND_CLEAR = """hash => new Promise((done) => {
    addEventListener("hashchange", () => done(document.querySelector("main").replaceChildren()), { once: true });
    location.hash = hash;
})"""


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title, exact=True))


def choose(page, name):
    """Picks one of a page's views, and waits until it is drawn, since its form has the last view's values till then."""
    link = page.get_by_role("link", name=name, exact=True)
    link.click()
    expect(link).to_have_attribute("aria-current", "true")


def follow(page, name, title):
    page.get_by_role("link", name=name, exact=True).first.click()
    expect(page.locator("h1")).to_have_text(title)


def names(scope):
    """The first link of each row of a table."""
    return scope.locator("td.name > a")


def visit_each(page, client, pages):
    """Each address shows its words, and is no wider than a desktop or a phone."""
    page.goto(f"{client.url}#/start")
    widths = [1280, 1024, 360]
    for address, words in pages.items():
        page.evaluate(GO_AND_CLEAR, f"#/{address}")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main img")).to_have_count(0)
        for width in widths:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, address
        widths.reverse()  # The next page starts at the width that is set, which saves a layout.
