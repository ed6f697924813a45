from playwright.async_api import expect

from colony.page import Extension, View
from colony.server import app
from colony.server.page import _OverviewParameters
from tests.page.browser import MARKUP, at_both_sizes, browsing
from tests.server.rig import on_asyncio, served


@at_both_sizes
@on_asyncio
async def test_in_a_browser_an_error_is_a_page_with_a_next_step(size):
    async with served() as (_, client), browsing(client, size, act=None) as browser:
        page, cause = browser.page, browser.page.locator("#cause")
        assert (await browser.go()).status == 401
        await expect(page.locator("main")).to_contain_text("colony open")
        await browser.check("signed-out")

        await page.goto(link := await browser.link(act=False))
        for address, status, said in [
            (link, 401, "This link has been used"),
            (f"{browser.home}no/such/page", 404, "There is no page at this address"),
            (f"{browser.home}?scope={MARKUP}", 404, f"There is no hive at {MARKUP}"),
            (f"{browser.home}?trace=x", 400, "trace"),
            (f"{browser.home}?find=trace", 404, "did you mean 'traces'?"),
            (f"{browser.home}?incidnet=7", 400, "incidnet"),
        ]:
            assert (await page.goto(address)).status == status
            await expect(cause).to_contain_text(said)
            await browser.check(f"error-{status}")
            await page.get_by_role("link", name="Go to the overview").click()
            await expect(page.locator("#nothing-needed")).to_be_visible()

        await page.context.clear_cookies()
        await expect(page.locator("#stale")).to_contain_text("run `colony open`")


async def test_a_program_still_gets_json_and_a_bug_in_a_view_is_a_page_too(monkeypatch):
    async def fail(*_):
        raise KeyError("total")

    monkeypatch.setattr(
        app, "installed_extensions", lambda: [Extension(views=[View("scope", _OverviewParameters, fail)])]
    )
    async with served() as (_, client):
        assert (await client.get("/nowhere")).json()["error_code"] == "not_found"
        assert (await client.get("/assets/page.html")).status_code == 404
        response = await client.get("/?scope=/", headers={"Accept": "text/html"})
    assert response.status_code == 500
    assert "KeyError: &#39;total&#39;" in response.text and "Go to the overview" in response.text
