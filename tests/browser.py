"""Fixtures for tests in headless Chromium. A test module imports `browser` and `page`."""

import shutil
from functools import lru_cache
from urllib.parse import urlsplit

import pytest

WIDE = {"width": 1280, "height": 900}
NARROW = {"width": 390, "height": 844}
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# No longer than a module: Playwright's event loop would break `asyncio.run` in later tests.
@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with api.sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield started
        started.close()


@pytest.fixture
def page(browser):
    """A wide page. A script error, a dialog or a request beyond loopback fails the test."""
    opened, faults = _tab_of(browser)
    faults.clear()
    opened.set_viewport_size(WIDE)
    yield opened
    if opened.url.startswith("http"):
        opened.evaluate("sessionStorage.clear()")
    opened.goto("about:blank")
    assert not faults


@lru_cache(maxsize=1)
def _tab_of(browser):
    """A module's tests share one tab, since each new one starts processes of its own."""
    context = browser.new_context(viewport=WIDE)
    context.set_default_timeout(60_000)
    opened = context.new_page()
    faults = []

    def dismiss(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def refuse(route):
        faults.append(f"request: {route.request.url}")
        route.abort()

    opened.on("pageerror", lambda error: faults.append(f"script error: {error}"))
    opened.on("dialog", dismiss)
    context.route(_is_outside, refuse)
    return opened, faults


def overflows(page):
    """Whether the page scrolls sideways."""
    return page.evaluate(
        "document.documentElement.scrollWidth > document.documentElement.clientWidth"
    )


def _is_outside(url):
    return urlsplit(url).hostname not in (None, "127.0.0.1", "localhost", "::1")
