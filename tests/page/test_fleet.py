"""Siblings, peers and the pulse, on the page and in `colony status`."""

import os
import time

import anyio
from playwright.async_api import expect

from colony.testing import simulate
from tests.cells.conftest import server as server
from tests.cells.watch.rig import now
from tests.page.browser import at_both_sizes, browsing
from tests.page.watch_rig import assert_on_page_and_in_status, status_of
from tests.server.rig import free_port, on_asyncio, served


@at_both_sizes
@on_asyncio
async def test_a_silent_sibling_a_cut_off_peer_and_a_failing_pulse_need_the_operator(tmp_path, size, server):
    server.answers, db = [(503, "")], tmp_path / "colony.db"
    for name, age in ("birch", 0), ("cedar", 3 * 3600):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    siblings = {name: {"file": str(tmp_path / name)} for name in ("birch", "cedar", "damson")}
    nowhere = {"servers": [f"nats://127.0.0.1:{free_port()}"]}
    cells = {
        "siblings": {"type": "siblings", "params": {"node": "ash", "siblings": siblings, "every": "1s"}},
        "bridge": {"type": "bridge", "params": {"node": "ash", "peers": ["birch"], "nats": nowhere}},
        "pulse": {"type": "pulse", "params": {"url": f"http://{server.address}/s3cr3t"}},
    }
    async with served(db, root={"cells": cells}) as (_, client), browsing(client, size) as browser:
        silent = await assert_on_page_and_in_status(browser, db, "SILENT", "cedar", "last work 3 hours ago")
        await assert_on_page_and_in_status(browser, db, "UNKNOWN", "damson", "unreadable")
        await assert_on_page_and_in_status(browser, db, "CUT OFF", "birch", "never heard")
        await assert_on_page_and_in_status(browser, db, "FAILING", "url", "status 503")
        await assert_on_page_and_in_status(browser, db, "alive", "birch", needed=False)
        assert "s3cr3t" not in await browser.page.locator("#needs").inner_html()
        await browser.check("fleet")
        (tmp_path / "cedar").touch()
        await expect(silent).to_have_count(0)


async def test_a_pulse_that_is_held_back_or_overdue_is_not_ok(autojump_clock):
    cells = {
        "idle": {"type": "relay"},
        "pulse": {"type": "pulse", "params": {"of": ["/idle"], "within": "5m"}},
    }
    async with simulate(root={"cells": cells}) as colony:
        await anyio.sleep(100)
        assert (await status_of(colony, now()))[0] == "Nothing needs you."
        assert "NO BEAT  work  (/pulse is overdue" in (await status_of(colony, now() + 600))[0]
        await anyio.sleep(600)
        assert "FAILING  work  (no beat is sent: /idle" in (await status_of(colony, now()))[0]
