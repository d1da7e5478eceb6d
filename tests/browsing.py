"""A real browser, for the offline pages and the app."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
ON_ITS_SIDE = PHONE | {"viewport": {"width": 640, "height": 320}}
AWKWARD = ["</script><b>x</b>", "=A1", "-ve", "'=A1", '"a",\nb', "1234567890123456789", "é漢"]


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "these tests need chromium on PATH"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET.split())


@pytest.fixture
def visit(browser):
    """Opens a file or an address. The page may have no error, and fetch from nowhere else."""
    faults, tabs = [], []

    def opened(place, **screen):
        address = place if isinstance(place, str) else place.as_uri()
        allowed = (address, "data:", "blob:")
        tabs.append(tab := browser.new_page(**screen))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", lambda one: one.url.startswith(allowed) or faults.append(one.url))
        tab.goto(address)
        return tab

    yield opened
    for tab in tabs:
        tab.close()
    assert faults == []


def is_in_view(element):
    """Its middle is on the screen, and nothing covers it."""
    return element.evaluate(
        """(one) => {
            const { x, y, width, height } = one.getBoundingClientRect();
            return one.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )
