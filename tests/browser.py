import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from rayflow.pipelines.view import open_site
from rayflow.report.server import Server
from tests.conftest import lacking


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        lacking("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--enable-unsafe-swiftshader"]
        )


@pytest.fixture
def page(browser):
    """Fails its test on a console error, or on a request to anywhere but this machine."""
    page, problems = browser.new_page(viewport={"width": 1100, "height": 650}), []
    local = ("data:", "file:", "http://127.0.0.1:")
    page.requests = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: page.requests.append(request.url))
    yield page
    page.close()
    assert problems + [url for url in page.requests if not url.startswith(local)] == []


@contextmanager
def served(out):
    with Server(open_site(out)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
