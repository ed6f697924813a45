"""A real browser on a served colony. With COLONY_PICTURES set to a folder, `Browser.check` saves pictures."""

import os
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from playwright.async_api import async_playwright, expect

from tests.programs import need

MARKUP = '<img src=x onerror="document.title=1"></samp><script>document.title=1</script>{{7*7}}'
SIZES = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 390, "height": 844}}

at_both_sizes = pytest.mark.parametrize("size", SIZES)

expect.set_options(timeout=35_000)

_LAYOUT_FAULTS = """() => [
    ...(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : []),
    ...[...document.querySelectorAll(".title, td.long")]
        .filter((x) => x.checkVisibility() && x.getBoundingClientRect().width < 150)
        .map((x) => `squeezed: ${x.textContent.slice(0, 60)}`),
    ...[...document.querySelectorAll("[id]")]
        .filter((x) => document.getElementById(x.id) !== x)
        .map((x) => `the id ${x.id} is used twice`),
    ...[...document.querySelectorAll("main img, main script")].map((x) => `markup: ${x.outerHTML}`),
]"""


class Browser:
    """Wraps a Playwright page, which is the attribute `page`."""

    def __init__(self, page, client, size):
        self.page, self.home, self.size = page, f"{client.base_url}/", size
        self.requests, self.errors, self.questions = [], [], []
        self._client = client
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", self._on_console)
        page.on("dialog", self._confirm)

    def _on_console(self, message):
        if not message.text.startswith("Failed to load resource"):  # Any status of 400 or more.
            self.errors.append(message.text)

    async def _confirm(self, dialog):
        self.questions.append(dialog.message)
        await dialog.accept()

    async def link(self, *, act):
        path = (await self._client.post("/tickets", params={"act": act})).json()["path"]
        return str(self._client.base_url.join(path))

    async def sign_in(self, *, act):
        await self.page.goto(await self.link(act=act))
        await self.page.wait_for_url(self.home)

    async def go(self, query=""):
        return await self.page.goto(f"{self.home}?{query}" if query else self.home)

    async def press(self, label, within="main"):
        """Press the first button of that name, and return what the page then says."""
        where = self.page.locator(within) if isinstance(within, str) else within
        await where.get_by_role("button", name=label, exact=True).first.click()
        await expect(self.page.locator("#result:is(.good, .bad)")).to_be_visible()
        said = await self.page.locator("#result p").inner_text()
        await self.page.locator("#result button").click()
        return said

    async def check(self, name):
        """Assert that the page fits the screen, escaped all text, and loaded nothing from elsewhere."""
        assert await self.page.evaluate(_LAYOUT_FAULTS) == []
        assert self.errors == []
        assert [x.url for x in self.requests if not x.url.startswith(self.home)] == []
        for scheme in ("dark", "light") if (folder := os.environ.get("COLONY_PICTURES")) else ():
            await self.page.emulate_media(color_scheme=scheme)
            await self.page.screenshot(path=f"{folder}/{name}-{self.size}-{scheme}.png", full_page=True)


@asynccontextmanager
async def browsing(client, size="desktop", *, act=True, **context):
    """Yield a `Browser` on the overview. With `act=None` it is not signed in."""
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=need("chromium"))
        try:
            browser = Browser(await chromium.new_page(viewport=SIZES[size], **context), client, size)
            if act is not None:
                await browser.sign_in(act=act)
            yield browser
        finally:
            await chromium.close()


async def run_command(db, *words):
    """Return what `colony WORDS --db DB` prints."""
    done = await anyio.run_process([sys.executable, "-m", "colony.cli", *words, "--db", db], check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()
