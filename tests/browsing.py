"""Starting the app, and visiting it in a browser."""

import shutil
import signal
import time
import urllib.request
from contextlib import contextmanager

import pytest
from helpers import finish, start
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=document.title='ran'>"
PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 900}
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
expect.set_options(timeout=60_000)


@contextmanager
def serving(command, port, scratch, **settings):
    scratch.mkdir()
    process, address = start(command, TMPDIR=scratch, **settings), f"http://127.0.0.1:{port}"
    try:
        for _ in range(600):
            assert process.poll() is None, process.communicate()[0]
            try:
                urllib.request.urlopen(address, timeout=5).close()
                break
            except OSError:
                time.sleep(0.3)
        yield address, process
    finally:
        process.send_signal(signal.SIGTERM)
    finish(process)
    assert list(scratch.glob("melisma-*")) + list(scratch.rglob("*.wav")) == []


@contextmanager
def visiting(address, viewport):
    """A page that can reach nothing but the app, and whose microphone plays a tone."""
    with sync_playwright() as playwright:
        microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=microphone).new_page(
            viewport=viewport
        )
        page.route(
            "**/*",
            lambda route: route.continue_() if route.request.url.startswith((address, "blob:")) else route.abort(),
        )
        page.goto(address)
        yield page
        assert (page.title(), page.locator("img[src=x]").count()) == ("Melisma", 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=role != "button" or name in {"Convert", "Train"}).click()


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option).click()


def upload(page, name, *files):
    """Into an empty box, or in place of what it holds."""
    if (clear := page.locator(f"#{name}").get_by_label("Clear", exact=True)).count():
        clear.click()
    page.locator(f"#{name} input[type=file]").set_input_files(files)
    expect(page.locator(f"#{name} .file-preview")).to_have_count(len(files) and 1)


def download(page, link):
    with page.expect_download() as started:
        link.click()
    return started.value
