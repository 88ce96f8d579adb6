import os
import shutil

import pytest
from hypothesis import settings

# Before any test imports ONNX Runtime, which would otherwise report to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, its event loop bars `asyncio.run`."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """Open an HTML file offline; the test fails on a script error or an outside request."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 900})
    faults = []

    def watch(request):
        if not request.is_navigation_request() and not request.url.startswith("data:"):
            faults.append(request.url)

    def open_(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", watch)
        page.goto(path.as_uri())
        return page

    yield open_
    context.close()
    assert faults == []
