import pytest
from playwright.sync_api import expect

from tests.support.browser import launch_chromium
from tests.support.processes import ADMIN_TOKEN

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def chromium():
    with launch_chromium() as browser:
        yield browser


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
