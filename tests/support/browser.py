"""A real Chromium, with a note of every error that a page raises and every address that it asks for."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

from support.tools import require

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass
class Tab:
    page: object  # a playwright Page
    errors: list = field(default_factory=list)  # console errors, uncaught exceptions and dialogs
    requests: list = field(default_factory=list)  # every URL but data: ones


@contextmanager
def browser_tab(width=1200, height=900):
    require("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        try:
            tab = Tab(browser.new_page(viewport={"width": width, "height": height}))
            _watch(tab)
            yield tab
        finally:
            browser.close()


def _watch(tab):
    def on_console(message):
        if message.type == "error":
            tab.errors.append(message.text)

    def on_dialog(dialog):
        tab.errors.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def on_request(request):
        if not request.url.startswith("data:"):
            tab.requests.append(request.url)

    tab.page.on("console", on_console)
    tab.page.on("dialog", on_dialog)
    tab.page.on("request", on_request)
    tab.page.on("pageerror", lambda error: tab.errors.append(str(error)))
