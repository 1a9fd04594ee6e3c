import os
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

# Without these, Chromium calls its maker's servers on its own.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")  # Playwright holds this thread's event loop, which other modules need
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("browser tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def errors():
    """What the console showed. A test that expects something there must take it out."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def visit(browser, server, errors):
    """Opens a page, with keywords as the form's text. A request to anywhere else counts as an error."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], has_touch=True) as context:

        def visit(path="/", at=server, **form):
            page = context.new_page()
            page.on("request", lambda sent: sent.url.startswith((f"{at.url}/", "data:")) or errors.append(sent.url))
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.goto(f"{at.url}{path}#{urlencode(form)}")
            return page

        yield visit
