import os
import shutil

import numpy as np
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


@pytest.fixture(scope="session")
def connections():
    """Draws the columns and labels of a mixed table. With `kinds=4`, the last class is new."""

    def draw(n, seed=0, kinds=3):
        random = np.random.default_rng(seed)
        y = random.integers(kinds, size=n)
        usual = np.array(["http", "007", "7", "http"])[y]
        columns = {
            "bytes": np.round(np.exp(random.normal(np.array([4, 6, 8, 12])[y], 0.5))),
            "rate": np.round(random.normal(np.array([0, 3, 6, 0])[y]), 3),
            "service": np.where(random.random(n) < 0.8, usual, "other"),
            "secure": random.random(n) < np.array([0.1, 0.5, 0.9, 0.5])[y],
        }
        columns = {name: values.tolist() for name, values in columns.items()}
        for name, step in (("rate", 19), ("service", 23)):
            columns[name][::step] = [None] * len(columns[name][::step])
        return columns, np.array(["web", "mail", "video", "attack"])[y]

    return draw


@pytest.fixture(scope="session")
def table_model(connections):
    from cognizance import Recognizer

    columns, labels = connections(300)
    return Recognizer().fit_calibrate(table=columns, labels=labels)
