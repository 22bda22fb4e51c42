"""Prints the status page's row for a failing subscriber, as Chromium shows it: failing.py HTTP_ADDRESS."""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

with sync_playwright() as playwright:
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback]).new_page()
    page.goto(f"http://{sys.argv[1]}/")
    expect(page.locator("#health")).to_have_text("Some callbacks are failing")
    print(page.locator("#subscribers tr").filter(has_text="failing").inner_text())
