"""Pages in headless Chromium. A conftest imports the fixtures ``browser`` and ``page`` from here."""

import shutil
from urllib.parse import urlsplit

import pytest

_FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")  # no longer, since Playwright keeps an event loop running in this thread
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_FLAGS.split())


@pytest.fixture
def page(browser):
    """A laptop's window. The test fails if a tab throws, breaks its policy or asks for another host."""
    faults = []

    def check_message(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def check_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(request.url)

    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.on("weberror", lambda thrown: faults.append(thrown.error))
        context.on("console", check_message)
        context.on("request", check_request)
        yield context.new_page()
    assert faults == []
