"""The Chromium on PATH, kept off the network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
]


@contextlib.contextmanager
def launch_chromium():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH; `make test-browser` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_ARGUMENTS)
