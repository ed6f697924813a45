import shlex
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
from playwright.async_api import expect

from colony import Cell, Message, Supervision, handler
from colony.page.builtin.dead_letters import DropDeadLetters
from colony.server import actions
from tests.page.browser import MARKUP, at_both_sizes, browsing, run_command
from tests.server.rig import on_asyncio, served, until


class Invoice(Message):
    text: str


@asynccontextmanager
async def served_biller(db=None):
    """Its cell raises `fault` for as long as that is set."""

    class Biller(Cell):
        supervision = Supervision(stuck_after=0.05)

        @handler
        async def bill(self, invoice: Invoice) -> None:
            if Biller.fault:
                raise Biller.fault
            Biller.billed.append(invoice.text)

    Biller.fault, Biller.billed = ValueError(MARKUP), []
    async with served(db) as (colony, client):
        await colony.spawn("/biller", Biller())
        yield colony, client, Biller


async def dead_letter(colony, text):
    number = await colony.tell("/biller", Invoice(text))
    await until(lambda: _is_dead(colony, number))
    return number


async def _is_dead(colony, number):
    return number in [x.id for x in await colony.ledger.dead_letters()]


async def outcome(colony, number):
    await colony.flush()
    return (await colony.ledger.trace(number))[0].outcome


@contextmanager
def other_site(html):
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html().encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@at_both_sizes
@on_asyncio
async def test_buttons_retry_drop_and_give_up_on_dead_letters_and_stuck_messages(tmp_path, size):
    db = tmp_path / "colony.db"
    async with served_biller(db) as (colony, client, biller):
        first, second = await dead_letter(colony, "first"), await dead_letter(colony, MARKUP)
        biller.fault = ConnectionError("the bank is down")
        third = await colony.tell("/biller", Invoice("third"))

        async def is_stuck():
            return any(x.stuck_since for x in await colony.ledger.held())

        await until(is_stuck)
        async with browsing(client, size) as browser:
            needs, status = browser.page.locator("#needs"), await run_command(db, "status")
            for said in "stuck", "the bank is down", "handler_failed", MARKUP:
                await expect(needs).to_contain_text(said)
                assert said in status
            await expect(browser.page).to_have_title("(3) colony · colony")
            await browser.check("stuck")

            assert await browser.press("Try now") == f"Message {third} is next in line."
            assert await browser.press("Give up") == f"Message {third} is now a dead letter."
            biller.fault = None
            assert await browser.press("Drop", f"#dead-letters-{second}") == "Dropped 1 dead letter."
            assert browser.questions[-1] == f"Permanently delete dead letter {second}?"
            assert await browser.press("Retry", f"#dead-letters-{first}") == "Retried 1 dead letter."
            await until(lambda: biller.billed == ["first"])
            assert [await outcome(colony, x) for x in (first, second, third)] == [
                "handled",
                "dropped",
                "dead",
            ]

            # Search results do not refresh, so their buttons can be out of date.
            await browser.go("find=dead_letters")
            await colony.drop(third)
            assert (await browser.press("Drop")).startswith(f"Refused: {third} is not a dead letter's id")
            await browser.go()
            await expect(browser.page.locator("#nothing-needed")).to_be_visible()


@at_both_sizes
@on_asyncio
async def test_a_read_only_page_shows_a_command_that_does_the_same(tmp_path, size):
    db = tmp_path / "my shop.db"
    async with served_biller(db) as (colony, client, _):
        number = await dead_letter(colony, "first")
        async with browsing(client, size) as browser:
            await browser.sign_in(act=False)
            await expect(browser.page.locator("#read-only")).to_contain_text(str(tmp_path))
            await expect(browser.page.locator("#read-only")).to_contain_text("open --act '--db=my shop.db'")
            await expect(browser.page.locator("main button")).to_have_count(0)
            await browser.check("read-only")
            line = await browser.page.locator(".command", has_text="Drop").locator("samp").inner_text()
        colony_, *words, option = shlex.split(line)
        assert (colony_, option) == ("colony", "--db=my shop.db")
        await run_command(db, *words)
        assert await outcome(colony, number) == "dropped"


@on_asyncio
async def test_another_site_can_link_to_the_page_but_cannot_trigger_actions():
    async with served_biller() as (colony, client, _), browsing(client, act=None) as browser:
        number, page = await dead_letter(colony, "first"), browser.page
        body = actions.as_request(DropDeadLetters("all"))
        links = {"read": await browser.link(act=False), "act": await browser.link(act=True)}
        links["shared"] = f"{browser.home}?find=dead_letters"
        attack = """([home, body]) => {
            const post = {method: "POST", body, credentials: "include"};
            return Promise.allSettled([
                fetch(home + "act", {...post, mode: "no-cors"}),
                fetch(home + "act", {...post, headers: {"Colony-Grant": ""}}),
                fetch(home + "colony/dead_letters/all/drop", {...post, body: null, mode: "no-cors"}),
                fetch(home, {credentials: "include"}),
            ]).then((all) => all.map((x) => x.status));
        }"""
        with other_site(lambda: " ".join(f'<a href="{x}">{name}</a>' for name, x in links.items())) as port:
            for name in links:
                await page.goto(f"http://localhost:{port}/")
                await page.get_by_text(name).click()
                await expect(page.locator("main")).to_contain_text("handler_failed")
            for host in "localhost", "127.0.0.1":  # The second gets the cookie, as any port of the host does.
                await page.goto(f"http://{host}:{port}/")
                sent = await page.evaluate(attack, [browser.home, body])
                assert sent == ["fulfilled", "rejected", "fulfilled", "rejected"]
        assert await outcome(colony, number) == "dead"
        await browser.go()
        assert await browser.press("Drop") == "Dropped 1 dead letter."


@on_asyncio
async def test_a_button_that_has_just_moved_ignores_clicks():
    async with served_biller() as (colony, client, _):
        first = await dead_letter(colony, "first")
        async with browsing(client) as browser:
            button = browser.page.locator(f"#dead-letters-{first}").get_by_role("button", name="Retry")
            watch = """(button) => {
                const { x, y } = button.getBoundingClientRect();
                window.underThePointer = new Promise((resolve) => new MutationObserver(() => {
                    const hasMoved = button.getBoundingClientRect().y > y;
                    if (hasMoved) resolve(document.elementFromPoint(x + 5, y + 5).tagName);
                }).observe(document.body, { childList: true, subtree: true }));
            }"""
            await button.evaluate(watch)
            await dead_letter(colony, "second")
            assert await browser.page.evaluate("underThePointer") == "DIV"


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff",
        b'{"command": "os:system", "arguments": {}}',
        b'{"command": "colony.page.builtin.stuck:GiveUpOnMessage", "arguments": {"message": "7"}}',
        actions.as_request(DropDeadLetters("all", "/x")).replace('"cell"', '"cel"'),
    ],
)
async def test_an_invalid_or_unknown_command_is_refused(body):
    async with served() as (_, client):
        assert (await client.post("/act", content=body)).json()["error_code"] == "bad_request"


async def test_a_command_that_gets_no_answer_is_reported_as_a_timeout(monkeypatch):
    async def hang(*_):
        await anyio.sleep_forever()

    monkeypatch.setattr(DropDeadLetters, "run", hang)
    monkeypatch.setattr(actions, "ACTION_TIMEOUT_SECONDS", 0)
    async with served() as (_, client):
        response = await client.post("/act", content=actions.as_request(DropDeadLetters(1)))
    assert (response.status_code, response.json()["error_code"]) == (504, "timeout")
