"""Starting the app, and visiting it in a browser."""

import os
import shutil
import signal
import time
import urllib.request
from contextlib import contextmanager

import pytest
from helpers import BIN, ROOT, finish, free_port, start
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=document.title='ran'>"
RELEASED = ROOT / "tests/compat/released/run"
PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 900}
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
def visiting(address, viewport, **settings):
    """A page that can reach nothing but the app, and whose microphone plays a tone.

    With no browser it fails, unless bin/test.sh has found that none can be installed, which it then says.
    """
    if os.environ.get("MELISMA_NO_BROWSER"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=microphone).new_page(
            viewport=viewport, **settings
        )
        page.route(
            "**/*",
            lambda route: route.continue_() if route.request.url.startswith((address, "blob:")) else route.abort(),
        )
        errors = []
        page.on("pageerror", errors.append)
        page.goto(address)
        expect(page.locator("#results .song, #results .empty").first).to_be_visible()
        yield page
        assert errors == []
        expect(page).to_have_title("Melisma", timeout=5000)
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


def press(page, name, role="button"):
    is_prefix_of_others = name in {"Convert", "Train", "Train on", "Rename", "Stop", "Play", "Cancel", "Resume"}
    page.get_by_role(role, name=name, exact=role != "button" or is_prefix_of_others).click()


def choose(page, label, option):
    """From that box's own list, since the last one's may still be fading."""
    (box := page.get_by_label(label, exact=True)).click()
    page.locator(f"#{box.get_attribute('aria-controls')}").get_by_role("option", name=option).click()


def upload(page, name, *files):
    """Into a box that keeps them."""
    if (clear := page.locator(f"#{name}").get_by_label("Clear", exact=True)).count():
        clear.click()
        expect(page.locator(f"#{name} .file-preview")).to_have_count(0)
        settle(page)
    give(page, name, *files)
    expect(page.locator(f"#{name} .file-preview")).to_have_count(1)


def settle(page):
    """Wait until the app has answered all that the page has asked, for a test that nothing changes."""
    page.wait_for_timeout(1000)
    expect(page.locator(".pending, .generating")).to_have_count(0)


def give(page, name, *files):
    """To a box that hands them on, and is empty again."""
    page.locator(f"#{name} input[type=file]").set_input_files(files)


def record(page, seconds):
    page.get_by_role("button", name="Record", exact=True).click()
    page.wait_for_timeout(1000 * seconds)
    page.get_by_role("button", name="Stop", exact=True).click()


def no_toasts(page):
    expect(page.locator(".toast-body, span.error")).to_have_count(0)


def download(page, link):
    with page.expect_download() as started:
        link.click()
    return started.value


def studio(home, scratch):
    return serving([BIN / "melisma", "app", "--port", port := free_port()], port, scratch, cwd=home)


def add_song(page, file):
    give(page, "source", file)
    expect(page.locator(".song h3")).to_contain_text(file.stem)


def convert(page, results):
    press(page, "Convert")
    expect(page.locator(".result")).to_have_count(results)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    return page.locator(".result").first


def start_training(page, name, *takes):
    press(page, "Make a voice", "tab")
    upload(page, "recordings", *takes)
    page.get_by_label("Singer's name").fill(name)
    page.get_by_label("Consent").fill("It is my own voice.")
    press(page, "Train")
