import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import ADMIN_TOKEN

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH; `make test-browser` installs it"
    with sync_playwright() as playwright:
        arguments = [*_OFFLINE, "--disable-gpu", "--disable-quic", "--no-first-run"]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def stranger(chromium):
    """A page that fails its test on any script error or breach of the content policy."""
    with chromium.new_context(viewport={"width": 1400, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        yield page
    assert not faults


@pytest.fixture
def page(stranger, server):
    stranger.goto(f"{server.url()}/sign-in#{ADMIN_TOKEN}")
    expect(stranger.get_by_role("heading", name="Trials", exact=True)).to_be_visible()
    return stranger
