import json
import re
import sys
import time

import anyio
import httpx
import pytest

from colony.server import tickets
from tests.server.rig import served


async def colony_open(db, *options):
    return await anyio.run_process(
        [sys.executable, "-m", "colony.cli", "open", "--db", db, *options], check=False
    )


@pytest.fixture
async def browser():
    async with httpx.AsyncClient(trust_env=False) as client:
        yield client


async def link(client):
    return client.base_url.join((await client.post("/tickets")).json()["path"])


async def test_the_link_works_once_and_its_cookie_allows_only_get(tmp_path, browser):
    async with served(tmp_path / "colony.db") as (_, client):
        at = client.base_url.join
        for path in "/", "/metrics", "/open", "/open?ticket=guess":
            assert (await browser.get(at(path))).status_code == 401
        url = (await colony_open(tmp_path / "colony.db")).stdout.decode().strip()
        assert (await browser.head(url)).status_code == 401
        cookie = (await browser.get(url)).headers["set-cookie"]
        assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
        for path in "/", "/metrics", "/colony/graph":
            assert (await browser.get(at(path))).status_code == 200
        for path in "/colony/mutations", "/messages", "/tickets", "/act":
            assert (await browser.post(at(path), json={})).status_code == 401
        assert (await browser.get(url)).status_code == 401


async def test_links_and_cookies_expire_and_a_cookie_cannot_be_prolonged(browser, monkeypatch):
    async with served() as (_, client):
        unused = await link(client)
        await browser.get(await link(client))
        [(name, value)] = browser.cookies.items()
        now = time.time()
        monkeypatch.setattr(tickets.time, "time", lambda: now + tickets.TICKET_SECONDS + 1)
        assert (await browser.get(unused)).status_code == 401
        assert (await browser.get(client.base_url)).status_code == 200
        monkeypatch.setattr(tickets.time, "time", lambda: now + tickets.SESSION_SECONDS + 1)
        assert (await browser.get(client.base_url)).status_code == 401
        for forged in f"9{value}", "", "x.y", "\xe9":
            headers = {b"Cookie": f"{name}={forged}".encode("latin-1")}
            assert (await browser.get(client.base_url, headers=headers)).status_code == 401


async def test_acting_needs_both_the_cookie_and_the_grant_which_allow_no_other_post(tmp_path, browser):
    async with served(tmp_path / "colony.db") as (_, client):
        at = client.base_url.join
        url = (await colony_open(tmp_path / "colony.db", "--act")).stdout.decode().strip()
        [grant] = re.findall(r'data-grant="(\w+)"', (await browser.get(url)).text)
        drop_all = {
            "command": "colony.page.builtin.dead_letters:DropDeadLetters",
            "arguments": {"which": "all"},
        }

        async def status(path="/act", grant=grant):
            return (await browser.post(at(path), json=drop_all, headers={"Colony-Grant": grant})).status_code

        assert await status() == 200
        assert grant not in (await browser.get(client.base_url)).text
        [(name, cookie)] = browser.cookies.items()
        for guess in "", "null", cookie, cookie.partition(".")[2]:
            assert await status(grant=guess) == 401
        for path in "/colony/mutations", "/messages", "/tickets", "/colony/dead_letters/all/drop":
            assert await status(path) == 401

        await browser.get(await link(client))
        assert await status() == 401
        promoted = browser.cookies[name].replace(".", "-act.")
        browser.cookies.clear()
        assert await status() == 401
        assert (
            await browser.get(client.base_url, headers={"Cookie": f"{name}={promoted}"})
        ).status_code == 401


async def test_the_file_that_open_reads_is_private_and_its_key_only_gets_tickets(tmp_path, browser):
    file = tmp_path / "colony.db.page"
    async with served(tmp_path / "colony.db") as (_, client):
        assert file.stat().st_mode & 0o777 == 0o600
        left_by_a_kill = file.read_text()
        headers = {"Authorization": f"Bearer {json.loads(left_by_a_kill)['key']}"}
        assert (await browser.post(client.base_url.join("/messages"), headers=headers)).status_code == 401
    assert not file.exists()
    file.write_text(left_by_a_kill)
    done = await colony_open(tmp_path / "colony.db")
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"--listen" in done.stderr
