"""Real Chromium."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.lab import tools

PHONE, DESKTOP = {"width": 375, "height": 740}, {"width": 1240, "height": 800}


@contextmanager
def browse(address, **context):
    """Fails on any console message, error, dialog or request to another place."""
    trouble, home = [], "/".join(address.split("/")[:3]) if address.startswith("http") else address
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tools.debian("chromium"), args=["--disable-quic"])
        page = browser.new_page(**{"viewport": DESKTOP} | context)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url.startswith(home) or trouble.append(request.url))
        page.trouble = trouble
        page.goto(address)
        yield page
        browser.close()
    assert trouble == []


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def assert_accessible(page):
    """By axe-core, at both sizes and in both themes."""
    page.evaluate(tools.npm_file("axe-core", "axe.min.js").read_text())
    for size, scheme in ((PHONE, "dark"), (DESKTOP, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        found = page.evaluate("axe.run({preload: false})")
        faults = [(v["id"], v["nodes"][0]["html"]) for v in found["violations"]]
        assert faults == [] and found["passes"], faults
        assert fits_the_screen(page), size
