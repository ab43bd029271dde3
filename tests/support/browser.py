import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def chromium_page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--enable-unsafe-swiftshader"])
        yield browser.new_page(viewport={"width": 1280, "height": 900})


@contextmanager
def opened(path):
    """A report, which must load nothing and raise no error for as long as it is open."""
    faults, url = [], Path(path).absolute().as_uri()
    with chromium_page() as page:
        page.set_default_timeout(120_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append("a dialog"))
        page.on(
            "request", lambda request: request.url.startswith((url, "data:", "blob:")) or faults.append(request.url)
        )
        page.goto(url)
        if page.locator("#scene").count():
            page.wait_for_selector("body[data-ready]")
        yield page
    assert faults == []
